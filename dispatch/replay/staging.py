"""Putting a recording's memory back on a device."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from dispatch.errors import DriverError
from dispatch.loaded_module import LoadedModule
from dispatch.replay import mapping
from dispatch.replay.contents import padded_slice, read_device, variables
from fatbin.errors import InputError
from fatbin.formats.buffers import align, align_down
from fatbin.formats.recording import Memory, Recording

#: A moved buffer keeps its address modulo this, because kernels choose their loads by alignment.
_ALIGNMENT = 256
_WORD = 8


class PlacedMemory(NamedTuple):
    memory: Memory
    #: Where it is in this replay.
    address: int


class _Move(NamedTuple):
    old_address: int
    #: How many addresses, from the old one on, count as pointing into it.
    reach: int
    new_address: int


class StagedMemory:
    """The module's context is current while this is used. `cleanup` frees what it takes."""

    def __init__(self, recording: Recording, module: LoadedModule, cleanup: ExitStack) -> None:
        self._recording = recording
        self._module = module
        self._cleanup = cleanup
        self._driver = module.context.driver
        #: What the loader put in each variable.
        self._as_loaded: dict[str, bytes] = {}
        recorded = recording.launch.memory
        if fixed := [memory for memory in recorded if memory.kind == "fixed"]:
            self._map(fixed)
        self.placed = list(self._place(recorded))
        cleanup.callback(self._driver.function("cuCtxSynchronize"))
        self._moves = []
        starts = {memory.address for memory in recorded}
        for memory, address in self.placed:
            if address != memory.address:
                # The address just past a buffer is the end of a range, unless another buffer starts there.
                reach = memory.size if memory.end in starts else memory.size + 1
                self._moves.append(_Move(memory.address, reach, address))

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
        old = np.frombuffer(data, "<u8", len(data) // _WORD)
        new = None
        for move in self._moves:
            offsets = old - np.uint64(move.old_address)  # A lower address wraps round to a huge offset.
            inside = offsets < move.reach
            if inside.any():
                if new is None:
                    new = old.copy()
                new[inside] = offsets[inside] + np.uint64(move.new_address)
        return data if new is None else new.tobytes() + data[old.nbytes :]

    def covers(self, recorded_address: int) -> bool:
        return any(memory.address <= recorded_address <= memory.end for memory, _ in self.placed)

    def _place(self, recorded: Sequence[Memory]) -> Iterator[PlacedMemory]:
        """A variable that this build lacks is left out, if neither the program nor the kernel had changed it."""
        present = {variable.name: variable for variable in variables(self._module)}
        for memory in recorded:
            variable = present.get(memory.name)
            if memory.kind == "fixed":
                yield PlacedMemory(memory, memory.address)
            elif memory.kind == "moved":
                misalignment = memory.address % _ALIGNMENT
                start = self._driver.get("cuMemAlloc", misalignment + memory.size)
                self._cleanup.callback(self._driver.function("cuMemFree"), start)
                yield PlacedMemory(memory, start + misalignment)
            elif variable and variable.size == memory.size:
                self._as_loaded[memory.name] = b"".join(read_device(self._driver, memory, variable.address))
                yield PlacedMemory(memory, variable.address)
            elif not memory.pristine or any(memory.after):
                raise InputError(
                    f"{self._module.bundle.name} has no variable {memory.name} of {memory.size:,} bytes, as the "
                    "recorded build had"
                )

    def _content(self, memory: Memory, after: bool) -> Iterator[bytes]:
        chunks = self._recording.after(memory) if after else self._recording.before(memory)
        for (offset, size), chunk in zip(memory.spans(), chunks, strict=True):
            if memory.kind == "moved":
                yield chunk
            elif memory.kind == "fixed":
                yield self.rebased(chunk)
            elif memory.pristine and not after:
                yield self._as_loaded[memory.name][offset : offset + size]
            else:
                yield self._with_loaded_addresses(memory, offset, chunk)

    def _with_loaded_addresses(self, memory: Memory, offset: int, chunk: bytes) -> bytes:
        """Keep each address that the loader filled in, such as a function's, unless it points at recorded memory."""
        initial = padded_slice(self._module.initial_values[memory.name], offset, len(chunk))
        loaded = self._as_loaded[memory.name][offset : offset + len(chunk)]
        count = len(chunk) // _WORD
        filled_in = np.flatnonzero(np.frombuffer(initial, "u8", count) != np.frombuffer(loaded, "u8", count))
        result = bytearray(self.rebased(chunk))
        for index in filled_in.tolist():
            word = slice(index * _WORD, (index + 1) * _WORD)
            recorded_address = int.from_bytes(chunk[word], "little")
            if recorded_address and not self.covers(recorded_address):
                result[word] = loaded[word]
        return bytes(result)

    def _map(self, fixed: Sequence[Memory]) -> None:
        context = self._module.context
        page = mapping.granularity(context)
        runs = _runs_of_pages(fixed, page)
        # The address is only a hint. Whole windows are the likelier to be granted, so they are tried first.
        for unit in (mapping.WINDOW, page):
            start = align_down(runs[0].start, unit)
            end = align(runs[-1].stop, unit)
            if mapping.reserve_at(context, start, end - start):
                break
        else:
            raise DriverError(
                f"cannot have the addresses {start:#x} to {end:#x}, which the recorded pointers hold. Replay in a "
                "process that has no recorded arrays alive, on a GPU and driver with virtual memory management"
            )
        self._cleanup.callback(self._driver.function("cuMemAddressFree"), start, end - start)
        for run in runs:
            mapping.map_at(context, run.start, len(run))
            self._cleanup.callback(self._driver.function("cuMemUnmap"), run.start, len(run))


def _runs_of_pages(buffers: Sequence[Memory], page: int) -> list[range]:
    """The addresses of the pages that hold `buffers`, with neighbours joined."""
    runs: list[range] = []
    for memory in sorted(buffers, key=lambda memory: memory.address):
        start = align_down(memory.address, page)
        if runs and start <= runs[-1].stop:
            start = runs.pop().start
        runs.append(range(start, align(memory.end, page)))
    return runs
