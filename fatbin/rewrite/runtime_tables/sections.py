"""The sections of a linked file that hold OpenMP's or SYCL's images, and the steps in which `ElfEditor` changes one."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.layout.segments import LinkedLayout
from fatbin.rewrite.patchwork import Patchwork, UnsafeError
from fatbin.rewrite.rebuild import NewContents
from fatbin.rewrite.runtime_tables.openmp_section import OpenmpSection
from fatbin.rewrite.runtime_tables.referrers import section_of
from fatbin.rewrite.runtime_tables.sycl_section import SyclSection


class OffloadSection(Protocol):
    """The editor calls `shrink` on every section that has to move, and then `finish` on each."""

    @property
    def containers(self) -> Sequence[Container]: ...

    @property
    def end_pointers(self) -> Iterable[int]:
        """The offsets of its tables' pointers to the ends of images."""

    def has_to_move(self, contents: NewContents) -> bool:
        """Whether the section has to be laid out again. Otherwise its containers are changed in place."""

    def shrink(self, layout: LinkedLayout, contents: NewContents) -> None:
        """Put the new content in the old place if it fits there, and free the rest."""

    def finish(self, layout: LinkedLayout, output: Patchwork) -> None:
        """Append the content if it did not fit, and update the tables."""


class OffloadSections(NamedTuple):
    #: In the order in which they have to be finished.
    movable: list[OffloadSection]
    #: A sentence for each of the others.
    refusals: list[str]

    @property
    def containers(self) -> set[Container]:
        return {container for section in self.movable for container in section.containers}

    @property
    def end_pointers(self) -> set[int]:
        return {pointer for section in self.movable for pointer in section.end_pointers}


def find_sections(host: ElfHost, file: ScannedFile) -> OffloadSections:
    """OpenMP's comes last, since it may copy the table of relocations that the others patch."""
    found = OffloadSections([], [])
    kinds = ((OffloadRuntime.SYCL, "SYCL", SyclSection), (OffloadRuntime.OPENMP, "OpenMP", OpenmpSection))
    for runtime, name, read_section in kinds:
        by_section: dict[int | None, list[Container]] = {}
        for container in file.containers:
            if container.runtime is runtime and not host.is_object:
                by_section.setdefault(section_of(host, container), []).append(container)
        for index, containers in by_section.items():
            try:
                if index is None:
                    raise UnsafeError("they lie in no section that is loaded")
                found.movable.append(read_section(host, index, containers))
            except UnsafeError as error:
                found.refusals.append(f"its {name} images cannot move: {error}")
    return found


def check_sections(before: OffloadSections, host: ElfHost, written: ScannedFile) -> None:
    """The new tables have to pass for those that the compilers write."""
    refusals = find_sections(host, written).refusals
    if len(refusals) > len(before.refusals):
        raise UnsafeError(f"the result has tables that fatbin would refuse ({'; '.join(refusals)})")
