"""The virtual GPU beside plain C loops, and beside Numba's CUDA simulator."""

import ctypes
import os
import sys

import numpy as np

import dispatch
import fatbin
from benchmarks.timing import race, report, scratch
from tests.support import peers
from tests.support.making import FIXTURES, SAXPY
from tests.support.virtual import in_child

PLAIN_C = """
void saxpy(int n, float a, const float *x, float *y) { for (int i = 0; i < n; i++) y[i] = a * x[i] + y[i]; }
void matmul(int n, const float *a, const float *b, float *c) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      float sum = 0;
      for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
      c[i * n + j] = sum;
    }
}
"""
NUMBA = """
import time, numpy as np
from numba import cuda

@cuda.jit
def saxpy(n, a, x, y):
    i = cuda.grid(1)
    if i < n:
        y[i] = a * x[i] + y[i]

x, y = cuda.to_device(np.ones(16384, np.float32)), cuda.to_device(np.ones(16384, np.float32))
start = time.perf_counter()
saxpy[64, 256](16384, 2.0, x, y)
print(time.perf_counter() - start)
"""


def launcher(kernel, *arguments, **shape):
    def run():
        kernel.launch(*arguments, **shape)
        dispatch.synchronize()

    run()  # The first launch translates the kernel.
    return run


def measure(cores, simulator):
    plain, n = ctypes.CDLL("./plain.so"), 16_000_000
    x, y = np.ones(n, np.float32), np.ones(n, np.float32)
    saxpy = dispatch.load(fatbin.build(SAXPY, arch="compute_80")).kernel("saxpy")
    on_device = dispatch.to_device(x), dispatch.to_device(y)
    ours = launcher(saxpy, n, 2, *on_device, grid=n // 256, block=256)
    times = race(ours, lambda: plain.saxpy(n, ctypes.c_float(2), x.ctypes, y.ctypes))
    report(f"saxpy, 16 million, {cores}", *times, "C", 5)

    matmul = dispatch.load(fatbin.build(FIXTURES / "kernels/algorithms.cu", arch="compute_80")).kernel("matmul")
    ours = launcher(matmul, 256, on_device[0], *on_device, grid=(16, 16), block=(16, 16))
    report(
        f"tiled product, 256 x 256, {cores}",
        *race(ours, lambda: plain.matmul(256, x.ctypes, x.ctypes, y.ctypes)),
        "C",
        6,
    )

    (small,) = race(launcher(saxpy, 16384, 2, *on_device, grid=64, block=256))
    report(f"saxpy, 16,384, {cores}", small, simulator, "Numba's simulator", 0.01)


def main():
    numba = {"PYTHONPATH": str(peers.installed("numba==0.62.1", deps=True)), "NUMBA_ENABLE_CUDASIM": "1"}
    with scratch():
        peers.run("gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", "plain.so", input=PLAIN_C)
        simulator = float(peers.run(sys.executable, "-c", NUMBA, env={**os.environ, **numba}).stdout)
        in_child(measure, "all cores", simulator, gpus="a100")
        in_child(measure, "one core", simulator, gpus="a100", threads=1)


if __name__ == "__main__":
    main()
