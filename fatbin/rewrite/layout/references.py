"""What refers to the containers of an ELF file, and so which of them may move.

A container may move if a wrapper points at it, and nothing else does: no other relocation or stored address, no symbol
that code could have used, and no instruction that computes its address.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from fatbin.formats import elf
from fatbin.formats.device.container import Container
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.elf_tables import HostRelocation, HostSymbol
from fatbin.formats.host.host_file import CONTAINER_SECTIONS
from fatbin.rewrite.layout import addresses
from fatbin.rewrite.patchwork import Patchwork

#: For each `e_machine` that we know: the relocations that store a whole address, R_*_64 and R_*_RELATIVE.
_POINTER_RELOCATIONS = {elf.EM_X86_64: (1, 8), elf.EM_AARCH64: (257, 1027)}
#: What LLVM's linker wrapper calls a container. nvcc's label for one has no size.
_LLVM_LABEL = ".fatbin_image"
#: A PC-relative relocation leads a little before what it means.
_ADDEND_BIAS = 8


class NewAddress(NamedTuple):
    """Where a container goes: its section's index, and its address, which in an object counts from that section."""

    section: int
    address: int


class _Reference(NamedTuple):
    """A relocation that leads into a section of containers."""

    relocation: HostRelocation
    symbol: HostSymbol | None
    section: int
    address: int


class References:
    """`end_pointers` are the offsets of pointers to the end of something else, where a container may well start."""

    def __init__(self, host: ElfHost, containers: Sequence[Container], end_pointers: Collection[int] = ()) -> None:
        self._host = host
        self._end_pointers = end_pointers
        self._elf = host.elf
        self._containers = [found for found in containers if found.section in CONTAINER_SECTIONS]
        self._offsets = [found.offset for found in self._containers]
        #: The sections that hold containers alone, by index.
        self.sections = {
            index: section
            for index, section in enumerate(self._elf.sections)
            if self._elf.section_names[index] in CONTAINER_SECTIONS and section.file_size
        }
        by_offset: dict[int | None, Container] = {found.offset: found for found in self._containers}
        #: Each wrapper's container, by the offset of its pointer in the file.
        self._pointers = {
            wrapper.pointer: by_offset[wrapper.container]
            for wrapper in (host.wrappers() if by_offset else ())
            if wrapper.container in by_offset
        }
        #: The relocations that fill in those pointers, by the same offsets.
        self._fillers: dict[int, _Reference] = {}
        self._labels: dict[HostSymbol, Container] = {}
        self.movable: set[Container] = set()
        if self._pointers and self._elf.header.machine in _POINTER_RELOCATIONS and not host.keeps_link_relocations:
            self.movable = set(self._pointers.values())
            symbols = host.tables.symbols_in(self.sections)
            self._read_symbols(symbols)
            self._read_relocations(symbols)
            if not self._elf.relocatable:
                self._search_for_addresses()

    def inside(self, index: int) -> list[Container]:
        section = self.sections[index]
        return [found for found in self._containers if section.offset <= found.offset < section.offset + section.size]

    def update(self, output: Patchwork, moved: Mapping[Container, NewAddress]) -> None:
        """Point every wrapper, relocation and label of the containers in `moved` at their new places."""
        new_values: dict[HostSymbol | None, int] = {}
        for label, container in self._labels.items():
            if new := moved.get(container):
                new_values[label] = new.address
                output.put(*label.patch(new.section, new.address, size=0))
        for pointer, container in self._pointers.items():
            new = moved.get(container)
            if new is None:
                continue
            if not self._elf.relocatable:
                output.put(pointer, new.address.to_bytes(8, "little"))
            if filler := self._fillers.get(pointer):
                output.put(*filler.relocation.patch(addend=new.address - new_values.get(filler.symbol, 0)))

    def _container_at(self, index: int, address: int) -> Container | None:
        """The container that an address of this section falls in."""
        section = self.sections[index]
        offset = section.offset + min(address - section.address, section.size - 1)
        position = bisect_right(self._offsets, offset) - 1
        return self._containers[position] if position >= 0 and offset >= section.offset else None

    def _pin(self, index: int, address: int, size: int) -> None:
        """Keep in place each container that these bytes of a section touch."""
        section = self.sections[index]
        last_address = address + max(size, 1) - 1
        self.movable.discard(self._container_at(index, address))
        self.movable.discard(self._container_at(index, last_address))
        first = bisect_right(self._offsets, section.offset + address - section.address)
        last = bisect_right(self._offsets, section.offset + last_address - section.address)
        self.movable.difference_update(self._containers[first:last])

    def _read_symbols(self, symbols: Sequence[HostSymbol]) -> None:
        for symbol in symbols:
            if symbol.is_section or symbol.section is None:
                continue
            is_label = symbol.is_local and (not symbol.size or symbol.name.startswith(_LLVM_LABEL))
            if not is_label:
                self._pin(symbol.section, symbol.value, symbol.size)
            elif container := self._container_at(symbol.section, symbol.value):
                self._labels[symbol] = container

    def _read_relocations(self, symbols: Sequence[HostSymbol]) -> None:
        pointer_types = _POINTER_RELOCATIONS[self._elf.header.machine]
        for index, table in enumerate(self._elf.sections):
            if table.type != elf.SHT_RELA:
                continue
            for reference in self._references_in(index, symbols):
                place = self._offset_of_place(reference.relocation)
                if place is not None and place in self._pointers and reference.relocation.type in pointer_types:
                    self._fillers[place] = reference
                elif place not in self._end_pointers:
                    reach = _ADDEND_BIAS + 1 if self._elf.relocatable else 1
                    self._pin(reference.section, reference.address, reach)

    def _references_in(self, table: int, symbols: Sequence[HostSymbol]) -> Iterator[_Reference]:
        by_row = {symbol.row: symbol for symbol in symbols if symbol.table == self._elf.sections[table].link}
        for relocation in self._host.tables.relocations_against(table, by_row) if by_row else ():
            symbol = by_row[relocation.symbol]
            assert symbol.section is not None
            yield _Reference(relocation, symbol, symbol.section, symbol.value + relocation.addend)
        if self._elf.relocatable:
            return
        for index, section in self.sections.items():
            span = range(section.address, section.address + section.size)
            for relocation in self._host.tables.relocations_into(table, span):
                yield _Reference(relocation, None, index, relocation.addend)

    def _offset_of_place(self, relocation: HostRelocation) -> int | None:
        if not self._elf.relocatable:
            return self._host.offset_of(relocation.place)
        applies_to = self._elf.sections[relocation.table].info
        return self._elf.section(applies_to).offset + relocation.place

    def _search_for_addresses(self) -> None:
        """Linking leaves no relocation for an address that code computes, nor for any address in a fixed program."""
        by_address = {
            section.address + found.offset - section.offset: found
            for index, section in self.sections.items()
            for found in self.inside(index)
            if found in self.movable
        }
        header = self._elf.header
        is_fixed = header.type == elf.ET_EXEC
        stores_addresses = addresses.has_unrelocated_addresses(self._elf)
        for index, section in enumerate(self._elf.sections):
            if index in self.sections or not section.is_loaded or section.type in (elf.SHT_RELA, elf.SHT_DYNSYM):
                continue
            content = self._elf.content(section)
            if section.flags & elf.SHF_EXECINSTR:
                for address in addresses.computed(content, section.address, header.machine, by_address, is_fixed):
                    self.movable.discard(by_address[address])
            elif stores_addresses:
                for position, address in addresses.stored(content, section.address, by_address):
                    offset = section.offset + position
                    if offset not in self._pointers and offset not in self._end_pointers:
                        self.movable.discard(by_address[address])
