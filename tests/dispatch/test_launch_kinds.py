"""What is said of a launch that is not of the kind its kernel needs. tests/hardware has the launches that work."""

import itertools
import struct
import sys

import numpy as np
import pytest

import dispatch
import fatbin
from dispatch import ArgumentError
from fatbin.formats.device.launch_needs import Reached, launch_needs
from tests.hardware.machines import CLUSTERS, LAUNCHES, SAXPY, WITH_CUBINS
from tests.support.making import FIXTURES, cli, cli_json, ptx_text
from tests.support.peers import nvcc

TWO_BLOCKS = {"grid": 2, "block": 1}


def on(gpu):
    return pytest.mark.vgpu(gpu, bundles=WITH_CUBINS)


SYNCING = """
#include <cooperative_groups.h>
struct Settings { int *x; short low, high; };
#define KERNEL(name) extern "C" __global__ void name(int *x, int a, int b, Settings settings)
#define SYNC x[threadIdx.x] += x[blockIdx.x], cooperative_groups::this_grid().sync()
KERNEL(plain) { SYNC; }
KERNEL(loop) { for (int i = 0; i < a; i++) SYNC; }
KERNEL(loop_if_asked) { if (b) for (int i = 0; i < a; i++) SYNC; }
KERNEL(early_return) { if (a == 0) return; SYNC; }
KERNEL(difference) { if ((unsigned)(a - b) > 1) SYNC; }
KERNEL(in_a_struct) { if (settings.low < settings.high) SYNC; }
KERNEL(between_rounds) { for (int i = 0; i < a; i++) { x[i]++; if (i + 1 < a) SYNC; } }
KERNEL(by_memory) { if (*x) SYNC; }
KERNEL(if_possible) { if (cooperative_groups::this_grid().is_valid()) SYNC; }
"""
#: Whether a launch with these `a` and `b` syncs.
DECIDED = {
    "plain": lambda a, b: True,
    "loop": lambda a, b: a > 0,
    "loop_if_asked": lambda a, b: a > 0 and b != 0,
    "early_return": lambda a, b: a != 0,
    "difference": lambda a, b: a - b not in (0, 1),
    "in_a_struct": lambda a, b: a < b,
    "if_possible": lambda a, b: False,
}


@pytest.mark.parametrize("compiler", ["nvcc", "fatbin"])
def test_the_arguments_decide_whether_a_sync_is_reached(compiler, here):
    (here / "k.cu").write_text(SYNCING)
    if compiler == "nvcc":
        nvcc("-ptx", "-lineinfo", "-arch=sm_80", "k.cu", "-o", "k.ptx")
        text = (here / "k.ptx").read_bytes()
    else:
        text = fatbin.build("k.cu", arch="compute_80").images[0].read()

    def reached(name, a, b):
        arguments = [bytes(8), struct.pack("i", a), struct.pack("i", b), struct.pack("8x2h4x", a, b)]
        syncs = launch_needs(text, name, 4).grid_syncs
        return syncs.reached_with(arguments) if syncs else Reached.NEVER

    for a, b in itertools.product([-1, 0, 1, 2, 4, 9], [-2, 0, 1]):
        expected = {name: Reached.ALWAYS if syncs(a, b) else Reached.NEVER for name, syncs in DECIDED.items()}
        assert {name: reached(name, a, b) for name in DECIDED} == expected, (a, b)
    assert reached("between_rounds", 1, 0) is not Reached.ALWAYS
    assert reached("between_rounds", 2, 0) is not Reached.NEVER
    assert reached("by_memory", 0, 0) is Reached.MAYBE


@on("a100")
def test_each_launch_is_judged_by_its_own_arguments(caplog):
    kernel, x = dispatch.load(LAUNCHES).kernel("rotate_if_asked"), dispatch.zeros(2, "i4")
    for _ in range(2):
        kernel.launch(x, False, **TWO_BLOCKS)
        with pytest.raises(ArgumentError, match="syncs its grid"):
            kernel.launch(x, True, **TWO_BLOCKS)
    assert x.to_host().tolist() == [200, 200]
    assert not caplog.records


@on("a100")
def test_a_sync_that_memory_decides_is_one_warning(caplog):
    kernel, x = dispatch.load(LAUNCHES).kernel("rotate_if_negative"), dispatch.zeros(2, "i4")
    kernel.launch(x, cooperative=False, **TWO_BLOCKS)
    assert not caplog.records
    for _ in range(2):
        kernel.launch(x, **TWO_BLOCKS)
    (warning,) = caplog.messages
    assert "may sync its grid" in warning


@on("a100")
def test_the_error_is_for_every_launch_and_prevents_a_trap():
    kernel, x = dispatch.load(LAUNCHES).kernel("rotate"), dispatch.zeros(2, "i4")
    for _ in range(2):
        kernel.launch(x, cooperative=True, **TWO_BLOCKS)
        with pytest.raises(ArgumentError, match="syncs its grid"):
            kernel.launch(x, **TWO_BLOCKS)
    dispatch.synchronize()
    kernel.launch(x, cooperative=False, **TWO_BLOCKS)
    with pytest.raises(dispatch.DriverError, match="719"):
        dispatch.synchronize()


@on("k40")
def test_a_gpu_that_is_too_old():
    kernel = dispatch.load(SAXPY).kernel("saxpy")
    kernel.launch(0, 0, None, None, cluster=1, **TWO_BLOCKS)
    for options, words in [
        ({"cooperative": True}, "has no cooperative launches"),
        ({"cluster": 2}, "has no clusters"),
        ({"cluster": 0}, "one to three positive integers"),
        ({"cooperative": "yes"}, "give True or False"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            kernel.launch(0, 0, None, None, **options, **TWO_BLOCKS)


@on("h100")
def test_a_kernel_that_lacks_its_cluster(caplog):
    explicit = dispatch.load(ptx_text("sm_90").replace(b"k()", b"k() .explicitcluster")).kernel("k")
    explicit.launch(cluster=2, **TWO_BLOCKS)
    with pytest.raises(ArgumentError, match="has to be launched in clusters"):
        explicit.launch(**TWO_BLOCKS)
    with pytest.raises(dispatch.DriverError, match="in clusters of 32 blocks"):
        explicit.launch(grid=32, block=1, cluster=32)
    dispatch.load(CLUSTERS).kernel("exchange").launch(dispatch.zeros(2, "i4"), **TWO_BLOCKS)
    (warning,) = caplog.messages
    assert "Pass cluster=" in warning


def test_the_commands(here):
    np.save("x.npy", np.arange(4, dtype="i4"))
    run = ["run", CLUSTERS, "exchange", "--grid=4", "--block=1", "--cluster=2", "--cooperative", "x.npy"]
    cli("vgpu", "--gpu=h100", "--", sys.executable, "-m", "fatbin", *run, env={"FATBIN_RECORD": "recordings"})
    assert np.load("x.out.npy").tolist() == [1, 0, 3, 2]
    (new,) = here.glob("recordings/*")
    assert "shared 0, cluster (2, 1, 1), cooperative" in cli("inspect", new).stdout


def test_each_version_of_a_recording_opens():
    samples = [FIXTURES / f"formats/{name}.recording" for name in ("saxpy-v1", "exchange-v2")]
    described = cli_json("inspect", *samples)["recordings"]
    kinds = [(item["version"], item["cluster"], item["cooperative"]) for item in described]
    assert kinds == [(1, None, False), (2, [4, 1, 1], True)]


@on("a100")
def test_a_replay_of_a_build_that_now_syncs_its_grid(here):
    (here / "k.cu").write_text('extern "C" __global__ void rotate(int *x) {}')
    with dispatch.record("recordings") as files:
        dispatch.load(fatbin.build("k.cu", arch="compute_60")).kernel("rotate").launch(
            dispatch.zeros(2, "i4"), **TWO_BLOCKS
        )
    with pytest.raises(ArgumentError, match="syncs its grid"):
        dispatch.replay_recording(files[0], bundle=LAUNCHES)
    assert dispatch.replay_recording(files[0], bundle=LAUNCHES, cooperative=True).equal
