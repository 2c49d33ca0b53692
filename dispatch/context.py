"""Contexts, as a guest uses them: the caller's if it has one, and always left as it was found."""

from __future__ import annotations

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from dispatch.device import Device, find_device
from dispatch.driver.session import Session, session

_lock = threading.Lock()
#: Our one retain of each device's primary context, made when that device is first used.
_retained: dict[int, int] = {}


class Context(NamedTuple):
    handle: int
    device: Device

    @contextmanager
    def entered(self) -> Iterator[Session]:
        """Make this the thread's current context for the length of the block."""
        driver = session()
        if driver.get("cuCtxGetCurrent") == self.handle:
            yield driver
            return
        driver.call("cuCtxPushCurrent", self.handle)
        try:
            yield driver
        finally:
            driver.function("cuCtxPopCurrent")()


def context_for(device: int | Device | None) -> Context:
    """The current context if it is on that device, else the device's primary context."""
    driver, found = session(), find_device(device)
    current = driver.get("cuCtxGetCurrent")
    if current and driver.get("cuCtxGetDevice") == found.ordinal:
        return Context(current, found)
    with _lock:
        if found.ordinal not in _retained:
            _retained[found.ordinal] = driver.get("cuDevicePrimaryCtxRetain", found.ordinal)
        return Context(_retained[found.ordinal], found)


@atexit.register
def _release() -> None:
    while _retained and not session().forked:
        session().function("cuDevicePrimaryCtxRelease")(_retained.popitem()[0])
