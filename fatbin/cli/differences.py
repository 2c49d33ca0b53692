"""A diff in words, folded for people. The terminal, Markdown and HTML all show these sections."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from fatbin.audit.difference import BinaryChange, Diff, FamilyChange, GpuChange, Regression, TargetChange
from fatbin.audit.releases import Compared
from fatbin.audit.result import VERDICTS
from fatbin.cli import output
from fatbin.cli.findings import over_limit_sentence
from fatbin.formats.packages.member import base_name
from fatbin.support.text import first_few
from fatbin.targets.gpu import Gpu

_LISTED_GPUS = 4
_LISTED_FAMILIES = 2
_MOST_FAMILIES = 200
_LONGEST_FAMILY = 48


class ReportItem(NamedTuple):
    """A line, with the sentences under it. The cells of the page have them too."""

    heading: str
    details: Sequence[str] = ()


class DiffSection(NamedTuple):
    title: str
    items: Sequence[ReportItem]
    #: How many items were left out.
    more: int = 0


def headline(diff: Diff) -> str:
    if len(diff.packages) == 1 and diff.packages[0].version_before and diff.packages[0].version_after:
        (package,) = diff.packages
        subject = f"{package.name} {package.version_before} to {package.version_after}"
    else:
        subject = f"{diff.old} to {diff.new}"
    if worse_on := {regression.gpu for regression in diff.regressions}:
        return f"{subject}: worse on {_few_gpus([gpu for gpu in diff.gpus if gpu in worse_on])}"
    if diff.outgrew_limit:
        return f"{subject}: too large"
    but = ", but for what the policy allows" if diff.allowed else ""
    return f"{subject}: nothing is worse on {_few_gpus(diff.gpus)}{but}"


def sections(compared: Compared, *, brief: bool) -> list[DiffSection]:
    """If `brief`, each is cut short, so that together they take about one screen."""
    diff = compared.diff
    found = [
        _section("Worse", _regression_items(diff.regressions, compared.names, brief), brief, most=4),
        _section("Allowed by the policy", _regression_items(diff.allowed, compared.names, brief), brief, most=2),
        _section("Better", _gpu_items(diff.binaries, _improvement), brief, most=3),
        _section("Oldest drivers", _gpu_items(diff.binaries, _driver_change), brief, most=3),
        _section("Size", list(_size_items(compared)), brief, most=3),
        _section("Binaries", [_binary_item(binary, brief) for binary in diff.binaries], brief, most=4),
    ]
    return [section for section in found if section.items]


def _section(title: str, items: Sequence[ReportItem], brief: bool, most: int) -> DiffSection:
    return DiffSection(title, items[:most], len(items[most:])) if brief else DiffSection(title, items)


def what_happened(regression: Regression) -> str:
    """A few words to follow the binary's name."""
    if regression.before is None and regression.cause == "added":
        return f"new, and {regression.after}"
    if regression.after is None:
        return f"{regression.before}, and now gone"
    if regression.cause == "verdict":
        return f"{regression.before} to {regression.after}"
    if regression.cause == "driver":
        return "needs a newer driver"
    return f"still {regression.after}, but serves less"


def _few_gpus(gpus: Sequence[Gpu]) -> str:
    """A driver is given only where it was named."""
    names = [gpu.short_name if gpu.driver_assumed else gpu.with_driver for gpu in gpus[:_LISTED_GPUS]]
    return first_few(names, len(gpus))


def _regression_items(regressions: Sequence[Regression], names: dict[str, str], brief: bool) -> list[ReportItem]:
    """GPUs that have the same to say go together. If `brief`, the first stands for those whose words differ."""
    alike: dict[Hashable, list[Regression]] = defaultdict(list)
    for regression in regressions:
        words = None if brief else regression.reason
        alike[regression.path, regression.cause, what_happened(regression), regression.allowed, words].append(
            regression
        )
    items = []
    for first, *others in alike.values():
        gpus = [first.gpu, *(other.gpu for other in others)]
        heading = f"{names[first.path]} on {_few_gpus(gpus) if brief else _all_gpus(gpus)}: {what_happened(first)}"
        reason = first.reason
        if any(other.reason != reason for other in others):
            reason = f"On {first.gpu.short_name}: {reason}"
        details = [first.allowed] if first.allowed else [reason, first.fix]
        items.append(ReportItem(heading, list(filter(None, details))))
    return items


def _all_gpus(gpus: Sequence[Gpu]) -> str:
    return ", ".join(_few_gpus([gpu]) for gpu in gpus)


def _gpu_items(binaries: Sequence[BinaryChange], describe: Callable[[GpuChange], str]) -> list[ReportItem]:
    """One for each thing that `describe` says of some binaries, on one set of GPUs."""
    alike: dict[tuple[str, tuple[Gpu, ...]], list[str]] = defaultdict(list)
    for binary in binaries:
        gpus_by_words: dict[str, list[Gpu]] = defaultdict(list)
        for change in binary.gpus:
            if words := describe(change):
                gpus_by_words[words].append(change.gpu)
        for words, gpus in gpus_by_words.items():
            alike[words, tuple(gpus)].append(base_name(binary.name))
    return [
        ReportItem(f"{first_few(names[:2], len(names))} on {_few_gpus(gpus)}: {words}")
        for (words, gpus), names in alike.items()
    ]


def _improvement(change: GpuChange) -> str:
    if change.before and change.after and VERDICTS.index(change.after) < VERDICTS.index(change.before):
        return f"{change.before} to {change.after}"
    return ""


def _driver_change(change: GpuChange) -> str:
    """A binary that has lost kernels may need less of the driver for the rest, which is no news."""
    if not change.driver_before or not change.driver_after or change.driver_before == change.driver_after:
        return ""
    became_partial = change.after == "partial" and change.before != "partial"
    return "" if became_partial else f"{change.driver_before} to {change.driver_after}"


def _size_items(compared: Compared) -> Iterator[ReportItem]:
    diff = compared.diff
    if diff.size_before is None:
        yield ReportItem(
            f"{output.size(diff.size_after)}. The saved check has only verdicts, so nothing else is compared."
        )
    else:
        yield ReportItem(output.size_change(diff.size_before, diff.size_after))
    for excess in compared.report.over_limit:
        sentence = over_limit_sentence(excess)
        yield ReportItem(
            sentence if excess in compared.outgrown else f"{sentence} It has not grown, so that is no worse."
        )


def _binary_item(binary: BinaryChange, brief: bool) -> ReportItem:
    before = binary.size_before
    after = binary.size_after
    if binary.old_path is None:
        what = "new" if after is None else f"new, {output.size(after)}"
    elif binary.new_path is None:
        what = "gone" if before is None else f"gone, {output.size(before)}"
    else:
        what = "changed" if before is None or after is None else output.size_change(before, after)
    if binary.old_path and binary.new_path and base_name(binary.old_path) != base_name(binary.new_path):
        what += f"; it was {base_name(binary.old_path)}"
    details = [
        _listing("Targets", _target_clauses(binary.targets)),
        _listing("Kernel families", _family_clauses(binary.families, brief)),
    ]
    return ReportItem(f"{binary.name}: {what}", list(filter(None, details)))


def _listing(title: str, clauses: Iterator[str]) -> str:
    listed = "; ".join(clauses)
    return f"{title}: {listed}" if listed else ""


def _target_clauses(targets: Sequence[TargetChange]) -> Iterator[str]:
    if lost := [change.target for change in targets if change.after is None]:
        yield f"lost {', '.join(lost)}"
    if gained := [change.target for change in targets if change.before is None]:
        yield f"gained {', '.join(gained)}"
    by_versions: dict[str, list[str]] = defaultdict(list)
    for target, before, after in targets:
        if before and after:
            kind = "PTX ISA" if target.startswith("compute") else "CUDA"
            by_versions[f"{kind} {before} to {after}"].append(target)
    for versions, names in by_versions.items():
        yield f"{versions} for {', '.join(names)}"


def _family_clauses(families: Sequence[FamilyChange], brief: bool) -> Iterator[str]:
    """Those that gained or lost the most kernels come first."""
    ordered = sorted(families, key=lambda family: abs(family.after - family.before), reverse=True)
    most = _LISTED_FAMILIES if brief else _MOST_FAMILIES

    def name(family: FamilyChange) -> str:
        return output.cut_start(family.name, _LONGEST_FAMILY) if brief else family.name

    if lost := [name(family) for family in ordered if not family.after]:
        yield f"lost {first_few(lost[:most], len(lost))}"
    if gained := [name(family) for family in ordered if not family.before]:
        yield f"gained {first_few(gained[:most], len(gained))}"
    if recounted := [
        f"{name(one)} from {one.before:,} to {one.after:,}" for one in ordered if one.before and one.after
    ]:
        yield f"kernels of {first_few(recounted[:most], len(recounted))}"
