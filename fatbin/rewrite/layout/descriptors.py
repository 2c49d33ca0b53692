"""The tables through which the runtimes of OpenMP and SYCL find a program's images. docs/formats.md has their layouts.

A program may be stripped, so each table is found by the pointers that lead to the images. The images may move only if
every such pointer is in one of these tables. Otherwise this module raises `UnsafeError`, with the reason.
"""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fatbin.formats.buffers import unpack
from fatbin.formats.device.container import Container
from fatbin.formats.device.offload_binary import OffloadBinary
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.elf_tables import HostSymbol
from fatbin.formats.host.offload_runtimes import sycl_index_rows
from fatbin.rewrite.layout.pointers import POINTER, Pointers
from fatbin.rewrite.patchwork import UnsafeError

#: `__tgt_device_image`: the start and end of an image, and those of the program's list of kernels and variables.
OPENMP_ROW = struct.Struct("<QQQQ")
#: `__tgt_bin_desc` starts with the number of rows. Then come the address of the first, and that list again.
OPENMP_COUNT = struct.Struct("<I4x")

#: `sycl_device_binary_struct` starts with its version and its kind.
_SYCL_RECORD = struct.Struct("<HB")
_SYCL_VERSION_AND_KIND = (2, 4)
#: Where it has the start of its image. The end follows.
_SYCL_IMAGE_FIELD = 48


class OpenmpTable(NamedTuple):
    #: Offsets in the file.
    descriptor: int
    rows: range
    #: The start and end of the list that every row leads to.
    entries: tuple[int, int]
    #: Before LLVM 18, a row leads to an offload binary. Since then, it leads to the image inside.
    leads_to_binaries: bool
    #: The symbol of each binary, by the binary's offset.
    labels: Mapping[int, HostSymbol]


class SyclSlots(NamedTuple):
    """All that tells of one fatbin. The first two are offsets in the file."""

    #: Its start, which its end follows.
    record: int
    #: Its start, which its size follows.
    index_row: int | None
    label: HostSymbol | None


def extent_in_row(binary: OffloadBinary, address: int, leads_to_binaries: bool) -> tuple[int, int]:
    """The start and end that a row gives for a binary at `address`."""
    if leads_to_binaries:
        return address, address + len(binary.data)
    (entry,) = binary.entries
    return address + entry.offset, address + entry.offset + len(entry.content)


def find_openmp_table(host: ElfHost, section: int, binaries: Sequence[OffloadBinary]) -> OpenmpTable:
    """`binaries` are all that the section holds."""
    if any(len(binary.entries) != 1 for binary in binaries):
        raise UnsafeError("one of its LLVM offload binaries has several images, or none")
    pointers = Pointers(host)
    home = host.elf.sections[section]
    span = range(home.address, home.address + home.size)
    places = {binary: home.address + binary.offset - home.offset for binary in binaries}
    extents = {
        whole: {extent_in_row(binary, address, whole) for binary, address in places.items()} for whole in (False, True)
    }
    starts = {start for each in extents.values() for start, _ in each}
    found = pointers.leading_into(span, starts)
    leads_to_binaries = extents[False].isdisjoint(_pair_at(pointers, offset) for offset in found)
    offsets = sorted(offset for offset in found if _pair_at(pointers, offset) in extents[leads_to_binaries])

    first = offsets[0] if offsets else 0
    rows = range(first, first + len(binaries) * OPENMP_ROW.size, OPENMP_ROW.size)
    if offsets != list(rows) or {_pair_at(pointers, row) for row in rows} != extents[leads_to_binaries]:
        raise UnsafeError("its OpenMP images are not listed once each in one table, as LLVM's linker lists them")
    _check_nothing_else_refers(pointers, span, starts, found.keys() - {*rows, *(row + POINTER.size for row in rows)})
    descriptor, entries = _find_openmp_descriptor(host, pointers, rows)
    labels = _labels(host, section, [span], {address: binary.offset for binary, address in places.items()})
    return OpenmpTable(descriptor, rows, entries, leads_to_binaries, labels)


def _find_openmp_descriptor(host: ElfHost, pointers: Pointers, rows: range) -> tuple[int, tuple[int, int]]:
    """Return its offset, and the list that it shares with the rows."""
    table = _address_of(host, rows.start)
    span = range(table, table + len(rows) * OPENMP_ROW.size)
    found = pointers.leading_into(span, {table})
    if list(found.values()) == [table]:
        (pointer,) = found
        descriptor = pointer - OPENMP_COUNT.size
        (count,) = unpack(OPENMP_COUNT, host.data, descriptor, "an OpenMP descriptor")
        start, end = _pair_at(pointers, pointer + POINTER.size)
        lists = {_pair_at(pointers, row + 2 * POINTER.size) for row in rows}
        if count == len(rows) and start is not None and end is not None and lists == {(start, end)}:
            return descriptor, (start, end)
    raise UnsafeError("the table of its OpenMP images does not belong to one descriptor of the form that LLVM writes")


def find_sycl_slots(host: ElfHost, section: int, containers: Sequence[Container]) -> dict[Container, SyclSlots]:
    """`containers` are DPC++'s fatbins in the section, in their order."""
    pointers = Pointers(host)
    by_address = {_address_of(host, container.offset): container for container in containers}
    span = range(min(by_address), max(by_address) + containers[-1].size)
    found = pointers.leading_into(span, by_address)
    index_rows = set(sycl_index_rows(host))
    records: dict[Container, int] = {}
    listed: dict[Container, int] = {}
    for offset, address in found.items():
        container = by_address.get(address)
        if container is None:
            continue
        if offset in index_rows:
            listed[container] = offset
        elif _is_in_sycl_record(host, offset) and pointers.read(offset + POINTER.size) == address + container.size:
            records[container] = offset
    if len(records) != len(containers):
        raise UnsafeError("one of its SYCL images has no record of a form that fatbin knows")
    known = {*listed.values(), *records.values(), *(record + POINTER.size for record in records.values())}
    extents = [range(address, address + container.size) for address, container in by_address.items()]
    unknown = [offset for offset in found.keys() - known if _is_in_any(found[offset], extents)]
    _check_nothing_else_refers(pointers, span, by_address, unknown)
    labels = _labels(host, section, extents, {address: container.offset for address, container in by_address.items()})
    return {item: SyclSlots(records[item], listed.get(item), labels.get(item.offset)) for item in containers}


def _is_in_sycl_record(host: ElfHost, pointer: int) -> bool:
    record = pointer - _SYCL_IMAGE_FIELD
    return record >= 0 and _SYCL_RECORD.unpack_from(host.data, record) == _SYCL_VERSION_AND_KIND


def _is_in_any(address: int, extents: Sequence[range]) -> bool:
    return any(address in extent for extent in extents)


def _pair_at(pointers: Pointers, offset: int) -> tuple[int | None, int | None]:
    return pointers.read(offset), pointers.read(offset + POINTER.size)


def _address_of(host: ElfHost, offset: int) -> int:
    region = host.region_at(offset)
    if region is None or region.address is None:
        raise UnsafeError("its images, or their table, lie in a section that is not loaded")
    return region.address + offset - region.offset


def _check_nothing_else_refers(
    pointers: Pointers, span: range, starts: Collection[int], unknown: Collection[int]
) -> None:
    if unknown:
        raise UnsafeError(f"the pointer at byte {min(unknown):,} leads to its images, and is in no table that we know")
    if pointers.is_any_computed(span, starts):
        raise UnsafeError("its code computes the address of one of its images, which therefore cannot move")


def _labels(host: ElfHost, section: int, extents: Sequence[range], offsets: Mapping[int, int]) -> dict[int, HostSymbol]:
    """The local symbol at the start of each image, by the image's offset. `offsets` has those by their addresses."""
    labels = {}
    for symbol in host.tables.symbols_in([section]):
        if not symbol.is_local and _is_in_any(symbol.value, extents):
            raise UnsafeError(f"other files may reach its images through the symbol {symbol.name}")
        if symbol.size and not symbol.is_section and symbol.value in offsets:
            labels[offsets[symbol.value]] = symbol
    return labels
