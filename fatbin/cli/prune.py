"""`fatbin prune`."""

from __future__ import annotations

from typing import Any

import click

from fatbin.api import prune
from fatbin.cli import output
from fatbin.cli.display import Display
from fatbin.cli.flags import jobs_option
from fatbin.cli.rewriting import destination, report, rewrite_options


@click.command("prune", short_help="Drop the code that some GPUs would never use.")
@rewrite_options
@click.option("--keep-ptx", is_flag=True, help="Also keep the PTX that future GPUs would use.")
@click.option(
    "--compress",
    type=click.Choice(["keep", "lz4", "zstd"], case_sensitive=False),
    default="keep",
    help="Pack the kept images again: lz4 suits every driver, and zstd is smaller but needs 550.  [default: keep]",
)
@jobs_option
def command(path: str, out: str | None, dry_run: bool, as_json: bool, **settings: Any) -> None:
    """Copy a bundle, object, library, DLL, program, wheel or folder, keeping only the images that the named GPUs
    would use.

    It exits 1 if a named GPU has no image at all.

    \b
    Example:
      fatbin prune libcurand.so.10 --gpu a100,h100@535 -o small/
      fatbin prune site-packages --gpu h100 -o for-h100
    """
    with Display() as progress:
        result = prune(path, destination(out, dry_run, as_json), progress=progress, **settings)
    for note in progress.notes:
        output.note(note, "note")
    report(path, result, as_json)
