"""The entry of a short kernel that never suspends, written so that the loop over its threads has no calls.

A global access that misses its site calls the driver, which may change any site. With that call in the loop, clang
can keep nothing in registers from one thread to the next. So the steps are written twice. The fast path checks against
`cached_sites`, a private copy of the sites. On a miss it jumps to the same step of the slow path, which finishes the
thread, and `run_row` of `kernel.h` then copies the sites again. A step is repeated from its start, so its check of a
global address has to come before any of its effects.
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
        yield line.replace(f"{GLOBAL_ACCESS}(", f"cached_global_bytes(slow{index}, ")
    yield f"{ending} }}"
    yield from (f"slow{index}: {line}" for index, line in enumerate(lines))
    yield ending
