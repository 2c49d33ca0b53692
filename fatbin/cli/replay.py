"""`fatbin replay`."""

from __future__ import annotations

import cmath
import math
import statistics
from typing import Any

import click

from dispatch.replay.comparison import Comparison, Difference
from dispatch.replay.player import Replayed, replay_recording
from fatbin.cli import output
from fatbin.cli.flags import device_option, json_option, shape_option
from fatbin.formats.device.demangle import demangle
from fatbin.support.text import counted

#: Past this many buffers, only those that differ at all are listed.
_ALWAYS_LISTED = 8
_OUTCOMES = {True: "equal", False: "DIFFERS", None: "ran; the recording has no outputs to compare with"}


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
@shape_option("--cluster", help="Blocks in a cluster.  [default: as recorded]")
@click.option(
    "--cooperative/--no-cooperative", default=None, help="Whether the kernel syncs its grid.  [default: as recorded]"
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
        if as_json:
            output.say_json(_as_json(result))
        else:
            _show(result)
        if result.equal is False:
            differs = True
    if differs:
        raise SystemExit(1)


def _as_json(result: Replayed) -> dict[str, object]:
    return {
        "kernel": result.kernel,
        **result.device.gpu.json_keys(),
        "image": str(result.image.target),
        "equal": result.equal,
        "buffers": [_buffer_as_json(buffer) for buffer in result.buffers],
        "seconds": result.seconds,
        "notes": result.notes,
    }


def _buffer_as_json(buffer: Comparison) -> dict[str, object]:
    return {
        **vars(buffer),
        "first": _difference_as_json(buffer.first) if buffer.first else None,
        "largest_error": _number(buffer.largest_error),
        "largest_relative_error": _number(buffer.largest_relative_error),
    }


def _difference_as_json(difference: Difference) -> dict[str, object]:
    return {**vars(difference), "recorded": _number(difference.recorded), "replayed": _number(difference.replayed)}


def _number(value: complex) -> object:
    """JSON has no infinity, NaN or complex number."""
    return value if cmath.isfinite(value) and not isinstance(value, complex) else str(value)


def _show(result: Replayed) -> None:
    output.say(f"{output.one_line(demangle(result.kernel))}: {_OUTCOMES[result.equal]}", bold=True)
    output.say(f"  {result.image.target} on {result.device}")
    shown = list(result.buffers[:_ALWAYS_LISTED])
    shown += [buffer for buffer in result.buffers[_ALWAYS_LISTED:] if buffer.differing or buffer.largest_error]
    if shown:
        headings = ["buffer", "type", ">differ", ">largest error", ">relative", "first"]
        output.table(headings, [_row(buffer) for buffer in shown], indent=2)
    if rest := len(result.buffers) - len(shown):
        output.say(f"  and {rest:,} more, all equal")
    if times := [seconds * 1e3 for seconds in result.seconds]:
        launches = counted(len(times), "launch", "launches")
        output.say(f"  {launches}: median {statistics.median(times):.4g} ms, least {min(times):.4g} ms")
    for note in result.notes:
        output.note(output.one_line(note), "note")


def _row(buffer: Comparison) -> output.Row:
    first = buffer.first
    return [
        demangle(buffer.name),
        f"{buffer.type}{list(buffer.shape)}",
        output.Cell(f"{buffer.differing:,} of {math.prod(buffer.shape):,}", "red" if buffer.differing else "green"),
        f"{buffer.largest_error:.3g}",
        f"{buffer.largest_relative_error:.3g}",
        f"{list(first.index)}{first.field} was {first.recorded}, is {first.replayed}" if first else "",
    ]
