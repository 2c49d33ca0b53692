"""DPC++'s fatbins in one section of a program. Each has a record that the runtime reads, and a row in an index."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from fatbin.formats.buffers import align
from fatbin.formats.device.container import Container
from fatbin.formats.device.loose import gaps_in
from fatbin.formats.elf import Section
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.elf_tables import HostSymbol
from fatbin.formats.host.offload_runtimes import SYCL_IMAGES, is_compressed_by_dpcpp, sycl_index_rows
from fatbin.rewrite.layout.pointers import POINTER, Pointers
from fatbin.rewrite.layout.references import NewAddress
from fatbin.rewrite.layout.segments import LinkedLayout
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of, zeros
from fatbin.rewrite.rebuild import NewContents, as_container, container_size, entries_of, growth
from fatbin.rewrite.runtime_tables.referrers import address_of, find_labels, is_in_any, refuse_other_referrers

#: `sycl_device_binary_struct` starts with its version and its kind.
_RECORD = struct.Struct("<HB")
_VERSION_AND_KIND = (2, 4)
#: Where a record has the start of its image.
_IMAGE_FIELD = 48


class _Slots(NamedTuple):
    """The places in the file that give one fatbin's address."""

    #: The offset of the pointer to it in its record. A pointer to its end follows.
    record: int
    #: The offset of the pointer to it in the index. Its size follows.
    index_row: int | None
    label: HostSymbol | None


class SyclSection:
    """An `OffloadSection`. The constructor raises `UnsafeError` if the fatbins cannot move.

    They have a section of their own, or lie in `.rodata`. Those there move to a new section only if one has to grow.
    """

    def __init__(self, host: ElfHost, index: int, containers: Sequence[Container]) -> None:
        if any(map(is_compressed_by_dpcpp, containers)):
            raise UnsafeError("DPC++ has compressed them; build the program without --offload-compress")
        self.containers = containers
        self._index = index
        self._section = host.elf.sections[index]
        self._pointers = Pointers(host)
        self._slots = _find_slots(host, self._pointers, index, containers)
        self.end_pointers = [slots.record + POINTER.size for slots in self._slots.values()]
        self._has_own_section = containers[0].section.startswith(SYCL_IMAGES)
        if self._has_own_section and _holds_more(host, self._section, containers):
            raise UnsafeError(f"section {containers[0].section} holds more than fatbins")
        self._sizes: list[int] = []
        self._content: Pieces = []
        self._stays = False

    def has_to_move(self, contents: NewContents) -> bool:
        changed = [container for container in self.containers if container in contents]
        if self._has_own_section:
            return bool(changed)
        return any(growth(container, contents[container]) > 0 for container in changed)

    def shrink(self, layout: LinkedLayout, contents: NewContents) -> None:
        for container in self.containers:
            entries = contents.get(container) or entries_of(container)
            size = align(container_size(entries))
            self._sizes.append(size)
            self._content += as_container(entries, size)
        if self._has_own_section:
            self._stays = size_of(self._content) <= self._section.size
            layout.shrink(self._index, self._content if self._stays else [])

    def finish(self, layout: LinkedLayout, output: Patchwork) -> None:
        if self._stays:
            home = NewAddress(self._index, self._section.address)
        elif self._has_own_section:
            home = layout.append(self._index, self._content)
        else:
            home = layout.add_section(SYCL_IMAGES, self._content)
            for container in self.containers:
                output.replace(container.offset, container.size, zeros(container.size))
        starts = accumulate(self._sizes, initial=home.address)
        for container, start, size in zip(self.containers, starts, self._sizes, strict=False):
            record, index_row, label = self._slots[container]
            self._pointers.write(output, record, start)
            self._pointers.write(output, record + POINTER.size, start + size)
            if index_row is not None:
                self._pointers.write(output, index_row, start)
                output.put(index_row + POINTER.size, POINTER.pack(size))
            if label:
                output.put(*label.patch(home.section, start, size))


def _find_slots(
    host: ElfHost, pointers: Pointers, index: int, containers: Sequence[Container]
) -> dict[Container, _Slots]:
    by_address = {address_of(host, container.offset): container for container in containers}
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
        elif _is_in_record(host, offset) and pointers.read(offset + POINTER.size) == address + container.size:
            records[container] = offset
    if len(records) != len(containers):
        raise UnsafeError("one has no record of a form that fatbin knows")
    known = {*listed.values(), *records.values(), *(record + POINTER.size for record in records.values())}
    extents = [range(address, address + container.size) for address, container in by_address.items()]
    unknown = [offset for offset in found.keys() - known if is_in_any(found[offset], extents)]
    refuse_other_referrers(pointers, span, by_address, unknown)
    labels = find_labels(host, index, extents, {address: item.offset for address, item in by_address.items()})
    return {item: _Slots(records[item], listed.get(item), labels.get(item.offset)) for item in containers}


def _is_in_record(host: ElfHost, pointer: int) -> bool:
    record = pointer - _IMAGE_FIELD
    return record >= 0 and _RECORD.unpack_from(host.data, record) == _VERSION_AND_KIND


def _holds_more(host: ElfHost, section: Section, containers: Sequence[Container]) -> bool:
    taken = [range(container.offset, container.offset + container.size) for container in containers]
    gaps = gaps_in(range(section.offset, section.offset + section.size), taken)
    return any(any(host.data[gap.start : gap.stop]) for gap in gaps)
