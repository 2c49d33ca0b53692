"""`fatbin retarget`."""

from __future__ import annotations

from typing import Any

import click

from fatbin.api import retarget
from fatbin.cli.display import Display
from fatbin.cli.flags import tool_options
from fatbin.cli.rewriting import destination, report, rewrite_options


@click.command("retarget", short_help="Add cubins for some GPUs, from a binary's own PTX.")
@rewrite_options
@click.option(
    "--lower-target",
    is_flag=True,
    help="Where all the PTX is for newer GPUs, relabel the nearest and assemble that. It keeps their branches.",
)
@tool_options
def command(path: str, out: str | None, dry_run: bool, as_json: bool, verbose: bool, **settings: Any) -> None:
    """Copy a bundle, object, library, program, wheel or folder, with its PTX assembled for the named GPUs, so that
    they need no JIT.

    What cannot be served natively is named, and the exit status is then 1.

    \b
    Example:
      fatbin retarget libold.so --gpu h100,rtx5090 -o native/
    """
    with Display(verbose) as progress:
        result = retarget(path, destination(out, dry_run, as_json), progress=progress, **settings)
    report(path, result, as_json)
