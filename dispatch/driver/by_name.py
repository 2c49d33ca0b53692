"""The driver through ctypes. cuda-python needs `cuGetProcAddress_v2`, which a K40's last driver does not have."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_int, c_void_p
from typing import Any

from dispatch.driver.calls import CALLS, Function
from fatbin.targets.status import Status

_TYPES: dict[str, Any] = {
    "int": c_int,
    "uint": ctypes.c_uint,
    "size": ctypes.c_size_t,
    "address": ctypes.c_uint64,
    "float": ctypes.c_float,
    "bytes": ctypes.c_char_p,
    "pointer": c_void_p,
}


def _c_type(name: str) -> Any:
    """Any type that is not in the table is a pointer to a struct, or an enum."""
    if name in _TYPES:
        return _TYPES[name]
    return c_void_p if name.endswith(("*", "[]")) else c_int


class CtypesBinding:
    name = "ctypes"

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def bind(self, name: str) -> Function:
        call = CALLS[name]
        function = self._symbol(*call.symbols)
        output_types = {place: _c_type(kind[1:]) for place, kind in enumerate(call.types) if kind.startswith(">")}
        if function is None:
            unsupported = (Status.NOT_SUPPORTED, *(0 for _ in output_types))
            return lambda *_: unsupported
        function.argtypes = [c_void_p if kind.startswith(">") else _c_type(kind) for kind in call.types]
        if not output_types:
            return lambda *inputs: (function(*inputs),)

        def with_outputs(*inputs: object) -> tuple[Any, ...]:
            arguments = list(inputs)
            outputs = []
            for place, output_type in output_types.items():
                output = output_type()
                arguments.insert(place, byref(output))
                outputs.append(output)
            status = function(*arguments)
            return status, *[output.value or 0 for output in outputs]

        return with_outputs

    def handle(self, kind: str, value: int) -> object:
        return value

    def device_name(self, device: int) -> tuple[int, bytes]:
        name = ctypes.create_string_buffer(256)
        return self._symbol("cuDeviceGetName")(name, len(name), device), name.value

    def _symbol(self, *names: str) -> Any:
        return next((self._library[name] for name in names if hasattr(self._library, name)), None)
