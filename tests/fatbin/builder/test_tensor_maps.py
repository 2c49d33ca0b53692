"""A tensor map is never put in local memory in silence."""

from pathlib import Path

import pytest

import fatbin

LOAD = """
#include <cuda.h>
struct Params { int n; CUtensorMap maps[2]; };
__device__ __noinline__ void count(Params &p) { p.n++; }
__device__ %s void load(const void *map, unsigned to) {
  asm volatile("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes [%%0], [%%1, {0}], [%%0];"
               :: "r"(to), "l"((unsigned long long)map) : "memory");
}
"""


def build(kernel, inlining="", **options):
    Path("k.cu").write_text(LOAD % inlining + f"__global__ void k{kernel}")
    return fatbin.build("k.cu", arch="sm_90a", ptx="none", **options).images[0].kernels[0]


@pytest.mark.parametrize("inlining", ["", "__noinline__"])
@pytest.mark.parametrize(
    "kernel",
    [
        "(Params p, unsigned to) { load(&p.maps[1], to); }",
        "(const __grid_constant__ Params p, unsigned to) { load(&p.maps[p.n], to); }",
        "(CUtensorMap a, CUtensorMap b, unsigned to) { load(&a, to); load(&b, to); }",
        "(const CUtensorMap *in_global_memory, unsigned to) { load(in_global_memory + 1, to); }",
    ],
)
def test_it_stays_where_it_is(kernel, inlining, here, caplog):
    assert build(kernel, inlining).local == 0
    assert "warning" not in caplog.text


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        ("(const CUtensorMap *m, unsigned to) { CUtensorMap copy = m[to]; load(&copy, to); }", "k has a tensor map"),
        ("(Params p, unsigned to) { p.n = to; load(&p.maps[0], to); }", "k writes to its parameter 1"),
        ("(Params p, unsigned to) { count(p); load(&p.maps[0], p.n); }", "k writes to its parameter 1"),
    ],
)
def test_one_that_has_to_be_copied_is_an_error(kernel, cause, here):
    with pytest.raises(fatbin.CompileError, match=f"{cause}.* in local memory.*__grid_constant__"):
        build(kernel)


def test_one_whose_address_is_stored_is_a_warning(here, caplog):
    assert build("(Params p, Params **keep) { *keep = &p; load(&p.maps[1], 0); }").local == 0
    assert "k's parameter 1 holds a tensor map, and so is taken to be read-only" in caplog.text


def test_one_that_cannot_be_traced_is_a_warning(here, caplog):
    build("(Params p, unsigned to) { load(&p.maps[1], to); }", device_debug=True)
    assert "k may have a tensor map in local memory" in caplog.text
