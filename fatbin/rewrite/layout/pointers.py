"""The pointers of a linked ELF file, whether the file stores them or a relocation fills them in."""

from __future__ import annotations

import struct
from collections.abc import Collection, Iterator

from fatbin.formats import elf
from fatbin.formats.buffers import unpack
from fatbin.formats.host.elf_host import ElfHost
from fatbin.rewrite.layout import addresses
from fatbin.rewrite.patchwork import Patchwork, UnsafeError

POINTER = struct.Struct("<Q")
RELOCATION = struct.Struct("<QQq")  # place, symbol and type, addend
#: R_*_RELATIVE, for each `e_machine` that we know.
_RELATIVE = {elf.EM_X86_64: 8, elf.EM_AARCH64: 1027}


class Pointers:
    """A pointer is named by its offset in the file. Its value is an address as the linker gave it."""

    def __init__(self, host: ElfHost) -> None:
        self._host = host
        self._elf = host.elf
        if self._elf.header.machine not in _RELATIVE:
            raise UnsafeError("fatbin moves images only in files for x86-64 and AArch64")
        if host.keeps_link_relocations:
            raise UnsafeError("a later tool would use the relocations that --emit-relocs has kept; link without it")

    @property
    def is_position_independent(self) -> bool:
        """If so, each new pointer needs a relocation."""
        return self._elf.header.type != elf.ET_EXEC

    def read(self, offset: int) -> int | None:
        """Return None for a pointer that only the dynamic linker can work out."""
        relocation = self._host.relocation_at(offset)
        if relocation is None:
            (value,) = unpack(POINTER, self._elf.data, offset, "a pointer")
            return int(value)
        is_relative = not relocation.symbol and relocation.type == _RELATIVE[self._elf.header.machine]
        return relocation.addend if is_relative else None

    def read_pair(self, offset: int) -> tuple[int | None, int | None]:
        return self.read(offset), self.read(offset + POINTER.size)

    def write(self, output: Patchwork, offset: int, address: int) -> None:
        """Change a pointer that `read` knows the value of."""
        output.put(offset, POINTER.pack(address))
        if relocation := self._host.relocation_at(offset):
            output.put(*relocation.patch(addend=address))

    def new_relocation(self, place: int, address: int) -> bytes:
        return RELOCATION.pack(place, _RELATIVE[self._elf.header.machine], address)

    def leading_into(self, span: range, starts: Collection[int]) -> dict[int, int]:
        """Each pointer into `span`, with its value. Where no relocation shows a pointer, only `starts` are found."""
        found = {}
        for index, section in enumerate(self._elf.sections):
            if section.type == elf.SHT_RELA:
                for relocation in self._host.tables.relocations_into(index, span):
                    offset = self._host.offset_of(relocation.place)
                    if offset is None:
                        raise UnsafeError("a variable that starts as zeros is relocated to lead to them")
                    found[offset] = relocation.addend
        if addresses.has_unrelocated_addresses(self._elf):
            for section in self._searchable(span):
                if not section.flags & elf.SHF_EXECINSTR:
                    stored = addresses.stored(self._elf.content(section), section.address, starts)
                    found.update((section.offset + position, address) for position, address in stored)
        return found

    def is_any_computed(self, span: range, starts: Collection[int]) -> bool:
        """Whether an instruction forms one of `starts`, which lie in `span`."""
        machine = self._elf.header.machine
        is_fixed = not self.is_position_independent
        return any(
            any(addresses.computed(self._elf.content(code), code.address, machine, starts, is_fixed))
            for code in self._searchable(span)
            if code.flags & elf.SHF_EXECINSTR
        )

    def _searchable(self, span: range) -> Iterator[elf.Section]:
        """The sections that may refer to `span`. One that lies wholly inside it holds only device code."""
        for section in self._elf.sections:
            is_inside = span.start <= section.address and section.address + section.size <= span.stop
            if section.is_loaded and not is_inside and section.type not in (elf.SHT_RELA, elf.SHT_DYNSYM):
                yield section
