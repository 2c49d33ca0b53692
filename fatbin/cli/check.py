"""`fatbin check`."""

from __future__ import annotations

import click

from fatbin.api import check_report, gpus_to_check
from fatbin.audit.report import Report
from fatbin.audit.result import Result
from fatbin.audit.verdict import Rules
from fatbin.cli import output, verdicts, verdicts_markdown
from fatbin.cli.display import Display
from fatbin.cli.flags import gpu_options, json_option
from fatbin.errors import NoGpuError
from fatbin.formats.exclusions import Exclusions
from fatbin.targets.gpu import on_driver, representatives
from fatbin.targets.ranking import Loader

_MOST_UNREAD_LISTED = 10


@click.command("check", short_help="Say on which GPUs and drivers a binary or package will run.")
@click.argument("paths", nargs=-1, metavar="[PATH]...", type=click.Path())
@click.option(
    "--package", "packages", multiple=True, metavar="NAME", help="An installed distribution, and what it depends on."
)
@gpu_options
@click.option("--no-jit", is_flag=True, help="Fail where a kernel would have to be compiled from PTX.")
@click.option("--strict", is_flag=True, help="Count variants, the kernels kept for other GPUs, as missing.")
@click.option("--allow", multiple=True, metavar="GLOB", help="Kernels that may be missing, by mangled or plain name.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Files, folders and members of archives to leave out.")
@click.option(
    "--loader",
    type=click.Choice(["driver", "dispatch"]),
    default="driver",
    help="dispatch counts our own fallbacks and decompression.  [default: driver]",
)
@json_option
@click.option("--markdown", is_flag=True, help="Print Markdown, for a CI summary.")
@click.option("-v", "--verbose", is_flag=True, help="Show every binary and finding, and not one screen of them.")
def command(
    paths: tuple[str, ...],
    packages: tuple[str, ...],
    gpus: tuple[str, ...],
    fleet: tuple[str, ...],
    driver: str | None,
    no_jit: bool,
    strict: bool,
    allow: tuple[str, ...],
    exclude: tuple[str, ...],
    loader: Loader,
    as_json: bool,
    markdown: bool,
    verbose: bool,
) -> None:
    """Give each package and binary a verdict on each GPU: native, jit, unverified, partial or fails. It needs no GPU.

    A path is a binary, a folder, a wheel, a conda or Debian package, a tar or zip file, or a saved container image.
    With no GPU named it checks this machine's, and if there is none, it reports on every generation.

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
    exclusions = Exclusions(exclude)
    only_a_report = False
    with Display() as display:
        try:
            chosen = gpus_to_check(gpus, fleet, driver, display)
        except NoGpuError:
            only_a_report = True
            chosen = on_driver(representatives(), driver)
        report = check_report(paths, packages, chosen, Rules(loader, strict, not no_jit, allow), exclusions, display)

    if as_json:
        output.say_json(_as_json(report))
    else:
        (verdicts_markdown if markdown else verdicts).show(report, len(exclusions.excluded), verbose)
    for note in display.notes:
        output.note(output.one_line(note), "note")
    if report.unread:
        _show_unread(report, verbose)
        raise SystemExit(2)
    if not report.groups:
        output.note("Nothing was judged, so that is no pass. Check what is linked from this code.", "note")
        raise SystemExit(1)
    if only_a_report:
        output.note("This machine has no GPU, so that is a report and not a test. --gpu and --fleet name GPUs.", "note")
        raise SystemExit(1 if any(group.is_empty for group in report.groups) else 0)
    if not all(map(report.passes, report.results)):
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


def _as_json(report: Report) -> dict[str, object]:
    packages = [
        {
            "name": group.package.name,
            "version": group.package.version,
            "path": group.package.location,
            **output.gpu_keys(gpu),
            "driver_assumed": gpu.driver_assumed,
            "verdict": group.verdict(column),
            "needs_driver": needs.version if needs else None,
        }
        for group in report.groups
        if group.package
        for column, (gpu, needs) in enumerate(zip(report.gpus, group.needs_driver, strict=True))
    ]
    return {
        "results": list(map(_result_as_json, report.results)),
        "packages": packages,
        "unread": [note._asdict() for note in report.unread],
        "not_judged": [note._asdict() for note in report.not_judged],
    }


def _result_as_json(result: Result) -> dict[str, object]:
    return {
        **output.subject_keys(result),
        "driver_assumed": result.gpu.driver_assumed,
        "verdict": result.verdict,
        "error": result.error,
        "targets": list(map(str, result.targets)),
        "missing_kernels": list(result.missing_kernels),
        "variant_kernels": result.variant_kernels,
        "reason": result.reason,
        "fix": result.fix,
        "warning": result.warning,
        "unreadable": result.unreadable,
    }
