"""The properties of loops, such as an unroll pragma. The branch back to a loop's header names a node that lists them."""

from __future__ import annotations

import re
from collections.abc import Mapping

from fatbin.builder.passes.ir_module import IrModule

_NODE = re.compile(r"^!(\d+) = (.*)", re.MULTILINE)
#: A loop's node starts with itself.
_START_OF_NODE = re.compile(r"^!(?P<node>\d+) = distinct !\{!(?P=node)\b", re.MULTILINE)


class LoopMetadata:
    """A node is known by its number."""

    def __init__(self, module: IrModule) -> None:
        self._module = module
        self._texts = dict(_NODE.findall(module.globals))

    def nodes(self) -> set[str]:
        return {node for function in self._module.functions for node in re.findall(r"!llvm\.loop !(\d+)", function.body)}

    def properties(self, node: str) -> str:
        """The text of the node, and of those that it lists."""
        return " ".join(self._texts[listed] for listed in re.findall(r"!(\d+)", self._texts[node]))

    def has_pragma(self, node: str) -> bool:
        return '"llvm.loop.unroll.' in self.properties(node)

    def add(self, properties: Mapping[str, str]) -> None:
        """Give each of these nodes one more."""

        def extended(start: re.Match[str]) -> str:
            return f"{start[0]}, !{{{properties[start['node']]}}}" if start["node"] in properties else start[0]

        self._module.substitute(_START_OF_NODE, extended)
