"""`fatbin doctor`."""

from __future__ import annotations

import click

from dispatch.doctor import diagnose
from fatbin.cli import output
from fatbin.cli.flags import json_option

_COLOURS = {"ok": "green", "warning": "yellow", "fault": "red"}


@click.command("doctor", short_help="Examine this machine's driver, GPUs and tools.")
@json_option
def command(as_json: bool) -> None:
    """Report the driver, devices, JIT, toolchain and caches, with the fix for each fault. A fault exits 1.

    \b
    Example:
      fatbin doctor
    """
    findings = diagnose()
    if as_json:
        output.say_json({"findings": [finding._asdict() for finding in findings]})
    else:
        rows: list[output.Row] = [
            [finding.topic, output.Cell(finding.state, _COLOURS[finding.state]), finding.text] for finding in findings
        ]
        output.table(["topic", "state", "finding"], rows)
    if any(finding.state == "fault" for finding in findings):
        raise SystemExit(1)
