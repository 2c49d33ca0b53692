"""Telling variants, which are code for other GPUs that the host takes only on those, from missing kernels.

A kernel is missing unless there is evidence that it is a variant. docs/compatibility.md lists the evidence.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from fatbin.audit.coverage import Coverage, Lack, Support
from fatbin.audit.profile import Profile
from fatbin.audit.units import Units
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Refusal
from fatbin.targets.tables import architecture, architectures

#: Any other refusal is of code that suits the GPU, which is never a variant.
_FOR_OTHER_GPUS = {Refusal.OTHER_GPU, Refusal.UNKNOWN_KIND}


def split_variants(profile: Profile, coverages: Sequence[Coverage], gpu: Gpu) -> tuple[list[Coverage], frozenset[str]]:
    """Return the coverages without their variants, and the variants."""
    unserved = [coverage for coverage in coverages if coverage.support is Support.NONE]
    if not unserved or len(unserved) == len(coverages) or not _general_code_serves(profile, coverages, gpu):
        return list(coverages), frozenset()
    rest = [coverage for coverage in coverages if coverage.support is not Support.NONE]
    variants: set[str] = set()
    for coverage in unserved:
        its_variants = _variants_in(coverage, profile, gpu)
        variants |= its_variants
        if missing := coverage.kernels - its_variants:
            rest.append(replace(coverage, kernels=missing))
    still_missing = (coverage.kernels for coverage in rest if coverage.support is Support.NONE)
    return rest, frozenset(variants.difference(*still_missing))


def is_for_other_gpus(coverage: Coverage, gpu: Gpu) -> bool:
    return coverage.lack is Lack.NO_IMAGE and coverage.refusals <= _FOR_OTHER_GPUS and not coverage.was_pruned_of(gpu)


def names_another_gpu(kernel: str, units: Units | None, gpu: Gpu) -> bool:
    """Whether the name carries a GPU, as in `sm75`, `Sm80` or `volta_`, and none that it carries is this one."""
    carried = _gpus_named_in(kernel, units)
    row = architecture(gpu.capability.number)
    own = {str(gpu.capability.number), row.generation.lower() if row else ""}
    return bool(carried) and carried.isdisjoint(own)


def _variants_in(coverage: Coverage, profile: Profile, gpu: Gpu) -> frozenset[str]:
    if coverage.lack is Lack.NO_IMAGE and not is_for_other_gpus(coverage, gpu):
        return frozenset()
    if profile.host.is_nvidia_library:
        return coverage.kernels
    if coverage.lack is Lack.NO_IMAGE and coverage.units and _is_built_so_on_purpose(coverage.units, gpu):
        return coverage.kernels
    return frozenset(kernel for kernel in coverage.kernels if names_another_gpu(kernel, coverage.units, gpu))


def _is_built_so_on_purpose(units: Units, gpu: Gpu) -> bool:
    """Whether each target is an `a` or `f` target, or is newer than the GPU."""
    return all(target.suffix or target.capability > gpu.capability for target in units.built_for)


def _general_code_serves(profile: Profile, coverages: Sequence[Coverage], gpu: Gpu) -> bool:
    """The general code is the containers that are built for the most GPUs; of those, the commonest set of targets.

    Containers that show themselves to be for particular GPUs are left out of that. If all do, any one is enough.
    """
    unserved = {coverage.units for coverage in coverages if coverage.lack is Lack.NO_IMAGE}
    counts: Counter[frozenset[int]] = Counter()
    serves: dict[frozenset[int], bool] = {}
    for units in profile.units:
        if not _is_particular(units, profile):
            numbers = frozenset(target.number for target in units.built_for)
            counts[numbers] += len(units.contents)
            serves[numbers] = serves.get(numbers, True) and units not in unserved
    if not counts:
        return True
    most_gpus = max(map(len, counts))
    widest = [numbers for numbers in counts if len(numbers) == most_gpus]
    if profile.host.is_nvidia_library:
        return any(serves[numbers] for numbers in widest)
    commonest = max(counts[numbers] for numbers in widest)
    return all(serves[numbers] for numbers in widest if counts[numbers] == commonest)


def _is_particular(units: Units, profile: Profile) -> bool:
    if all(target.suffix for target in units.built_for):
        return True
    # NVIDIA's libraries need no evidence from names, and have tens of thousands.
    return not profile.host.is_nvidia_library and all(_gpus_named_in(kernel, units) for kernel in units.some_kernels)


def _gpus_named_in(kernel: str, units: Units | None) -> set[str]:
    """Target numbers, and generations in lower case.

    Generations are named after scientists, and so are algorithms. One counts only if the code is built for its major.
    """
    named = set()
    for number, generation in gpu_in_name().findall(kernel):
        if number or (units and not _majors_of(generation.lower()).isdisjoint(units.majors)):
            named.add((number or generation).lower())
    return named


@cache
def _majors_of(generation: str) -> set[int]:
    return {row.target.capability.major for row in architectures().values() if row.generation.lower() == generation}


@cache
def gpu_in_name() -> re.Pattern[str]:
    """It has a group for a target's number and one for a generation. Either starts a word, in any style of name."""
    rows = architectures().values()
    numbers = "|".join(map(str, sorted({row.target.number for row in rows}, reverse=True)))
    generations = "|".join(sorted({row.generation for row in rows}))
    word_start = "(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"
    return re.compile(rf"{word_start}(?:(?i:sm)_?({numbers})|((?i:{generations}))(?![a-z]))")
