"""The prototypes of the driver functions that we call. Both bindings are made from this one table."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol


class Call(NamedTuple):
    """A type that starts with `>` is an output, and one that starts with `CU` an enum or a struct of that name."""

    symbols: tuple[str, ...]
    types: tuple[str, ...]

    @property
    def inputs(self) -> list[str]:
        return [kind for kind in self.types if not kind.startswith(">")]


# "Try name_v2, then name" is right for only one kind of function:
#   "v2"      the bare name is the 32-bit interface, so it must never be taken;
#   "either"  both have one prototype, and older drivers have only the bare name;
#   "bare"    there is no other, or _v2 has another prototype (cuCtxSynchronize and cuCtxGetDevice in CUDA 13).
_PROTOTYPES = """
cuInit                         bare    uint
cuDriverGetVersion             bare    >int
cuDeviceGetCount               bare    >int
cuDeviceGet                    bare    >int int
cuDeviceGetAttribute           bare    >int CUdevice_attribute int
cuDevicePrimaryCtxRetain       bare    >pointer int
cuDevicePrimaryCtxRelease      either  int
cuCtxGetCurrent                bare    >pointer
cuCtxGetDevice                 bare    >int
cuCtxPushCurrent               either  pointer
cuCtxPopCurrent                either  >pointer
cuCtxSynchronize               bare
cuModuleLoadData               bare    >pointer bytes
cuModuleLoadDataEx             bare    >pointer bytes uint pointer pointer
cuModuleUnload                 bare    pointer
cuModuleGetFunction            bare    >pointer pointer bytes
cuModuleGetGlobal              v2      >address >size pointer bytes
cuFuncGetAttribute             bare    >int CUfunction_attribute pointer
cuFuncSetAttribute             bare    pointer CUfunction_attribute int
cuLaunchKernel                 bare    pointer uint uint uint uint uint uint uint pointer pointer pointer
cuLaunchCooperativeKernel      bare    pointer uint uint uint uint uint uint uint pointer pointer
cuLaunchKernelEx               bare    CUlaunchConfig* pointer pointer pointer
cuMemAlloc                     v2      >address size
cuMemFree                      v2      address
cuMemcpyHtoD                   v2      address pointer size
cuMemcpyDtoH                   v2      pointer address size
cuMemsetD8                     v2      address uint size
cuStreamSynchronize            bare    pointer
cuStreamWaitEvent              bare    pointer pointer uint
cuEventCreate                  bare    >pointer uint
cuEventRecord                  bare    pointer pointer
cuEventDestroy                 either  pointer
cuPointerGetAttribute          bare    >address CUpointer_attribute address
cuEventElapsedTime             bare    >float pointer pointer
cuStreamIsCapturing            bare    pointer >int
cuMemGetAddressRange           v2      >address >size address
cuMemGetAllocationGranularity  bare    >size CUmemAllocationProp* CUmemAllocationGranularity_flags
cuMemAddressReserve            bare    >address size size address address
cuMemAddressFree               bare    address size
cuMemCreate                    bare    >address size CUmemAllocationProp* address
cuMemRelease                   bare    address
cuMemMap                       bare    address size size address address
cuMemSetAccess                 bare    address size CUmemAccessDesc[] size
cuMemUnmap                     bare    address size
cuLinkCreate                   either  uint pointer pointer >pointer
cuLinkAddData                  either  pointer CUjitInputType bytes size bytes uint pointer pointer
cuLinkComplete                 bare    pointer >pointer >size
cuLinkDestroy                  bare    pointer
cuThreadExchangeStreamCaptureMode            bare  pointer
cuOccupancyMaxActiveBlocksPerMultiprocessor  bare  >int pointer int size
"""


def _parse(line: str) -> tuple[str, Call]:
    name, kind, *types = line.split()
    symbols = {"bare": (name,), "v2": (f"{name}_v2",), "either": (f"{name}_v2", name)}[kind]
    return name, Call(symbols, tuple(types))


CALLS = dict(map(_parse, _PROTOTYPES.strip().splitlines()))

#: A bound function returns its status, then its outputs. Each can be given to `int`.
Function = Callable[..., tuple[Any, ...]]


class Binding(Protocol):
    name: str

    def bind(self, name: str) -> Function:
        """The function of `CALLS` with this name."""

    def handle(self, kind: str, value: int) -> object:
        """A handle such as a "CUstream", in the form that this binding takes fastest."""

    def device_name(self, device: int) -> tuple[int, bytes]: ...
