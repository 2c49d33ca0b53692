"""Saving a launch, with the memory before and after it. Whatever goes wrong here costs a warning, and never the
launch.
"""

from __future__ import annotations

import ctypes
import os
import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from dispatch.arrays import DeviceArray
from dispatch.driver.session import Session
from dispatch.errors import DriverError
from dispatch.foreign import View
from dispatch.replay.arena import arena
from dispatch.replay.reachable import initial_value, survey
from fatbin.errors import FatbinError, InputError
from fatbin.formats.device.demangle import matches, plain_name
from fatbin.formats.recording import Launch, Memory, Writer
from fatbin.support.files import replacing
from fatbin.support.log import log

if TYPE_CHECKING:
    from dispatch.kernel import Kernel


def read_device(driver: Session, memory: Memory, address: int) -> Iterator[bytes]:
    """The chunks of `memory`, which now lies at `address`."""
    for offset, size in memory.spans():
        chunk = ctypes.create_string_buffer(size)
        driver.call("cuMemcpyDtoH", ctypes.addressof(chunk), address + offset, size)
        yield chunk.raw


@dataclass
class Recorder:
    folder: str
    kernels: Sequence[str]
    limit: int | None
    memory: int
    outputs: bool
    files: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.memory < 0 or (self.limit is not None and self.limit < 1):
            raise InputError("to record, give a limit of one launch or more, and a size in bytes for the memory")
        self._seen: Counter[object] = Counter()
        self._warned = False
        #: Held by every launch, so that no other writes to memory between two snapshots.
        self._lock = threading.RLock()

    def place(self, array: DeviceArray) -> bool:
        """Whether the array got its memory from the reserved range."""
        try:
            arena.place(array)
        except DriverError as error:
            if not self._warned:
                log.warning("recording: %s, so some arrays will not keep their addresses in a replay", error)
            self._warned = True
        return bool(array.pointer)

    def launch(
        self,
        kernel: Kernel,
        views: Sequence[View | None],
        shape: tuple[int, ...],
        shared: int,
        stream: int,
        start: Callable[[], int],
    ) -> int:
        """Call `start` once, and return its status."""
        with self._lock:
            key = kernel.module.bundle.name, kernel.name, shape, shared
            if self._seen[key] == self.limit or not matches(kernel.name, self.kernels) or _is_capturing(kernel, stream):
                return start()
            self._seen[key] += 1
            status = None
            try:
                with ExitStack() as stack:
                    held = arena.arrays_on(kernel.module.device.ordinal)  # None may be freed while it is read.
                    launch = self._describe(kernel, views, shape, shared)
                    path = os.path.join(self.folder, self._file_name(kernel))
                    writer = Writer(stack.enter_context(open(stack.enter_context(replacing(path)), "w+b")))
                    _save_inputs(kernel, launch, writer)
                    if status := start():
                        self._seen[key] -= 1
                        raise DriverError("the launch failed")
                    if self.outputs:
                        _save_outputs(kernel, launch, writer)
                    writer.finish(launch, bytes(kernel.module.bundle))
                    del held
            except (FatbinError, MemoryError) as error:
                log.warning("%s was not recorded: %s", kernel, error)
                return start() if status is None else status
            self.files.append(path)
            log.info("recorded %s in %s", kernel, path)
            return status

    def _describe(self, kernel: Kernel, views: Sequence[View | None], shape: tuple[int, ...], shared: int) -> Launch:
        arguments, gpu = bytes(kernel._parameters.buffer), kernel.module.device.gpu
        memory, notes = survey(kernel, arguments, views)
        if (total := sum(item.size for item in memory)) > self.memory:
            raise InputError(
                f"it can reach {total:,} bytes, and the limit is {self.memory:,}; raise FATBIN_RECORD_MEMORY, or "
                "memory="
            )
        where = gpu.name, str(gpu.capability), str(gpu.driver.cuda), str(kernel.module.image.target)
        return Launch(kernel.name, kernel.params, arguments.hex(), shape[:3], shape[3:], shared, *where, memory, notes)

    def _file_name(self, kernel: Kernel) -> str:
        """In the order of the launches, and never that of another process's file."""
        name = re.sub(r"\W+", "_", plain_name(kernel.name), flags=re.ASCII)
        return f"{len(self.files) + 1:04}-{name.strip('_')[:64]}-{os.urandom(4).hex()}.recording"


def _is_capturing(kernel: Kernel, stream: int) -> bool:
    """Such a launch goes into a graph and does not run, and waiting for it would spoil the graph."""
    status, capturing = kernel.module._context.driver.function("cuStreamIsCapturing")(stream)
    return not status and bool(int(capturing))


def _save_inputs(kernel: Kernel, launch: Launch, writer: Writer) -> None:
    driver = kernel.module._context.driver
    driver.call("cuCtxSynchronize")
    for memory in launch.memory:
        memory.pristine = memory.kind == "variable"
        initial = initial_value(kernel.module, memory.name) if memory.pristine else b""
        for (offset, size), chunk in zip(memory.spans(), read_device(driver, memory, memory.address), strict=True):
            memory.pristine = memory.pristine and chunk == initial[offset : offset + size].ljust(size, b"\0")
            memory.before.append(writer.put(chunk))


def _save_outputs(kernel: Kernel, launch: Launch, writer: Writer) -> None:
    """A launch that faults is the one most worth having. The program meets the fault at its next call, as it would."""
    driver = kernel.module._context.driver
    (status,) = driver.function("cuCtxSynchronize")()
    if status:
        launch.notes.append(f"the kernel failed ({driver.error_name(status)}), so it has no outputs")
        return
    for memory in launch.memory:
        chunks = zip(memory.before, read_device(driver, memory, memory.address), strict=True)
        memory.after = [writer.put_change(before, chunk) for before, chunk in chunks]
    launch.outputs = True
