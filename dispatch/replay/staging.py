"""Putting a recording's memory back on a device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from dispatch.errors import DriverError
from dispatch.module import Module
from dispatch.replay import mapping
from dispatch.replay.reachable import initial_value, variables
from dispatch.replay.recorder import read_device
from fatbin.errors import InputError
from fatbin.formats.buffers import align
from fatbin.formats.recording import Memory, Recording

#: A moved buffer keeps its address modulo this, because kernels choose their loads by alignment.
_ALIGNMENT = 256


class Stage:
    """The module's context is current while this is used. `cleanup` frees what it takes."""

    def __init__(self, recording: Recording, module: Module, cleanup: ExitStack) -> None:
        self._recording, self._module, self._cleanup = recording, module, cleanup
        self._driver = module._context.driver
        listed = recording.launch.memory
        #: Each piece of memory that takes part, and where it is now.
        self.placed: list[tuple[Memory, int]] = []
        #: What the loader put in each variable.
        self._loaded: dict[str, bytes] = {}
        self._map([memory for memory in listed if memory.kind == "fixed"])
        here = {variable.name: variable for variable in variables(module)}
        for memory in listed:
            if memory.kind == "fixed":
                self.placed.append((memory, memory.address))
            elif memory.kind == "moved":
                start = self._driver.get("cuMemAlloc", memory.size + memory.address % _ALIGNMENT)
                cleanup.callback(self._driver.function("cuMemFree"), start)
                self.placed.append((memory, start + memory.address % _ALIGNMENT))
            elif (variable := here.get(memory.name)) and variable.size == memory.size:
                self._loaded[memory.name] = b"".join(read_device(self._driver, memory, variable.address))
                self.placed.append((memory, variable.address))
            elif not memory.pristine or any(memory.after):
                raise InputError(
                    f"{module.bundle.name} has no variable {memory.name} of {memory.size:,} bytes, as the "
                    "recorded build had"
                )
        cleanup.callback(self._driver.function("cuCtxSynchronize"))
        # The address just past a buffer is the end of a range, unless another buffer starts there.
        starts = {memory.address for memory in listed}
        self._moves = [
            (m.address, m.size + (m.address + m.size not in starts), now) for m, now in self.placed if now != m.address
        ]

    def restore(self) -> None:
        """Write the inputs. A variable that still had its initial value gets that of the build which is replayed."""
        for memory, address in self.placed:
            for (offset, size), chunk in zip(memory.spans(), self._content(memory, after=False), strict=True):
                self._driver.call("cuMemcpyHtoD", address + offset, np.frombuffer(chunk, "u1").ctypes.data, size)
        self._driver.call("cuCtxSynchronize")

    def expected(self, memory: Memory) -> Iterable[bytes]:
        return self._content(memory, after=any(memory.after))

    def rebased(self, data: bytes) -> bytes:
        """With each aligned word that points into memory which has moved pointing at its new place."""
        old = np.frombuffer(data, "<u8", len(data) // 8)
        new = None
        for was, size, now in self._moves:
            if (inside := old - np.uint64(was) < size).any():
                new = old.copy() if new is None else new
                new[inside] = old[inside] - np.uint64(was) + np.uint64(now)
        return data if new is None else new.tobytes() + data[len(old) * 8 :]

    def covers(self, address: int) -> bool:
        return any(0 <= address - memory.address <= memory.size for memory, _ in self.placed)

    def _content(self, memory: Memory, after: bool) -> Iterator[bytes]:
        chunks = self._recording.after(memory) if after else self._recording.before(memory)
        for (offset, size), chunk in zip(memory.spans(), chunks, strict=True):
            if memory.kind != "variable":
                yield self.rebased(chunk) if memory.kind == "fixed" else chunk
            elif memory.pristine and not after:
                yield self._loaded[memory.name][offset : offset + size]
            else:
                yield self._with_loaded_addresses(memory, offset, chunk)

    def _with_loaded_addresses(self, memory: Memory, offset: int, chunk: bytes) -> bytes:
        """Where the loader filled in an address that is not of recorded memory, such as a function's, its own
        stands.
        """
        result, count = bytearray(self.rebased(chunk)), len(chunk) // 8
        initial = initial_value(self._module, memory.name)[offset : offset + len(chunk)].ljust(len(chunk), b"\0")
        loaded = self._loaded[memory.name][offset : offset + len(chunk)]
        for start in (
            8 * np.flatnonzero(np.frombuffer(initial, "u8", count) != np.frombuffer(loaded, "u8", count))
        ).tolist():
            if (word := int.from_bytes(chunk[start : start + 8], "little")) and not self.covers(word):
                result[start : start + 8] = loaded[start : start + 8]
        return bytes(result)

    def _map(self, fixed: list[Memory]) -> None:
        if not fixed:
            return
        context = self._module._context
        page, runs = mapping.granularity(context), list[list[int]]()
        for memory in sorted(fixed, key=lambda item: item.address):
            start, end = memory.address // page * page, align(memory.address + memory.size, page)
            if runs and start <= runs[-1][1]:
                runs[-1][1] = end
            else:
                runs.append([start, end])
        # The address is only a hint. Whole windows are the likelier to be granted, so they are tried first.
        spans = [(runs[0][0] // unit * unit, align(runs[-1][1], unit)) for unit in (mapping.WINDOW, page)]
        granted = next((span for span in spans if mapping.reserve_at(context, span[0], span[1] - span[0])), None)
        start, end = granted or spans[-1]
        if not granted:
            raise DriverError(
                f"cannot have the addresses {start:#x} to {end:#x}, which the recorded pointers hold. Replay in a "
                "process that has no recorded arrays alive, on a GPU and driver with virtual memory management"
            )
        self._cleanup.callback(self._driver.function("cuMemAddressFree"), start, end - start)
        for start, end in runs:
            mapping.map_at(context, start, end - start)
            self._cleanup.callback(self._driver.function("cuMemUnmap"), start, end - start)
