"""`fatbin vgpu`."""

from __future__ import annotations

import os
import signal
from typing import Any

import click

from fatbin.cli.display import Display
from fatbin.cli.flags import refuse_dash
from fatbin.errors import InputError
from fatbin.vgpu.launcher import environment


@click.command(
    "vgpu", short_help="Run a command on a virtual GPU.", context_settings={"allow_interspersed_args": False}
)
@click.option("--gpu", "gpus", multiple=True, required=True, metavar="GPUS", help="NAME[@DRIVER], several with commas.")
@click.option(
    "--bundle", "bundles", multiple=True, type=click.Path(), help="Where to find the PTX that a cubin runs through."
)
@click.option(
    "--threads", type=click.IntRange(1, 1024), metavar="N", help="Blocks to run at once.  [default: all cores]"
)
@click.option(
    "--fail", "faults", multiple=True, metavar="CALL=CODE[xN]", help="Make a driver call fail, always or N times."
)
@click.option(
    "--trace",
    type=click.Path(dir_okay=False),
    callback=refuse_dash,
    help="Append the name of each driver call to this file.",
)
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...", type=click.UNPROCESSED)
def command(gpus: tuple[str, ...], words: tuple[str, ...], **settings: Any) -> None:
    """Run COMMAND against our own libcuda.so.1 and libcudart, which act as the named GPUs and driver.

    A program that uses the runtime library has to be linked with `-cudart shared`.
    Machine code is not executed: a cubin runs through the PTX that it came with.
    The exit status is COMMAND's.

    \b
    Example:
      fatbin vgpu --gpu h100 -- ./app
      fatbin vgpu --gpu k40@470 --bundle saxpy.fatbin -- python app.py
      fatbin vgpu --gpu a100,rtx3060 --fail cuLinkCreate=221 -- ./plugin
    """
    with Display() as progress:
        added = environment(gpus, progress=progress, **settings)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would inherit that.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, {**os.environ, **added})
    except OSError as error:
        raise InputError(f"cannot run {words[0]}: {error.strerror}") from None
