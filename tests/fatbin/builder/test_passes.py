"""Each pass does what nvcc does. test_cases.py and test_idioms.py cover fusion, atomics, copies and libdevice."""

import re
from pathlib import Path

import pytest

import fatbin
from fatbin.builder.command import PassSettings
from fatbin.builder.options import BuildOptions
from fatbin.builder.passes import atomic_scope, run_passes
from tests.support.comparison import by_both, run_both
from tests.support.peers import nvcc

SOURCE = """
%s int marked_variable;
__device__ int marked_variable_2;
extern "C" __global__ void %s marked(int *p) { *p = marked_variable + marked_variable_2; }
extern "C" __global__ void marked_2(int *p) { *p = 2; }
"""
DIRECTIVE = r"\.(?:maxnreg|explicitcluster|reqnctapercluster)[^\n]*"


def marks(ptx):
    kernels = re.findall(r"\.entry (\w+)\s*\([^)]*\)([^{]*)\{", ptx)
    found = {name: sorted(line.replace(" ", "") for line in re.findall(DIRECTIVE, head)) for name, head in kernels}
    found.update((name, ["managed"]) for name in re.findall(r"\.attribute\(\.managed\)[^;]* (\w+);", ptx))
    return {name: directives for name, directives in found.items() if directives}


@pytest.mark.parametrize(
    ("on_variable", "on_kernel", "expected"),
    [
        ("__device__", "", {}),
        ("__managed__", "", {"marked_variable": ["managed"]}),
        ("__device__", "__maxnreg__(40)", {"marked": [".maxnreg40"]}),
        ("__device__", "__cluster_dims__(2, 1, 4)", {"marked": [".explicitcluster", ".reqnctapercluster2,1,4"]}),
    ],
)
def test_the_directives_are_nvccs(on_variable, on_kernel, expected, here):
    Path("k.cu").write_text(SOURCE % (on_variable, on_kernel))
    nvcc("-ptx", "-arch=compute_90", "k.cu")
    (ours,) = fatbin.build("k.cu", arch="compute_90").images
    assert marks(ours.read().decode()) == marks(Path("k.ptx").read_text()) == expected


@pytest.mark.parametrize(("optimize", "flag"), [(3, "-O0"), (0, "-O2"), (0, "-Os"), (3, "-Og")])
def test_they_run_at_whichever_level_clang_is_given(optimize, flag, here):
    Path("k.cu").write_text(SOURCE % ("__managed__", "__maxnreg__(40)"))
    (ours,) = fatbin.build("k.cu", arch="compute_90", optimize=optimize, clang_flags=[flag]).images
    assert marks(ours.read().decode()) == {"marked": [".maxnreg40"], "marked_variable": ["managed"]}
    assert {kernel.params[0].declared for kernel in ours.kernels} == {"int*"}


def test_they_run_without_llvms_own(here):
    Path("k.cu").write_text(SOURCE % ("__managed__", "__maxnreg__(40)"))
    (ours,) = fatbin.build("k.cu", arch="compute_90", clang_flags=["-Xclang", "-disable-llvm-passes"]).images
    assert marks(ours.read().decode()) == {"marked": [".maxnreg40"], "marked_variable": ["managed"]}


def test_an_attribute_is_never_dropped_in_silence(here):
    Path("k.cu").write_text("__device__ __maxnreg__(8) void f(int *p) { *p = 1; }\n__global__ void k(int *p) { f(p); }")
    with pytest.raises(fatbin.CompileError, match="__maxnreg__ cannot be applied to f"):
        fatbin.build("k.cu", arch="compute_90")


@pytest.mark.pure
def test_an_atomic_that_is_not_understood_is_reported():
    ir = b"define i32 @_ZL12__iAtomicAddPii(ptr %0, i32 %1) {\n  ret i32 0\n}\n"
    settings = PassSettings(BuildOptions().precision, optimised=True, has_cuda_source=True)
    assert "__iAtomicAdd has no atomic instruction" in run_passes([atomic_scope.run], ir, settings).log


def both(source, arch="sm_80"):
    Path("k.cu").write_text(source)
    return by_both("k.cu", arch)


def test_only_constant_variables_are_in_constant_memory(here):
    pair = both("""
        const __device__ int big[20000] = {1, 2, 3};
        __constant__ const int small[4] = {4, 5, 6, 7};
        __global__ void k(int *p) { p[threadIdx.x] = big[threadIdx.x] + small[threadIdx.x % 4]; }""")
    for side in (pair.ours, pair.theirs):
        assert re.findall(r"\.(const|global) [^;(]*?(big|small)\w*\[", side.ptx) in (
            [("global", "big"), ("const", "small")],
            [("const", "small"), ("global", "big")],
        )
    assert run_both(pair).equal == {"k"}


def test_a_float_that_does_not_fit_a_narrow_integer(here):
    pair = both("""__global__ void k(unsigned char *a, short *b, const float *x) {
        a[threadIdx.x] = x[threadIdx.x] * 200, b[threadIdx.x] = x[threadIdx.x] * 40000; }""")
    assert run_both(pair).equal == {"k"}


@pytest.mark.parametrize(
    ("statements", "opcode", "count"),
    [
        ("p[0] = surf1Dread<int>(s, 0); surf1Dwrite(5, s, 0); p[1] = surf1Dread<int>(s, 0);", "suld", 2),
        ('asm("mov.u32 %0, %%clock;" : "=r"(p[0])); asm("mov.u32 %0, %%clock;" : "=r"(p[1]));', "%clock", 2),
        ("atomicAdd((float2 *)p, make_float2(1, 2));", "add.v2.f32", 1),
    ],
)
def test_inline_ptx_is_not_merged_or_dropped(statements, opcode, count, here):
    pair = both(f"__global__ void k(int *p, cudaSurfaceObject_t s) {{ {statements} }}", "sm_90")
    assert pair.ours.ptx.count(opcode) == pair.theirs.ptx.count(opcode) == count


def test_a_long_copy_in_a_branch_is_a_loop_of_wide_pieces(here):
    pair = both("""
        struct alignas(16) Block { int words[260]; };
        __global__ void k(Block *to, const Block *from, int *out) {
          int chosen = 1;
          if (threadIdx.x < 32) { to[threadIdx.x] = from[threadIdx.x]; chosen = out[threadIdx.x]; }
          out[threadIdx.x] = chosen;
        }""")
    assert pair.ours.sass["k"].accesses == {"LDG.128", "STG.128", "LDG.32", "STG.32"}
    assert run_both(pair).equal == {"k"}


LONG_LOOP = """
__global__ void k(float *p, const unsigned *index) {
  float row[48];
  for (int i = 0; i < 48; i++) row[i] = tanhf(p[i * 128 + threadIdx.x]);
  __syncthreads();
  for (int i = 0; i < 48; i++) p[i * 128 + threadIdx.x] = row[%s];
}"""


@pytest.mark.parametrize(("index", "is_unrolled"), [("47 - i", True), ("index[i] % 48", False)])
def test_a_long_loop_is_unrolled_only_if_that_frees_an_array(index, is_unrolled, here):
    pair = both(LONG_LOOP % index)
    for side in (pair.ours, pair.theirs):
        assert side.sass["k"].uses_local_memory is not is_unrolled
    assert (pair.ours.ptx.count("ex2.approx") == 48) == is_unrolled
    assert run_both(pair).equal == {"k"}


def test_a_loop_around_a_large_unrolled_one_stays_rolled(here):
    pair = both("""__global__ void k(unsigned *p, const unsigned *table) {
        unsigned sum = 0;
        for (int i = 0; i < 5; i++)
          #pragma unroll 16
          for (int j = 0; j < 32; j++)
            if (p[i] >> j & 1) sum = sum * 3 ^ table[i * 64 + j] ^ table[i * 64 + j + 32] >> (sum & 7);
        p[threadIdx.x + 8] = sum; }""")
    assert pair.ours.ptx.count("ld.global") < 2 * (1 + 2 * 16)


def test_an_index_is_summed_before_it_is_scaled(here):
    pair = both("__global__ void k(float *p, long a, long b, long c) { p[a * threadIdx.x + b * blockIdx.x + c] = 1; }")
    assert pair.ours.ptx.count("shl.b64") == pair.theirs.ptx.count("shl.b64") == 1
    assert run_both(pair).equal == {"k"}


def test_packed_halves_are_stored_without_shifts(here):
    pair = both("""#include <cuda_fp16.h>
        struct alignas(8) Four { half x[4]; };
        __global__ void k(Four *out, const float *in) {
          Four four;
          for (int i = 0; i < 4; i++) four.x[i] = in[threadIdx.x + 128 * i];
          out[threadIdx.x] = four;
        }""")
    assert "or.b64" not in pair.ours.ptx
    assert run_both(pair).equal == {"k"}


def test_a_copy_of_a_struct_keeps_its_pointers_global(here):
    pair = both("""struct alignas(16) Pair { float *to, *from; };
        __global__ void k(Pair pair) { Pair copy = pair; copy.to[threadIdx.x] = copy.from[threadIdx.x]; }""")
    assert not pair.ours.sass["k"].uses_generic_addresses


def test_restrict_keeps_the_read_only_path_beside_a_barrier(here):
    pair = both("""__global__ void k(float *__restrict__ out, const float *__restrict__ a, float *__restrict__ b) {
        out[threadIdx.x] = a[threadIdx.x]; __syncthreads(); out[threadIdx.x + 128] = b[threadIdx.x]; }""")
    assert pair.ours.sass["k"].matching("LDG") == pair.theirs.sass["k"].matching("LDG") == ["LDG.E.CONSTANT"] * 2
