"""The driver through plain ctypes, with none of `dispatch` in between."""

import ctypes
from ctypes import byref, c_void_p


def start(device=0):
    """The library, with that device's primary context current."""
    cuda = ctypes.CDLL("libcuda.so.1")
    context = c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(byref(context), device) == 0
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


def taken(cuda, data, names):
    """Hand `data` to the driver's own loader. Returns its error, or which of the kernels `names` the module has."""
    module, function = c_void_p(), c_void_p()
    if status := cuda.cuModuleLoadDataEx(byref(module), bytes(data), 0, None, None):
        return status
    (found,) = {name for name in names if cuda.cuModuleGetFunction(byref(function), module, name.encode()) == 0}
    assert cuda.cuModuleUnload(module) == 0
    return found


def new_stream(cuda):
    """A non-blocking one."""
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 1) == 0
    return stream
