"""PTX text: its header, and the form in which NVIDIA stores it."""

from __future__ import annotations

import codecs
import re
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import HEAD_SIZE, Buffer, starts_with
from fatbin.support.text import decode_text
from fatbin.targets.target import Target, Version

# These repeat classes of characters, never a group for each character, which would cost memory for every byte.
_STRING = rb'("[^"\\\n]*(?:\\.[^"\\\n]*)*"?)'
_COMMENT_OR_STRING = re.compile(_STRING + rb"|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_GAP = re.compile(rb"\s+|//[^\n]*\n|/\*.*?\*/", re.DOTALL)
_VERSION = re.compile(rb"\.version\s+(?P<version>[0-9]{1,2}\.[0-9]{1,2})")
_TARGET = re.compile(rb"\.target\s+(?:\w+\s*,\s*){0,8}?(?P<target>(?:sm|compute)_[0-9]{2,3}[af]?)\b")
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


def check_whole(text: bytes) -> None:
    """A bare file has no length to show that it was cut short, so its brackets have to."""
    code = _COMMENT_OR_STRING.sub(b"", text)
    last_statement_end = max(code.rfind(b"}"), code.rfind(b";"), 0)
    unfinished_kernel = re.search(rb"\.entry\s", code[last_statement_end:])
    if unfinished_kernel or code.count(b"{") > code.count(b"}") or code.count(b"(") > code.count(b")"):
        raise FormatError("the PTX is cut short, or lacks a closing bracket")
