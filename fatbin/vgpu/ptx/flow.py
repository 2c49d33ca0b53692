"""Control flow within a function: its loops, and the registers that are live at each step."""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import Register


def in_loops(steps: Sequence[Step]) -> list[bool]:
    """Whether each step lies between a backward branch and its target."""
    opened = [0] * (len(steps) + 1)
    for index, step in enumerate(steps):
        for label in step.jumps:
            if label.index <= index:
                opened[label.index] += 1
                opened[index + 1] -= 1
    depth, inside = 0, []
    for change in opened[:-1]:
        depth += change
        inside.append(depth > 0)
    return inside


def live_registers(
    steps: Sequence[Step], wanted: Sequence[int], at_exit: Sequence[Register]
) -> dict[int, list[Register]]:
    """For each wanted step, the registers that it or a later one may read before writing them."""
    used = {register for step in steps for register in step.reads | step.writes}
    registers = sorted(used.union(at_exit), key=lambda register: register.name)
    bit = {register: 1 << place for place, register in enumerate(registers)}
    reads = [sum(bit[register] for register in step.reads) for step in steps]
    # A guarded step may leave its destination as it was.
    kept = [-1 if step.instruction.guard else ~sum(bit[register] for register in step.writes) for step in steps]
    live = [0] * len(steps) + [sum(bit[register] for register in at_exit)]
    changed = True
    while changed:
        changed = False
        for index in range(len(steps) - 1, -1, -1):
            step = steps[index]
            after = live[index + 1] if step.falls_through or step.instruction.guard else 0
            for label in step.jumps:
                after |= live[min(label.index, len(steps))]
            if (before := after & kept[index] | reads[index]) != live[index]:
                live[index], changed = before, True
    return {index: [register for register in registers if live[index] & bit[register]] for index in wanted}
