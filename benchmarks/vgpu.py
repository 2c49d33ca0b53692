"""The virtual GPU beside plain C loops, and beside Numba's CUDA simulator."""

import ctypes
import os
import random
import sys
import time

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


def measure(cores, simulator, saxpy_target=None):
    plain, n = ctypes.CDLL("./plain.so"), 16_000_000
    x, y = np.ones(n, np.float32), np.ones(n, np.float32)
    saxpy = dispatch.load(fatbin.build(SAXPY, arch="compute_80")).kernel("saxpy")
    on_device = dispatch.to_device(x), dispatch.to_device(y)
    ours = launcher(saxpy, n, 2, *on_device, grid=n // 256, block=256)
    times = race(ours, lambda: plain.saxpy(n, ctypes.c_float(2), x.ctypes, y.ctypes))
    report(f"saxpy, 16 million, {cores}", *times, "C", saxpy_target)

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


def long_kernel(length):
    """Straight-line PTX as an unrolled loop has it: loads, arithmetic and stores, each result in a new register."""
    generator = random.Random(length)
    lines = ["ld.param.u64 %p, [data];", "mov.u32 %i, %tid.x;", "mad.wide.u32 %p, %i, 4, %p;"]
    lines += [f"ld.global.f32 %f{index}, [%p + {128 * index}];" for index in range(8)]
    for index in range(8, length):
        a, b, c = (f"%f{generator.randrange(max(index - 40, 0), index)}" for _ in range(3))
        place = f"[%p + {128 * generator.randrange(1000)}]"
        if index % 10 == 0:
            lines.append(f"ld.global.f32 %f{index}, {place};")
        elif index % 10 == 5:
            lines.append(f"st.global.f32 {place}, %f{index - 1}; mov.f32 %f{index}, {a};")
        else:
            operation = generator.choice(["fma.rn.f32 {}, {}, {}, {};", "add.f32 {}, {}, {};", "max.f32 {}, {}, {};"])
            lines.append(operation.format(f"%f{index}", a, b, c))
    head = ".version 7.0\n.target sm_80\n.address_size 64\n.visible .entry k(.param .u64 data) {"
    return "\n".join([head, f".reg .f32 %f<{length}>; .reg .b64 %p; .reg .b32 %i;", *lines, "}"]).encode()


def measure_long_kernels():
    """From PTX to the end of the first launch, with an empty cache. Loading it is the work of ptxas."""
    memory = dispatch.zeros(32 * 1000, np.float32)
    for length in (2_000, 20_000):
        text = long_kernel(length)
        start = time.perf_counter()
        kernel = dispatch.load(text).kernel("k")
        loaded = time.perf_counter()
        launcher(kernel, memory, grid=1, block=32)
        ready = time.perf_counter()
        print(
            f"{length:,} instructions: ready in {ready - start:.1f} s, of which ptxas {loaded - start:.1f}; target 10 s"
        )


def main():
    numba = {"PYTHONPATH": str(peers.installed("numba==0.62.1", deps=True)), "NUMBA_ENABLE_CUDASIM": "1"}
    with scratch():
        peers.run("gcc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", "plain.so", input=PLAIN_C)
        simulator = float(peers.run(sys.executable, "-c", NUMBA, env={**os.environ, **numba}).stdout)
        in_child(measure, "all cores", simulator, 2, gpus="a100")
        in_child(measure, "one core", simulator, gpus="a100", threads=1)
        in_child(measure_long_kernels, gpus="a100")


if __name__ == "__main__":
    main()
