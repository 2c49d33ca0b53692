"""The section `.llvm.offloading` of an OpenMP program, whose descriptor leads to a table with a row for each image."""

from __future__ import annotations

import struct
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from fatbin.formats.buffers import unpack
from fatbin.formats.device.container import Container
from fatbin.formats.device.offload_binary import OffloadBinary, read_binaries
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.elf_tables import HostSymbol
from fatbin.formats.host.offload_runtimes import OPENMP_IMAGES
from fatbin.rewrite.layout.pointers import POINTER, Pointers
from fatbin.rewrite.layout.references import NewAddress
from fatbin.rewrite.layout.segments import LinkedLayout
from fatbin.rewrite.patchwork import Patchwork, UnsafeError
from fatbin.rewrite.rebuild import Entries, NewContents
from fatbin.rewrite.runtime_tables.referrers import address_of, find_labels, refuse_other_referrers

#: `__tgt_device_image`: the start and end of an image, and those of the program's list of kernels and variables.
_ROW = struct.Struct("<QQQQ")
#: `__tgt_bin_desc` starts with the number of rows. Then come the address of the first, and that list again.
_COUNT = struct.Struct("<I4x")
#: Where a table goes that has gained rows.
_GROWN_TABLE = ".data.omp_offloading"

#: Two addresses: a start and an end.
_Extent = tuple[int, int]


class _ImageTable(NamedTuple):
    #: The descriptor's offset in the file.
    descriptor: int
    #: Each row's offset in the file.
    rows: range
    #: The list of kernels and variables, which every row leads to.
    kernel_list: _Extent
    #: Before LLVM 18, a row leads to an offload binary. Since then, it leads to the image inside.
    leads_to_binaries: bool
    #: The symbol of each binary, by the binary's offset.
    labels: Mapping[int, HostSymbol]


class OpenmpSection:
    """An `OffloadSection`. The constructor raises `UnsafeError` if the images cannot move."""

    def __init__(self, host: ElfHost, index: int, containers: Sequence[Container]) -> None:
        self.containers = containers
        self._index = index
        self._section = host.elf.sections[index]
        self._pointers = Pointers(host)
        first = containers[0]
        fills_section = (first.offset, first.size) == (self._section.offset, self._section.size)
        if first.section != OPENMP_IMAGES or not fills_section:
            raise UnsafeError("they come from several links, as after clang -r; link the program in one step")
        binaries = list(read_binaries(host.data[: first.offset + first.size], first.offset))
        with_images = {image.offload_binary for image in first.images}
        if len(with_images) != len(binaries) or any(len(binary.entries) != 1 for binary in binaries):
            raise UnsafeError("one of their offload binaries holds a fatbin, several images or none")
        self._table = _find_table(host, self._pointers, index, binaries)
        self.end_pointers = [row + POINTER.size for row in self._table.rows]
        self._entries: Entries = []
        self._content = b""
        self._stays = False

    def has_to_move(self, contents: NewContents) -> bool:
        return self.containers[0] in contents

    def shrink(self, layout: LinkedLayout, contents: NewContents) -> None:
        self._entries = contents[self.containers[0]]
        self._content = b"".join(entry.payload for entry in self._entries)
        self._stays = len(self._content) <= self._section.size and not layout.follows_headers(self._index)
        layout.shrink(self._index, [self._content] if self._stays else [])
        if len(self._entries) > len(self._table.rows) and self._pointers.is_position_independent:
            layout.expect_writable_section()

    def finish(self, layout: LinkedLayout, output: Patchwork) -> None:
        if self._stays:
            home = NewAddress(self._index, self._section.address)
        else:
            home = layout.append(self._index, [self._content])
        binaries = list(read_binaries(self._content))
        self._move_labels(output, binaries, home)
        extent_of = _extent_of_binary if self._table.leads_to_binaries else _extent_of_image
        extents = [extent_of(binary, home.address + binary.offset) for binary in binaries]
        output.put(self._table.descriptor, _COUNT.pack(len(extents)))
        if len(extents) <= len(self._table.rows):
            self._fill_old_rows(output, extents)
        else:
            self._fill_old_rows(output, [])
            self._append_table(layout, output, extents)

    def _fill_old_rows(self, output: Patchwork, extents: Sequence[_Extent]) -> None:
        """Rows that are left over lead nowhere."""
        for number, row in enumerate(self._table.rows):
            start, end = extents[number] if number < len(extents) else (0, 0)
            self._pointers.write(output, row, start)
            self._pointers.write(output, row + POINTER.size, end)

    def _append_table(self, layout: LinkedLayout, output: Patchwork, extents: Sequence[_Extent]) -> None:
        rows = [(*extent, *self._table.kernel_list) for extent in extents]
        is_relocated = self._pointers.is_position_independent
        table = layout.add_section(_GROWN_TABLE, [_ROW.pack(*row) for row in rows], writable=is_relocated)
        self._pointers.write(output, self._table.descriptor + _COUNT.size, table.address)
        if is_relocated:
            values = [value for row in rows for value in row]
            places = range(table.address, table.address + len(values) * POINTER.size, POINTER.size)
            pairs = zip(places, values, strict=True)
            layout.add_relocations([self._pointers.new_relocation(place, value) for place, value in pairs if value])

    def _move_labels(self, output: Patchwork, binaries: Sequence[OffloadBinary], home: NewAddress) -> None:
        """The label of a binary that has gone is left with no size."""
        moved = {}
        for entry, binary in zip(self._entries, binaries, strict=True):
            if old := entry.images[0].offload_binary:
                moved[old.offset] = binary
        for offset, label in self._table.labels.items():
            new = moved.get(offset)
            start, size = (new.offset, len(new.data)) if new else (0, 0)
            output.put(*label.patch(home.section, home.address + start, size))


def _extent_of_binary(binary: OffloadBinary, address: int) -> _Extent:
    return address, address + len(binary.data)


def _extent_of_image(binary: OffloadBinary, address: int) -> _Extent:
    """`address` is that of the binary."""
    (entry,) = binary.entries
    return address + entry.offset, address + entry.offset + len(entry.content)


def _find_table(host: ElfHost, pointers: Pointers, index: int, binaries: Sequence[OffloadBinary]) -> _ImageTable:
    """`binaries` are all that the section holds."""
    section = host.elf.sections[index]
    span = range(section.address, section.address + section.size)
    by_address = {section.address + binary.offset - section.offset: binary for binary in binaries}
    of_binaries = {_extent_of_binary(binary, address) for address, binary in by_address.items()}
    of_images = {_extent_of_image(binary, address) for address, binary in by_address.items()}
    starts = {start for start, _ in of_binaries | of_images}
    found = pointers.leading_into(span, starts)

    leads_to_binaries = of_images.isdisjoint(map(pointers.read_pair, found))
    rows = _find_rows(pointers, found, of_binaries if leads_to_binaries else of_images)
    in_rows = {*rows, *(row + POINTER.size for row in rows)}
    refuse_other_referrers(pointers, span, starts, found.keys() - in_rows)
    descriptor, kernel_list = _find_descriptor(host, pointers, rows)
    labels = find_labels(host, index, [span], {address: binary.offset for address, binary in by_address.items()})
    return _ImageTable(descriptor, rows, kernel_list, leads_to_binaries, labels)


def _find_rows(pointers: Pointers, candidates: Collection[int], extents: set[_Extent]) -> range:
    """The offsets of the rows that give `extents`. They have to follow one another, and give each once."""
    offsets = sorted(offset for offset in candidates if pointers.read_pair(offset) in extents)
    first = offsets[0] if offsets else 0
    rows = range(first, first + len(extents) * _ROW.size, _ROW.size)
    if offsets != list(rows) or set(map(pointers.read_pair, rows)) != extents:
        raise UnsafeError("they are not listed once each in one table, as LLVM's linker lists them")
    return rows


def _find_descriptor(host: ElfHost, pointers: Pointers, rows: range) -> tuple[int, _Extent]:
    """Return its offset, and the list of kernels that it shares with the rows."""
    table = address_of(host, rows.start)
    found = pointers.leading_into(range(table, table + len(rows) * _ROW.size), {table})
    if list(found.values()) == [table]:
        (pointer,) = found
        descriptor = pointer - _COUNT.size
        (count,) = unpack(_COUNT, host.data, descriptor, "an OpenMP descriptor")
        start, end = pointers.read_pair(pointer + POINTER.size)
        lists = {pointers.read_pair(row + 2 * POINTER.size) for row in rows}
        if count == len(rows) and start is not None and end is not None and lists == {(start, end)}:
            return descriptor, (start, end)
    raise UnsafeError("their table does not belong to one descriptor of the form that LLVM writes")
