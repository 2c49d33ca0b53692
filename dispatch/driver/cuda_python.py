"""The driver through NVIDIA's cuda-python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch.driver.calls import CALLS, Function


class CudaPython:
    name = "cuda-python"

    def __init__(self) -> None:
        from cuda.bindings import driver

        self._api: Any = driver

    def bind(self, name: str) -> Function:
        function: Function = getattr(self._api, name)
        converters = [self._converter(kind) for kind in CALLS[name].inputs]
        if not any(converters):
            return function
        return lambda *inputs: function(
            *(convert(value) if convert else value for convert, value in zip(converters, inputs, strict=True))
        )

    def handle(self, kind: str, value: int) -> object:
        return getattr(self._api, kind)(value)

    def device_name(self, device: int) -> tuple[int, bytes]:
        status, name = self._api.cuDeviceGetName(256, device)
        return status, (name or b"").partition(b"\0")[0]

    def _converter(self, kind: str) -> Callable[[Any], object] | None:
        """cuda-python takes plain numbers for handles, but wants its own types for enums and structs."""
        if not kind.startswith("CU"):
            return None
        wrap: Callable[[Any], object] = getattr(self._api, kind.rstrip("*[]"))
        return (lambda address: [wrap(address)]) if kind.endswith("[]") else wrap
