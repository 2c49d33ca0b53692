"""What counts as worse from one release to the next. docs/releases.md lists the rules.

To add one, give it a `RegressionCause`, and yield a `_Loss` for it in `_Judge.losses`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, get_args

from fatbin.audit.allowance import Allowance, excuse
from fatbin.audit.difference import Regression, RegressionCause
from fatbin.audit.pairing import Pair
from fatbin.audit.report import Report
from fatbin.audit.result import VERDICTS, Result
from fatbin.audit.snapshot import BinarySnapshot
from fatbin.formats.device.demangle import listed_kernels
from fatbin.formats.device.families import family_of
from fatbin.support.text import counted
from fatbin.targets.driver_version import Driver


class _Loss(NamedTuple):
    cause: RegressionCause
    #: The kernels or families that an allowance has to name. With none, it has to be for the whole binary.
    kernels: Collection[str]
    reason: str
    fix: str = ""
    driver_too_old: bool = False


def find_regressions(pairs: Sequence[Pair], report: Report) -> tuple[list[Regression], set[Allowance]]:
    """Return at most one for each binary and GPU, worst first; and the allowances that matched any.

    `report` is the check of the new release.
    """
    results = {(result.path, result.gpu): result for result in report.results}
    found = []
    used: set[Allowance] = set()
    for column, gpu in enumerate(report.gpus):
        judge = _Judge(pairs, column, report)
        for old, new in pairs:
            (path, *_) = (binary.path for binary in (new, old) if binary)
            before, after = (binary.outcomes[column].verdict if binary else None for binary in (old, new))
            regressions = []
            for loss in judge.losses(old, new, results[path, gpu] if new else None):
                allowances = report.policy.rules.allowances
                excused = excuse(allowances, path, gpu, loss.kernels, driver_too_old=loss.driver_too_old)
                used.update(excused.matching)
                allowed = excused.reason if excused.holds else None
                regressions.append(Regression(path, gpu, loss.cause, before, after, loss.reason, loss.fix, allowed))
            if regressions:
                found.append(min(regressions, key=lambda regression: regression.allowed is not None))
    return sorted(found, key=_worst_first), used


def _worst_first(regression: Regression) -> tuple[int, int]:
    return get_args(RegressionCause).index(regression.cause), -VERDICTS.index(regression.after or "fails")


class _Judge:
    """Compares on one GPU."""

    def __init__(self, pairs: Sequence[Pair], column: int, report: Report) -> None:
        self._column = column
        self._report = report
        self._gpu = report.gpus[column]
        older = [old for old, _ in pairs if old]
        newer = [new for _, new in pairs if new]
        self._was_served = any(old.outcomes[column].serves for old in older)
        drivers = [old.oldest_driver(column) for old in older]
        self._needed_before = max(filter(None, drivers), default=None)
        self._present_now = {name for new in newer for name in new.families}
        self._served_now = {name for new in newer for name in self._served(new)}

    def losses(self, old: BinarySnapshot | None, new: BinarySnapshot | None, result: Result | None) -> Iterator[_Loss]:
        """`result` is that of `new`."""
        if old and new and result is not None:
            yield from self._in_verdict(old, new, result)
            yield from self._in_families(old, new)
            yield from self._in_driver(old.oldest_driver(self._column), new)
        elif old:
            yield from self._by_going(old)
        elif new and result is not None and self._was_served:
            if not result.passes(jit=self._report.policy.rules.jit):
                yield _from_result("added", self._falling_short(new, result), result)
            yield from self._in_driver(self._needed_before, new)

    def _in_verdict(self, old: BinarySnapshot, new: BinarySnapshot, result: Result) -> Iterator[_Loss]:
        """Names change with template arguments, so missing kernels are counted by family."""
        was = old.outcomes[self._column]
        if VERDICTS.index(result.verdict) > VERDICTS.index(was.verdict):
            yield _from_result("verdict", self._falling_short(new, result), result)
        elif was.verdict == result.verdict == "partial":
            more = Counter(map(family_of, result.missing_kernels)) - Counter(map(family_of, was.missing_kernels))
            if more:
                kernels = [name for name in result.missing_kernels if family_of(name) in more]
                loss = _from_result("more_missing", kernels, result)
                yield loss._replace(reason=f"It lacks {counted(more.total(), 'more kernel')}. {result.reason}")

    def _in_families(self, old: BinarySnapshot, new: BinarySnapshot) -> Iterator[_Loss]:
        """What no verdict shows: kernels that now pass for variants, or that join others in needing the JIT."""
        served = self._served(old)
        if unserved := (served & new.families.keys()) - self._served_now:
            yield _Loss("unserved", unserved, f"It no longer has an image for {listed_kernels(unserved)}.")
        slower = [
            name
            for name in served & self._served(new)
            if old.families[name].support[self._column] == "native" != new.families[name].support[self._column]
        ]
        if slower:
            yield _Loss(
                "more_jit", slower, f"It no longer has a cubin that is sure to load for {listed_kernels(slower)}."
            )

    def _in_driver(self, before: Driver | None, new: BinarySnapshot) -> Iterator[_Loss]:
        """A GPU that is named with no driver stands for that GPU on every driver."""
        after = new.oldest_driver(self._column)
        if self._gpu.driver_assumed and before and after and after.cuda > before.cuda:
            reason = f"It needs driver {after.version}, where {before.version} did before."
            example = self._gpu._replace(driver=after).with_driver
            yield _Loss("driver", (), reason, f'If your drivers are that new, name them, as in "{example}".')

    def _by_going(self, old: BinarySnapshot) -> Iterator[_Loss]:
        """A binary whose kernels have moved to others is not missed."""
        if not old.outcomes[self._column].serves:
            return
        served = self._served(old)
        lost = served - self._served_now
        if still_built := lost & self._present_now:
            yield _Loss("gone", lost, f"Only other GPUs now have {listed_kernels(still_built)}.")
        elif 2 * len(lost) >= len(served):
            kernels = f", and with it {listed_kernels(lost)}" if lost else ""
            yield _Loss(
                "gone", lost, f"It is gone{kernels}.", "If that is meant, allow it in the policy, or exclude it."
            )

    def _served(self, binary: BinarySnapshot) -> set[str]:
        return {name for name, family in binary.families.items() if family.support[self._column]}

    def _falling_short(self, binary: BinarySnapshot, result: Result) -> Collection[str]:
        if result.verdict in ("partial", "fails"):
            return result.missing_kernels
        return [name for name, family in binary.families.items() if family.support[self._column] == result.verdict]


def _from_result(cause: RegressionCause, kernels: Collection[str], result: Result) -> _Loss:
    return _Loss(cause, kernels, result.reason, result.fix, result.driver_too_old)
