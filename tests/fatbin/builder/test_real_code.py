"""Others' sources, as they are. benchmarks/real_code.py builds many more."""

from pathlib import Path

import pytest

from tests.support.comparison import by_fatbin
from tests.support.real_code import cutlass, ggml, kernel_pairs

CUTE_TMA = """
#include <cute/tensor.hpp>
#include <cutlass/device_kernel.h>
using namespace cute;
using Box = Layout<Shape<_8, _8>>;

template <class Copy> __global__ void load_tile(CUTLASS_GRID_CONSTANT const Copy tma) {
  __shared__ alignas(128) float tile[64];
  __shared__ uint64_t barrier;
  auto slice = tma.get_slice(0);
  copy(tma.with(barrier), slice.partition_S(tma.get_tma_tensor(shape(Box{}))),
       slice.partition_D(make_tensor(make_smem_ptr(tile), Box{})));
}

void launch(float *values) {
  load_tile<<<1, 1>>>(make_tma_copy(SM90_TMA_LOAD{}, make_tensor(make_gmem_ptr(values), Box{}), Box{}));
}
"""


@pytest.mark.parametrize(
    "unit", [lambda: cutlass("00_basic_gemm/basic_gemm", "sm_80"), lambda: ggml("wkv")], ids=["cutlass", "ggml"]
)
def test_kernels_are_close_to_nvccs(unit):
    pairs = kernel_pairs(unit())
    assert len(pairs) >= 3
    for pair in pairs:
        assert pair.ratio("registers") <= 2
        assert pair.ratio("code_size") <= 2
        assert pair.ours.local <= pair.theirs.local + 64, "only a spill of a few registers is expected"


def test_cutes_tensor_map_stays_in_parameter_memory(here):
    Path("k.cu").write_text(CUTE_TMA)
    cubin, ptx = by_fatbin("k.cu", "sm_90a", *cutlass("any", "sm_90a").flags).images
    assert b"cp.async.bulk.tensor" in ptx.read()
    assert [kernel.local for kernel in cubin.kernels if "load_tile" in kernel.name] == [0]
