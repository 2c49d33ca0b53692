"""Beside real PyTorch. `make test-world` runs these on the virtual GPU, so they use none of PyTorch's own kernels."""

import gc

import numpy as np
import pytest

import dispatch
from dispatch import ArgumentError
from tests.hardware.machines import LAUNCHES, SAXPY, is_virtual, runs_on

N = 1 << 16
SHAPE = {"grid": N // 256, "block": 256}


def start():
    """In the test's own process, since importing PyTorch may load the driver."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch, dispatch.load(LAUNCHES), torch.arange(N, dtype=torch.float32) % 100


def late(torch, host):
    """A copy that the current stream has yet to make. The virtual GPU puts off a side stream's work by itself."""
    tensor, pinned = torch.zeros_like(host).cuda(), host.pin_memory()
    if not is_virtual():
        torch.cuda._sleep(100_000_000)
    return tensor.copy_(pinned, non_blocking=True)


def square_function(torch, module):
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            module.kernel("square").launch(N, x, y := torch.empty_like(x), **SHAPE)
            return y

        @staticmethod
        def backward(context, grad_y):
            (x,) = context.saved_tensors
            module.kernel("square_backward").launch(N, x, grad_y, grad_x := torch.empty_like(x), **SHAPE)
            return grad_x

    return Square.apply


@runs_on()
def test_an_autograd_function_on_the_default_stream_and_a_side_stream(gpu):
    torch, module, values = start()
    square = square_function(torch, module)
    for shift, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream(), torch.cuda.Stream()]):
        expected = (values / 100 + shift).requires_grad_()
        expected.square().square().backward(values)
        with torch.cuda.stream(stream):
            x = late(torch, expected.detach()).requires_grad_()
            square(square(x)).backward(late(torch, values))
            torch.testing.assert_close(x.grad.cpu(), expected.grad)


@runs_on()
def test_forward_and_backward_in_a_graph(gpu, here):
    torch, module, values = start()
    square, garbage = square_function(torch, module), [dispatch.zeros(1), dispatch.load(SAXPY)]
    x, ones = torch.zeros(N).cuda().requires_grad_(), torch.ones(N).cuda()
    graph = torch.cuda.CUDAGraph()
    with dispatch.record("recordings") as files, torch.cuda.graph(graph):
        y = square(x)
        (gradient,) = torch.autograd.grad(y, x, ones)
        with pytest.raises(dispatch.DriverError, match="being captured"):
            garbage[0].to_host()
        assert torch.as_tensor(garbage[0], device="cuda").shape == (1,)
        del garbage, square, module
        gc.collect()
    for factor in (1, 3):
        x.data.copy_(factor * values)
        graph.replay()
        assert torch.equal(y.cpu(), (factor * values) ** 2)
        assert torch.equal(gradient.cpu(), 2 * factor * values)
    assert files == []


@runs_on()
def test_a_given_stream_and_our_own_arrays_are_ordered_with_pytorchs(gpu):
    torch, module, values = start()
    kernel, side, given = module.kernel("square"), torch.cuda.Stream(), torch.cuda.Stream()
    squares, fourths, y = dispatch.zeros(N), dispatch.zeros(N), torch.zeros(N).cuda()
    with torch.cuda.stream(side):
        kernel.launch(N, x := late(torch, values), y, stream=given, **SHAPE)
        side.wait_stream(given)
        assert torch.equal(y.cpu(), values**2)
        kernel.launch(N, x := late(torch, values + 1), squares, **SHAPE)
    kernel.launch(N, squares, fourths, **SHAPE)
    np.testing.assert_array_equal(fourths.to_host(), ((x.cpu() ** 2) ** 2).numpy())


@runs_on()
def test_bare_addresses_follow_the_current_stream(gpu):
    torch, module, values = start()
    kernel, y = module.kernel("square"), torch.zeros(N).cuda()
    for shift, stream in enumerate([torch.cuda.default_stream(), torch.cuda.Stream()]):
        with torch.cuda.stream(stream):
            kernel.launch(N, (x := late(torch, values + shift)).data_ptr(), y.data_ptr(), **SHAPE)
            assert torch.equal(y.cpu(), x.cpu() ** 2)
    if hasattr(torch.Stream, "native_handle"):
        kernel.launch(N, late(torch, values), y, stream=torch.accelerator.current_stream(), **SHAPE)
        assert torch.equal(y.cpu(), values**2)


@runs_on()
def test_the_tensors_that_pass(gpu):
    torch, module, values = start()
    kernel, y = module.kernel("square"), torch.zeros(N).cuda()

    class Subclass(torch.Tensor):
        pass

    on_device = values.cuda()
    for x in (
        torch.nn.Parameter(on_device),
        on_device.as_subclass(Subclass),
        on_device.view(torch.uint8),
        torch.cat([values[:8], values]).cuda()[8:],
        values.pin_memory(),
        values.pin_memory().requires_grad_(),
        values.pin_memory().numpy(),
    ):
        for _ in range(2):
            kernel.launch(N, x, y.copy_(torch.zeros(N)), **SHAPE)
            assert torch.equal(y.cpu(), values**2)
    kernel.launch(0, torch.empty(0, device="cuda"), y, **SHAPE)


@runs_on()
def test_the_tensors_that_are_refused_even_after_a_good_one(gpu):
    torch, module, values = start()
    kernel, x = module.kernel("square"), values.cuda()
    freed, pairs = values.cuda(), x.view(torch.complex64)
    view_of_freed = freed[512:]
    freed.untyped_storage().resize_(0)
    wrong_types = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.bool, torch.complex64, torch.float64]
    for tensor, words in [
        *((x.view(dtype), f"the array holds {str(dtype).removeprefix('torch.')}") for dtype in wrong_types),
        (x[::2], "not contiguous"),
        (values, "tensor on cpu"),
        (x.to("meta"), "tensor on meta"),
        (x._neg_view(), "negated view"),
        (pairs.conj(), "conjugated"),
        (freed, "no memory of its own"),
        (view_of_freed, "no memory of its own"),
    ]:
        kernel.launch(0, x, x, **SHAPE)
        with pytest.raises(ArgumentError, match=f"argument 2 .*{words}"):
            kernel.launch(0, tensor, x, **SHAPE)


@runs_on()
def test_a_launch_on_tensors_is_recorded(gpu, here):
    torch, module, values = start()
    with dispatch.record("recordings") as files, torch.cuda.stream(torch.cuda.Stream()):
        module.kernel("square").launch(N, late(torch, values).requires_grad_(), torch.zeros(N).cuda(), **SHAPE)
    result = dispatch.replay_recording(files[0])
    assert (result.equal, [buffer.type for buffer in result.buffers]) == (True, ["float32", "float32"])
    assert dispatch.replay_recording(files[0], grid=1).buffers[1].differing > N // 2
