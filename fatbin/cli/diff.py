"""`fatbin diff`."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

import click

from fatbin.api import compare
from fatbin.audit.policy import find_policy
from fatbin.cli import differences, html_report, output
from fatbin.cli.display import Display
from fatbin.cli.flags import gpu_options, html_option, json_option, markdown_option, policy_options
from fatbin.cli.markdown import escape
from fatbin.targets.gpu import Gpu


@click.command("diff", short_help="Say what a release has lost or gained since the last.")
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@gpu_options
@policy_options
@json_option
@markdown_option
@html_option
@click.option("-v", "--verbose", is_flag=True, help="Show every change, and not one screen of them.")
def command(
    old: str,
    new: str,
    gpus: tuple[str, ...],
    fleet: tuple[str, ...],
    driver: str | None,
    config: str | None,
    as_json: bool,
    markdown: bool,
    html: str | None,
    verbose: bool,
    **flags: Any,
) -> None:
    """Compare two releases: their verdicts, oldest drivers, targets, kernel families and sizes. It needs no GPU.

    Each is anything that check reads, and OLD may be the saved output of check --json. It exits 1 if something got
    worse for a named GPU, or with none named, for any generation.

    \b
    Example:
      fatbin diff old/vllm-0.34.0-*.whl dist/vllm-0.35.0-*.whl --gpu h100@580
      fatbin diff last-release.json dist/ --markdown
    """
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    policy = find_policy(config).with_flags(**flags)
    html_report.check_output(html, [old, new, *fleet, *policy.fleet, policy.path])
    with Display() as display:
        compared = compare(old, new, gpus, fleet, driver, policy, display, with_breakdown=bool(html))
    diff = compared.diff

    if as_json:
        output.say_json({"ok": diff.ok, **{field.name: _as_json(getattr(diff, field.name)) for field in fields(diff)}})
    else:
        show = _show_markdown if markdown else _show_text
        show(differences.headline(diff), differences.sections(compared, brief=not verbose))
    for note in (*display.notes, *compared.report.unused_exclusions):
        output.note(output.one_line(note), "note")
    for warning in compared.warnings:
        output.note(output.one_line(warning), "warning")
    if html:
        html_report.write_diff(html, compared)
    if not diff.ok:
        raise SystemExit(1)


def _as_json(value: Any) -> object:
    """A record's fields become its keys, and its `gpu` the three keys that name one everywhere else."""
    if isinstance(value, Gpu):
        return value.json_keys()
    if hasattr(value, "_asdict"):
        keys = {name: _as_json(item) for name, item in value._asdict().items()}
        return {**keys, **value.gpu.json_keys()} if "gpu" in keys else keys
    return list(map(_as_json, value)) if isinstance(value, tuple) else value


def _show_text(headline: str, sections: list[differences.DiffSection]) -> None:
    for line in output.wrap(headline):
        output.say(line, bold=True)
    for section in sections:
        output.say()
        output.say(f"{section.title}:", bold=True)
        for item in section.items:
            output.say("\n".join(output.wrap(item.heading, indent=2)))
            for detail in item.details:
                output.say("\n".join(output.wrap(detail, indent=4)))
        if section.more:
            output.say(f"  And {section.more:,} more; -v shows all.")


def _show_markdown(headline: str, sections: list[differences.DiffSection]) -> None:
    lines = [f"**{escape(headline)}**"]
    for section in sections:
        lines += ["", f"#### {section.title}", ""]
        for item in section.items:
            lines.append(f"- {escape(item.heading)}")
            lines += [f"  - {escape(detail)}" for detail in item.details]
        if section.more:
            lines.append(f"- And {section.more:,} more")
    output.say("\n".join(lines))
