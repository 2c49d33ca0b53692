"""An ELF object, library or program. Most of its pointers are filled in by relocations."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from fatbin.formats import elf
from fatbin.formats.buffers import Buffer
from fatbin.formats.host.host_file import WRAPPERS, HostFile, Region

if TYPE_CHECKING:
    from fatbin.formats.host.elf_tables import ElfTables, HostRelocation

_PROCESSORS = {elf.EM_X86_64: "x86_64", elf.EM_AARCH64: "aarch64", elf.EM_PPC64: "ppc64le"}
#: How the names start of sections that only debuggers, unwinders and linkers read.
_TOOLS_SECTIONS = (".debug", ".zdebug", ".eh_frame", ".gcc_except_table", ".gnu.lto", ".gnu.offload_lto")


class ElfHost(HostFile):
    def __init__(self, data: Buffer) -> None:
        self.elf = elf.Elf(data)
        super().__init__(data, _regions(self.elf))

    @cached_property
    def tables(self) -> ElfTables:
        """`inspect` needs these only for device-linked code, so pyelftools is imported late."""
        from fatbin.formats.host.elf_tables import ElfTables

        return ElfTables(self.elf)

    @property
    def processor(self) -> str:
        return _PROCESSORS.get(self.elf.header.machine, "")

    @property
    def is_object(self) -> bool:
        return self.elf.relocatable

    @property
    def keeps_link_relocations(self) -> bool:
        """Whether it is linked with --emit-relocs, for a later tool that would use them."""
        is_linked = not self.is_object
        return is_linked and any(part.type == elf.SHT_RELA and not part.is_loaded for part in self.elf.sections)

    def soname(self) -> str:
        return "".join(self.tables.dynamic_names("DT_SONAME")[:1])

    def needed_libraries(self, containing: str) -> list[str]:
        """A system has thousands of libraries, and a look at their strings rules out nearly all."""
        strings = self.elf.by_name.get(".dynstr")
        if self.elf.sections and containing.encode() not in bytes(self.elf.content(strings)):
            return []
        return [name for name in self.tables.dynamic_names("DT_NEEDED") if containing in name]

    def follow(self, offset: int) -> int | None:
        relocation = self.relocation_at(offset)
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

    def relocation_at(self, offset: int) -> HostRelocation | None:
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
            address = section.address if has_address else None
            is_code = section.flags & elf.SHF_EXECINSTR
            is_data = section.type == elf.SHT_PROGBITS and not is_code and not name.startswith(_TOOLS_SECTIONS)
            regions.append(Region(name, section.offset, section.size, address, is_data))
    return regions
