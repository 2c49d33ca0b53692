"""`fatbin embed`."""

from __future__ import annotations

import click

from fatbin.bundling.embed import MACHINES, embed
from fatbin.cli import output
from fatbin.cli.flags import output_option, refuse_dash


@click.command("embed", short_help="Turn a bundle into an object file or C source.")
@click.argument("bundle", type=click.Path())
@click.option("--symbol", required=True, metavar="NAME", help="Define NAME[] and size_t NAME_size.")
@output_option(required=True, type=click.Path(dir_okay=False), callback=refuse_dash, help="A .o or a .c file.")
@click.option("--machine", type=click.Choice(list(MACHINES)), help="For an object.  [default: this machine's]")
def command(bundle: str, symbol: str, out: str, machine: str | None) -> None:
    """Write BUNDLE as an object file or as C source, to link into a program that uses fatbin_loader.h.

    \b
    Example:
      fatbin embed saxpy.fatbin --symbol saxpy_bundle -o saxpy_bundle.o
    """
    embed(bundle, out, symbol=symbol, machine=machine)
    output.say(f"{out}: extern const unsigned char {symbol}[]; extern const size_t {symbol}_size;")
