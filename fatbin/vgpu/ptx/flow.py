"""Control-flow analysis within one function: its loops, and the registers that must outlive a C function's call.

`routine` and `chunks` run it on the translated steps. Each analysis is one pass, so that long kernels stay cheap.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from itertools import accumulate

from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import Register


def in_loops(steps: Sequence[Step]) -> list[bool]:
    """Return, for each step, whether it lies between a backward branch and that branch's target."""
    depth_changes = [0] * (len(steps) + 1)
    for index, step in enumerate(steps):
        for label in step.branch_targets:
            if label.index <= index:
                depth_changes[label.index] += 1
                depth_changes[index + 1] -= 1
    return [depth > 0 for depth in accumulate(depth_changes[:-1])]


def branch_targets(steps: Sequence[Step]) -> set[int]:
    """Return the index of each step that one of these branches to."""
    return {label.index for step in steps for label in step.branch_targets}


def used_registers(steps: Sequence[Step]) -> set[Register]:
    """Return every register that one of the steps reads or writes."""
    registers: set[Register] = set()
    for step in steps:
        registers.update(step.reads, step.writes)
    return registers


def exposed_registers(steps: Sequence[Step], entries: Container[int]) -> set[Register]:
    """Return the registers that may be read after an entry, before they are written again.

    `entries` holds the index of each step that control can reach other than from the step before it.
    """
    exposed: set[Register] = set()
    written: set[Register] = set()
    for index, step in enumerate(steps):
        if index in entries:
            written = set()
        exposed |= step.reads - written
        if not step.instruction.guard:  # A guarded step may leave its destinations as they were.
            written |= step.writes
    return exposed
