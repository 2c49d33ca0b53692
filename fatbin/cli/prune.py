"""`fatbin prune`."""

from __future__ import annotations

from typing import Any

import click

from fatbin.api import prune
from fatbin.cli.rewriting import destination, report, rewrite_options


@click.command("prune", short_help="Drop the code that some GPUs would never use.")
@rewrite_options
@click.option("--keep-ptx", is_flag=True, help="Also keep the PTX that future GPUs would use.")
def command(path: str, out: str | None, dry_run: bool, as_json: bool, **settings: Any) -> None:
    """Copy a bundle, object, library, program or wheel, keeping only the images that the named GPUs would use.

    It exits 1 if a named GPU has no image at all.

    \b
    Example:
      fatbin prune libcurand.so.10 --gpu a100,h100@535 -o small/
    """
    result = prune(path, destination(out, dry_run, as_json), **settings)
    report(path, result, as_json)
