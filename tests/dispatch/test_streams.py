"""Which stream a launch takes, and captures. The virtual GPU puts off the work of a non-blocking stream."""

import ctypes

import pytest

import dispatch
from tests.hardware.machines import ASSORTED, WITH_CUBINS
from tests.support import raw_driver
from tests.support.lending import Lent, Packed, Stream, Tensor, import_stand_in_for_pytorch
from tests.support.making import saxpy

pytestmark = pytest.mark.vgpu(bundles=WITH_CUBINS)
ONE = {"grid": 1, "block": 1}
WAITS = ("cuCtxSynchronize", "cuCtxSynchronize_v2", "cuStreamSynchronize", "cuMemFree_v2", "cuModuleUnload")


@pytest.fixture
def gpu():
    return "v100"


@pytest.fixture(scope="module")
def bundle():
    return saxpy("compute_35")


def start(bundle):
    """The driver, a function that adds one array to another, and a non-blocking stream."""
    cuda, kernel = raw_driver.start(), dispatch.load(bundle).kernel("saxpy")
    return cuda, lambda x, y, **options: kernel.launch(1, 1, x, y, **ONE, **options), raw_driver.new_stream(cuda)


def one():
    return dispatch.to_device(ctypes.c_float(1))


def on_default_stream(cuda, array):
    """Its value, with no wait for any other stream."""
    value = ctypes.c_float()
    assert cuda.cuMemcpyDtoH_v2(ctypes.byref(value), ctypes.c_uint64(array.pointer), ctypes.c_size_t(4)) == 0
    return value.value


@pytest.mark.parametrize("gpu", ["v100@470", "v100"])
def test_a_launch_follows_its_arrays_stream(gpu, bundle, trace):
    cuda, add, side = start(bundle)
    torch, x, y = import_stand_in_for_pytorch(), one(), dispatch.zeros(1)
    lent = Lent(x, stream=side.value), Lent(y, stream=side.value)
    add(Tensor(x), Tensor(y))
    torch.current_stream = side.value
    add(Tensor(x), Tensor(y))
    add(*lent)
    assert on_default_stream(cuda, y) == 1
    assert y.to_host() == 3
    assert not trace.count("cuStreamWaitEvent")


def test_a_given_stream_waits_for_pytorchs_which_does_not_wait_for_it(gpu, bundle):
    cuda, add, side = start(bundle)
    torch, x, y, z = import_stand_in_for_pytorch(), one(), dispatch.zeros(1), dispatch.zeros(1)
    given = raw_driver.new_stream(cuda)
    torch.current_stream = side.value
    add(Tensor(x), Tensor(y))
    add(Tensor(y), Tensor(z), stream=given)
    assert cuda.cuStreamSynchronize(given) == 0
    assert on_default_stream(cuda, z) == 1
    add(Tensor(y), Tensor(z), stream=given)
    assert cuda.cuStreamSynchronize(side) == 0
    assert on_default_stream(cuda, z) == 1


@pytest.mark.parametrize("lend", [lambda same: same, Packed])
def test_an_array_with_no_stream_is_ordered_as_on_the_default_one(gpu, bundle, lend):
    cuda, add, side = start(bundle)
    x, y = one(), dispatch.zeros(1)
    lent = lend(y)
    import_stand_in_for_pytorch().current_stream = side.value
    for expected in (1, 2):
        add(Tensor(x), lent)
        assert on_default_stream(cuda, y) == expected


@pytest.mark.parametrize("lend", [lambda same: same, lambda array: array.pointer])
def test_a_launch_with_no_tensor_follows_pytorch_too(gpu, bundle, lend):
    cuda, add, side = start(bundle)
    torch, x, y, z = import_stand_in_for_pytorch(), one(), dispatch.zeros(1), dispatch.zeros(1)
    add(lend(y), lend(z))
    torch.current_stream = side.value
    add(Tensor(x), Tensor(y))
    add(lend(y), lend(z))
    assert on_default_stream(cuda, z) == 1
    with raw_driver.capturing(cuda, side) as replay:
        add(lend(y), lend(z))
    assert on_default_stream(cuda, z) == 1
    replay()
    assert z.to_host() == 2


@pytest.mark.parametrize("seen_by", ["pytorch", "a stream object", "the default stream"])
def test_nothing_waits_during_a_capture(gpu, bundle, seen_by, trace, here):
    cuda, add, side = start(bundle)
    x, y, garbage = one(), dispatch.zeros(1), [dispatch.zeros(1), dispatch.load(ASSORTED)]
    if seen_by == "the default stream":
        side = raw_driver.new_stream(cuda, blocking=True)
    if seen_by == "pytorch":
        import_stand_in_for_pytorch().current_stream = side.value
    stream = Stream(side.value) if seen_by == "a stream object" else side.value
    with dispatch.record("recordings", limit=None) as files:
        garbage.append(dispatch.zeros(1))
        add(x, y, stream=stream)
        elsewhere, packed = Lent(x, stream=raw_driver.new_stream(cuda).value), Packed(x)
        before = list(map(trace.count, WAITS))
        with raw_driver.capturing(cuda, side) as replay:
            add(elsewhere, y, stream=stream)
            add(packed, y, stream=stream)
            garbage.clear()
            assert y.__cuda_array_interface__["stream"] is None
            for waits in (y.to_host, dispatch.synchronize, lambda: y.copy_from(0), lambda: dispatch.zeros(1)):
                with pytest.raises(dispatch.DriverError, match="before the capture or after") as caught:
                    waits()
                assert caught.value.code == 900
            assert list(map(trace.count, WAITS)) == before
    replay()
    assert (y.to_host(), len(files), packed.streams) == (3, 1, [-1])
    assert trace.count("cuModuleUnload") == 1


def test_a_dlpack_array_beside_a_tensor_is_not_ordered_during_pytorchs_capture(gpu, bundle):
    cuda, add, side = start(bundle)
    x, packed = one(), Packed(one())
    import_stand_in_for_pytorch().current_stream = side.value
    with raw_driver.capturing(cuda, side):
        add(Tensor(x), packed)
    assert packed.streams == [-1]


def test_the_stream_that_is_capturing_is_chosen_among_several(gpu, bundle):
    cuda, add, side = start(bundle)
    x, y = one(), dispatch.zeros(1)
    import_stand_in_for_pytorch()
    lent = Lent(y, stream=side.value)
    with raw_driver.capturing(cuda, side) as replay:
        add(Tensor(x), lent)
        with pytest.raises(dispatch.ArgumentError, match="cannot join the graph"):
            add(x, lent, stream=0)
    assert y.to_host() == 0
    replay()
    assert y.to_host() == 1


def test_a_graph_builder_of_cuda_core_that_is_then_closed(gpu, bundle):
    from cuda.core import Device

    (device := Device()).set_current()
    _, add, _ = start(bundle)
    x, y = one(), dispatch.zeros(1)
    builder = device.create_graph_builder().begin_building("global")
    add(x, y, stream=builder)
    with pytest.raises(dispatch.DriverError, match="being captured"):
        y.to_host()
    builder.end_building().close()
    assert y.to_host() == 0
