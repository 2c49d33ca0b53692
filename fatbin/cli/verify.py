"""`fatbin verify`."""

from __future__ import annotations

import click

from fatbin.cli import output
from fatbin.formats.bundle import Bundle
from fatbin.formats.verify import verify


@click.command("verify", short_help="Check a bundle against its manifest.")
@click.argument("path", type=click.Path())
def command(path: str) -> None:
    """Check that a bundle has every image that it was built with, unchanged and rightly labelled.

    \b
    Example:
      fatbin verify saxpy.fatbin
    """
    bundle = Bundle.open(path)
    if problems := verify(bundle):
        for problem in problems:
            output.say(f"{path}: {problem}")
        raise SystemExit(1)
    output.say(f"{path}: intact, {output.count(len(bundle.images), 'image')}")
