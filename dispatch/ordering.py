"""Which stream a launch goes on, and how it is ordered with the streams of its arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from dispatch.driver.session import Session
from dispatch.errors import ArgumentError
from dispatch.foreign import ArrayView
from dispatch.streams import LEGACY_STREAM, is_capturing
from dispatch.tensors import is_tensor


class StreamPlan(NamedTuple):
    stream: int
    #: The streams that the kernel waits for, and those that then wait for it.
    before: Sequence[int] = ()
    after: Sequence[int] = ()


def plan_streams(driver: Session, views: Sequence[ArrayView | None], given: int | None) -> StreamPlan:
    """`given` is the caller's `stream=`. The context is current.

    With none, the launch goes on a stream of its arrays: one that is being captured, else PyTorch's, else the first.
    Arrays that name no stream, ours among them, then count as being on the default one.
    """
    arrays = [view for view in views if view]
    of_pytorch = [view.stream for view in arrays if view.stream and is_tensor(view.owner)]
    of_others = [view.stream for view in arrays if view.stream and not is_tensor(view.owner)]
    if given is None and not all(view.stream for view in arrays):
        of_others.append(LEGACY_STREAM)
    theirs = list(dict.fromkeys([*of_pytorch, *of_others]))
    if given is None:
        captured = (stream for stream in theirs[1:] if is_capturing(driver, stream))
        own = next(captured, theirs[0] if theirs else LEGACY_STREAM)
    else:
        own = given or LEGACY_STREAM

    before = [stream for stream in theirs if stream != own]
    if before and is_capturing(driver, own):  # A graph cannot wait for work outside it.
        before = [stream for stream in before if is_capturing(driver, stream)]
    if own == LEGACY_STREAM and any(is_capturing(driver, stream) for stream in before):
        raise ArgumentError(
            "stream= is the default stream, which cannot join the graph that the arrays' stream is capturing. "
            "Leave stream= out"
        )
    # As in PyTorch itself, its current stream does not wait for another unless the program tells it to.
    after = [stream for stream in before if stream in of_others]
    return StreamPlan(0 if own == LEGACY_STREAM else own, before, after)
