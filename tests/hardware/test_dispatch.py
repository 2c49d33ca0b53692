"""Loading, launching, other libraries' arrays, the C loader and replay."""

import ctypes
import logging

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
import fatbin
from fatbin.targets.tables import architectures
from tests.hardware.machines import ASSORTED, SAXPY, runs_anywhere, runs_on, stored_image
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


@runs_on("h200@580")
def test_jit_of_ptx_for_this_architecture_alone(gpu, caplog):
    target = dispatch.devices()[0].gpu.target._replace(suffix="a")
    if target not in architectures():
        pytest.skip(f"there is no {target}")
    assert dispatch.load(container(stored_image(str(target.as_ptx), "k"))).kernel("k").params == ()
    assert "linker failed" not in caplog.text


@runs_on("h200@580")
def test_an_array_from_before_a_reset_frees_nothing_after_it(gpu):
    if dispatch.devices()[0].gpu.driver.cuda < (12, 0):
        pytest.skip("this driver cannot tell a context from its successor")
    old = dispatch.zeros(N)
    assert ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxReset_v2(0) == 0
    raw_driver.start()
    new = dispatch.to_device(X)
    assert new._context is not old._context
    del old
    assert_array_equal(new.to_host(), X)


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


def assert_shares_memory(to_theirs, to_host):
    kernel = dispatch.load(SAXPY).kernel("saxpy")  # First, because loading waits for the device.
    x, y = to_theirs(X), to_theirs(Y)
    kernel.launch(N, 2, x, y, **SHAPE)
    assert_array_equal(to_host(y), 2 * X + Y)


def slowly(array, ballast):
    """A copy of another library's array, which is ready only after long work on that library's current stream."""
    for _ in range(500):
        ballast += 1
    return array + 0 * ballast[0]


@runs_anywhere
@pytest.mark.parametrize("protocol", [Lent, Packed])
def test_arrays_by_either_protocol(gpu, protocol):
    assert_shares_memory(lambda host: protocol(dispatch.to_device(host)), lambda lent: lent.array.to_host())


@runs_on()
def test_pytorch(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    ballast, ready = torch.zeros(1 << 24, device="cuda"), {id(host): torch.tensor(host).cuda() for host in (X, Y)}
    torch.cuda.synchronize()

    def to_host(y):
        dispatch.synchronize()  # DLPack orders work in one direction only.
        return y.cpu().numpy()

    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            assert_shares_memory(lambda host: slowly(ready[id(host)], ballast), to_host)
    assert torch.as_tensor(dispatch.to_device(X), device="cuda")[7].item() == 7
    with pytest.raises(dispatch.ArgumentError, match="contiguous"):
        assert_shares_memory(lambda host: torch.tensor(host).cuda().repeat(2)[::2], None)


@runs_on()
def test_cupy(gpu):
    cupy = pytest.importorskip("cupy")
    ballast, ready = cupy.zeros(1 << 24, "f4"), {id(host): cupy.asarray(host) for host in (X, Y)}
    cupy.cuda.Device().synchronize()
    for stream in (cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)):
        with stream:
            assert_shares_memory(lambda host: slowly(ready[id(host)], ballast), cupy.asnumpy)
    x, y = cupy.asarray(X), cupy.asarray(Y)
    kernel = cupy.RawModule(path=str(SAXPY)).get_function("saxpy")
    kernel((SHAPE["grid"],), (256,), (np.int32(N), np.float32(2), x, y))
    assert_array_equal(y.get(), 2 * X + Y)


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
