"""A whole check: the verdicts by binary and by package, with the oldest driver for each, and what has no verdict."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from fatbin.audit import explanation
from fatbin.audit.allowance import Allowance, Excuse, why_unused
from fatbin.audit.details import BinaryDetails, details_of
from fatbin.audit.gathering import ReadInput
from fatbin.audit.package_verdict import assess_together, oldest_passing_driver, passes_on
from fatbin.audit.policy import Policy
from fatbin.audit.result import VERDICTS, Result, Verdict
from fatbin.audit.triage import BinaryGroup, triage
from fatbin.audit.verdict import Assessment, Rules
from fatbin.formats.exclusions import Exclusions
from fatbin.formats.packages.ownership import PackageId
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu

#: For each GPU of the check, the oldest driver on which something passes, if there is one.
OldestDrivers = Sequence[Driver | None]


class FileNote(NamedTuple):
    path: str
    reason: str


class OverLimit(NamedTuple):
    path: str
    size: int
    limit: int


class VariantKernels(NamedTuple):
    path: str
    gpu: Gpu
    kernels: frozenset[str]


class GroupResults(NamedTuple):
    """The results of a package's binaries, or of those in one input that belong to no package."""

    #: The name of the input.
    source: str
    package: PackageId | None
    #: For each binary, its result on each GPU.
    binaries: list[list[Result]]
    needs_driver: OldestDrivers
    #: Whether it is an input that fails because it has no kernel, whatever the GPU.
    is_empty: bool = False

    def verdict(self, gpu_index: int) -> Verdict:
        """That of its worst binary."""
        return max((binary[gpu_index].verdict for binary in self.binaries), key=VERDICTS.index)


@dataclass(frozen=True)
class Report:
    inputs: Sequence[ReadInput]
    gpus: Sequence[Gpu]
    policy: Policy
    #: The globs that were applied, with what each has left out.
    exclusions: Exclusions
    #: It is empty only if the inputs hold nothing but input to a linker. That is no pass.
    groups: list[GroupResults]
    needs_driver: OldestDrivers
    #: What could hold device code, and was not read.
    unread: list[FileNote]
    #: Device code that is only listed, and packages that have none.
    not_judged: list[FileNote]
    variants: list[VariantKernels]
    #: By path and GPU, wherever an allowance matches something.
    excuses: dict[tuple[str, Gpu], Excuse]
    #: By path. It is filled in only on request.
    details: dict[str, BinaryDetails]

    @property
    def results(self) -> list[Result]:
        """A binary at a time, with a result for each GPU."""
        return [result for group in self.groups for binary in group.binaries for result in binary]

    def passes(self, result: Result) -> bool:
        rules = self.policy.rules
        return self.excuse(result).holds or result.passes(jit=rules.jit, allow=rules.allow)

    @property
    def ok(self) -> bool:
        """Whether something was judged, and all of it passes."""
        return bool(self.groups) and not self.over_limit and all(map(self.passes, self.results))

    def excuse(self, result: Result) -> Excuse:
        return self.excuses.get((result.path, result.gpu), Excuse())

    @property
    def over_limit(self) -> list[OverLimit]:
        """The limit is for each file or folder that is named. A package in a folder counts by itself."""
        limit = self.policy.max_size
        if limit is None:
            return []
        sizes = []
        for source in self.inputs:
            sizes += [*source.package_sizes.items(), (source.name, source.size - sum(source.package_sizes.values()))]
        return [OverLimit(path, size, limit) for path, size in sizes if size > limit]

    @property
    def unused_exclusions(self) -> list[str]:
        """A note for each glob that matches nothing."""
        return [f"the exclusion {glob} matches nothing" for glob in self.exclusions.unused]

    def unused_allowances(self, used_elsewhere: Collection[Allowance] = ()) -> list[str]:
        """A warning for each allowance that matches nothing."""
        used = {*used_elsewhere, *(allowance for excuse in self.excuses.values() for allowance in excuse.matching)}
        paths = [profile.name for source in self.inputs for profile in source.profiles]
        unused = [allowance for allowance in self.policy.rules.allowances if allowance not in used]
        return [why_unused(allowance, paths, self.gpus) for allowance in unused]


def make_report(
    inputs: Sequence[ReadInput], gpus: Sequence[Gpu], policy: Policy, exclusions: Exclusions, *, detailed: bool
) -> Report:
    rules = policy.rules
    triaged = triage(inputs)
    oldest_by_gpu = [{group: oldest_passing_driver(group, gpu, rules) for group in triaged.groups} for gpu in gpus]
    oldest_overall = [_driver_for_all(oldest, gpu, rules) for oldest, gpu in zip(oldest_by_gpu, gpus, strict=True)]

    groups = []
    unread: list[FileNote] = []
    variants = []
    excuses: dict[tuple[str, Gpu], Excuse] = {}
    details = {}
    for group in triaged.groups:
        oldest = [by_group[group] for by_group in oldest_by_gpu]
        known_to_pass = [overall or own for overall, own in zip(oldest_overall, oldest, strict=True)]
        binaries = []
        for assessments in _assess_by_binary(group, gpus, rules):
            unread += _unread(assessments)
            variants += [VariantKernels(on.profile.path, on.gpu, on.variants) for on in assessments if on.variants]
            if not _is_shown(assessments):
                continue
            binaries.append(_results(assessments, group, known_to_pass, rules))
            profile = assessments[0].profile
            excuses |= {(profile.path, on.gpu): found for on in assessments if (found := on.excuse(rules)).matching}
            if detailed and not profile.failures:
                details[profile.path] = details_of(assessments, rules)
        if binaries:
            groups.append(GroupResults(group.source, group.package, binaries, oldest))

    no_driver: list[Driver | None] = [None] * len(gpus)
    for source in triaged.empty_and_failing:
        results = [explanation.without_kernels(source.name, source.profiles, gpu) for gpu in gpus]
        groups.append(GroupResults(source.name, None, [results], no_driver, is_empty=True))
        oldest_overall = no_driver
    order = {source.name: place for place, source in enumerate(inputs)}
    groups.sort(key=lambda results: order[results.source])

    not_judged = [FileNote(profile.path, explanation.why_aside(profile)) for profile in triaged.listed]
    not_judged += [FileNote(source.name, "it has no kernel") for source in triaged.empty_but_passing]
    return Report(
        inputs, gpus, policy, exclusions, groups, oldest_overall, unread, not_judged, variants, excuses, details
    )


def _assess_by_binary(group: BinaryGroup, gpus: Sequence[Gpu], rules: Rules) -> list[Sequence[Assessment]]:
    """For each binary, its assessment on each GPU."""
    by_gpu = [assess_together(group, gpu, rules) for gpu in gpus]
    return list(zip(*by_gpu, strict=True))


def _is_shown(assessments: Sequence[Assessment]) -> bool:
    """A binary that has no kernel, and only needs the CUDA runtime, is shown if that stops it on some GPU."""
    return assessments[0].profile.has_kernels or any(assessment.verdict != "native" for assessment in assessments)


def _results(
    assessments: Sequence[Assessment], group: BinaryGroup, known_to_pass: OldestDrivers, rules: Rules
) -> list[Result]:
    alone = replace(group, profiles=[assessments[0].profile])
    return [
        explanation.result_of(assessment, _driver_to_advise(assessment, alone, driver, rules))
        for assessment, driver in zip(assessments, known_to_pass, strict=True)
    ]


def _driver_for_all(oldest: Mapping[BinaryGroup, Driver | None], gpu: Gpu, rules: Rules) -> Driver | None:
    drivers = [driver for driver in oldest.values() if driver]
    if not drivers or len(drivers) < len(oldest):
        return None
    newest = max(drivers)
    with_older_needs = [group for group, driver in oldest.items() if driver != newest]
    return newest if all(passes_on(newest, group, gpu, rules) for group in with_older_needs) else None


def _driver_to_advise(
    assessment: Assessment, alone: BinaryGroup, known_to_pass: Driver | None, rules: Rules
) -> Driver | None:
    """Best is one on which the whole check or package passes. Failing that, it is one for this binary `alone`."""
    gpu = assessment.gpu
    if assessment.failures or not (assessment.blocker or assessment.driver_too_old):
        return None
    last = Driver.choices_for(gpu.capability)[-1]
    if gpu.driver_mismatch() and gpu.driver.cuda > last.cuda:
        return last if passes_on(last, alone, gpu, rules) else None
    return known_to_pass or oldest_passing_driver(alone, gpu, rules)


def _unread(assessments: Sequence[Assessment]) -> list[FileNote]:
    path = assessments[0].profile.path
    messages = dict.fromkeys(failure.message for assessment in assessments for failure in assessment.failures)
    return [FileNote(path, message.removeprefix(f"{path}: ")) for message in messages]
