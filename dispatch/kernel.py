"""Launching a kernel."""

from __future__ import annotations

import ctypes
import math
import operator
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dispatch.arguments import check_elements, pack_scalar, takes_pointer
from dispatch.arrays import DeviceArray
from dispatch.driver.session import Session
from dispatch.errors import ArgumentError, DriverError
from fatbin.formats.kernel import Param

if TYPE_CHECKING:
    from dispatch.module import Module

Shape = int | Sequence[int]

_MAX_THREADS = 0
_STATIC_SHARED = 1
_DYNAMIC_SHARED_LIMIT = 8
_DEVICE_SHARED_OPT_IN = 97


class Kernel:
    """A kernel of a loaded module. `name` is its symbol, and `params` says what it takes."""

    def __init__(self, module: Module, name: str, params: tuple[Param, ...], handle: int) -> None:
        self.module, self.name, self.params, self.handle = module, name, params, handle
        self._context = module._context
        self._lock = threading.Lock()
        # The driver copies the arguments during the call, so one buffer serves every launch.
        self._buffer = bytearray(max((param.offset + param.size for param in params), default=1))
        self._pinned = ctypes.c_char.from_buffer(self._buffer)
        self._pointers = (ctypes.c_void_p * len(params))(*(ctypes.addressof(self._pinned) + p.offset for p in params))
        self._shared_limit = 0

    def launch(self, *args: Any, grid: Shape, block: Shape, shared: int = 0, stream: Any = None) -> None:
        """Start the kernel, and return without waiting for it.

        `grid` and `block` have one to three dimensions, and `shared` is the bytes of dynamic shared memory.
        Raises `ArgumentError` if `args` do not suit the kernel's parameters.
        """
        if len(args) != len(self.params):
            raise ArgumentError(f"{self} takes {len(self.params)} arguments, not {len(args)}")
        shape, handle = (*_three("grid", grid), *_three("block", block)), int(stream or 0)
        with self._lock, self._context.entered() as driver:
            for number, (param, value) in enumerate(zip(self.params, args, strict=True), 1):
                try:
                    self._buffer[param.offset : param.offset + param.size] = self._pack(param, value)
                except ArgumentError as error:
                    raise ArgumentError(f"argument {number} of {self} {error}") from None
            if shared > self._shared_limit:
                self._allow_shared(driver, shared)
            (status,) = driver.function("cuLaunchKernel")(
                self.handle, *shape, shared, handle, ctypes.addressof(self._pointers), 0
            )
            if status:
                raise self._explain(driver, status, shape)
        if handle:
            self._context.other_streams_busy = True

    def _pack(self, param: Param, value: Any) -> bytes:
        if not isinstance(value, DeviceArray):
            return pack_scalar(param, value)
        if not takes_pointer(param):
            raise ArgumentError("takes a value, not an array")
        if value.device != self._context.device:
            raise ArgumentError(
                f"is on device {value.device.ordinal}, and the module is on {self._context.device.ordinal}"
            )
        check_elements(param, value.dtype.str)
        return value.pointer.to_bytes(8, "little")

    def _allow_shared(self, driver: Session, shared: int) -> None:
        """Beyond 48 KB, a kernel has to opt in."""
        limit = driver.get("cuFuncGetAttribute", _DYNAMIC_SHARED_LIMIT, self.handle)
        if shared > limit:
            most = driver.get("cuDeviceGetAttribute", _DEVICE_SHARED_OPT_IN, self._context.device.ordinal)
            most = max(most - driver.get("cuFuncGetAttribute", _STATIC_SHARED, self.handle), limit)
            if shared > most:
                raise ArgumentError(
                    f"shared={shared} is more than the {most} bytes that {self} can have on {self._context.device}"
                )
            driver.call("cuFuncSetAttribute", self.handle, _DYNAMIC_SHARED_LIMIT, shared)
        self._shared_limit = max(limit, shared)

    def _explain(self, driver: Session, status: int, shape: tuple[int, ...]) -> DriverError:
        error = driver.error(f"launching {self} with grid {shape[:3]} and block {shape[3:]}", status)
        failed, most = driver.function("cuFuncGetAttribute")(_MAX_THREADS, self.handle)
        if not failed and math.prod(shape[3:]) > most:
            return DriverError(f"{error}. A block of this kernel can have at most {most} threads", error.code)
        return error

    def __str__(self) -> str:
        from fatbin.formats.demangle import demangle

        readable = demangle(self.name)
        return readable if readable.endswith(")") else f"{readable}({', '.join(map(str, self.params))})"

    def __repr__(self) -> str:
        return f"<Kernel {self}>"


def _three(name: str, shape: Any) -> tuple[int, ...]:
    try:
        sizes = (operator.index(shape),) if not hasattr(shape, "__len__") else tuple(map(operator.index, shape))
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or not all(0 < size < 1 << 31 for size in sizes):
        raise ArgumentError(f"{name}={shape!r}: give one to three positive integers")
    return (*sizes, 1, 1)[:3]
