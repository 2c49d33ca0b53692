"""What `check --json` says of a binary beyond its verdicts, for `diff` to compare.

None of it depends on a policy's `jit` or allowances, so a saved check holds when those change.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from fatbin.audit.package_verdict import oldest_full_driver
from fatbin.audit.profile import Profile
from fatbin.audit.result import Verdict
from fatbin.audit.verdict import VERDICT_OF_SUPPORT, Assessment, Rules
from fatbin.formats.device.container import OffloadRuntime
from fatbin.formats.device.families import family_of
from fatbin.targets.driver_version import Driver
from fatbin.targets.target import Target, Version


class Family(NamedTuple):
    kernels: int
    #: For each GPU: how the worst of its kernels that load is served, or None if none loads.
    support: tuple[Verdict | None, ...]


class BinaryDetails(NamedTuple):
    name: str
    size: int
    #: For each target, the newest toolkit of its cubins or ISA version of its PTX, where that is known.
    targets: dict[Target, Version | None]
    families: dict[str, Family]
    #: For each GPU, the oldest driver that serves as many of its kernels as any does.
    oldest_drivers: tuple[Driver | None, ...]


def details_of(assessments: Sequence[Assessment], rules: Rules) -> BinaryDetails:
    """`assessments` are of one binary, on each GPU."""
    profile = assessments[0].profile
    count_families = cache(_count_families)  # Most images have the kernels of some other.
    counts: Counter[str] = Counter()
    of_openmp: set[str] = set()  # Each of its images is a unit, and has the kernels of the others.
    for units in profile.units:
        if units.shape.runtime is OffloadRuntime.OPENMP:
            of_openmp |= units.some_kernels
            continue
        for images in units.contents:
            in_any_image: Counter[str] = Counter()
            for names in {image.names for image in images if image}:
                in_any_image |= count_families(names)
            counts.update(in_any_image)
    counts.update(_count_families(of_openmp))
    support_by_gpu: list[dict[str, Verdict]] = []
    for assessment in assessments:
        best_first = sorted([] if assessment.blocker else assessment.served, key=lambda coverage: coverage.support)
        support_by_gpu.append(
            {name: VERDICT_OF_SUPPORT[unit.support] for unit in best_first for name in count_families(unit.kernels)}
        )
    families = {
        name: Family(count, tuple(support.get(name) for support in support_by_gpu))
        for name, count in sorted(counts.items())
    }
    oldest = tuple(oldest_full_driver(profile, assessment.gpu, rules) for assessment in assessments)
    return BinaryDetails(profile.name, profile.size, _newest_versions(profile), families, oldest)


def _count_families(kernels: Iterable[str]) -> Counter[str]:
    return Counter(map(family_of, kernels))


def _newest_versions(profile: Profile) -> dict[Target, Version | None]:
    labels = {label for units in profile.units for label in units.shape.labels}
    versions: dict[Target, Version | None] = {}
    for target in sorted(profile.targets):
        known = (label.ptx_isa or label.toolkit for label in labels if label.target == target)
        versions[target] = max(filter(None, known), default=None)
    return versions
