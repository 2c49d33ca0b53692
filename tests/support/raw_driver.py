"""The driver through plain ctypes, with none of `dispatch` in between."""

import ctypes
from contextlib import contextmanager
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


def new_stream(cuda, blocking=False):
    stream = c_void_p()
    assert cuda.cuStreamCreate(byref(stream), 0 if blocking else 1) == 0
    return stream


@contextmanager
def capturing(cuda, stream):
    """Capture in the strictest mode. Yields a function that, after the block, launches the graph on that stream."""
    graph, executable = c_void_p(), c_void_p()
    assert cuda.cuStreamBeginCapture_v2(stream, 0) == 0

    def replay():
        assert cuda.cuGraphLaunch(executable, stream) == 0

    yield replay
    assert cuda.cuStreamEndCapture(stream, byref(graph)) == 0
    assert cuda.cuGraphInstantiateWithFlags(byref(executable), graph, ctypes.c_uint64(0)) == 0
