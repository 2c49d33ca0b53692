"""The `__device__` and `__constant__` variables of PTX text, for a module that the driver gave us no cubin of."""

from __future__ import annotations

import re
import struct

from fatbin.formats.device.ptx import without_comments

_DECLARATION = re.compile(
    rb"(?P<extern>\.extern\s+)?(?<![\w.])\.(?:global|const)\s+"
    rb"(?:\.attribute\s*\([^;]{0,80}?\)\s*|\.align\s+\w+\s+|\.v[24]\s+){0,3}"
    rb"\.(?P<family>[usbf])(?P<bits>8|16|32|64|128)\s+(?P<name>[\w$%]+)\s*(?:\[[^\];]{0,40}\]\s*){0,8}"
    rb"(?:=(?P<initialiser>[^;=]*))?;"
)
_FLOAT_CODES = {2: "<e", 4: "<f", 8: "<d"}


def read_variables(text: bytes) -> dict[str, bytes]:
    """The initial value of each, with zeros for an address. Zeros at its end may be left out."""
    declarations = _DECLARATION.finditer(without_comments(text))
    return {match["name"].decode(): _initial_value(match) for match in declarations if not match["extern"]}


def _initial_value(declaration: re.Match[bytes]) -> bytes:
    if not declaration["initialiser"]:
        return b""
    size = int(declaration["bits"]) // 8
    is_float = declaration["family"] == b"f"
    elements = declaration["initialiser"].translate(None, b"{}").decode("latin-1").split(",")
    return b"".join(_element_bytes(element.strip(), size, is_float) for element in elements)


def _element_bytes(text: str, size: int, is_float: bool) -> bytes:
    try:
        if text[:2] in ("0f", "0F", "0d", "0D"):  # The bits of a float, in hexadecimal.
            return bytes.fromhex(text[2:]).rjust(size, b"\0")[::-1][:size]
        if is_float:
            return struct.pack(_FLOAT_CODES[size], float(text))
        number = int(text.removesuffix("U"), 8 if re.fullmatch("-?0[0-7]+U?", text) else 0)
    except (ValueError, OverflowError, KeyError):  # It is an address, or another expression.
        return bytes(size)
    return (number % (1 << 8 * size)).to_bytes(size, "little")
