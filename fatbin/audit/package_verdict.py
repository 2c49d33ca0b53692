"""The rules about binaries that ship together: whole files that are variants, and the oldest driver for them all."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Sequence

from fatbin.audit.profile import Profile
from fatbin.audit.variants import gpu_in_name, is_for_other_gpus
from fatbin.audit.verdict import Assessment, Rules, assess
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import oldest_driver
from fatbin.targets.target import Version


def assess_together(profiles: Sequence[Profile], gpu: Gpu, rules: Rules) -> list[Assessment]:
    """A file for other GPUs is a variant if it has only `a` or `f` targets and another file serves this GPU, or if it
    is one of a set of siblings, each for one GPU, of which one serves this GPU.
    """
    assessments = [assess(profile, gpu, rules) for profile in profiles]
    for_others = [index for index, assessment in enumerate(assessments) if _is_wholly_for_others(assessment)]
    serving = [assessment for assessment in assessments if assessment.served and assessment.verdict != "fails"]
    if rules.strict or not for_others or not serving:
        return assessments
    served_sets: set[Hashable] | None = None
    for index in for_others:
        assessment = assessments[index]
        is_variant = all(target.suffix for target in assessment.profile.targets)
        if not is_variant:
            if served_sets is None:
                served_sets = {key for other in serving for key in _sibling_keys(other)}
            is_variant = not served_sets.isdisjoint(_sibling_keys(assessment))
        if is_variant:
            assessments[index] = assessment.as_variant()
    return assessments


def _is_wholly_for_others(assessment: Assessment) -> bool:
    coverages = assessment.coverages
    return bool(coverages) and not assessment.blocker and all(map(is_for_other_gpus, coverages))


def _sibling_keys(assessment: Assessment) -> Iterator[Hashable]:
    """Siblings have one path but for the GPU that it names, or else the same kernels."""
    numbers = {target.number for target in assessment.profile.targets}
    if len(numbers) != 1:
        return
    path = assessment.profile.path
    own_number = rf"(?<![0-9]){numbers.pop()}[af]?(?![0-9])"
    without_gpu = gpu_in_name().sub("*", re.sub(own_number, "*", path))
    if without_gpu != path:
        yield without_gpu
    yield frozenset().union(*(coverage.kernels for coverage in assessment.coverages))


def oldest_passing_driver(profiles: Sequence[Profile], gpu: Gpu, rules: Rules) -> Driver | None:
    """The oldest driver for this GPU on which all of these pass. It is found by judging them again on each."""
    return next(
        (driver for driver in _turning_points(profiles, gpu, rules) if passes_on(driver, profiles, gpu, rules)), None
    )


def passes_on(driver: Driver, profiles: Sequence[Profile], gpu: Gpu, rules: Rules) -> bool:
    on_it = gpu._replace(driver=driver, driver_assumed=False)
    return all(assessment.passes(rules) for assessment in assess_together(profiles, on_it, rules))


def _turning_points(profiles: Sequence[Profile], gpu: Gpu, rules: Rules) -> list[Driver]:
    """The GPU's first driver, and those at which an image or a runtime starts to load. No other changes a verdict."""
    shapes = {units.shape for profile in profiles for units in profile.units}
    labels = {label for shape in shapes for group in (shape.labels, *(shape.inputs or ())) for label in group}
    needs = {driver.cuda for label in labels if (driver := oldest_driver(label, rules.loader))}
    needs |= {Version(profile.host.runtime.major, 0) for profile in profiles if profile.host.runtime}
    choices = Driver.choices_for(gpu.capability)
    firsts = {next((driver for driver in choices if driver.cuda >= cuda), choices[0]) for cuda in needs}
    return sorted({choices[0], *firsts})
