"""What the commands `prune` and `retarget` share: their flags, and their report."""

from __future__ import annotations

import click

from fatbin.audit.result import Result
from fatbin.cli import output
from fatbin.cli.flags import dash_is_stdout, gpu_options, json_option, output_option, together
from fatbin.rewrite.rewriter import Change, Rewritten
from fatbin.support.files import STANDARD_OUTPUT

rewrite_options = together(
    click.argument("path", type=click.Path()),
    gpu_options,
    output_option(
        type=click.Path(),
        callback=dash_is_stdout,
        help="The file to write, or a folder for one of the same name; - is standard output.",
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
    else:
        with output.reporting_on(result.output):
            _show(path, result)
    for sentence in result.left or _unserved(result):
        output.note(output.one_line(sentence), "warning")
    if not result.ok:
        raise SystemExit(1)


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
        "ok": result.ok,
    }


def _show(path: str, result: Rewritten) -> None:
    sizes = f"{output.size(result.size_before)} to {output.size(result.size_after)}"
    headline = f"{result.output}: {sizes}" if result.output else f"{path}: {sizes} (dry run)"
    output.say(output.one_line(headline), bold=True)
    rows: list[output.Row] = [
        [
            after.path.removeprefix(f"{path}!"),
            after.gpu.short_name,
            output.verdict(before.verdict),
            output.verdict(after.verdict),
            " ".join(map(str, after.targets)),
        ]
        for before, after in result.changes
    ]
    if rows:
        output.table(["binary", "GPU", "before", "after", "uses"], rows, indent=2)


def _unserved(result: Rewritten) -> list[str]:
    """A sentence for each binary and GPU that still lacks kernels."""
    explaining = [_explaining(change) for change in result.changes if change.after.verdict in ("fails", "partial")]
    return [f"{found.path} on {found.gpu.short_name}: {found.reason} {found.fix}" for found in explaining]


def _explaining(change: Change) -> Result:
    """The result whose reason to give. A verdict that has not changed is explained by what the input held."""
    return change.before if change.before.verdict == change.after.verdict else change.after
