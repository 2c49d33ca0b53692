"""Putting changed containers into an ELF object, library or program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, align
from fatbin.formats.device.container import Container
from fatbin.formats.host import host_file as host
from fatbin.rewrite.layout.references import Place, References
from fatbin.rewrite.layout.segments import Layout, relaid_object
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, size_of, zeros
from fatbin.rewrite.rebuild import Entries, as_container, container_size, entries_of

Changes = Mapping[Container, Entries]


class ElfEditor:
    def __init__(self, data: Buffer, containers: Sequence[Container]) -> None:
        file = host.HostFile(data)
        if not file.elf:
            raise UnsafeError("it is a Windows or 32-bit binary, and fatbin rewrites only 64-bit ELF files")
        self._elf, self._references = file.elf, References(file, containers)
        self._is_object = file.elf.header.type == elf.ET_REL
        self._output = Patchwork(data)
        self._moved: dict[Container, Place] = {}

    @property
    def growable(self) -> set[Container]:
        """In an object, only those after every container that stays. In a linked file, those of the one section
        that a new segment takes over.
        """
        found: set[Container] = set()
        for index in self._references.sections:
            inside = self._references.inside(index)
            last_fixed = max((c.offset for c in inside if c not in self._references.movable), default=-1)
            movable = {c for c in inside if c in self._references.movable and c.section == host.FATBINS}
            found = found | {c for c in movable if c.offset > last_fixed} if self._is_object else found or movable
        return found

    def apply(self, changes: Changes) -> Pieces:
        sections = self._references.sections
        for container, entries in changes.items():
            if container.section not in host.CONTAINER_SECTIONS:
                self._output.replace(container.offset, container.size, as_container(entries, container.size))
        touched = [index for index in sections if any(found in changes for found in self._references.inside(index))]
        if not touched:
            return self._output.pieces()
        if self._is_object:
            contents = {index: self._arrange(index, self._references.inside(index), changes) for index in touched}
            self._references.update(self._output, self._moved)
            return relaid_object(self._elf, self._output, contents)
        layout, leaving = Layout(self._elf, self._output), None
        for index in touched:
            inside = self._references.inside(index)
            if any(container_size(changes[found]) > found.size for found in inside if found in changes):
                leaving = index, [found for found in inside if found in self._references.movable]
                inside = [found for found in inside if found not in self._references.movable]
            layout.shrink(index, self._arrange(index, inside, changes))
        if leaving:
            self._move_out(layout, *leaving, changes)
        self._references.update(self._output, self._moved)
        return layout.finish()

    def _arrange(self, index: int, containers: Sequence[Container], changes: Changes) -> Pieces:
        """A section's content: each container that may move follows the one before, and the others stay."""
        section, movable = self._references.sections[index], self._references.movable
        starts, end = [], 0
        for container in containers:
            if container in movable:
                starts.append(align(end))
                end = starts[-1] + container_size(_entries(container, changes))
                self._moved[container] = Place(index, section.address + starts[-1])
            else:  # Its size stays too: the program may know it.
                starts.append(container.offset - section.offset)
                end = starts[-1] + container.size
        pieces = zeros(starts[0] if starts else 0)
        for container, start, stop in zip(containers, starts, [*starts[1:], end], strict=False):
            entries = _entries(container, changes)
            if stop - start < container_size(entries):
                raise UnsafeError("its containers are not aligned as a linker leaves them")
            size = stop - start if container in movable else container.size
            pieces += (*as_container(entries, size), *zeros(stop - start - size))
        return pieces

    def _move_out(self, layout: Layout, index: int, containers: Sequence[Container], changes: Changes) -> None:
        content: Pieces = []
        starts = {}
        for container in containers:
            starts[container], entries = size_of(content), _entries(container, changes)
            content += as_container(entries, align(container_size(entries)))
        place = layout.append(index, content, host.FIXED_FATBINS)
        self._moved |= {found: Place(place.section, place.address + start) for found, start in starts.items()}


def _entries(container: Container, changes: Changes) -> Entries:
    return changes[container] if container in changes else [item.whole for item in entries_of(container)]
