"""The entry of a short kernel that never suspends, written so that the loop over its threads has no calls.

A global access that misses its site calls the driver, which may change any site. With that call in the loop, clang
can keep nothing in registers from one thread to the next. So the steps are written twice. The first copy checks
against `known`, a private copy of the sites. On a miss it jumps to the same step of the second copy, which finishes
the thread in the usual way, and `run_row` of `kernel.h` then copies the sites again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fatbin.vgpu.ptx import flow
from fatbin.vgpu.ptx.instructions.memory import GLOBAL_ACCESS
from fatbin.vgpu.ptx.step import Step, declare_registers


def entry_body(steps: Sequence[Step]) -> Iterator[str]:
    labels = flow.branch_targets(steps)
    lines = [step.to_c(index, labelled=index in labels, suspends=False) for index, step in enumerate(steps)]
    ending = f"step{len(steps)}: finish: return RETURNED;"
    yield from declare_registers(flow.used_registers(steps))
    own_labels = ", ".join(f"step{index}" for index in sorted(labels | {len(steps)}))
    yield f"{{ __label__ finish, {own_labels};"
    for index, line in enumerate(lines):
        yield line.replace(f"{GLOBAL_ACCESS}(", f"known_bytes(usual{index}, ")
    yield f"{ending} }}"
    yield from (f"usual{index}: {line}" for index, line in enumerate(lines))
    yield ending
