"""What the PTX of a kernel shows of how it has to be launched. A cubin records neither of these things.

A cooperative launch gives the kernel a workspace, whose address is in `%envreg1` and `%envreg2`. `grid.sync()` checks
that address, and traps if it is null. Only the kernel's own body is read, so a sync in a function that was not inlined
is missed.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from fatbin.formats.device.ptx_conditions import ArgumentConditions
from fatbin.formats.device.ptx_flow import FlowInstruction, KernelFlow, reach
from fatbin.formats.device.ptx_kernels import kernel_text

_WORKSPACE_REGISTERS = ("%envreg1", "%envreg2")
#: The instructions that make an address of those two registers.
_ADDRESS_STEPS = ("mov", "cvt", "bfi", "shl", "or")
_REMEMBERED_OUTCOMES = 64


class Reached(Enum):
    NEVER = auto()
    MAYBE = auto()
    ALWAYS = auto()


class GridSyncs:
    """The places where a kernel checks for its workspace, and whether a launch comes to one."""

    def __init__(self, flow: KernelFlow, param_names: Sequence[str]) -> None:
        self._flow = flow
        self._null_tests = _null_tests(flow)
        tested = (place for place, instruction in enumerate(flow.code) if instruction.guard in self._null_tests)
        #: `is_valid()` makes the same test, with no trap after it.
        self.checks = {place for place in tested if _may_trap(flow, place)}
        self._conditions = ArgumentConditions(flow.code, param_names)
        self._follow = lru_cache(_REMEMBERED_OUTCOMES)(self._follow_branches)

    def reached_with(self, arguments: Sequence[bytes]) -> Reached:
        """`arguments` has the bytes of each parameter."""
        return self._follow(frozenset(self._conditions.predicates(arguments).items()))

    def _follow_branches(self, predicates: frozenset[tuple[str, int]]) -> Reached:
        known = self._null_tests | dict(predicates)
        up_to_a_check = reach(lambda place: () if place in self.checks else self._flow.after(place, known), [0])
        if not up_to_a_check & self.checks:
            return Reached.NEVER
        return Reached.MAYBE if self._flow.end in up_to_a_check else Reached.ALWAYS


class LaunchNeeds(NamedTuple):
    grid_syncs: GridSyncs | None = None
    #: Whether it takes the address of another block's shared memory.
    maps_cluster_memory: bool = False


def launch_needs(text: bytes, kernel: str, param_count: int) -> LaunchNeeds:
    """No needs are known if `text` does not define `kernel`, with that many parameters."""
    found = kernel_text(text, kernel)
    if found is None or len(found.param_names) != param_count:
        return LaunchNeeds()
    syncs = GridSyncs(KernelFlow(found.body), found.param_names) if "%envreg" in found.body else None
    maps_cluster_memory = re.search(r"\bmapa\.", found.body) is not None
    return LaunchNeeds(syncs if syncs and syncs.checks else None, maps_cluster_memory)


def _null_tests(flow: KernelFlow) -> dict[str, int]:
    """The predicates that compare the workspace's address with null, and their values in a launch that has none."""
    results: defaultdict[str, list[str]] = defaultdict(list)
    for instruction in flow.code:
        if instruction.opcode in _ADDRESS_STEPS:
            for source in instruction.sources:
                results[source] += instruction.results
    addresses = reach(results.__getitem__, _WORKSPACE_REGISTERS)
    tests = {}
    for instruction in flow.code:
        match instruction:
            case FlowInstruction("setp", ["eq" | "ne" as test, _], [predicate], [value, "0"]) if value in addresses:
                tests[predicate] = int(test == "eq")
    return tests


def _may_trap(flow: KernelFlow, place: int) -> bool:
    """Whether the instruction is a trap, or a branch with one on either side."""

    def past_a_jump(other: int) -> Sequence[int]:
        is_jump = other != flow.end and flow.code[other].opcode == "bra" and not flow.code[other].guard
        return flow.after(other, {}) if is_jump else ()

    nearby = {place} | reach(past_a_jump, flow.after(place, {}))
    return any(flow.code[other].opcode == "trap" for other in nearby - {flow.end})
