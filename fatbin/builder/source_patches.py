"""Source that nvcc takes and clang refuses, patched where clang's error points.

A patch keeps every line where it is, and the user's file is not touched: clang reads the patched copy in its place.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fatbin.support.files import read_file

_NAME = re.compile(rb"\w+")
#: From within a string literal to the end of the last literal that is joined to it.
_REST_OF_STRINGS = re.compile(rb'(?:(?:[^"\\\n]|\\.)*"(?:\s|\\\n)*")*(?:[^"\\\n]|\\.)*"')
#: `%%`, which is left as it is, or a `%` that starts a register's name and not an operand's number.
_REGISTER_PERCENT = re.compile(rb"%%|%(?=[A-Za-z_]{2}|[prf][0-9]*\b)")
_STORAGE_SUFFIX = "__room"


def _leave_unconstructed(text: bytes, position: int) -> bytes:
    """nvcc does not run the constructor of a `__shared__` variable.

    So its declaration becomes a typedef, raw shared storage of that type, and a reference to the storage.
    """
    name = _NAME.match(text, position)
    start = max(text.rfind(mark, 0, position) for mark in (b";", b"{", b"}")) + 1
    end = text.find(b";", position) + 1
    head = text[start:position]
    is_shared_declaration = re.search(rb"\b(__shared__|typedef)\b", head) is not None
    if not name or not end or not is_shared_declaration or b"=" in text[position:end]:
        return text
    # Each replacement is as long as what it replaces, so that the positions of earlier declarators stay valid.
    head = re.sub(rb"\bstatic\b", b"      ", head).replace(b"__shared__", b"typedef   ")
    type_name = name[0] + b"__type"
    storage = name[0] + _STORAGE_SUFFIX.encode()
    typedef = head + type_name + text[name.end() : end]
    added = b" __shared__ __fatbin_unconstructed<%s> %s; auto &%s = %s.get();" % (type_name, storage, name[0], storage)
    return text[:start] + typedef + added + text[end:]


def _escape_registers(text: bytes, position: int) -> bytes:
    """In inline PTX, nvcc lets `%laneid` stand for `%%laneid`. clang points at the first such name of a statement."""
    start = text.rfind(b"%", 0, position + 1)
    points_at_percent = position - start < 3
    rest = _REST_OF_STRINGS.match(text, start)
    if not points_at_percent or not rest:
        return text
    return text[:start] + _REGISTER_PERCENT.sub(b"%%", rest[0]) + text[rest.end() :]


class _Patch(NamedTuple):
    #: Takes a file's text and the position of the error. It returns the text unchanged if it cannot help.
    apply: Callable[[bytes, int], bytes]
    #: What to warn of in place of the error.
    warning: str = ""


#: By clang's error.
_PATCHES = {
    "initialization is not supported for __shared__": _Patch(
        _leave_unconstructed, "a __shared__ variable's constructor does not run"
    ),
    "invalid % escape in inline assembly": _Patch(_escape_registers),
}
#: The error, and the innermost macro that it was expanded from, if any.
_ERROR = re.compile(
    rf"^(?P<place>.+?:\d+:\d+): error: (?P<error>{'|'.join(_PATCHES)}).*"
    r"(?:(?:\n .*)*\n(?:note: \(skipping.*\n)?(?P<macro_place>.+?:\d+:\d+): note: expanded from macro.*)*",
    re.MULTILINE,
)


class PatchedFiles(NamedTuple):
    files: dict[str, bytes]
    #: In the form of clang's own.
    warnings: str


def patches_for(log: str, patched: Mapping[str, bytes]) -> PatchedFiles | None:
    """What the errors in `log` call for, on top of the files that are `patched` already. None if there is nothing."""
    errors: dict[str, set[tuple[int, int, str]]] = {}
    for match in _ERROR.finditer(log):
        path, line_text, column_text = (match["macro_place"] or match["place"]).rsplit(":", 2)
        errors.setdefault(path, set()).add((int(line_text), int(column_text), match["error"]))
    files = {}
    warnings: list[str] = []
    for path, found in errors.items():
        text = patched.get(path) or read_file(path)
        line_starts = [0, *(match.end() for match in re.finditer(rb"\n", text))]
        for line, column, error in sorted(found, reverse=True):  # From the end, so that the positions stay valid.
            if line > len(line_starts):
                continue
            patch = _PATCHES[error]
            new_text = patch.apply(text, line_starts[line - 1] + column - 1)
            if new_text == text:
                continue
            text = new_text
            files[path] = text
            if patch.warning:
                warnings.insert(0, f"{path}:{line}:{column}: warning: {patch.warning}\n")
    return PatchedFiles(files, "".join(warnings)) if files else None


def quotes_a_patch(log: str) -> bool:
    """Whether an error lies in text that we wrote, which the user has never seen."""
    return _STORAGE_SUFFIX in log
