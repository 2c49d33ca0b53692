"""Host programs and libraries, ELF or PE: their sections, and where their pointers lead."""

from __future__ import annotations

import struct
from functools import cached_property
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, cut, text, unpack

FATBINS = ".nv_fatbin"
PRELINK_FATBINS = "__nv_relfatbin"
#: Where `retarget` leaves the containers that cannot move with the rest of FATBINS.
FIXED_FATBINS = ".nv_fatbin.fixed"
CONTAINER_SECTIONS = (FATBINS, PRELINK_FATBINS, FIXED_FATBINS)
WRAPPERS = ".nvFatBinSegment"

WRAPPER = struct.Struct("<IIQQ")
WRAPPER_MAGIC = 0x466243B1
RELA = struct.Struct("<QIIq")  # address, type, symbol, addend

_POINTER = struct.Struct("<Q")
_PE_HEADER = struct.Struct("<4s2xH12xH2xH22xQ")  # signature, sections, size of what follows, its magic, image base
_PE_SECTION = struct.Struct("<8sIIII16x")
#: PE cuts names to eight letters.
_PE_NAMES = {name[:8]: name for name in (FATBINS, PRELINK_FATBINS, WRAPPERS)}


class Region(NamedTuple):
    """A section that has bytes in the file. `address` is None if it is not loaded, or not placed yet."""

    name: str
    offset: int
    size: int
    address: int | None


class Wrapper(NamedTuple):
    """What a program registers with the CUDA runtime. All three are offsets in the file."""

    offset: int
    container: int | None
    #: For device-linked code, the containers that it was linked from: empty if they cannot be traced. Else None.
    prelinked: tuple[int, ...] | None


def is_host_file(data: Buffer) -> bool:
    return data[:2] == b"MZ" or elf.machine_of(data) not in (None, elf.EM_CUDA, elf.EM_AMDGPU)


class HostFile:
    def __init__(self, data: Buffer) -> None:
        self.data = data
        self.elf = elf.Elf(data) if data[:6] == elf.MAGIC + b"\x02\x01" else None
        self.regions = _elf_regions(self.elf) if self.elf else _pe_regions(data)
        for region in self.regions:
            cut(data, region.offset, region.size, f"section {region.name}")

    def region_at(self, offset: int) -> Region | None:
        return next((region for region in self.regions if 0 <= offset - region.offset < region.size), None)

    def offset_of(self, address: int) -> int | None:
        for region in self.regions:
            if region.address is not None and 0 <= address - region.address < region.size:
                return region.offset + address - region.address
        return None

    def wrappers(self, *, device_linked_only: bool = False) -> list[Wrapper]:
        found = []
        for region in self.regions:
            for offset in (
                range(region.offset, region.offset + region.size - WRAPPER.size + 1, 8)
                if region.name == WRAPPERS
                else ()
            ):
                magic, version, _, _ = WRAPPER.unpack_from(self.data, offset)
                if magic == WRAPPER_MAGIC and (version == 2 or not device_linked_only):
                    found.append(
                        Wrapper(offset, self.follow(offset + 8), self._list(offset + 16) if version == 2 else None)
                    )
        return found

    def follow(self, offset: int) -> int | None:
        """Where the pointer that lies at `offset` leads once the file is loaded."""
        if offset in self._relocated:
            return self._relocated[offset]
        (address,) = unpack(_POINTER, self.data, offset, "a pointer")
        return self.offset_of(address) if address else None

    def _list(self, pointer: int) -> tuple[int, ...]:
        found: list[int] = []
        start = self.follow(pointer)
        while start is not None and (item := self.follow(start + 8 * len(found))) is not None:
            is_wrapper = self.data[item : item + 4] == WRAPPER_MAGIC.to_bytes(4, "little")
            container = self.follow(item + 8) if is_wrapper else item
            if container is None:
                return ()
            found.append(container)
        return tuple(found)

    @cached_property
    def _relocated(self) -> dict[int, int | None]:
        """For each pointer that a relocation fills in, by its offset: the offset that it leads to."""
        file, found = self.elf, {}
        for table in file.sections if file else ():
            assert file
            relocatable = file.header.type == elf.ET_REL
            if table.type != elf.SHT_RELA or (relocatable and file.section_names[table.info :][:1] != [WRAPPERS]):
                continue
            symbols = file.content(file.section(table.link))
            entries = file.content(table)[: table.size - table.size % RELA.size]
            for place, _, index, addend in RELA.iter_unpack(entries):
                symbol = (
                    elf.Symbol._make(unpack(elf.SYMBOL, symbols, index * elf.SYMBOL.size, "a symbol"))
                    if index
                    else None
                )
                defined = symbol is None or 0 < symbol.section < len(file.sections)
                value = addend + (symbol.value if symbol else 0)
                if relocatable:
                    lead = file.sections[symbol.section].offset + value if symbol and defined else None
                    found[file.section(table.info).offset + place] = lead
                elif (offset := self.offset_of(place)) is not None:
                    found[offset] = self.offset_of(value) if defined else None
        return found


def _elf_regions(file: elf.Elf) -> list[Region]:
    placed = file.header.type != elf.ET_REL
    if not file.sections:  # Even the section table is stripped, so only the segments can show that it is whole.
        return [Region("", segment.offset, segment.file_size, segment.address) for segment in file.segments]
    return [
        Region(
            name, section.offset, section.size, section.address if placed and section.flags & elf.SHF_ALLOC else None
        )
        for name, section in zip(file.section_names, file.sections, strict=True)
        if section.type and section.file_size
    ]


def _pe_regions(data: Buffer) -> list[Region]:
    """None for what is not PE: a 32-bit or big-endian ELF file, or data that only starts with MZ."""
    start = int.from_bytes(data[0x3C:0x40], "little")
    if data[:2] != b"MZ" or data[start : start + 4] != b"PE\0\0":
        return []
    _, count, optional_size, magic, base = unpack(_PE_HEADER, data, start, "the PE header")
    if magic not in (0x10B, 0x20B):
        raise FormatError("the PE header is damaged")
    table = cut(data, start + 24 + optional_size, count * _PE_SECTION.size, "the PE section table")
    return [
        Region(_PE_NAMES.get(name := text(raw.rstrip(b"\0")), name), offset, size, base + address)
        for raw, _, address, size, offset in _PE_SECTION.iter_unpack(table)
        if size
    ]
