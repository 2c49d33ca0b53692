"""Contexts, as a guest uses them: the caller's if it has one, and always left as it was found."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from dispatch.driver.session import Session, forked_error, session
from dispatch.errors import DriverError
from dispatch.gpus import Device, find_device

_lock = threading.Lock()
#: Our one retain of each device's primary context, made when that device is first used.
_retained: dict[int, int] = {}


class Context:
    """There is one of these for each context. A handle outlives a reset, so `identity` tells the old from the new."""

    def __init__(self, handle: int, device: Device, identity: int) -> None:
        self.handle = handle
        self.device = device
        self.driver = session()
        self._identity = identity
        # Every launch goes through these, so they are looked up once.
        self._own_handle = self.driver.binding.handle("CUcontext", handle)
        self._get_current = self.driver.function("cuCtxGetCurrent")
        self._push = self.driver.function("cuCtxPushCurrent")
        self.pop = self.driver.function("cuCtxPopCurrent")
        #: Whether we have launched on a stream that a copy on the default stream might not wait for.
        self.other_streams_busy = False
        self._waiting = threading.Lock()

    def wait_for_launches(self) -> None:
        """Wait for them all: which arrays a kernel writes cannot be known, and its stream may be gone by now."""
        with self._waiting:  # A second thread must not go ahead while the first still waits.
            if self.other_streams_busy:
                self.other_streams_busy = False
                self.driver.call("cuCtxSynchronize")

    def release(self, function: str, handle: int) -> None:
        """For a finaliser, which may run in a forked child or after the context's end, and has nobody to tell."""
        with suppress(DriverError), self.entered() as driver:
            if _identity(self.handle) == self._identity:  # After a reset, the handle may be another array's.
                driver.function(function)(handle)

    def push(self) -> bool:
        """Make this the thread's current context. Returns whether it was not, and so whether to `pop` it."""
        if self.driver.forked:
            raise forked_error()
        _, current = self._get_current()
        if int(current or 0) == self.handle:
            return False
        (status,) = self._push(self._own_handle)
        if status:
            raise self.driver.error(f"entering the context on device {self.device.ordinal}", status)
        return True

    @contextmanager
    def entered(self) -> Iterator[Session]:
        """Make this the thread's current context for the length of the block."""
        pushed = self.push()
        try:
            yield self.driver
        finally:
            if pushed:
                self.pop()


def _identity(handle: int) -> int:
    """0 on drivers before CUDA 12, which cannot say."""
    return int(session().function("cuCtxGetId")(handle)[1])


_context = cache(Context)


def context_for(device: int | Device | None) -> Context:
    """The current context if it is on that device, else the device's primary context."""
    driver = session()
    found = find_device(device)
    handle = driver.get("cuCtxGetCurrent")
    is_on_that_device = handle != 0 and driver.get("cuCtxGetDevice") == found.ordinal
    with _lock:
        if not is_on_that_device:
            if found.ordinal not in _retained:
                _retained[found.ordinal] = driver.get("cuDevicePrimaryCtxRetain", found.ordinal)
            handle = _retained[found.ordinal]
        return _context(handle, found, _identity(handle))


@atexit.register
def _release() -> None:
    while _retained and not session().forked:
        session().function("cuDevicePrimaryCtxRelease")(_retained.popitem()[0])


def synchronize(device: int | Device | None = None) -> None:
    """Wait for all work in the context that `dispatch` uses on `device`, and raise if a kernel has faulted."""
    with context_for(device).entered() as driver:
        driver.call("cuCtxSynchronize")
