"""Moves and conversions: `mov` and `cvt`.

`translate_step` finds them in `HANDLERS`. To support another form of `cvt`, extend the function that `_cvt` picks for
its types.
"""

from __future__ import annotations

from collections.abc import Sequence

from fatbin.vgpu.ptx.instructions.floating import (
    clamp,
    half_format,
    narrow,
    pack_halves,
    take_rounding,
    unpack_pair,
    widen,
)
from fatbin.vgpu.ptx.step import Step, c_type
from fatbin.vgpu.ptx.syntax import Operand, Register, is_float, is_half, is_packed, is_signed, type_bits

#: The C function of each modifier that rounds a float to an integral value.
_INTEGER_ROUNDINGS = {
    "rni": "__builtin_rint",
    "rzi": "__builtin_trunc",
    "rmi": "__builtin_floor",
    "rpi": "__builtin_ceil",
}
#: The names in `floats.h` of the formats of 8 bits, and of the ways to round to tf32.
_FP8_FORMATS = {"e4m3x2": "E4M3", "e5m2x2": "E5M2"}
_TF32_ROUNDINGS = {"rna": "TIES_AWAY", "rn": "NEAREST", "rz": "TO_ZERO"}


def _mov(step: Step) -> None:
    ptx_type = step.type
    destinations = step.elements(0)
    sources = step.elements(1)
    if step.take("v2", "v4") and len(destinations) != len(sources):
        raise step.unsupported(" with this vector")
    if len(destinations) == len(sources):
        # All sources are read before any destination is written, since a register may be both.
        for index, source in enumerate(sources):
            step.code.append(f"{c_type(ptx_type)} v{index} = {step.read(source, ptx_type)};")
        for index, destination in enumerate(destinations):
            step.write(destination, ptx_type, f"v{index}")
    else:
        _pack_or_unpack(step, destinations, sources)


def _pack_or_unpack(
    step: Step, destinations: Sequence[Operand | Register], sources: Sequence[Operand | Register]
) -> None:
    """Translate a `mov` between a scalar and the vector of its pieces, which has the lowest piece first."""
    bits = type_bits(step.type) or 0
    piece_bits = bits // max(len(destinations), len(sources))
    piece_type = f"b{piece_bits}"
    whole_type = f"b{bits}"
    if not type_bits(piece_type):
        raise step.unsupported()
    if len(sources) > 1:
        pieces = []
        for index, source in enumerate(sources):
            pieces.append(f"(u{bits}){step.read(source, piece_type)} << {index * piece_bits}")
        step.write(0, whole_type, " | ".join(pieces))
    else:
        step.code.append(f"u{bits} whole = {step.read(1, whole_type)};")
        for index, destination in enumerate(destinations):
            step.write(destination, piece_type, f"whole >> {index * piece_bits}")


def _cvt(step: Step) -> None:
    if step.accept("pack"):
        _convert_and_pack(step)
    elif step.accept("tf32"):
        _convert_to_tf32(step)
    elif fp8_type := step.take(*_FP8_FORMATS):
        _convert_fp8(step, fp8_type)
    elif len(step.types) == 2 and not is_packed(step.type):
        _convert_scalar(step)
    else:
        raise step.unsupported()


def _convert_and_pack(step: Step) -> None:
    """Translate `cvt.pack.sat d, a, b, c`. From the lowest bits up, d gets b, a, and what fits of c."""
    step.require("sat")
    element = step.take("u4", "s4", "u2", "s2") or step.types[0]
    bits = int(element[1:])
    low = -(1 << (bits - 1)) if is_signed(element) else 0
    high = low + (1 << bits) - 1
    a, b = (f"(clamp({step.read(index, 's32')}, {low}, {high}) & low_bits({bits}))" for index in (1, 2))
    rest = f"(u64){step.read(3, 'b32')}" if len(step.operands) > 3 else "0ull"
    step.write(0, "b32", f"{b} | {a} << {bits} | {rest} << {2 * bits}")


def _convert_to_tf32(step: Step) -> None:
    rounding = _TF32_ROUNDINGS[step.require(*_TF32_ROUNDINGS)]
    value = clamp(step.read(1, "f32"), step.take("relu"))
    step.write(0, "b32", f"to_tf32({value}, {rounding}, {int(step.accept('satfinite'))})")


def _convert_fp8(step: Step, fp8_type: str) -> None:
    """Convert a pair of 8-bit floats to a pair of halves; or to it from such a pair, or from two floats."""
    step.require("rn")
    clamping = step.take("relu")
    fp8_format = _FP8_FORMATS[fp8_type]
    modifiers = step.instruction.modifiers
    if modifiers.index(step.type) < modifiers.index(fp8_type):  # The result's type is named first.
        pair = step.read(1, "b16")
        values = [clamp(f"from_fp8({pair} >> {shift}, {fp8_format})", clamping) for shift in (0, 8)]
        step.write(0, step.type, pack_halves([narrow(value, step.type) for value in values]))
        return
    step.require("satfinite")
    if is_packed(step.type):
        values = [widen(half, step.type) for half in unpack_pair(step.read(1, step.type), step.type)]
    else:
        values = [step.read(2, step.type), step.read(1, step.type)]
    low, high = (f"to_fp8({clamp(value, clamping)}, {fp8_format})" for value in values)
    step.write(0, "b16", f"{low} | {high} << 8")


def _convert_scalar(step: Step) -> None:
    result_type, source_type = step.types
    if is_float(result_type):
        _convert_to_float(step, result_type, source_type)
    elif is_float(source_type):
        _convert_float_to_integer(step, result_type, source_type)
    else:
        _convert_integer_to_integer(step, result_type, source_type)


def _convert_integer_to_integer(step: Step, result_type: str, source_type: str) -> None:
    value = step.read(1, source_type)
    if step.accept("sat"):
        low, high = _integer_range(result_type)
        value = f"clamp_wide({value}, {low}, {high})"
    step.write(0, result_type, value)


def _convert_float_to_integer(step: Step, result_type: str, source_type: str) -> None:
    step.ignore("sat")  # The conversion saturates with or without it.
    round_function = _INTEGER_ROUNDINGS[step.require(*_INTEGER_ROUNDINGS)]
    value = widen(step.read(1, source_type), source_type, flush=step.accept("ftz"))
    step.code.append(f"double x = {round_function}({value});")

    bits = type_bits(result_type) or 0
    cast = f"({c_type(result_type)})"
    nan_sets_top_bit = bits == 64 or source_type == "f64"
    nan_result = f"{cast}(1ull << {bits - 1})" if nan_sets_top_bit else "0"
    low, high = _integer_range(result_type)
    step.write(0, result_type, f"x != x ? {nan_result} : x <= {low} ? {low} : x >= (double){high} ? {high} : {cast}x")


def _convert_to_float(step: Step, result_type: str, source_type: str) -> None:
    rounding = take_rounding(step)
    integer_rounding = step.take(*_INTEGER_ROUNDINGS)
    clamping = step.take("sat", "relu")
    keep_finite = step.accept("satfinite")
    flush = step.accept("ftz")  # In `cvt`, this applies only to f32.
    flush_source = flush and source_type == "f32"
    flush_result = flush and result_type == "f32"
    # A packed result has two sources, of which the first becomes the high element.
    source_indices = (2, 1) if is_packed(result_type) else (1,)
    results = []
    for index in source_indices:
        value = widen(step.read(index, source_type), source_type, flush=flush_source)
        if integer_rounding:
            value = f"{_INTEGER_ROUNDINGS[integer_rounding]}({value})"
        if keep_finite and is_half(result_type):
            value = f"within_range({value}, {half_format(result_type)})"
        value = _as_c_float(clamp(value, clamping), result_type, source_type, rounding)
        results.append(narrow(value, result_type, rounding, flush=flush_result))
    step.write(0, result_type, pack_halves(results))


def _as_c_float(value: str, result_type: str, source_type: str, rounding: str) -> str:
    """Return the value as the C float or double that `narrow` takes for the result type."""
    if is_half(result_type):
        # An integer is rounded to odd on its way to double, which avoids the error of rounding twice.
        return value if is_float(source_type) else f"odd_double({value})"
    if rounding == "NEAREST":
        return f"({result_type})({value})"
    return f"convert_{result_type}({rounding}, {value})"


def _integer_range(ptx_type: str) -> tuple[str, str]:
    """Return C for the least and the greatest value of an integer type."""
    bits = type_bits(ptx_type)
    if is_signed(ptx_type):
        return f"INT{bits}_MIN", f"INT{bits}_MAX"
    return "0", f"UINT{bits}_MAX"


HANDLERS = {"mov": _mov, "cvt": _cvt}
