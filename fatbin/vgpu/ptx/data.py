"""The bytes of literals and of initialised variables, the places of parameters, and the addresses of functions.

The driver calls `global_variables` and `initial_bytes` to set up a module's memory when it loads the module. The
translator uses the same functions and addresses, so that the generated C agrees with that memory.
"""

from __future__ import annotations

import math
import struct
from typing import NamedTuple

from fatbin.formats.buffers import align
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import Function, Number, SymbolAddress, Variable, type_bits, type_bytes

#: The `struct` format of a float, by its width.
_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}
_ADDRESS_SIZE = 8
_FIRST_FUNCTION_ADDRESS = 0x1000
_FUNCTION_SPACING = 16


class Relocation(NamedTuple):
    """A place in a variable that the driver fills with the address of a global variable, or with a part of it."""

    offset: int
    #: The first byte of the address to store, and how many bytes of it.
    first: int
    size: int
    #: The index, in `global_variables`, of the variable whose address this is.
    variable: int
    addend: int


def low_bits(value: int, count: int) -> int:
    """Return the low `count` bits of the value's two's complement, as an unsigned number."""
    return value % (1 << count)


def literal_bits(number: Number, ptx_type: str) -> int:
    """Return the bit pattern of a literal that is used as the given type."""
    bits = type_bits(ptx_type) or 0
    if isinstance(number.value, int) and not _needs_conversion(number, ptx_type, bits):
        if bits > 1:
            return low_bits(number.value, bits)
        return int(number.value != 0)
    value = _numeric_value(number)
    float_format = _FLOAT_FORMATS.get(bits, _FLOAT_FORMATS[64])
    try:
        packed = struct.pack(float_format, value)
    except OverflowError:
        packed = struct.pack(float_format, math.inf if value > 0 else -math.inf)
    return int.from_bytes(packed, "little")


def _needs_conversion(number: Number, ptx_type: str, bits: int) -> bool:
    """Return whether an integer or a hex float is converted to the type by value, and not taken bit for bit."""
    if number.float_bits == bits:
        return False
    if number.float_bits:
        return ptx_type in ("f16", "f32", "f64")
    return ptx_type in ("f32", "f64")


def _numeric_value(number: Number) -> float:
    if not number.float_bits:
        return number.value
    pattern = _little_endian(int(number.value), number.float_bits // 8)
    value: float = struct.unpack(_FLOAT_FORMATS[number.float_bits], pattern)[0]
    return value


def _little_endian(value: int, size: int) -> bytes:
    return low_bits(value, 8 * size).to_bytes(size, "little")


def function_address(module: PtxModule, name: str) -> int:
    """Return the number that stands for a function. It is only compared, so it need only differ from data addresses."""
    unaliased_name = module.functions[name].name
    index = list(module.functions).index(unaliased_name)
    return _FIRST_FUNCTION_ADDRESS + _FUNCTION_SPACING * index


def parameter_offsets(kernel: Function) -> dict[Variable, int]:
    """Return where the translated kernel looks for each parameter. Its cubin may have them elsewhere."""
    offsets = {}
    end = 0
    for param in kernel.params:
        if isinstance(param, Variable):
            offsets[param] = align(end, param.alignment)
            end = offsets[param] + param.size
    return offsets


def global_variables(module: PtxModule) -> list[Variable]:
    """Return the variables that the driver allocates. Kernels find each one by its index in this list."""
    return [variable for variable in module.variables.values() if variable.space in ("global", "const")]


def initial_bytes(module: PtxModule, variable: Variable) -> tuple[bytes, list[Relocation]]:
    """Return the variable's bytes as far as it is initialised, and the addresses that the driver must fill in."""
    if not variable.values:
        return b"", []
    element_size = type_bytes(variable.type)
    data = bytearray(max(variable.values) + element_size)
    global_indices = {other.name: index for index, other in enumerate(global_variables(module))}
    relocations = []
    for offset, value in variable.values.items():
        if not isinstance(value, SymbolAddress):
            pattern = literal_bits(value, variable.type)
        elif value.name in module.functions:
            first_byte = value.byte or 0
            pattern = function_address(module, value.name) >> (8 * first_byte)
        else:
            pattern = 0
            if value.name in global_indices:
                first_byte = value.byte or 0
                size = min(element_size, _ADDRESS_SIZE)
                relocations.append(Relocation(offset, first_byte, size, global_indices[value.name], value.addend))
        data[offset : offset + element_size] = _little_endian(pattern, element_size)
    return bytes(data), relocations
