"""The bytes of literals and of initialised variables, and the addresses that stand for functions."""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import Number, Reference, Variable, type_bits

_FLOATS = {16: "<e", 32: "<f", 64: "<d"}


class Relocation(NamedTuple):
    """`size` bytes, from byte `first`, of the address of global number `variable`, plus `addend`, go at `offset`."""

    offset: int
    first: int
    size: int
    variable: int
    addend: int


def literal_bits(number: Number, kind: str) -> int:
    """The bit pattern of a literal that is used as type `kind`."""
    bits, value = type_bits(kind) or 0, number.value
    if isinstance(value, int) and (
        number.bits == bits or not (kind in ("f32", "f64") or (number.bits and kind == "f16"))
    ):
        return value & (1 << bits) - 1 if bits > 1 else int(value != 0)
    if number.bits:
        (value,) = struct.unpack(
            _FLOATS[number.bits], (int(value) % (1 << number.bits)).to_bytes(number.bits // 8, "little")
        )
    try:
        packed = struct.pack(_FLOATS.get(bits, "<d"), value)
    except OverflowError:
        packed = struct.pack(_FLOATS.get(bits, "<d"), math.inf if value > 0 else -math.inf)
    return int.from_bytes(packed, "little")


def function_address(module: PtxModule, name: str) -> int:
    """Only ever compared, so any number that is no data address will do."""
    return 0x1000 + 16 * list(module.functions).index(module.functions[name].name)


def global_variables(module: PtxModule) -> list[Variable]:
    """Those that the driver allocates. Kernels find them by their place in this list."""
    return [variable for variable in module.variables.values() if variable.space in ("global", "const")]


def initial_bytes(module: PtxModule, variable: Variable) -> tuple[bytes, list[Relocation]]:
    """The start of the variable, as far as it is initialised."""
    width = max((type_bits(variable.type) or 0) // 8, 1)
    data = bytearray(max(variable.values, default=-width) + width)
    places = {other.name: index for index, other in enumerate(global_variables(module))} if variable.values else {}
    relocations = []
    for offset, value in variable.values.items():
        if not isinstance(value, Reference):
            pattern = literal_bits(value, variable.type)
        elif value.name in module.functions:
            pattern = function_address(module, value.name) >> 8 * (value.byte or 0)
        else:
            pattern = 0
            if value.name in places:
                relocations.append(Relocation(offset, value.byte or 0, min(width, 8), places[value.name], value.addend))
        data[offset : offset + width] = (pattern % (1 << 8 * width)).to_bytes(width, "little")
    return bytes(data), relocations
