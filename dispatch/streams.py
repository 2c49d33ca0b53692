"""Streams: other libraries' objects for them, and ordering one after another."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

from dispatch.driver.session import Session
from dispatch.errors import ArgumentError

#: CU_STREAM_LEGACY. The array protocols use it for the default stream, because 0 would be ambiguous.
LEGACY_STREAM = 1
_EVENT_NO_TIMING = 2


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


def is_stream_object(stream: object) -> bool:
    """As against a bare handle."""
    return _unwrap_stream(stream) is not stream


def _unwrap_stream(stream: Any) -> Any:
    if protocol := getattr(stream, "__cuda_stream__", None):
        version_and_handle = protocol() if callable(protocol) else protocol
        return version_and_handle[1]
    for name in ("cuda_stream", "native_handle", "ptr", "handle"):
        if hasattr(stream, name):
            return getattr(stream, name)
    return stream


def pytorch_stream(ordinal: int) -> int:
    """This thread's current stream in PyTorch, which the program has imported. Triton's launcher asks the same way."""
    stream: int = sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)  # noqa: SLF001
    return stream


def side_streams(ordinal: int) -> list[int]:
    """This thread's current streams in PyTorch and CuPy, where those are in use and not on the default stream."""
    streams = []
    try:
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized() and (stream := pytorch_stream(ordinal)):
            streams.append(stream)
        cupy = sys.modules.get("cupy")
        if cupy and (current := cupy.cuda.get_current_stream()).ptr and current.device_id == ordinal:
            streams.append(current.ptr)
    except (AttributeError, RuntimeError):  # A finaliser may ask while a library is half imported.
        pass
    return streams


def order(driver: Session, first: int, then: int) -> None:
    """Make what is put on stream `then` from now on wait for what is on `first`. The host does not wait."""
    event = driver.get("cuEventCreate", _EVENT_NO_TIMING)
    try:
        driver.call("cuEventRecord", event, first)
        driver.call("cuStreamWaitEvent", then, event, 0)
    finally:
        driver.function("cuEventDestroy")(event)
