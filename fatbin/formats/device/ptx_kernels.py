"""The signatures of the kernels in PTX text."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import align
from fatbin.formats.device.kernel_info import OPENMP_MODES, KernelInfo, Param
from fatbin.formats.device.ptx import without_comments
from fatbin.formats.device.traps import ptx_only_traps

_ENTRY_WORD = re.compile(rb"\.entry\s")
#: Up to the body, or to the semicolon of a mere declaration.
_SIGNATURE = re.compile(
    rb"(?P<signature>\.entry[^{;/.]*(?:(?:\.pragma[^;.\n]*;|\.(?!pragma|entry)|//[^\n]*\n)[^{;/.]*)*)(?P<end>[{;])"
)
#: An OpenMP kernel's environment is initialised as an array of bytes or of wider words; the mode is its third byte.
_ENVIRONMENT = re.compile(
    rb"\.[bu](8|64) ([\w$]+)_kernel_environment\[\d+\]\s*=\s*\{([0-9]{1,20})(?:,\s*\d+,\s*(\d{1,3}))?"
)
_ENTRY = re.compile(rb"\.entry\s+(?P<name>[\w$%]+)\s*(?:\((?P<params>[^()]*)\))?")
_PARAM = re.compile(
    rb"\.param\s*(?:\.align\s+(?P<alignment>[0-9]{1,4})\s*)?\.(?P<type>\w+)\s*(?P<pointer>\.ptr\b)?"
    rb"[^\[]*(?:\[\s*(?P<length>[0-9]{1,9})\s*\])?",
    re.DOTALL,
)
_PARAM_NAME = re.compile(r"\s([\w$%]+)\s*(?:\[[^\]]{0,20}\]\s*)?(?:,|$)")
_BRACE_OR_COMMENT = re.compile(rb"[{}]|//[^\n]*")
_NESTING = {b"{": 1, b"}": -1}
_SCALAR_TYPE = re.compile(r"(?P<family>[usbf]|bf)(?P<bits>8|16|32|64|128)")
#: The size of a texture or surface reference.
_HANDLE_SIZE = 8


def read_kernels(text: bytes) -> list[KernelInfo]:
    """The kernels that `text` defines."""
    code = _without_block_comments(text)
    found = {entry["name"].decode(): _params(entry["params"] or b"") for entry, _ in _definitions(code)}
    modes = _openmp_modes(code) if any(name.startswith("__omp_offloading") for name in found) else {}
    return [KernelInfo(name, params, mode=modes.get(name)) for name, params in found.items()]


def kernels_and_traps(text: bytes) -> dict[str, bool]:
    """The name of each kernel that `text` defines, and whether it only traps."""
    code = _without_block_comments(text)
    return {entry["name"].decode(): ptx_only_traps(code, body) for entry, body in _definitions(code)}


def kernel_lengths(text: bytes) -> dict[str, int]:
    """For each kernel that `text` defines, the bytes from its body to the next one's."""
    code = _without_block_comments(text)
    starts = {entry["name"].decode(): body for entry, body in _definitions(code)}
    ends = [*sorted(starts.values())[1:], len(code)]
    return {name: end - starts[name] for name, end in zip(sorted(starts, key=starts.__getitem__), ends, strict=False)}


class KernelText(NamedTuple):
    param_names: list[str]
    #: What lies between its braces, without comments.
    body: str


def kernel_text(text: bytes, name: str) -> KernelText | None:
    """None if `text` does not define that kernel."""
    code = _without_block_comments(text)
    for entry, start in _definitions(code):
        if entry["name"] == name.encode():
            param_names = _PARAM_NAME.findall((entry["params"] or b"").decode("latin-1"))
            return KernelText(param_names, without_comments(code[start : _body_end(code, start)]).decode("latin-1"))
    return None


def _body_end(code: bytes, start: int) -> int:
    depth = 1
    for mark in _BRACE_OR_COMMENT.finditer(code, start):
        depth += _NESTING.get(mark[0], 0)
        if not depth:
            return mark.start()
    return len(code)


def _without_block_comments(text: bytes) -> bytes:
    """Bodies are nearly all of the text, so where there is no block comment, only the signatures are cleaned, later."""
    return without_comments(text) if b"*" in text and b"/*" in text else text


def _definitions(code: bytes) -> Iterator[tuple[re.Match[bytes], int]]:
    """The match of `_ENTRY` for each kernel, and where its body starts."""
    for start in _entry_starts(code):
        declaration = _SIGNATURE.match(code, start)
        if not declaration or declaration["end"] != b"{":
            continue
        if entry := _ENTRY.match(without_comments(declaration["signature"])):
            yield entry, declaration.end()


def _entry_starts(code: bytes) -> Iterator[int]:
    """Where `.entry` stands outside strings and line comments. No part of a line is looked at twice."""
    seen = 0
    quotes = 0
    commented = False
    for word in _ENTRY_WORD.finditer(code):
        line_start = code.rfind(b"\n", seen, word.start())
        if line_start >= 0:
            seen = line_start
            quotes = 0
            commented = False
        before = code[seen : word.start()]
        seen = word.start()
        quotes += before.count(b'"')
        commented = commented or b"//" in before
        if not commented and quotes % 2 == 0:
            yield word.start()


def _params(declarations: bytes) -> tuple[Param, ...]:
    if not declarations.strip():
        return ()
    params: list[Param] = []
    end = 0
    for declaration in declarations.split(b","):
        match = _PARAM.search(declaration)
        if not match:
            raise FormatError("a PTX kernel has a parameter list that cannot be read")
        scalar = _SCALAR_TYPE.fullmatch(match["type"].decode())
        element_size = int(scalar["bits"]) // 8 if scalar else _HANDLE_SIZE
        offset = align(end, int(match["alignment"] or 0) or element_size)
        size = element_size * int(match["length"] or 1)
        params.append(Param(offset, size, _param_type(match, scalar)))
        end = offset + size
    return tuple(params)


def _param_type(declaration: re.Match[bytes], scalar: re.Match[str] | None) -> str:
    if declaration["length"] or not scalar:
        return "bytes"
    if declaration["pointer"]:
        return "ptr"
    if scalar["family"] in ("u", "s"):  # Compilers write every integer as unsigned, so PTX says nothing of its sign.
        return f"b{scalar['bits']}"
    return "unknown" if scalar["family"] == "b" else scalar[0]


def _openmp_modes(code: bytes) -> dict[str, str | None]:
    modes = {}
    for bits, name, first_element, third_element in _ENVIRONMENT.findall(code):
        third_byte = int(third_element or 0) if bits == b"8" else (int(first_element) >> 16) & 0xFF
        modes[name.decode()] = OPENMP_MODES.get(third_byte)
    return modes
