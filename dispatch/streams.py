"""Streams: other libraries' objects for them, ordering one after another, and noticing a graph's capture."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dispatch.driver.session import Session
from dispatch.errors import ArgumentError
from fatbin.targets.status import Status

#: CU_STREAM_LEGACY. The array protocols use it for the default stream, because 0 would be ambiguous.
LEGACY_STREAM = 1
_EVENT_NO_TIMING = 2
_CAPTURE_MODE_RELAXED = 2


def stream_handle(stream: Any) -> int:
    """The CUstream of any library's stream object, or of a number."""
    handle = stream if type(stream) is int else _unwrap_stream(stream)
    if type(handle) is not int:
        if isinstance(handle, ctypes.c_void_p):
            handle = handle.value or 0
        elif hasattr(handle, "__int__") and not isinstance(handle, float | bool):
            handle = int(handle)
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise ArgumentError(f"stream={stream!r:.60}: give a CUstream's value, or a PyTorch, CuPy or cuda.core stream")
    return handle


def _unwrap_stream(stream: Any) -> Any:
    if protocol := getattr(stream, "__cuda_stream__", None):
        version_and_handle = protocol() if callable(protocol) else protocol
        return version_and_handle[1]
    for name in ("cuda_stream", "ptr", "handle"):
        if hasattr(stream, name):
            return getattr(stream, name)
    return stream


def pytorch_stream(ordinal: int) -> int:
    """This thread's current stream in PyTorch, which the program has imported. Triton's launcher asks the same way."""
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)  # noqa: SLF001
    return stream


def order(driver: Session, first: int, then: int) -> None:
    """Make what is put on stream `then` from now on wait for what is on `first`. The host does not wait."""
    event = driver.get("cuEventCreate", _EVENT_NO_TIMING)
    try:
        driver.call("cuEventRecord", event, first)
        driver.call("cuStreamWaitEvent", then, event, 0)
    finally:
        driver.function("cuEventDestroy")(event)


def is_capturing(driver: Session, stream: int) -> bool:
    status, capturing = driver.function("cuStreamIsCapturing")(stream)
    return not status and bool(int(capturing))


@contextmanager
def relaxed_capture_mode(driver: Session) -> Iterator[None]:
    """In this block, allocating or freeing memory does not spoil a capture, whichever thread began it."""
    mode = ctypes.c_int(_CAPTURE_MODE_RELAXED)
    exchange = driver.function("cuThreadExchangeStreamCaptureMode")
    exchange(ctypes.addressof(mode))
    try:
        yield
    finally:
        exchange(ctypes.addressof(mode))


class CaptureWatch:
    """Whether a graph is being captured in one context. Waiting for the GPU then would spoil the graph.

    The driver answers only for a stream that is named, and may crash on one that has been destroyed. So this sees
    captures of blocking streams, of PyTorch's and CuPy's current streams, and of stream objects that we launched into.
    """

    def __init__(self, driver: Session, ordinal: int) -> None:
        self._driver = driver
        self._ordinal = ordinal
        self._launched_into: dict[int, object] = {}

    def note_launch(self, handle: int, stream: object) -> None:
        """`stream` is the caller's name for a stream that is capturing. Only an object can keep that alive."""
        if _unwrap_stream(stream) is not stream:
            self._launched_into[handle] = stream

    def is_under_way(self) -> bool:
        """The context is current."""
        status, _ = self._driver.function("cuStreamIsCapturing")(0)
        if status == Status.STREAM_CAPTURE_IMPLICIT:
            return True
        for handle, stream in list(self._launched_into.items()):
            if _still_names(stream, handle) and is_capturing(self._driver, handle):
                return True
            self._launched_into.pop(handle, None)
        return any(handle and is_capturing(self._driver, handle) for handle in self._current_streams())

    def _current_streams(self) -> Iterator[int]:
        """A finaliser may ask while one of these libraries is half imported, or after it has failed."""
        with suppress(KeyError, AttributeError, RuntimeError):
            if sys.modules["torch"].cuda.is_initialized():
                yield pytorch_stream(self._ordinal)
        with suppress(KeyError, AttributeError, RuntimeError):
            yield sys.modules["cupy"].cuda.get_current_stream().ptr


def _still_names(stream: object, handle: int) -> bool:
    """A stream that has been closed gives another handle, or raises."""
    try:
        return stream_handle(stream) == handle
    except (RuntimeError, TypeError, ValueError):
        return False
