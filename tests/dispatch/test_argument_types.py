"""Element types, memory that is not the device's, and numbers whose type the image does not give."""

import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import dispatch
from dispatch.pointees import check_elements
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.kernel_info import Param
from tests.support import raw_driver
from tests.support.lending import Lent, Packed
from tests.support.making import SAXPY, cli, saxpy
from tests.support.peers import nvcc

ELEMENTS = (
    "bool int16 uint16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128 float8_e4m3fn float8_e5m2"
)
TAKEN = {
    "const float *__restrict__": "float32",
    "double *": "float64",
    "bool *": "bool",
    "unsigned *": "int32",
    "size_t *": "int64",
    "volatile short *": "int16 uint16",
    "half *": "float16",
    "half2 *": "float16",
    "nv_bfloat16 *": "int16 uint16 bfloat16",
    "const nv_bfloat162 *": "int16 uint16 bfloat16",
    "__nv_fp8_e4m3 *": "float8_e4m3fn",
    "__nv_fp8x4_e5m2 *": "float8_e5m2",
    "float4 *": "float32 complex64",
    "double4_32a *": "float64 complex128",
    "uint2 *": "int32",
    "ulonglong2 *": "int64",
    "cuda::std::complex<double> *": "float64 complex128",
    **dict.fromkeys(["void *", "char *", "unsigned char *", "uint4 *", "dim3 *", "float **"], ELEMENTS),
}


def takes(param, element):
    try:
        check_elements(param, element)
    except dispatch.ArgumentError:
        return False
    return True


def test_the_elements_that_each_pointer_takes(here):
    headers = "".join(f"#include <{name}>\n" for name in ("cuda_bf16.h", "cuda_fp8.h", "cuda/std/complex"))
    (here / "k.cu").write_text(f"{headers}__global__ void k({', '.join(TAKEN)}) {{}}")
    nvcc("-cubin", "k.cu", "-o", "k.cubin")
    (kernel,) = StoredImage.from_bytes((here / "k.cubin").read_bytes()).kernels
    found = [" ".join(name for name in ELEMENTS.split() if takes(param, name)) for param in kernel.params]
    assert dict(zip(TAKEN, found, strict=True)) == TAKEN
    assert all(takes(param, name) for param in kernel.params for name in ("uint8", "int8", "void128"))


@pytest.mark.pure
def test_other_libraries_names_for_those_types():
    for declared, element in [("c10::Half const*", "float16"), ("cutlass::bfloat16_t* restrict", "bfloat16")]:
        param = Param(0, 8, "ptr", declared)
        assert (takes(param, element), takes(param, "float32")) == (True, False)


@pytest.fixture(scope="module")
def bundle():
    return saxpy("compute_35")


@pytest.mark.vgpu("v100")
def test_each_protocol_names_the_elements(bundle):
    kernel = dispatch.load(bundle).kernel("saxpy")
    arrays = [
        (lend(dispatch.zeros(1, name)), name) for name in ("bool", "complex64", "uint32") for lend in (Lent, Packed)
    ]
    (opaque := Lent(dispatch.zeros(1, "V2"))).dtype = SimpleNamespace(name="bfloat16")
    for array, name in [*arrays, (opaque, "bfloat16")]:
        with pytest.raises(dispatch.ArgumentError, match=f"points at float32, and the array holds {name}"):
            kernel.launch(0, 1, array, None, grid=1, block=1)


class Managed(np.ndarray):
    """As Numba's: it has both interfaces."""

    @property
    def __cuda_array_interface__(self):
        return self.__array_interface__


class Pinned(Packed):
    def __dlpack_device__(self):
        return 3, 0


@pytest.mark.vgpu("v100,v100")
@pytest.mark.parametrize("allocator", ["cuMemAllocManaged", "cuMemHostAlloc"])
def test_managed_and_pinned_memory_of_any_device(bundle, allocator):
    address = ctypes.c_void_p()
    assert raw_driver.start(1)[allocator](ctypes.byref(address), ctypes.c_size_t(8), 1) == 0
    host = np.frombuffer((ctypes.c_float * 2).from_address(address.value), "f4")
    host[:] = 1, 0
    kernel, pinned = dispatch.load(bundle, 0).kernel("saxpy"), Pinned(host.view(Managed))
    for x in (host, host.view(Managed), pinned):
        kernel.launch(1, 2, x, host[1:], grid=1, block=1)
    assert (host.tolist(), pinned.streams) == ([1, 6], [None])


@pytest.fixture
def bare_cubin(here):
    """With the PTX that the virtual GPU runs it through, which `dispatch` does not see."""
    nvcc("-cubin", "-arch=sm_80", SAXPY, "-o", "k.cubin")
    nvcc("-ptx", "-arch=sm_80", SAXPY, "-o", "k.ptx")
    return "k.cubin"


@pytest.mark.vgpu("a100", bundles=["k.ptx"])
def test_a_bare_number_for_a_parameter_of_unknown_type_warns_once(bare_cubin, caplog):
    kernel, x, y = dispatch.load(bare_cubin).kernel("saxpy"), dispatch.to_device(np.ones(1, "f4")), dispatch.zeros(1)
    for factor in (np.float32(2), np.float32(3), ctypes.c_float(4)):
        kernel.launch(np.int32(1), factor, x.pointer, y, grid=1, block=1)
    kernel.launch(np.int32(0), np.float32(0), None, None, grid=1, block=1)
    assert (y.to_host(), caplog.records) == (9, [])
    for _ in range(2):
        kernel.launch(np.int32(1), 2, x, y, grid=1, block=1)
    (warning,) = caplog.messages
    assert "argument 2 as int32." in warning
    assert "numpy.float32(2)" in warning


def test_the_run_command_warns_in_its_own_terms(bare_cubin):
    command = ["-m", "fatbin", "run", bare_cubin, "saxpy", "--grid=1", "--block=1", 1, 2, "float32:1", "float32:1"]
    said = cli("vgpu", "--gpu=a100", "--bundle=k.ptx", "--", sys.executable, *command).stderr
    assert "argument 2 is known, so 2 goes as int32" in said
    assert "numpy" not in said
