"""From Python values to the bytes of a kernel's parameters."""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
import struct
from typing import Any

from dispatch.errors import ArgumentError
from fatbin.formats.device.kernel_info import Param, type_family

_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOAT_CODES = {2: "e", 4: "f", 8: "d"}
#: From the kinds of NumPy to the families of `Param.type`.
_FAMILY_OF_KIND = {"f": "f", "i": "s", "u": "u"}
_BFLOAT16_NAN = 0x7FFF
#: cuda-python's class for a tensor map, and the size of one.
_TENSOR_MAP_CLASSES = ("CUtensorMap", "CUtensorMap_st")
_TENSOR_MAP_SIZE = 128


def pack_scalar(param: Param, value: Any) -> bytes:
    """Raises `ArgumentError` with a message that follows the parameter's name."""
    if isinstance(value, ctypes._SimpleCData) and param.type not in ("unknown", "bytes"):
        value = value.value or 0
    family = type_family(param)
    if family in ("f", "bf"):
        return _pack_float(param, value)
    is_integer = family in ("s", "u", "b", "bool", "ptr")
    if value is None and param.size == 8 and (is_integer or family == "unknown"):  # A null pointer.
        return bytes(8)
    if is_integer:
        return _pack_integer(param, value, family)
    if family == "unknown" and type(value) in (int, bool) and param.size <= 8:
        return _pack_integer(param, value, "b")
    if family == "unknown" and type(value) is float and param.size in _FLOAT_CODES:
        return _pack_float(param, value)
    return _pack_struct(param, value)


def guessed_type(param: Param, value: Any) -> str | None:
    """What `pack_scalar` takes a Python number for, where the parameter could be an integer or a float."""
    if param.type == "unknown" and type(value) in (int, float) and param.size in _FLOAT_CODES:
        return f"{type(value).__name__}{param.size * 8}"
    return None


def _is_scalar(value: Any) -> bool:
    """A NumPy array of one element converts to a number, which would hide a host array passed for a pointer."""
    return getattr(value, "shape", ()) == () and not isinstance(value, str | bytes)


def _is_numpy_scalar(value: Any, kinds: str) -> bool:
    """Whether it is a scalar whose dtype has one of NumPy's `kinds`."""
    kind = getattr(getattr(value, "dtype", None), "kind", None)
    return kind is not None and kind in kinds and _is_scalar(value)


def _is_record(value: Any) -> bool:
    return bool(getattr(getattr(value, "dtype", None), "names", None))


def _pack_integer(param: Param, value: Any, family: str) -> bytes:
    if _is_numpy_scalar(value, "b"):
        value = bool(value)
    if not hasattr(value, "__index__") or not _is_scalar(value):
        raise ArgumentError(f"takes {'a device array' if family == 'ptr' else 'an integer'}, not {describe(value)}")
    number = operator.index(value)
    low, high = _integer_range(family, param.size * 8)
    if not low <= number <= high:
        raise ArgumentError(f"takes {low} to {high}, and {number} is out of range")
    return number.to_bytes(param.size, "little", signed=number < 0)


def _integer_range(family: str, bits: int) -> tuple[int, int]:
    half = 2 ** (bits - 1)
    if family == "bool":
        return 0, 1
    if family == "s":
        return -half, half - 1
    if family == "b":  # Its sign is not known.
        return -half, 2 * half - 1
    return 0, 2 * half - 1


def _pack_float(param: Param, value: Any) -> bytes:
    if not isinstance(value, numbers.Real) and not _is_numpy_scalar(value, "fiub"):
        raise ArgumentError(f"takes a real number, not {describe(value)}")
    try:
        if param.type == "bf16":
            return struct.pack("<H", _bfloat16_bits(value))
        return struct.pack("<" + _FLOAT_CODES[param.size], value)
    except (OverflowError, struct.error):
        raise ArgumentError(f"cannot hold {value}: it is out of range") from None


def _bfloat16_bits(value: Any) -> int:
    """The upper half of a float32, rounded to the nearest, with ties to even."""
    if math.isnan(value):
        return _BFLOAT16_NAN
    upper, lower = divmod(int.from_bytes(struct.pack("<f", value), "little"), 0x10000)
    rounds_up = lower > 0x8000 or (lower == 0x8000 and upper % 2 == 1)
    return upper + 1 if rounds_up else upper


def _pack_struct(param: Param, value: Any) -> bytes:
    if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData | bytes | bytearray):
        data = bytes(value)
    elif type(value).__name__ in _TENSOR_MAP_CLASSES:
        data = ctypes.string_at(value.getPtr(), _TENSOR_MAP_SIZE)
    elif hasattr(value, "tobytes") and (param.type == "bytes" or _is_scalar(value) or _is_record(value)):
        data = value.tobytes()
    else:
        raise ArgumentError(f"takes {param.size} bytes, as a NumPy record or a ctypes value, not {describe(value)}")
    if len(data) != param.size:
        hint = ". A NumPy dtype needs align=True to be padded as C pads it" if _is_record(value) else ""
        raise ArgumentError(f"takes {param.size} bytes, and this {type(value).__name__} has {len(data)}{hint}")
    return data


def struct_code(param: Param, value: Any) -> str | None:
    """The code with which `struct` packs any value of this one's type as `pack_scalar` would, or else raises."""
    family = type_family(param)
    if family == "unknown" and _is_numpy_scalar(value, "fiu"):
        family = _FAMILY_OF_KIND[value.dtype.kind]
    if not isinstance(value, numbers.Real):
        return None
    given: type = type(value)
    if family == "f" or (family == "unknown" and given is float):
        return _FLOAT_CODES.get(param.size)
    if family == "bool" and given is bool:
        return "?"
    signed_code = _INTEGER_CODES.get(param.size)
    if family in ("s", "b") or (family == "unknown" and given is int):
        return signed_code
    if family in ("u", "ptr") and signed_code:
        return signed_code.upper()
    return None


def takes_pointer(param: Param) -> bool:
    return param.type in ("ptr", "b64", "u64", "unknown") and param.size == 8


def describe(value: Any) -> str:
    if hasattr(value, "__array_interface__") and not _is_scalar(value):
        return "a host array. Copy it to the GPU with dispatch.to_device"
    return f"{type(value).__name__} {value!r:.40}"
