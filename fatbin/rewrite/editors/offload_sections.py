"""Putting the changed images of an OpenMP or SYCL program in place, and telling its runtime where they are.

`ElfEditor` calls `shrink` on each of these sections, then `finish` on each, and last `check` with the new file.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate

from fatbin.formats.buffers import align
from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.device.loose import gaps_in
from fatbin.formats.device.offload_binary import OffloadBinary, read_binaries
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.offload_runtimes import OPENMP_IMAGES, SYCL_IMAGES
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.layout import descriptors
from fatbin.rewrite.layout.descriptors import OPENMP_COUNT, OPENMP_ROW
from fatbin.rewrite.layout.pointers import POINTER, Pointers
from fatbin.rewrite.layout.references import NewAddress
from fatbin.rewrite.layout.segments import LinkedLayout
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of, zeros
from fatbin.rewrite.rebuild import Entries, NewContents, as_container, container_size, entries_of, growth

#: Where a table goes that has gained rows.
_GROWN_TABLE = ".data.omp_offloading"


class OpenmpSection:
    def __init__(self, host: ElfHost, container: Container, entries: Entries) -> None:
        self._host = host
        self._pointers = Pointers(host)
        self._index = _section_of(host, container)
        section = host.elf.sections[self._index]
        if container.section != OPENMP_IMAGES or (container.offset, container.size) != (section.offset, section.size):
            raise UnsafeError("its OpenMP images come from several links, as after clang -r")
        binaries = list(read_binaries(host.data[: section.offset + section.size], section.offset))
        self._table = descriptors.find_openmp_table(host, self._index, binaries)
        self.containers = [container]
        self._entries = entries
        self._content = b"".join(part for entry in entries for part in (entry.header, entry.payload))
        self._stays = len(self._content) <= section.size

    def shrink(self, layout: LinkedLayout) -> None:
        self._stays = self._stays and not layout.follows_headers(self._index)
        layout.shrink(self._index, [self._content] if self._stays else [])

    def finish(self, layout: LinkedLayout, output: Patchwork) -> None:
        """It comes after all else that changes a relocation, since it may copy their table."""
        if self._stays:
            home = NewAddress(self._index, self._host.elf.sections[self._index].address)
        else:
            home = layout.append(self._index, [self._content])
        binaries = list(read_binaries(self._content))
        self._move_labels(output, binaries, home)
        table = self._table
        extents = [
            descriptors.extent_in_row(binary, home.address + binary.offset, table.leads_to_binaries)
            for binary in binaries
        ]
        output.put(table.descriptor, OPENMP_COUNT.pack(len(extents)))
        in_place = extents if len(extents) <= len(table.rows) else []
        for number, row in enumerate(table.rows):
            start, end = in_place[number] if number < len(in_place) else (0, 0)
            self._pointers.write(output, row, start)
            self._pointers.write(output, row + POINTER.size, end)
        if not in_place:
            self._append_table(layout, output, extents)

    def check(self, host: ElfHost, written: ScannedFile) -> None:
        """The new table has to pass for one that LLVM wrote."""
        for container in written.containers:
            if container.runtime is OffloadRuntime.OPENMP and container.section == OPENMP_IMAGES:
                OpenmpSection(host, container, [])

    def _append_table(self, layout: LinkedLayout, output: Patchwork, extents: Sequence[tuple[int, int]]) -> None:
        rows = [(*extent, *self._table.entries) for extent in extents]
        is_relocated = self._pointers.need_relocations
        table = layout.add_section(_GROWN_TABLE, [OPENMP_ROW.pack(*row) for row in rows], writable=is_relocated)
        self._pointers.write(output, self._table.descriptor + OPENMP_COUNT.size, table.address)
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


class SyclSection:
    """DPC++'s fatbins in one section: their own, or `.rodata`, which they can only leave."""

    def __init__(self, host: ElfHost, containers: Sequence[Container], contents: NewContents) -> None:
        if any(container.format != "fatbin" for container in containers):
            raise UnsafeError("DPC++ has compressed its images; build it without --offload-compress")
        self._host = host
        self._pointers = Pointers(host)
        self.containers = containers
        self._index = _section_of(host, containers[0])
        self._slots = descriptors.find_sycl_slots(host, self._index, containers)
        bodies = [contents.get(container) or entries_of(container) for container in containers]
        self._sizes = [align(container_size(entries)) for entries in bodies]
        self._content: Pieces = []
        for entries, size in zip(bodies, self._sizes, strict=True):
            self._content += as_container(entries, size)
        section = host.elf.sections[self._index]
        self._is_their_own = containers[0].section.startswith(SYCL_IMAGES)
        if self._is_their_own and not _holds_nothing_else(host, section.offset, section.size, containers):
            raise UnsafeError(f"section {containers[0].section} holds more than fatbins")
        self._stays = self._is_their_own and size_of(self._content) <= section.size

    def shrink(self, layout: LinkedLayout) -> None:
        if self._is_their_own:
            layout.shrink(self._index, self._content if self._stays else [])

    def finish(self, layout: LinkedLayout, output: Patchwork) -> None:
        if self._stays:
            home = NewAddress(self._index, self._host.elf.sections[self._index].address)
        elif self._is_their_own:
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

    def check(self, host: ElfHost, written: ScannedFile) -> None:
        """The new records have to pass for those that DPC++ wrote."""
        for index, inside in _sycl_fatbins(host, written).items():
            if inside[0].section.startswith(SYCL_IMAGES):
                descriptors.find_sycl_slots(host, index, inside)


OffloadSection = OpenmpSection | SyclSection


def offload_sections(host: ElfHost, file: ScannedFile, contents: NewContents) -> list[OffloadSection]:
    """Those of a linked file in which images are to move, in the order in which they have to be finished."""
    sections: list[OffloadSection] = []
    for inside in _sycl_fatbins(host, file).values():
        changed = [container for container in inside if container in contents]
        if any(found.format != "fatbin" or growth(found, contents[found]) > 0 for found in changed):
            sections.append(SyclSection(host, inside, contents))
        elif changed and inside[0].section.startswith(SYCL_IMAGES):
            with suppress(UnsafeError):  # A fatbin can also shrink where it lies, and keep its size.
                sections.append(SyclSection(host, inside, contents))
    for container, entries in contents.items():
        if container.runtime is OffloadRuntime.OPENMP:
            sections.append(OpenmpSection(host, container, entries))
    return sections


def _sycl_fatbins(host: ElfHost, file: ScannedFile) -> dict[int, list[Container]]:
    """By the index of their section."""
    by_section: dict[int, list[Container]] = {}
    for container in file.containers:
        if container.runtime is OffloadRuntime.SYCL:
            by_section.setdefault(_section_of(host, container), []).append(container)
    return by_section


def _section_of(host: ElfHost, container: Container) -> int:
    for index, section in enumerate(host.elf.sections):
        if section.is_loaded and section.offset <= container.offset < section.offset + section.file_size:
            return index
    raise UnsafeError("its images lie in no section that is loaded")


def _holds_nothing_else(host: ElfHost, offset: int, size: int, containers: Sequence[Container]) -> bool:
    taken = [range(container.offset, container.offset + container.size) for container in containers]
    return not any(any(host.data[gap.start : gap.stop]) for gap in gaps_in(range(offset, offset + size), taken))
