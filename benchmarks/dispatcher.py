"""Choosing, loading, launching and the JIT cache, on the virtual driver."""

import os
import sys
import timeit

import dispatch
import fatbin
from benchmarks.timing import command, race, report, scratch, seconds
from fatbin.vgpu.launcher import environment
from tests.support.making import FIXTURES, container, saxpy
from tests.support.peers import run
from tests.support.virtual import in_child

SELECT = r"""
#define FATBIN_LOADER_IMPLEMENTATION
#include "fatbin_loader.h"
#include <time.h>
static char bundle[1 << 20], from[65536], to[65536];
int main(void) {
  size_t size = fread(bundle, 1, sizeof bundle, stdin);
  clock_t ours = 0, theirs = 0;
  fatbin_report report;
  memset(from, 1, sizeof from);
  for (int round = 0; round < 100; round++) {
    clock_t start = clock();
    for (int i = 0; i < 10000; i++) if (fatbin_select(bundle, size, 89, 12040, &report)) return 1;
    clock_t middle = clock();
    for (int i = 0; i < 10000; i++) { memcpy(to, from, sizeof to); __asm__ volatile("" :: "r"(to) : "memory"); }
    ours += middle - start, theirs += clock() - middle;
  }
  printf("%g %g\n", (double)ours / CLOCKS_PER_SEC, (double)theirs / CLOCKS_PER_SEC);
}
"""
BARE = """
from cuda.bindings import driver
driver.cuInit(0)
driver.cuCtxSetCurrent(driver.cuDevicePrimaryCtxRetain(0)[1])
assert not driver.cuModuleLoadData(open("saxpy.cubin", "rb").read())[0]
"""


def selection():
    cubins = [*map(str, (35, 37, 50, 52, 60, 61, 70, 75, 80, 86, 89, 90, 100, 103, 120, 121)), "90a", "100f"]
    data = container(*(f"sm_{number}" for number in cubins), "compute_35", "compute_120", manifest=True)
    run("cc", "-O2", f"-I{dispatch.get_include()}", "-xc", "-", "-ldl", "-lpthread", input=SELECT)
    ours, theirs = map(float, run("./a.out", input=data, text=False).stdout.split())
    report("selection among 20 images, in C", ours, theirs, "copying 64 KB", 1, "us")


def start_up():
    env = {**os.environ, **environment("a100")}
    ours = command(sys.executable, "-c", "import dispatch; dispatch.load('saxpy.fatbin')", env=env)
    report(
        "import dispatch, and a load",
        *race(ours, command(sys.executable, "-c", BARE, env=env), rounds=15),
        "cuda.bindings",
        1.5,
    )


def launches():
    import numpy as np
    from cuda.core import Buffer, Device, LaunchConfig, StreamOptions, launch

    (device := Device()).set_current()
    module, x = dispatch.load("saxpy.fatbin"), dispatch.zeros(1)
    ours, theirs, stream = module.kernel("saxpy"), module.to_cuda_core().get_kernel("saxpy"), device.default_stream
    config, buffer, n, a = LaunchConfig(grid=1, block=1), Buffer.from_handle(x.pointer, 4), np.int32(1), np.float32(2)
    side = device.create_stream(options=StreamOptions(nonblocking=False))  # Or the virtual GPU would queue its work.
    calls = (
        lambda: ours.launch(1, 2.0, x, x, grid=1, block=1),
        lambda: launch(stream, LaunchConfig(grid=1, block=1), theirs, np.int32(1), np.float32(2), buffer, buffer),
        lambda: launch(stream, config, theirs, n, a, buffer, buffer),
        lambda: ours.launch(1, 2.0, x, x, grid=1, block=1, stream=side),
        lambda: launch(side, LaunchConfig(grid=1, block=1), theirs, np.int32(1), np.float32(2), buffer, buffer),
    )
    times = race(*(lambda call=call: timeit.timeit(call, number=1000) for call in calls), rounds=201)
    report("a warm launch", times[0] * 1e3, times[1] * 1e3, "cuda.core", 1.5, "us")
    report("... its shape and scalars made beforehand", times[0] * 1e3, times[2] * 1e3, "cuda.core", 1.5, "us")
    report("... on another stream", times[3] * 1e3, times[4] * 1e3, "cuda.core", 1.5, "us")


def jit(bundle):
    dispatch.load("saxpy.fatbin")  # The context and the virtual driver's own start are no part of either.
    first = seconds(lambda: dispatch.load(bundle))
    report("a load from the JIT cache", *race(lambda: dispatch.load(bundle)), first, "the first", 0.1)


if __name__ == "__main__":
    with scratch() as folder:
        saxpy().save("saxpy.fatbin")
        (folder / "saxpy.cubin").write_bytes(saxpy().images[2].read())
        selection()
        start_up()
        in_child(launches, gpus="a100", bundles=["saxpy.fatbin"])
        in_child(jit, bytes(fatbin.build(FIXTURES / "kernels/algorithms.cu", arch="compute_80")), gpus="a100")
