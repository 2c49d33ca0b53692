"""`fatbin replay`."""

from __future__ import annotations

import cmath
import math
import statistics
from typing import Any

import click

from dispatch.replay.comparison import Comparison
from dispatch.replay.player import Replayed, replay_recording
from fatbin.cli import output
from fatbin.cli.flags import device_option, json_option, shape_option
from fatbin.formats.device.demangle import demangle

_LISTED_EQUAL = 8


@click.command("replay", short_help="Run a recorded launch again, and compare its outputs.")
@click.argument("recordings", nargs=-1, required=True, metavar="RECORDING...", type=click.Path())
@click.option("--bundle", type=click.Path(), help="Another build to use in place of the recorded one.")
@click.option("--image", metavar="TARGET", help="Force this image: sm_70, compute_35.")
@click.option("--rtol", type=click.FloatRange(0), default=0.0, metavar="R", help="Relative tolerance for floats.")
@click.option("--atol", type=click.FloatRange(0), default=0.0, metavar="A", help="Absolute tolerance for floats.")
@shape_option("--grid", help="Blocks in the grid.  [default: as recorded]")
@shape_option("--block", help="Threads in a block.  [default: as recorded]")
@click.option(
    "--shared", type=click.IntRange(0), metavar="BYTES", help="Dynamic shared memory.  [default: as recorded]"
)
@click.option("--repeat", type=click.IntRange(0), default=0, metavar="N", help="Then time N more launches.")
@device_option
@json_option
def command(recordings: tuple[str, ...], as_json: bool, **settings: Any) -> None:
    """Run each RECORDING on this machine's GPU, and compare its outputs: to the bit, or within a tolerance.

    A program that uses dispatch leaves recordings in the folder that FATBIN_RECORD names. A difference exits 1.

    \b
    Example:
      fatbin replay recordings/0001-saxpy-*.recording --bundle new.fatbin --rtol 1e-6
    """
    differs = False
    for recording in recordings:
        with output.showing_warnings():
            result = replay_recording(recording, **settings)
        (_show_json if as_json else _show)(result)
        differs |= result.equal is False
    if differs:
        raise SystemExit(1)


def _show_json(result: Replayed) -> None:
    where = output.which_gpu(result.device.gpu)
    found = {"equal": result.equal, "buffers": list(map(_as_json, result.buffers)), "seconds": result.seconds}
    output.say_json(
        {"kernel": result.kernel, **where, "image": str(result.image.target), **found, "notes": result.notes}
    )


def _number(value: complex) -> object:
    """JSON has no infinity, NaN or complex number."""
    return value if cmath.isfinite(value) and not isinstance(value, complex) else str(value)


def _as_json(buffer: Comparison) -> dict[str, object]:
    first = buffer.first
    return {
        **vars(buffer),
        "first": first and {**vars(first), "recorded": _number(first.recorded), "replayed": _number(first.replayed)},
        "largest_error": _number(buffer.largest_error),
        "largest_relative_error": _number(buffer.largest_relative_error),
    }


def _show(result: Replayed) -> None:
    outcome = {True: "equal", False: "DIFFERS", None: "ran; the recording has no outputs to compare with"}[result.equal]
    output.say(f"{output.one_line(demangle(result.kernel))}: {outcome}", bold=True)
    output.say(f"  {result.image.target} on {result.device}")
    shown = [b for n, b in enumerate(result.buffers) if n < _LISTED_EQUAL or b.differing or b.largest_error]
    if shown:
        output.table(
            ["buffer", "type", ">differ", ">largest error", ">relative", "first"], list(map(_row, shown)), indent=2
        )
    if rest := len(result.buffers) - len(shown):
        output.say(f"  and {rest:,} more, all equal")
    if times := result.seconds:
        output.say(
            f"  {output.count(len(times), 'launch', 'launches')}: median {statistics.median(times) * 1e3:.4g} ms, "
            f"least {min(times) * 1e3:.4g} ms"
        )
    for note in result.notes:
        output.note(output.one_line(note), "note")


def _row(buffer: Comparison) -> list[str | output.Cell]:
    first = buffer.first
    return [
        demangle(buffer.name),
        f"{buffer.type}{list(buffer.shape)}",
        output.Cell(f"{buffer.differing:,} of {math.prod(buffer.shape):,}", "red" if buffer.differing else "green"),
        f"{buffer.largest_error:.3g}",
        f"{buffer.largest_relative_error:.3g}",
        f"{list(first.index)}{first.field} was {first.recorded}, is {first.replayed}" if first else "",
    ]
