"""The report of `fatbin check` in a terminal: the verdicts, what was set aside, and then the findings.

It fits one screen, unless it is verbose.
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from functools import cached_property

from fatbin.audit.report import Report
from fatbin.cli import output
from fatbin.cli.findings import (
    LISTED_FILES,
    CheckFinding,
    VerdictRow,
    cell_of,
    findings,
    folded,
    gpu_names,
    short_path,
    summary_sentences,
    variant_counts,
    verdict_rows,
)
from fatbin.formats.packages.member import base_name
from fatbin.support.text import counted, first_few
from fatbin.targets.gpu import Gpu

_MOST_LINES = 58
#: The tables take no more than this of those lines.
_MOST_TABLE_LINES = 38
#: Two of headings, two of totals, and a blank one.
_LINES_AROUND_ROWS = 5
_WIDEST_CELL = len("  unverified")
_NARROWEST_NAME = 8
_GAP = 2


def show(report: Report, verbose: bool) -> None:
    _Screen(report, verbose).show()


def _driver_cell(gpu: Gpu) -> str:
    return f"{gpu.driver.version}*" if gpu.driver_assumed else gpu.driver.version


class _Screen:
    def __init__(self, report: Report, verbose: bool) -> None:
        self._report = report
        self._verbose = verbose
        self._width = output.screen_width()
        self._lines = 0
        groups = report.groups
        self._is_one_binary = len(groups) == 1 and not groups[0].package and len(groups[0].binaries) == 1

    def show(self) -> None:
        if self._is_one_binary:
            self._show_binary()
        elif self._report.groups:
            self._show_matrix()
        if self._report.groups and any(gpu.driver_assumed for gpu in self._report.gpus):
            self._say(output.wrap("* Assumed: the newest driver for that GPU. Name yours, as in a100@535."))
        for sentence in summary_sentences(self._report, self._verbose):
            self._say(output.wrap(sentence))
        self._show_findings()

    def _show_binary(self) -> None:
        """With one binary, there is room to say which images are used."""
        (binary,) = self._report.groups[0].binaries
        self._say(output.wrap(binary[0].path), bold=True)
        headings = ["GPU", ">capability", "driver", "verdict", "needs"]
        rows: list[list[str | output.Cell]] = [
            [
                gpu.short_name,
                str(gpu.capability),
                _driver_cell(gpu),
                output.verdict(cell_of([result], self._report)),
                needs.version if needs else "",
            ]
            for gpu, result, needs in zip(self._report.gpus, binary, self._report.needs_driver, strict=True)
        ]
        if any(result.variant_kernels for result in binary):
            headings.append(">variants")
            for row, result in zip(rows, binary, strict=True):
                row.append(f"{result.variant_kernels:,}")
        room = self._width - output.table_width(headings, rows) - 2 * _GAP
        if room >= len("compute_120a"):
            headings.append("through")
            for row, result in zip(rows, binary, strict=True):
                row.append(textwrap.shorten(", ".join(map(str, result.targets)), room, placeholder=" ..."))
        self._table(headings, rows, indent=_GAP)

    def _show_matrix(self) -> None:
        rows = verdict_rows(self._report, every_binary=self._verbose)
        tables = self._split_columns(rows)
        left_out = 0
        if len(rows) > self._most_rows(tables) and not self._verbose:
            rows = folded(rows)
            tables = self._split_columns(rows)
            left_out = sum(1 + row.more for row in rows[self._most_rows(tables) :])
            rows = rows[: self._most_rows(tables)]
        for index, columns in enumerate(tables):
            if index:
                self._say([""])
            headings, cells = self._cells(rows, columns, with_needs=columns is tables[-1])
            self._table(headings, cells)
        if left_out:
            self._say(output.wrap(f"And {left_out:,} more, which fare no worse; -v shows them."))

    @staticmethod
    def _most_rows(tables: Sequence[object]) -> int:
        return max(1, _MOST_TABLE_LINES // len(tables) - _LINES_AROUND_ROWS)

    def _split_columns(self, rows: Sequence[VerdictRow]) -> list[list[int]]:
        """The GPUs of each table, as many as fit the width."""
        sample = list({row.cells: row for row in rows}.values())
        sample += [max(rows, key=lambda row: len(self._row_name(row))), max(rows, key=lambda row: len(row.needs))]
        tables: list[list[int]] = [[]]
        for column in range(len(self._report.gpus)):
            is_last = column == len(self._report.gpus) - 1
            wider = self._cells(sample, [*tables[-1], column], with_needs=is_last)
            if tables[-1] and output.table_width(*wider) > self._width:
                tables.append([])
            tables[-1].append(column)
        return tables

    def _row_name(self, row: VerdictRow) -> str:
        """It has what the GPUs leave of the width, and at least a third. A version is the first thing to go."""
        more = f" +{row.more:,} alike" if row.more else ""
        room = max(self._width // 3, self._width - _WIDEST_CELL * (len(self._report.gpus) + 1)) - len(more)
        with_version = f"{row.name} {row.version}".rstrip()
        return (
            output.cut_start(with_version if len(with_version) <= room else row.name, max(room, _NARROWEST_NAME)) + more
        )

    def _cells(
        self, rows: Sequence[VerdictRow], columns: Sequence[int], with_needs: bool
    ) -> tuple[list[str], list[output.Row]]:
        report = self._report
        gpus = [report.gpus[column] for column in columns]
        headings = ["", *(gpu.short_name[: self._width // 5] for gpu in gpus), "needs"]
        cells: list[output.Row] = [["driver", *map(_driver_cell, gpus), ""]]
        cells += [
            [self._row_name(row), *(output.verdict(row.cells[column]) for column in columns), row.needs] for row in rows
        ]
        needs = [report.needs_driver[column] for column in columns]
        cells.append(["all pass from", *(driver.version if driver else "none" for driver in needs), ""])
        if any(self._variants):
            cells.append(["variants", *(f"{self._variants[column]:,}" for column in columns), ""])
        if with_needs and any(row.needs for row in rows):
            return headings, cells
        return headings[:-1], [row[:-1] for row in cells]

    @cached_property
    def _variants(self) -> list[int]:
        return variant_counts(self._report)

    def _show_findings(self) -> None:
        found = findings(self._report, fold_binaries=not self._verbose)
        for index, finding in enumerate(found):
            heading, body = self._finding_lines(finding)
            room_for_the_rest = 0 if index == len(found) - 1 else 2
            fits = self._lines + 1 + len(heading) + len(body) + room_for_the_rest <= _MOST_LINES
            if index and not fits and not self._verbose:
                self._say(["", f"And {counted(len(found) - index, 'more finding')}; -v shows all."])
                return
            self._say(["", *heading], bold=True)
            self._say(body)

    def _finding_lines(self, finding: CheckFinding) -> tuple[list[str], list[str]]:
        heading = f"{gpu_names(finding.gpus)}: {finding.headline}"
        example = short_path(finding.results[0].path, self._report)
        others = [result.path for result in finding.results[1:]]
        if others:
            names = [base_name(path) for path in others[: LISTED_FILES - 1] if len(base_name(path)) < self._width // 4]
            likewise = first_few(names, len(others)) if names else f"{len(others):,} more"
            heading += f" in {example}, and likewise {likewise}"
        elif not self._is_one_binary:
            heading += f" in {example}"
        body = [line for sentence in finding.sentences for line in output.wrap(sentence, indent=_GAP)]
        return output.wrap(heading), body

    def _say(self, lines: Sequence[str], *, bold: bool = False) -> None:
        for line in lines:
            output.say(line, bold=bold and bool(line))
        self._lines += len(lines)

    def _table(self, headings: Sequence[str], rows: Sequence[output.Row], indent: int = 0) -> None:
        output.table(headings, rows, indent)
        self._lines += len(rows) + 1
