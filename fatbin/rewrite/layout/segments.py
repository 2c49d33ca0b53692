"""Changing the layout of a linked ELF file, while every address of its code and data stays as it is.

The program headers stay at the start of the file, which is the only place where `strip` can keep them. To make room
for more of them, the small tables that follow are moved: only the program headers and the dynamic section know where
those are. (lief shifts addresses or moves the headers instead, and what it writes does not survive `strip`.)
"""

from __future__ import annotations

import struct

from fatbin.formats import elf
from fatbin.formats.buffers import align, pad, unpack
from fatbin.formats.elf import Section, Segment
from fatbin.rewrite.layout.references import Place, symbols_in
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of, zeros

_DYNAMIC = struct.Struct("<qQ")
_PT_DYNAMIC, _PT_INTERP, _PT_PHDR = 2, 3, 6
_READABLE = 4
#: The dynamic tags that give the hash tables, the symbols, their names and their versions.
_TABLE_TAGS = {4, 5, 6, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE}
_TABLE_ALIGNMENT = 64


class Layout:
    """Offsets are the input's until `finish`. What is appended counts as lying after the input's end."""

    def __init__(self, file: elf.Elf, output: Patchwork) -> None:
        self._file, self._output = file, output
        self._sections = list(file.sections)
        self._segments = file.segments
        loads = [segment for segment in self._segments if segment.type == elf.PT_LOAD]
        if not loads or file.header.shnum in (0, 0xFEFF) or file.header.shstrndx == 0xFFFF:
            raise UnsafeError("it has no loadable segment, or more sections than its header can count")
        if any(segment.offset + segment.file_size > len(file.data) for segment in loads):
            raise UnsafeError("a segment lies outside the file")
        if any(file.data[max(file.length, *(s.offset + s.file_size for s in loads)) :]):
            raise UnsafeError("it has data after its last section, such as a signature or an archive")
        largest_page = 4096 if file.header.machine == elf.EM_X86_64 else 65536
        #: Offsets and addresses have to agree modulo this.
        self._page = max(
            min(largest_page, max(4096, *(segment.alignment for segment in loads))),
            *(section.alignment for section in self._sections if section.flags & elf.SHF_ALLOC),
        )
        if self._page > 1 << 21:
            raise UnsafeError("a section's alignment is more than 2 MiB")
        self._freed: dict[int, tuple[int, int]] = {}
        self._appended: Pieces = []
        self._names = b""
        self._top = max(segment.address + segment.memory_size for segment in loads)
        #: Whether room has been made for a program header for each freed range.
        self._room = False

    def shrink(self, index: int, content: Pieces) -> None:
        """Give a section content that is no larger than it was."""
        section, size = self._sections[index], size_of(content)
        if size:
            self._output.replace(section.offset, size, content)
        self._sections[index] = section._replace(size=size)
        if size < section.size:
            self._freed[index] = section.offset + size, section.offset + section.size

    def append(self, index: int, content: Pieces, old_name: str) -> Place:
        """Put `content` in a new segment, under the name of section `index`.

        If that section still holds anything, it goes on under `old_name`.
        """
        tables = self._tables_in_the_way(1 + len(self._freed))
        offset = align(len(self._file.data), _TABLE_ALIGNMENT)
        address = align(self._top, self._page) + offset % self._page
        moved = self._move_tables(tables, offset, address)
        moved += zeros(-size_of(moved) % 8)
        self._room, lead, size = True, size_of(moved), size_of(content)
        self._appended = [*zeros(offset - len(self._file.data)), *moved, *content]
        last = max(n for n, segment in enumerate(self._segments) if segment.type == elf.PT_LOAD)
        new = Segment(elf.PT_LOAD, _READABLE, offset, address, address, lead + size, lead + size, self._page)
        self._segments.insert(last + 1, new)
        old = self._sections[index]
        section = old._replace(
            flags=elf.SHF_ALLOC, offset=offset + lead, address=address + lead, size=size, alignment=8
        )
        if not old.size:
            self._sections[index] = section
            self._move_symbols({index: section.address - old.address}, sections_only=True)
            return Place(index, section.address)
        self._names = bytes(self._file.content(self._sections[self._file.header.shstrndx]))
        self._sections[index] = old._replace(name_offset=len(self._names))
        self._names += old_name.encode() + b"\0"
        self._sections.append(section)
        return Place(len(self._sections) - 1, section.address)

    def finish(self) -> Pieces:
        """The file, without the pages that were freed."""
        if not self._room and any(end - start > self._page for start, end in self._freed.values()):
            self._make_room_in_freed_space()
        cuts = sorted(filter(None, [self._cut(*span) for span in self._freed.values()]))

        def final(offset: int) -> int:
            return offset - sum(min(max(offset - start, 0), size) for start, size in cuts)

        header, end = self._file.header, len(self._file.data) + size_of(self._appended)
        if self._names:  # The section table and its names have grown, so they go last.
            start = align(end)
            self._sections[header.shstrndx] = self._sections[header.shstrndx]._replace(
                offset=start, size=len(self._names)
            )
            self._appended += [*zeros(start - end), pad(self._names)]
            header = header._replace(shoff=start + align(len(self._names)), shnum=len(self._sections))
        table = b"".join(elf.SECTION.pack(*s._replace(offset=final(s.offset))) for s in self._sections)
        if self._names:
            self._appended.append(table)
        else:
            self._output.put(header.shoff, table)
        segments = [self._finished(segment, final(segment.offset)) for segment in self._segments]
        self._output.put(header.phoff, b"".join(elf.SEGMENT.pack(*segment) for segment in segments))
        self._output.put(0, elf.HEADER.pack(*header._replace(shoff=final(header.shoff), phnum=len(segments))))
        return [*self._output.pieces(), *self._appended]

    def _finished(self, segment: Segment, offset: int) -> Segment:
        if segment.type == _PT_PHDR:
            size = len(self._segments) * elf.SEGMENT.size
            return segment._replace(offset=offset, file_size=size, memory_size=size)
        alignment = min(segment.alignment, self._page) if segment.type == elf.PT_LOAD else segment.alignment
        return segment._replace(offset=offset, alignment=alignment)

    def _make_room_in_freed_space(self) -> None:
        """If the tables cannot be moved there, the file keeps its size."""
        index, (start, end) = max(self._freed.items(), key=lambda item: item[1][1] - item[1][0])
        try:
            tables = self._tables_in_the_way(len(self._freed))
        except UnsafeError:
            return
        offset, section = align(start, _TABLE_ALIGNMENT), self._sections[index]
        needed = max(
            (self._sections[n].offset + self._sections[n].size for n in tables), default=0
        ) - self._table_start(tables)
        if offset + needed + self._page > end:
            return
        moved = (
            [*zeros(offset - start), *self._move_tables(tables, offset, section.address + offset - section.offset)]
            if tables
            else []
        )
        if moved:
            self._output.replace(start, size_of(moved), moved)
        self._freed[index], self._room = (start + size_of(moved), end), True

    def _cut(self, start: int, end: int) -> tuple[int, int] | None:
        """Take whole pages out of a freed range by splitting its segment in two, and zero the rest."""
        size = (end - start) // self._page * self._page
        around = [s for s in self._segments if s.offset < end and start < s.offset + s.file_size]
        if not (self._room and size and len(around) == 1 and around[0].type == elf.PT_LOAD):
            self._output.replace(start, end - start, zeros(end - start))
            return None
        self._output.replace(start, end - start, zeros(end - start - size))
        (whole,) = around
        held = [
            s
            for s in self._sections
            if s.flags & elf.SHF_ALLOC and s.size and 0 <= s.address - whole.address < whole.memory_size
        ]
        before = max((s.address + s.size - whole.address for s in held if s.offset < start), default=0)
        after = min((s.address - whole.address for s in held if s.offset >= end), default=whole.memory_size)
        first = whole._replace(file_size=before, memory_size=before)
        rest = whole.offset + after, whole.address + after, whole.physical + after
        second = Segment(
            whole.type, whole.flags, *rest, max(whole.file_size - after, 0), whole.memory_size - after, whole.alignment
        )
        position = self._segments.index(whole)
        self._segments[position : position + 1] = [part for part in (first, second) if part.memory_size]
        return start, size

    def _tables_in_the_way(self, count: int) -> list[int]:
        """The sections that have to move for `count` more program headers."""
        header = self._file.header
        start = header.phoff + header.phnum * elf.SEGMENT.size
        end = start + count * elf.SEGMENT.size
        if not any(
            s.type == elf.PT_LOAD and s.offset <= header.phoff and end <= s.offset + s.file_size for s in self._segments
        ):
            raise UnsafeError("there is no room after its program headers")
        tagged = {value for _, tag, value in self._dynamic() if tag in _TABLE_TAGS}
        tagged |= {segment.address for segment in self._segments if segment.type == _PT_INTERP}
        found = []
        for index, section in sorted(enumerate(self._sections), key=lambda item: item[1].offset):
            if section.file_size and start <= section.offset < end:
                if section.type != elf.SHT_NOTE and section.address not in tagged:
                    raise UnsafeError(
                        f"section {self._file.section_names[index]} follows its program headers, and cannot move"
                    )
                found.append(index)
                # A segment of several notes moves as one.
                ends = (
                    s.offset + s.file_size
                    for s in self._segments
                    if s.type != elf.PT_LOAD and s.offset == section.offset
                )
                end = max(end, section.offset + section.size, *ends)
        return found

    def _table_start(self, tables: list[int]) -> int:
        return self._sections[tables[0]].offset // _TABLE_ALIGNMENT * _TABLE_ALIGNMENT if tables else 0

    def _move_tables(self, tables: list[int], offset: int, address: int) -> Pieces:
        """They move as one block, which keeps their alignment. Returns the bytes that belong at `offset`."""
        if not tables:
            return []
        first, last = self._sections[tables[0]], self._sections[tables[-1]]
        lead, end = first.offset - self._table_start(tables), last.offset + last.size
        by_offset, by_address = offset + lead - first.offset, address + lead - first.address
        addresses = {self._sections[index].address for index in tables}
        for index in tables:
            section = self._sections[index]
            self._sections[index] = section._replace(
                offset=section.offset + by_offset, address=section.address + by_address
            )
        for n, s in enumerate(self._segments):
            if s.type != elf.PT_LOAD and s.file_size and first.offset <= s.offset < end:
                self._segments[n] = s._replace(
                    offset=s.offset + by_offset, address=s.address + by_address, physical=s.physical + by_address
                )
        for position, tag, value in self._dynamic():
            if tag in _TABLE_TAGS and value in addresses:
                self._output.put(position, _DYNAMIC.pack(tag, value + by_address))
        self._move_symbols(dict.fromkeys(tables, by_address))
        return [*zeros(lead), *self._output.pieces(first.offset, end)]

    def _move_symbols(self, distances: dict[int, int], *, sections_only: bool = False) -> None:
        for offset, symbol, _ in symbols_in(self._file, distances):
            if not sections_only or symbol.info & 0xF == elf.STT_SECTION:
                self._output.put(
                    offset, elf.SYMBOL.pack(*symbol._replace(value=symbol.value + distances[symbol.section]))
                )

    def _dynamic(self) -> list[tuple[int, ...]]:
        """Each entry of the dynamic section: its offset, its tag and its value."""
        return [
            (offset, *unpack(_DYNAMIC, self._file.data, offset, "the dynamic section"))
            for segment in self._file.segments
            if segment.type == _PT_DYNAMIC
            for offset in range(segment.offset, segment.offset + segment.file_size - _DYNAMIC.size + 1, _DYNAMIC.size)
        ]


def relaid_object(file: elf.Elf, output: Patchwork, contents: dict[int, Pieces]) -> Pieces:
    """An object file with new contents for some sections. Nothing in an object depends on where its sections lie."""
    if file.header.phnum:
        raise UnsafeError("it is an object file with program headers")
    sections: list[Section] = list(file.sections)
    pieces: Pieces = []
    position = elf.HEADER.size
    for index, section in sorted(enumerate(sections), key=lambda item: item[1].offset):
        if not section.type:
            continue
        start = align(position, min(max(section.alignment, 1), 4096))
        content = (
            contents[index] if index in contents else output.pieces(section.offset, section.offset + section.file_size)
        )
        sections[index] = section._replace(offset=start, size=size_of(content) if section.file_size else section.size)
        pieces += (*zeros(start - position), *content)
        position = start + size_of(content)
    header = elf.HEADER.pack(*file.header._replace(shoff=align(position)))
    return [header, *pieces, *zeros(-position % 8), *(elf.SECTION.pack(*section) for section in sections)]
