"""The host memory that recording 1 GB of buffers takes, beyond what the same program takes unrecorded."""

import resource
import time
from contextlib import nullcontext

import numpy as np

import dispatch
from benchmarks.timing import report, scratch
from dispatch.context import context_for
from dispatch.device_memory import DeviceMemory
from tests.support.making import saxpy
from tests.support.virtual import in_child

N = 125_000_000
PART = 1_000_000


def program(bundle, recorded):
    with dispatch.record("recordings") if recorded else nullcontext():
        x, y, random = dispatch.empty(N), dispatch.empty(N), np.random.default_rng(0)
        for array in (x, y):  # A part at a time, so that the inputs themselves set no peak.
            for start in range(0, N, PART):
                part = DeviceMemory(context_for(array.device), array.pointer + 4 * start, (PART,), array.dtype)
                dispatch.DeviceArray(part).copy_from(random.random(PART, "f4"))
        began = time.perf_counter()
        dispatch.load(bundle).kernel("saxpy").launch(N, 2, x, y, grid=-(-N // 256), block=256)
        dispatch.synchronize()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, time.perf_counter() - began


if __name__ == "__main__":
    with scratch() as folder:
        (plain, _), (peak, took) = (in_child(program, saxpy("compute_70"), on, gpus="v100") for on in (False, True))
        report("peak memory, the virtual GPU's included", peak, plain, "unrecorded", unit="MB")
        report("extra memory", peak - plain, 300, "allowed", 1, "MB")
        (file,) = folder.glob("recordings/*")
        print(f"The recording took {took:.1f} s, and has {file.stat().st_size / 1e6:,.0f} MB.")
