"""`__shared__` variables of a type with a constructor.

nvcc warns and does not run the constructor; clang refuses. To get nvcc's meaning, the declaration that clang
points at becomes a typedef, raw shared storage of that type, and a reference to it. It stays on its own lines,
and the user's file is not touched: clang is told to read the patched copy in its place.
"""

from __future__ import annotations

import re

from fatbin.files import read_file

_REFUSAL = re.compile(
    r"^(.+?):(\d+):(\d+): error: initialization is not supported for __shared__ variables", re.MULTILINE
)
_NAME = re.compile(rb"\w+")


def patch_shared_objects(log: str) -> tuple[dict[str, bytes], str]:
    """The patched content of each file that `log` has this error in, and a warning for each variable."""
    places: dict[str, set[tuple[int, int]]] = {}
    for path, line, column in _REFUSAL.findall(log):
        places.setdefault(path, set()).add((int(line), int(column)))
    patched, warnings = {}, ""
    for path, found in places.items():
        text = original = read_file(path)
        starts = [0, *(match.end() for match in re.finditer(rb"\n", text))]
        for line, column in sorted(found, reverse=True):
            changed = _patch(text, starts[line - 1] + column - 1) if line <= len(starts) else text
            if changed != text:
                warnings = (
                    f"{path}:{line}:{column}: warning: a __shared__ variable's constructor does not run\n{warnings}"
                )
            text = changed
        if text != original:
            patched[path] = text
    return patched, warnings


def _patch(text: bytes, position: int) -> bytes:
    """Rewrite the declarator at `position`. Later ones of the same declaration have been rewritten already."""
    name, end = _NAME.match(text, position), text.find(b";", position)
    start = max(text.rfind(mark, 0, position) for mark in (b";", b"{", b"}")) + 1
    head = text[start:position]
    if not name or end < 0 or not re.search(rb"\b(__shared__|typedef)\b", head) or b"=" in text[position:end]:
        return text
    # Each replacement is as long as what it replaces, so that earlier positions stay valid.
    head = re.sub(rb"\bstatic\b", b" " * 6, head).replace(b"__shared__", b"typedef   ")
    storage = b" __shared__ __fatbin_unconstructed<%s__type> %s__room; auto &%s = %s__room.get();" % ((name[0],) * 4)
    return text[:start] + head + name[0] + b"__type" + text[name.end() : end + 1] + storage + text[end + 1 :]
