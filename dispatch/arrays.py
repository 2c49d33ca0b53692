"""Arrays in device memory."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dispatch.context import Context, context_for
from dispatch.device import Device
from dispatch.errors import ArgumentError
from dispatch.replay import controls as switch

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, DTypeLike, NDArray


class DeviceArray:
    """A C-contiguous array on one device. Its memory is freed with it. `to_device`, `empty` and `zeros` make these."""

    def __init__(
        self, pointer: int, shape: tuple[int, ...], dtype: np.dtype[Any], context: Context, owner: object = None
    ) -> None:
        self.pointer, self.shape, self.dtype = pointer, shape, dtype
        self._context, self._owner = context, owner
        #: All that a kernel's check of this argument depends on.
        self._kind = f"{context.device.ordinal}{dtype.str}"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def device(self) -> Device:
        return self._context.device

    def to_host(self) -> NDArray[Any]:
        """A NumPy copy, made once the launches before this call have finished, on whichever stream."""
        import numpy as np

        host = np.empty(self.shape, self.dtype)
        with self._context.entered() as driver:
            self._context.wait_for_launches(driver)
            if host.nbytes:
                driver.call("cuMemcpyDtoH", host.ctypes.data, self.pointer, host.nbytes)
        return host

    def copy_from(self, values: ArrayLike) -> None:
        """Overwrite it with `values`, which are converted to its type and broadcast to its shape."""
        import numpy as np

        try:
            host = np.ascontiguousarray(np.broadcast_to(np.asarray(values, self.dtype), self.shape))
        except (TypeError, ValueError, OverflowError) as error:
            raise ArgumentError(f"cannot copy these values into {self!r}: {error}") from None
        with self._context.entered() as driver:
            self._context.wait_for_launches(driver)
            if host.nbytes:
                driver.call("cuMemcpyHtoD", self.pointer, host.ctypes.data, host.nbytes)
                # The copy may still be on its way, and other streams do not wait for it.
                driver.call("cuStreamSynchronize", 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        with self._context.entered() as driver:
            self._context.wait_for_launches(driver)
        described = {"descr": self.dtype.descr} if self.dtype.names else {}
        return {
            "version": 3,
            "data": (self.pointer, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
            "stream": 1,
            **described,
        }

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on device {self.device.ordinal}>"


def empty(shape: int | Sequence[int], dtype: DTypeLike = "float32", device: int | Device | None = None) -> DeviceArray:
    """An array with no values set. With no `device`, it is in the caller's current context, or else on device 0."""
    import numpy as np

    try:
        lengths = tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else (operator.index(shape),)
        element = np.dtype(dtype)
    except TypeError as error:
        raise ArgumentError(f"cannot make an array of shape {shape!r} and type {dtype!r}: {error}") from None
    if element.hasobject or not element.isnative or min(lengths, default=0) < 0 or math.prod(lengths) >> 56:
        raise ArgumentError(f"a device array cannot have shape {shape!r} and type {element}")
    array = DeviceArray(0, lengths, element, context_for(device))
    if array.nbytes:
        with array._context.entered() as driver:
            if not (switch.recorder and switch.recorder.place(array)):
                array.pointer = driver.get("cuMemAlloc", array.nbytes)
                weakref.finalize(array, array._context.release, "cuMemFree", array.pointer).atexit = False
    return array


def zeros(shape: int | Sequence[int], dtype: DTypeLike = "float32", device: int | Device | None = None) -> DeviceArray:
    array = empty(shape, dtype, device)
    if array.nbytes:
        with array._context.entered() as driver:
            driver.call("cuMemsetD8", array.pointer, 0, array.nbytes)
            driver.call("cuStreamSynchronize", 0)
    return array


def to_device(values: ArrayLike, device: int | Device | None = None) -> DeviceArray:
    """A copy of a NumPy array, or of anything that NumPy makes one of."""
    import numpy as np

    host = np.asarray(values)
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder("="))
    array = empty(host.shape, host.dtype, device)
    array.copy_from(host)
    return array
