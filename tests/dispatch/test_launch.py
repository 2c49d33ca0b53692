import ctypes

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dispatch
from dispatch import ArgumentError
from tests.support import raw_driver
from tests.support.making import SAXPY, assorted, cli, saxpy
from tests.support.peers import nvcc

pytestmark = pytest.mark.vgpu
on_each_driver = pytest.mark.parametrize("gpu", ["v100@470", "v100@535", "v100@580"])
ONE = {"grid": 1, "block": 1}


@pytest.fixture
def gpu():
    return "a100"


@on_each_driver
def test_scalars_arrive_as_the_kernels_types(gpu):
    out = dispatch.empty(7, np.float64)
    kernel = dispatch.load(assorted()).kernel("scalars")
    kernel.launch(-128, np.int64(65535), True, 2**63, 2, ctypes.c_float(0.5), np.True_, out, **ONE)
    assert out.to_host().tolist() == [-128, 65535, 1, 2**63, 2.0, 0.5, 1]


def test_wrong_arguments_are_refused(gpu):
    kernel, out = dispatch.load(assorted()).kernel("scalars"), dispatch.empty(7, np.float64)
    for place, value, message in [
        (0, 128, r"argument 1 of scalars\(signed char, .* takes -128 to 127"),
        (1, -1, "takes 0 to 65535"),
        (2, 2**31, "out of range"),
        (2, 2.0, "takes an integer, not float"),
        (2, out, "not an array"),
        (4, "2", "takes a real number"),
        (4, 1e60, "out of range"),
        (6, 2, "takes 0 to 1"),
        (7, np.zeros(7), "a host array. Copy it to the GPU"),
        (7, np.zeros(1, np.int64), "a host array"),
        (7, dispatch.empty(7, np.float32), "points at float64, and the array holds float32"),
    ]:
        arguments = [0, 0, 0, 0, 0, 0, 0, out]
        arguments[place] = value
        with pytest.raises(ArgumentError, match=message):
            kernel.launch(*arguments, **ONE)
    with pytest.raises(ArgumentError, match="takes 8 arguments, not 1"):
        kernel.launch(0, **ONE)
    for shape in (0, 1.5, (1, 1, 1, 1), -1):
        with pytest.raises(ArgumentError, match="one to three positive integers"):
            kernel.launch(0, 0, 0, 0, 0, 0, 0, out, grid=shape, block=1)
    with pytest.raises(dispatch.DriverError, match="at most 1024 threads"):
        kernel.launch(0, 0, 0, 0, 0, 0, 0, out, grid=1, block=(64, 32))


def test_structs(gpu):
    class Pair(ctypes.Structure):
        _fields_ = (("tag", ctypes.c_int8), ("value", ctypes.c_double))

    kernel, out = dispatch.load(assorted()).kernel("take_pair"), dispatch.empty(1, float)
    fields = [("tag", "i1"), ("value", "f8")]
    for pair, expected in ((Pair(1, 0.5), 1.5), (np.array([(2, 0.25)], np.dtype(fields, align=True))[0], 2.25)):
        kernel.launch(pair, out, **ONE)
        assert out.to_host() == expected
    with pytest.raises(ArgumentError, match="align=True"):
        kernel.launch(np.zeros(1, fields)[0], out, **ONE)


def test_an_nvcc_fatbin_gets_its_types_from_its_ptx(gpu, here):
    nvcc("-fatbin", "-arch=sm_80", SAXPY, "-o", "n.fatbin")
    assert [param.type for param in dispatch.load("n.fatbin").kernel("saxpy").params] == ["b32", "f32", "b64", "b64"]


def test_cpp_kernels_by_their_plain_names(gpu):
    module, x = dispatch.load(assorted()), dispatch.to_device(np.float32([1, 2]))
    module.kernel("negate").launch(x, grid=1, block=2)
    module.kernel("shapes::scale<float>").launch(x, 3, grid=1, block=2)
    assert x.to_host().tolist() == [-3, -6]
    with pytest.raises(ArgumentError, match=r"names several kernels.*scale<float>.*scale<int>"):
        module.kernel("scale")
    with pytest.raises(ArgumentError, match=r"has no kernel 'fil'; it has .*fill"):
        module.kernel("fil")


@on_each_driver
def test_variables(gpu):
    module, out = dispatch.load(assorted()), dispatch.empty(1)
    module.variable("weights", np.float32).copy_from([3, 10])
    module.kernel("count").launch(out, **ONE)
    assert (out.to_host(), module.variable("counter", np.int32).to_host()) == (180, 6)


@on_each_driver
def test_to_host_waits_for_any_stream(gpu):
    stream, x = raw_driver.new_stream(raw_driver.start()), dispatch.zeros(4, np.int32)
    dispatch.load(assorted()).kernel("fill").launch(x, 7, grid=2, block=2, stream=stream.value)
    assert x.to_host().tolist() == [7] * 4


@on_each_driver
def test_large_shared_memory_opts_in_by_itself(gpu):
    kernel, out = dispatch.load(assorted()).kernel("use_shared"), dispatch.zeros(1, np.int32)
    kernel.launch(24575, out, shared=96 << 10, **ONE)
    assert out.to_host() == 24575
    with pytest.raises(ArgumentError, match="more than the 98304 bytes"):
        kernel.launch(0, out, shared=97 << 10, **ONE)


def test_arrays_keep_shape_and_type(gpu):
    for host in (np.arange(6).reshape(2, 3).T, np.float16(3), np.zeros((0, 2)), np.arange(3, dtype=">i4"), [1.5]):
        assert_array_equal(dispatch.to_device(host).to_host(), host)
    with pytest.raises(ArgumentError):
        dispatch.to_device([object()])


def test_the_run_command(gpu, here):
    saxpy().save("saxpy.fatbin")
    np.save("x.npy", np.float32([1, 2, 3]))
    np.save("y.npy", np.float32([10, 20, 30]))
    shape = ["saxpy.fatbin", "saxpy", "--grid", "2", "--block", "2,1"]
    assert cli("run", *shape, 3, -2, "x.npy", "y.npy").stdout == "y.out.npy\n"
    assert (np.load("y.out.npy").tolist(), np.load("y.npy").tolist()) == ([8, 16, 24], [10, 20, 30])
    assert cli("run", *shape, 3, 0.5, "x.npy", "float32:3", "-o", "out").stdout == "out/arg4.out.npy\n"
    assert "out-of-bounds" in cli("run", *shape, 4, 1, "x.npy", "y.npy", status=1).stderr
    assert "takes an integer" in cli("run", *shape, 1.5, 1, "x.npy", "y.npy", status=2).stderr
