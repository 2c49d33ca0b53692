"""Reading a rewritten binary again, before anyone is told that it worked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from fatbin.audit.coverage import kernels_of
from fatbin.audit.explanation import result_of
from fatbin.audit.host_side import HostSide
from fatbin.audit.package_verdict import oldest_passing_driver
from fatbin.audit.profile import Profile, read_profile
from fatbin.audit.result import VERDICTS, Result
from fatbin.audit.triage import BinaryGroup
from fatbin.audit.verdict import Assessment, Rules, assess
from fatbin.errors import FormatError
from fatbin.formats import elf
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.elf_tables import elftools_errors, open_elf
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.patchwork import UnsafeError
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Refusal
from fatbin.targets.ranking import LOADERS, Loader
from fatbin.targets.target import Target

#: Enough to know a container by, though it may have lost or gained images: the target and size of each.
_Fingerprint = set[tuple[Target | None, int]]


class VerdictPair(NamedTuple):
    before: Result
    after: Result
    #: Why kernels are missing afterwards.
    refusals: frozenset[Refusal]


def compare_verdicts(before: ScannedFile, after: ScannedFile, gpus: Sequence[Gpu]) -> list[VerdictPair]:
    """Return each GPU's verdicts under the driver's loader. Raise if any would be worse, under that loader or ours."""
    if after.failures:
        raise UnsafeError(f"the result cannot be read back ({after.failures[0].message})")
    old = read_profile(before, gpus, "dispatch")
    new = old if after is before else read_profile(after, gpus, "dispatch")
    if not old.with_nothing_aside().has_kernels and not old.failures:
        return []
    pairs = []
    for gpu in gpus:
        for loader in LOADERS:
            _refuse_if_worse(old, new, gpu, loader)
        was, now = (assess(_as_checked(profile), gpu, Rules()) for profile in (old, new))
        pairs.append(VerdictPair(_result(was), _result(now), now.refusals))
    return pairs


def _result(assessment: Assessment) -> Result:
    """Where the driver is too old, its advice names one that will do."""
    if not assessment.driver_too_old:
        return result_of(assessment)
    alone = BinaryGroup(assessment.profile.path, None, [assessment.profile])
    return result_of(assessment, oldest_passing_driver(alone, assessment.gpu, Rules()))


def _as_checked(profile: Profile) -> Profile:
    return profile if profile.has_kernels else profile.with_nothing_aside()


def _refuse_if_worse(old: Profile, new: Profile, gpu: Gpu, loader: Loader) -> None:
    """Every unit counts here, and nothing of the host, so that no loss can hide behind a variant or another fault."""
    was, now = (
        assess(replace(profile.with_nothing_aside(), host=HostSide()), gpu, Rules(loader, strict=True))
        for profile in (old, new)
    )
    has_lost_its_kernels = bool(was.served) and not now.coverages and not now.failures
    if has_lost_its_kernels or _badness(now) > _badness(was):
        worse = "no kernel" if has_lost_its_kernels else now.verdict
        raise UnsafeError(f"{gpu.short_name} would go from {was.verdict} to {worse}")


def _badness(assessment: Assessment) -> tuple[bool, int, int]:
    """Of two partial verdicts, the one that serves fewer kernels is worse.

    A count of missing kernels would mislead, as it falls when the images that name them are pruned.
    """
    lost = -len(kernels_of(assessment.served)) if assessment.verdict == "partial" else 0
    return bool(assessment.failures), VERDICTS.index(assessment.verdict), lost


def check_elf(old: ElfHost, before: ScannedFile, new: ElfHost, after: ScannedFile) -> None:
    """Each wrapper has to lead to the container that it did, and each section to be loaded at its address."""
    pairs = zip(_registered(old, before), _registered(new, after), strict=False)
    leads_elsewhere = any(was and was.isdisjoint(now) for was, now in pairs)
    if leads_elsewhere or len(before.containers) != len(after.containers):
        raise UnsafeError("a wrapper in the result would not lead to its container")
    if not new.elf.relocatable:
        _check_loading(new)


def _registered(host: ElfHost, file: ScannedFile) -> list[_Fingerprint]:
    by_offset: dict[int | None, _Fingerprint] = {
        container.offset: {(image.target, image.size) for image in container.images} for container in file.containers
    }
    return [by_offset.get(wrapper.container, set()) for wrapper in host.wrappers()]


def _check_loading(host: ElfHost) -> None:
    """pyelftools reads the layout here, since the writer read it with our own code."""
    try:
        with elftools_errors():
            file = open_elf(host.data)
            loads = [segment.header for segment in file.iter_segments("PT_LOAD")]
            tables = [segment.header for segment in file.iter_segments("PT_PHDR")]
            sections = list(file.iter_sections())
    except FormatError as error:
        raise UnsafeError(f"pyelftools cannot read the result: {error}") from None
    if any(first.p_vaddr + first.p_memsz > second.p_vaddr for first, second in pairwise(loads)):
        raise UnsafeError("the result's segments would overlap")
    if any((load.p_vaddr - load.p_offset) % max(load.p_align, 1) for load in loads):
        raise UnsafeError("a segment of the result would not be aligned")
    for table in tables:
        if not any(load.p_offset <= table.p_offset <= load.p_offset + load.p_filesz - table.p_filesz for load in loads):
            raise UnsafeError("the result's program headers would not be loaded")
    for section in sections:
        header = section.header
        is_loaded_from_file = header.sh_flags & elf.SHF_ALLOC and header.sh_size and header.sh_type != "SHT_NOBITS"
        if is_loaded_from_file and not any(_loads_at_its_address(load, header) for load in loads):
            raise UnsafeError(f"section {section.name} of the result would not be loaded at its address")


def _loads_at_its_address(segment: Any, section: Any) -> bool:
    start = section.sh_offset - segment.p_offset
    is_inside = start >= 0 and start + section.sh_size <= segment.p_filesz
    return bool(is_inside and segment.p_vaddr + start == section.sh_addr)
