"""What OpenMP's and SYCL's sections share: finding all that refers to their images, apart from their tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from fatbin.formats.device.container import Container
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.elf_tables import HostSymbol
from fatbin.rewrite.layout.pointers import Pointers
from fatbin.rewrite.patchwork import UnsafeError


def section_of(host: ElfHost, container: Container) -> int | None:
    """The index of the loaded section that holds it."""
    for index, section in enumerate(host.elf.sections):
        if section.is_loaded and section.offset <= container.offset < section.offset + section.file_size:
            return index
    return None


def address_of(host: ElfHost, offset: int) -> int:
    region = host.region_at(offset)
    if region is None or region.address is None:
        raise UnsafeError("they or their table lie in a section that is not loaded")
    return region.address + offset - region.offset


def is_in_any(address: int, extents: Sequence[range]) -> bool:
    return any(address in extent for extent in extents)


def refuse_other_referrers(
    pointers: Pointers, span: range, starts: Collection[int], unknown_pointers: Collection[int]
) -> None:
    """Raise `UnsafeError` if anything but the tables refers to the images. They lie at `starts`, within `span`."""
    if unknown_pointers:
        first = min(unknown_pointers)
        raise UnsafeError(f"the pointer at byte {first:,} leads to them, and is in no table that fatbin knows")
    if pointers.is_any_computed(span, starts):
        raise UnsafeError("the program's code computes the address of one")


def find_labels(
    host: ElfHost, section: int, extents: Sequence[range], offset_by_address: Mapping[int, int]
) -> dict[int, HostSymbol]:
    """The local symbol at the start of each image, by the image's offset. Any other file could use a global one."""
    labels = {}
    for symbol in host.tables.symbols_in([section]):
        if not symbol.is_local and is_in_any(symbol.value, extents):
            raise UnsafeError(f"other files may reach them through the symbol {symbol.name}")
        if symbol.size and not symbol.is_section and symbol.value in offset_by_address:
            labels[offset_by_address[symbol.value]] = symbol
    return labels
