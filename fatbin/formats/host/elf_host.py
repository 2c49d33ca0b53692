"""An ELF object, library or program. Most of its pointers are filled in by relocations."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from fatbin.formats import elf
from fatbin.formats.buffers import Buffer
from fatbin.formats.host.host_file import WRAPPERS, HostFile, Region

if TYPE_CHECKING:
    from fatbin.formats.host.elf_tables import ElfTables, HostRelocation


class ElfHost(HostFile):
    def __init__(self, data: Buffer) -> None:
        self.elf = elf.Elf(data)
        super().__init__(data, _regions(self.elf))

    @cached_property
    def tables(self) -> ElfTables:
        """`inspect` and `check` need these only for device-linked code, so pyelftools is imported late."""
        from fatbin.formats.host.elf_tables import ElfTables

        return ElfTables(self.elf)

    def follow(self, offset: int) -> int | None:
        relocation = self._relocation_at(offset)
        if relocation is None:
            return super().follow(offset)
        if not relocation.symbol:
            return self.offset_of(relocation.addend)
        symbol = self.tables.symbol_of(relocation)
        if symbol.section is None:  # Another file defines it.
            return None
        if self.elf.relocatable:
            return self.elf.sections[symbol.section].offset + symbol.value + relocation.addend
        return self.offset_of(symbol.value + relocation.addend)

    def _relocation_at(self, offset: int) -> HostRelocation | None:
        """A relocation names its place by address; or in an object, by its offset in the section that it applies to."""
        region = self.region_at(offset)
        for table in self._pointer_tables:
            if self.elf.relocatable:
                place = offset - self.elf.sections[self.elf.sections[table].info].offset
            elif region and region.address is not None:
                place = region.address + offset - region.offset
            else:
                return None
            if relocation := self.tables.relocation_at(table, place):
                return relocation
        return None

    @cached_property
    def _pointer_tables(self) -> list[int]:
        """The relocation tables that may fill in a wrapper. An object has one for each of its sections."""
        tables = [index for index, section in enumerate(self.elf.sections) if section.type == elf.SHT_RELA]
        if not self.elf.relocatable:
            return tables
        wrapper_sections = {index for index, name in enumerate(self.elf.section_names) if name == WRAPPERS}
        return [table for table in tables if self.elf.sections[table].info in wrapper_sections]


def _regions(file: elf.Elf) -> list[Region]:
    if not file.sections:  # Even the section table is stripped, so only the segments can show that it is whole.
        return [Region("", segment.offset, segment.file_size, segment.address) for segment in file.segments]
    regions = []
    for name, section in zip(file.section_names, file.sections, strict=True):
        if section.type and section.file_size:
            has_address = section.is_loaded and not file.relocatable
            regions.append(Region(name, section.offset, section.size, section.address if has_address else None))
    return regions
