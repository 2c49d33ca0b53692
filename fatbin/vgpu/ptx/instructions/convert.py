"""Moves and conversions."""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import ROUNDINGS, is_half, limited, narrow, paired, widen
from fatbin.vgpu.ptx.step import Step, c_type
from fatbin.vgpu.ptx.syntax import type_bits

_TO_INTEGER = {"rni": "__builtin_rint", "rzi": "__builtin_trunc", "rmi": "__builtin_floor", "rpi": "__builtin_ceil"}


def _mov(step: Step) -> None:
    kind = step.type
    destinations, sources = step.lanes(step.operand(0)), step.lanes(step.operand(1))
    if step.pick("v2", "v4") or len(destinations) == len(sources):
        step.code += [f"{c_type(kind)} v{index} = {step.read(source, kind)};" for index, source in enumerate(sources)]
        for index, destination in enumerate(destinations[: len(sources)]):
            step.write(destination, kind, f"v{index}")
        return
    # One side is the other's pieces, lowest first.
    bits = type_bits(kind) or 0
    whole, width = f"b{bits}", bits // max(len(destinations), len(sources))
    if not type_bits(f"b{width}"):
        raise step.unsupported()
    if len(sources) > 1:
        pieces = (
            f"(u{bits}){step.read(source, f'b{width}')} << {index * width}" for index, source in enumerate(sources)
        )
        step.write(0, whole, " | ".join(pieces))
        return
    step.code.append(f"u{bits} whole = {step.read(1, whole)};")
    for index, destination in enumerate(destinations):
        step.write(destination, f"b{width}", f"whole >> {index * width}")


def _limits(kind: str) -> tuple[str, str]:
    bits = type_bits(kind)
    return (f"INT{bits}_MIN", f"INT{bits}_MAX") if kind[0] == "s" else ("0", f"UINT{bits}_MAX")


def _cvt(step: Step) -> None:
    if len(step.types) != 2 or step.type.endswith("x2"):
        raise step.unsupported()
    to, source = step.types
    if "f" not in to and "f" not in source:
        value = step.read(1, source)
        step.write(0, to, "clamp_wide({}, {}, {})".format(value, *_limits(to)) if step.has("sat") else value)
    elif "f" not in to:
        _float_to_integer(step, to, source)
    else:
        # For a pair, the first source becomes the upper half.
        indices = (2, 1) if to.endswith("x2") else (1,)
        rounding, whole = ROUNDINGS[step.pick(*ROUNDINGS) or "rn"], step.pick(*_TO_INTEGER)
        flush, limit, finite = step.has("ftz"), limited(step), step.has("satfinite")
        if finite and is_half(to):
            limit = limit.format(f"within_range({{}}, {to.removesuffix('x2').upper()})")
        results = []
        for index in indices:
            value = widen(step.read(index, source), source, flush and source == "f32")
            value = limit.format(f"{_TO_INTEGER[whole]}({value})" if whole else value)
            results.append(_to_float(value, to, source, rounding, flush and to == "f32"))
        step.write(0, to, paired(results))


def _to_float(value: str, to: str, source: str, rounding: str, flush: bool) -> str:
    if is_half(to):
        return narrow(value if "f" in source else f"odd_double({value})", to, rounding, False)
    return narrow(
        f"({to})({value})" if rounding == "NEAREST" else f"convert_{to}({rounding}, {value})", to, rounding, flush
    )


def _float_to_integer(step: Step, to: str, source: str) -> None:
    """It saturates, whether or not it says so."""
    step.has("sat")
    whole, bits = step.pick(*_TO_INTEGER), type_bits(to) or 0
    if not whole:
        raise step.unsupported()
    low, high = _limits(to)
    step.code.append(f"double x = {_TO_INTEGER[whole]}({widen(step.read(1, source), source, step.has('ftz'))});")
    for_nan = f"({c_type(to)})(1ull << {bits - 1})" if bits == 64 or source == "f64" else "0"
    step.write(0, to, f"x != x ? {for_nan} : x <= {low} ? {low} : x >= (double){high} ? {high} : ({c_type(to)})x")


HANDLERS = {"mov": _mov, "cvt": _cvt}
