"""Cooperative launches, clusters, tensor maps and graphs."""

import ctypes
import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
from dispatch import ArgumentError, DriverError
from tests.hardware.machines import ASSORTED, CLUSTERS, LAUNCHES, is_virtual, need_capability, runs_anywhere, runs_on
from tests.support import raw_driver
from tests.support.lending import Stream
from tests.support.making import FIXTURES, cli_json

ONE = {"grid": 1, "block": 1}
on_both_bindings = runs_on("v100@470", "h200@580")


def counting(length):
    return dispatch.to_device(np.arange(length, dtype="i4"))


@on_both_bindings
def test_a_grid_sync(gpu, here):
    need_capability(6)
    kernel = dispatch.load(LAUNCHES).kernel("rotate_often")
    with dispatch.record("recordings") as files:
        x = counting(256)
        with pytest.raises(ArgumentError, match="Pass cooperative=True"):
            kernel.launch(x, 3, grid=4, block=64)
        kernel.launch(x, 3, grid=4, block=64, cooperative=True)
    kernel.launch(x, 2, grid=4, block=64, cooperative=True)
    assert_array_equal(x.to_host(), np.roll(np.arange(256), -5 * 64))
    with pytest.raises(DriverError, match=r"holds at most \d+ of them") as caught:
        kernel.launch(x, 1, grid=1 << 20, block=64, cooperative=True)
    assert caught.value.code == 720
    assert cli_json("replay", *files)["equal"]


def exchanged(length, cluster):
    return np.roll(np.arange(length).reshape(-1, cluster), -1, axis=1).ravel()


@runs_on("h200@580")
@pytest.mark.parametrize(("cluster", "cooperative"), [(1, None), (4, None), (2, True), (16, None)])
def test_a_cluster(gpu, cluster, cooperative):
    need_capability(9)
    if cluster > 8 and dispatch.devices()[0].gpu.capability.major > 10:
        pytest.skip("this GPU may have no clusters of more than 8 blocks")
    kernel = dispatch.load(CLUSTERS).kernel("exchange")
    for _ in range(2):
        kernel.launch(x := counting(16), grid=16, block=1, cluster=cluster, cooperative=cooperative)
        assert_array_equal(x.to_host(), exchanged(16, cluster))


@runs_on("h200@580")
def test_a_cluster_that_the_kernel_fixes(gpu):
    need_capability(9)
    kernel, x = dispatch.load(CLUSTERS).kernel("exchange_in_pairs"), counting(6)
    with pytest.raises(ArgumentError, match=r"compiled for \(2, 1, 1\)"):
        kernel.launch(x, grid=6, block=1, cluster=3)
    with pytest.raises(DriverError, match="whole number of clusters"):
        kernel.launch(x, grid=5, block=1)
    kernel.launch(x, grid=6, block=1)
    assert_array_equal(x.to_host(), exchanged(6, 2))


@runs_on("h200@580")
def test_a_recording_with_a_cluster_replays_equal(gpu):
    need_capability(9)
    recording = FIXTURES / "formats/exchange-v2.recording"
    assert dispatch.replay_recording(recording).equal is True
    assert dispatch.replay_recording(recording, cluster=2).equal is False


@runs_on("h200@580")
def test_a_tensor_map_arrives_whole(gpu):
    from cuda.bindings.driver import CUtensorMap

    need_capability(7)
    tensor_map, words, out = CUtensorMap(), np.arange(1, 17, dtype="u8"), dispatch.zeros(16, "u8")
    ctypes.memmove(tensor_map.getPtr(), words.tobytes(), words.nbytes)
    dispatch.load(LAUNCHES).kernel("copy_map").launch(1, tensor_map, out, **ONE)
    assert_array_equal(out.to_host(), words)


@runs_on()
def test_a_tensor_map_loads_a_tile(gpu):
    from cuda.bindings import driver

    need_capability(9)
    if is_virtual():
        pytest.skip("the virtual GPU has no tensor maps")
    raw_driver.start()
    x, out = dispatch.to_device(np.arange(64, dtype="f4")), dispatch.zeros(32)
    status, tensor_map = driver.cuTensorMapEncodeTiled(
        driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT32,
        1,
        x.pointer,
        [driver.cuuint64_t(64)],
        [driver.cuuint64_t(256)],
        [driver.cuuint32_t(32)],
        [driver.cuuint32_t(1)],
        driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
        driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
        driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_NONE,
        driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
    )
    assert status == 0
    dispatch.load(CLUSTERS).kernel("load_tile").launch(tensor_map, out, **ONE)
    assert_array_equal(out.to_host(), np.arange(32))


@runs_anywhere
@pytest.mark.parametrize("named_by", [int, Stream], ids=["handle", "object"])
def test_a_graph_outlives_the_garbage_of_its_capture(gpu, named_by, here):
    cuda = raw_driver.start()
    stream, x = raw_driver.new_stream(cuda), dispatch.zeros(4, "i4")
    kernel, garbage = dispatch.load(ASSORTED).kernel("fill"), [dispatch.zeros(4), dispatch.load(ASSORTED)]
    with dispatch.record("recordings"):
        garbage.append(dispatch.zeros(4))
    named = named_by(stream.value)
    with raw_driver.capturing(cuda, stream) as replay:
        kernel.launch(x, 7, grid=1, block=4, stream=named)
        garbage.append(dispatch.empty(4))
        del kernel, garbage
        gc.collect()
    for _ in range(2):
        assert not x.to_host().any()
        replay()
        assert x.to_host().tolist() == [7] * 4
        x.copy_from(0)
