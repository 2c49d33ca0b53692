"""Loading, the JIT, plain launches, the C loader and replay."""

import ctypes
import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
import fatbin
from fatbin.targets.tables import architectures
from tests.hardware.machines import ASSORTED, HEAVY_CALLEE, SAXPY, runs_anywhere, runs_on, stored_image
from tests.support import raw_driver
from tests.support.c_loader import c_loader
from tests.support.lending import Lent, Packed
from tests.support.making import FIXTURES, ROOT, cli, cli_json, container
from tests.support.peers import run, system_tool

N = 100_000
X, Y = np.arange(N, dtype="f4"), np.ones(N, "f4")
SHAPE = {"grid": (N + 255) // 256, "block": 256}
ONE = {"grid": 1, "block": 1}
CODECS = ["none", "lz4", "zstd", "solid"]


def assert_computes(module):
    y = dispatch.to_device(Y)
    module.kernel("saxpy").launch(N, 2, dispatch.to_device(X), y, **SHAPE)
    assert_array_equal(y.to_host(), 2 * X + Y)


@runs_anywhere
@pytest.mark.parametrize("compress", CODECS)
def test_loads_what_check_foretold_and_launches(gpu, compress):
    module = dispatch.load(fatbin.pack([SAXPY], compress=compress))
    assert fatbin.check(SAXPY, loader="dispatch")[0].targets == (module.image.target,)
    assert_computes(module)


@runs_anywhere
def test_jit_and_its_cache(gpu, here, monkeypatch, caplog):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here))
    caplog.set_level(logging.INFO, "fatbin")
    text = container(*(image for image in fatbin.Bundle.open(SAXPY).images if image.kind == "ptx"))
    for cached in (False, True):
        caplog.clear()
        assert_computes(dispatch.load(text))
        assert ("from the JIT cache" in caplog.text) == cached


def assert_links(target, caplog):
    if target not in architectures():
        pytest.skip(f"there is no {target}")
    caplog.set_level(logging.INFO, "fatbin")
    dispatch.load(container(stored_image(str(target.as_ptx), "k"))).kernel("k").launch(**ONE)
    assert "JIT-compiled" in caplog.text


@runs_on("h200@580", "b200", env={"CUDA_CACHE_DISABLE": "1"})
def test_the_linker_takes_ptx_for_this_architecture_alone(gpu, caplog):
    assert_links(dispatch.devices()[0].gpu.target._replace(suffix="a"), caplog)


@runs_on("b300", env={"CUDA_CACHE_DISABLE": "1"})
def test_the_linker_takes_ptx_for_this_family(gpu, caplog):
    own = dispatch.devices()[0].gpu.target
    assert_links(own._replace(number=own.capability.major * 10, suffix="f"), caplog)


@runs_on("k40@470", "h200@580")
def test_launch_bounds_with_a_heavy_callee(gpu, here):
    """The driver's linker refuses it, so there is no cubin to read the variables from."""
    module = dispatch.load(HEAVY_CALLEE)
    module.variable("weights", "f4").copy_from([0, 3])
    with dispatch.record("recordings") as files:
        module.kernel("bounded").launch(x := dispatch.to_device(np.ones(64, "f4")), **ONE)
    assert (x.to_host()[0], module.variable("launches", "i4").to_host()) == (3 * 64 + 6, 6)
    result = cli_json("replay", files[0])
    assert result["equal"]
    assert {buffer["name"] for buffer in result["buffers"]} == {"argument 1", "launches", "cursor", "weights"}


@runs_anywhere
def test_arguments_variables_and_streams(gpu):
    module, out = dispatch.load(ASSORTED), dispatch.empty(7, "f8")
    module.kernel("scalars").launch(-128, 65535, 1, 2**63, 2, 0.5, True, out, **ONE)
    assert out.to_host().tolist() == [-128, 65535, 1, 2**63, 2, 0.5, 1]
    pair = np.array([(2, 0.25)], np.dtype([("tag", "i1"), ("value", "f8")], align=True))[0]
    module.kernel("take_pair").launch(pair, out, **ONE)
    assert out.to_host()[0] == 2.25
    module.variable("weights", "f4").copy_from([3, 10])
    stream = raw_driver.new_stream(raw_driver.start())
    module.kernel("count").launch(product := dispatch.empty(1), stream=stream.value, **ONE)
    assert (product.to_host(), module.variable("counter", "i4").to_host()) == (180, 6)


@runs_on("v100")
def test_shared_memory_past_48_kb(gpu):
    module, out = dispatch.load(ASSORTED), dispatch.zeros(1, "i4")
    if module.device.gpu.capability < (7, 0):
        pytest.skip("this GPU has only 48 KB")
    module.kernel("use_shared").launch(16383, out, shared=64 << 10, **ONE)
    assert out.to_host() == 16383


@runs_anywhere
def test_a_fault_is_reported(gpu):
    kernel = dispatch.load(ASSORTED).kernel("trap")
    with pytest.raises(dispatch.DriverError):  # noqa: PT012 - either call may be the one that learns of it
        kernel.launch(**ONE)
        dispatch.synchronize()


@runs_anywhere
@pytest.mark.parametrize("protocol", [Lent, Packed])
def test_arrays_by_either_protocol(gpu, protocol):
    x, y = protocol(dispatch.to_device(X)), protocol(dispatch.to_device(Y))
    dispatch.load(SAXPY).kernel("saxpy").launch(N, 2, x, y, **SHAPE)
    assert_array_equal(y.array.to_host(), 2 * X + Y)


@pytest.fixture(scope="module")
def loader():
    return c_loader()


@runs_anywhere
@pytest.mark.parametrize("compress", CODECS)
def test_the_c_loader_takes_what_python_does(gpu, compress, loader):
    cuda, bundle = raw_driver.start(), fatbin.pack([SAXPY], compress=compress)
    answer = loader.load(bundle)
    assert (answer.status, answer.target) == (0, str(dispatch.select(bundle).image.target)), answer.message
    assert cuda.cuModuleGetFunction(ctypes.byref(ctypes.c_void_p()), answer.value, b"saxpy") == 0


@runs_anywhere
def test_the_example_plugin(gpu, here):
    fatbin.embed(SAXPY, "bundle.o", symbol="saxpy_bundle")
    source = ROOT / "examples/plugin/plugin.c"
    run(system_tool("cc"), source, "bundle.o", f"-I{dispatch.get_include()}", "-ldl", "-lpthread", "-o", "plugin")
    assert run("./plugin").stdout.count("y[100] = 201") == len(dispatch.devices())


@runs_on("k40@470", "a100@535", "h200@580")
def test_a_recording_from_a_virtual_k40_replays_equal(gpu):
    result = dispatch.replay_recording(FIXTURES / "formats/saxpy-v1.recording", repeat=2)
    assert (result.equal, len(result.seconds)) == (True, 2)


@runs_anywhere
def test_pointers_inside_buffers_replay_in_another_process(gpu, here):
    node = np.dtype([("next", "u8"), ("value", "i8")])
    with dispatch.record("recordings") as files:
        nodes = [dispatch.to_device(np.array((0, 1), node))]
        for value in range(2, 20):
            nodes.append(dispatch.to_device(np.array((nodes[-1].pointer, value), node)))
        dispatch.load(ASSORTED).kernel("double_list").launch(nodes[-1], **ONE)
    assert nodes[0].to_host()["value"] == 2
    result = cli_json("replay", files[0], "--image", "compute_35")
    assert (result["equal"], result["notes"]) == (True, [])


@runs_anywhere
def test_doctor_finds_no_fault(gpu):
    assert dispatch.devices()[0].gpu.name in cli("doctor").stdout
