"""A whole check: what is judged and what is only listed, and the verdicts by binary and by package."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fatbin.audit import explanation
from fatbin.audit.inputs import ReadInput
from fatbin.audit.package_verdict import assess_together, oldest_passing_driver, passes_on
from fatbin.audit.profile import Aside, Profile
from fatbin.audit.result import VERDICTS, Result, Verdict
from fatbin.audit.verdict import Assessment, Rules
from fatbin.formats.packages.ownership import PackageId
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu


class Remark(NamedTuple):
    path: str
    reason: str


@dataclass(frozen=True, eq=False)
class Shipment:
    """Binaries that are judged together: those of a package, or those of one input that belong to none."""

    #: The name of the input.
    source: str
    package: PackageId | None
    #: For each binary, its result on each GPU.
    binaries: list[list[Result]] = field(default_factory=list)
    #: For each GPU, the oldest driver on which all of them pass.
    needs_driver: list[Driver | None] = field(default_factory=list)

    def verdict(self, column: int) -> Verdict:
        """That of its worst binary on one GPU."""
        return max((binary[column].verdict for binary in self.binaries), key=VERDICTS.index)


@dataclass(frozen=True)
class Report:
    gpus: Sequence[Gpu]
    rules: Rules
    shipments: list[Shipment]
    #: For each GPU, the oldest driver on which everything passes.
    needs_driver: list[Driver | None]
    #: What could hold device code, and was not read.
    unread: list[Remark]
    #: Device code that is listed and not judged, and packages that have none.
    not_judged: list[Remark]

    @property
    def results(self) -> list[Result]:
        return [result for shipment in self.shipments for binary in shipment.binaries for result in binary]

    def passes(self, result: Result) -> bool:
        return result.passes(jit=self.rules.jit, allow=self.rules.allow)


def make_report(inputs: Sequence[ReadInput], gpus: Sequence[Gpu], rules: Rules) -> Report:
    selection = _Selection(inputs, gpus)
    judged = selection.judged
    shipments = list(judged)
    for shipment, profiles in judged.items():
        shipment.needs_driver.extend(oldest_passing_driver(profiles, gpu, rules) for gpu in gpus)
    overall = [
        None if selection.unjudgeable else _driver_for_all(judged, column, gpu, rules)
        for column, gpu in enumerate(gpus)
    ]
    unread: list[Remark] = []
    for shipment, profiles in judged.items():
        by_gpu = [assess_together(profiles, gpu, rules) for gpu in gpus]
        for profile, assessments in zip(profiles, zip(*by_gpu, strict=True), strict=True):
            unread += _unread(assessments)
            # A binary that only needs the runtime is shown where that stops it.
            if profile.has_kernels or any(assessment.verdict != "native" for assessment in assessments):
                drivers = map(_helpful_driver, assessments, overall, shipment.needs_driver, [rules] * len(gpus))
                shipment.binaries.append(list(map(explanation.result_of, assessments, drivers)))
    shipments = [shipment for shipment in shipments if shipment.binaries] + selection.unjudgeable
    order = {source.name: place for place, source in enumerate(inputs)}
    shipments.sort(key=lambda shipment: order[shipment.source])
    return Report(gpus, rules, shipments, overall, unread, selection.not_judged)


class _Selection:
    """Decides which binaries are judged. What cannot be is only listed, as long as something else is judged."""

    def __init__(self, inputs: Sequence[ReadInput], gpus: Sequence[Gpu]) -> None:
        self._gpus = gpus
        self._anything_has_kernels = any(profile.has_kernels for source in inputs for profile in source.profiles)
        self.judged: dict[Shipment, list[Profile]] = {}
        #: What does not pass because there is nothing to judge.
        self.unjudgeable: list[Shipment] = []
        self.not_judged: list[Remark] = []
        for source in inputs:
            self._add_input(source)

    def _add_input(self, source: ReadInput) -> None:
        by_package: dict[PackageId | None, list[Profile]] = {}
        for profile in source.profiles:
            by_package.setdefault(source.owners[profile], []).append(profile)
        has_result = [self._add_shipment(source, package, profiles) for package, profiles in by_package.items()]
        if any(has_result):
            return
        is_listed = any(Aside.LINKER_INPUT in profile.set_aside for profile in source.profiles)
        if not self._anything_has_kernels or not (source.holds_files or is_listed):
            results = [explanation.without_kernels(source.name, source.profiles, gpu) for gpu in self._gpus]
            self._add_unjudgeable(source, None, results)
            self.judged = {
                shipment: profiles for shipment, profiles in self.judged.items() if shipment.source != source.name
            }
        elif not any(profile.set_aside for profile in source.profiles):
            self.not_judged.append(Remark(source.name, "no kernel"))

    def _add_shipment(self, source: ReadInput, package: PackageId | None, profiles: Sequence[Profile]) -> bool:
        """Return whether any of its device code gets a result."""
        is_served_otherwise = any(profile.has_kernels for profile in profiles)
        judged = []
        has_result = False
        for profile in profiles:
            only_aside = set() if profile.has_kernels else set(profile.set_aside) - {Aside.OTHER_VENDOR}
            is_for_linker = only_aside == {Aside.LINKER_INPUT} and (profile.is_unlinked or source.holds_files)
            if only_aside and not is_served_otherwise and not is_for_linker:
                profile = profile.with_nothing_aside()
            elif is_for_linker and not self._anything_has_kernels:
                self._add_unjudgeable(
                    source, package, [explanation.only_linker_input(profile, gpu) for gpu in self._gpus]
                )
                has_result = True
            if profile.set_aside:
                self.not_judged.append(Remark(profile.path, explanation.why_aside(profile)))
            if profile.has_kernels or profile.failures or profile.host.runtime:
                judged.append(profile)
                has_result = has_result or profile.has_kernels or bool(profile.failures)
        if judged:
            self.judged[Shipment(source.name, package)] = judged
        return has_result

    def _add_unjudgeable(self, source: ReadInput, package: PackageId | None, results: list[Result]) -> None:
        last = self.unjudgeable[-1] if self.unjudgeable else None
        if last and (last.source, last.package) == (source.name, package):
            last.binaries.append(results)
        else:
            self.unjudgeable.append(Shipment(source.name, package, [results], [None] * len(results)))


def _driver_for_all(judged: dict[Shipment, list[Profile]], column: int, gpu: Gpu, rules: Rules) -> Driver | None:
    needs = [driver for shipment in judged if (driver := shipment.needs_driver[column])]
    if not needs or len(needs) < len(judged):
        return None
    newest = max(needs)
    with_older_needs = [profiles for shipment, profiles in judged.items() if shipment.needs_driver[column] != newest]
    return newest if all(passes_on(newest, profiles, gpu, rules) for profiles in with_older_needs) else None


def _helpful_driver(
    assessment: Assessment, for_all: Driver | None, for_package: Driver | None, rules: Rules
) -> Driver | None:
    """The driver to advise: one that makes the whole check pass, or else the package, or else this binary."""
    gpu = assessment.gpu
    if assessment.failures or not (assessment.blocker or assessment.driver_too_old):
        return None
    driver = for_all or for_package or oldest_passing_driver([assessment.profile], gpu, rules)
    newest = Driver.choices_for(gpu.capability)[-1]
    has_dropped_the_gpu = gpu.driver_mismatch() and gpu.driver.cuda > newest.cuda
    return newest if driver and has_dropped_the_gpu else driver


def _unread(assessments: Sequence[Assessment]) -> list[Remark]:
    path = assessments[0].profile.path
    messages = dict.fromkeys(failure.message for assessment in assessments for failure in assessment.failures)
    return [Remark(path, message.removeprefix(f"{path}: ")) for message in messages]
