"""Finding loops and their properties, such as an unroll pragma. The branch back to a header names a list of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from fatbin.builder.passes.ir_module import LABEL, NAME, IrFunction, IrModule

_BACK_EDGE = re.compile(r"  br .*!llvm\.loop !(?P<node>\d+)")
_NODE = re.compile(r"^!(\d+) = (.*)", re.MULTILINE)
#: A loop's node starts with itself.
_START_OF_NODE = re.compile(r"^!(?P<node>\d+) = distinct !\{!(?P=node)\b", re.MULTILINE)


class Loop(NamedTuple):
    node: str
    #: From its header to the branch back to it. The optimiser may have put some of its blocks elsewhere.
    lines: range


def loops_in(function: IrFunction) -> list[Loop]:
    starts = {}
    loops = []
    for number, line in enumerate(function.body.split("\n")):
        if label := LABEL.match(line):
            starts[label[1]] = number
        elif edge := _BACK_EDGE.match(line):
            earlier = [starts[target] for target in re.findall(f"label %({NAME})", line) if target in starts]
            loops.append(Loop(edge["node"], range(max(earlier, default=number), number)))
    return loops


class LoopMetadata:
    """A node is known by its number."""

    def __init__(self, module: IrModule) -> None:
        self._module = module
        self._texts = dict(_NODE.findall(module.globals))

    def nodes(self) -> set[str]:
        return {
            node for function in self._module.functions for node in re.findall(r"!llvm\.loop !(\d+)", function.body)
        }

    def properties(self, node: str) -> str:
        """The text of the node, and of those that it lists."""
        return " ".join(self._texts[listed] for listed in re.findall(r"!(\d+)", self._texts[node]))

    def has_pragma(self, node: str) -> bool:
        return '"llvm.loop.unroll.' in self.properties(node)

    def keep_rolled(self, nodes: set[str]) -> None:
        """As `#pragma unroll 1`, on each loop that has no pragma."""
        self.add({node: '!"llvm.loop.unroll.disable"' for node in nodes if not self.has_pragma(node)})

    def add(self, properties: Mapping[str, str]) -> None:
        """Append one property to each of these loops' nodes."""

        def extended(start: re.Match[str]) -> str:
            return f"{start[0]}, !{{{properties[start['node']]}}}" if start["node"] in properties else start[0]

        self._module.substitute(_START_OF_NODE, extended)
