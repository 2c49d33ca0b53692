"""Branches, calls and the ways in which a thread ends."""

from __future__ import annotations

from fatbin.vgpu.ptx.step import RESUME, SUSPEND, Step, c_type
from fatbin.vgpu.ptx.syntax import Function, Label, Operand, Register, Variable, Vector

#: The functions that the driver provides, and how many results and parameters each has.
_PROVIDED = {"vprintf": ("PRINTF", 3), "__assertfail": ("ASSERT", 5), "malloc": ("MALLOC", 2), "free": ("FREE", 1)}


def _bra(step: Step) -> None:
    step.has("uni")
    label = step.label(step.operand(0))
    step.jumps, step.falls_through = [label], False
    step.code.append(f"goto step{label.index};")


def _brx(step: Step) -> None:
    step.pick("idx", "uni")
    step.jumps, step.falls_through = list(map(step.label, step.label(step.operand(1)).targets)), False
    cases = " ".join(f"case {index}: goto step{label.index};" for index, label in enumerate(step.jumps))
    step.code.append(
        f"switch ({step.read(0, 'u32')}) {{ {cases} }} fail(BAD_CALL, {step.read(0, 'u32')}, 0, {step.line});"
    )


def _ret(step: Step) -> None:
    step.has("uni")
    step.falls_through = False
    step.reads.update(result for result in step.place.function.results if isinstance(result, Register))
    step.code.append("goto finish;")


def _exit(step: Step) -> None:
    step.falls_through = False
    step.code.append("return EXITED;")


def _trap(step: Step) -> None:
    step.falls_through = False
    step.code.append(f"fail(TRAP, 0, 0, {step.line});")


def _nanosleep(step: Step) -> None:
    step.suspend("YIELDING")


def _call(step: Step) -> None:
    """`call (results), callee, (arguments), prototype`, where all but the callee may be absent."""
    step.has("uni")
    operands = list(step.operands)
    results = _list(operands)
    if not operands:
        raise step.unsupported()
    target, arguments = operands.pop(0), _list(operands)
    callee = step.resolve(target)
    formals = [*callee.results, *callee.params] if isinstance(callee, Function) else []
    offsets, copies_back = [], []
    for index, operand in enumerate([*results, *arguments]):
        found = step.resolve(operand)
        if isinstance(found, Variable) and found.space == "param":
            offsets.append(f"(u32){step.place.address_of(found)}")
            continue
        # Hand-written PTX may pass a register or a literal, which goes through a slot of the frame.
        formal = formals[index] if index < len(formals) else found
        kind = (
            formal.type
            if isinstance(formal, Variable)
            else f"b{max(formal.bits, 8) if isinstance(formal, Register) else 64}"
        )
        offsets.append(f"(u32){step.place.new_slot(16)}")
        slot = f"*({c_type(kind)} *)(t->local + {offsets[-1]})"
        if index < len(results):
            copies_back.append((operand, kind, slot))
        else:
            step.code.append(f"{slot} = {step.read(operand, kind)};")
    _invoke(step, target, callee, offsets)
    for operand, kind, slot in copies_back:
        step.write(operand, kind, slot)


def _list(operands: list[Operand]) -> tuple[Operand | Register, ...]:
    first = operands[0] if operands else None
    if not isinstance(first, Vector):
        return ()
    del operands[0]
    return first.items


def _invoke(step: Step, target: Operand, callee: object, offsets: list[str]) -> None:
    listed = f"(const u32[]){{{', '.join(offsets) or 0}}}"
    if isinstance(callee, Label | Variable) or callee is None:
        raise step.unsupported(" with this callee")
    if not isinstance(callee, Function):
        routine = f"routine_at(w, t, {step.read(target, 'u64')}, {len(offsets)}, {step.line})"
    elif callee.body and not callee.is_kernel and len(offsets) == len(callee.results) + len(callee.params):
        routine = f"CALLEE({callee.name})"
    elif _PROVIDED.get(callee.name, ("", -1))[1] == len(offsets):
        step.code.append(f"w->provide(w, t, {_PROVIDED[callee.name][0]}, {listed}, {step.line});")
        return
    else:
        raise step.unsupported(f" to {callee.name}, which the module does not define")
    step.calls.append(callee if isinstance(callee, Function) else None)
    # To resume a suspended call is to make it again: the callee then finds its own place.
    step.code += [
        RESUME,
        f"switch ({routine}(w, t, fp + FRAME, {listed})) {{ case EXITED: return EXITED; case SUSPENDED:",
    ]
    step.code += [SUSPEND, "case RETURNED:; }"]


HANDLERS = {
    "bra": _bra,
    "brx": _brx,
    "ret": _ret,
    "exit": _exit,
    "trap": _trap,
    "brkpt": _trap,
    "nanosleep": _nanosleep,
    "call": _call,
}
