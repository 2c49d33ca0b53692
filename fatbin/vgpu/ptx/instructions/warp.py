"""Barriers, and the instructions that the threads of a warp execute together.

`translate_step` finds them in `HANDLERS`. For a warp-level instruction the scheduler does only one thing: once all
the lanes of a group have arrived, it puts the value of each in `t->peers` and their mask in `t->group`. Each thread
then works out its own result. To add such an instruction, write a handler that calls `_gather` and then computes its
result from those two fields.
"""

from __future__ import annotations

import zlib

from fatbin.vgpu.ptx.step import Step

_SHUFFLE_MODES = {"up": "SHUFFLE_UP", "down": "SHUFFLE_DOWN", "bfly": "SHUFFLE_BFLY", "idx": "SHUFFLE_IDX"}
#: The C with which `redux` combines the result so far, `a`, with the value of another lane, `b`.
_REDUCTIONS = {
    "add": "a + b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
}
#: The result of `vote`, where `yes` is the mask of the lanes whose predicate is true.
_VOTES = {"ballot": "yes", "any": "yes != 0", "all": "yes == t->group", "uni": "yes == 0 || yes == t->group"}
#: The result of `match`, where `same` is the mask of the lanes that have this lane's value.
_MATCHES = {"any": "same", "all": "same == t->group ? same : 0"}
#: The result of `bar.red`. `t->value` counts the threads whose predicate is true, and `t->group` all that took part.
_BARRIER_REDUCTIONS = {"popc": "t->value", "and": "t->value == t->group", "or": "t->value != 0"}


def _gather(step: Step, value: str, mask_index: int | None) -> None:
    """Offer `value` to the other lanes, and wait for theirs.

    If `mask_index` is the index of a member mask operand, the group is the lanes of that mask, once each has reached
    an instruction with the same opcode and modifiers. If it is None, the group is the lanes that reach this very one.
    """
    step.code.append(f"t->value = {value};")
    if mask_index is None:
        step.code.append(f"t->tag = {step.line};")
        step.suspend("CONVERGING")
    else:
        member_mask = step.read(mask_index, "u32")
        step.code.append(f"t->tag = {_tag(step)}; t->group = {member_mask} | 1u << LANE;")
        step.suspend("GATHERING")


def gather_whole_warp(step: Step, value: str = "0") -> None:
    """Do as `_gather` does, for an instruction that all 32 lanes have to execute."""
    step.require("sync")
    step.ignore("aligned")
    step.code.append(f"t->value = {value}; t->tag = {_tag(step)}; t->group = ~0u;")
    step.suspend("GATHERING")
    step.code.append(f"if (t->group != ~0u) fail(PARTIAL_WARP, t->group, 0, {step.line});")


def _tag(step: Step) -> str:
    return f"{zlib.crc32(str(step.instruction).encode())}u"


def _choose(step: Step, table: dict[str, str]) -> str:
    """Consume the modifier that selects a row of the table, and return that row's C."""
    return table[step.require(*table)]


def _shfl(step: Step) -> None:
    """Translate `shfl d|p, a, b, c, membermask`, which has the mask only with `.sync`."""
    mode = _choose(step, _SHUFFLE_MODES)
    mask_index = 4 if step.accept("sync") else None
    _gather(step, step.read(1, "b32"), mask_index)
    step.code.append(f"int from = shuffle_source({mode}, LANE, {step.read(2, 'u32')}, {step.read(3, 'u32')});")
    destination, *predicates = step.elements(0)
    step.write(destination, "b32", "t->peers[from >= 0 && t->group >> from & 1 ? from : LANE]")
    for predicate in predicates:
        step.write(predicate, "pred", "from >= 0")


def _vote(step: Step) -> None:
    """Translate `vote d, a, membermask`, which has the mask only with `.sync`."""
    result = _choose(step, _VOTES)
    mask_index = 2 if step.accept("sync") else None
    _gather(step, step.read(1, "pred"), mask_index)
    step.code.append("u32 yes = lanes_with(t, 1);")
    step.write(0, step.type, result)


def _match(step: Step) -> None:
    """Translate `match.sync d|p, a, membermask`."""
    result = _choose(step, _MATCHES)
    step.ignore("sync")
    _gather(step, step.read(1, step.type), mask_index=2)
    step.code.append("u32 same = lanes_with(t, t->value);")
    destination, *predicates = step.elements(0)
    step.write(destination, "b32", result)
    for predicate in predicates:
        step.write(predicate, "pred", "same == t->group")


def _redux(step: Step) -> None:
    """Translate `redux.sync d, a, membermask`."""
    combined = _choose(step, _REDUCTIONS)
    value_type = step.type.replace("b", "u")  # The C has u32, but no b32.
    step.require("sync")
    if value_type == "f32":
        raise step.unsupported()
    _gather(step, step.read(1, value_type), mask_index=2)
    step.code.append(
        f"{value_type} a = t->value; FOR_LANES(lane, t->group & ~(1u << LANE)) "
        f"{{ {value_type} b = t->peers[lane]; a = {combined}; }}"
    )
    step.write(0, value_type, "a")


def _activemask(step: Step) -> None:
    _gather(step, "0", mask_index=None)
    step.write(0, "b32", "t->group")


def _elect(step: Step) -> None:
    """Translate `elect.sync d|p, membermask`. The leader is the lowest lane of the group."""
    step.ignore("sync")
    _gather(step, "0", mask_index=1)
    destinations = step.elements(0)
    step.write(destinations[0], "b32", "__builtin_ctz(t->group)")
    step.write(destinations[-1], "pred", "__builtin_ctz(t->group) == LANE")


def _barrier(step: Step) -> None:
    step.ignore("cta", "aligned")
    if step.accept("cluster"):
        _cluster_barrier(step)
        return
    if step.accept("warp"):
        step.ignore("sync")
        _gather(step, "0", mask_index=0)
        return
    mode = step.require("sync", "arrive", "red")
    if mode == "red":
        _reducing_barrier(step)
    else:
        _plain_barrier(step, wait="ARRIVING" if mode == "arrive" else "AT_BARRIER")


def _cluster_barrier(step: Step) -> None:
    step.ignore("release", "relaxed", "acquire")  # A cluster's blocks all run on one core.
    if step.require("arrive", "wait") == "arrive":
        step.code.append("t->cluster_arrivals++;")
    else:
        step.suspend("AT_CLUSTER_BARRIER")


def _plain_barrier(step: Step, wait: str) -> None:
    """Translate `bar.sync barrier, threads` or `bar.arrive`. The count of threads is optional."""
    has_thread_count = len(step.operands) > 1
    thread_count = step.read(1, "u32") if has_thread_count else "0"
    _arrive(step, step.read(0, "u32"), thread_count, predicate="0")
    step.suspend(wait)


def _reducing_barrier(step: Step) -> None:
    """Translate `bar.red d, barrier, threads, predicate`. The count of threads is optional."""
    has_thread_count = len(step.operands) > 3
    thread_count = step.read(2, "u32") if has_thread_count else "0"
    predicate = step.read(len(step.operands) - 1, "pred")
    _arrive(step, step.read(1, "u32"), thread_count, predicate)
    step.suspend("AT_BARRIER")
    step.write(0, step.type, _choose(step, _BARRIER_REDUCTIONS))


def _arrive(step: Step, barrier: str, thread_count: str, predicate: str) -> None:
    """Tell the scheduler which of the block's 16 barriers the thread is at. A count of 0 means the whole block."""
    step.code.append(f"t->tag = {barrier} & 15; t->group = {thread_count}; t->value = {predicate};")


HANDLERS = {
    "shfl": _shfl,
    "vote": _vote,
    "match": _match,
    "redux": _redux,
    "activemask": _activemask,
    "elect": _elect,
    "bar": _barrier,
    "barrier": _barrier,
}
