"""Static libraries, in GNU's and BSD's forms of the `ar` format."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, Window, align, cut, starts_with, text
from fatbin.formats.packages.member import MAX_MEMBERS, Member, Unpacking

MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
#: The name; the date, owner and mode; the size, in decimal; and `HEADER_END`.
HEADER = struct.Struct("16s32s10s2s")
HEADER_END = b"`\n"

_LONG_NAMES = b"//"
_BSD_LONG_NAME = b"#1/"
_MAX_NAME_SIZE = 4096


class ArEntry(NamedTuple):
    """A member, the symbol index (named "/") or the table of long names ("//"). `offset` is that of its content."""

    name: str
    offset: int
    size: int

    @property
    def is_file(self) -> bool:
        return not self.name.startswith("/")


def is_ar(head: Buffer) -> bool:
    return starts_with(head, MAGIC)


def members(data: Window, unpacking: Unpacking) -> Iterator[Member]:
    """Nothing in this format is packed, so its members cost nothing of the budget."""
    for entry in read_entries(data.view):
        if entry.is_file:
            yield Member.holding(entry.name, data.part(entry.offset, entry.size))


def read_entries(data: Buffer) -> Iterator[ArEntry]:
    position = len(MAGIC)
    long_names = b""
    for _ in range(MAX_MEMBERS):
        if position >= len(data):
            return
        name, _, size, end = HEADER.unpack(cut(data, position, HEADER.size, "an archive member's header"))
        if end != HEADER_END or not size.strip().isdigit():
            raise FormatError(f"the archive's header at byte {position:,} is damaged")
        start = position + HEADER.size
        content = cut(data, start, int(size), "an archive member")
        if name.rstrip() == _LONG_NAMES:
            long_names = bytes(content)
        yield _entry(name.rstrip(), start, content, long_names)
        position = start + align(len(content), 2)
    raise FormatError(f"the archive has more than {MAX_MEMBERS:,} members, which is the limit")


def _entry(name: bytes, start: int, content: memoryview, long_names: bytes) -> ArEntry:
    """GNU keeps a long name in a table, and writes /OFFSET. BSD puts it before the content, and writes #1/LENGTH."""
    table_offset = _number_after(b"/", name)
    bsd_length = _number_after(_BSD_LONG_NAME, name)
    if bsd_length is not None and bsd_length <= len(content):
        name = bytes(content[:bsd_length]).rstrip(b"\0")
        return ArEntry(text(name), start + bsd_length, len(content) - bsd_length)
    if table_offset is not None:
        line = long_names[table_offset : table_offset + _MAX_NAME_SIZE].partition(b"\n")[0]
        name = line.partition(b"\0")[0].removesuffix(b"/")
    elif not name.startswith(b"/"):
        name = name.removesuffix(b"/")
    return ArEntry(text(name), start, len(content))


def _number_after(prefix: bytes, name: bytes) -> int | None:
    digits = name[len(prefix) :]
    return int(digits) if name.startswith(prefix) and digits.isdigit() else None
