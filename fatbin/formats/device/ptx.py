"""PTX text: its header, the signatures of its kernels, and the form in which NVIDIA stores it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import HEAD_SIZE, Buffer, align, starts_with
from fatbin.formats.device.kernel_info import OPENMP_MODES, KernelInfo, Param
from fatbin.support.text import decode_text
from fatbin.targets.target import Target, Version

# These repeat classes of characters, never a group for each character, which would cost memory for every byte.
_STRING = rb'("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)'
_COMMENT_OR_STRING = re.compile(_STRING + rb"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_GAP = re.compile(rb"\s+|//[^\n]*\n|/\*.*?\*/", re.DOTALL)
_VERSION = re.compile(rb"\.version\s+(?P<version>[0-9]{1,2}\.[0-9]{1,2})")
_TARGET = re.compile(rb"\.target\s+(?:\w+\s*,\s*){0,8}?(?P<target>(?:sm|compute)_[0-9]{2,3}[af]?)\b")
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
_SCALAR_TYPE = re.compile(r"(?P<family>[usbf]|bf)(?P<bits>8|16|32|64|128)")
#: The size of a texture or surface reference.
_HANDLE_SIZE = 8
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class PtxHeader(NamedTuple):
    isa: Version
    target: Target


def is_ptx(data: Buffer) -> bool:
    return _match_after_gaps(_VERSION, data, 0) is not None


def is_ptx_file(data: Buffer) -> bool:
    """As `is_ptx`, for a file that an editor may have saved in another encoding, or with other line ends."""
    if is_ptx(data):
        return True
    head = bytes(data[:HEAD_SIZE])
    if _has_editors_encoding(head):  # This is asked of every file in a folder, so nothing is decoded yet.
        head = head.lstrip(b"".join(_BYTE_ORDER_MARKS)).replace(b"\0", b"")
    return is_ptx(_as_plain_text(head))


def from_file(data: Buffer) -> bytes:
    """The text of a PTX file, as ptxas wants it."""
    text = bytes(data)
    if _has_editors_encoding(text):
        text = decode_text(text).encode()
    return _as_plain_text(text)


def _has_editors_encoding(data: bytes) -> bool:
    """Whether it has a byte-order mark or is UTF-16. Other text has to keep its bytes, for its hash to hold."""
    is_utf_16 = data[1:2] == data[3:4] == b"\0"
    return is_utf_16 or starts_with(data, *_BYTE_ORDER_MARKS)


def _as_plain_text(data: bytes) -> bytes:
    text = data.partition(b"\0")[0]
    return text if b"\n" in text else text.replace(b"\r", b"\n")


def _match_after_gaps(directive: re.Pattern[bytes], text: Buffer, position: int) -> re.Match[bytes] | None:
    """Match `directive` after any blanks and comments."""
    while gap := _GAP.match(text, position):
        position = gap.end()
    return directive.match(text, position)


def _match_header(text: Buffer) -> tuple[re.Match[bytes], re.Match[bytes]]:
    version = _match_after_gaps(_VERSION, text, 0)
    target = _match_after_gaps(_TARGET, text, version.end()) if version else None
    if not version or not target:
        raise FormatError("PTX has to start with a .version and a .target directive")
    return version, target


def read_header(text: Buffer) -> PtxHeader:
    version, target = _match_header(text)
    return PtxHeader(Version.parse(version["version"].decode()), Target.parse(target["target"].decode()).as_ptx)


def with_header(text: bytes, isa: Version, target: Target) -> bytes:
    """The same code under another `.version` and `.target`."""
    old_version, old_target = _match_header(text)
    return b"".join(
        (
            text[: old_version.start("version")],
            str(isa).encode(),
            text[old_version.end("version") : old_target.start("target")],
            str(target.as_cubin).encode(),
            text[old_target.end("target") :],
        )
    )


def without_comments(text: bytes) -> bytes:
    return _COMMENT_OR_STRING.sub(rb"\1", text) if b"/" in text else text


def minify(text: bytes) -> bytes:
    """Drop comments and spare blanks, to the byte as CUDA 13's fatbinary does. Quoted strings stay as they are."""
    # Code and strings alternate. The newline in front lets the first line lose its indent as the others do.
    pieces = re.split(_STRING, b"\n" + without_comments(text))
    for index in range(0, len(pieces), 2):
        single_blanks = re.sub(rb"  +", b" ", pieces[index].replace(b"\t", b" "))
        pieces[index] = single_blanks.replace(b"\n ", b"\n")
    return b"".join(pieces)[1:]


def kernels(text: bytes) -> list[KernelInfo]:
    """The kernels that `text` defines."""
    # Bodies are nearly all of the text, so where there is no block comment, only the signatures are cleaned.
    code = without_comments(text) if b"/*" in text else text
    found = {}
    for start in _entry_starts(code):
        declaration = _SIGNATURE.match(code, start)
        if not declaration or declaration["end"] != b"{":
            continue
        if entry := _ENTRY.match(without_comments(declaration["signature"])):
            found[entry["name"].decode()] = _params(entry["params"] or b"")
    modes = _openmp_modes(code) if any(name.startswith("__omp_offloading") for name in found) else {}
    return [KernelInfo(name, params, mode=modes.get(name)) for name, params in found.items()]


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


def check_whole(text: bytes) -> None:
    """A bare file has no length to show that it was cut short, so its brackets have to."""
    code = _COMMENT_OR_STRING.sub(b"", text)
    last_statement_end = max(code.rfind(b"}"), code.rfind(b";"), 0)
    unfinished_kernel = _ENTRY_WORD.search(code, last_statement_end)
    if unfinished_kernel or code.count(b"{") > code.count(b"}") or code.count(b"(") > code.count(b")"):
        raise FormatError("the PTX is cut short, or lacks a closing bracket")
