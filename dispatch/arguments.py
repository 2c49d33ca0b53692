"""From Python values to the bytes of a kernel's parameters."""

from __future__ import annotations

import ctypes
import math
import numbers
import operator
import re
import struct
from typing import Any

from dispatch.errors import ArgumentError
from fatbin.formats.device.kernel_info import Param

_INTEGER_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}
_FLOAT_CODES = {2: "<e", 4: "<f", 8: "<d"}
#: C++ element types, as the kind and size that NumPy gives them. Signedness may differ.
_ELEMENTS = {"float": "f4", "double": "f8", "__half": "f2", "short": "i2", "int": "i4", "long": "i8", "long long": "i8"}


def pack_scalar(param: Param, value: Any) -> bytes:
    """Raises `ArgumentError` with a message that follows the parameter's name."""
    if isinstance(value, ctypes._SimpleCData) and param.type not in ("unknown", "bytes"):
        value = value.value or 0
    kind = param.type.rstrip("0123456789")
    if kind in ("f", "bf"):
        return _pack_float(param, value)
    if kind in ("s", "u", "b", "bool", "ptr"):
        return _pack_integer(param, 0 if value is None and param.size == 8 else value, kind)
    if kind == "unknown" and type(value) in (int, bool) and param.size <= 8:
        return _pack_integer(param, value, "b")
    if kind == "unknown" and type(value) is float and param.size in _FLOAT_CODES:
        return _pack_float(param, value)
    return _pack_struct(param, value)


def _is_scalar(value: Any) -> bool:
    """A NumPy array of one element converts to a number, which would hide a host array passed for a pointer."""
    return getattr(value, "shape", ()) == () and not isinstance(value, str | bytes)


def _pack_integer(param: Param, value: Any, kind: str) -> bytes:
    if getattr(getattr(value, "dtype", None), "kind", "") == "b" and _is_scalar(value):
        value = bool(value)
    if not hasattr(value, "__index__") or not _is_scalar(value):
        raise ArgumentError(f"takes {'a device array' if kind == 'ptr' else 'an integer'}, not {describe(value)}")
    number, bits = operator.index(value), param.size * 8
    low = -(1 << bits - 1) if kind in ("s", "b") else 0
    high = 1 if kind == "bool" else (1 << bits - (kind == "s")) - 1
    if not low <= number <= high:
        raise ArgumentError(f"takes {low} to {high}, and {number} is out of range")
    return (number % (1 << bits)).to_bytes(param.size, "little")


def _pack_float(param: Param, value: Any) -> bytes:
    if not isinstance(value, numbers.Real) and not (
        hasattr(value, "dtype") and _is_scalar(value) and value.dtype.kind in "fiub"
    ):
        raise ArgumentError(f"takes a real number, not {describe(value)}")
    try:
        if param.type != "bf16":
            return struct.pack(_FLOAT_CODES[param.size], value)
        (bits,) = struct.unpack("<I", struct.pack("<f", value))
    except (OverflowError, struct.error):
        raise ArgumentError(f"cannot hold {value}: it is out of range") from None
    return b"\xff\x7f" if math.isnan(value) else struct.pack("<H", bits + 0x7FFF + (bits >> 16 & 1) >> 16)


def _pack_struct(param: Param, value: Any) -> bytes:
    if isinstance(value, ctypes.Structure | ctypes.Union | ctypes.Array | ctypes._SimpleCData | bytes | bytearray):
        data = bytes(value)
    elif hasattr(value, "tobytes") and (param.type == "bytes" or _is_scalar(value) or value.dtype.names):
        data = value.tobytes()
    else:
        raise ArgumentError(f"takes {param.size} bytes, as a NumPy record or a ctypes value, not {describe(value)}")
    if len(data) != param.size:
        hint = (
            ". A NumPy dtype needs align=True to be padded as C pads it"
            if hasattr(value, "dtype") and value.dtype.names
            else ""
        )
        raise ArgumentError(f"takes {param.size} bytes, and this {type(value).__name__} has {len(data)}{hint}")
    return data


def struct_code(param: Param, value: Any) -> str | None:
    """The code with which `struct` packs any value of this one's type as `pack_scalar` would, or else raises."""
    kind, given = param.type.rstrip("0123456789"), type(value)
    if not isinstance(value, numbers.Real):
        return None
    if kind == "f" or (kind == "unknown" and given is float):
        return _FLOAT_CODES[param.size][1]
    if kind == "bool":
        return "?" if given is bool else None
    if kind in ("s", "u", "b", "ptr") or (kind == "unknown" and given is int):
        code = _INTEGER_CODES.get(param.size)
        return code and (code.upper() if kind in ("u", "ptr") else code)
    return None


def takes_pointer(param: Param) -> bool:
    return param.type in ("ptr", "b64", "u64", "unknown") and param.size == 8


def pointee(param: Param) -> str | None:
    """The type that a parameter points at, if it is a number's."""
    match = re.fullmatch(r"(?:unsigned )?([\w ]+?)(?: const| volatile)*\*(?: restrict)?", param.declared)
    return _ELEMENTS.get(match[1]) if match else None


def check_elements(param: Param, typestr: str) -> None:
    """NumPy's default types are rarely a kernel's. An array of bytes may stand for anything."""
    wanted, given = pointee(param), typestr[1:].replace("u", "i")
    if wanted and given != wanted and given[0] in "fi" and given != "i1":
        held = typestr if typestr == "bfloat16" else _in_words(given)
        raise ArgumentError(f"points at {_in_words(wanted)}, and the array holds {held}")


def _in_words(element: str) -> str:
    return f"{'float' if element[0] == 'f' else 'int'}{int(element[1:]) * 8}"


def describe(value: Any) -> str:
    if hasattr(value, "__array_interface__") and not _is_scalar(value):
        return "a host array. Copy it to the GPU with dispatch.to_device"
    return f"{type(value).__name__} {value!r:.40}"
