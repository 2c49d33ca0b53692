"""Keep ptxas from unrolling a loop that has many texture fetches already.

It would move every fetch that an outer loop repeats to before that loop, and hold all the texels in registers.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule
from fatbin.builder.passes.loops import LoopMetadata, loops_in

_FETCH = re.compile(r'(?:"|@llvm\.nvvm\.)(?:tex|tld4)\.')
#: This many at a time hide their latency.
_ENOUGH_FETCHES = 8


def run(module: IrModule) -> None:
    rolled = set()
    for function in module.functions:
        if _FETCH.search(function.body):
            fetches = [number for number, line in enumerate(function.body.split("\n")) if _FETCH.search(line)]
            for loop in loops_in(function):
                if sum(number in loop.lines for number in fetches) >= _ENOUGH_FETCHES:
                    rolled.add(loop.node)
    if rolled:
        LoopMetadata(module).keep_rolled(rolled)
