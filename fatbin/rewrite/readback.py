"""Reading a rewritten binary again, before anyone is told that it worked."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import IO, NamedTuple, cast

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from fatbin.audit.verdict import VERDICTS, Result, judge
from fatbin.formats import elf
from fatbin.formats.buffers import Buffer
from fatbin.formats.host import host_file as host
from fatbin.formats.locate import Binary
from fatbin.formats.packages.zip_archive import BufferFile
from fatbin.rewrite.patchwork import UnsafeError
from fatbin.targets.gpu import Gpu


class Change(NamedTuple):
    """How one binary fares on one GPU, before and after."""

    before: Result
    after: Result


def compare_verdicts(before: Binary, after: Binary, gpus: Sequence[Gpu]) -> list[Change]:
    """Those for the driver's loader. Raises if any GPU would fare worse, under that loader or ours."""
    if after.errors:
        raise UnsafeError(f"the result cannot be read back ({after.errors[0]})")
    changes = []
    for gpu in gpus:
        for loader in ("driver", "dispatch"):
            old, new = judge(before, gpu, loader), judge(after, gpu, loader)
            if old is None:
                continue
            if new is None or _badness(new) > _badness(old):
                worse = "no kernel" if new is None else new.verdict
                raise UnsafeError(f"{gpu.short_name} would go from {old.verdict} to {worse}")
            if loader == "driver":
                changes.append(Change(old, new))
    return changes


def _badness(result: Result) -> tuple[bool, int, int]:
    return (
        result.unreadable,
        VERDICTS.index(result.verdict),
        len(result.missing_kernels) * (result.verdict == "partial"),
    )


def check_elf(old: Buffer, new: Buffer, before: Binary, after: Binary) -> None:
    """Each wrapper has to lead to the container that it did, and each section to be loaded at its address."""
    pairs = list(zip(_registered(old, before), _registered(new, after), strict=False))
    if len(before.containers) != len(after.containers) or any(was and not was & now for was, now in pairs):
        raise UnsafeError("a wrapper in the result would not lead to its container")
    if elf.Elf(new).header.type != elf.ET_REL:
        try:
            _check_loading(ELFFile(cast("IO[bytes]", BufferFile(new))))
        except (ELFError, OSError, OverflowError, ValueError) as error:
            raise UnsafeError(f"pyelftools cannot read the result ({error})") from None


def _registered(data: Buffer, binary: Binary) -> list[set[object]]:
    images: dict[int | None, set[object]] = {
        found.offset: {(image.target, image.size) for image in found.images} for found in binary.containers
    }
    return [images.get(wrapper.container, set()) for wrapper in host.HostFile(data).wrappers()]


def _check_loading(file: ELFFile) -> None:
    """By another reader than the one that the writer used."""
    loads = [segment.header for segment in file.iter_segments("PT_LOAD")]
    for first, second in pairwise(loads):
        if first.p_vaddr + first.p_memsz > second.p_vaddr:
            raise UnsafeError("the result's segments would overlap")
    if any((load.p_vaddr - load.p_offset) % max(load.p_align, 1) for load in loads):
        raise UnsafeError("a segment of the result would not be aligned")
    for section in file.iter_sections():
        at = section.header
        if (
            at.sh_flags & elf.SHF_ALLOC
            and at.sh_size
            and at.sh_type != "SHT_NOBITS"
            and not any(
                0 <= at.sh_addr - load.p_vaddr == at.sh_offset - load.p_offset <= load.p_filesz - at.sh_size
                for load in loads
            )
        ):
            raise UnsafeError(f"section {section.name} of the result would not be loaded at its address")
