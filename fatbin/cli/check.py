"""`fatbin check`."""

from __future__ import annotations

import click

from fatbin.api import check
from fatbin.audit.result import Result
from fatbin.cli import output, verdicts
from fatbin.cli.flags import gpu_options, json_option
from fatbin.errors import NoGpuError
from fatbin.targets.advice import Remedy
from fatbin.targets.gpu import on_driver, representatives
from fatbin.targets.ranking import Loader


@click.command("check", short_help="Say on which GPUs and drivers a binary will run.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path())
@gpu_options
@click.option("--no-jit", is_flag=True, help="Fail where a kernel would have to be compiled from PTX.")
@click.option("--allow", multiple=True, metavar="GLOB", help="Kernels that may be missing, by mangled or plain name.")
@click.option(
    "--loader",
    type=click.Choice(["driver", "dispatch"]),
    default="driver",
    help="dispatch counts our own fallbacks and decompression.  [default: driver]",
)
@json_option
@click.option("--markdown", is_flag=True, help="Print Markdown, for a CI summary.")
def command(
    paths: tuple[str, ...],
    gpus: tuple[str, ...],
    fleet: tuple[str, ...],
    driver: str | None,
    no_jit: bool,
    allow: tuple[str, ...],
    loader: Loader,
    as_json: bool,
    markdown: bool,
) -> None:
    """Give each binary a verdict on each GPU: native, jit, unverified, partial or fails. It needs no GPU.

    With no GPU named it checks this machine's, and if there is none, it reports on every generation.

    \b
    Example:
      fatbin check libkernels.so --gpu v100@470,a100,rtx5090
      fatbin check dist/*.whl --fleet nodes.csv --no-jit --markdown
    """
    if as_json and markdown:
        raise click.UsageError("Choose one of --json and --markdown.")
    only_a_report = False
    try:
        results = check(paths, gpus, fleet=fleet, driver=driver, loader=loader)
    except NoGpuError:
        only_a_report = True
        results = check(paths, on_driver(representatives(), driver), loader=loader)

    if as_json:
        output.say_json({"results": [_as_json(result) for result in results]})
    elif markdown:
        verdicts.show_markdown(results)
    else:
        verdicts.show(results)

    for reason in dict.fromkeys(result.reason for result in results if result.unreadable):
        output.note(output.one_line(reason), "error")
    if any(result.unreadable for result in results):
        raise SystemExit(2)
    if only_a_report:
        output.note("This machine has no GPU, so that is a report and not a test. --gpu and --fleet name GPUs.", "note")
        results = list(filter(_has_no_kernel, results))
    if not all(result.passes(jit=not no_jit, allow=allow) for result in results):
        raise SystemExit(1)


def _has_no_kernel(result: Result) -> bool:
    """Such a file is wrong whatever the GPU, so it fails even a report."""
    return result.advice is not None and result.advice.remedy is Remedy.FIND_KERNELS


def _as_json(result: Result) -> dict[str, object]:
    return {
        **output.subject_keys(result),
        "verdict": result.verdict,
        "error": result.error,
        "targets": list(map(str, result.targets)),
        "missing_kernels": list(result.missing_kernels),
        "reason": result.reason,
        "fix": result.fix,
        "unreadable": result.unreadable,
    }
