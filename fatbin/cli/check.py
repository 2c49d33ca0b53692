"""`fatbin check`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import click

from fatbin.api import local_gpus, named_gpus
from fatbin.audit.verdict import Result, check_paths
from fatbin.cli import output
from fatbin.cli.flags import gpu_options, json_option
from fatbin.formats.device.demangle import plain_name
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, representatives
from fatbin.targets.ranking import Loader

_MARKS = {"native": "✅", "jit": "🕒", "unverified": "❔", "partial": "⚠️", "fails": "❌"}
_LISTED_KERNELS = 3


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
    chosen = named_gpus(gpus, fleet, driver)
    only_a_report = False
    if not chosen:
        chosen = local_gpus()
        only_a_report = not chosen
        chosen = [gpu._replace(driver=Driver.parse(driver)) if driver else gpu for gpu in chosen or representatives()]
    results = check_paths(paths, chosen, loader)
    if as_json:
        output.say_json({"results": [_as_json(result) for result in results]})
    else:
        (_show_markdown if markdown else _show)(results, chosen)
    for reason in dict.fromkeys(result.reason for result in results if result.unreadable):
        output.note(output.one_line(reason), "error")
    if any(result.unreadable for result in results):
        raise SystemExit(2)
    if only_a_report:
        output.note("This machine has no GPU, so that is a report and not a test. --gpu and --fleet name GPUs.", "note")
        results = [result for result in results if result.verdict == "fails" and not result.missing_kernels]
    if not all(result.passes(jit=not no_jit, allow=allow) for result in results):
        raise SystemExit(1)


def _as_json(result: Result) -> dict[str, object]:
    return {
        **output.whose(result),
        "verdict": result.verdict,
        "error": result.error,
        "targets": list(map(str, result.targets)),
        "missing_kernels": list(result.missing_kernels),
        "reason": result.reason,
        "fix": result.fix,
        "unreadable": result.unreadable,
    }


def _name(gpu: Gpu) -> str:
    return f"{gpu.short_name}@{gpu.driver.version}"


def _by_binary(results: Sequence[Result], gpus: Sequence[Gpu]) -> list[Sequence[Result]]:
    return [results[start : start + len(gpus)] for start in range(0, len(results), len(gpus))]


def _findings(row: Sequence[Result]) -> list[tuple[str, Result]]:
    """The cells that are not native, with the GPUs that share a reason and a fix named together."""
    alike: dict[object, list[Result]] = {}
    for result in row:
        if result.verdict != "native" and not result.unreadable:
            alike.setdefault((result.verdict, result.reason, _general(result)), []).append(result)
    findings = []
    for same in alike.values():
        targets = ",".join(dict.fromkeys(str(result.gpu.target) for result in same))
        capabilities = ",".join(dict.fromkeys(str(result.gpu.capability) for result in same))
        fix = _general(same[0]).replace("<target>", targets).replace("<capability>", capabilities)
        findings.append((", ".join(_name(result.gpu) for result in same), replace(same[0], fix=fix)))
    return findings


def _general(result: Result) -> str:
    fix = re.sub(rf"{result.gpu.target}\b", "<target>", result.fix)
    return fix.replace(f"--gpu {result.gpu.capability}", "--gpu <capability>")


def _missing(result: Result) -> str:
    names = dict.fromkeys(plain_name(name)[:100] for name in result.missing_kernels[:_LISTED_KERNELS])
    more = len(result.missing_kernels) - _LISTED_KERNELS
    return ", ".join(names) + f" and {more:,} more" * (more > 0)


def _verdict(result: Result) -> str:
    return result.verdict + (f" ({result.error})" if result.error else "")


def _show(results: Sequence[Result], gpus: Sequence[Gpu]) -> None:
    rows = _by_binary(results, gpus)
    cells = [[output.verdict(result.verdict) for result in row] for row in rows]
    names = [row[0].path for row in rows]
    if len(rows) == 1:  # There is room to say which images are used.
        output.say(output.one_line(names[0]), bold=True)
        lines: list[list[str | output.Cell]] = [
            [gpu.short_name, str(gpu.capability), gpu.driver.version, cell, ", ".join(map(str, result.targets))]
            for gpu, cell, result in zip(gpus, cells[0], rows[0], strict=True)
        ]
        output.table(["GPU", ">capability", "driver", "verdict", "through"], lines, indent=2)
    else:
        for start in range(0, len(gpus), 8):
            shown = slice(start, start + 8)
            matrix: list[list[output.Cell]] = [
                [output.Cell(name), *line[shown]] for name, line in zip(names, cells, strict=True)
            ]
            output.table(["", *map(_name, gpus[shown])], matrix)
    for row in rows:
        for where, result in _findings(row):
            output.say()
            output.say(
                output.one_line(f"{f'{result.path} on ' * (len(rows) > 1)}{where}: {_verdict(result)}"), bold=True
            )
            missing = [f"Missing: {_missing(result)}"] * (result.verdict == "partial")
            for line in (result.reason, *missing, result.fix):
                output.say(f"  {output.one_line(line)}")


def _escape(text: str) -> str:
    """Entities, and not backslashes: they also keep a name from becoming a link or a mention."""
    return re.sub(
        r"[\\`*\[\]<>|&#!~@$]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=\S)|(?<=www)\.",
        lambda m: f"&#{ord(m[0])};",
        output.one_line(text),
    )


def _show_markdown(results: Sequence[Result], gpus: Sequence[Gpu]) -> None:
    rows = _by_binary(results, gpus)
    lines = ["| Binary | " + " | ".join(_escape(f"{gpu.short_name} ({gpu.driver.version})") for gpu in gpus) + " |"]
    lines.append("|---" * (len(gpus) + 1) + "|")
    for row in rows:
        lines.append(
            f"| {_escape(row[0].path)} | " + " | ".join(f"{_MARKS[r.verdict]} {r.verdict}" for r in row) + " |"
        )
    lines.append("")
    for row in rows:
        for where, result in _findings(row) or [("any GPU", row[0])] * row[0].unreadable:
            missing = f" Missing: {_missing(result)}." * (result.verdict == "partial")
            details = _escape(f"{result.reason}{missing} {result.fix}")
            lines.append(f"- **{_escape(result.path)} on {_escape(where)}: {_verdict(result)}.** {details}")
    output.say("\n".join(lines).rstrip())
