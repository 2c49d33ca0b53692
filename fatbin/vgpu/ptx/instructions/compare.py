"""Comparison and selection instructions.

`translate_step` finds them in `HANDLERS`. To add a comparison operator, add a row to `_COMPARISONS`.
"""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import pack_halves, unpack_pair, widen
from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import element_type, is_float

#: The C of each comparison operator. For floats, `ne` is false if an operand is NaN, which C's `!=` is not.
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
_BOOLEAN_OPERATORS = {"and": "&", "or": "|", "xor": "^"}
#: The C of each property that `testp` tests.
_FLOAT_PROPERTIES = {
    "finite": "__builtin_isfinite({a})",
    "infinite": "__builtin_isinf({a})",
    "number": "!__builtin_isnan({a})",
    "notanumber": "__builtin_isnan({a})",
    "normal": "__builtin_isnormal({a}) || {a} == 0",
    "subnormal": "__builtin_isfinite({a}) && !__builtin_isnormal({a}) && {a} != 0",
}
#: `set` writes 1.0 for true in these types, and all ones in any other.
_FLOAT_ONE = {"f32": "1.0f", "f16": "0x3c00", "bf16": "0x3f80"}


def _compare_elements(step: Step) -> list[str]:
    """Declare a C variable that holds the comparison of each element of the sources. Return the variables' names."""
    ptx_type = step.type
    flush = step.accept("ftz")
    comparison = step.require(*_COMPARISONS)
    template = _COMPARISONS[comparison]
    if comparison == "ne" and not is_float(ptx_type):
        template = "{a} != {b}"
    lefts = unpack_pair(step.read(1, ptx_type), ptx_type)
    rights = unpack_pair(step.read(2, ptx_type), ptx_type)
    names = []
    for index, (left, right) in enumerate(zip(lefts, rights, strict=True)):
        name = f"holds{index}"
        condition = template.format(a=widen(left, ptx_type, flush=flush), b=widen(right, ptx_type, flush=flush))
        step.code.append(f"bool {name} = {condition};")
        names.append(name)
    return names


def _combine_with_predicate(step: Step, conditions: list[str]) -> list[str]:
    """Combine each condition with the last operand, if the instruction has a Boolean operator such as `.and`."""
    operator = step.take(*_BOOLEAN_OPERATORS)
    if not operator:
        return conditions
    step.code.append(f"bool other = {step.read(3, 'pred')};")
    return [f"{condition} {_BOOLEAN_OPERATORS[operator]} other" for condition in conditions]


def _setp(step: Step) -> None:
    """In `p|q`, q gets the comparison of the high elements if the type is packed, or else the complement of p's."""
    conditions = _compare_elements(step)
    if len(conditions) == 1:
        conditions.append(f"!{conditions[0]}")
    values = _combine_with_predicate(step, conditions)
    for destination, value in zip(step.elements(0), values, strict=False):
        step.write(destination, "pred", value)


def _set(step: Step) -> None:
    conditions = _combine_with_predicate(step, _compare_elements(step))
    result_type = step.types[0]
    true_value = _FLOAT_ONE.get(element_type(result_type), "-1")
    results = [f"({condition}) ? {true_value} : 0" for condition in conditions]
    step.write(0, result_type, pack_halves(results))


def _selp(step: Step) -> None:
    ptx_type = step.type
    predicate = step.read(3, "pred")
    step.write(0, ptx_type, f"{predicate} ? {step.read(1, ptx_type)} : {step.read(2, ptx_type)}")


def _slct(step: Step) -> None:
    selector = widen(step.read(3, step.type), step.type, flush=step.accept("ftz"))
    result_type = step.types[0]
    step.write(0, result_type, f"{selector} >= 0 ? {step.read(1, result_type)} : {step.read(2, result_type)}")


def _testp(step: Step) -> None:
    template = _FLOAT_PROPERTIES[step.require(*_FLOAT_PROPERTIES)]
    step.write(0, "pred", template.format(a=step.read(1, step.type)))


HANDLERS = {"setp": _setp, "set": _set, "selp": _selp, "slct": _slct, "testp": _testp}
