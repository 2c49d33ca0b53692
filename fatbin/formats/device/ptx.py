"""PTX text: its header, the signatures of its kernels, and the form in which NVIDIA stores it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, align
from fatbin.formats.device.kernel_info import OPENMP_MODES, KernelInfo, Param
from fatbin.targets.target import Target, Version

# These repeat classes of characters, never a group for each character, which would cost memory for every byte.
_STRING = rb'("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)'
_COMMENT_OR_STRING = re.compile(_STRING + rb"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_GAP = re.compile(rb"\s+|//[^\n]*\n|/\*.*?\*/", re.DOTALL)
_VERSION = re.compile(rb"\.version\s+(([0-9]{1,2})\.([0-9]{1,2}))")
_TARGET = re.compile(rb"\.target\s+(?:\w+\s*,\s*){0,8}?((?:sm|compute)_([0-9]{2,3})([af]?))\b")
_ENTRY_WORD = re.compile(rb"\.entry\s")
#: Up to the body, or to the semicolon of a mere declaration.
_SIGNATURE = re.compile(rb"(\.entry[^{;/.]*(?:(?:\.pragma[^;.\n]*;|\.(?!pragma|entry)|//[^\n]*\n)[^{;/.]*)*)([{;])")
#: An OpenMP kernel's environment is initialised as an array of bytes or of wider words; the mode is its third byte.
_ENVIRONMENT = re.compile(
    rb"\.[bu](8|64) ([\w$]+)_kernel_environment\[\d+\]\s*=\s*\{([0-9]{1,20})(?:,\s*\d+,\s*(\d{1,3}))?"
)
_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)\s*(?:\(([^()]*)\))?")
_PARAM = re.compile(
    rb"\.param\s*(?:\.align\s+([0-9]{1,4})\s*)?\.(\w+)\s*(\.ptr\b)?[^\[]*(?:\[\s*([0-9]{1,9})\s*\])?", re.DOTALL
)


class Header(NamedTuple):
    isa: Version
    target: Target


def is_ptx(data: Buffer) -> bool:
    return _next(_VERSION, data, 0) is not None


def _next(directive: re.Pattern[bytes], text: Buffer, position: int) -> re.Match[bytes] | None:
    """Match it after any blanks and comments."""
    while gap := _GAP.match(text, position):
        position = gap.end()
    return directive.match(text, position)


def _match_header(text: Buffer) -> tuple[re.Match[bytes], re.Match[bytes]]:
    version = _next(_VERSION, text, 0)
    target = _next(_TARGET, text, version.end()) if version else None
    if not version or not target:
        raise FormatError("PTX has to start with a .version and a .target directive")
    return version, target


def read_header(text: Buffer) -> Header:
    version, target = _match_header(text)
    return Header(Version(int(version[2]), int(version[3])), Target(True, int(target[2]), bytes(target[3]).decode()))


def with_header(text: bytes, isa: Version, target: Target) -> bytes:
    """The same code under another `.version` and `.target`."""
    old_version, old_target = _match_header(text)
    return b"".join(
        (
            text[: old_version.start(1)],
            str(isa).encode(),
            text[old_version.end(1) : old_target.start(1)],
            str(target.as_cubin).encode(),
            text[old_target.end(1) :],
        )
    )


def without_comments(text: bytes) -> bytes:
    return _COMMENT_OR_STRING.sub(rb"\1", text) if b"/" in text else text


def minify(text: bytes) -> bytes:
    """Drop comments and spare blanks, to the byte as CUDA 13's fatbinary does. Quoted strings stay as they are."""
    pieces = re.split(_STRING, b"\n" + without_comments(text))
    pieces[::2] = [re.sub(rb"  +", b" ", code.replace(b"\t", b" ")).replace(b"\n ", b"\n") for code in pieces[::2]]
    return b"".join(pieces)[1:]


def kernels(text: bytes) -> list[KernelInfo]:
    """Bodies are nearly all of the text, so comments are taken out of the signatures alone where that is safe."""
    code = without_comments(text) if b"/*" in text else text
    found = {}
    for start in _entry_starts(code):
        signature = _SIGNATURE.match(code, start)
        if match := _ENTRY.match(without_comments(signature[1])) if signature and signature[2] == b"{" else None:
            found[match[1].decode()] = _params(match[2] or b"")
    modes = _openmp_modes(code) if any(name.startswith("__omp_offloading") for name in found) else {}
    return [KernelInfo(name, params, mode=modes.get(name)) for name, params in found.items()]


def _entry_starts(code: bytes) -> Iterator[int]:
    """Where `.entry` stands outside strings and line comments."""
    position, quotes, commented = 0, 0, False
    for word in _ENTRY_WORD.finditer(code):
        if (line := code.rfind(b"\n", position, word.start())) >= 0:
            position, quotes, commented = line, 0, False
        before, position = code[position : word.start()], word.start()
        quotes, commented = quotes + before.count(b'"'), commented or b"//" in before
        if not commented and quotes % 2 == 0:
            yield position


def _params(declarations: bytes) -> tuple[Param, ...]:
    params: list[Param] = []
    end = 0
    for declaration in declarations.split(b",") if declarations.strip() else ():
        match = _PARAM.search(declaration)
        if not match:
            raise FormatError("a PTX kernel has a parameter list that cannot be read")
        name = match[2].decode()
        width = re.fullmatch(r"(?:[usbf]|bf)(8|16|32|64|128)", name)
        element = int(width[1]) // 8 if width else 8  # Texture and surface references are 64-bit handles.
        if match[4] or not width:
            kind = "bytes"
        elif match[3]:
            kind = "ptr"
        else:  # Compilers write every integer as unsigned, so PTX says nothing of its sign.
            kind = f"b{width[1]}" if name[0] in "us" else name if "f" in name else "unknown"
        params.append(Param(align(end, int(match[1] or 0) or element), element * int(match[4] or 1), kind))
        end = params[-1].offset + params[-1].size
    return tuple(params)


def _openmp_modes(code: bytes) -> dict[str, str | None]:
    return {
        name.decode(): OPENMP_MODES.get(int(third or 0) if width == b"8" else int(first) >> 16 & 0xFF)
        for width, name, first, third in _ENVIRONMENT.findall(code)
    }


def check_whole(text: bytes) -> None:
    """A bare file has no length to show that it was cut short, so its brackets have to."""
    code = _COMMENT_OR_STRING.sub(b"", text)
    unended = _ENTRY_WORD.search(code, max(code.rfind(b"}"), code.rfind(b";"), 0))
    if unended or code.count(b"{") > code.count(b"}") or code.count(b"(") > code.count(b")"):
        raise FormatError("the PTX is cut short, or lacks a closing bracket")
