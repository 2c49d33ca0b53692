"""Noticing that a graph is being captured, and keeping clear of it. Waiting for the GPU would invalidate it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

from dispatch.driver.session import Session
from dispatch.streams import is_stream_object, side_streams, stream_handle
from fatbin.targets.status import Status

_CAPTURE_MODE_RELAXED = 2


def is_capturing(driver: Session, stream: int) -> bool:
    status, capturing = driver.function("cuStreamIsCapturing")(stream)
    return not status and bool(int(capturing))


@contextmanager
def relaxed_capture_mode(driver: Session) -> Iterator[None]:
    """In this block, allocating or freeing memory does not invalidate a capture, whichever thread began it."""
    mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
    exchange = driver.function("cuThreadExchangeStreamCaptureMode")
    exchange(ctypes.addressof(mode))
    try:
        yield
    finally:
        exchange(ctypes.addressof(mode))


class CaptureWatch:
    """Whether a graph is being captured in one context.

    The driver answers only for a stream that is named, and may crash on one that has been destroyed. So this sees
    captures of blocking streams, of PyTorch's and CuPy's current streams, and of stream objects that we launched into.
    """

    def __init__(self, driver: Session, ordinal: int) -> None:
        self._driver = driver
        self._ordinal = ordinal
        self._launched_into: WeakValueDictionary[int, object] = WeakValueDictionary()

    def note_launch(self, handle: int, stream: object) -> None:
        """Remember a capturing stream for as long as the caller keeps the object that it gave for it."""
        if is_stream_object(stream):
            with suppress(TypeError):  # Not every class has weak references.
                self._launched_into[handle] = stream

    def is_under_way(self) -> bool:
        """Whether one of the streams that we can see is capturing. The context has to be current."""
        status, _ = self._driver.function("cuStreamIsCapturing")(0)
        if status == Status.STREAM_CAPTURE_IMPLICIT:
            return True
        for handle, stream in list(self._launched_into.items()):
            if _still_names(stream, handle) and is_capturing(self._driver, handle):
                return True
            self._launched_into.pop(handle, None)
        return any(is_capturing(self._driver, handle) for handle in side_streams(self._ordinal))


def _still_names(stream: object, handle: int) -> bool:
    """A stream that has been closed gives another handle, or raises."""
    try:
        return stream_handle(stream) == handle
    except (RuntimeError, TypeError, ValueError):
        return False
