"""The tensor cores against NumPy, under CuTe's atoms, WMMA and a CUTLASS GEMM."""

import re
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
from tests.support import peers
from tests.support.making import ptx_text
from tests.support.programs import PROGRAMS, by_nvcc, cutlass_flags, run_on
from tests.support.virtual import in_child

#: CuTe 4.2 has no valid layout for m16n8k32 of 4 bits, or for m16n8k128 of 1 bit.
ATOMS = [
    *(f"SM70_8x8x4_{sum_}F16F16{sum_}_{order}" for sum_ in ("F16", "F32") for order in ("NN", "NT", "TN", "TT")),
    *(f"SM80_16x8x{k}_{kind}_TN" for k in (8, 16) for kind in ("F16F16F16F16", "F32F16F16F32", "F32BF16BF16F32")),
    *(f"SM80_16x8x{k}_F32TF32TF32F32_TN" for k in (4, 8)),
    *(f"SM80_{shape}_S32S8U8S32_TN" for shape in ("8x8x16", "16x8x16", "16x8x32")),
    *(f"SM80_{shape}_S32U4S4S32_TN" for shape in ("8x8x32", "16x8x64")),
    *(f"SM80_{shape}_S32U1U1S32_TN_ANDPOPC" for shape in ("8x8x128", "16x8x256")),
    *("SM80_16x8x32_S32U8S8S32_TN_SATURATE", "SM80_8x8x4_F64F64F64F64_TN"),
    *("SM89_16x8x32_F32E4M3E5M2F32_TN", "SM89_16x8x32_F16E5M2E4M3F16_TN"),
    *(f"SM90_16x8x{k}_F64F64F64F64_TN" for k in (4, 8, 16)),
]
#: With the number of values that each moves.
MOVES = {
    f"{generation}_{form}": values
    for generation, kind in (("SM75", "LDSM"), ("SM90", "STSM"))
    for count, values in ((1, 64), (2, 128), (4, 256))
    for form in (f"U32x{count}_{kind}_N", f"U16x{2 * count}_{kind}_T")
}
_ELEMENT = re.compile(r"E\dM\d|[A-Z]+\d+")
#: The least whole number that a test gives each type, and one more than the greatest. A sum in f16 stays exact.
_RANGES = {"S4": (-8, 8), "U4": (0, 16), "S8": (-128, 128), "U8": (0, 256), "U1": (0, 2)}
_FLOAT_RANGE = (-7, 8)
_DTYPES = {"F16": "f2", "F32": "f4", "F64": "f8", "S8": "i1", "U8": "u1", "S32": "i4"}


def ptx_of(source, here, *flags):
    (here / "kernels.cu").write_text(source)
    peers.nvcc("-ptx", f"-I{PROGRAMS}", *flags, "kernels.cu")
    return (here / "kernels.ptx").read_bytes()


def whole_numbers(random, element, shape):
    return random.integers(*_RANGES.get(element, _FLOAT_RANGE), shape).astype(float)


def run_atom(module, name):
    _, shape, elements, *_ = name.split("_")
    m, n, k = map(int, shape.split("x"))
    _, left, right, _ = _ELEMENT.findall(elements)
    random = np.random.default_rng(3)
    count = 4 if name.startswith("SM70") else 1
    a, b = whole_numbers(random, left, (count, k, m)), whole_numbers(random, right, (count, k, n))
    c = whole_numbers(random, "S8", (count, n, m)) + (2**31 - 200 if "SATURATE" in name else 0)
    result = dispatch.to_device(c)
    module.kernel(f"run_{name}").launch(dispatch.to_device(a), dispatch.to_device(b), result, grid=1, block=32)
    assert_array_equal(result.to_host(), np.minimum(c + b.transpose(0, 2, 1) @ a, 2**31 - 1), name)


def run_atoms(text):
    module = dispatch.load(text)
    for name in ATOMS:
        run_atom(module, name)
    values = np.arange(1, 257, dtype=np.uint16)
    for name, count in MOVES.items():
        moved = dispatch.zeros(256, np.uint16)
        module.kernel(f"run_{name}").launch(dispatch.to_device(values), moved, grid=1, block=32)
        assert_array_equal(moved.to_host()[:count], values[:count], name)
    matrix = dispatch.to_device(values[:64])
    module.kernel("transpose").launch(matrix.pointer, grid=1, block=32)
    assert_array_equal(matrix.to_host().reshape(8, 8), values[:64].reshape(8, 8).T)


def test_the_shapes_of_mma_and_ldmatrix_as_cute_lays_them_out(here):
    lines = [*(f"PRODUCT({name})" for name in ATOMS), *(f"MOVE({name}, {int('LDSM' in name)})" for name in MOVES)]
    text = ptx_of("\n".join(['#include "mma_atoms.cuh"', *lines]), here, "-arch=sm_90", *cutlass_flags())
    in_child(run_atoms, text, gpus="h100")


#: The shape; the factors' type in C++ and for `whole_numbers`; the accumulator's type; and the orders of A, B and C.
WMMA = [
    *(((16, 16, 16), "half", "F16", "float", orders) for orders in product(("row", "col"), repeat=3)),
    ((32, 8, 16), "half", "F16", "half", ("col", "row", "row")),
    ((8, 32, 16), "half", "F16", "float", ("row", "row", "col")),
    ((8, 32, 16), "__nv_bfloat16", "BF16", "float", ("col", "col", "row")),
    ((16, 16, 8), "tf32", "F32", "float", ("row", "row", "row")),
    ((8, 8, 4), "double", "F64", "double", ("col", "row", "col")),
    ((32, 8, 16), "signed char", "S8", "int", ("row", "row", "row")),
    ((16, 16, 16), "unsigned char", "U8", "int", ("col", "col", "col")),
    ((8, 8, 32), "s4", "S4", "int", ("row", "col", "row")),
    ((8, 8, 128), "b1", "U1", "int", ("row", "col", "row")),
]
STRIDE = 256


def stored(matrix, element, order):
    rows = matrix if order == "row" else matrix.T
    padded = np.zeros((len(rows), STRIDE))
    padded[:, : rows.shape[1]] = rows
    if element == "U1":
        return np.packbits(padded.astype(np.uint8), bitorder="little")
    if element == "S4":
        nibbles = padded.astype(np.int8).view(np.uint8) & 15
        return nibbles[:, ::2] | nibbles[:, 1::2] << 4
    if element == "BF16":
        return (padded.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)
    return padded.astype(_DTYPES[element])


def run_wmma(text):
    random = np.random.default_rng(3)
    module = dispatch.load(text)
    for index, ((m, n, k), _, element, accumulator, orders) in enumerate(WMMA):
        a, b, c = (
            whole_numbers(random, element, (m, k)),
            whole_numbers(random, element, (k, n)),
            whole_numbers(random, "F16", (m, n)),
        )
        sum_element = {"half": "F16", "float": "F32", "double": "F64", "int": "S32"}[accumulator]
        memory = [dispatch.to_device(item) for item in map(stored, (a, b, c), (element, element, sum_element), orders)]
        module.kernel(f"product{index}").launch(*(item.pointer for item in memory), STRIDE, grid=1, block=32)
        sums = (a[..., None] != b).sum(1) if element == "U1" else a @ b
        assert_array_equal(memory[2].to_host(), stored(2 * (sums + c), sum_element, orders[2]), str(WMMA[index]))


def test_every_shape_and_type_of_wmma(here):
    lines = ['#include "wmma_product.cuh"']
    for index, ((m, n, k), factor, _, accumulator, (a, b, c)) in enumerate(WMMA):
        arguments = f"{m}, {n}, {k}, {factor}, {accumulator}, {a}_major, {b}_major"
        lines.append(f"PRODUCT(product{index}, mem_{c}_major, {accumulator}, {arguments})")
    in_child(run_wmma, ptx_of("\n".join(lines), here, "-arch=sm_80", "-w"), gpus="a100")


def test_a_cutlass_gemm_for_sm_80(here):
    program = by_nvcc(here / "gemm", "cutlass_gemm.cu", "-arch=sm_80", *cutlass_flags())
    m, n, k = 200, 264, 328  # None is a multiple of its tile.
    random = np.random.default_rng(3)
    a, b = random.normal(size=(m, k)).astype(np.float16), random.normal(size=(k, n)).astype(np.float16)
    (here / "factors").write_bytes(a.tobytes() + b.tobytes())
    run_on("a100", "sh", "-c", f"{program} {m} {n} {k} <factors >product")
    assert_allclose(np.fromfile("product", np.float32).reshape(m, n), a.astype(float) @ b.astype(float), atol=1e-4)


@pytest.mark.vgpu("a100")
def test_a_product_in_part_of_a_warp_is_a_fault():
    body = ".reg .f64 a, b, c, d; mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {c, d}, {a}, {b}, {c, d};"
    dispatch.load(ptx_text("sm_80", body=body)).kernel("k").launch(grid=1, block=16)
    with pytest.raises(dispatch.DriverError, match=r"only part of a warp \(lanes 0xffff\)"):
        dispatch.synchronize()
