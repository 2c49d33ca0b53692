"""A loaded module, as the service keeps it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fatbin.errors import FatbinError
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.kernel_info import KernelInfo
from fatbin.vgpu.ptx.data import global_variables, initial_bytes
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import UnsupportedError, Variable

if TYPE_CHECKING:
    from fatbin.vgpu.driver.kernel_library import KernelLibraries

#: From this capability on, a cubin's shared memory counts the bytes that the driver reserves for itself.
_FIRST_COUNTING_RESERVED = 90
_RESERVED_SHARED = 1024
_WARP_SIZE = 32
_MOST_THREADS = 1024
_REGISTERS_PER_BLOCK = 65536
#: Registers are given to a warp, and warps to a block, in multiples of these.
_REGISTER_UNIT = 256
_WARP_UNIT = 4


class VirtualModule:
    """The cubin says which kernels there are, and what they take. The PTX, if there is any, says what they do."""

    def __init__(self, cubin: Cubin, text: bytes | None) -> None:
        self._cubin = cubin
        self._text = text or b""
        self._ptx: PtxModule | None = None
        self._why_no_ptx = (
            f"its {cubin.target} cubin came with no PTX, and the virtual GPU does not execute machine code. "
            "Run under `fatbin vgpu --bundle FILE`, where FILE holds this cubin and PTX for "
            f"{cubin.target.as_ptx} or below"
        )
        if text:
            try:
                self._ptx = PtxModule(text)
            except UnsupportedError as error:
                self._why_no_ptx = str(error)

    def describe(self) -> Iterator[bytes]:
        """A line and a blob for each kernel and each variable, as library/module.c reads them."""
        for kernel in self._cubin.kernels():
            yield _line("kernel", kernel.name, *self._figures(kernel))
            yield b""
        yield from _ptx_variables(self._ptx) if self._ptx else _cubin_variables(self._cubin)

    def compile(self, name: str, libraries: KernelLibraries) -> str:
        """Return the path of a library that runs the kernel `name`."""
        if not self._ptx:
            raise FatbinError(self._why_no_ptx)
        function = self._ptx.functions.get(name)
        if not function or not function.is_kernel or not function.body:
            raise FatbinError("the PTX that runs in its cubin's place has no such kernel. Build with --ptx all")
        sizes = [param.size for kernel in self._cubin.kernels() if kernel.name == name for param in kernel.params]
        if sizes != [param.size if isinstance(param, Variable) else 0 for param in function.params]:
            raise FatbinError("the PTX that runs in its cubin's place gives it other parameters. Build with --ptx all")
        if function.directives.keys() & {"explicitcluster", "reqnctapercluster"}:
            raise UnsupportedError("clusters are not supported", function.line)
        try:
            return libraries.path_for(self._ptx, self._text, name)
        except UnsupportedError as error:
            raise FatbinError(f"the virtual GPU does not support {error}") from None

    def _figures(self, kernel: KernelInfo) -> list[int]:
        function = self._ptx.functions.get(kernel.name) if self._ptx else None
        directives = function.directives if function else {}
        required_block = [*directives["reqntid"], 1, 1][:3] if "reqntid" in directives else [0, 0, 0]
        registers = kernel.registers or 0
        declared_most = math.prod(directives.get("maxntid", [_MOST_THREADS]))
        most_threads = min(_MOST_THREADS, declared_most, _threads_that_fit(registers))
        shared = kernel.shared or 0
        if self._cubin.number >= _FIRST_COUNTING_RESERVED and shared >= _RESERVED_SHARED:
            shared -= _RESERVED_SHARED
        figures = [registers, shared, kernel.local or 0, most_threads, *required_block, len(kernel.params)]
        for param in kernel.params:
            figures += [param.offset, param.size]
        return figures


def _threads_that_fit(registers_per_thread: int) -> int:
    needed_by_warp = max(registers_per_thread, 1) * _WARP_SIZE
    given_to_warp = math.ceil(needed_by_warp / _REGISTER_UNIT) * _REGISTER_UNIT
    warps = _REGISTERS_PER_BLOCK // given_to_warp
    return (warps - warps % _WARP_UNIT) * _WARP_SIZE


def _ptx_variables(module: PtxModule) -> Iterator[bytes]:
    for variable in global_variables(module):
        data, relocations = initial_bytes(module, variable)
        space = "managed" if variable.managed else variable.space
        yield _line(space, variable.name, variable.size, *(field for item in relocations for field in item))
        yield data


def _cubin_variables(cubin: Cubin) -> Iterator[bytes]:
    for name, symbol in cubin.variables().items():
        yield _line("global", name, symbol.size)
        yield cubin.initial_value(symbol)


def _line(*fields: object) -> bytes:
    """Fields are split at spaces, so none may hold one, or be empty."""
    return " ".join(str(field).replace(" ", "?") or "?" for field in fields).encode()
