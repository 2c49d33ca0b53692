"""A loaded module, as the service keeps it."""

from __future__ import annotations

import math
from collections.abc import Iterator

from fatbin.errors import FatbinError
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.kernel_info import KernelInfo
from fatbin.vgpu.ptx.data import global_variables, initial_bytes
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import UnsupportedError, Variable

_RESERVED_SHARED = 1024


class Loaded:
    """The cubin says which kernels there are, and what they take. The PTX, if there is any, says what they do."""

    def __init__(self, cubin: Cubin, text: bytes | None) -> None:
        self._cubin, self._text = cubin, text
        self._module: PtxModule | None = None
        self._why_not = (
            f"its {cubin.target} cubin came with no PTX, and the virtual GPU does not execute machine code. "
            "Run under `fatbin vgpu --bundle FILE`, where FILE holds this cubin and PTX for "
            f"{cubin.target.as_ptx} or below"
        )
        try:
            self._module = PtxModule(text) if text else None
        except UnsupportedError as error:
            self._why_not = str(error)

    def describe(self) -> Iterator[bytes]:
        """A line and a blob for each kernel and each variable, as library/module.c reads them."""
        for kernel in self._cubin.kernels():
            yield from (_line("kernel", kernel.name, *self._figures(kernel)), b"")
        if self._module:
            for variable in global_variables(self._module):
                data, relocations = initial_bytes(self._module, variable)
                space = "managed" if variable.managed else variable.space
                yield from (
                    _line(space, variable.name, variable.size, *(n for item in relocations for n in item)),
                    data,
                )
            return
        for name, symbol in self._cubin.variables().items():
            content = self._cubin.content(self._cubin.section(symbol.section))[symbol.value :][: symbol.size]
            yield from (_line("global", name, symbol.size), bytes(content))

    def compile(self, name: str) -> str:
        from fatbin.vgpu.driver.kernel_library import kernel_library

        if not self._module or not self._text:
            raise FatbinError(self._why_not)
        function = self._module.functions.get(name)
        if not function or not function.is_kernel or not function.body:
            raise FatbinError("the PTX that stands in for its cubin has no such kernel. Build with --ptx all")
        sizes = [param.size for kernel in self._cubin.kernels() if kernel.name == name for param in kernel.params]
        if sizes != [param.size if isinstance(param, Variable) else 0 for param in function.params]:
            raise FatbinError("the PTX that stands in for its cubin gives it other parameters. Build with --ptx all")
        if function.directives.keys() & {"explicitcluster", "reqnctapercluster"}:
            raise UnsupportedError("clusters are not supported", function.line)
        try:
            return kernel_library(self._module, self._text, name)
        except UnsupportedError as error:
            raise FatbinError(f"the virtual GPU does not support {error}") from None

    def _figures(self, kernel: KernelInfo) -> list[int]:
        function = self._module.functions.get(kernel.name) if self._module else None
        directives = function.directives if function else {}
        required = [*directives["reqntid"], 1, 1][:3] if "reqntid" in directives else [0, 0, 0]
        registers, shared = kernel.registers or 0, kernel.shared or 0
        # Registers are given to a warp in units of 256, and warps to a block in fours.
        warps = 65536 // (-(-max(registers, 1) * 32 // 256) * 256) // 4 * 4
        most = min(1024, warps * 32, math.prod(directives.get("maxntid", [1024])))
        if self._cubin.number >= 90 and shared >= _RESERVED_SHARED:  # The section counts what the driver keeps.
            shared -= _RESERVED_SHARED
        layout = (number for param in kernel.params for number in param[:2])
        return [registers, shared, kernel.local or 0, most, *required, len(kernel.params), *layout]


def _line(*fields: object) -> bytes:
    return " ".join(str(field).replace(" ", "?") or "?" for field in fields).encode()
