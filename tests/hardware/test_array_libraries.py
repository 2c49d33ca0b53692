"""Beside real CuPy and Numba. `make test-world` runs these on the virtual GPU."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
from tests.hardware.machines import SAXPY, is_virtual, runs_on

N = 100_000
X, Y = np.arange(N, dtype="f4"), np.ones(N, "f4")
SHAPE = {"grid": (N + 255) // 256, "block": 256}


def late(cupy, host):
    """A copy that the current stream has yet to make. The virtual GPU puts off a side stream's work by itself."""
    ready, array = cupy.asarray(host), cupy.empty(N, "f4")
    if not is_virtual():
        ballast = cupy.zeros(1 << 24, "f4")
        for _ in range(500):
            ballast += 1
    array.data.copy_from_device_async(ready.data, ready.nbytes)
    return array


@runs_on()
def test_cupy_on_its_current_stream_and_in_a_graph(gpu):
    cupy = pytest.importorskip("cupy")
    kernel = dispatch.load(SAXPY).kernel("saxpy")
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            kernel.launch(N, 2, x := late(cupy, X), y := late(cupy, Y), **SHAPE)
            assert_array_equal(y.get(), 2 * X + Y)
    with stream:
        stream.begin_capture()
        with pytest.raises(dispatch.DriverError, match="being captured"):
            dispatch.synchronize()
        kernel.launch(N, 1, x.data.ptr, y.data.ptr, **SHAPE)
        graph = stream.end_capture()
        assert_array_equal(y.get(), 2 * X + Y)
        graph.launch()
        assert_array_equal(y.get(), 3 * X + Y)


@runs_on()
def test_cupy_loads_a_bundle_itself(gpu):
    cupy = pytest.importorskip("cupy")
    x, y = cupy.asarray(X), cupy.asarray(Y)
    kernel = cupy.RawModule(path=str(SAXPY)).get_function("saxpy")
    kernel((SHAPE["grid"],), (256,), (np.int32(N), np.float32(2), x, y))
    assert_array_equal(y.get(), 2 * X + Y)


@runs_on()
def test_numbas_arrays(gpu):
    cuda = pytest.importorskip("numba.cuda")
    kernel, stream = dispatch.load(SAXPY).kernel("saxpy"), cuda.stream()
    x = cuda.to_device(X, stream)
    for make in (cuda.managed_array, cuda.mapped_array, cuda.pinned_array):
        y = make(N, "f4")
        y[:] = Y
        kernel.launch(N, 2, x, y, **SHAPE)
        kernel.launch(N - 8, 1, x, y[8:], **SHAPE)
        stream.synchronize()
        assert_array_equal(np.asarray(y), 2 * X + Y + np.r_[np.zeros(8), X[:-8]])
