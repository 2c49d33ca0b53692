"""The page's table of packages and GPUs. Each cell has the reasons for its verdict."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.audit.difference import GpuChange, Regression
from fatbin.audit.releases import Compared
from fatbin.audit.report import Report
from fatbin.audit.result import VERDICTS, Result
from fatbin.cli.differences import ReportItem, what_happened
from fatbin.cli.findings import ALLOWED, cell_of, short_path
from fatbin.formats.device.demangle import listed_kernels
from fatbin.support.text import counted
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu

_MOST_REASONS = 8


class MatrixCell(NamedTuple):
    text: str
    #: A verdict, "allowed" or "absent", which decides its colour.
    kind: str
    #: Whether it makes the command fail.
    is_fault: bool
    #: Worst first, and never none.
    reasons: Sequence[ReportItem]


class MatrixRow(NamedTuple):
    name: str
    version: str
    cells: Sequence[MatrixCell]


def check_rows(report: Report) -> list[MatrixRow]:
    """One for each package, and for each binary that is in none. Those with faults come first."""
    rows = []
    for group in report.groups:
        if package := group.package:
            by_gpu = zip(zip(*group.binaries, strict=True), group.needs_driver, strict=True)
            cells = [_check_cell(results, needs, report) for results, needs in by_gpu]
            rows.append(MatrixRow(package.name, package.version, cells))
            continue
        for binary in group.binaries:
            cells = [_check_cell([result], None, report) for result in binary]
            rows.append(MatrixRow(short_path(binary[0].path, report), "", cells))
    return _faults_first(rows)


def diff_rows(compared: Compared) -> list[MatrixRow]:
    """A cell has what got worse, and then why the new verdict is what it is."""
    diff = compared.diff
    packages = compared.packages
    names = compared.names
    regressions: dict[tuple[str, Gpu], list[Regression]] = defaultdict(list)
    for regression in (*diff.regressions, *diff.allowed):
        regressions[packages[regression.path], regression.gpu].append(regression)
    results: dict[tuple[str, Gpu], list[Result]] = defaultdict(list)
    for result in compared.report.results:
        if result.path in packages:
            results[packages[result.path], result.gpu].append(result)

    def cell(package: str, change: GpuChange) -> MatrixCell:
        worse = regressions[package, change.gpu]
        reasons = [
            ReportItem(
                f"{names[one.path]}: {what_happened(one)}",
                [one.reason, f"Allowed: {one.allowed}" if one.allowed else one.fix],
            )
            for one in worse
        ]
        explained = {one.path for one in worse}
        reasons += _reasons([one for one in results[package, change.gpu] if one.path not in explained], compared.report)
        before = change.before or "none"
        after = change.after or "none"
        is_fault = any(one.allowed is None for one in worse)
        text = after if before == after else f"{before} → {after}"
        return MatrixCell(text, change.after or "absent", is_fault, _capped(reasons or [ReportItem("It is gone.")]))

    rows = []
    for package in diff.packages:
        versions = " → ".join(dict.fromkeys(filter(None, [package.version_before, package.version_after])))
        rows.append(MatrixRow(package.name or diff.new, versions, [cell(package.name, on) for on in package.gpus]))
    return _faults_first(rows)


def _check_cell(results: Sequence[Result], needs: Driver | None, report: Report) -> MatrixCell:
    word = cell_of(results, report)
    reasons = _capped(_reasons(results, report))
    if needs:
        reasons.append(ReportItem(f"It passes from driver {needs.version}."))
    return MatrixCell(word, word, not all(map(report.passes, results)), reasons)


def _reasons(results: Sequence[Result], report: Report) -> list[ReportItem]:
    """One for each binary that has something to say, worst first, and one for all the others."""
    notable = [result for result in results if result.verdict != "native" or result.warning]
    notable.sort(key=lambda result: (report.passes(result), -VERDICTS.index(result.verdict)))
    reasons = [_reason(result, report) for result in notable[:_MOST_REASONS]]
    if rest := notable[_MOST_REASONS:]:
        reasons.append(ReportItem(f"And {counted(len(rest), 'more binary', 'more binaries')}, which fare no worse."))
    if native := [result for result in results if result.verdict == "native" and not result.warning]:
        subject = short_path(native[0].path, report) if len(native) == 1 else f"{len(native):,} binaries"
        targets = ", ".join(map(str, sorted({target for result in native for target in result.targets})))
        details = [f"Every kernel has a cubin that loads: {targets}."] if targets else []
        if variants := sum(result.variant_kernels for result in native):
            details.append(f"Not counted: {counted(variants, 'variant')}, which the host takes only on other GPUs.")
        reasons.append(ReportItem(f"{subject}: native", details))
    return reasons


def _reason(result: Result, report: Report) -> ReportItem:
    heading = f"{short_path(result.path, report)}: {result.verdict}"
    if result.error:
        heading += f" ({result.error})"
    details = [result.reason, result.warning]
    if result.verdict == "partial":
        details.append(f"Missing: {listed_kernels(result.missing_kernels)}")
    excuse = report.excuse(result)
    details.append(f"{ALLOWED.capitalize()}: {excuse.reason}" if excuse.holds else result.fix)
    return ReportItem(heading, list(filter(None, details)))


def _capped(reasons: list[ReportItem]) -> list[ReportItem]:
    most = 2 * _MOST_REASONS
    return [*reasons[:most], ReportItem(f"And {len(reasons) - most:,} more.")] if len(reasons) > most else reasons


def _faults_first(rows: list[MatrixRow]) -> list[MatrixRow]:
    return sorted(rows, key=lambda row: not any(cell.is_fault for cell in row.cells))
