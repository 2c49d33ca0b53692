"""What the PTX of a kernel shows of how it has to be launched. A cubin records neither of these things.

A cooperative launch gives the kernel a workspace, whose address is in `%envreg1` and `%envreg2`. `grid.sync()` checks
that address, and traps if it is null; then one thread of each block arrives with an atomic on the workspace. Only the
kernel's own body is read, so a sync in a function that was not inlined is missed.
"""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from fatbin.formats.device.ptx_kernels import kernel_body

_WORKSPACE_REGISTERS = frozenset((b"%envreg1", b"%envreg2"))
_STATEMENT = re.compile(
    rb"(?P<label>[\w$]+)\s*:(?!:)"
    rb"|\.(?:loc|file)\b[^\n]*"
    rb"|(?:@!?(?P<guard>[%\w$]+)\s+)?(?P<opcode>\.?\w+)[\w.:]*(?P<operands>[^;]*);?"
)
_NAME = re.compile(rb"[%\w$]+")
#: The instructions that make an address of those two registers, and a predicate of that address.
_DERIVING = (b"mov", b"cvt", b"cvta", b"bfi", b"shl", b"or", b"add", b"setp", b"not")
_ENDING = (b"ret", b"exit")

T = TypeVar("T")
Graph = Mapping[int, Sequence[int]]


class GridSync(Enum):
    NONE_SEEN = auto()
    #: A branch goes round it.
    ON_SOME_PATHS = auto()
    #: On every path through the kernel, or in every round of a loop.
    ALWAYS = auto()


class LaunchNeeds(NamedTuple):
    grid_sync: GridSync = GridSync.NONE_SEEN
    #: Whether it takes the address of another block's shared memory.
    maps_cluster_memory: bool = False


class _PtxInstruction(NamedTuple):
    guard: bytes
    opcode: bytes
    operands: list[bytes]


def launch_needs(text: bytes, kernel: str) -> LaunchNeeds | None:
    """None if `text` does not define `kernel`."""
    body = kernel_body(text, kernel)
    if body is None:
        return None
    grid_sync = _grid_sync(body) if b"%envreg" in body else GridSync.NONE_SEEN
    return LaunchNeeds(grid_sync, maps_cluster_memory=re.search(rb"\bmapa\.", body) is not None)


def _grid_sync(body: bytes) -> GridSync:
    code, flow = _read_flow(body)
    derived = _derived_from_workspace(code)
    checks = {place for place, item in enumerate(code) if item.guard in derived and _may_trap(place, code, flow)}
    if not checks:
        return GridSync.NONE_SEEN
    unchecked_flow = {place: [] if place in checks else after for place, after in flow.items()}
    reached_unchecked = _reach(unchecked_flow, [0])
    if len(code) not in reached_unchecked:
        return GridSync.ALWAYS
    arrivals = (place for place, item in enumerate(code) if item.opcode == b"atom" and derived & set(item.operands))
    for head in _loop_heads(flow, arrivals):
        can_repeat_unchecked = head in reached_unchecked and head in _reach(unchecked_flow, unchecked_flow[head])
        if not can_repeat_unchecked:
            return GridSync.ALWAYS
    return GridSync.ON_SOME_PATHS


def _read_flow(body: bytes) -> tuple[list[_PtxInstruction], Graph]:
    """The instructions, and the places that can follow each. The place after the last one is the kernel's end."""
    code: list[_PtxInstruction] = []
    labels: defaultdict[bytes, list[int]] = defaultdict(list)
    for statement in _STATEMENT.finditer(body):
        if statement["label"]:
            labels[statement["label"]].append(len(code))
        elif statement["opcode"]:
            operands = _NAME.findall(statement["operands"])
            code.append(_PtxInstruction(statement["guard"] or b"", statement["opcode"], operands))
    flow: dict[int, list[int]] = {len(code): []}
    for place, item in enumerate(code):
        if item.opcode == b"bra" and item.operands:
            jumps = _nearest(labels[item.operands[0]], place)
        elif item.opcode == b"brx":
            jumps = [target for targets in labels.values() for target in targets]
        elif item.opcode in _ENDING:
            jumps = [len(code)]
        elif item.opcode == b"trap":
            jumps = []
        else:
            jumps = [place + 1]
        flow[place] = [*jumps, place + 1] if item.guard else jumps
    return code, flow


def _nearest(definitions: list[int], place: int) -> list[int]:
    """Inline assembly may define one label in several scopes. The list is empty if the label has no definition."""
    after = bisect(definitions, place)
    neighbours = definitions[max(after - 1, 0) : after + 1]
    return sorted(neighbours, key=lambda target: abs(target - place))[:1]


def _derived_from_workspace(code: Sequence[_PtxInstruction]) -> set[bytes]:
    """The registers that hold the workspace's address, or a test of it."""
    results: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for item in code:
        if item.opcode in _DERIVING:
            for source in item.operands[1:]:
                results[source].append(item.operands[0])
    return _reach(results, _WORKSPACE_REGISTERS)


def _may_trap(place: int, code: Sequence[_PtxInstruction], flow: Graph) -> bool:
    """Whether the instruction is a trap, or a branch with one on either side."""
    next_places = list(flow[place])
    for following in flow[place]:
        if following < len(code) and code[following].opcode == b"bra" and not code[following].guard:
            next_places += flow[following]
    return any(code[near].opcode == b"trap" for near in (place, *next_places) if near < len(code))


def _loop_heads(flow: Graph, inside: Iterable[int]) -> set[int]:
    """Where the outermost loop around each of these places is entered."""
    backwards: dict[int, list[int]] = {place: [] for place in flow}
    for place, following in flow.items():
        for target in following:
            backwards[target].append(place)
    heads = set()
    for place in inside:
        later = _reach(flow, flow[place])
        if place in later:
            loop = later & _reach(backwards, [place])
            heads |= {member for member in loop if not loop.issuperset(backwards[member])}
    return heads


def _reach(graph: Mapping[T, Sequence[T]], starts: Collection[T]) -> set[T]:
    reached = set(starts)
    pending = list(starts)
    while pending:
        found = set(graph[pending.pop()]) - reached
        reached |= found
        pending += found
    return reached
