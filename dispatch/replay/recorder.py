"""The interceptor that saves a launch, with the memory before and after it.

Whatever goes wrong here costs a warning, and never the launch.
"""

from __future__ import annotations

import os
import re
import threading
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dispatch.capture import is_capturing
from dispatch.context import Context
from dispatch.device_memory import DeviceMemory
from dispatch.driver.session import Session
from dispatch.errors import DriverError
from dispatch.hook import PendingLaunch
from dispatch.loaded_module import LoadedModule
from dispatch.replay.arena import arena
from dispatch.replay.contents import padded_slice, read_device
from dispatch.replay.reachable import Reachable
from fatbin.errors import FatbinError, InputError
from fatbin.formats.device.demangle import matches, plain_name, signature_of
from fatbin.formats.recording import Launch, Writer
from fatbin.support.files import writing
from fatbin.support.log import log

if TYPE_CHECKING:
    import numpy as np

_LONGEST_NAME = 64


class Recorder:
    """`dispatch.record` documents the settings."""

    def __init__(self, folder: str, kernels: Sequence[str], limit: int | None, memory: int, outputs: bool) -> None:
        if memory < 0 or (limit is not None and limit < 1):
            raise InputError("to record, give a limit of one launch or more, and a size in bytes for the memory")
        self.files: list[str] = []
        self._folder = folder
        self._kernels = kernels
        self._limit = limit
        self._memory_limit = memory
        self._outputs = outputs
        self._seen: Counter[object] = Counter()
        self._has_warned = False
        #: Held by every launch, so that no other writes to memory between two snapshots.
        self._lock = threading.RLock()

    def allocate(self, context: Context, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceMemory | None:
        try:
            return arena.allocate(context, shape, dtype)
        except DriverError as error:
            if not self._has_warned:
                log.warning("recording: %s, so some arrays will not keep their addresses in a replay", error)
            self._has_warned = True
            return None

    def launch(self, pending: PendingLaunch) -> int:
        with self._lock:
            key = pending.module.bundle.name, pending.symbol, pending.config
            is_wanted = self._seen[key] != self._limit and matches(pending.symbol, self._kernels)
            if not is_wanted or _is_capturing(pending):
                return pending.start()
            status = self._record(pending)
            if not status:
                self._seen[key] += 1
            return status

    def _record(self, pending: PendingLaunch) -> int:
        module = pending.module
        kernel = signature_of(pending.symbol, pending.params)
        path = os.path.join(self._folder, self._file_name(pending.symbol))
        arrays = arena.arrays_on(module.context.device.ordinal)  # While this holds them, none can be freed.
        status = None
        try:
            launch = self._describe(pending, arrays)
            with writing(path) as scratch, open(scratch, "w+b") as file:
                writer = Writer(file)
                _save_inputs(module, launch, writer)
                status = pending.start()
                if status:
                    raise DriverError("the launch failed")
                if self._outputs:
                    _save_outputs(module.context.driver, launch, writer)
                writer.finish(launch, module.bundle.data)
        except (FatbinError, MemoryError) as error:
            log.warning("%s was not recorded: %s", kernel, error)
            return pending.start() if status is None else status
        self.files.append(path)
        log.info("recorded %s in %s", kernel, path)
        return status

    def _describe(self, pending: PendingLaunch, arrays: list[DeviceMemory]) -> Launch:
        reachable = Reachable(pending, arrays)
        total = sum(memory.size for memory in reachable.memory)
        if total > self._memory_limit:
            raise InputError(
                f"it can reach {total:,} bytes, and the limit is {self._memory_limit:,}; "
                "raise FATBIN_RECORD_MEMORY, or memory="
            )
        gpu = pending.module.context.device.gpu
        return Launch(
            kernel=pending.symbol,
            params=pending.params,
            arguments=pending.arguments.hex(),
            grid=pending.config.grid,
            block=pending.config.block,
            shared=pending.config.shared,
            cluster=pending.config.cluster,
            cooperative=pending.config.cooperative,
            gpu=gpu.name,
            capability=str(gpu.capability),
            cuda=str(gpu.driver.cuda),
            image=str(pending.module.image.target),
            memory=reachable.memory,
            notes=reachable.notes,
        )

    def _file_name(self, symbol: str) -> str:
        """In the order of the launches, and never that of another process's file."""
        name = re.sub(r"\W+", "_", plain_name(symbol), flags=re.ASCII).strip("_")
        return f"{len(self.files) + 1:04}-{name[:_LONGEST_NAME]}-{os.urandom(4).hex()}.recording"


def _is_capturing(pending: PendingLaunch) -> bool:
    """Recording waits for the whole context, which would invalidate a capture on any of its streams."""
    context = pending.module.context
    return is_capturing(context.driver, pending.stream) or context.captures.is_under_way()


def _save_inputs(module: LoadedModule, launch: Launch, writer: Writer) -> None:
    driver = module.context.driver
    driver.call("cuCtxSynchronize")
    for memory in launch.memory:
        memory.pristine = memory.kind == "variable"
        initial = module.initial_values[memory.name] if memory.pristine else b""
        for (offset, size), chunk in zip(memory.spans(), read_device(driver, memory, memory.address), strict=True):
            if memory.pristine and chunk != padded_slice(initial, offset, size):
                memory.pristine = False
            memory.before.append(writer.put(chunk))


def _save_outputs(driver: Session, launch: Launch, writer: Writer) -> None:
    """A launch that faults is the one most worth having. The program meets the fault at its next call, as it would."""
    (status,) = driver.function("cuCtxSynchronize")()
    if status:
        launch.notes.append(f"the kernel failed ({driver.error_name(status)}), so it has no outputs")
        return
    for memory in launch.memory:
        chunks = zip(memory.before, read_device(driver, memory, memory.address), strict=True)
        memory.after = [writer.put_change(before, chunk) for before, chunk in chunks]
    launch.outputs = True
