"""Source that nvcc takes and clang refuses, patched where clang's error points.

A patch keeps every line where it is, and the user's file is not touched: clang reads the patched copy in its place.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from fatbin.support.files import read_file

_NAME = re.compile(rb"\w+")
_STRINGS = re.compile(rb'(?:(?:[^"\\\n]|\\.)*"(?:\s|\\\n)*")*(?:[^"\\\n]|\\.)*"')


def _unconstructed(text: bytes, position: int) -> bytes:
    """nvcc does not run the constructor of a `__shared__` variable.

    So its declaration becomes a typedef, raw shared storage of that type, and a reference to the storage.
    """
    name, end = _NAME.match(text, position), text.find(b";", position)
    start = max(text.rfind(mark, 0, position) for mark in (b";", b"{", b"}")) + 1
    head = text[start:position]
    if not name or end < 0 or not re.search(rb"\b(__shared__|typedef)\b", head) or b"=" in text[position:end]:
        return text
    # Each replacement is as long as what it replaces, so that the positions of earlier declarators stay valid.
    head = re.sub(rb"\bstatic\b", b" " * 6, head).replace(b"__shared__", b"typedef   ")
    storage = b" __shared__ __fatbin_unconstructed<%s__type> %s__room; auto &%s = %s__room.get();" % ((name[0],) * 4)
    return text[:start] + head + name[0] + b"__type" + text[name.end() : end + 1] + storage + text[end + 1 :]


def _escaped_registers(text: bytes, position: int) -> bytes:
    """In inline PTX, nvcc lets `%laneid` stand for `%%laneid`. clang points at the first such name of a statement."""
    start = text.rfind(b"%", 0, position + 1)
    rest = _STRINGS.match(text, start) if position - start < 3 else None
    if not rest:
        return text
    escaped = re.sub(rb"%%|%(?=[A-Za-z_]{2}|[prf][0-9]*\b)", b"%%", rest[0])
    return text[:start] + escaped + text[rest.end() :]


#: For each of clang's errors: the patch, and the warning to give in its place.
_MENDS: dict[str, tuple[Callable[[bytes, int], bytes], str]] = {
    "initialization is not supported for __shared__": (
        _unconstructed,
        "a __shared__ variable's constructor does not run",
    ),
    "invalid % escape in inline assembly": (_escaped_registers, ""),
}
_ERROR = re.compile(
    rf"^(.+?):(\d+):(\d+): error: ({'|'.join(_MENDS)}).*"
    r"(?:(?:\n .*)*\n(?:note: \(skipping.*\n)?(.+?):(\d+):(\d+): note: expanded from macro.*)*",
    re.MULTILINE,
)


def mend(log: str, patched: dict[str, bytes]) -> tuple[dict[str, bytes], str]:
    """The files that the errors in `log` call for on top of those `patched` already, and the warnings to give."""
    places: dict[str, set[tuple[int, int, str]]] = {}
    for match in _ERROR.finditer(log):
        path, line, column = match.group(5, 6, 7) if match[5] else match.group(1, 2, 3)
        places.setdefault(path, set()).add((int(line), int(column), match[4]))
    changed, warnings = {}, ""
    for path, found in places.items():
        text = patched.get(path) or read_file(path)
        starts = [0, *(match.end() for match in re.finditer(rb"\n", text))]
        for line, column, error in sorted(found, reverse=True):
            patch, warning = _MENDS[error]
            if line <= len(starts) and (after := patch(text, starts[line - 1] + column - 1)) != text:
                text = changed[path] = after
                warnings = f"{path}:{line}:{column}: warning: {warning}\n" * bool(warning) + warnings
    return changed, warnings
