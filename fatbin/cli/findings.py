"""A report, folded for people: rows of verdicts by package, and findings that stand for all those like them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from os.path import dirname
from typing import NamedTuple

from fatbin.audit.report import GroupResults, OverLimit, Report
from fatbin.audit.result import VERDICTS, Result
from fatbin.cli.output import size
from fatbin.formats.device.demangle import listed_kernels
from fatbin.formats.packages.member import base_name
from fatbin.support.text import counted, first_few
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu

#: In a row, for a binary that its package takes only on other GPUs.
VARIANT = "variant"
#: In a row, for what passes only because the policy excuses it.
ALLOWED = "allowed"
LISTED_FILES = 3
_LONGEST_LISTED_NAME = 60


class VerdictRow(NamedTuple):
    name: str
    #: A verdict for each GPU, or `VARIANT` or `ALLOWED`.
    cells: tuple[str, ...]
    #: The oldest driver on which it passes: one, or a range if that depends on the GPU.
    needs: str = ""
    #: How many more rows, with the same cells, it stands for.
    more: int = 0
    #: A package's.
    version: str = ""


class CheckFinding(NamedTuple):
    """One cause, in some binaries, on some GPUs."""

    gpus: list[Gpu]
    #: The binaries' results on the first GPU. The first of them is the example that `sentences` are about.
    results: list[Result]
    #: The verdict and its error code, or "warning".
    headline: str
    sentences: list[str]


def verdict_rows(report: Report, *, every_binary: bool) -> list[VerdictRow]:
    """A row for each package, and for each binary that is in none."""
    rows = []
    namesakes = Counter((group.package.name, group.package.version) for group in report.groups if group.package)
    for group in report.groups:
        if package := group.package:
            if namesakes[package.name, package.version] > 1:
                package = package._replace(name=package.location, version="")
            cells = tuple(cell_of(results, report) for results in zip(*group.binaries, strict=True))
            rows.append(VerdictRow(package.name, cells, _span(group.needs_driver), version=package.version))
        if every_binary or not group.package:
            rows += [_binary_row(report, group, binary) for binary in group.binaries]
    return rows


def cell_of(results: Sequence[Result], report: Report) -> str:
    """For some binaries on one GPU: the worst verdict that no allowance excuses, or `ALLOWED` if all those pass."""
    unexcused = [result for result in results if not report.excuse(result).holds]
    if len(unexcused) < len(results) and all(map(report.passes, unexcused)):
        return ALLOWED
    return max((result.verdict for result in unexcused), key=VERDICTS.index)


def folded(rows: Sequence[VerdictRow]) -> list[VerdictRow]:
    """One row for all that have the same verdicts, worst first."""
    alike: dict[Hashable, list[VerdictRow]] = {}
    for row in rows:
        alike.setdefault((row.cells, row.needs), []).append(row)
    merged = [same[0]._replace(more=len(same) - 1) for same in alike.values()]
    return sorted(merged, key=lambda row: sorted(map(_severity, row.cells), reverse=True), reverse=True)


def findings(report: Report, *, fold_binaries: bool) -> list[CheckFinding]:
    """What does not pass comes first, then warnings, then what passes but is not native, then what is allowed."""
    results = [result for result in report.results if not result.unreadable]
    not_native = [result for result in results if result.verdict != "native"]
    failing = [result for result in not_native if not report.passes(result)]
    passing = [result for result in not_native if report.passes(result) and not report.excuse(result).holds]
    warned = [result for result in results if result.warning]
    return [
        *_worst_of_each_gpu_first(_verdict_findings(failing, fold_binaries), report.gpus),
        *_warning_findings(warned, fold_binaries),
        *map(_marked_if_allowed, _verdict_findings(passing, fold_binaries)),
        *_allowed_findings(not_native, report),
    ]


def _allowed_findings(results: Sequence[Result], report: Report) -> list[CheckFinding]:
    """One for each reason that the policy gives, and each set of binaries."""
    by_gpu: dict[tuple[str, Gpu], list[Result]] = {}
    for result in results:
        if (excuse := report.excuse(result)).holds:
            by_gpu.setdefault((excuse.reason, result.gpu), []).append(result)
    merged: dict[Hashable, CheckFinding] = {}
    for (reason, gpu), alike in by_gpu.items():
        key = (reason, tuple((result.path, result.verdict) for result in alike))
        merged.setdefault(key, CheckFinding([], alike, f"allowed ({alike[0].verdict})", [reason])).gpus.append(gpu)
    return list(merged.values())


def _marked_if_allowed(passing: CheckFinding) -> CheckFinding:
    if passing.results[0].verdict != "partial":
        return passing
    return passing._replace(headline=f"{passing.headline}, which --allow lets pass")


def summary_sentences(report: Report, verbose: bool) -> Iterator[str]:
    """What the table of verdicts leaves unsaid."""
    yield from map(over_limit_sentence, report.over_limit)
    if lacking := [gpu for (_, gpu), excuse in report.excuses.items() if excuse.lacks_driver]:
        yield f'An allowance excuses a driver that is too old only if it names it: gpus = ["{lacking[0].with_driver}"].'
    if report.variants:
        most_first = sorted(report.variants, key=lambda variants: len(variants.kernels), reverse=True)
        files = _few_names([variants.path for variants in most_first])
        yield f"Variants, kernels that the host takes only on other GPUs, are in {files}. --strict makes them missing."
    if verbose:
        for path, gpu, kernels in report.variants:
            yield f"Variants on {gpu.with_driver} in {short_path(path, report)}: {listed_kernels(kernels)}."
    if verbose or len(report.not_judged) <= LISTED_FILES:
        yield from (f"Not judged: {short_path(path, report)}: {reason}." for path, reason in report.not_judged)
    else:
        yield f"Not judged, in whole or in part: {_few_names([note.path for note in report.not_judged])}. -v says why."
    if any(_passes_in_part(report, group) for group in report.groups if group.package):
        yield "If a package does not load a file on these machines, --exclude leaves that out."
    if excluded := len(report.exclusions.excluded):
        yield f"Excluded: {counted(excluded, 'file or folder', 'files and folders')}."
    if report.policy.path:
        yield f"The policy is that of {report.policy.path}."


def over_limit_sentence(excess: OverLimit) -> str:
    path, actual, limit = excess
    return (
        f"Too large: {path} has {size(actual)}, which is {size(actual - limit)} over the limit of {size(limit)}. "
        "`fatbin inspect --sizes` says where it goes."
    )


def _passes_in_part(report: Report, group: GroupResults) -> bool:
    """Whether on some GPU one of its binaries fails outright, and another passes."""
    by_gpu = zip(*group.binaries, strict=True)
    return any(
        any(result.verdict == "fails" and not report.passes(result) for result in results)
        and any(map(report.passes, results))
        for results in by_gpu
    )


def _few_names(paths: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(paths))
    names = dict.fromkeys(base_name(path) for path in distinct[:LISTED_FILES])
    short_names = [name for name in names if len(name) <= _LONGEST_LISTED_NAME]
    return first_few(short_names, len(distinct)) if short_names else counted(len(distinct), "file")


def variant_counts(report: Report) -> list[int]:
    """For each GPU."""
    results = report.results
    return [
        sum(result.variant_kernels for result in results[column :: len(report.gpus)])
        for column in range(len(report.gpus))
    ]


def gpu_names(gpus: Iterable[Gpu]) -> str:
    return ", ".join(gpu.with_driver for gpu in gpus)


def short_path(path: str, report: Report) -> str:
    """Without the folder or archive that it lies in, where the report leaves no doubt which that is."""
    sources = {group.source for group in report.groups}
    for group in report.groups:
        package = group.package
        if len(sources) == 1 and (inside := _inside(path, group.source)):
            return inside
        if package and (inside := _inside(path, package.location)):
            return f"{package.name}: {inside}"
        if package and package.location.endswith(".dist-info") and (inside := _inside(path, dirname(package.location))):
            return inside
    return path


def _inside(path: str, holder: str) -> str:
    start = holder.rstrip("/")
    return path[len(start) + 1 :] if path.startswith((f"{start}/", f"{start}!")) else ""


def _binary_row(report: Report, group: GroupResults, binary: Sequence[Result]) -> VerdictRow:
    cells = tuple(
        VARIANT
        if result.verdict == "native" and result.variant_kernels and not result.targets
        else cell_of([result], report)
        for result in binary
    )
    if group.package:
        return VerdictRow("  " + short_path(binary[0].path, report).removeprefix(f"{group.package.name}: "), cells)
    return VerdictRow(binary[0].path, cells, _span(group.needs_driver) if len(group.binaries) == 1 else "")


def _span(drivers: Sequence[Driver | None]) -> str:
    known = sorted(filter(None, drivers))
    if not known:
        return "none"
    oldest = known[0].version
    newest = known[-1].version
    span = oldest if oldest == newest else f"{oldest} to {newest}"
    return span if len(known) == len(drivers) else f"{span}, or none"


def _severity(cell: str) -> int:
    return (VARIANT, ALLOWED, *VERDICTS).index(cell)


def _verdict_findings(results: Sequence[Result], fold_binaries: bool) -> list[CheckFinding]:
    alike = _fold_binaries(results) if fold_binaries else [[result] for result in results]
    return sorted(map(_verdict_finding, _fold_gpus(alike)), key=_weight, reverse=True)


def _fold_binaries(results: Sequence[Result]) -> list[list[Result]]:
    """Gather those of one GPU that have one verdict and one kind of fix. The one that lacks most comes first."""
    by_cause: dict[Hashable, list[Result]] = {}
    for result in sorted(results, key=lambda result: len(result.missing_kernels), reverse=True):
        kind_of_fix = replace(result.advice, built=(), file="") if result.advice else None
        by_cause.setdefault((result.gpu, result.verdict, result.error, kind_of_fix), []).append(result)
    return list(by_cause.values())


def _fold_gpus(alike: Sequence[list[Result]]) -> list[list[list[Result]]]:
    """Gather the lists of the same binaries whose words differ only in the target to add."""
    by_words: dict[Hashable, list[list[Result]]] = {}
    for results in alike:
        example = results[0]
        fix_for_any_gpu = replace(example.advice, capabilities=(), cuda_major=None) if example.advice else None
        paths = tuple(result.path for result in results)
        by_words.setdefault((paths, example.verdict, example.reason, fix_for_any_gpu), []).append(results)
    return list(by_words.values())


def _weight(finding: CheckFinding) -> tuple[int, int]:
    example = finding.results[0]
    return _severity(example.verdict), len(example.missing_kernels)


def _verdict_finding(each_gpu: Sequence[list[Result]]) -> CheckFinding:
    gpus = [alike[0].gpu for alike in each_gpu]
    example = min((alike[0] for alike in each_gpu), key=lambda result: result.gpu.driver)
    sentences = [example.reason]
    if example.verdict == "partial":
        sentences.append(f"Missing: {listed_kernels(example.missing_kernels)}")
    if example.advice:
        sentences.append(
            str(replace(example.advice, capabilities=tuple(dict.fromkeys(gpu.capability for gpu in gpus))))
        )
    headline = f"{example.verdict} ({example.error})" if example.error else example.verdict
    return CheckFinding(gpus, each_gpu[0], headline, sentences)


def _warning_findings(results: Sequence[Result], fold_binaries: bool) -> list[CheckFinding]:
    by_gpu: dict[Hashable, list[Result]] = {}
    for result in results:
        by_gpu.setdefault((result.gpu, None if fold_binaries else result.path), []).append(result)
    merged: dict[Hashable, CheckFinding] = {}
    for alike in by_gpu.values():
        key = (tuple(result.path for result in alike), alike[0].warning)
        merged.setdefault(key, CheckFinding([], alike, "warning", [alike[0].warning])).gpus.append(alike[0].gpu)
    return list(merged.values())


def _worst_of_each_gpu_first(found: Sequence[CheckFinding], gpus: Sequence[Gpu]) -> list[CheckFinding]:
    """So that a list that is cut short still explains every GPU."""
    explained: set[Gpu] = set()
    first: list[CheckFinding] = []
    later: list[CheckFinding] = []
    for finding in found:
        (later if explained.issuperset(finding.gpus) else first).append(finding)
        explained.update(finding.gpus)
    return sorted(first, key=lambda finding: gpus.index(finding.gpus[0])) + later
