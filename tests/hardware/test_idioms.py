"""A dozen idioms from both compilers: the same results, and the ratio of their times."""

import time

import pytest

import dispatch
import fatbin
from tests.hardware.machines import IDIOMS, IDIOMS_BY_NVCC, is_virtual, runs_on
from tests.support.contraction import contract
from tests.support.idioms import arguments_for, launch, results_of


def load_contracted(path):
    (ptx,) = (image for image in fatbin.Bundle.open(path).images if image.kind == "ptx")
    return dispatch.load(contract(ptx.read().decode()).encode())


def seconds(kernel, params, blocks, rounds):
    """The best of several rounds. Every block does the same work, on the same memory."""
    arguments = arguments_for(params)
    times = []
    for _ in range(rounds):
        dispatch.synchronize()
        start = time.perf_counter()
        launch(kernel, arguments, blocks)
        dispatch.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@runs_on("h200@620")
def test_results_are_nvccs(gpu):
    if dispatch.devices()[0].gpu.capability < (7, 5):
        pytest.skip("nvcc 13 builds for nothing older than Turing")
    load = load_contracted if is_virtual() else dispatch.load
    ours, theirs = load(IDIOMS), load(IDIOMS_BY_NVCC)
    kernels = fatbin.Bundle.open(IDIOMS).images[0].kernels
    assert len(kernels) == 12
    blocks, rounds = (1, 1) if is_virtual() else (8192, 10)
    different = []
    for name, params, *_ in kernels:
        pair = ours.kernel(name), theirs.kernel(name)
        if results_of(pair[0], params) != results_of(pair[1], params):
            different.append(name)
        mine, peer = (seconds(kernel, params, blocks, rounds) for kernel in pair)
        print(f"{name:<22} {mine * 1e3:8.3f} ms  nvcc {peer * 1e3:8.3f} ms  ratio {mine / peer:.2f}")
    assert different == []
