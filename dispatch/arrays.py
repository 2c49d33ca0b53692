"""Arrays in device memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dispatch.capture import relaxed_capture_mode
from dispatch.context import Context, Liveness, context_for
from dispatch.device_memory import DeviceMemory, allocate_from_driver, byte_size
from dispatch.errors import ArgumentError
from dispatch.foreign import ArrayView
from dispatch.gpus import Device
from dispatch.hook import interceptors
from dispatch.streams import LEGACY_STREAM

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

#: With more elements than this, a size in bytes could overflow on its way to the driver.
_TOO_MANY_ELEMENTS = 1 << 56


class DeviceArray:
    """A C-contiguous array on one device. Its memory is freed with it. `to_device`, `empty` and `zeros` make these."""

    device: Device

    def __init__(self, memory: DeviceMemory) -> None:
        self.pointer = memory.pointer
        self.shape = memory.shape
        self.dtype = memory.dtype
        self.device = memory.context.device
        self._context = memory.context
        self._memory = memory

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def to_host(self) -> NDArray[Any]:
        """A NumPy copy, made once the launches before this call have finished, on whichever stream."""
        import numpy as np

        host = np.empty(self.shape, self.dtype)
        with self._context.entered_to_wait("to_host") as driver:
            self._context.wait_for_launches()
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
        with self._context.entered_to_wait("a copy to the device") as driver:
            self._context.wait_for_launches()
            if host.nbytes:
                driver.call("cuMemcpyHtoD", self.pointer, host.ctypes.data, host.nbytes)
                # The copy may still be on its way, and other streams do not wait for it.
                driver.call("cuStreamSynchronize", 0)

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        with self._context.entered():
            is_capturing = self._context.captures.is_under_way()
            if not is_capturing:
                self._context.wait_for_launches()
        described = {"descr": self.dtype.descr} if self.dtype.names else {}
        return {
            "version": 3,
            "data": (self.pointer, False),
            "shape": self.shape,
            "typestr": self.dtype.str,
            "stream": None if is_capturing else LEGACY_STREAM,  # The consumer would wait for a stream that we name.
            **described,
        }

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)} on device {self.device.ordinal}>"


def view_of_array(array: DeviceArray, context: Context) -> ArrayView:
    """For a launch in `context`. Raises `ArgumentError` with a message that follows the parameter's name."""
    if array.device.ordinal != context.device.ordinal:
        raise ArgumentError(f"is on device {array.device.ordinal}, and the module is on {context.device.ordinal}")
    home = array._context  # noqa: SLF001
    if home is not context and home.liveness() is Liveness.ENDED:
        raise ArgumentError("was freed when its context was reset or destroyed. Allocate it again")
    return ArrayView(array.pointer, array.shape, array.dtype.name, array.nbytes, owner=array)


def empty(shape: int | Sequence[int], dtype: DTypeLike = "float32", device: int | Device | None = None) -> DeviceArray:
    """An array with no values set. With no `device`, it is in the caller's current context, or else on device 0."""
    return DeviceArray(_allocate(shape, dtype, device))


def zeros(shape: int | Sequence[int], dtype: DTypeLike = "float32", device: int | Device | None = None) -> DeviceArray:
    memory = _allocate(shape, dtype, device)
    if size := byte_size(memory.shape, memory.dtype):
        with memory.context.entered_to_wait("zeros") as driver:
            driver.call("cuMemsetD8", memory.pointer, 0, size)
            driver.call("cuStreamSynchronize", 0)
    return DeviceArray(memory)


def _allocate(shape: int | Sequence[int], dtype: DTypeLike, device: int | Device | None) -> DeviceMemory:
    import numpy as np

    try:
        lengths = tuple(map(operator.index, shape)) if isinstance(shape, Sequence) else (operator.index(shape),)
        element = np.dtype(dtype)
    except TypeError as error:
        raise ArgumentError(f"cannot make an array of shape {shape!r} and type {dtype!r}: {error}") from None
    is_valid_shape = min(lengths, default=0) >= 0 and math.prod(lengths) < _TOO_MANY_ELEMENTS
    if element.hasobject or not element.isnative or not is_valid_shape:
        raise ArgumentError(f"a device array cannot have shape {shape!r} and type {element}")
    context = context_for(device)
    if not byte_size(lengths, element):
        return DeviceMemory(context, 0, lengths, element)
    interceptors.look_for_default()
    interceptor = interceptors.active
    with context.entered() as driver, relaxed_capture_mode(driver):
        intercepted = interceptor.allocate(context, lengths, element) if interceptor else None
        return intercepted or allocate_from_driver(context, lengths, element)


def to_device(values: ArrayLike, device: int | Device | None = None) -> DeviceArray:
    """A copy of a NumPy array, or of anything that NumPy makes one of."""
    import numpy as np

    host = np.asarray(values)
    if not host.dtype.isnative:
        host = host.astype(host.dtype.newbyteorder("="))
    array = empty(host.shape, host.dtype, device)
    array.copy_from(host)
    return array
