"""Living in a process that has its own contexts, streams, arrays and threads."""

import ctypes
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_uint64, c_void_p
from types import SimpleNamespace

import numpy as np
import pytest

import dispatch
from tests.support import raw_driver
from tests.support.lending import Lent, Packed
from tests.support.making import assorted, cli, container, saxpy

on_both_bindings = pytest.mark.parametrize("gpu", ["v100@470", "v100"])


@pytest.fixture(scope="module")
def bundle():
    return assorted()


@pytest.fixture(scope="module")
def ptx_saxpy():
    return saxpy("compute_35")


def current(cuda):
    context = c_void_p()
    assert cuda.cuCtxGetCurrent(byref(context)) == 0
    return context.value


@pytest.mark.vgpu
@on_both_bindings
def test_uses_the_callers_context(gpu, bundle, trace):
    cuda, own = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert cuda.cuInit(0) == cuda.cuCtxCreate_v2(byref(own), 0, 0) == 0
    x = dispatch.zeros(4, "i4")
    dispatch.load(bundle).kernel("fill").launch(x, 3, grid=1, block=4)
    owner = c_void_p()
    assert cuda.cuPointerGetAttribute(byref(owner), 1, c_uint64(x.pointer)) == 0
    assert owner.value == current(cuda) == own.value
    assert x.to_host().tolist() == [3] * 4
    assert not trace.count("cuDevicePrimaryCtxRetain")


@pytest.fixture
def mixed():
    return container("sm_80", "sm_86", "compute_35")


@pytest.mark.vgpu("a100,v100,rtx3060,p100")
def test_each_device_gets_its_own_image_and_one_retain(mixed, trace):
    cuda = raw_driver.start(1)
    before = current(cuda)
    for _ in range(2):
        modules = [dispatch.load(mixed, device) for device in (0, 1, 2)]
        assert [str(module.image.target) for module in modules] == ["sm_80", "compute_35", "sm_86"]
        modules[2].kernel("mark_sm_86")
    with pytest.raises(dispatch.ArgumentError):
        modules[0].kernel("mark_sm_80").launch(1, grid=1, block=1)
    assert dispatch.load(mixed).device.ordinal == 1
    assert current(cuda) == before
    assert trace.count("cuDevicePrimaryCtxRetain") == 3  # The caller's, and ours on devices 0 and 2.


@pytest.mark.vgpu("v100,a100")
def test_threads_share_a_kernel(bundle, trace):
    sys.setswitchinterval(1e-5)
    kernels = list(ThreadPoolExecutor(8).map(lambda n: dispatch.load(bundle, n % 2).kernel("fill"), range(8)))

    def fill(value):
        x = dispatch.empty(8, "i4", value % 2)
        kernels[value % 2].launch(x, value, grid=2, block=4)
        return x.to_host().tolist()

    assert list(ThreadPoolExecutor(8).map(fill, range(400))) == [[value] * 8 for value in range(400)]
    assert trace.count("cuDevicePrimaryCtxRetain") == 2


@pytest.mark.vgpu
@on_both_bindings
def test_a_forked_child_gets_a_clear_error(gpu, bundle):
    kernel, x = dispatch.load(bundle).kernel("fill"), dispatch.zeros(1, "i4")
    kernel.launch(x, 1, grid=1, block=1)
    if not (child := os.fork()):
        told = 0
        for use in (lambda: dispatch.load(bundle), lambda: kernel.launch(x, 2, grid=1, block=1), x.to_host):
            try:
                use()
            except dispatch.NoDeviceError as error:
                told += "spawn" in str(error)
        os._exit(told)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    assert x.to_host() == 1


@pytest.mark.vgpu("v100")
def test_unloading(bundle, trace):
    kernel = dispatch.load(bundle).kernel("fill")
    assert not trace.count("cuModuleUnload")
    del kernel
    assert trace.count("cuModuleUnload") == 1
    with dispatch.load(bundle) as module:
        kernel = module.kernel("fill")
    module.unload()
    assert trace.count("cuModuleUnload") == 2
    with pytest.raises(dispatch.ArgumentError, match="has been unloaded"):
        kernel.launch(0, 1, grid=1, block=1)


def test_a_clean_exit_and_the_log(bundle, here):
    bundle.save("a.fatbin")
    script = "import dispatch as d; k = d.load('a.fatbin').kernel('fill')"
    script += "; x = d.empty(1, 'i4'); k.launch(x, 1, grid=1, block=1)"
    env = {"FATBIN_LOG": "info", "CUDA_CACHE_DISABLE": "1"}
    said = cli("vgpu", "--gpu", "v100", "--trace", "calls", "--", sys.executable, "-c", script, env=env).stderr
    compiled, loaded, launched = said.splitlines()
    assert compiled.startswith("fatbin: a.fatbin: JIT-compiled compute_35 for sm_70 with the driver in ")
    assert loaded.startswith("fatbin: a.fatbin: loaded compute_35 on device 0, Tesla V100")
    assert launched.startswith("fatbin: launched fill(")
    calls = (here / "calls").read_text().split()
    assert calls[-1] == "cuDevicePrimaryCtxRelease_v2"
    assert not [call for call in calls if "Reset" in call or "SetFlags" in call]


@pytest.mark.vgpu
@on_both_bindings
def test_foreign_arrays_are_not_copied(gpu, ptx_saxpy, trace):
    kernel = dispatch.load(ptx_saxpy).kernel("saxpy")
    x, y = dispatch.to_device(np.arange(6, dtype="f4")), dispatch.zeros((2, 3))
    tail, stream = Packed(x, lambda same: same[2:]), raw_driver.new_stream(raw_driver.start())
    kernel.launch(4, 2, tail, Lent(y, strides=(12, 4)), grid=1, block=4)
    kernel.launch(1, 1, tail, y, grid=1, block=4, stream=stream)
    assert y.to_host().tolist() == [[6, 6, 8], [10, 0, 0]]
    assert tail.streams == [1, stream.value]
    assert not trace.count("cuMemcpyDtoD_v2")


@pytest.mark.vgpu
@on_both_bindings
def test_work_is_ordered_with_the_arrays_stream_both_ways(gpu, ptx_saxpy):
    cuda, kernel = raw_driver.start(), dispatch.load(ptx_saxpy).kernel("saxpy")
    theirs, ours = raw_driver.new_stream(cuda), raw_driver.new_stream(cuda)
    x, y, result = dispatch.zeros(1), dispatch.zeros(1), ctypes.c_float()
    lent = Lent(x, stream=theirs.value)
    assert cuda.cuMemsetD32Async(c_uint64(x.pointer), 0x40400000, ctypes.c_size_t(1), theirs) == 0  # 3.0
    kernel.launch(1, 2, lent, y, grid=1, block=1, stream=SimpleNamespace(cuda_stream=ours.value))
    assert cuda.cuMemcpyDtoHAsync_v2(byref(result), c_uint64(y.pointer), ctypes.c_size_t(4), theirs) == 0
    assert cuda.cuStreamSynchronize(theirs) == 0
    assert result.value == 6


@pytest.mark.vgpu("v100,v100")
def test_arrays_that_a_kernel_cannot_use(ptx_saxpy):
    kernel, x, host = dispatch.load(ptx_saxpy).kernel("saxpy"), dispatch.zeros((4, 4)), np.zeros(4, "f4")

    class Guarded:
        @property
        def __cuda_array_interface__(self):
            raise RuntimeError("use detach()")

    for value, words in [
        (host, "a host array"),
        (SimpleNamespace(__dlpack_device__=host.__dlpack_device__), "a host array"),
        (Lent(x, data=(host.ctypes.data, False)), "not memory that the driver knows"),
        (Lent(x, strides=(4, 16)), "not contiguous"),
        (Packed(x, lambda same: same[:, ::2]), "not contiguous"),
        (Lent(x, mask=x), "mask"),
        (Packed(dispatch.zeros(4, "f8")), "the array holds float64"),
        (Lent(dispatch.zeros(4, device=1)), "is on device 1"),
        (Guarded(), "use detach"),
    ]:
        with pytest.raises(dispatch.ArgumentError, match=f"argument 3 of saxpy.*{words}"):
            kernel.launch(1, 2, value, x, grid=1, block=1)
    with pytest.raises(dispatch.ArgumentError, match="stream="):
        kernel.launch(1, 2, x, x, grid=1, block=1, stream="fast")


@pytest.mark.vgpu("v100")
def test_a_warm_launch_checks_as_the_first_does(bundle):
    kernel, out = dispatch.load(bundle).kernel("scalars"), dispatch.zeros(7, "f8")
    good = [-128, 65535, -5, 2**63, 2, 0.1, True]
    for _ in range(2):
        kernel.launch(*good, out, grid=1, block=1)
        assert out.to_host().tolist() == good
    for place, bad in [(0, 128), (1, -1), (2, 2**31), (3, -1), (4, 10**40), (6, 2), (7, dispatch.zeros(7))]:
        with pytest.raises(dispatch.ArgumentError, match=f"argument {place + 1} "):
            kernel.launch(*good[:place], bad, *[*good, out][place + 1 :], grid=1, block=1)


@pytest.mark.vgpu("a100")
def test_shares_modules_streams_and_buffers_with_cuda_core(bundle):
    from cuda.core import Buffer, Device, LaunchConfig, launch

    (device := Device()).set_current()
    module, stream, x = dispatch.load(bundle), device.create_stream(), dispatch.zeros(2, "i4")
    launch(stream, LaunchConfig(grid=1, block=2), module.to_cuda_core().get_kernel("fill"), x.pointer, np.int32(4))
    module.kernel("fill").launch(x, 5, grid=1, block=1, stream=stream)
    assert x.to_host().tolist() == [5, 4]
    module.kernel("fill").launch(Buffer.from_handle(x.pointer, 8), 7, grid=1, block=2)
    assert x.to_host().tolist() == [7, 7]


@pytest.mark.vgpu("v100")
def test_dlpack_serves_a_type_that_the_array_interface_cannot_name(bundle):
    class Float8(Packed):
        __cuda_array_interface__ = property(lambda _: {}["torch.float8_e4m3fn"])

    x = dispatch.zeros(1, "i4")
    dispatch.load(bundle).kernel("fill").launch(Float8(x), 3, grid=1, block=1)
    assert x.to_host() == 3
