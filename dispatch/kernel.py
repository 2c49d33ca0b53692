"""Launching a kernel. Users see it through `Kernel`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial
from logging import INFO
from typing import Any, NamedTuple

from dispatch.argument_buffer import ArgumentBuffer
from dispatch.foreign import ArrayView
from dispatch.hook import PendingLaunch, interceptors
from dispatch.launch_checks import LaunchChecks
from dispatch.launch_config import TOO_MANY, LaunchConfig, dimensions, start_launch
from dispatch.loaded_module import LoadedModule
from dispatch.ordering import plan_streams
from dispatch.streams import order, stream_handle
from fatbin.formats.device.kernel_info import Param
from fatbin.support.log import log

Shape = int | Sequence[int]

_REMEMBERED_STREAMS = 64


class _Signature(NamedTuple):
    """A kernel's name in messages. It is demangled only if one is shown."""

    symbol: str
    params: tuple[Param, ...]

    def __str__(self) -> str:
        from fatbin.formats.device.demangle import signature_of

        return signature_of(self.symbol, self.params)


class LoadedKernel:
    def __init__(self, module: LoadedModule, name: str) -> None:
        """`name` is as `Module.kernel` takes it."""
        self.module = module
        self.symbol = module.find_kernel(name)
        self.params = module.params_of(self.symbol)
        self._signature = _Signature(self.symbol, self.params)
        self._context = module.context
        self._driver = module.context.driver
        with self._context.entered():
            self.handle = self._driver.get("cuModuleGetFunction", module.handle, self.symbol.encode())
        self._function = self._driver.binding.handle("CUfunction", self.handle)
        self._launch_plainly = self._driver.function("cuLaunchKernel")
        self._is_capturing = self._driver.function("cuStreamIsCapturing")
        self._arguments = ArgumentBuffer(self.params, self._context, self._signature)
        self._checks = LaunchChecks(module, self.symbol, self.handle, self._signature)
        #: Whether a launch with no `cluster` and no `cooperative` is known to pass the checks, whatever its arguments.
        self._may_launch_plainly = False
        #: A stream's handle in the form that the binding takes fastest.
        self._bound = lru_cache(_REMEMBERED_STREAMS)(partial(self._driver.binding.handle, "CUstream"))
        self._default_stream = self._bound(0)

    def launch(
        self,
        args: Sequence[Any],
        grid: Shape,
        block: Shape,
        shared: int,
        stream: Any,
        cluster: Shape | None,
        cooperative: bool | None,
    ) -> None:
        """A launch costs the driver a microsecond or two, so the common case here makes as few calls as it can."""
        context = self._context
        arguments = self._arguments
        if not self.module.is_loaded:
            self.module.check_loaded()
        if type(grid) is int and type(block) is int and 0 < grid < TOO_MANY and 0 < block < TOO_MANY:
            grid_x = grid
            block_x = block
            grid_y = grid_z = block_y = block_z = 1
        else:
            grid_x, grid_y, grid_z = dimensions("grid", grid)
            block_x, block_y, block_z = dimensions("block", block)
        given = None if stream is None else stream_handle(stream)
        pushed = context.push()
        try:
            with arguments.lock:
                if type(shared) is not int or (shared and not 0 < shared <= self._checks.shared_limit):
                    shared = self._checks.allow_shared(shared)
                warm_stream = arguments.fill_as_before(args, given) if interceptors.active is None else None
                if warm_stream is not None and cluster is None and cooperative is None and self._may_launch_plainly:
                    launched_on = warm_stream
                    (status,) = self._launch_plainly(
                        self._function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared,
                        self._bound(warm_stream) if warm_stream else self._default_stream, arguments.address, 0,
                    )  # fmt: skip
                    if status:
                        raise self._checks.explain(int(status), _config(grid, block, shared, cluster, cooperative))
                else:
                    config = _config(grid, block, shared, cluster, cooperative)
                    launched_on = self._check_and_launch(args, config, given, warm_stream)
                    if cluster is None and cooperative is None:
                        self._may_launch_plainly = not self._checks.may_sync_grid
                if launched_on:
                    context.other_streams_busy = True
                    _, is_captured = self._is_capturing(self._bound(launched_on))
                    if is_captured:
                        self._note_capture(launched_on, stream)
        finally:
            if pushed:
                context.pop()
        if log.isEnabledFor(INFO):
            where = f"device {context.device.ordinal}, stream {launched_on:#x}"
            log.info("launched %s on %s: %s", self, where, _config(grid, block, shared, cluster, cooperative))

    def launch_packed(self, arguments: bytes, config: LaunchConfig) -> None:
        """Launch on the default stream, with no interceptor and no check of the arguments. The context is current."""
        self._arguments.fill_with_bytes(arguments)
        if config.shared:
            config = config._replace(shared=self._checks.allow_shared(config.shared))
        config = self._allow(config)
        if status := self._start(config, 0):
            raise self._checks.explain(status, config)

    def _check_and_launch(
        self, args: Sequence[Any], config: LaunchConfig, given: int | None, warm_stream: int | None
    ) -> int:
        """Return the stream that it went on. With a `warm_stream`, the arguments are packed and need no ordering."""
        views = self._arguments.fill(args, given) if warm_stream is None else ()
        is_plain = config.cluster is None and config.cooperative is None
        if not (is_plain and self._may_launch_plainly):
            config = self._allow(config)
        if warm_stream is None:
            stream, status = self._launch_in_order(views, config, given)
        else:
            stream = warm_stream
            status = self._start(config, stream)
        if status:
            raise self._checks.explain(status, config)
        return stream

    def _allow(self, config: LaunchConfig) -> LaunchConfig:
        """The arguments have been packed. Return `config` as the driver should get it."""
        self._context.check_not_ended()
        if config.cooperative is None and self._checks.may_sync_grid:
            data = bytes(self._arguments.data)
            self._checks.check_reaches_no_sync([data[param.offset :][: param.size] for param in self.params])
        return self._checks.allow_kind(config)

    def _launch_in_order(
        self, views: Sequence[ArrayView | None], config: LaunchConfig, given: int | None
    ) -> tuple[int, int]:
        """Order the kernel with the streams of its arrays. Return its own stream, and the status."""
        stream, before, after = plan_streams(self._context, views, given)
        for other in before:
            order(self._driver, other, stream)
        start = partial(self._start, config, stream)
        if interceptor := interceptors.active:
            packed = bytes(self._arguments.data)
            pending = PendingLaunch(self.module, self.symbol, self.params, packed, views, config, stream, start)
            status = interceptor.launch(pending)
        else:
            status = start()
        if not status:
            for other in after:
                order(self._driver, stream, other)
        return stream, status

    def _start(self, config: LaunchConfig, stream: int) -> int:
        return start_launch(self._driver, self._function, config, stream, self._arguments.address)

    def _note_capture(self, handle: int, stream: object) -> None:
        """The launch went into a graph, which may run it at any time from now on."""
        self.module.keep_loaded()
        self._context.has_graphs = True
        self._context.captures.note_launch(handle, stream)

    def __str__(self) -> str:
        return str(self._signature)


def _config(grid: Shape, block: Shape, shared: int, cluster: Shape | None, cooperative: bool | None) -> LaunchConfig:
    cluster_sizes = None if cluster is None else dimensions("cluster", cluster)
    return LaunchConfig(dimensions("grid", grid), dimensions("block", block), shared, cluster_sizes, cooperative)
