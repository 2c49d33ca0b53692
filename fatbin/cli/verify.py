"""`fatbin verify`."""

from __future__ import annotations

import click

from fatbin.cli import output
from fatbin.formats.bundle import Bundle
from fatbin.formats.verify import verify


@click.command("verify", short_help="Check a bundle against its manifest.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path())
def command(paths: tuple[str, ...]) -> None:
    """Check that a bundle has every image that it was built with, unchanged and rightly labelled.

    \b
    Example:
      fatbin verify saxpy.fatbin
    """
    if not all([_is_intact(path) for path in paths]):  # noqa: C419 - each one is reported
        raise SystemExit(1)


def _is_intact(path: str) -> bool:
    bundle = Bundle.open(path)
    problems = verify(bundle)
    for line in problems or [f"intact, {output.count(len(bundle.images), 'image')}"]:
        output.say(f"{path}: {line}")
    return not problems
