"""Comparing two releases: a check of the new one, beside a check of the old one or a saved result of that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from fatbin.audit.check_json import report_as_json
from fatbin.audit.counterparts import Counterparts, find_counterparts
from fatbin.audit.details import BinaryDetails
from fatbin.audit.difference import BinaryChange, Diff, FamilyChange, GpuChange, PackageChange, TargetChange
from fatbin.audit.pairing import Pair, by_package
from fatbin.audit.regressions import find_regressions
from fatbin.audit.report import OverLimit, Report
from fatbin.audit.result import VERDICTS, Verdict
from fatbin.audit.snapshot import BinarySnapshot, ReleaseSnapshot, driver_for_all, read_snapshot
from fatbin.audit.verdict import Rules
from fatbin.errors import InputError
from fatbin.formats.exclusions import Exclusions
from fatbin.support.text import first_few
from fatbin.targets.gpu import Gpu
from fatbin.targets.target import Target

_LISTED = 3


class Compared(NamedTuple):
    """A `Diff`, with all else that the command shows."""

    diff: Diff
    #: The check of the new release.
    report: Report
    #: By the path of each binary of either release: what to call it, and the package that it counts for.
    names: dict[str, str]
    packages: dict[str, str]
    #: What is over the size limit, and larger than it was.
    outgrown: Sequence[OverLimit]
    warnings: Sequence[str]


def snapshot_of(report: Report) -> ReleaseSnapshot:
    """A folder or package with no kernel has a result of its own in a check, but it is no binary."""
    snapshot = read_snapshot(report_as_json(report))
    holders = {source.name for source in report.inputs if source.holds_files}
    return replace(snapshot, gpus=report.gpus, binaries=[one for one in snapshot.binaries if one.path not in holders])


def fit_saved(
    saved: ReleaseSnapshot, path: str, gpus: Sequence[Gpu], rules: Rules, exclusions: Exclusions
) -> ReleaseSnapshot:
    """A saved check, cut down to these GPUs, and without what is excluded."""
    fix = "save it again with the GPUs and policy of this diff, or give the old release itself"
    if not saved.gpus:
        raise InputError(f"{path} has no verdict to compare with; give a check that has judged some kernel")
    if saved.rules not in (None, (rules.loader, rules.strict)):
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
    counterparts = find_counterparts(old, new)
    regressions, used = find_regressions((found.pairs for found in counterparts), report)
    pairs = [pair for found in counterparts for pair in found.pairs]
    has_several_archives = max(len(old.archives), len(new.archives)) > 1
    names = {one.path: one.name if has_several_archives else one.inner_name for one in (*old.binaries, *new.binaries)}
    packages = {binary.path: pair.latest.package for pair in pairs for binary in pair if binary}
    each_change = (
        _binary_change(pair, names[pair.latest.path], report.gpus) for pair in filter(_has_device_code, pairs)
    )
    changes = [change for change in each_change if change]
    outgrown = [excess for excess in report.over_limit if excess.size > _size_before(excess.path, new, counterparts)]
    size_after = report.inputs[0].size
    diff = Diff(
        old_name,
        new_name,
        tuple(report.gpus),
        old.size,
        size_after,
        regressions=tuple(regression for regression in regressions if regression.allowed is None),
        allowed=tuple(regression for regression in regressions if regression.allowed is not None),
        outgrew_limit=bool(outgrown),
        packages=tuple(_package_changes(pairs, old, new)),
        binaries=tuple(sorted(changes, key=_size_change, reverse=True)),
    )
    return Compared(diff, report, names, packages, outgrown, report.unused_allowances(used))


def _size_before(path: str, new: ReleaseSnapshot, counterparts: Sequence[Counterparts]) -> int:
    """The size of what a package file of the new release, or the rest of its input, takes the place of."""
    archive = path if path in new.archives else ""
    return next(found.size_before for found in counterparts if archive in found.new_archives)


def _refuse_unread(name: str, snapshot: ReleaseSnapshot) -> None:
    reasons = list(dict.fromkeys(f"{path}: {reason}".removeprefix(f"{name}: ") for path, reason in snapshot.unread))
    if not reasons:
        return
    is_in_part = any(note.path != name for note in snapshot.unread)
    fix = ". If that has no device code, leave it out with --exclude" if is_in_part else ""
    raise InputError(f"cannot compare {name}: {first_few(reasons[:_LISTED], len(reasons))}{fix}")


def _has_device_code(pair: Pair) -> bool:
    """A check lists a library with none only if its CUDA runtime fails, so such a library may seem to come and go."""
    return any(binary.details is None or binary.details.targets for binary in pair if binary)


def _binary_change(pair: Pair, name: str, gpus: Sequence[Gpu]) -> BinaryChange | None:
    """Return None if nothing differs. Of a binary whose details are not known, only the verdicts are compared."""
    old, new = pair
    was = old.details if old else None
    now = new.details if new else None
    has_details = all(binary.details for binary in pair if binary)

    def differs(change: GpuChange) -> bool:
        return change.before != change.after or (has_details and change.driver_before != change.driver_after)

    change = BinaryChange(
        name,
        old_path=old.path if old else None,
        new_path=new.path if new else None,
        size_before=was.size if was else None,
        size_after=now.size if now else None,
        gpus=tuple(filter(differs, _gpu_changes([old] if old else [], [new] if new else [], gpus))),
        targets=tuple(_target_changes(was, now)) if has_details else (),
        families=tuple(_family_changes(was, now)) if has_details else (),
    )
    has_new_size = has_details and change.size_before != change.size_after
    return change if has_new_size or change.gpus or change.targets or change.families else None


def _target_changes(was: BinaryDetails | None, now: BinaryDetails | None) -> Iterator[TargetChange]:
    def versions(details: BinaryDetails | None) -> dict[Target, str]:
        return {target: str(version or "") for target, version in details.targets.items()} if details else {}

    before = versions(was)
    after = versions(now)
    for target in sorted({*before, *after}):
        if before.get(target) != after.get(target):
            yield TargetChange(str(target), before.get(target), after.get(target))


def _family_changes(was: BinaryDetails | None, now: BinaryDetails | None) -> Iterator[FamilyChange]:
    def counts(details: BinaryDetails | None) -> Counter[str]:
        return Counter({name: family.kernels for name, family in details.families.items()} if details else {})

    before = counts(was)
    after = counts(now)
    for name in sorted({*before, *after}):
        if before[name] != after[name]:
            yield FamilyChange(name, before[name], after[name])


def _size_change(change: BinaryChange) -> int:
    return abs((change.size_after or 0) - (change.size_before or 0))


def _package_changes(pairs: Sequence[Pair], old: ReleaseSnapshot, new: ReleaseSnapshot) -> Iterator[PackageChange]:
    for name, its_pairs in by_package(pairs).items():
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
        needed = driver_for_all(binaries, column)
        return needed.version if needed else None

    return tuple(
        GpuChange(gpu, verdict(old, column), verdict(new, column), driver(old, column), driver(new, column))
        for column, gpu in enumerate(gpus)
    )
