"""Control flow: branches, calls, and the instructions that end or pause a thread.

`translate_step` finds them in `HANDLERS`. A handler that branches must set `step.branch_targets`, which `flow` reads.
To add a system call, list it in `_SYSTEM_CALLS` and in the `Provided` enum of `driver/library/abi.h`, and implement it
in `driver/library/provided.c`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from fatbin.vgpu.ptx.step import RESUME, SUSPEND, Step, c_type
from fatbin.vgpu.ptx.syntax import Function, Label, Operand, Register, Variable, Vector, type_bytes


class _SystemCall(NamedTuple):
    """A function that the driver provides."""

    c_name: str
    #: The number of its results and parameters together.
    formal_count: int


_SYSTEM_CALLS = {
    "vprintf": _SystemCall("PRINTF", 3),
    "__assertfail": _SystemCall("ASSERT", 5),
    "malloc": _SystemCall("MALLOC", 2),
    "free": _SystemCall("FREE", 1),
}

#: The size in bytes of a slot that passes a register or a literal, which is enough for the widest vector.
_SLOT_SIZE = 32


def _bra(step: Step) -> None:
    step.ignore("uni")
    label = step.label(step.operand(0))
    step.branch_targets = [label]
    step.code.append(f"goto step{label.index};")


def _brx(step: Step) -> None:
    step.ignore("idx", "uni")
    table = step.label(step.operand(1))
    step.branch_targets = [step.label(name) for name in table.targets]
    selector = step.read(0, "u32")
    cases = " ".join(f"case {index}: goto step{label.index};" for index, label in enumerate(step.branch_targets))
    step.code.append(f"switch ({selector}) {{ {cases} }} fail(BAD_CALL, {selector}, 0, {step.line});")


def _ret(step: Step) -> None:
    step.ignore("uni")
    step.code.append("goto finish;")


def _exit(step: Step) -> None:
    step.code.append("return EXITED;")


def _trap(step: Step) -> None:
    step.code.append(f"fail(TRAP, 0, 0, {step.line});")


def _nanosleep(step: Step) -> None:
    step.suspend("YIELDING")


def _no_effect(step: Step) -> None:
    """These tune registers, count events, or let launches overlap, which here they never do."""
    step.ignore("inc", "dec", "sync", "aligned", "mask", "launch_dependents", "wait")


def _call(step: Step) -> None:
    """Translate `call (results), callee, (arguments), prototype`, where all but the callee may be absent.

    Each result and argument is passed as its offset in the thread's local memory.
    """
    step.ignore("uni")
    operands = list(step.operands)
    results = _pop_list(operands)
    if not operands:
        raise step.unsupported()
    target = operands.pop(0)
    arguments = _pop_list(operands)
    callee = step.resolve(target)
    formals = callee.formals if isinstance(callee, Function) else []
    offsets = []
    results_in_slots = []
    for index, operand in enumerate([*results, *arguments]):
        actual = step.resolve(operand)
        if isinstance(actual, Variable) and actual.space == "param":
            offsets.append(f"(u32){step.routine.address_of(actual)}")
            continue
        # Hand-written PTX may pass a register, a vector or a literal, which goes through a slot of the frame.
        ptx_type = _slot_type(step, formals[index] if index < len(formals) else actual)
        offset = f"(u32){step.routine.new_slot(_SLOT_SIZE)}"
        offsets.append(offset)
        elements = actual.items if isinstance(actual, Vector) else (operand,)
        if len(elements) * type_bytes(ptx_type) > _SLOT_SIZE:
            raise step.unsupported(" with so long a vector")
        for position, element in enumerate(elements):
            slot = f"(({c_type(ptx_type)} *)(t->local + {offset}))[{position}]"
            if index < len(results):
                results_in_slots.append((element, ptx_type, slot))
            else:
                step.code.append(f"{slot} = {step.read(element, ptx_type)};")
    _invoke(step, target, callee, offsets)
    for element, ptx_type, slot in results_in_slots:
        step.write(element, ptx_type, slot)


def _pop_list(operands: list[Operand]) -> Sequence[Operand | Register]:
    """If the first operand is a list, remove it and return its items."""
    first = operands[0] if operands else None
    if not isinstance(first, Vector):
        return ()
    del operands[0]
    return first.items


def _slot_type(step: Step, passed: object) -> str:
    """Return the type of a slot's elements, from the formal parameter, or from the argument if that is unknown."""
    if isinstance(passed, Vector) and passed.items:
        passed = step.resolve(passed.items[0])
    if isinstance(passed, Variable):
        return passed.type
    if isinstance(passed, Register):
        return f"b{max(passed.bits, 8)}"  # A predicate takes a byte.
    return "b64"


def _invoke(step: Step, target: Operand, callee: object, offsets: list[str]) -> None:
    """Add the C for the call itself. `callee` is what the operand `target` resolves to."""
    if callee is None or isinstance(callee, Label | Variable):
        raise step.unsupported(" with this callee")
    initialisers = ", ".join(offsets) or "0"  # C has no empty arrays.
    args = f"(const u32[]){{{initialisers}}}"
    if not isinstance(callee, Function):
        address = step.read(target, "u64")
        step.callees.append(None)
        _call_routine(step, f"routine_at(w, t, {address}, {len(offsets)}, {step.line})", args)
        return
    is_defined_device_function = callee.body is not None and not callee.is_kernel
    system_call = _SYSTEM_CALLS.get(callee.name)
    if is_defined_device_function and len(callee.formals) == len(offsets):
        step.callees.append(callee)
        # `translate` replaces this placeholder with the callee's C name.
        _call_routine(step, f"CALLEE({callee.name})", args)
    elif system_call and system_call.formal_count == len(offsets):
        if callee.name in ("malloc", "free"):
            # They are slow on a GPU. LLVM's dynamic schedules count on other threads running before they return.
            step.suspend("YIELDING")
        step.code.append(f"w->provide(t, {system_call.c_name}, {args}, {step.line});")
    else:
        raise step.unsupported(f" to {callee.name}, which the module does not define")


def _call_routine(step: Step, routine: str, args: str) -> None:
    """A suspended call is resumed by making it again. The callee then jumps to where it left off."""
    step.code += [
        RESUME,
        f"switch ({routine}(w, t, fp + FRAME, {args})) {{ case EXITED: return EXITED; case SUSPENDED:",
        SUSPEND,
        "default:; }",
    ]


HANDLERS = {
    "bra": _bra,
    "brx": _brx,
    "ret": _ret,
    "exit": _exit,
    "trap": _trap,
    "brkpt": _trap,
    "nanosleep": _nanosleep,
    "call": _call,
    "griddepcontrol": _no_effect,
    "pmevent": _no_effect,
    "setmaxnreg": _no_effect,
}
