"""Comparison and selection."""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import halves, paired, widen
from fatbin.vgpu.ptx.step import Step

_COMPARISONS = {
    "eq": "{a} == {b}",
    "ne": "({a} < {b} | {a} > {b})",
    "lt": "{a} < {b}",
    "le": "{a} <= {b}",
    "gt": "{a} > {b}",
    "ge": "{a} >= {b}",
    "lo": "{a} < {b}",
    "ls": "{a} <= {b}",
    "hi": "{a} > {b}",
    "hs": "{a} >= {b}",
    "equ": "!({a} < {b} | {a} > {b})",
    "neu": "{a} != {b}",
    "ltu": "!({a} >= {b})",
    "leu": "!({a} > {b})",
    "gtu": "!({a} <= {b})",
    "geu": "!({a} < {b})",
    "num": "!__builtin_isunordered({a}, {b})",
    "nan": "__builtin_isunordered({a}, {b})",
}
_COMBINERS = {"and": "&", "or": "|", "xor": "^"}
_CLASSES = {
    "finite": "__builtin_isfinite({a})",
    "infinite": "__builtin_isinf({a})",
    "number": "!__builtin_isnan({a})",
    "notanumber": "__builtin_isnan({a})",
    "normal": "__builtin_isnormal({a}) || {a} == 0",
    "subnormal": "__builtin_isfinite({a}) && !__builtin_isnormal({a}) && {a} != 0",
}
#: What `set` writes for true, where that is not all ones.
_TRUE = {"f32": "1.0f", "f16": "0x3c00", "bf16": "0x3f80"}


def _compare(step: Step) -> tuple[list[str], str]:
    """Declare the comparison of each element. Returns their names, and what combines one with the last operand."""
    kind, flush, name = step.type, step.has("ftz"), step.pick(*_COMPARISONS)
    if not name:
        raise step.unsupported()
    template = "{a} != {b}" if name == "ne" and "f" not in kind else _COMPARISONS[name]
    names: list[str] = []
    for a, b in zip(halves(step.read(1, kind), kind), halves(step.read(2, kind), kind), strict=True):
        names.append(f"holds{len(names)}")
        step.code.append(f"bool {names[-1]} = {template.format(a=widen(a, kind, flush), b=widen(b, kind, flush))};")
    if combiner := step.pick(*_COMBINERS):
        step.code.append(f"bool other = {step.read(3, 'pred')};")
    return names, f" {_COMBINERS[combiner]} other" if combiner else ""


def _setp(step: Step) -> None:
    names, combined = _compare(step)
    values = names if len(names) == 2 else [names[0], f"!{names[0]}"]
    for destination, value in zip(step.lanes(step.operand(0)), values, strict=False):
        step.write(destination, "pred", value + combined)


def _set(step: Step) -> None:
    names, combined = _compare(step)
    kind = step.types[0]
    step.write(
        0, kind, paired([f"({name}{combined}) ? {_TRUE.get(kind.removesuffix('x2'), '-1')} : 0" for name in names])
    )


def _selp(step: Step) -> None:
    step.write(0, step.type, f"{step.read(3, 'pred')} ? {step.read(1, step.type)} : {step.read(2, step.type)}")


def _slct(step: Step) -> None:
    chooser, kind = widen(step.read(3, step.type), step.type, step.has("ftz")), step.types[0]
    step.write(0, kind, f"{chooser} >= 0 ? {step.read(1, kind)} : {step.read(2, kind)}")


def _testp(step: Step) -> None:
    name = step.pick(*_CLASSES)
    if not name:
        raise step.unsupported()
    step.write(0, "pred", _CLASSES[name].format(a=step.read(1, step.type)))


HANDLERS = {"setp": _setp, "set": _set, "selp": _selp, "slct": _slct, "testp": _testp}
