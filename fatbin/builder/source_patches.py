"""Source that nvcc takes and clang refuses, patched where clang's error points.

A patch keeps every line where it is, and the user's file is not touched: clang reads the patched copy in its place.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from fatbin.support.files import read_file

_NAME = re.compile(rb"\w+")
#: From within a string literal to the end of the last literal that is joined to it.
_REST_OF_STRINGS = re.compile(rb'(?:(?:[^"\\\n]|\\.)*"(?:\s|\\\n)*")*(?:[^"\\\n]|\\.)*"')
#: `%%`, which is left as it is, or a `%` that starts a register's name and not an operand's number.
_REGISTER_PERCENT = re.compile(rb"%%|%(?=[A-Za-z_]{2}|[prf][0-9]*\b)")
_STORAGE_SUFFIX = "__storage"
_COMMENT = re.compile(rb"//.*|/\*(?s:.*?)\*/")
_LATER_DECLARATOR = re.compile(rb",[\s*]*(\w+)")
_BRACKETS = re.compile(rb"\[[^][]*\]|\([^()]*\)")
#: The `A<T>::B::` at the end of some text, with template arguments nested up to three deep.
_QUALIFIERS = re.compile(rb"(?:\w+\s*(?:<(?:[^<>;]|<(?:[^<>;]|<[^<>;]*>)*>)*>\s*)?::\s*)*\Z")
_LONGEST_QUALIFIERS = 2000
_UNROLL_PRAGMA = re.compile(rb'#[ \t]*pragma[ \t]+(?:no)?unroll\b.*|_Pragma\s*\(\s*"(?:no)?unroll[^"]*"\s*\)')
_SPACED_OPENING = re.compile(rb"<<[ \t]+<\Z")
_CLOSING = re.compile(rb">>[ \t]*>(?=\s*\()")
#: Libraries with one branch for clang, and one for nvcc that clang refuses. Each folder has the header that chooses.
_CHOOSES_BY_COMPILER = {"/Eigen/src/": "Core/util/Macros.h"}
_BLANK = re.compile(rb"(?:\s|\\\n|//.*|/\*(?s:.*?)\*/|^[ \t]*#.*)*", re.MULTILINE)


def _next_token(text: bytes, position: int) -> int:
    """Skip space, comments and directives."""
    blank = _BLANK.match(text, position)
    return blank.end() if blank else position


def _leave_unconstructed(text: bytes, position: int) -> bytes:
    """nvcc does not run the constructor of a `__shared__` variable.

    So its declaration moves into a struct, which is put in shared memory unconstructed, and each name becomes a
    constant reference to its member. A lambda does not capture such a reference, just as it would not the variable.
    """
    first = _NAME.match(text, position)
    start = max(text.rfind(mark, 0, position) for mark in (b";", b"{", b"}")) + 1
    end = text.find(b";", position) + 1
    start = _next_token(text, start)
    head = text[start:position]
    is_first_declarator = not _COMMENT.sub(b"", head).rstrip().endswith(b",")
    if not first or not end or b"__shared__" not in head or not is_first_declarator or b"=" in text[position:end]:
        return text
    declarators = _COMMENT.sub(b"", text[position:end])
    members = re.sub(rb"\b(static|__shared__|__device__)\b", b"", head) + text[position:end]
    storage = first[0] + _STORAGE_SUFFIX.encode()
    added = b"struct %s_type { %s };" % (storage, members)
    added += b" static __shared__ __fatbin_unconstructed<%s_type> %s;" % (storage, storage)
    for name in (first[0], *_LATER_DECLARATOR.findall(_BRACKETS.sub(b"", declarators))):
        added += b" constexpr auto &%s = %s.__value.%s;" % (name, storage, name)
    return text[:start] + added + text[end:]


def _make_host_and_device(text: bytes, position: int) -> bytes:
    """nvcc gives a function the attributes of all its declarations. clang wants the same on each."""
    qualifiers = _QUALIFIERS.search(text, max(0, position - _LONGEST_QUALIFIERS), position)
    start = qualifiers.start() if qualifiers else position
    return text[:start] + b"__host__ __device__ " + text[start:]


def _drop_unroll_pragma(text: bytes, position: int) -> bytes:
    """nvcc ignores `#pragma unroll` where no loop follows. clang points at the statement that does."""
    pragmas = list(_UNROLL_PRAGMA.finditer(text, 0, position))
    if not pragmas or _next_token(text, pragmas[-1].end()) < position:
        return text
    start, end = pragmas[-1].span()
    return text[:start] + b" " * (end - start) + text[end:]


def _escape_registers(text: bytes, position: int) -> bytes:
    """In inline PTX, nvcc lets `%laneid` stand for `%%laneid`. clang points at the first such name of a statement."""
    start = text.rfind(b"%", 0, position + 1)
    points_at_percent = position - start < 3
    rest = _REST_OF_STRINGS.match(text, start)
    if not points_at_percent or not rest:
        return text
    return text[:start] + _REGISTER_PERCENT.sub(b"%%", rest[0]) + text[rest.end() :]


def _respell_launch(text: bytes, position: int) -> bytes:
    """nvcc takes `<< <` and `>> >`, which some editors make of a launch, and a grid or block in bare braces."""
    line_start = text.rfind(b"\n", 0, position) + 1
    opening = _SPACED_OPENING.search(text, line_start, position + 1)
    closing = _CLOSING.search(text, position)
    if opening and closing:
        configuration = text[position + 1 : closing.start()]
        return text[: opening.start()] + b"<<<" + configuration + b">>>" + text[closing.end() :]
    statement = text[text.rfind(b";", 0, position) + 1 : position]
    if text.startswith(b"{", position) and b"<<<" in statement and b">>>" not in statement.rpartition(b"<<<")[2]:
        return text[:position] + b"dim3" + text[position:]
    return text


class _Patch(NamedTuple):
    #: Takes a file's text and the position of the error. It returns the text unchanged if it cannot help.
    apply: Callable[[bytes, int], bytes]
    #: What to warn of in place of the error.
    warning: str = ""
    #: It applies to the earlier declaration that the error's note points at, and not to the error's own place.
    is_for_earlier_declaration: bool = False


#: By a pattern for clang's error.
_PATCHES = {
    "initialization is not supported for __shared__": _Patch(
        _leave_unconstructed, "a __shared__ variable's constructor does not run"
    ),
    "invalid % escape in inline assembly": _Patch(_escape_registers),
    "__(host|device)__ function .* cannot overload __host__ __device__": _Patch(_make_host_and_device),
    "__host__ __device__ function .* cannot overload __(host|device)__ function": _Patch(
        _make_host_and_device, is_for_earlier_declaration=True
    ),
    "expected a for, while, or do-while loop to follow '#pragma (no)?unroll'": _Patch(_drop_unroll_pragma),
    "expected expression": _Patch(_respell_launch),
}
#: A place, and after the lines that quote it, the innermost macro that it was expanded from, if any.
_PLACE = (
    r"^(?P<place>.+?:\d+:\d+): (?P<message>{}).*"
    r"(?:(?:\n .*)*\n(?:note: \(skipping.*\n)?(?P<macro_place>.+?:\d+:\d+): note: expanded from macro.*)*"
)
_ERROR = re.compile(_PLACE.format("error: .*"), re.MULTILINE)
_EARLIER_DECLARATION = re.compile(_PLACE.format("note: previous declaration"), re.MULTILINE)


class PatchedFiles(NamedTuple):
    files: dict[str, bytes]
    #: In the form of clang's own.
    warnings: str


def _places_to_patch(log: str) -> dict[str, set[tuple[int, int, str]]]:
    """For each file, the line, the column and the key in `_PATCHES`."""
    places: dict[str, set[tuple[int, int, str]]] = {}
    for error in _ERROR.finditer(log):
        key = next((key for key in _PATCHES if re.match(f"error: {key}", error["message"])), None)
        if key is None:
            continue
        at = _EARLIER_DECLARATION.search(log, error.end()) if _PATCHES[key].is_for_earlier_declaration else error
        if at:
            path, line, column = (at["macro_place"] or at["place"]).rsplit(":", 2)
            places.setdefault(path, set()).add((int(line), int(column), key))
    return places


def _without_nvcc_branches(log: str, patched: Mapping[str, bytes]) -> dict[str, bytes]:
    """Hide `__NVCC__` from each library of `_CHOOSES_BY_COMPILER` in which an error lies."""
    headers = set()
    for error in _ERROR.finditer(log):
        for folder, header in _CHOOSES_BY_COMPILER.items():
            if root := error["place"].rpartition(folder)[0]:
                headers.add(root + folder + header)
    unpatched = filter(os.path.isfile, headers - patched.keys())
    return {path: read_file(path).replace(b"__NVCC__", b"FATBIN_NOT_NVCC") for path in unpatched}


def patches_for(log: str, patched: Mapping[str, bytes]) -> PatchedFiles | None:
    """What the errors in `log` call for, on top of the files that are `patched` already. None if there is nothing."""
    if libraries := _without_nvcc_branches(log, patched):
        return PatchedFiles(libraries, "")
    files = {}
    warnings: list[str] = []
    for path, found in _places_to_patch(log).items():
        text = patched.get(path) or re.sub(rb"\r\n?", b"\n", read_file(path))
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
