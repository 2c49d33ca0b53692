"""Keep a loop rolled if `#pragma unroll N` is about to make a loop inside it large.

nvcc obeys the pragma first, and then finds the outer loop too large to unroll. LLVM unrolls the outer loop while it is
still small, and then multiplies every copy by N.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.builder.passes.ir_module import LABEL, NAME, Function, IrModule
from fatbin.builder.passes.loop_metadata import LoopMetadata

_BACK_EDGE = re.compile(rf"  br .*?label %(?P<header>{NAME}).*!llvm\.loop !(?P<node>\d+)")
_COUNT = re.compile(r'"llvm\.loop\.unroll\.count", i32 (\d+)')
#: LLVM's own limit for an unrolled loop is 300 instructions, and the optimiser removes about half of these lines.
_MOST_LINES = 600


class _Loop(NamedTuple):
    node: str
    lines: range


def run(module: IrModule) -> None:
    if "llvm.loop.unroll.count" not in module.globals:
        return
    metadata = LoopMetadata(module)
    rolled = set()
    for function in module.functions_with("!llvm.loop "):
        loops = _loops_in(function)
        for inner in loops:
            count = _COUNT.search(metadata.properties(inner.node))
            if count and int(count[1]) * len(inner.lines) > _MOST_LINES:
                rolled |= {outer.node for outer in loops if inner.lines.start in outer.lines}
    metadata.add({node: '!"llvm.loop.unroll.disable"' for node in rolled if not metadata.has_pragma(node)})


def _loops_in(function: Function) -> list[_Loop]:
    """Before optimisation, a loop is the lines from its header to the branch back to it."""
    starts = {}
    loops = []
    for number, line in enumerate(function.body.split("\n")):
        if label := LABEL.match(line):
            starts[label[1]] = number
        elif (edge := _BACK_EDGE.match(line)) and edge["header"] in starts:
            loops.append(_Loop(edge["node"], range(starts[edge["header"]], number)))
    return loops
