"""From a list of targets to the jobs that make them."""

from __future__ import annotations

from typing import NamedTuple

from fatbin.targets.arch_list import parse_arch
from fatbin.targets.gencode import Gencodes
from fatbin.targets.target import Target


class Job(NamedTuple):
    """One run of the stages, which gives both the PTX of `arch` and the cubin of `target`."""

    target: Target
    #: What the source is compiled for. It is `target`, unless -gencode says otherwise.
    arch: Target
    cubin: bool
    ptx: bool
    #: The plain form of an `a` or `f` target, which is left out if the source builds only with the suffix.
    optional: bool = False


def plan_jobs(gencodes: Gencodes, ptx: str, unbuildable: frozenset[Target] = frozenset()) -> list[Job]:
    """`unbuildable` holds optional targets that have failed, so that the next best take their place."""
    asked = set(gencodes.values())
    plain = sorted({arch.plain for arch in asked} - unbuildable)
    lowest_and_highest = plain[:1] + plain[-1:]
    with_ptx = {arch for target, arch in gencodes.items() if target.virtual}
    choice = ptx.strip().lower()
    if choice == "auto":
        with_ptx.update(lowest_and_highest)
    elif choice == "all":
        with_ptx.update(asked, lowest_and_highest)
    elif choice != "none":
        with_ptx.update(target.as_cubin for target in parse_arch(ptx))
        asked |= with_ptx
    jobs = [
        Job(target, arch, cubin=True, ptx=target == arch and arch in with_ptx)
        for target, arch in gencodes.items()
        if not target.virtual
    ]
    ptx_alone = with_ptx - {job.arch for job in jobs if job.ptx}
    jobs += [Job(arch, arch, cubin=False, ptx=True, optional=arch not in asked) for arch in ptx_alone]
    return sorted(jobs)
