"""Comparing two releases: a check of the new one, beside a check of the old one or a saved result of that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.audit.difference import BinaryChange, Diff, FamilyChange, GpuChange, PackageChange, TargetChange
from fatbin.audit.pairing import Pair, pair_up
from fatbin.audit.policy import Policy
from fatbin.audit.regressions import find_regressions
from fatbin.audit.report import Report
from fatbin.audit.result import VERDICTS, Verdict
from fatbin.audit.snapshot import BinarySnapshot, ReleaseSnapshot, read_snapshot, report_as_json
from fatbin.errors import InputError
from fatbin.formats.exclusions import Exclusions
from fatbin.support.text import first_few
from fatbin.targets.gpu import Gpu

_LISTED = 3


class Compared(NamedTuple):
    """A `Diff`, with all else that the command shows."""

    diff: Diff
    #: The check of the new release.
    report: Report
    pairs: Sequence[Pair]
    warnings: Sequence[str]


def snapshot_of(report: Report) -> ReleaseSnapshot:
    return replace(read_snapshot(report_as_json(report)), gpus=report.gpus)


def fit_saved(saved: ReleaseSnapshot, path: str, gpus: Sequence[Gpu], policy: Policy) -> ReleaseSnapshot:
    """A saved check, cut down to these GPUs and this policy."""
    fix = "save it again with the GPUs and policy of this diff, or give the old release itself"
    if not saved.gpus:
        raise InputError(f"{path} has no verdict to compare with; give a check that has judged some kernel")
    if saved.rules not in (None, (policy.rules.loader, policy.rules.strict)):
        raise InputError(f"{path} was made with another --loader or --strict; {fix}")
    columns = [_column_of(gpu, saved.gpus) for gpu in gpus]
    if lacking := [gpu.with_driver for gpu, column in zip(gpus, columns, strict=True) if column is None]:
        has = first_few([gpu.with_driver for gpu in saved.gpus[:_LISTED]], len(saved.gpus))
        raise InputError(f"{path} has no verdicts for {', '.join(lacking)}, only for {has}; {fix}")
    saved = saved.only_on([column for column in columns if column is not None])
    # The newest driver that fatbin knows may have changed since.
    gpus = [
        gpu._replace(driver=was.driver) if gpu.driver_assumed else gpu
        for gpu, was in zip(gpus, saved.gpus, strict=True)
    ]
    exclusions = Exclusions(policy.exclude)

    def is_kept(file: str, name: str) -> bool:
        return not exclusions.excludes(file, root=file.removesuffix(name))

    binaries = [binary for binary in saved.binaries if is_kept(binary.path, binary.name)]
    names = {binary.path: binary.name for binary in saved.binaries}
    unread = [note for note in saved.unread if is_kept(note.path, names.get(note.path, ""))]
    return replace(saved, gpus=gpus, binaries=binaries, unread=unread)


def _column_of(gpu: Gpu, saved: Sequence[Gpu]) -> int | None:
    """Where the saved check has a GPU that gets the same verdicts."""
    for column, other in enumerate(saved):
        has_same_driver = other.driver.cuda == gpu.driver.cuda or (other.driver_assumed and gpu.driver_assumed)
        if (other.capability, other.processor) == (gpu.capability, gpu.processor) and has_same_driver:
            return column
    return None


def compare_releases(old_name: str, old: ReleaseSnapshot, report: Report) -> Compared:
    """`old` and `report` are for the same GPUs. What is unread on either side is an error, as it could hide a loss."""
    new_name = report.inputs[0].name
    new = snapshot_of(report)
    _refuse_unread(old_name, old)
    _refuse_unread(new_name, new)
    if not any(outcome.serves or outcome.missing_kernels for binary in old.binaries for outcome in binary.outcomes):
        raise InputError(f"{old_name} has no kernel that can be judged, so there is nothing to compare with")
    pairs = pair_up(old.binaries, new.binaries)
    regressions, used = find_regressions(pairs, report)
    changes = [change for pair in filter(_has_device_code, pairs) if (change := _binary_change(pair, report.gpus))]
    size_after = report.inputs[0].size
    diff = Diff(
        old_name,
        new_name,
        tuple(report.gpus),
        old.size,
        size_after,
        regressions=tuple(regression for regression in regressions if regression.allowed is None),
        allowed=tuple(regression for regression in regressions if regression.allowed is not None),
        outgrew_limit=bool(report.over_limit) and size_after > (old.size or 0),
        packages=tuple(_package_changes(pairs, old, new)),
        binaries=tuple(sorted(changes, key=_size_change, reverse=True)),
    )
    return Compared(diff, report, pairs, report.unused_allowances(used))


def package_of(pair: Pair) -> str:
    """A binary counts for its package in the new release, even if that has a new name."""
    return next(binary.package for binary in reversed(pair) if binary)


def _refuse_unread(name: str, snapshot: ReleaseSnapshot) -> None:
    reasons = list(dict.fromkeys(f"{path}: {reason}".removeprefix(f"{name}: ") for path, reason in snapshot.unread))
    if not reasons:
        return
    is_in_part = any(note.path != name for note in snapshot.unread)
    fix = ". If that has no device code, leave it out with --exclude" if is_in_part else ""
    raise InputError(f"cannot compare {name}: {first_few(reasons[:_LISTED], len(reasons))}{fix}")


def _has_device_code(pair: Pair) -> bool:
    """One that only loads the CUDA runtime is in a check only where that stops it, so it may seem to have gone."""
    return any(binary.details is None or binary.details.targets for binary in pair if binary)


def _binary_change(pair: Pair, gpus: Sequence[Gpu]) -> BinaryChange | None:
    old, new = pair
    each_gpu = _gpu_changes([old] if old else [], [new] if new else [], gpus)
    was = old.details if old else None
    now = new.details if new else None
    is_comparable = (old is None or was is not None) and (new is None or now is not None)
    targets: list[TargetChange] = []
    families: list[FamilyChange] = []
    if is_comparable:
        versions = [
            {target: str(version or "") for target, version in side.targets.items()} if side else {}
            for side in (was, now)
        ]
        targets = [
            TargetChange(str(target), *(side.get(target) for side in versions))
            for target in sorted({*versions[0], *versions[1]})
        ]
        counts = [
            {name: family.kernels for name, family in side.families.items()} if side else {} for side in (was, now)
        ]
        families = [
            FamilyChange(name, *(side.get(name, 0) for side in counts)) for name in sorted({*counts[0], *counts[1]})
        ]
    change = BinaryChange(
        name=next(binary.name for binary in (new, old) if binary),
        old_path=old.path if old else None,
        new_path=new.path if new else None,
        size_before=was.size if was else None,
        size_after=now.size if now else None,
        gpus=tuple(
            on for on in each_gpu if on.before != on.after or (is_comparable and on.driver_before != on.driver_after)
        ),
        targets=tuple(target for target in targets if target.before != target.after),
        families=tuple(family for family in families if family.before != family.after),
    )
    has_new_size = is_comparable and change.size_before != change.size_after
    return change if has_new_size or change.gpus or change.targets or change.families else None


def _size_change(change: BinaryChange) -> int:
    return abs((change.size_after or 0) - (change.size_before or 0))


def _package_changes(pairs: Sequence[Pair], old: ReleaseSnapshot, new: ReleaseSnapshot) -> Iterator[PackageChange]:
    by_package: dict[str, list[Pair]] = defaultdict(list)
    for pair in pairs:
        by_package[package_of(pair)].append(pair)
    for name, its_pairs in by_package.items():
        older = [binary for binary, _ in its_pairs if binary]
        newer = [binary for _, binary in its_pairs if binary]
        version_before = old.versions.get(older[0].package or name) if older else None
        yield PackageChange(name, version_before, new.versions.get(name), _gpu_changes(older, newer, new.gpus))


def _gpu_changes(
    old: Sequence[BinarySnapshot], new: Sequence[BinarySnapshot], gpus: Iterable[Gpu]
) -> tuple[GpuChange, ...]:
    """Several binaries have the verdict of the worst, and need the newest driver that any does."""

    def verdict(binaries: Sequence[BinarySnapshot], column: int) -> Verdict | None:
        return max((binary.outcomes[column].verdict for binary in binaries), key=VERDICTS.index, default=None)

    def driver(binaries: Sequence[BinarySnapshot], column: int) -> str | None:
        needed = max(filter(None, (binary.oldest_driver(column) for binary in binaries)), default=None)
        return needed.version if needed else None

    return tuple(
        GpuChange(gpu, verdict(old, column), verdict(new, column), driver(old, column), driver(new, column))
        for column, gpu in enumerate(gpus)
    )
