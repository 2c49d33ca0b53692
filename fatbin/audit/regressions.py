"""What counts as worse from one release to the next. docs/releases.md lists the rules.

To add one, give it a `RegressionCause`, and yield a `_Loss` for it in `_Judge.losses`.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, get_args

from fatbin.audit.allowance import Allowance, excuse
from fatbin.audit.coverage import Support, cover, kernels_of
from fatbin.audit.difference import Regression, RegressionCause
from fatbin.audit.pairing import Pair, by_package
from fatbin.audit.report import Report
from fatbin.audit.result import VERDICTS, Result
from fatbin.audit.snapshot import BinarySnapshot, driver_for_all
from fatbin.formats.device.demangle import listed_kernels
from fatbin.formats.device.families import family_of
from fatbin.support.text import counted
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu

#: CUB puts an empty kernel in whatever includes it. It comes and goes with includes and versions, and is no loss.
_CUB_PROBES = {"cub::EmptyKernel", "cub::detail::EmptyKernel"}
_THROUGH_PTX_OR_DOUBT = (Support.JIT, Support.UNVERIFIED)


class _Loss(NamedTuple):
    cause: RegressionCause
    #: The kernels that an allowance has to name; of a binary that is gone, its families.
    #: If it is empty, the allowance has to be for the whole binary.
    kernels: Collection[str]
    reason: str
    fix: str = ""
    driver_too_old: bool = False


def find_regressions(installs: Iterable[Sequence[Pair]], report: Report) -> tuple[list[Regression], set[Allowance]]:
    """Return at most one for each binary and GPU, worst first; and the allowances that matched any.

    Each of `installs` pairs binaries that are installed together. `report` is the check of the new release.
    """
    found: dict[tuple[str, Gpu], Regression] = {}
    used: set[Allowance] = set()
    for pair, column, loss in _all_losses(installs, report):
        binary = pair.latest
        gpu = report.gpus[column]
        allowances = report.policy.rules.allowances
        excused = excuse(allowances, binary.name, gpu, loss.kernels, driver_too_old=loss.driver_too_old)
        used.update(excused.matching)
        # The first loss stands for a binary, unless it is allowed and a later one is not.
        earlier = found.get((binary.path, gpu))
        if earlier is None or (earlier.allowed and not excused.holds):
            before, after = (side.outcomes[column].verdict if side else None for side in pair)
            allowed = excused.reason if excused.holds else None
            found[binary.path, gpu] = Regression(
                binary.path, gpu, loss.cause, before, after, loss.reason, loss.fix, allowed
            )
    return sorted(found.values(), key=_worst_first), used


def _all_losses(installs: Iterable[Sequence[Pair]], report: Report) -> Iterator[tuple[Pair, int, _Loss]]:
    """Each with its binary, and the index of its GPU."""
    new_release = _NewRelease(report)
    for pairs in installs:
        packages = by_package(pairs).values()
        older = [pair.old for pair in pairs if pair.old]
        for column, gpu in enumerate(report.gpus):
            before = _OldRelease(any(old.outcomes[column].serves for old in older), driver_for_all(older, column))
            for package in packages:
                judge = _Judge(new_release, package, before, column, gpu)
                yield from ((pair, column, loss) for pair in package for loss in judge.losses(pair))


def _worst_first(regression: Regression) -> tuple[int, int]:
    return get_args(RegressionCause).index(regression.cause), -VERDICTS.index(regression.after or "fails")


class _NewRelease:
    """What its check knows, and a snapshot does not."""

    def __init__(self, report: Report) -> None:
        self.rules = report.policy.rules
        self._results = {(result.path, result.gpu): result for result in report.results}
        self._profiles = {profile.path: profile for source in report.inputs for profile in source.profiles}

    def result_of(self, binary: BinarySnapshot, gpu: Gpu) -> Result:
        return self._results[binary.path, gpu]

    def kernels_with(self, supports: Collection[Support], binary: BinarySnapshot, gpu: Gpu) -> frozenset[str]:
        """The symbols that a binary serves in one of these ways."""
        coverages = cover(self._profiles[binary.path], gpu, self.rules.loader)
        return kernels_of(coverage for coverage in coverages if coverage.support in supports)


class _OldRelease(NamedTuple):
    """What a new binary is held to on one GPU."""

    served_it: bool
    needed_driver: Driver | None


class _Judge:
    """Compares one package on one GPU. A family may move between its binaries, but not to another package."""

    def __init__(
        self, new_release: _NewRelease, pairs: Sequence[Pair], before: _OldRelease, column: int, gpu: Gpu
    ) -> None:
        self._new_release = new_release
        self._before = before
        self._column = column
        self._gpu = gpu
        #: For each family that the GPU gets from the new release, the binaries that serve it.
        self._served_by: dict[str, list[BinarySnapshot]] = defaultdict(list)
        newer = [pair.new for pair in pairs if pair.new]
        for binary in newer:
            for name in self._served(binary):
                self._served_by[name].append(binary)
        self._present = {name for binary in newer for name in binary.families}
        #: The families that were taken out of a binary that stays, and that no GPU gets any more.
        self._retired = {name for old, new in pairs if old and new for name in old.families} - self._present

    def losses(self, pair: Pair) -> Iterator[_Loss]:
        old, new = pair
        if old and new:
            yield from self._in_verdict(old, new)
            yield from self._in_families(old, new)
            yield from self._in_driver(old.oldest_driver(self._column), new.oldest_driver(self._column))
        elif old:
            yield from self._by_going(old)
        elif new:
            yield from self._by_coming(new)

    def _in_verdict(self, old: BinarySnapshot, new: BinarySnapshot) -> Iterator[_Loss]:
        """Names change with template arguments, so missing kernels are counted by family."""
        was = old.outcomes[self._column]
        result = self._new_release.result_of(new, self._gpu)
        if VERDICTS.index(result.verdict) > VERDICTS.index(was.verdict):
            yield self._from_result("verdict", new)
        elif was.verdict == "partial" and result.verdict == "partial":
            more = Counter(map(family_of, result.missing_kernels)) - Counter(map(family_of, was.missing_kernels))
            if more:
                yield self._from_result("more_missing", new)._replace(
                    kernels=_of_families(result.missing_kernels, more),
                    reason=f"It lacks {counted(more.total(), 'more kernel')}. {result.reason}",
                )

    def _in_families(self, old: BinarySnapshot, new: BinarySnapshot) -> Iterator[_Loss]:
        """What no verdict shows: kernels that now pass for variants, or that join others in needing the JIT."""
        unserved = {name for name in self._served(old) if name in new.families and name not in self._served_by}
        if unserved:
            kernels = _of_families(self._new_release.kernels_with([Support.NONE], new, self._gpu), unserved)
            too_old = self._new_release.result_of(new, self._gpu).driver_too_old
            yield _Loss("unserved", kernels, f"It no longer has an image for {listed_kernels(unserved)}.", "", too_old)
        if slower := self._native(old) & (self._served(new) - self._native(new)):
            kernels = _of_families(self._new_release.kernels_with(_THROUGH_PTX_OR_DOUBT, new, self._gpu), slower)
            yield _Loss(
                "more_jit", kernels, f"It no longer has a cubin that is sure to load for {listed_kernels(slower)}."
            )

    def _in_driver(self, before: Driver | None, after: Driver | None, subject: str = "It needs") -> Iterator[_Loss]:
        """A GPU that is named with no driver stands for that GPU on every driver."""
        if self._gpu.driver_assumed and before and after and after.cuda > before.cuda:
            reason = f"{subject} driver {after.version}, where {before.version} did before."
            fix = f'If your drivers are that new, name them, as in "{self._gpu._replace(driver=after).with_driver}".'
            yield _Loss("driver", (), reason, fix, driver_too_old=True)

    def _by_going(self, old: BinarySnapshot) -> Iterator[_Loss]:
        """A binary is not missed if others serve its kernels, on drivers as old."""
        if not old.outcomes[self._column].serves:
            return
        served = self._served(old) - self._retired
        lost = {name for name in served if name not in self._served_by}
        if still_built := lost & self._present:
            yield _Loss("gone", lost, f"Only other GPUs now have {listed_kernels(still_built)}.")
        elif lost or not old.families:  # An older fatbin saved no families.
            reason = f"It is gone, and with it {listed_kernels(lost)}." if lost else "It is gone."
            yield _Loss("gone", lost, reason, "If that is meant, allow it in the policy, or exclude it.")
        needed = max(filter(None, map(self._oldest_driver_for, served - lost)), default=None)
        yield from self._in_driver(old.oldest_driver(self._column), needed, "Its kernels now need")

    def _by_coming(self, new: BinarySnapshot) -> Iterator[_Loss]:
        """A binary takes nothing away if others serve most of its kernels, as for one more CUDA version's build."""
        repeated = [name for name in new.families if any(other is not new for other in self._served_by.get(name, ()))]
        if not self._before.served_it or 2 * len(repeated) > len(new.families):
            return
        if not self._new_release.result_of(new, self._gpu).passes(jit=self._new_release.rules.jit):
            yield self._from_result("added", new)
        yield from self._in_driver(self._before.needed_driver, new.oldest_driver(self._column))

    def _from_result(self, cause: RegressionCause, new: BinarySnapshot) -> _Loss:
        result = self._new_release.result_of(new, self._gpu)
        kernels: Collection[str] = result.missing_kernels
        if result.verdict in ("jit", "unverified"):
            support = Support.JIT if result.verdict == "jit" else Support.UNVERIFIED
            kernels = self._new_release.kernels_with([support], new, self._gpu)
        return _Loss(cause, kernels, result.reason, result.fix, result.driver_too_old)

    def _oldest_driver_for(self, family: str) -> Driver | None:
        return min(filter(None, (new.oldest_driver(self._column) for new in self._served_by[family])), default=None)

    def _served(self, binary: BinarySnapshot) -> set[str]:
        return {name for name, family in binary.families.items() if family.support[self._column]} - _CUB_PROBES

    def _native(self, binary: BinarySnapshot) -> set[str]:
        return {name for name, family in binary.families.items() if family.support[self._column] == "native"}


def _of_families(kernels: Collection[str], families: Collection[str]) -> list[str]:
    return [kernel for kernel in kernels if family_of(kernel) in families]
