"""Barriers, and instructions that the threads of a warp execute together.

For the latter the scheduler does one thing: once all of a group have arrived, it puts the value that each brought in
`t->peers` and the group in `t->group`. Each thread then works out its own result.
"""

from __future__ import annotations

import zlib

from fatbin.vgpu.ptx.step import Step

_REDUCTIONS = {
    "add": "a + b",
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "and": "a & b",
    "or": "a | b",
    "xor": "a ^ b",
}
_VOTES = {"ballot": "yes", "any": "yes != 0", "all": "yes == t->group", "uni": "yes == 0 || yes == t->group"}
_BARRIER_RESULTS = {"popc": "t->value", "and": "t->value == t->group", "or": "t->value != 0"}


def _gather(step: Step, value: str, mask: int | None) -> None:
    """With a member `mask`, wait for its lanes to reach such an instruction. With none, take who reaches this one."""
    step.code.append(f"t->value = {value};")
    if mask is None:
        step.code.append(f"t->tag = {step.line};")
        step.suspend("CONVERGING")
    else:
        tag = zlib.crc32(str(step.instruction).encode())
        step.code.append(f"t->tag = {tag}u; t->group = {step.read(mask, 'u32')} | 1u << LANE;")
        step.suspend("GATHERING")


def _choose(step: Step, choices: dict[str, str]) -> str:
    if name := step.pick(*choices):
        return choices[name]
    raise step.unsupported()


def _shfl(step: Step) -> None:
    mode = _choose(step, {name: f"SHUFFLE_{name.upper()}" for name in ("up", "down", "bfly", "idx")})
    _gather(step, step.read(1, "b32"), 4 if step.has("sync") else None)
    step.code.append(f"int from = shuffle_source({mode}, LANE, {step.read(2, 'u32')}, {step.read(3, 'u32')});")
    value, *in_range = step.lanes(step.operand(0))
    step.write(value, "b32", "t->peers[from >= 0 && t->group >> from & 1 ? from : LANE]")
    for predicate in in_range:
        step.write(predicate, "pred", "from >= 0")


def _vote(step: Step) -> None:
    result = _choose(step, _VOTES)
    _gather(step, step.read(1, "pred"), 2 if step.has("sync") else None)
    step.code.append("u32 yes = lanes_with(t, 1);")
    step.write(0, step.type, result)


def _match(step: Step) -> None:
    result = _choose(step, {"any": "same", "all": "same == t->group ? same : 0"})
    step.has("sync")
    _gather(step, step.read(1, step.type), 2)
    step.code.append("u32 same = lanes_with(t, t->value);")
    mask, *all_same = step.lanes(step.operand(0))
    step.write(mask, "b32", result)
    for predicate in all_same:
        step.write(predicate, "pred", "same == t->group")


def _redux(step: Step) -> None:
    combine, kind = _choose(step, _REDUCTIONS), step.type.replace("b", "u")
    if not step.has("sync") or kind == "f32":
        raise step.unsupported()
    _gather(step, step.read(1, kind), 2)
    step.code.append(
        f"{kind} a = t->value; FOR_LANES(lane, t->group & ~(1u << LANE)) "
        f"{{ {kind} b = t->peers[lane]; a = {combine}; }}"
    )
    step.write(0, kind, "a")


def _activemask(step: Step) -> None:
    _gather(step, "0", None)
    step.write(0, "b32", "t->group")


def _elect(step: Step) -> None:
    step.has("sync")
    _gather(step, "0", 1)
    leader, elected = step.lanes(step.operand(0))[0], step.lanes(step.operand(0))[-1]
    step.write(leader, "b32", "__builtin_ctz(t->group)")
    step.write(elected, "pred", "__builtin_ctz(t->group) == LANE")


def _barrier(step: Step) -> None:
    """After a reduction, `t->value` counts the threads that said yes and `t->group` all that took part."""
    step.pick("cta", "aligned")
    if step.has("warp"):
        step.has("sync")
        _gather(step, "0", 0)
        return
    kind = step.pick("sync", "arrive", "red")
    if not kind:
        raise step.unsupported()
    reduces = kind == "red"
    last = len(step.operands) - 1
    count = step.read(1 + reduces, "u32") if last - reduces > reduces else "0"
    vote = step.read(last, "pred") if reduces else "0"
    step.code.append(f"t->tag = {step.read(int(reduces), 'u32')} & 15; t->group = {count}; t->value = {vote};")
    step.suspend("ARRIVING" if kind == "arrive" else "AT_BARRIER")
    if reduces:
        step.write(0, step.type, _choose(step, _BARRIER_RESULTS))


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
