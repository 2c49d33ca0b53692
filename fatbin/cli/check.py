"""`fatbin check`."""

from __future__ import annotations

from typing import Any

import click

from fatbin.api import check_report, gpus_to_check
from fatbin.audit.check_json import report_as_json
from fatbin.audit.policy import find_policy
from fatbin.audit.report import Report
from fatbin.cli import html_report, output, verdicts, verdicts_markdown
from fatbin.cli.display import Display
from fatbin.cli.flags import gpu_options, html_option, json_option, markdown_option, policy_options
from fatbin.errors import NoGpuError
from fatbin.targets.gpu import on_driver, representatives

_MOST_UNREAD_LISTED = 10


@click.command("check", short_help="Say on which GPUs and drivers a binary or package will run.")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path())
@click.option(
    "--package", "packages", multiple=True, metavar="NAME", help="An installed distribution, and what it depends on."
)
@gpu_options
@policy_options
@click.option("--allow", multiple=True, metavar="GLOB", help="Kernels that may be missing, by mangled or plain name.")
@json_option
@markdown_option
@html_option
@click.option("-v", "--verbose", is_flag=True, help="Show every binary and finding, and not one screen of them.")
def command(
    paths: tuple[str, ...],
    packages: tuple[str, ...],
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
    """Give each package and binary a verdict on each GPU: native, jit, unverified, partial or fails. It needs no GPU.

    A path is a binary, a folder, a wheel, a conda or Debian package, a tar or zip file, or a saved container image.
    With no GPU named here or in a policy, it checks this machine's, and if there is none, it reports on every
    generation.

    \b
    Example:
      fatbin check libkernels.so --gpu v100@470,a100,rtx5090
      fatbin check --package torch --gpu h100@570
      fatbin check dist/*.whl --fleet nodes.csv --no-jit --markdown
    """
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    if not paths and not packages:
        raise click.UsageError("Missing argument 'PATH...', or --package NAME.")
    policy = find_policy(config).with_flags(**flags)
    html_report.check_output(html, [*paths, *fleet, *policy.fleet, policy.path])
    only_a_report = False
    with Display() as display:
        try:
            chosen = gpus_to_check(gpus, fleet, driver, policy, display)
        except NoGpuError:
            only_a_report = True
            chosen = on_driver(representatives(), driver or policy.driver)
        report = check_report(paths, packages, chosen, policy, display, detailed=as_json, with_breakdown=bool(html))

    if as_json:
        output.say_json(report_as_json(report))
    else:
        (verdicts_markdown if markdown else verdicts).show(report, verbose)
    for note in (*display.notes, *report.unused_exclusions):
        output.note(output.one_line(note), "note")
    for warning in report.unused_allowances():
        output.note(output.one_line(warning), "warning")
    if html:
        html_report.write_check(html, report, is_test=not only_a_report)
    if report.unread:
        _show_unread(report, verbose)
        raise SystemExit(2)
    if not report.groups:
        output.note("Nothing was judged, so that is no pass. Check what is linked from this code.", "note")
        raise SystemExit(1)
    if only_a_report:
        output.note("This machine has no GPU, so that is a report and not a test. --gpu and --fleet name GPUs.", "note")
        raise SystemExit(1 if report.over_limit or any(group.is_empty for group in report.groups) else 0)
    if not report.ok:
        raise SystemExit(1)


def _show_unread(report: Report, verbose: bool) -> None:
    reasons = list(dict.fromkeys(result.reason for result in report.results if result.unreadable))
    listed = reasons if verbose else reasons[:_MOST_UNREAD_LISTED]
    for reason in listed:
        output.note(output.one_line(reason), "error")
    if len(listed) < len(reasons):
        output.note(f"{len(reasons) - len(listed):,} more files are unread; -v lists them", "error")
    sources = {group.source for group in report.groups}
    if any(path not in sources for path, _ in report.unread):
        output.note("What is unread fails the check. If it has no device code, leave it out with --exclude.", "note")
