"""A whole check: the verdicts by binary and by package, with the oldest driver for each, and what has no verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fatbin.audit import explanation
from fatbin.audit.gathering import ReadInput
from fatbin.audit.package_verdict import assess_together, oldest_passing_driver, passes_on
from fatbin.audit.result import VERDICTS, Result, Verdict
from fatbin.audit.triage import Batch, triage
from fatbin.audit.verdict import Assessment, Rules
from fatbin.formats.packages.ownership import PackageId
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu

#: For each GPU of the check, the oldest driver on which something passes, if there is one.
OldestDrivers = Sequence[Driver | None]


class Remark(NamedTuple):
    path: str
    reason: str


class Shipment(NamedTuple):
    """The results of a package's binaries, or of those in one input that belong to no package."""

    #: The name of the input.
    source: str
    package: PackageId | None
    #: For each binary, its result on each GPU.
    binaries: list[list[Result]]
    needs_driver: OldestDrivers

    def verdict(self, gpu_index: int) -> Verdict:
        """That of its worst binary."""
        return max((binary[gpu_index].verdict for binary in self.binaries), key=VERDICTS.index)


@dataclass(frozen=True)
class Report:
    gpus: Sequence[Gpu]
    rules: Rules
    #: It is empty only if the inputs hold nothing but input to a linker. That is no pass.
    shipments: list[Shipment]
    needs_driver: OldestDrivers
    #: What could hold device code, and was not read.
    unread: list[Remark]
    #: Device code that is only listed, and packages that have none.
    not_judged: list[Remark]

    @property
    def results(self) -> list[Result]:
        """A binary at a time, with a result for each GPU."""
        return [result for shipment in self.shipments for binary in shipment.binaries for result in binary]

    def passes(self, result: Result) -> bool:
        return result.passes(jit=self.rules.jit, allow=self.rules.allow)


def make_report(inputs: Sequence[ReadInput], gpus: Sequence[Gpu], rules: Rules) -> Report:
    sorted_out = triage(inputs)
    needs = {batch: [oldest_passing_driver(batch.profiles, gpu, rules) for gpu in gpus] for batch in sorted_out.batches}
    no_driver = [None] * len(gpus)
    for_all = [
        _driver_for_all({batch: drivers[index] for batch, drivers in needs.items()}, gpu, rules)
        for index, gpu in enumerate(gpus)
    ]

    shipments = []
    unread: list[Remark] = []
    for batch in sorted_out.batches:
        by_binary = list(zip(*(assess_together(batch.profiles, gpu, rules) for gpu in gpus), strict=True))
        unread += [remark for assessments in by_binary for remark in _unread(assessments)]
        known_to_pass = [overall or own for overall, own in zip(for_all, needs[batch], strict=True)]
        binaries = [_results(assessments, known_to_pass, rules) for assessments in by_binary if _is_shown(assessments)]
        if binaries:
            shipments.append(Shipment(batch.source, batch.package, binaries, needs[batch]))
    for source in sorted_out.without_kernels:
        results = [explanation.without_kernels(source.name, source.profiles, gpu) for gpu in gpus]
        shipments.append(Shipment(source.name, None, [results], no_driver))
    order = {source.name: place for place, source in enumerate(inputs)}
    shipments.sort(key=lambda shipment: order[shipment.source])

    not_judged = [Remark(profile.path, explanation.why_aside(profile)) for profile in sorted_out.listed]
    not_judged += [Remark(source.name, "it has no kernel") for source in sorted_out.harmless]
    return Report(gpus, rules, shipments, no_driver if sorted_out.without_kernels else for_all, unread, not_judged)


def _is_shown(assessments: Sequence[Assessment]) -> bool:
    """A binary that has no kernel, and only needs the CUDA runtime, is shown if that stops it on some GPU."""
    return assessments[0].profile.has_kernels or any(assessment.verdict != "native" for assessment in assessments)


def _results(assessments: Sequence[Assessment], known_to_pass: OldestDrivers, rules: Rules) -> list[Result]:
    return [
        explanation.result_of(assessment, _driver_to_advise(assessment, driver, rules))
        for assessment, driver in zip(assessments, known_to_pass, strict=True)
    ]


def _driver_for_all(needs: dict[Batch, Driver | None], gpu: Gpu, rules: Rules) -> Driver | None:
    drivers = [driver for driver in needs.values() if driver]
    if not drivers or len(drivers) < len(needs):
        return None
    newest = max(drivers)
    with_older_needs = [batch for batch, driver in needs.items() if driver != newest]
    return newest if all(passes_on(newest, batch.profiles, gpu, rules) for batch in with_older_needs) else None


def _driver_to_advise(assessment: Assessment, known_to_pass: Driver | None, rules: Rules) -> Driver | None:
    """Best is one on which the whole check or package passes. Failing that, it is one for this binary alone."""
    gpu = assessment.gpu
    if assessment.failures or not (assessment.blocker or assessment.driver_too_old):
        return None
    driver = known_to_pass or oldest_passing_driver([assessment.profile], gpu, rules)
    last = Driver.choices_for(gpu.capability)[-1]
    has_dropped_the_gpu = gpu.driver_mismatch() and gpu.driver.cuda > last.cuda
    return last if driver and has_dropped_the_gpu else driver


def _unread(assessments: Sequence[Assessment]) -> list[Remark]:
    path = assessments[0].profile.path
    messages = dict.fromkeys(failure.message for assessment in assessments for failure in assessment.failures)
    return [Remark(path, message.removeprefix(f"{path}: ")) for message in messages]
