"""Device memory at an address of our choosing, through the driver's virtual memory calls."""

from __future__ import annotations

import ctypes
import struct
from contextlib import ExitStack

from dispatch.context import Context

#: The size of the reservations that a real driver is known to grant at the address asked for.
WINDOW = 8 << 30

_PINNED = 1
_ON_A_DEVICE = 1
_READ_WRITE = 3


def _properties(context: Context) -> ctypes.Array[ctypes.c_char]:
    """A CUmemAllocationProp."""
    return ctypes.create_string_buffer(struct.pack("<4i", _PINNED, 0, _ON_A_DEVICE, context.device.ordinal), 64)


def granularity(context: Context) -> int:
    properties = _properties(context)
    return context.driver.get("cuMemGetAllocationGranularity", ctypes.addressof(properties), 0)


def reserve_at(context: Context, address: int, size: int) -> bool:
    """The driver takes the address as a hint, so a range that lies elsewhere is given back."""
    status, given = context.driver.function("cuMemAddressReserve")(size, 0, address, 0)
    if status:
        return False
    if int(given) != address:
        context.driver.call("cuMemAddressFree", int(given), size)
    return int(given) == address


def map_at(context: Context, address: int, size: int) -> None:
    """Put new memory in a reserved range. `cuMemUnmap` frees it."""
    driver = context.driver
    properties = _properties(context)
    access = ctypes.create_string_buffer(struct.pack("<3i", _ON_A_DEVICE, context.device.ordinal, _READ_WRITE))
    handle = driver.get("cuMemCreate", size, ctypes.addressof(properties), 0)
    try:
        with ExitStack() as undo:
            driver.call("cuMemMap", address, size, 0, handle, 0)
            undo.callback(driver.function("cuMemUnmap"), address, size)
            driver.call("cuMemSetAccess", address, size, ctypes.addressof(access), 1)
            undo.pop_all()
    finally:
        driver.function("cuMemRelease")(handle)
