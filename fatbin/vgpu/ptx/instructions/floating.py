"""Floating-point arithmetic: f32, f64, and half and bfloat16 alone or in pairs."""

from __future__ import annotations

from fatbin.vgpu.ptx.step import Step

ROUNDINGS = {"rn": "NEAREST", "rz": "TO_ZERO", "rm": "DOWN", "rp": "UP"}

# For each opcode, its C when rounding to nearest; {f} is the suffix of C's float functions.
# An `.approx` instruction gets the exact result, which is within the error that PTX allows it.
_NEAREST = {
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
#: The same in another direction: an operation of `rounded`, and its three arguments.
_DIRECTED = {
    "add": "ADD, {a}, {b}, 0",
    "sub": "ADD, {a}, -{b}, 0",
    "mul": "MULTIPLY, {a}, {b}, 0",
    "div": "DIVIDE, {a}, {b}, 0",
    "fma": "FUSED, {a}, {b}, {c}",
    "rcp": "DIVIDE, 1, {a}, 0",
    "sqrt": "ROOT, {a}, 0, 0",
}


def is_half(kind: str) -> bool:
    return "f16" in kind


def widen(bits: str, kind: str, flush: bool) -> str:
    """A float operand as a C float or double. Half precision is computed in double, and rounded once."""
    if is_half(kind):
        return f"from_half({bits}, {kind.removesuffix('x2').upper()}, {int(flush)})"
    return f"flush_{kind}({bits})" if flush else bits


def narrow(value: str, kind: str, rounding: str, flush: bool) -> str:
    if is_half(kind):
        return f"to_half({value}, {kind.removesuffix('x2').upper()}, {rounding}, {int(flush)})"
    return f"flush_{kind}({value})" if flush else value


def limited(step: Step) -> str:
    """A template that applies the `.sat` or `.relu` that the instruction may have."""
    return {"sat": "saturate({})", "relu": "rectify({})", None: "{}"}[step.pick("sat", "relu")]


def halves(value: str, kind: str) -> list[str]:
    """The elements of a value that may be a pair, low one first."""
    return [f"(u16){value}", f"({value} >> 16)"] if kind.endswith("x2") else [value]


def paired(values: list[str]) -> str:
    return values[0] if len(values) == 1 else f"(u16)({values[0]}) | (u32)({values[1]}) << 16"


def translate(step: Step) -> None:
    opcode, kind = step.instruction.opcode.replace("mad", "fma"), step.type
    rounding, flush, limit = step.pick(*ROUNDINGS) or "rn", step.has("ftz"), limited(step)
    approximate = step.pick("approx", "full")
    if (
        opcode not in _NEAREST
        or len(step.types) > 1
        or (rounding != "rn" and (is_half(kind) or opcode not in _DIRECTED))
    ):
        raise step.unsupported()
    suffix = "f" if kind == "f32" else ""
    template = _NEAREST[opcode] if rounding == "rn" else f"rounded_{kind}({ROUNDINGS[rounding]}, {_DIRECTED[opcode]})"
    if is_half(kind) and opcode == "fma":
        template = "odd_sum({a} * {b}, {c})"
    elif approximate == "approx" and opcode == "div":
        template = "approximate_quotient({a}, {b})"
    count = 3 if "{c}" in template else 2 if "{b}" in template else 1
    if opcode in ("min", "max") and len(step.operands) == 4:
        template, count = template.replace("{b}", "{c}").replace("{a}", f"({template})"), 3
    if len(step.operands) != count + 1:
        raise step.unsupported()
    facts = {"f": suffix, "nan": int(step.has("NaN"))}
    results = []
    for elements in zip(*(halves(step.read(index + 1, kind), kind) for index in range(count)), strict=True):
        values = {name: widen(element, kind, flush) for name, element in zip("abc", elements, strict=False)}
        results.append(narrow(limit.format(template.format(**values, **facts)), kind, "NEAREST", flush))
    step.write(0, kind, paired(results))
