"""Asynchronous copies and stores, and `mbarrier`, which waits for them. The C is in `../runtime/asynchronous.h`.

A `cp.async` reads at once, but writes only when its thread waits for its group, so a missing wait gives stale data.
One that signals an `mbarrier`, a bulk copy and an asynchronous store are done at once.
"""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.memory import checked_pointer, generic_address, take_ordering, take_space
from fatbin.vgpu.ptx.step import Step, c_type
from fatbin.vgpu.ptx.syntax import Number, Register, type_bytes

_HEADER = "asynchronous.h"
_MBARRIER_SIZE = 8
_COPY_SIZES = (4, 8, 16)
_COMPLETES_MBARRIER = "mbarrier::complete_tx::bytes"
#: The spaces of a bulk copy, by the names that `memory` has for them.
_BULK_SPACES = {"global": "global", "shared::cta": "shared", "shared::cluster": "cluster"}


def _mbarrier_at(step: Step, index: int, space: str) -> str:
    step.kernel.include(_HEADER)
    return f"(MemoryBarrier *){checked_pointer(step, index, space, _MBARRIER_SIZE)}"


def _cp(step: Step) -> None:
    step.kernel.include(_HEADER)
    step.require("async")
    if step.accept("bulk"):
        _bulk_copy(step)
    elif step.accept("commit_group"):
        step.code.append("commit_copies(t);")
    elif step.accept("wait_group"):
        step.code.append(f"finish_copy_groups(t, {step.read(0, 'u32')});")
    elif step.accept("wait_all"):
        step.code.append("finish_all_copies(t);")
    elif step.accept("mbarrier"):
        _arrive_after_copies(step)
    else:
        _copy(step)


def _copy(step: Step) -> None:
    """Translate `cp.async [to], [from], size`. A fourth operand may say how many bytes to read, or to read none."""
    step.require("shared", "shared::cta")
    step.require("global")
    has_cache_policy = step.accept("L2::cache_hint")
    take_ordering(step)
    size = step.operand(2)
    if not isinstance(size, Number) or size.value not in _COPY_SIZES:
        raise step.unsupported(" of this size")
    bytes_to_read = str(size.value)
    if len(step.operands) > (4 if has_cache_policy else 3):
        limit = step.resolve(step.operand(3))
        if isinstance(limit, Register) and limit.bits == 1:
            bytes_to_read = f"{step.read(3, 'pred')} ? 0 : {size.value}"
        else:
            bytes_to_read = step.read(3, "u32")
    to = checked_pointer(step, 0, "shared", int(size.value))
    source = f"{step.kernel.new_site()}, {generic_address(step, 1, 'global')}"
    step.code.append(f"begin_copy(w, t, {to}, {source}, {size.value}, {bytes_to_read}, {step.line});")


def _arrive_after_copies(step: Step) -> None:
    """Without `.noinc`, the instruction adds an arrival to those awaited, and then makes it, which cancel out."""
    step.require("arrive")
    count = int(step.accept("noinc"))
    barrier = _mbarrier_at(step, 0, take_space(step))
    step.code.append(f"finish_all_copies(t); arrive(w, t, {barrier}, {count}, {step.line});")


def _bulk_copy(step: Step) -> None:
    """Translate `cp.async.bulk [to], [from], size`, which may have an mbarrier after that."""
    spaces = [_BULK_SPACES[word] for word in step.remaining_modifiers if word in _BULK_SPACES]
    step.ignore(*_BULK_SPACES, "bulk_group")
    take_ordering(step)
    if step.take("commit_group", "wait_group", "prefetch"):
        step.ignore("read")
        return
    if len(spaces) != 2:
        raise step.unsupported()
    sides = [f"{step.kernel.new_site()}, {generic_address(step, index, space)}" for index, space in enumerate(spaces)]
    size = step.read(2, "u32")
    step.code.append(f"copy_in_bulk(w, t, {', '.join(sides)}, {size}, {step.line});")
    if step.accept(_COMPLETES_MBARRIER):
        step.code.append(f"expect_bytes({_mbarrier_at(step, 3, spaces[0])}, -{size});")


def store(step: Step) -> None:
    """Translate `st.async [to], value, [mbarrier]`."""
    step.require(_COMPLETES_MBARRIER)
    step.ignore("async", "v2", "v4")
    space = take_space(step)
    take_ordering(step)
    values = step.elements(1)
    size = type_bytes(step.type) * len(values)
    step.code.append(f"{c_type(step.type)} *p = {checked_pointer(step, 0, space, size)};")
    for index, value in enumerate(values):
        step.code.append(f"p[{index}] = {step.read(value, step.type)};")
    step.code.append(f"expect_bytes({_mbarrier_at(step, 2, space)}, -{size});")


def _mbarrier(step: Step) -> None:
    step.kernel.include(_HEADER)
    space = take_space(step)
    take_ordering(step)
    if kind := step.take("arrive", "arrive_drop"):
        _arrive(step, space, drops=kind == "arrive_drop")
    elif step.take("test_wait", "try_wait"):
        step.suspend("YIELDING")
        phase = f"{step.read(2, 'u32')} & 1" if step.accept("parity") else f"phase_of({step.read(2, 'b64')})"
        step.write(0, "pred", f"({_mbarrier_at(step, 1, space)})->phase != ({phase})")
    elif step.accept("init"):
        step.code.append(f"initialize_barrier({_mbarrier_at(step, 0, space)}, {step.read(1, 'u32')});")
    elif kind := step.take("expect_tx", "complete_tx"):
        sign = "-" if kind == "complete_tx" else ""
        step.code.append(f"expect_bytes({_mbarrier_at(step, 0, space)}, {sign}{step.read(1, 'u32')});")
    elif step.accept("pending_count"):
        step.write(0, "u32", f"pending_of({step.read(1, 'b64')})")
    else:
        step.require("inval")
        step.code.append(f"initialize_barrier({_mbarrier_at(step, 0, space)}, 0);")


def _arrive(step: Step, space: str, *, drops: bool) -> None:
    """Translate `mbarrier.arrive state, [barrier], count`. With `.expect_tx`, the count is one of bytes."""
    step.ignore("noComplete")
    step.code.append(f"MemoryBarrier *barrier = {_mbarrier_at(step, 1, space)};")
    count = "1"
    if step.accept("expect_tx"):
        step.code.append(f"expect_bytes(barrier, {step.read(2, 'u32')});")
    elif len(step.operands) > 2:
        count = step.read(2, "u32")
    if drops:
        step.code.append(f"barrier->expected -= {count};")
    step.write(0, "b64", f"arrive(w, t, barrier, {count}, {step.line})")


HANDLERS = {"cp": _cp, "mbarrier": _mbarrier}
