"""From a list of targets to the jobs that make them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fatbin.targets.arch_list import parse_arch
from fatbin.targets.target import Target


class Job(NamedTuple):
    """One run of the front end and of ptxas, which gives both the cubin and the PTX of a target."""

    target: Target
    cubin: bool
    ptx: bool
    #: The plain form of an `a` or `f` target, which is left out if the source builds only with the suffix.
    optional: bool = False


def plan_jobs(targets: Sequence[Target], ptx: str, unbuildable: frozenset[Target] = frozenset()) -> list[Job]:
    """`unbuildable` holds optional targets that have failed, so that the next best take their place."""
    asked = {target.as_cubin for target in targets}
    plain = sorted({target.plain for target in asked} - unbuildable)
    lowest_and_highest = plain[:1] + plain[-1:]
    with_ptx = {target.as_cubin for target in targets if target.virtual}
    choice = ptx.strip().lower()
    if choice == "auto":
        with_ptx.update(lowest_and_highest)
    elif choice == "all":
        with_ptx.update(asked, lowest_and_highest)
    elif choice != "none":
        with_ptx.update(target.as_cubin for target in parse_arch(ptx))
        asked |= with_ptx
    return [
        Job(target, cubin=target in targets, ptx=target in with_ptx, optional=target not in asked)
        for target in sorted(asked | with_ptx)
    ]
