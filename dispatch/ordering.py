"""Which stream a launch goes on, and how it is ordered with the streams of its arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dispatch.capture import is_capturing
from dispatch.context import Context
from dispatch.driver.session import Session
from dispatch.errors import ArgumentError
from dispatch.foreign import ArrayView
from dispatch.streams import LEGACY_STREAM, side_streams
from dispatch.tensors import is_tensor


class StreamPlan(NamedTuple):
    stream: int
    #: The streams that the kernel waits for, and those that then wait for it.
    before: Sequence[int] = ()
    after: Sequence[int] = ()


def plan_streams(context: Context, views: Sequence[ArrayView | None], given: int | None) -> StreamPlan:
    """`given` is the caller's `stream=`. The context is current."""
    driver = context.driver
    arrays = [view for view in views if view]
    named = {view.stream for view in arrays}
    if len(named) == 1 and (only := named.pop()) and given in (None, only):  # The usual case, and a quick one.
        return StreamPlan(0 if only == LEGACY_STREAM else only)
    pytorch_streams = [view.stream for view in arrays if view.stream and is_tensor(view.owner)]
    other_streams = [view.stream for view in arrays if view.stream and not is_tensor(view.owner)]
    if given is None and not pytorch_streams and not other_streams:
        # Addresses, bare or inside a struct, may be those of a library's arrays, or of memory on the default stream.
        other_streams = [*side_streams(context.device.ordinal), LEGACY_STREAM]
    elif given is None and not all(view.stream for view in arrays):
        other_streams.append(LEGACY_STREAM)
    array_streams = list(dict.fromkeys([*pytorch_streams, *other_streams]))
    stream = _choose(driver, array_streams) if given is None else given or LEGACY_STREAM
    before = _that_can_be_waited_for(driver, [other for other in array_streams if other != stream], stream)
    # As in PyTorch itself, its current stream does not wait for another unless the program tells it to.
    after = [other for other in before if other in other_streams]
    return StreamPlan(0 if stream == LEGACY_STREAM else stream, before, after)


def _choose(driver: Session, streams: Sequence[int]) -> int:
    """One that is being captured, or else the first."""
    if len(streams) == 1:
        return streams[0]
    return next((stream for stream in streams if is_capturing(driver, stream)), streams[0])


def _that_can_be_waited_for(driver: Session, others: list[int], stream: int) -> list[int]:
    """A graph cannot wait for work outside it. A stream that waits for a captured one joins that capture."""
    captured = [other for other in others if is_capturing(driver, other)]
    if captured and stream == LEGACY_STREAM:
        raise ArgumentError(
            "stream= is the default stream, which cannot join the graph that the arrays' stream is capturing. "
            "Leave stream= out"
        )
    return captured if others and is_capturing(driver, stream) else others
