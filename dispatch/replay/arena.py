"""The reserved range that arrays come from while recording. A replay takes the same addresses, so that pointers
stored inside the arrays stay valid.
"""

from __future__ import annotations

import threading
import weakref
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dispatch.context import Context
from dispatch.errors import DriverError
from dispatch.replay import mapping
from fatbin.formats.buffers import align

if TYPE_CHECKING:
    from dispatch.arrays import DeviceArray

#: Below 2**40, which Kepler can address too, and far from where a process has anything.
_BASES = (0x40_0000_0000, 0x80_0000_0000, 0xC0_0000_0000)
_SIZES = (0x40_0000_0000, mapping.WINDOW)
_ALIGNMENT = 512


@dataclass(eq=False)
class _Block:
    """One mapping. Small arrays share one, since the driver maps nothing less than 2 MiB."""

    context: Context
    address: int
    size: int
    used: int = 0
    arrays: int = 0


class Arena:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._range: tuple[int, int] | None = None
        self._blocks: list[_Block] = []
        self._arrays: weakref.WeakValueDictionary[int, DeviceArray] = weakref.WeakValueDictionary()
        #: A finaliser can run at any moment, the lock held or not, so it only leaves word here.
        self._dropped: deque[_Block] = deque()

    def place(self, array: DeviceArray) -> None:
        """Give `array` its memory, in its context, which is current. Raises `DriverError` if there is none to give."""
        size = align(array.nbytes, _ALIGNMENT)
        with self._lock:
            self._collect()
            fitting = (b for b in reversed(self._blocks) if b.context is array._context and b.used + size <= b.size)
            block = next(fitting, None) or self._new_block(array._context, size)
            array.pointer, block.used, block.arrays = block.address + block.used, block.used + size, block.arrays + 1
            self._arrays[array.pointer] = array
        weakref.finalize(array, self._drop, block).atexit = False

    def arrays_on(self, ordinal: int) -> list[DeviceArray]:
        with self._lock:
            return [array for _, array in sorted(self._arrays.items()) if array.device.ordinal == ordinal]

    def _new_block(self, context: Context, size: int) -> _Block:
        size = align(size, mapping.granularity(context))
        ranges = ((base, length) for length in _SIZES for base in _BASES)
        self._range = self._range or next((found for found in ranges if mapping.reserve_at(context, *found)), None)
        if not self._range:
            raise DriverError("the driver would not reserve a range of addresses")
        address, place = self._range[0], 0
        while place < len(self._blocks) and self._blocks[place].address < address + size:
            address, place = self._blocks[place].address + self._blocks[place].size, place + 1
        if address + size > sum(self._range):
            raise DriverError("the reserved range of addresses is full")
        mapping.map_at(context, address, size)
        self._blocks.insert(place, _Block(context, address, size))
        return self._blocks[place]

    def _drop(self, block: _Block) -> None:
        self._dropped.append(block)
        if self._lock.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._lock.release()

    def _collect(self) -> None:
        while self._dropped:
            block = self._dropped.popleft()
            block.arrays -= 1
            if block.arrays:
                continue
            self._blocks.remove(block)
            with suppress(DriverError), block.context.entered() as driver:
                driver.function("cuCtxSynchronize")()  # cuMemFree would wait for the kernels that use it.
                driver.function("cuMemUnmap")(block.address, block.size)
                if self._range and not self._blocks:  # A replay in this process can then have it.
                    driver.function("cuMemAddressFree")(*self._range)
                    self._range = None


arena = Arena()
