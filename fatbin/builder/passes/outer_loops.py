"""Keep a loop rolled if `#pragma unroll N` is about to make a loop inside it large.

nvcc obeys the pragma first, and then finds the outer loop too large to unroll. LLVM unrolls the outer loop while it is
still small, and then multiplies every copy by N.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule
from fatbin.builder.passes.loops import LoopMetadata, loops_in

_COUNT = re.compile(r'"llvm\.loop\.unroll\.count", i32 (\d+)')
#: LLVM's own limit for an unrolled loop is 300 instructions, and the optimiser removes about half of these lines.
_MOST_LINES = 600


def run(module: IrModule) -> None:
    if "llvm.loop.unroll.count" not in module.globals:
        return
    metadata = LoopMetadata(module)
    rolled = set()
    for function in module.functions_with("!llvm.loop "):
        loops = loops_in(function)
        for inner in loops:
            count = _COUNT.search(metadata.properties(inner.node))
            if count and int(count[1]) * len(inner.lines) > _MOST_LINES:
                rolled |= {outer.node for outer in loops if inner.lines.start in outer.lines}
    metadata.keep_rolled(rolled)
