"""A loaded module, as the service keeps it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fatbin.errors import FatbinError
from fatbin.formats.device import ptx
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.kernel_info import KernelInfo, sizes_of
from fatbin.vgpu.ptx.data import global_variables, initial_bytes, parameter_offsets
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import Function, UnsupportedError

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
#: The bit of a symbol's `other` field that marks a managed variable.
_MANAGED_SYMBOL = 4


class VirtualModule:
    """The cubin says which kernels there are, and what they take. The PTX, if there is any, says what they do."""

    def __init__(self, cubin: Cubin, text: bytes | None, *, is_device_link: bool) -> None:
        self._cubin = cubin
        self._kernels = {kernel.name: kernel for kernel in cubin.kernels()}
        self._text = text or b""
        #: CUB chooses its block sizes by this, so it has to be that of the code which runs.
        self._ptx_number = ptx.read_header(text).target.number if text else cubin.number
        self._ptx: PtxModule | None = None
        self._why_no_ptx = (
            f"its {cubin.target} cubin came with no PTX, and the virtual GPU does not execute machine code. "
            f"Build it with PTX for {cubin.target.as_ptx} or below, or run under `fatbin vgpu --bundle FILE`, "
            "where FILE holds this cubin and such PTX"
        )
        if is_device_link:
            self._why_no_ptx += (
                ". Every object of its device link needs PTX. Dynamic parallelism, which links libcudadevrt, "
                "is not supported"
            )
        if text:
            try:
                self._ptx = PtxModule(text)
            except UnsupportedError as error:
                self._why_no_ptx = str(error)

    def describe(self) -> Iterator[bytes]:
        """A line and a blob for each kernel and each variable, as library/module.c reads them."""
        for kernel in self._kernels.values():
            yield _line("kernel", kernel.name, *self._attributes(kernel))
            yield b""
        yield from _ptx_variables(self._ptx) if self._ptx else _cubin_variables(self._cubin)

    def compile(self, name: str, libraries: KernelLibraries) -> str:
        """Return the path of a library that runs the kernel `name`."""
        if not self._ptx:
            raise FatbinError(self._why_no_ptx)
        function = self._ptx.functions.get(name)
        if not function or not function.is_kernel or not function.body:
            raise FatbinError("the PTX that runs in its cubin's place has no such kernel. Build with --ptx all")
        if _ptx_offsets(self._kernels[name], function) is None:
            raise FatbinError("the PTX that runs in its cubin's place gives it other parameters. Build with --ptx all")
        try:
            return libraries.path_for(self._ptx, self._text, name)
        except UnsupportedError as error:
            raise FatbinError(f"the virtual GPU does not support {error}") from None

    def _attributes(self, kernel: KernelInfo) -> list[int]:
        """Return the fields of a `Function`, in the order in which `read_function` of library/module.c reads them."""
        function = self._ptx.functions.get(kernel.name) if self._ptx else None
        directives = function.directives if function else {}
        registers = kernel.registers or 0
        declared_most = math.prod(directives.get("maxntid", [_MOST_THREADS]))
        if "maxntid" in directives:  # ptxas fits the registers to it. The cubin may have had another target's bound.
            while registers and _threads_that_fit(registers) < declared_most:
                registers -= 1
        most_threads = min(_MOST_THREADS, declared_most, _threads_that_fit(registers))
        shared = kernel.shared or 0
        if self._cubin.number >= _FIRST_COUNTING_RESERVED and shared >= _RESERVED_SHARED:
            shared -= _RESERVED_SHARED
        (max_cluster_size,) = directives.get("maxclusterrank", [0])
        attributes = {
            "registers": [registers],
            "static_shared": [shared],
            "local": [kernel.local or 0],
            "max_threads": [most_threads],
            "ptx_version": [self._ptx_number],
            "binary_version": [self._cubin.number],
            "required_block": _dimensions(directives.get("reqntid")),
            "required_cluster": _dimensions(directives.get("reqnctapercluster")),
            "needs_cluster": [int("explicitcluster" in directives)],
            "max_cluster_size": [max_cluster_size],
            "param_count": [len(kernel.params)],
        }
        numbers = [number for values in attributes.values() for number in values]
        ptx_offsets = _ptx_offsets(kernel, function) if function else None
        for index, param in enumerate(kernel.params):
            numbers += [param.offset, param.size, ptx_offsets[index] if ptx_offsets else param.offset]
        return numbers


def _dimensions(declared: list[int] | None) -> list[int]:
    return [*declared, 1, 1][:3] if declared else [0, 0, 0]


def _ptx_offsets(kernel: KernelInfo, function: Function) -> list[int] | None:
    """Return where the translated PTX looks for each of the cubin's parameters, or None if it has others."""
    offsets = parameter_offsets(function)
    has_same_sizes = [param.size for param in offsets] == sizes_of(kernel.params)
    return list(offsets.values()) if has_same_sizes else None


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
        yield _line("managed" if symbol.other & _MANAGED_SYMBOL else "global", name, symbol.size)
        yield cubin.initial_value(symbol)


def _line(*fields: object) -> bytes:
    """Fields are split at spaces, so none may hold one, or be empty."""
    return " ".join(str(field).replace(" ", "?") or "?" for field in fields).encode()
