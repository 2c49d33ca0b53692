"""Changing the layout of a linked ELF file, while every address of its code and data stays as it is.

The program headers stay at the start of the file, which is the only place where `strip` can keep them. To make room
for more of them, the small tables that follow are moved: only the program headers and the dynamic section know where
those are. (lief shifts addresses or moves the headers instead, and what it writes does not survive `strip`.)
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fatbin.formats import elf
from fatbin.formats.buffers import align, align_down, pad, unpack
from fatbin.formats.elf import ElfHeader, Segment
from fatbin.formats.host.elf_host import ElfHost
from fatbin.rewrite.layout.references import NewAddress
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of, zeros

_DYNAMIC = struct.Struct("<qQ")
#: The dynamic tags that give the hash tables, the symbols, their names and their versions.
_TABLE_TAGS = {4, 5, 6, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFC, 0x6FFFFFFE}
_DT_RELA = 7
_DT_RELASZ = 8
_TABLE_ALIGNMENT = 64
#: More than any rewrite adds. The ELF header has to be able to count them.
_MOST_NEW_SECTIONS = 8
#: Enough for the program headers that several rewrites add.
_SPARE_FOR_HEADERS = 16 * elf.SEGMENT.size
_SMALLEST_PAGE = 4096
_LARGEST_AARCH64_PAGE = 65536
_LARGEST_ALIGNMENT = 2 << 20


class _Extent(NamedTuple):
    """A range of the input file."""

    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class _DynamicEntry(NamedTuple):
    offset: int
    tag: int
    value: int


class LinkedLayout:
    """Call `shrink` for each section that changes, then any of the methods that add to the file, and then `finish`.

    Offsets are the input's until `finish`. What is appended counts as lying after the input's end.
    """

    def __init__(self, host: ElfHost, patchwork: Patchwork) -> None:
        self._host = host
        self._file = host.elf
        self._patchwork = patchwork
        self._sections = list(self._file.sections)
        self._segments = self._file.segments
        loads = [segment for segment in self._segments if segment.type == elf.PT_LOAD]
        _check_changeable(self._file, loads)
        #: Offsets and addresses have to agree modulo this.
        self._page = _page_size(self._file, loads)
        self._end_address = max(segment.address + segment.memory_size for segment in loads)
        #: What each section that has shrunk no longer needs.
        self._freed: dict[int, _Extent] = {}
        self._appended: Pieces = []
        #: Where the last of the new segments is in `_segments`.
        self._last_appended: int | None = None
        #: How many may be appended. Each needs room for its program header, which a small file barely has.
        self._new_segments = 1
        #: The new table of section names, if a section has been added.
        self._names = b""
        #: Whether there is room for one more program header for each freed extent.
        self._has_room_for_headers = False
        #: The start of an emptied section that follows the program headers, which may grow into it.
        self._reserved_for_headers = _Extent(0, 0)

    def follows_headers(self, index: int) -> bool:
        """Whether the program headers might have to grow into this section. lld puts OpenMP's images there."""
        header = self._file.header
        headers_end = header.phoff + header.phnum * elf.SEGMENT.size
        return headers_end <= self._file.sections[index].offset < headers_end + _SPARE_FOR_HEADERS

    def shrink(self, index: int, content: Pieces) -> None:
        """Give a section content that is no larger than it was."""
        section = self._sections[index]
        size = size_of(content)
        if size:
            self._patchwork.replace(section.offset, size, content)
        self._sections[index] = section._replace(size=size)
        freed = _Extent(section.offset + size, section.offset + section.size)
        if not size and self.follows_headers(index):
            reserved = min(freed.size, _SPARE_FOR_HEADERS)
            self._reserved_for_headers = _Extent(freed.start, freed.start + reserved)
            freed = _Extent(self._reserved_for_headers.end, freed.end)
        if freed.size:
            self._freed[index] = freed

    def expect_writable_section(self) -> None:
        """Call it before anything is added to the file. Such a section takes a second segment."""
        self._new_segments = 2

    def append(self, index: int, content: Pieces, old_name: str = "") -> NewAddress:
        """Put `content` in a new segment, under the name of section `index`.

        If that section still holds anything, it goes on under `old_name`.
        """
        old = self._sections[index]
        new = self._place(old._replace(flags=elf.SHF_ALLOC), content, elf.PF_R)
        if not old.size:
            self._replace_section(index, new)
            return NewAddress(index, new.address)
        self._sections[index] = old._replace(name_offset=self._add_name(old_name))
        self._sections.append(new)
        return NewAddress(len(self._sections) - 1, new.address)

    def add_section(self, name: str, content: Pieces, *, writable: bool = False) -> NewAddress:
        """Add the read-only sections first: each change of permissions starts a segment."""
        flags = elf.SHF_ALLOC | elf.SHF_WRITE if writable else elf.SHF_ALLOC
        blank = elf.Section(self._add_name(name), elf.SHT_PROGBITS, flags, 0, 0, 0, 0, 0, 0, 0)
        self._sections.append(self._place(blank, content, elf.PF_R | elf.PF_W if writable else elf.PF_R))
        return NewAddress(len(self._sections) - 1, self._sections[-1].address)

    def add_relocations(self, relocations: Pieces) -> None:
        """Move the table that the dynamic linker applies, with every patch so far, and put these at its end.

        It follows a writable section, and shares its segment: nothing reads the table once the file is loaded.
        """
        tags = {entry.tag: entry for entry in self._dynamic_entries()}
        extent = tuple(tags[tag].value for tag in (_DT_RELA, _DT_RELASZ) if tag in tags)
        for index, old in enumerate(self._sections):
            if old.type == elf.SHT_RELA and (old.address, old.size) == extent:
                content = [*self._patchwork.pieces(old.offset, old.offset + old.size), *relocations]
                new = self._place(old, content, elf.PF_R | elf.PF_W)
                self._replace_section(index, new)
                self._patchwork.put(tags[_DT_RELA].offset, _DYNAMIC.pack(_DT_RELA, new.address))
                self._patchwork.put(tags[_DT_RELASZ].offset, _DYNAMIC.pack(_DT_RELASZ, new.size))
                return
        raise UnsafeError("its dynamic relocations are not in one section, so none can be added")

    def _place(self, section: elf.Section, content: Pieces, permissions: int) -> elf.Section:
        """Put a section's content at the end of the file, and return its new header."""
        if self._last_appended is None or self._segments[self._last_appended].flags != permissions:
            self._last_appended = self._start_segment(permissions)
        segment = self._segments[self._last_appended]
        start = align(segment.file_size)
        size = size_of(content)
        self._appended += [*zeros(start - segment.file_size), *content]
        self._segments[self._last_appended] = segment._replace(file_size=start + size, memory_size=start + size)
        self._end_address = segment.address + start + size
        return section._replace(offset=segment.offset + start, address=segment.address + start, size=size, alignment=8)

    def _start_segment(self, permissions: int) -> int:
        """Return its place among the segments. The first takes the tables that are in the way of the new headers."""
        end = len(self._file.data) + size_of(self._appended)
        offset = align(end, _TABLE_ALIGNMENT)
        address = align(self._end_address, self._page) + offset % self._page
        moved_tables: Pieces = []
        if not self._has_room_for_headers:
            tables = self._tables_in_the_way(self._new_segments + len(self._freed))
            moved_tables = self._move_tables(tables, offset, address)
            self._has_room_for_headers = True
        self._appended += [*zeros(offset - end), *moved_tables]
        size = size_of(moved_tables)
        place = 1 + max(place for place, segment in enumerate(self._segments) if segment.type == elf.PT_LOAD)
        self._segments.insert(
            place, Segment(elf.PT_LOAD, permissions, offset, address, address, size, size, self._page)
        )
        return place

    def _replace_section(self, index: int, new: elf.Section) -> None:
        shift = new.address - self._sections[index].address
        self._sections[index] = new
        self._move_symbols([index], shift, section_symbols_only=True)

    def _add_name(self, name: str) -> int:
        """Return its offset in the table of section names."""
        names = self._names or bytes(self._file.content(self._file.sections[self._file.header.shstrndx]))
        self._names = names + name.encode() + b"\0"
        return len(names)

    def finish(self) -> Pieces:
        """The file, without the pages that were freed."""
        if not self._has_room_for_headers and any(freed.size > self._page for freed in self._freed.values()):
            self._move_tables_into_freed_space()
        cuts = [cut for freed in self._freed.values() if (cut := self._cut(freed))]

        header = self._file.header
        if self._names:
            header = self._append_names()
        sections = (section._replace(offset=_after_cuts(section.offset, cuts)) for section in self._sections)
        section_table = b"".join(elf.SECTION.pack(*section) for section in sections)
        if self._names:
            self._appended.append(section_table)
        else:
            self._patchwork.put(header.shoff, section_table)

        segments = [self._final_segment(segment, cuts) for segment in self._segments]
        segment_table = b"".join(elf.SEGMENT.pack(*segment) for segment in segments)
        self._patchwork.put(header.phoff, segment_table)
        reserved = self._reserved_for_headers
        unused = _Extent(max(header.phoff + len(segment_table), reserved.start), reserved.end)
        if unused.size > 0:
            self._patchwork.replace(unused.start, unused.size, zeros(unused.size))
        header = header._replace(shoff=_after_cuts(header.shoff, cuts), phnum=len(segments))
        self._patchwork.put(0, elf.HEADER.pack(*header))
        return [*self._patchwork.pieces(), *self._appended]

    def _append_names(self) -> ElfHeader:
        """The section names and the section table have grown, so they go last. Return the header that says so."""
        header = self._file.header
        end = len(self._file.data) + size_of(self._appended)
        start = align(end)
        self._sections[header.shstrndx] = self._sections[header.shstrndx]._replace(offset=start, size=len(self._names))
        self._appended += [*zeros(start - end), pad(self._names)]
        return header._replace(shoff=start + align(len(self._names)), shnum=len(self._sections))

    def _final_segment(self, segment: Segment, cuts: Sequence[_Extent]) -> Segment:
        segment = segment._replace(offset=_after_cuts(segment.offset, cuts))
        if segment.type == elf.PT_PHDR:
            size = len(self._segments) * elf.SEGMENT.size
            return segment._replace(file_size=size, memory_size=size)
        if segment.type == elf.PT_LOAD:
            return segment._replace(alignment=min(segment.alignment, self._page))
        return segment

    def _move_tables_into_freed_space(self) -> None:
        """If they cannot be moved there, no segment can be split, and the file keeps its size."""
        try:
            tables = self._tables_in_the_way(len(self._freed))
        except UnsafeError:
            return
        index, freed = max(self._freed.items(), key=lambda item: item[1].size)
        offset = align(freed.start, _TABLE_ALIGNMENT)
        if offset + self._block_of(tables).size + self._page > freed.end:
            return
        if tables:
            section = self._sections[index]
            address = section.address + offset - section.offset
            moved = [*zeros(offset - freed.start), *self._move_tables(tables, offset, address)]
            self._patchwork.replace(freed.start, size_of(moved), moved)
            self._freed[index] = _Extent(freed.start + size_of(moved), freed.end)
        self._has_room_for_headers = True

    def _cut(self, freed: _Extent) -> _Extent | None:
        """Take whole pages out of a freed extent by splitting its segment, and zero the rest. Return what is cut."""
        cut_size = align_down(freed.size, self._page)
        around = [
            segment for segment in self._segments if segment.offset < freed.end and freed.start < segment.file_end
        ]
        is_in_one_load = len(around) == 1 and around[0].type == elf.PT_LOAD
        if not (cut_size and is_in_one_load and self._has_room_for_headers):
            self._patchwork.replace(freed.start, freed.size, zeros(freed.size))
            return None
        self._patchwork.replace(freed.start, freed.size, zeros(freed.size - cut_size))
        self._split_segment(around[0], freed)
        return _Extent(freed.start, freed.start + cut_size)

    def _split_segment(self, whole: Segment, freed: _Extent) -> None:
        """The first part ends with the last section before `freed`, and the second starts with the first after it."""
        first_size = max(self._reserved_for_headers.end - whole.offset, 0)
        second_start = whole.memory_size
        for section in self._sections:
            start = section.address - whole.address
            if not (section.is_loaded and section.size and 0 <= start < whole.memory_size):
                continue
            if section.offset < freed.start:
                first_size = max(first_size, start + section.size)
            elif section.offset >= freed.end:
                second_start = min(second_start, start)
        first = whole._replace(file_size=first_size, memory_size=first_size)
        second = _shifted(whole, second_start, second_start)._replace(
            file_size=max(whole.file_size - second_start, 0), memory_size=whole.memory_size - second_start
        )
        place = self._segments.index(whole)
        self._segments[place : place + 1] = [part for part in (first, second) if part.memory_size]

    def _tables_in_the_way(self, count: int) -> list[int]:
        """The sections that have to move for `count` more program headers, in their order in the file."""
        header = self._file.header
        start = header.phoff + header.phnum * elf.SEGMENT.size
        end = start + count * elf.SEGMENT.size
        loads = [segment for segment in self._segments if segment.type == elf.PT_LOAD]
        others = [segment for segment in self._segments if segment.type != elf.PT_LOAD]
        if not any(load.offset <= header.phoff and end <= load.file_end for load in loads):
            raise UnsafeError("there is no room after its program headers")
        movable_addresses = {entry.value for entry in self._dynamic_entries() if entry.tag in _TABLE_TAGS}
        movable_addresses |= {segment.address for segment in others if segment.type == elf.PT_INTERP}
        tables = []
        for index, section in sorted(enumerate(self._sections), key=lambda item: item[1].offset):
            if not (section.file_size and start <= section.offset < end):
                continue
            if section.type != elf.SHT_NOTE and section.address not in movable_addresses:
                name = self._file.section_names[index]
                raise UnsafeError(f"section {name} follows its program headers, and cannot move")
            tables.append(index)
            # A segment of several notes moves as one.
            segment_ends = [segment.file_end for segment in others if segment.offset == section.offset]
            end = max(end, section.offset + section.size, *segment_ends)
        return tables

    def _block_of(self, tables: Sequence[int]) -> _Extent:
        """What holds these sections. It starts on a boundary, so that they keep their alignment when it moves."""
        if not tables:
            return _Extent(0, 0)
        first = self._sections[tables[0]]
        last = self._sections[tables[-1]]
        return _Extent(align_down(first.offset, _TABLE_ALIGNMENT), last.offset + last.size)

    def _move_tables(self, tables: Sequence[int], offset: int, address: int) -> Pieces:
        """Move their block to this offset and address, and return its bytes."""
        if not tables:
            return []
        block = self._block_of(tables)
        first = self._sections[tables[0]]
        lead = first.offset - block.start
        offset_shift = offset + lead - first.offset
        address_shift = address + lead - first.address

        old_addresses = {self._sections[index].address for index in tables}
        for entry in self._dynamic_entries():
            if entry.tag in _TABLE_TAGS and entry.value in old_addresses:
                self._patchwork.put(entry.offset, _DYNAMIC.pack(entry.tag, entry.value + address_shift))
        for index in tables:
            old = self._sections[index]
            self._sections[index] = old._replace(offset=old.offset + offset_shift, address=old.address + address_shift)
        for place, segment in enumerate(self._segments):
            if segment.type != elf.PT_LOAD and segment.file_size and first.offset <= segment.offset < block.end:
                self._segments[place] = _shifted(segment, offset_shift, address_shift)
        self._move_symbols(tables, address_shift)
        return [*zeros(lead), *self._patchwork.pieces(first.offset, block.end)]

    def _move_symbols(self, sections: Sequence[int], shift: int, *, section_symbols_only: bool = False) -> None:
        for symbol in self._host.tables.symbols_in(sections):
            if symbol.section is not None and (symbol.is_section or not section_symbols_only):
                self._patchwork.put(*symbol.patch(symbol.section, symbol.value + shift, symbol.size))

    def _dynamic_entries(self) -> Iterator[_DynamicEntry]:
        for segment in self._file.segments:
            if segment.type == elf.PT_DYNAMIC:
                for offset in range(segment.offset, segment.file_end - _DYNAMIC.size + 1, _DYNAMIC.size):
                    yield _DynamicEntry(offset, *unpack(_DYNAMIC, self._file.data, offset, "the dynamic section"))


def _check_changeable(file: elf.Elf, loads: Sequence[Segment]) -> None:
    header = file.header
    can_count_more_sections = (
        0 < header.shnum < elf.SHN_LORESERVE - _MOST_NEW_SECTIONS and header.shstrndx != elf.SHN_XINDEX
    )
    if not loads or not can_count_more_sections:
        raise UnsafeError("it has no loadable segment, or more sections than its header can count")
    loaded_end = max(segment.file_end for segment in loads)
    if loaded_end > len(file.data):
        raise UnsafeError("a segment lies outside the file")
    if any(file.data[max(file.length, loaded_end) :]):
        raise UnsafeError("it has data after its last section, such as a signature or an archive")


def _page_size(file: elf.Elf, loads: Sequence[Segment]) -> int:
    """The segments' alignment, but no more than the processor's largest page; or more, if a section needs that."""
    largest_page = _SMALLEST_PAGE if file.header.machine == elf.EM_X86_64 else _LARGEST_AARCH64_PAGE
    segment_alignment = max(_SMALLEST_PAGE, *(segment.alignment for segment in loads))
    section_alignment = max((section.alignment for section in file.sections if section.is_loaded), default=0)
    if section_alignment > _LARGEST_ALIGNMENT:
        raise UnsafeError("a section's alignment is more than 2 MiB")
    return max(min(segment_alignment, largest_page), section_alignment)


def _shifted(segment: Segment, offset_shift: int, address_shift: int) -> Segment:
    return segment._replace(
        offset=segment.offset + offset_shift,
        address=segment.address + address_shift,
        physical=segment.physical + address_shift,
    )


def _after_cuts(offset: int, cuts: Sequence[_Extent]) -> int:
    """Where an offset of the input lies in the output."""
    return offset - sum(min(offset, cut.end) - cut.start for cut in cuts if cut.start < offset)
