"""Control-flow analysis within one function: its loops, and the registers that are live at each step.

`routine` runs it on the translated steps, to find where a thread may spin and what it must save when it suspends.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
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


def used_registers(steps: Sequence[Step]) -> set[Register]:
    """Return every register that one of the steps reads or writes."""
    registers: set[Register] = set()
    for step in steps:
        registers.update(step.reads, step.writes)
    return registers


def live_registers(
    steps: Sequence[Step], indices: Sequence[int], live_at_exit: Sequence[Register]
) -> dict[int, list[Register]]:
    """Return, for the step at each of `indices`, the registers that it or a later step may read before writing them.

    This is the usual backward liveness analysis, repeated until nothing changes. A set of registers is held as an
    integer with one bit for each register.
    """
    registers = sorted(used_registers(steps).union(live_at_exit), key=lambda register: register.c_name)
    bit_of = {register: 1 << position for position, register in enumerate(registers)}

    def bit_set(members: Iterable[Register]) -> int:
        return sum(bit_of[register] for register in members)

    uses = [bit_set(step.reads) for step in steps]
    # A guarded step may leave its destinations as they were, so it kills nothing.
    kills = [0 if step.instruction.guard else bit_set(step.writes) for step in steps]
    exit_index = len(steps)
    live_in = [0] * len(steps)
    live_in.append(bit_set(live_at_exit))
    changed = True
    while changed:
        changed = False
        for index in reversed(range(len(steps))):
            step = steps[index]
            live_out = 0
            if step.falls_through or step.instruction.guard:
                live_out = live_in[index + 1]
            for label in step.branch_targets:
                live_out |= live_in[min(label.index, exit_index)]
            live = (live_out & ~kills[index]) | uses[index]
            if live != live_in[index]:
                live_in[index] = live
                changed = True
    return {index: [register for register in registers if live_in[index] & bit_of[register]] for index in indices}
