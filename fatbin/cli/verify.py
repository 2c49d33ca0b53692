"""`fatbin verify`."""

from __future__ import annotations

import click

from fatbin.bundling.verify import verify
from fatbin.cli import output
from fatbin.formats.bundle import Bundle
from fatbin.support.text import counted


@click.command("verify", short_help="Check a bundle against its manifest.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path())
def command(paths: tuple[str, ...]) -> None:
    """Check that a bundle has every image that it was built with, unchanged and rightly labelled.

    \b
    Example:
      fatbin verify saxpy.fatbin
    """
    all_intact = True
    for path in paths:
        bundle = Bundle.open(path)
        problems = verify(bundle)
        for problem in problems:
            output.say(f"{path}: {problem}")
        if problems:
            all_intact = False
        else:
            output.say(f"{path}: intact, {counted(len(bundle.images), 'image')}")
    if not all_intact:
        raise SystemExit(1)
