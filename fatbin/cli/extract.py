"""`fatbin extract`."""

from __future__ import annotations

import click

from fatbin.bundling.extract import extract
from fatbin.cli import output
from fatbin.cli.flags import output_option, refuse_dash


@click.command("extract", short_help="Take the images out of any binary.")
@click.argument("path", type=click.Path())
@output_option(required=True, type=click.Path(file_okay=False), callback=refuse_dash, help="The folder to write to.")
@click.option("--arch", multiple=True, metavar="LIST", help="Only these targets: sm_80 is a cubin, compute_80 is PTX.")
def command(path: str, out: str, arch: tuple[str, ...]) -> None:
    """Write each cubin, PTX and other image in PATH to a file of its own, and print the names.

    \b
    Example:
      fatbin extract libcurand.so.10 --arch sm_90,compute_120 -o images
    """
    with output.showing_warnings():
        written = extract(path, out, arch)
    if not written:
        output.note(f"{path} has no image for {','.join(arch)}" if arch else f"{path} has no device code", "error")
        raise SystemExit(1)
    output.say("\n".join(written))
