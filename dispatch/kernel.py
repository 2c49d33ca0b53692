"""Launching a kernel."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from logging import INFO
from typing import TYPE_CHECKING, Any

from dispatch import foreign
from dispatch.driver.session import Session
from dispatch.errors import ArgumentError, DriverError
from dispatch.parameters import Parameters
from dispatch.replay import controls as switch
from fatbin.support.log import log

if TYPE_CHECKING:
    from dispatch.module import Module

Shape = int | Sequence[int]

_MAX_THREADS = 0
_STATIC_SHARED = 1
_DYNAMIC_SHARED_LIMIT = 8
_DEVICE_SHARED_OPT_IN = 97
_TOO_MANY = 1 << 31


class Kernel:
    """A kernel of a loaded module: its symbol `name`, its `params`, and its CUfunction as `handle`."""

    def __init__(self, module: Module, name: str, handle: int, parameters: Parameters) -> None:
        self.module, self.name, self.handle, self.params = module, name, handle, parameters.params
        self._parameters = parameters
        self._function = module._context.driver.binding.handle("CUfunction", handle)
        self._shared_limit = 0

    def launch(self, *args: Any, grid: Shape, block: Shape, shared: int = 0, stream: Any = None) -> None:
        """Start the kernel, and return without waiting for it.

        `grid` and `block` have one to three dimensions, and `shared` is the bytes of dynamic shared memory. `stream`
        is any library's stream, or its handle. Raises `ArgumentError` if `args` do not suit the kernel's parameters.
        """
        # A launch costs the driver a microsecond or two, so the common case here makes as few calls as it can.
        module, parameters = self.module, self._parameters
        context = module._context
        if not module._loaded:
            raise module._unloaded()
        if type(grid) is int and type(block) is int and 0 < grid < _TOO_MANY and 0 < block < _TOO_MANY:
            gx, bx = grid, block
            gy = gz = by = bz = 1
        else:
            (gx, gy, gz), (bx, by, bz) = three("grid", grid), three("block", block)
        handle = 0 if stream is None else foreign.stream_handle(stream)
        driver, pushed = context.driver, context.push()
        try:
            with parameters.lock:
                if type(shared) is not int or not 0 <= shared <= self._shared_limit:
                    shared = self._allow_shared(driver, shared)
                if not switch.recorder and parameters.fill_as_before(args):
                    on = handle or driver.default_stream
                    (status,) = driver.launch(self._function, gx, gy, gz, bx, by, bz, shared, on, parameters.address, 0)
                else:
                    status = self._launch_in_full(args, (gx, gy, gz, bx, by, bz), shared, handle)
                if status:
                    raise self._explain(driver, int(status), (gx, gy, gz, bx, by, bz))
        finally:
            if pushed:
                context.pop()
        if handle:
            context.other_streams_busy = True
        if log.isEnabledFor(INFO):
            where = f"device {context.device.ordinal}, stream {handle:#x}"
            log.info("launched %s on %s: grid %s, block %s, shared %d", self, where, (gx, gy, gz), (bx, by, bz), shared)

    def _launch_in_full(self, args: Sequence[Any], shape: tuple[int, ...], shared: int, stream: int) -> int:
        """Check every argument, and order the kernel both ways with the streams of other libraries' arrays."""
        driver, views = self.module._context.driver, self._parameters.fill(args, self, stream)
        theirs = {view.stream for view in views if view and view.stream}
        for other in theirs:
            foreign.order(driver, other, stream)
        start = partial(self._start, shape, shared, stream)
        status = (
            recorder.launch(self, views, shape, shared, stream, start) if (recorder := switch.recorder) else start()
        )
        for other in theirs if not status else ():
            foreign.order(driver, stream, other)
        return status

    def _launch_packed(self, arguments: bytes, shape: tuple[int, ...], shared: int) -> None:
        """For a replay, which has the parameters' bytes, and has made the context current."""
        driver, buffer = self.module._context.driver, self._parameters.buffer
        buffer[:] = arguments[: len(buffer)].ljust(len(buffer), b"\0")
        if status := self._start(shape, self._allow_shared(driver, shared) if shared else 0, 0):
            raise self._explain(driver, status, shape)

    def _start(self, shape: tuple[int, ...], shared: int, stream: int) -> int:
        launch = self.module._context.driver.launch
        return int(launch(self._function, *shape, shared, stream, self._parameters.address, 0)[0])

    def _allow_shared(self, driver: Session, wanted: Any) -> int:
        """Beyond 48 KB, a kernel has to opt in."""
        if not hasattr(wanted, "__index__") or (shared := operator.index(wanted)) < 0:
            raise ArgumentError(f"shared={wanted!r}: give a number of bytes")
        limit, device = driver.get("cuFuncGetAttribute", _DYNAMIC_SHARED_LIMIT, self.handle), self.module.device
        if shared > limit:
            most = driver.get("cuDeviceGetAttribute", _DEVICE_SHARED_OPT_IN, device.ordinal)
            most = max(most - driver.get("cuFuncGetAttribute", _STATIC_SHARED, self.handle), limit)
            if shared > most:
                raise ArgumentError(f"shared={shared} is more than the {most} bytes that {self} can have on {device}")
            driver.call("cuFuncSetAttribute", self.handle, _DYNAMIC_SHARED_LIMIT, shared)
        self._shared_limit = max(limit, shared)
        return shared

    def _explain(self, driver: Session, status: int, shape: tuple[int, ...]) -> DriverError:
        error = driver.error(f"launching {self} with grid {shape[:3]} and block {shape[3:]}", status)
        failed, most = driver.function("cuFuncGetAttribute")(_MAX_THREADS, self.handle)
        if not failed and math.prod(shape[3:]) > most:
            return DriverError(f"{error}. A block of this kernel can have at most {most} threads", error.code)
        return error

    def __str__(self) -> str:
        from fatbin.formats.device.demangle import demangle

        readable = demangle(self.name)
        return readable if readable.endswith(")") else f"{readable}({', '.join(map(str, self.params))})"

    def __repr__(self) -> str:
        return f"<Kernel {self}>"


def three(name: str, shape: Any) -> tuple[int, ...]:
    try:
        sizes = (*map(operator.index, shape),) if hasattr(shape, "__len__") else (operator.index(shape),)
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or max(sizes) >= _TOO_MANY:
        raise ArgumentError(f"{name}={shape!r}: give one to three positive integers")
    return (*sizes, 1, 1)[:3]
