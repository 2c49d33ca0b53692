"""The one walk that the passes make over values, functions and types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping


def reachable(starts: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """`starts`, and all that `edges` lead to from them, in any number of steps."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        new = edges.get(waiting.pop(), set()) - found
        waiting += new
        found |= new
    return found


def reversed_edges(edges: Mapping[str, Iterable[str]]) -> dict[str, set[str]]:
    """From each function's callees, for example, to each function's callers."""
    sources: dict[str, set[str]] = {}
    for source, targets in edges.items():
        for target in targets:
            sources.setdefault(target, set()).add(source)
    return sources
