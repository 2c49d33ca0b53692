"""What is said of a launch that is not of the kind its kernel needs. tests/hardware has the launches that work."""

import sys

import numpy as np
import pytest

import dispatch
import fatbin
from dispatch import ArgumentError
from fatbin.formats.device.launch_needs import GridSync, launch_needs
from tests.hardware.machines import CLUSTERS, LAUNCHES, SAXPY, WITH_CUBINS
from tests.support.making import FIXTURES, cli, cli_json, ptx_text
from tests.support.peers import nvcc

TWO_BLOCKS = {"grid": 2, "block": 1}


def on(gpu):
    return pytest.mark.vgpu(gpu, bundles=WITH_CUBINS)


def test_grid_syncs_are_seen_in_both_compilers_ptx(here):
    nvcc("-ptx", "-lineinfo", "-arch=sm_80", FIXTURES / "kernels/launches.cu", "-o", "k.ptx")
    ours = [image.read() for image in fatbin.Bundle.open(LAUNCHES).images if image.kind == "ptx"]
    expected = {
        "square": GridSync.NONE_SEEN,
        "rotate": GridSync.ALWAYS,
        "rotate_often": GridSync.ALWAYS,
        "rotate_if_asked": GridSync.ON_SOME_PATHS,
        "rotate_if_possible": GridSync.NONE_SEEN,
    }
    for text in (*ours, (here / "k.ptx").read_bytes()):
        assert {name: launch_needs(text, name).grid_sync for name in expected} == expected


@on("a100")
def test_a_sync_that_may_not_be_reached_is_no_error(caplog):
    module, x = dispatch.load(LAUNCHES), dispatch.zeros(2, "i4")
    module.kernel("rotate_if_possible").launch(x, **TWO_BLOCKS)
    module.kernel("rotate_often").launch(x, 0, cooperative=False, **TWO_BLOCKS)
    module.kernel("rotate_if_asked").launch(x, False, cooperative=False, **TWO_BLOCKS)
    assert not caplog.records
    for _ in range(2):
        module.kernel("rotate_if_asked").launch(x, False, **TWO_BLOCKS)
    (warning,) = caplog.messages
    assert "may sync its grid" in warning
    assert x.to_host().tolist() == [400, 400]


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
