"""Loads, stores, atomics and addresses. Every access is checked.

Global and constant addresses are generic ones. Shared and local addresses are offsets, with a window of generic
addresses each. A parameter's address is always generic.
"""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import halves, is_half, narrow, paired, widen
from fatbin.vgpu.ptx.step import Step, c_type
from fatbin.vgpu.ptx.syntax import Name, Variable, type_bits

_SPACES = ("global", "const", "shared", "shared::cta", "local", "param", "param::entry", "param::func")
_WINDOWS = {"shared": "SHARED_WINDOW", "local": "LOCAL_WINDOW", "param": "PARAM_WINDOW"}
_SCOPES = ("cta", "gpu", "sys", "gl", "cluster")
_ORDERINGS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "sc", "mmio")
_CACHE_HINTS = ("weak", "nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt", "L1", "L2")

#: The new value, from the `old` one and the operands.
_ATOMICS = {
    "add": "old + b",
    "and": "old & b",
    "or": "old | b",
    "xor": "old ^ b",
    "exch": "b",
    "cas": "old == b ? c : old",
    "min": "old < b ? old : b",
    "max": "old > b ? old : b",
    "inc": "old >= b ? 0 : old + 1",
    "dec": "old == 0 || old > b ? b : old - 1",
}


def _space(step: Step) -> str:
    return (step.pick(*_SPACES) or "generic").partition("::")[0]


def _drop_hints(step: Step) -> bool:
    """Returns whether the access is one that threads may use to talk to each other."""
    step.modifiers = [word for word in step.modifiers if word.partition("::")[0] not in _CACHE_HINTS]
    step.pick(*_SCOPES)
    return step.pick(*_ORDERINGS) is not None


def _pointer(step: Step, index: int, space: str, size: int) -> str:
    """C for the host's pointer to the `size` bytes at operand `index`."""
    base = step.address(index)
    address, variable = step.read(base, "u64"), step.resolve(base)
    if isinstance(variable, Variable) and isinstance(base, Name):
        if variable.space == "param" and 0 <= base.offset <= variable.size - size:
            return f"param_bytes({address})"
        space = variable.space
    if space in ("global", "const"):
        return f"global_bytes({step.place.new_site()}, {address}, {size}, {step.line})"
    if space in ("shared", "local"):
        return f"{space}_bytes({address}, {size}, {step.line})"
    return f"generic_bytes({step.place.new_site()}, {address}, {size}, {step.line})"


def _access(step: Step, index: int, count: int) -> tuple[str, bool]:
    """Declare `p`. Returns the type of an element, and whether the access is ordered."""
    space, ordered = _space(step), _drop_hints(step)
    step.pick("v2", "v4", "v8")
    kind = step.type
    if "volatile" in step.instruction.modifiers and space != "local":
        step.suspend("YIELDING")  # Old code counts on a warp's threads making these accesses in step.
    elif ordered or {"cv", "cg"} & {*step.instruction.modifiers}:
        step.may_spin = True
    pointer = _pointer(step, index, space, max((type_bits(kind) or 0) // 8, 1) * count)
    step.code.append(f"{'volatile ' * ordered}{c_type(kind)} *p = {pointer};")
    return kind, ordered


def _ld(step: Step) -> None:
    destinations = step.lanes(step.operand(0))
    kind, ordered = _access(step, 1, len(destinations))
    for index, destination in enumerate(destinations):
        step.write(destination, kind, f"p[{index}]")
    if ordered:
        step.code.append("__atomic_thread_fence(__ATOMIC_ACQUIRE);")


def _st(step: Step) -> None:
    sources = step.lanes(step.operand(1))
    kind, ordered = _access(step, 0, len(sources))
    if ordered:
        step.code.append("__atomic_thread_fence(__ATOMIC_RELEASE);")
    for index, source in enumerate(sources):
        if not (isinstance(source, Name) and source.text == "_"):
            step.code.append(f"p[{index}] = {step.read(source, kind)};")


def _atomic(step: Step) -> None:
    """`red` is `atom` with no result."""
    first = int(step.instruction.opcode == "atom")
    space, operation, kind = _space(step), step.pick(*_ATOMICS), step.type
    _drop_hints(step)
    step.pick("noftz", "v2", "v4", "v8")
    size = (type_bits(kind) or 0) // 8
    if not operation or not 2 <= size <= 8:
        raise step.unsupported()
    sources = step.lanes(step.operand(first + 1))
    step.may_spin = bool(first)
    step.code.append(f"{c_type(kind)} *p = {_pointer(step, first, space, size * len(sources))};")
    step.code += [f"{c_type(kind)} b{index} = {step.read(source, kind)};" for index, source in enumerate(sources)]
    if operation == "cas":
        step.code.append(f"{c_type(kind)} c = {step.read(first + 2, kind)};")
    for index in range(len(sources)):
        step.code.append(
            f"{{ {c_type(kind)} b = b{index}, old; UPDATE(p + {index}, {_new_value(operation, kind, space)});"
        )
        if first:
            step.write(step.lanes(step.operand(0))[index % len(step.lanes(step.operand(0)))], kind, "old")
        step.code.append("}")


def _new_value(operation: str, kind: str, space: str) -> str:
    if kind == "f32" and operation == "add" and space != "shared":
        return "flush_f32(flush_f32(old) + flush_f32(b))"
    if not is_half(kind):
        return _ATOMICS[operation]
    template = {"min": "minimum({}, {}, 0)", "max": "-minimum(-{}, -{}, 0)"}.get(operation, "{} + {}")
    pairs = zip(halves("old", kind), halves("b", kind), strict=True)
    return paired(
        [
            narrow(template.format(widen(a, kind, False), widen(b, kind, False)), kind, "NEAREST", False)
            for a, b in pairs
        ]
    )


def _cvta(step: Step) -> None:
    from_generic, space, address = step.has("to"), _space(step), step.read(1, step.type)
    if space in ("shared", "local"):
        address = f"(u32){address}" if from_generic else f"{_WINDOWS[space]} + (u32){address}"
    step.write(0, step.type, address)


def _isspacep(step: Step) -> None:
    space, address = _space(step), step.read(1, "u64")
    tests = {name: f"IN_WINDOW({address}, {window})" for name, window in _WINDOWS.items()}
    tests["const"] = f"w->is_constant(w, {address})"
    tests["global"] = f"!({tests['shared']} || {tests['local']} || {tests['const']})"
    step.write(0, "pred", tests.get(space, "1"))


def _fence(step: Step) -> None:
    _drop_hints(step)
    if "cta" not in step.instruction.modifiers:  # A block's threads all run on one core.
        step.code.append("__atomic_thread_fence(__ATOMIC_SEQ_CST);")


def _prefetch(step: Step) -> None:
    """Only ever a hint."""
    _space(step)
    _drop_hints(step)


HANDLERS = {
    "ld": _ld,
    "ldu": _ld,
    "st": _st,
    "atom": _atomic,
    "red": _atomic,
    "cvta": _cvta,
    "isspacep": _isspacep,
    "membar": _fence,
    "fence": _fence,
    "prefetch": _prefetch,
    "prefetchu": _prefetch,
}
