"""The layout of little-endian ELF64 files: their header, sections and segments, and a cubin's symbols.

It is read with `struct` because this is the hot loop of `inspect` and `check`. A library holds thousands of cubins,
and pyelftools takes longer to import than this takes to read them all. `rewrite` writes the same records.
A host file's symbols and relocations go through pyelftools, in `host/elf_tables.py`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.buffers import Buffer, c_string, cut, unpack

MAGIC = b"\x7fELF"
MAGIC_64_BIT_LITTLE_ENDIAN = MAGIC + b"\x02\x01"
HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
SECTION = struct.Struct("<IIQQQQIIQQ")
SEGMENT = struct.Struct("<IIQQQQQQ")
SYMBOL = struct.Struct("<IBBHQQ")

ET_REL = 1
ET_EXEC = 2
EM_PPC64 = 21
EM_X86_64 = 62
EM_AARCH64 = 183
EM_CUDA = 190
EM_AMDGPU = 224
SHT_PROGBITS = 1
SHT_SYMTAB = 2
SHT_STRTAB = 3
SHT_RELA = 4
SHT_NOTE = 7
SHT_NOBITS = 8
SHT_DYNSYM = 11
SHT_RELR = 19
SHF_WRITE = 1
SHF_ALLOC = 2
SHF_EXECINSTR = 4
SHN_LORESERVE = 0xFF00
SHN_XINDEX = 0xFFFF
PT_LOAD = 1
PT_DYNAMIC = 2
PT_INTERP = 3
PT_PHDR = 6
PF_W = 2
PF_R = 4
#: NVIDIA's own types of section that take memory but no room in the file: global, local and shared.
_EMPTY_TYPES = {SHT_NOBITS, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}


class ElfHeader(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    @property
    def file_size(self) -> int:
        return 0 if self.type in _EMPTY_TYPES else self.size

    @property
    def is_loaded(self) -> bool:
        return bool(self.flags & SHF_ALLOC)


#: `Section._make` without its check of the length, which doubles its time.
_as_section: Callable[[tuple[int, ...]], Section] = partial(tuple.__new__, Section)


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    alignment: int

    @property
    def file_end(self) -> int:
        return self.offset + self.file_size


class Symbol(NamedTuple):
    name_offset: int
    info: int
    other: int
    section: int
    value: int
    size: int


def machine_of(data: Buffer) -> int | None:
    """The `e_machine` of an ELF file; None for anything else."""
    return int.from_bytes(data[18:20], "little") if data[:4] == MAGIC else None


class Elf:
    def __init__(self, data: Buffer) -> None:
        if data[:6] != MAGIC_64_BIT_LITTLE_ENDIAN:
            raise FormatError("not a 64-bit little-endian ELF file")
        self.data = data
        self.header = ElfHeader._make(unpack(HEADER, data, 0, "the ELF header"))

    @property
    def relocatable(self) -> bool:
        """Whether it is an object file, which has yet to be linked."""
        return self.header.type == ET_REL

    @cached_property
    def _table(self) -> memoryview:
        start = self.header.shoff
        if not start:
            return memoryview(b"")
        count = self.header.shnum
        if not count:  # There are more sections than the header can count, so the first section has the number.
            count = Section._make(unpack(SECTION, self.data, start, "the ELF section table")).size
        return cut(self.data, start, count * SECTION.size, "the ELF section table")

    def leading_sections(self) -> Iterator[Section]:
        """As `sections`, for a caller that will stop early."""
        return map(_as_section, SECTION.iter_unpack(self._table))

    @cached_property
    def sections(self) -> list[Section]:
        return list(self.leading_sections())

    @cached_property
    def section_names(self) -> list[str]:
        if not self.sections:
            return []
        index = self.sections[0].link if self.header.shstrndx == SHN_XINDEX else self.header.shstrndx
        table = bytes(self.content(self.section(index)))
        return [c_string(table, section.name_offset) for section in self.sections]

    @cached_property
    def by_name(self) -> dict[str, Section]:
        return dict(zip(self.section_names, self.sections, strict=True))

    @property
    def segments(self) -> list[Segment]:
        table = cut(self.data, self.header.phoff, self.header.phnum * SEGMENT.size, "the ELF segment table")
        return [Segment._make(fields) for fields in SEGMENT.iter_unpack(table)]

    def section(self, index: int) -> Section:
        return Section._make(unpack(SECTION, self._table, index * SECTION.size, "the ELF section table"))

    def content(self, section: Section | None) -> memoryview:
        """The section's bytes; none for a section that is absent."""
        if section is None or not section.file_size:
            return memoryview(b"")
        return cut(self.data, section.offset, section.size, "an ELF section")

    def symbols(self) -> tuple[Iterator[tuple[int, ...]], bytes]:
        """The entries of `.symtab`, with the fields of `Symbol`, and the strings that name them."""
        entries, names = self.symbol_table()
        return SYMBOL.iter_unpack(entries), names

    def symbol_table(self) -> tuple[memoryview, bytes]:
        """As `symbols`, with the entries as they are stored."""
        table = next((section for section in self.leading_sections() if section.type == SHT_SYMTAB), None)
        if table is None:
            return memoryview(b""), b""
        entries = self.content(table)[: table.size - table.size % SYMBOL.size]
        return entries, bytes(self.content(self.section(table.link)))

    @property
    def length(self) -> int:
        """Where the file ends: at the furthest of its tables and sections."""
        header = self.header
        end = max(HEADER.size, header.shoff + len(self._table), header.phoff + header.phnum * SEGMENT.size)
        following = self.data[end : end + 8]
        only_padding_follows = len(following) < 8 and not any(following)
        if not only_padding_follows:  # Usually the tables come last, which spares reading the sections.
            end = max([end, *(section.offset + section.size for section in self.sections if section.file_size)])
        return len(cut(self.data, 0, end, "the ELF file"))
