"""What refers to the containers of an ELF file, and so which of them may move.

A container may move if a wrapper points at it, and nothing else does: no other relocation or stored address, no symbol
that code could have used, and no instruction that computes its address.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fatbin.formats import elf
from fatbin.formats.buffers import c_string
from fatbin.formats.device.container import Container
from fatbin.formats.elf import Symbol
from fatbin.formats.host import host_file as host
from fatbin.rewrite.layout import addresses
from fatbin.rewrite.patchwork import Patchwork

#: For each `e_machine` that we know: the relocations that store a whole address, R_*_64 and R_*_RELATIVE.
_POINTER_RELOCATIONS = {elf.EM_X86_64: (1, 8), elf.EM_AARCH64: (257, 1027)}
_SHT_DYNSYM = 11
_SHT_RELR = 19
#: What LLVM's linker wrapper calls a container. nvcc's label for one has no size.
_LLVM_LABEL = ".fatbin_image"
#: A PC-relative relocation leads a little before what it means.
_ADDEND_BIAS = 8


class Place(NamedTuple):
    """Where a container goes: its section's index, and its address, which in an object counts from that section."""

    section: int
    address: int


class _Pointer(NamedTuple):
    container: Container
    #: Offsets in the file: of the wrapper's field, and of the relocation that fills it in, if one does.
    slot: int
    relocation: int | None


class References:
    def __init__(self, file: host.HostFile, containers: Sequence[Container]) -> None:
        assert file.elf
        self._file, self._elf = file, file.elf
        self._linked = file.elf.header.type != elf.ET_REL
        self._containers = [found for found in containers if found.section in host.CONTAINER_SECTIONS]
        self._offsets = [found.offset for found in self._containers]
        #: The sections that hold containers alone, by index.
        self.sections = {
            index: section
            for index, (name, section) in enumerate(zip(self._elf.section_names, self._elf.sections, strict=True))
            if name in host.CONTAINER_SECTIONS and section.file_size
        }
        by_offset = {found.offset: found for found in self._containers}
        self._pointers = {
            wrapper.offset + 8: _Pointer(by_offset[wrapper.container], wrapper.offset + 8, None)
            for wrapper in file.wrappers()
            if wrapper.container is not None and wrapper.container in by_offset
        }
        self._labels: list[tuple[int, Symbol, Container]] = []
        self.movable: set[Container] = set()
        if self._pointers and self._elf.header.machine in _POINTER_RELOCATIONS:
            self.movable = {pointer.container for pointer in self._pointers.values()}
            self._read_symbols()
            self._read_relocations()
            if self._linked:
                self._search_for_addresses()

    def inside(self, index: int) -> list[Container]:
        section = self.sections[index]
        return [found for found in self._containers if 0 <= found.offset - section.offset < section.size]

    def update(self, output: Patchwork, moved: Mapping[Container, Place]) -> None:
        """Point every wrapper, relocation and label of the containers in `moved` at their new places."""
        values = {}
        for offset, symbol, container in self._labels:
            if place := moved.get(container):
                values[offset] = place.address
                output.put(
                    offset, elf.SYMBOL.pack(*symbol._replace(section=place.section, value=place.address, size=0))
                )
        for container, slot, relocation in self._pointers.values():
            if not (place := moved.get(container)):
                continue
            if self._linked:
                output.put(slot, place.address.to_bytes(8, "little"))
            if relocation is not None:
                where, kind, index, _ = host.RELA.unpack_from(self._elf.data, relocation)
                table = next(
                    s for s in self._elf.sections if s.type == elf.SHT_RELA and 0 <= relocation - s.offset < s.size
                )
                base = values.get(self._elf.section(table.link).offset + index * elf.SYMBOL.size, 0) if index else 0
                output.put(relocation, host.RELA.pack(where, kind, index, place.address - base))

    def _at(self, index: int, address: int) -> Container | None:
        """The container that an address of this section falls in."""
        section = self.sections[index]
        offset = section.offset + min(address - section.address, section.size - 1)
        position = bisect_right(self._offsets, offset) - 1
        return self._containers[position] if position >= 0 and offset >= section.offset else None

    def _pin(self, index: int, address: int, size: int = 1) -> None:
        for last in (address, address + max(size, 1) - 1):
            self.movable.discard(self._at(index, last))
        start = self.sections[index].offset + address - self.sections[index].address
        self.movable.difference_update(
            self._containers[bisect_right(self._offsets, start) : bisect_right(self._offsets, start + size - 1)]
        )

    def _read_symbols(self) -> None:
        for offset, symbol, table in symbols_in(self._elf, self.sections):
            if symbol.info & 0xF == elf.STT_SECTION:
                continue
            is_label = symbol.info >> 4 == 0 and (
                not symbol.size
                or c_string(bytes(self._elf.content(self._elf.section(table.link))), symbol.name_offset).startswith(
                    _LLVM_LABEL
                )
            )
            if not is_label:
                self._pin(symbol.section, symbol.value, symbol.size)
            elif container := self._at(symbol.section, symbol.value):
                self._labels.append((offset, symbol, container))

    def _read_relocations(self) -> None:
        whole = _POINTER_RELOCATIONS[self._elf.header.machine]
        for table in self._elf.sections:
            if table.type == elf.SHT_RELA and self._linked and not table.flags & elf.SHF_ALLOC:
                self.movable.clear()  # Linked with --emit-relocs, for a later tool that would use them.
            elif table.type == elf.SHT_RELA:
                for offset, place, kind, index, address in self._leading_here(table):
                    slot = self._file.offset_of(place) if self._linked else self._elf.section(table.info).offset + place
                    if slot is not None and slot in self._pointers and kind in whole:
                        self._pointers[slot] = self._pointers[slot]._replace(relocation=offset)
                    else:
                        self._pin(index, address, 1 if self._linked else _ADDEND_BIAS + 1)

    def _leading_here(self, table: elf.Section) -> Iterator[tuple[int, int, int, int, int]]:
        """The relocations that lead into our sections: their offset, place and type, and that section and address."""
        symbols = self._elf.section(table.link).offset
        ours = {
            (offset - symbols) // elf.SYMBOL.size: s
            for offset, s, t in symbols_in(self._elf, self.sections)
            if t.offset == symbols
        }
        spans = [(index, s.address, s.address + s.size) for index, s in self.sections.items()] if self._linked else []
        entries = self._elf.content(table)[: table.size - table.size % host.RELA.size]
        for number, (place, kind, symbol, addend) in enumerate(host.RELA.iter_unpack(entries)):
            offset = table.offset + number * host.RELA.size
            if symbol in ours:
                yield offset, place, kind, ours[symbol].section, ours[symbol].value + addend
            elif not symbol:
                for index, start, end in spans:
                    if start <= addend < end:
                        yield offset, place, kind, index, addend

    def _search_for_addresses(self) -> None:
        """Linking leaves no relocation for an address that code computes, nor for any address in a fixed program."""
        starts = {
            section.address + found.offset - section.offset: found
            for index, section in self.sections.items()
            for found in self.inside(index)
            if found in self.movable
        }
        fixed = self._elf.header.type == elf.ET_EXEC
        stored = fixed or any(section.type == _SHT_RELR for section in self._elf.sections)
        for index, section in enumerate(self._elf.sections):
            if (
                index in self.sections
                or not section.flags & elf.SHF_ALLOC
                or section.type in (elf.SHT_RELA, _SHT_DYNSYM)
            ):
                continue
            content = self._elf.content(section)
            if section.flags & elf.SHF_EXECINSTR:
                self.movable -= {
                    starts[a]
                    for a in addresses.computed(content, section.address, self._elf.header.machine, starts, fixed)
                }
            elif stored:
                held = addresses.stored(content, section.address, starts)
                self.movable -= {starts[a] for position, a in held if section.offset + position not in self._pointers}


def symbols_in(file: elf.Elf, sections: Mapping[int, object]) -> Iterator[tuple[int, Symbol, elf.Section]]:
    """The symbols that these sections define: each with its offset in the file, and its table."""
    for table in file.sections:
        if table.type in (elf.SHT_SYMTAB, _SHT_DYNSYM):
            entries = file.content(table)[: table.size - table.size % elf.SYMBOL.size]
            for number, fields in enumerate(elf.SYMBOL.iter_unpack(entries)):
                if fields[3] in sections:
                    yield table.offset + number * elf.SYMBOL.size, Symbol._make(fields), table
