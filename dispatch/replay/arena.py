"""The reserved range that arrays come from while recording.

A replay takes the same addresses, so that pointers stored inside the arrays stay valid.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dispatch.context import Context
from dispatch.device_memory import DeviceMemory, byte_size
from dispatch.driver.session import session
from dispatch.errors import DriverError
from dispatch.replay import mapping
from fatbin.formats.buffers import align

if TYPE_CHECKING:
    import numpy as np

#: Below 2**40, which Kepler can address too, and far from where a process has anything.
_BASES = (0x40_0000_0000, 0x80_0000_0000, 0xC0_0000_0000)
_SIZES = (0x40_0000_0000, mapping.WINDOW)
_ALIGNMENT = 512


@dataclass(eq=False)
class _Mapping:
    """Small arrays share one, since the driver maps nothing less than 2 MiB."""

    context: Context
    address: int
    size: int
    used: int = 0
    arrays: int = 0


class Arena:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reserved: range | None = None
        #: In the order of their addresses.
        self._mappings: list[_Mapping] = []
        self._arrays: weakref.WeakValueDictionary[int, DeviceMemory] = weakref.WeakValueDictionary()
        #: The mapping of each array that has gone. A finaliser must neither take the lock nor wait for the GPU.
        self._dropped: deque[_Mapping] = deque()

    def allocate(self, context: Context, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceMemory:
        """`context` is current. Raises `DriverError` if there is no memory to give."""
        size = align(byte_size(shape, dtype), _ALIGNMENT)
        with self._lock:
            self._unmap_unused()
            with_room = [old for old in self._mappings if old.context is context and old.used + size <= old.size]
            home = with_room[-1] if with_room else self._map(context, size)
            memory = DeviceMemory(context, home.address + home.used, shape, dtype)
            home.used += size
            home.arrays += 1
            self._arrays[memory.pointer] = memory
        weakref.finalize(memory, self._drop, home).atexit = False
        return memory

    def arrays_on(self, ordinal: int) -> list[DeviceMemory]:
        with self._lock:
            return [memory for _, memory in sorted(self._arrays.items()) if memory.context.device.ordinal == ordinal]

    def _map(self, context: Context, size: int) -> _Mapping:
        """A new mapping, in the first gap that is large enough."""
        size = align(size, mapping.granularity(context))
        self._reserved = self._reserved or _reserve(context)
        address = self._reserved.start
        place = 0
        for other in self._mappings:
            if address + size <= other.address:
                break
            address = other.address + other.size
            place += 1
        if address + size > self._reserved.stop:
            raise DriverError("the reserved range of addresses is full")
        mapping.map_at(context, address, size)
        self._mappings.insert(place, _Mapping(context, address, size))
        return self._mappings[place]

    def _drop(self, home: _Mapping) -> None:
        self._dropped.append(home)
        home.context.at_next_wait.add(self.trim)

    def trim(self) -> None:
        """Give back the memory that no array uses. Some context is current."""
        with self._lock:
            self._unmap_unused()

    def _unmap_unused(self) -> None:
        while self._dropped:
            self._dropped.popleft().arrays -= 1
        for unused in [home for home in self._mappings if not home.arrays]:
            if _wait_for_kernels(unused.context):
                self._mappings.remove(unused)
                session().function("cuMemUnmap")(unused.address, unused.size)
        if self._reserved and not self._mappings:  # A replay in this process can then have it.
            session().function("cuMemAddressFree")(self._reserved.start, len(self._reserved))
            self._reserved = None


def _wait_for_kernels(context: Context) -> bool:
    """As cuMemFree would. Returns False if a capture forbids that. A mapping outlives its context."""
    with suppress(DriverError), context.entered() as driver:
        if context.captures.is_under_way():
            return False
        driver.function("cuCtxSynchronize")()
    return True


def _reserve(context: Context) -> range:
    for size in _SIZES:
        for base in _BASES:
            if mapping.reserve_at(context, base, size):
                return range(base, base + size)
    raise DriverError("the driver would not reserve a range of addresses")


#: A process has one address space, so all its recorders share this.
arena = Arena()
