"""Floating-point arithmetic on f64, and on f32, f16 and bf16 alone or packed in pairs.

`translate_step` sends here every instruction that has no handler of its own and whose type is a float. To add one,
add a row to `_ROUND_TO_NEAREST`, and one to `_DIRECTED_ROUNDING` if it takes `.rz`, `.rm` and `.rp`. The C functions
that the rows call are in `../runtime/floats.h`. The other handlers use this module's helpers for their own floats.
"""

from __future__ import annotations

from fatbin.vgpu.ptx.step import Step
from fatbin.vgpu.ptx.syntax import element_type, is_half, is_packed

#: The name in `floats.h` of each rounding modifier.
_ROUNDING_MODES = {"rn": "NEAREST", "rz": "TO_ZERO", "rm": "DOWN", "rp": "UP"}

# The C of each opcode when it rounds to nearest. {a}, {b} and {c} are the sources, {f} is the suffix of C's float
# functions, and {nan} is 1 if the instruction has `.NaN`.
# An `.approx` instruction gets the exact result, which is within the error that PTX allows it.
_ROUND_TO_NEAREST = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "fma": "__builtin_fma{f}({a}, {b}, {c})",
    "rcp": "1 / {a}",
    "sqrt": "__builtin_sqrt{f}({a})",
    "rsqrt": "1 / __builtin_sqrt({a})",
    "sin": "__builtin_sin{f}({a})",
    "cos": "__builtin_cos{f}({a})",
    "lg2": "__builtin_log2{f}({a})",
    "ex2": "__builtin_exp2{f}({a})",
    "tanh": "__builtin_tanh{f}({a})",
    "abs": "__builtin_fabs{f}({a})",
    "neg": "-{a}",
    "copysign": "__builtin_copysign{f}({b}, {a})",
    "min": "minimum{f}({a}, {b}, {nan})",
    "max": "-minimum{f}(-{a}, -{b}, {nan})",
}
#: For the other rounding modes, the operation and the three operands to pass to `rounded_f32` or `rounded_f64`.
_DIRECTED_ROUNDING = {
    "add": "ADD, {a}, {b}, 0",
    "sub": "ADD, {a}, -{b}, 0",
    "mul": "MULTIPLY, {a}, {b}, 0",
    "div": "DIVIDE, {a}, {b}, 0",
    "fma": "FUSED, {a}, {b}, {c}",
    "rcp": "DIVIDE, 1, {a}, 0",
    "sqrt": "ROOT, {a}, 0, 0",
}


def half_format(ptx_type: str) -> str:
    """Return the name in `floats.h` of a half-precision type's format, which is `F16` or `BF16`."""
    return element_type(ptx_type).upper()


def widen(value: str, ptx_type: str, *, flush: bool = False) -> str:
    """Return a float operand as a C float or double. With `flush`, a subnormal becomes zero, as `.ftz` asks.

    Half precision is computed in double, so that `narrow` rounds it only once.
    """
    if is_half(ptx_type):
        return f"from_half({value}, {half_format(ptx_type)}, {int(flush)})"
    return f"flush_{ptx_type}({value})" if flush else value


def narrow(value: str, ptx_type: str, rounding: str = "NEAREST", *, flush: bool = False) -> str:
    """Return a C float or double as a result of the type. This is the inverse of `widen`."""
    if is_half(ptx_type):
        return f"to_half({value}, {half_format(ptx_type)}, {rounding}, {int(flush)})"
    return f"flush_{ptx_type}({value})" if flush else value


def take_rounding(step: Step) -> str:
    """Consume the rounding modifier, and return the mode's name in C. The default is to round to nearest."""
    modifier = step.take(*_ROUNDING_MODES) or "rn"
    return _ROUNDING_MODES[modifier]


def clamp(value: str, modifier: str | None) -> str:
    """Apply the instruction's `.sat` or `.relu` modifier, if it has one."""
    if modifier == "sat":
        return f"saturate({value})"
    if modifier == "relu":
        return f"rectify({value})"
    return value


def unpack_pair(value: str, ptx_type: str) -> list[str]:
    """Return the two elements of a packed value, the low one first. Any other value is its own only element."""
    if ptx_type == "f32x2":
        return [f"as_f32({value})", f"as_f32({value} >> 32)"]
    if is_packed(ptx_type):
        return [f"(u16){value}", f"({value} >> 16)"]
    return [value]


def pack_pair(elements: list[str], ptx_type: str) -> str:
    """Do the reverse of `unpack_pair`."""
    if ptx_type == "f32x2":
        low, high = elements
        return f"bits_f32({low}) | (u64)bits_f32({high}) << 32"
    return pack_halves(elements)


def pack_halves(elements: list[str]) -> str:
    """Return one element as it is, or join two of 16 bits into a value."""
    if len(elements) == 1:
        return elements[0]
    low, high = elements
    return f"(u16)({low}) | (u32)({high}) << 16"


def translate(step: Step) -> None:
    ptx_type = step.type
    element = element_type(ptx_type)
    flush = step.accept("ftz")
    clamping = step.take("sat", "relu")
    template = _template(step)
    source_count = _source_count(template)
    if len(step.operands) != 1 + source_count:
        raise step.unsupported()
    placeholders = {"f": "f" if element == "f32" else "", "nan": int(step.accept("NaN"))}
    sources = [unpack_pair(step.read(index, ptx_type), ptx_type) for index in range(1, 1 + source_count)]
    results = []
    for elements in zip(*sources, strict=True):
        values = [widen(value, element, flush=flush) for value in elements]
        named_values = dict(zip("abc", values, strict=False))
        result = clamp(template.format(**named_values, **placeholders), clamping)
        results.append(narrow(result, element, flush=flush))
    step.write(0, ptx_type, pack_pair(results, ptx_type))


def _template(step: Step) -> str:
    """Consume the modifiers for rounding and accuracy, and return the C that computes one element."""
    opcode = step.instruction.opcode
    if opcode == "mad":
        opcode = "fma"
    ptx_type = step.type
    rounding = take_rounding(step)
    accuracy = step.take("approx", "full")
    is_directed = rounding != "NEAREST"
    supports_directed = opcode in _DIRECTED_ROUNDING and not is_half(ptx_type)
    if opcode not in _ROUND_TO_NEAREST or len(step.types) > 1:
        raise step.unsupported()
    if is_directed and not supports_directed:
        raise step.unsupported()

    if opcode == "fma" and is_half(ptx_type):
        return "odd_sum({a} * {b}, {c})"
    if opcode == "div" and accuracy == "approx":
        return "approximate_quotient({a}, {b})"
    if is_directed:
        return f"rounded_{element_type(ptx_type)}({rounding}, {_DIRECTED_ROUNDING[opcode]})"
    template = _ROUND_TO_NEAREST[opcode]
    if opcode in ("min", "max") and step.accept("xorsign"):
        step.require("abs")
        magnitudes = template.replace("{a}", "__builtin_fabs({a})").replace("{b}", "__builtin_fabs({b})")
        return f"with_xor_of_signs({magnitudes}, {{a}}, {{b}})"
    has_three_sources = len(step.operands) == 4
    if opcode in ("min", "max") and has_three_sources:
        # min(a, b, c) is min(min(a, b), c).
        outer = template.replace("{b}", "{c}")
        return outer.replace("{a}", f"({template})")
    return template


def _source_count(template: str) -> int:
    if "{c}" in template:
        return 3
    if "{b}" in template:
        return 2
    return 1
