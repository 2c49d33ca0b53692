"""The rules about binaries that ship together: whole files that are variants, and the oldest driver for them all."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache

from fatbin.audit.coverage import kernels_of
from fatbin.audit.profile import Profile
from fatbin.audit.triage import BinaryGroup
from fatbin.audit.variants import gpu_in_name, is_for_other_gpus
from fatbin.audit.verdict import Assessment, Rules, assess
from fatbin.formats.packages.member import holder_of
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import oldest_driver
from fatbin.targets.target import Version


def assess_together(group: BinaryGroup, gpu: Gpu, rules: Rules) -> list[Assessment]:
    """A file for other GPUs is a variant if it has only `a` or `f` targets and a neighbour serves this GPU, or if it
    is one of a set of siblings, each for one GPU, of which one serves this GPU.
    """
    assessments = [assess(profile, gpu, rules) for profile in group.profiles]
    if rules.strict or not any(map(_is_wholly_for_others, assessments)):
        return assessments
    serving = [assessment for assessment in assessments if assessment.served and assessment.verdict != "fails"]
    served_neighbourhoods = {_neighbourhood(assessment.profile, group) for assessment in serving}
    served_siblings = {key for assessment in serving for key in _sibling_keys(assessment, group)}

    def is_variant(assessment: Assessment) -> bool:
        profile = assessment.profile
        if not _is_wholly_for_others(assessment):
            return False
        has_only_a_and_f = all(target.suffix for target in profile.built_for)
        if has_only_a_and_f and _neighbourhood(profile, group) in served_neighbourhoods:
            return True
        return not served_siblings.isdisjoint(_sibling_keys(assessment, group))

    return [assessment.as_variant() if is_variant(assessment) else assessment for assessment in assessments]


def _is_wholly_for_others(assessment: Assessment) -> bool:
    if not assessment.coverages or assessment.blocker:
        return False
    return all(is_for_other_gpus(coverage, assessment.gpu) for coverage in assessment.coverages)


def _neighbourhood(profile: Profile, group: BinaryGroup) -> Hashable:
    """Files that can stand for one another are of one package, or else of one folder; and NVIDIA's, or else not."""
    folder = None if group.package else holder_of(profile.path)
    return folder, profile.host.is_nvidia_library


def _sibling_keys(assessment: Assessment, group: BinaryGroup) -> Iterator[Hashable]:
    """Siblings have one path in one archive but for the GPU that it names, or are neighbours with the same kernels."""
    profile = assessment.profile
    numbers = {target.number for target in profile.built_for}
    if len(numbers) != 1:
        return
    if pattern := _path_for_any_gpu(profile.path, numbers.pop()):
        yield pattern
    yield _neighbourhood(profile, group), kernels_of(assessment.coverages)


@lru_cache(maxsize=1 << 16)
def _path_for_any_gpu(path: str, number: int) -> tuple[str, str] | None:
    """Its archive, and the rest with a * for each GPU; or None if it names no GPU. Each GPU and driver asks this."""
    own_number = rf"(?<![0-9]){number}[af]?(?![0-9])"
    archive, _, inner = path.rpartition("!")
    without_gpu = gpu_in_name().sub("*", re.sub(own_number, "*", inner))
    return (archive, without_gpu) if without_gpu != inner else None


def oldest_passing_driver(group: BinaryGroup, gpu: Gpu, rules: Rules) -> Driver | None:
    """The oldest driver for this GPU on which all of these pass. It is found by judging them again on each."""
    drivers = _turning_points(group.profiles, gpu, rules)
    return next((driver for driver in drivers if passes_on(driver, group, gpu, rules)), None)


def passes_on(driver: Driver, group: BinaryGroup, gpu: Gpu, rules: Rules) -> bool:
    on_it = gpu._replace(driver=driver, driver_assumed=False)
    return all(assessment.passes(rules) for assessment in assess_together(group, on_it, rules))


def oldest_full_driver(profile: Profile, gpu: Gpu, rules: Rules) -> Driver | None:
    """The oldest driver on which this GPU lacks no more of a binary's kernels than on the newest, if it has any."""

    def missing_on(driver: Driver) -> frozenset[str] | None:
        assessment = assess(profile, gpu._replace(driver=driver, driver_assumed=False), rules)
        return None if assessment.verdict == "fails" else kernels_of(assessment.unserved)

    *older, newest = _turning_points([profile], gpu, rules)
    at_best = missing_on(newest)
    if at_best is None:
        return None
    for driver in older:
        missing = missing_on(driver)
        if missing is not None and missing <= at_best:
            return driver
    return newest


def _turning_points(profiles: Sequence[Profile], gpu: Gpu, rules: Rules) -> list[Driver]:
    """The GPU's first driver, and those at which an image or a runtime starts to load. No other makes a binary pass."""
    shapes = {units.shape for profile in profiles for units in profile.units}
    labels = {label for shape in shapes for unit in (shape.labels, *(shape.inputs or ())) for label in unit}
    needs = {driver.cuda for label in labels if (driver := oldest_driver(label, rules.loader))}
    needs |= {Version(profile.host.runtime.major, 0) for profile in profiles if profile.host.runtime}
    choices = Driver.choices_for(gpu.capability)
    firsts = {next((driver for driver in choices if driver.cuda >= cuda), choices[0]) for cuda in needs}
    return sorted({choices[0], *firsts})
