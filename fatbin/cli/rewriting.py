"""What the commands `prune` and `retarget` share: their flags, and their report."""

from __future__ import annotations

import click

from fatbin.audit.verdict import Result
from fatbin.cli import output
from fatbin.cli.flags import gpu_options, json_option, together
from fatbin.rewrite.rewriter import Rewritten

rewrite_options = together(
    click.argument("path", type=click.Path()),
    gpu_options,
    click.option(
        "-o", "--output", "out", type=click.Path(), help="The file to write, or a folder for one of the same name."
    ),
    click.option("--dry-run", is_flag=True, help="Show the sizes before and after, and write nothing."),
    json_option,
)


def destination(out: str | None, dry_run: bool) -> str | None:
    if not out and not dry_run:
        raise click.UsageError("give -o OUT, or --dry-run; the input is never changed")
    return None if dry_run else out


def _telling(old: Result, new: Result) -> Result:
    """A GPU that fared no better before is explained by what the input held."""
    return old if old.verdict == new.verdict else new


def report(path: str, result: Rewritten, as_json: bool) -> None:
    if as_json:
        changes = [
            {**output.whose(new), "before": old.verdict, "after": new.verdict, "reason": _telling(old, new).reason}
            for old, new in result.changes
        ]
        sizes = {"size_before": result.size_before, "size_after": result.size_after}
        output.say_json(
            {"path": path, "output": result.output, **sizes, "changes": changes, "left": result.left, "ok": result.ok}
        )
    else:
        sizes_said = f"{output.size(result.size_before)} to {output.size(result.size_after)}"
        output.say(
            f"{output.one_line(result.output or path)}: {sizes_said}{' (dry run)' * (not result.output)}", bold=True
        )
        rows: list[list[str | output.Cell]] = [
            [
                new.path.removeprefix(f"{path}!"),
                new.gpu.short_name,
                output.verdict(old.verdict),
                output.verdict(new.verdict),
                " ".join(map(str, new.targets)),
            ]
            for old, new in result.changes
        ]
        if rows:
            output.table(["binary", "GPU", "before", "after", "uses"], rows, indent=2)
    for sentence in result.left:
        output.note(output.one_line(sentence), "warning")
    for old, new in result.changes if not result.left else ():
        if new.verdict in ("fails", "partial"):
            why = _telling(old, new)
            output.note(output.one_line(f"{new.path} on {new.gpu.short_name}: {why.reason} {why.fix}"), "warning")
    if not result.ok:
        raise SystemExit(1)
