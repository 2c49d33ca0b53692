"""The instructions of one PTX kernel, and the ways through them."""

from __future__ import annotations

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_STATEMENT = re.compile(
    r"(?P<label>[\w$]+)\s*:(?!:)"
    r"|\.(?:loc|file)\b[^\n]*"
    r"|(?:@(?P<negated>!?)(?P<guard>[%\w$]+)\s+)?(?P<name>\.?\w[\w.:]*)"
    r"\s*(?P<first>\{[^;}]*\}|[^;,]*)(?P<rest>[^;]*);?"
)
_OPERAND = re.compile(r"[-!]?[%\w$]+")


class FlowInstruction(NamedTuple):
    opcode: str
    #: Such as `["lt", "s32"]`.
    modifiers: list[str]
    #: The names in its first operand: what it writes, or where it jumps.
    results: list[str]
    sources: list[str]
    #: The predicate that it depends on, or ""; and the value of that for which it runs.
    guard: str
    runs_if: bool


class KernelFlow:
    """A place is an index of `code`. The place after the last instruction is the kernel's `end`."""

    def __init__(self, body: str) -> None:
        self.code: list[FlowInstruction] = []
        self._labels: defaultdict[str, list[int]] = defaultdict(list)
        for statement in _STATEMENT.finditer(body):
            if statement["label"]:
                self._labels[statement["label"]].append(len(self.code))
            elif statement["name"] and not statement["name"].startswith("."):
                self.code.append(_instruction(statement))
        self.end = len(self.code)
        self._every_label = [place for places in self._labels.values() for place in places]

    def after(self, place: int, known: Mapping[str, int]) -> Sequence[int]:
        """The places that can come next, given the values of some predicates."""
        if place == self.end:
            return []
        instruction = self.code[place]
        if not instruction.guard:
            return self._after_running(place)
        if instruction.guard not in known:
            return [*self._after_running(place), place + 1]
        runs = bool(known[instruction.guard]) == instruction.runs_if
        return self._after_running(place) if runs else [place + 1]

    def _after_running(self, place: int) -> Sequence[int]:
        instruction = self.code[place]
        if instruction.opcode == "bra" and instruction.results:
            return _nearest(self._labels[instruction.results[0]], place)
        if instruction.opcode == "brx":
            return self._every_label
        if instruction.opcode in ("ret", "exit"):
            return [self.end]
        return [] if instruction.opcode == "trap" else [place + 1]


def _instruction(statement: re.Match[str]) -> FlowInstruction:
    opcode, *modifiers = statement["name"].split(".")
    results = _OPERAND.findall(statement["first"])
    sources = _OPERAND.findall(statement["rest"])
    return FlowInstruction(opcode, modifiers, results, sources, statement["guard"] or "", not statement["negated"])


def _nearest(definitions: list[int], place: int) -> list[int]:
    """Inline assembly may define one label in several scopes. The list is empty if the label has no definition."""
    following = bisect(definitions, place)
    neighbours = definitions[max(following - 1, 0) : following + 1]
    return sorted(neighbours, key=lambda target: abs(target - place))[:1]


def reach(neighbours: Callable[[T], Iterable[T]], starts: Collection[T]) -> set[T]:
    """`starts`, and all that a graph leads to from them."""
    reached = set(starts)
    pending = list(starts)
    while pending:
        found = set(neighbours(pending.pop())) - reached
        reached |= found
        pending += found
    return reached
