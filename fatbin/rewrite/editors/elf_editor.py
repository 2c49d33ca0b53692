"""Putting changed containers into an ELF object, library or program.

`References` says which containers may move. This module arranges them in their sections, and `layout/` fits the file
around those. The images of OpenMP and SYCL programs have tables of their own, and `runtime_tables/` moves those.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import IO

from fatbin.errors import reading
from fatbin.formats import elf
from fatbin.formats.buffers import Buffer, align, starts_with
from fatbin.formats.device.container import Container
from fatbin.formats.host.detect import is_host_elf
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.host_file import CONTAINER_SECTIONS, FATBINS, FIXED_FATBINS
from fatbin.rewrite.editors.editor import Editor, InputFile, RewriteContext
from fatbin.rewrite.layout.object_layout import lay_out_object
from fatbin.rewrite.layout.references import NewAddress, References
from fatbin.rewrite.layout.segments import LinkedLayout
from fatbin.rewrite.patchwork import Patchwork, Pieces, UnsafeError, zeros
from fatbin.rewrite.readback import check_elf
from fatbin.rewrite.rebuild import Entries, NewContents, as_container, container_size, entries_of
from fatbin.rewrite.runtime_tables.sections import OffloadSection, check_sections, find_sections


class ElfEditor(Editor):
    def __init__(self, source: InputFile, context: RewriteContext) -> None:
        super().__init__(source, context)
        host = ElfHost(source.data.view)
        self._elf = host.elf
        self._host = host
        with reading(source.path):
            self._offload = find_sections(host, source.scanned)
            self._references = References(host, source.fatbins, self._offload.end_pointers)
        self._patchwork = Patchwork(source.data.view)
        self._contents: NewContents = {}
        self._moved: dict[Container, NewAddress] = {}

    @staticmethod
    def matches(head: Buffer) -> bool:
        return is_host_elf(head) and starts_with(head, elf.MAGIC_64_BIT_LITTLE_ENDIAN)

    def write(self, output: IO[bytes]) -> bool:
        for refusal in self._offload.refusals:
            self.context.note(f"{self.source.path}: {refusal}")
        editable = [*self.source.fatbins, *(found for found in self.source.scanned.containers if found.runtime)]
        self._contents = self.context.new_contents(self.source, editable, self._growable() | self._offload.containers)
        if not self._contents:
            return False
        try:
            with reading(self.source.path):
                pieces = self._apply()
        except (OverflowError, struct.error):
            raise UnsafeError("it is damaged: an address or a size in it is out of range") from None
        output.writelines(pieces)
        return True

    def check(self, written: InputFile) -> None:
        if not written.scanned.failures:  # The rewriter reports those.
            host = ElfHost(written.data.view)
            check_elf(self._host, self.source.scanned, host, written.scanned)
            check_sections(self._offload, host, written.scanned)

    def _growable(self) -> set[Container]:
        """In an object, a container can grow if it comes after every one that stays.

        In a linked file, the movable ones of one section can, since a new segment takes that section over.
        """
        growable: set[Container] = set()
        for index in self._references.sections:
            inside = self._references.inside(index)
            movable = [found for found in inside if found in self._references.movable and found.section == FATBINS]
            if self._elf.relocatable:
                fixed_offsets = [found.offset for found in inside if found not in self._references.movable]
                last_fixed = max(fixed_offsets, default=-1)
                growable.update(found for found in movable if found.offset > last_fixed)
            elif movable:
                return set(movable)
        return growable

    def _apply(self) -> Pieces:
        offloaded = [section for section in self._offload.movable if section.has_to_move(self._contents)]
        moving = {container for section in offloaded for container in section.containers}
        for container, entries in self._contents.items():
            lies_among_data = container.section not in CONTAINER_SECTIONS and container not in moving
            if lies_among_data:  # It keeps its size.
                self._patchwork.replace(container.offset, container.size, as_container(entries, container.size))
        touched = [
            index
            for index in self._references.sections
            if any(container in self._contents for container in self._references.inside(index))
        ]
        if not touched and not offloaded:
            return self._patchwork.pieces()
        return self._apply_to_object(touched) if self._elf.relocatable else self._apply_to_linked(touched, offloaded)

    def _apply_to_object(self, sections: Sequence[int]) -> Pieces:
        new_sections = {index: self._arrange(index, self._references.inside(index)) for index in sections}
        self._references.update(self._patchwork, self._moved)
        return lay_out_object(self._elf, self._patchwork, new_sections)

    def _apply_to_linked(self, sections: Sequence[int], offloaded: Sequence[OffloadSection]) -> Pieces:
        layout = LinkedLayout(self._host, self._patchwork)
        outgrown = None
        for index in sections:
            staying = self._references.inside(index)
            if any(self._grows(container) for container in staying):
                outgrown = index
                staying = [container for container in staying if container not in self._references.movable]
            layout.shrink(index, self._arrange(index, staying))
        for section in offloaded:
            section.shrink(layout, self._contents)
        if outgrown is not None:
            self._move_to_new_segment(layout, outgrown)
        self._references.update(self._patchwork, self._moved)
        for section in offloaded:
            section.finish(layout, self._patchwork)
        return layout.finish()

    def _arrange(self, index: int, containers: Sequence[Container]) -> Pieces:
        """A section's content: each container that may move follows the one before, and the others stay."""
        section = self._references.sections[index]
        movable = self._references.movable
        starts = []
        end = 0
        for container in containers:
            if container in movable:
                start = align(end)
                end = start + container_size(self._entries(container))
                self._moved[container] = NewAddress(index, section.address + start)
            else:  # Its size stays too: the program may know it.
                start = container.offset - section.offset
                end = start + container.size
            starts.append(start)
        pieces = zeros(starts[0] if starts else 0)
        for container, start, next_start in zip(containers, starts, [*starts[1:], end], strict=False):
            entries = self._entries(container)
            room = next_start - start
            if room < container_size(entries):
                raise UnsafeError("its containers are not aligned as a linker leaves them")
            size = room if container in movable else container.size
            pieces += as_container(entries, size)
            pieces += zeros(room - size)
        return pieces

    def _move_to_new_segment(self, layout: LinkedLayout, index: int) -> None:
        content: Pieces = []
        starts = {}
        size = 0
        for container in self._references.inside(index):
            if container in self._references.movable:
                entries = self._entries(container)
                padded_size = align(container_size(entries))
                content += as_container(entries, padded_size)
                starts[container] = size
                size += padded_size
        segment = layout.append(index, content, FIXED_FATBINS)
        for container, start in starts.items():
            self._moved[container] = NewAddress(segment.section, segment.address + start)

    def _grows(self, container: Container) -> bool:
        return container in self._contents and container_size(self._contents[container]) > container.size

    def _entries(self, container: Container) -> Entries:
        return self._contents[container] if container in self._contents else entries_of(container)
