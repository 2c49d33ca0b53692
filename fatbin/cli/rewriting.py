"""What the commands `prune` and `retarget` share: their flags, and their report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import click

from fatbin.audit.result import Result
from fatbin.cli import output
from fatbin.cli.flags import dash_is_stdout, gpu_options, json_option, output_option, together
from fatbin.formats.packages.member import base_name
from fatbin.rewrite.outcome import BinarySize, Change, Rewritten, Stayed
from fatbin.support.files import STANDARD_OUTPUT
from fatbin.support.text import counted, first_few
from fatbin.targets.advice import Remedy

_MOST_ROWS = 24
_MOST_WARNINGS = 12
_FILES_FOR_EACH_CAUSE = 3
_LONGEST_NAME = 50

rewrite_options = together(
    click.argument("path", type=click.Path()),
    gpu_options,
    output_option(
        type=click.Path(),
        callback=dash_is_stdout,
        help="The file or folder to write. A file may go into a folder, or to standard output as -.",
    ),
    click.option("--dry-run", is_flag=True, help="Show the sizes before and after, and write nothing."),
    json_option,
)


def destination(out: str | None, dry_run: bool, as_json: bool) -> str | None:
    if dry_run:
        return None
    if not out:
        raise click.UsageError("give -o OUT, or --dry-run; the input is never changed")
    if as_json and out == STANDARD_OUTPUT:
        raise click.UsageError("--json and -o - cannot share standard output; give the output a name")
    return out


def report(path: str, result: Rewritten, as_json: bool) -> None:
    if as_json:
        output.say_json(_as_json(path, result))
        _warn(result)
    else:
        with output.reporting_on(result.output):
            _show_binaries(path, result)
            _warn(result)
            _show_stayed(path, result.stayed)
            _show_total(path, result)
    if not result.ok:
        raise SystemExit(1)


def _warn(result: Rewritten) -> None:
    """Name the binaries that lack kernels, unless what was left undone says why; and then that."""
    is_explained = bool(result.left) and not result.ok
    undone = result.left if is_explained else (*_unserved(result), *result.left)
    _print_warnings(result.warnings)
    _print_warnings(undone)


def _print_warnings(sentences: Sequence[str]) -> None:
    for sentence in sentences[:_MOST_WARNINGS]:
        output.note(output.one_line(sentence), "warning")
    if rest := sentences[_MOST_WARNINGS:]:
        output.note(f"and {len(rest):,} more; --json lists them all", "warning")


def _as_json(path: str, result: Rewritten) -> dict[str, object]:
    changes = [
        {
            **output.subject_keys(change.after),
            "before": change.before.verdict,
            "after": change.after.verdict,
            "reason": _explaining(change).reason,
        }
        for change in result.changes
    ]
    return {
        "path": path,
        "output": result.output,
        "size_before": result.size_before,
        "size_after": result.size_after,
        "changes": changes,
        "left": result.left,
        "warnings": result.warnings,
        "ok": result.ok,
        "binaries": [binary._asdict() for binary in result.binaries],
        "stayed": [{**stayed._asdict(), "reason": stayed.reason} for stayed in result.stayed],
    }


def _show_binaries(path: str, result: Rewritten) -> None:
    """Those whose size changed most come first. Of many, those that are as they were are only counted."""
    changes: dict[str, list[Change]] = defaultdict(list)
    for change in _judged(result):
        changes[change.after.path].append(change)

    def has_changed(binary: BinarySize) -> bool:
        has_other_verdict = any(before.verdict != after.verdict for before, after in changes[binary.path])
        return has_other_verdict or binary.size_after != binary.size_before

    binaries = sorted(result.binaries, key=lambda binary: abs(binary.size_after - binary.size_before), reverse=True)
    if len(binaries) > _MOST_ROWS:
        binaries = list(filter(has_changed, binaries))
    rows: list[output.Row] = []
    shown = 0
    while shown < len(binaries) and len(rows) < _MOST_ROWS:
        rows += _rows(path, binaries[shown], changes[binaries[shown].path])
        shown += 1
    if rows:
        output.table(["binary", ">was", ">is", "GPU", "before", "after", "uses"], rows)
    if rest := len(result.binaries) - shown:
        output.say(f"{counted(rest, 'binary is', 'binaries are')} not shown; --json lists them all.")


def _rows(path: str, binary: BinarySize, changes: Sequence[Change]) -> list[output.Row]:
    """One for each GPU."""
    name = binary.path.removeprefix(path).lstrip("!/") or base_name(path)
    first_cells = [
        output.cut_start(name, output.screen_width() // 2),
        output.size(binary.size_before),
        output.size(binary.size_after),
    ]
    rows: list[output.Row] = []
    for before, after in changes:
        verdicts = [output.verdict(before.verdict), output.verdict(after.verdict)]
        rows.append([*first_cells, after.gpu.short_name, *verdicts, " ".join(map(str, after.targets))])
        first_cells = ["", "", ""]
    return rows or [[*first_cells, "", "", "", ""]]


def _show_stayed(path: str, stayed: Sequence[Stayed]) -> None:
    by_cause: dict[str, list[Stayed]] = defaultdict(list)
    for item in stayed:
        by_cause[item.cause].append(item)
    if by_cause:
        output.say()
        output.say("What stayed:", bold=True)
    for items in sorted(by_cause.values(), key=_total_size, reverse=True):
        sentence = f"{output.size(_total_size(items))} {items[0].reason}"
        if items[0].path != path:
            largest = [
                f"{output.cut_start(base_name(item.path), _LONGEST_NAME)} ({output.size(item.size)})"
                for item in items[:_FILES_FOR_EACH_CAUSE]
            ]
            sentence += f": {first_few(largest, len(items))}"
        for line in output.wrap(f"{sentence}.", indent=2):
            output.say(line)


def _total_size(stayed: Sequence[Stayed]) -> int:
    return sum(item.size for item in stayed)


def _show_total(path: str, result: Rewritten) -> None:
    total = output.size_change(result.size_before, result.size_after)
    output.say()
    output.say(
        output.one_line(f"{result.output}: {total}" if result.output else f"{path}: {total} (dry run)"), bold=True
    )


def _unserved(result: Rewritten) -> list[str]:
    """A sentence for each binary and GPU that still lacks kernels, or one for them all if they are many."""
    explaining = [_explaining(change) for change in _judged(result) if change.after.verdict in ("fails", "partial")]
    if len(explaining) > _MOST_WARNINGS:
        binaries = counted(len({found.path for found in explaining}), "binary", "binaries")
        return [f"Kernels are missing on a named GPU in {binaries}; `fatbin check` says which are only variants"]
    return [f"{found.path} on {found.gpu.short_name}: {found.reason} {found.fix}" for found in explaining]


def _judged(result: Rewritten) -> list[Change]:
    """Input to a linker has no verdict in `check`, so none is shown here, unless the rewrite has fallen short."""

    def is_for_linker(found: Result) -> bool:
        return found.advice is not None and found.advice.remedy is Remedy.LINK

    return [change for change in result.changes if not (result.ok and is_for_linker(change.after))]


def _explaining(change: Change) -> Result:
    """The result whose reason to give.

    A verdict that has not changed is explained by what the input held, but a driver by what the output needs.
    """
    is_unchanged = change.before.verdict == change.after.verdict
    return change.before if is_unchanged and not change.after.driver_too_old else change.after
