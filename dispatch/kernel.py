"""Launching a kernel. Users see it through `Kernel`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from logging import INFO
from typing import Any

from dispatch import foreign
from dispatch.argument_buffer import ArgumentBuffer
from dispatch.errors import ArgumentError, DriverError
from dispatch.hook import LaunchConfig, PendingLaunch, interceptors
from dispatch.loaded_module import LoadedModule
from fatbin.support.log import log

Shape = int | Sequence[int]

#: Attributes of a function, and one of a device.
_MAX_THREADS = 0
_STATIC_SHARED = 1
_DYNAMIC_SHARED_LIMIT = 8
_DEVICE_SHARED_OPT_IN = 97
_TOO_MANY = 1 << 31


class LoadedKernel:
    def __init__(self, module: LoadedModule, name: str) -> None:
        """`name` is as `Module.kernel` takes it."""
        self.module = module
        self.symbol = module.find_kernel(name)
        self.params = module.params_of(self.symbol)
        self._context = module.context
        self._driver = module.context.driver
        with self._context.entered():
            self.handle = self._driver.get("cuModuleGetFunction", module.handle, self.symbol.encode())
        self._function = self._driver.binding.handle("CUfunction", self.handle)
        self._arguments = ArgumentBuffer(self.params, self._context)
        #: The dynamic shared memory that the kernel is known to be allowed.
        self._shared_limit = 0

    def launch(self, args: Sequence[Any], grid: Shape, block: Shape, shared: int, stream: Any) -> None:
        """A launch costs the driver a microsecond or two, so the common case here makes as few calls as it can."""
        context = self._context
        driver = self._driver
        arguments = self._arguments
        if not self.module.is_loaded:
            self.module.check_loaded()
        if type(grid) is int and type(block) is int and 0 < grid < _TOO_MANY and 0 < block < _TOO_MANY:
            grid_x = grid
            block_x = block
            grid_y = grid_z = block_y = block_z = 1
        else:
            grid_x, grid_y, grid_z = dimensions("grid", grid)
            block_x, block_y, block_z = dimensions("block", block)
        stream = 0 if stream is None else foreign.stream_handle(stream)
        pushed = context.push()
        try:
            with arguments.lock:
                if type(shared) is not int or not 0 <= shared <= self._shared_limit:
                    shared = self._allow_shared(shared)
                if interceptors.active is None and arguments.fill_as_before(args):
                    (status,) = driver.launch(
                        self._function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                        stream or driver.default_stream, arguments.address, 0,
                    )  # fmt: skip
                else:
                    config = LaunchConfig((grid_x, grid_y, grid_z), (block_x, block_y, block_z), shared)
                    status = self._check_and_launch(args, config, stream)
                if status:
                    raise self._explain(int(status), (grid_x, grid_y, grid_z), (block_x, block_y, block_z))
        finally:
            if pushed:
                context.pop()
        if stream:
            context.other_streams_busy = True
        if log.isEnabledFor(INFO):
            where = f"device {context.device.ordinal}, stream {stream:#x}"
            shape = f"grid {grid_x, grid_y, grid_z}, block {block_x, block_y, block_z}"
            log.info("launched %s on %s: %s, shared %d", self, where, shape, shared)

    def launch_packed(self, arguments: bytes, config: LaunchConfig) -> None:
        """Launch on the default stream, with no checks and no interceptor. The context has to be current."""
        self._arguments.fill_with_bytes(arguments)
        if config.shared:
            config = config._replace(shared=self._allow_shared(config.shared))
        if status := self._start(config, 0):
            raise self._explain(status, config.grid, config.block)

    def _check_and_launch(self, args: Sequence[Any], config: LaunchConfig, stream: int) -> int:
        """Check every argument, and order the kernel both ways with the streams of other libraries' arrays."""
        views = self._arguments.fill(args, self, stream)
        their_streams = {view.stream for view in views if view and view.stream}
        for theirs in their_streams:
            foreign.order(self._driver, theirs, stream)
        start = partial(self._start, config, stream)
        if interceptor := interceptors.active:
            packed = bytes(self._arguments.data)
            pending = PendingLaunch(self.module, self.symbol, self.params, packed, views, config, stream, start)
            status = interceptor.launch(pending)
        else:
            status = start()
        if not status:
            for theirs in their_streams:
                foreign.order(self._driver, stream, theirs)
        return status

    def _start(self, config: LaunchConfig, stream: int) -> int:
        grid, block, shared = config
        (status,) = self._driver.launch(self._function, *grid, *block, shared, stream, self._arguments.address, 0)
        return int(status)

    def _allow_shared(self, wanted: Any) -> int:
        """Beyond 48 KB, a kernel has to opt in."""
        if not hasattr(wanted, "__index__") or operator.index(wanted) < 0:
            raise ArgumentError(f"shared={wanted!r}: give a number of bytes")
        shared = operator.index(wanted)
        limit = self._driver.get("cuFuncGetAttribute", _DYNAMIC_SHARED_LIMIT, self.handle)
        if shared > limit:
            device = self._context.device
            on_device = self._driver.get("cuDeviceGetAttribute", _DEVICE_SHARED_OPT_IN, device.ordinal)
            static = self._driver.get("cuFuncGetAttribute", _STATIC_SHARED, self.handle)
            most = max(on_device - static, limit)
            if shared > most:
                raise ArgumentError(f"shared={shared} is more than the {most} bytes that {self} can have on {device}")
            self._driver.call("cuFuncSetAttribute", self.handle, _DYNAMIC_SHARED_LIMIT, shared)
        self._shared_limit = max(limit, shared)
        return shared

    def _explain(self, status: int, grid: tuple[int, ...], block: tuple[int, ...]) -> DriverError:
        error = self._driver.error(f"launching {self} with grid {grid} and block {block}", status)
        failed, most = self._driver.function("cuFuncGetAttribute")(_MAX_THREADS, self.handle)
        if not failed and math.prod(block) > most:
            return DriverError(f"{error}. A block of this kernel can have at most {most} threads", error.code)
        return error

    def __str__(self) -> str:
        from fatbin.formats.device.demangle import signature_of

        return signature_of(self.symbol, self.params)


def dimensions(name: str, shape: Any) -> tuple[int, ...]:
    """The x, y and z of a grid or a block."""
    try:
        sizes = tuple(map(operator.index, shape)) if hasattr(shape, "__len__") else (operator.index(shape),)
    except TypeError:
        sizes = ()
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or max(sizes) >= _TOO_MANY:
        raise ArgumentError(f"{name}={shape!r}: give one to three positive integers")
    return (*sizes, 1, 1)[:3]
