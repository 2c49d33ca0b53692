"""Source as it is written for nvcc, and the other kinds of input."""

import re
from pathlib import Path

import pytest

import fatbin
from fatbin.formats.device import ptx
from fatbin.formats.device.image import StoredImage
from fatbin.toolchain.parts import parts
from tests.support.making import FIXTURES, SAXPY, cli, ptx_text, saxpy, targets, toolkit
from tests.support.peers import nvcc, run, system_tool

SOURCES = sorted((FIXTURES / "sources").glob("*.cu"))


def stored_ptx(bundle):
    return bundle.images[-1].read().decode()


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_builds_what_nvcc_builds(source, here):
    oldest = re.match(r"// from (\w+)|", source.read_text())[1] or "sm_35"
    ours = fatbin.build(source, arch=[oldest, "sm_110"], ptx="none").images[-1]
    extras = [f"-I{parts()[f'{name}-13.5'].folder}/include" for name in ("curand", "nvtx", "profiler")]
    nvcc("-ptx", "-arch=sm_110", *extras, source, "-o", "theirs.ptx")
    theirs = StoredImage.from_bytes((here / "theirs.ptx").read_bytes())

    def layouts(image):
        """CUB and Thrust have kernels of their own, which depend on the toolkit's version."""
        return {k.name: [param[:2] for param in k.params] for k in image.kernels if "3cub" not in k.name}

    assert layouts(ours) == layouts(theirs)
    assert ours.kernels


def test_attributes_that_clang_drops_reach_the_ptx():
    hopper = stored_ptx(fatbin.build(FIXTURES / "sources/hopper.cu", arch="sm_90"))
    assert ".explicitcluster\n.reqnctapercluster 2, 1, 1" in hopper
    assert ".maxnreg 32" in hopper
    assert stored_ptx(fatbin.build(FIXTURES / "sources/qualifiers.cu", arch="sm_90")).count(".attribute(.managed)") == 2


MACROS = ("__CUDA_ARCH__", "__CUDA_ARCH_SPECIFIC__", "__CUDA_ARCH_FAMILY_SPECIFIC__")


def test_every_target_in_one_bundle_with_nvccs_macros(here):
    defaults = "".join(f"#ifndef {name}\n#define {name} 0\n#endif\n" for name in MACROS)
    paste = "#define PASTE(a, b, c) k_##a##_##b##_##c\n#define NAME(...) PASTE(__VA_ARGS__)\n"
    (here / "k.cu").write_text(f'{defaults}{paste}extern "C" __global__ void NAME({", ".join(MACROS)})() {{}}\n')
    bundle = fatbin.build("k.cu", arch="all,sm_90a,sm_100f,sm_101a,sm_107a,sm_107f,sm_110f,sm_121a")
    assert {"sm_35", "sm_88", "sm_101", "sm_107", "sm_110", "sm_121"} < set(targets(bundle))
    for image in bundle.images:
        number, suffix = image.target.number * 10, image.target.suffix
        assert image.kernel_names == {f"k_{number}_{number * (suffix == 'a')}_{number * bool(suffix)}"}
    assert fatbin.verify(bundle) == []


@pytest.mark.parametrize(("flags", "same"), [([], "sqrt.rn.f32 div.rn.f32"), (["--use_fast_math"], "")])
def test_float_division_and_roots_are_nvccs(flags, same, here):
    (here / "k.cu").write_text(
        "__global__ void k(float *x) { x[0] = sqrtf(x[1]); x[2] = x[3] / x[4]; x[5] = __sinf(x[6]); }"
    )
    cli("build", "k.cu", "-arch=sm_80", *flags)
    pick = re.compile(r"\b(?:sqrt|div|sin)\.[\w.]+").findall
    ours = pick(stored_ptx(fatbin.Bundle.open("k.fatbin")))
    assert ours == pick(nvcc("-ptx", "-arch=sm_80", *flags, "k.cu", "-o", "-").stdout)
    assert " ".join(ours).startswith(same or "sqrt.approx.ftz.f32 div.approx.ftz.f32")


def test_nvccs_flags(here):
    (here / "k.cu").write_text("static_assert(__cplusplus >= 202002 && N == 3);\n" + SAXPY.read_text())
    flags = "-gencode arch=compute_80,code=sm_86 -std=c++20 -lineinfo --maxrregcount=32 -Xptxas -v,-O2 -DN=3 -O2"
    assert "ptxas info" in cli("build", "k.cu", *flags.split(), "--expt-relaxed-constexpr").stderr
    bundle = fatbin.Bundle.open("k.fatbin")
    assert targets(bundle) == ["sm_86", "compute_80"]
    assert bundle.images[1].options == "--maxrregcount=32 -lineinfo -O2"
    assert '.file 1 "' in stored_ptx(bundle)
    assert b".debug_line" in bundle.images[0].read()


def test_a_macro_reaches_the_sources_includes_but_spares_the_cuda_headers(here):
    (here / "k.cu").write_text("#include <mine>\n__global__ void k(int *x) { assert(*x); }")
    (here / "mine").write_text("static_assert(N == 3 && size == 1);")
    bundle = fatbin.build("k.cu", arch="sm_80", include_dirs=".", defines={"N": 3, "size": None, "NDEBUG": None})
    assert "__assertfail" not in stored_ptx(bundle)


def test_debug_builds():
    bundle = saxpy("sm_35,sm_80", debug=True)
    assert all(image.debug and b".debug_info" in image.read() for image in bundle.images)
    assert str(bundle.images[0].kernels[0].params[0]) == "int"


def test_cuda_takes_headers_and_ptxas_from_one_toolkit():
    tools = saxpy("sm_80", cuda="13").images[0].tools
    assert (tools["headers"], tools["ptxas"]) == ("13.5.37", "13.5.37")


WGMMA = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'


@pytest.mark.parametrize(
    ("source", "arch", "advice"),
    [
        ((FIXTURES / "sources/wmma.cu").read_text(), "sm_35", "oldest target that it builds for is sm_70"),
        ("__global__ void k(double *x) { atomicAdd(x, 1.0); }", "sm_50,sm_80", "builds for is sm_60"),
        (WGMMA, "sm_80", "builds for is sm_90a"),
        ("__global__ void c() {} __global__ void p() { c<<<1, 1>>>(); }", "sm_90", "Launch both from the host"),
        ("texture<float, 1> t;", "sm_90", "cudaTextureObject_t"),
        ("__global__ void k() { __shared__ int n = 1; }", "sm_90", "with no initialiser"),
        ("#include <boost/nothing.hpp>", "sm_90", "with -I"),
        ("__device__ void f(); __global__ void k() { f(); }", "sm_90", "Add the source that defines"),
        ("struct alignas(16) Q { long a, b; }; __global__ void k(Q *q) { atomicCAS(q, *q, *q); }", "sm_90", "atom.cas"),
    ],
    ids=lambda value: value[-24:],
)
def test_an_error_says_what_to_change(source, arch, advice, here):
    (here / "k.cu").write_text(source)
    with pytest.raises(fatbin.CompileError, match=advice):
        fatbin.build("k.cu", arch=arch)


def test_a_source_that_needs_its_suffix_says_which_gpus_are_left_out(here):
    (here / "k.cu").write_text(WGMMA)
    assert "GPUs left out: 10.0, 10.3, 10.7, 11.0, 12.0, 12.1" in cli("build", "--arch", "sm_90a").stderr
    assert targets(fatbin.Bundle.open("k.fatbin")) == ["sm_90a"]


def test_warnings_and_remarks_are_shown_once(here):
    (here / "k.cu").write_text("__global__ void k(int *x) {\n  x == 0;\n  for (int i = 0; i < 4; i++) x[i] *= x[9];\n}")
    for _ in range(2):  # The second time, from the cache.
        said = cli("build", "--arch", "sm_35,sm_70", "--", "-Rpass=loop-unroll").stderr
        assert len(re.findall(r"k.cu:2:5: warning: .* \[sm_35, sm_70\]", said)) == said.count("warning:") == 1
        assert len(re.findall(r"k.cu:3:3: remark: .* \[sm_35, sm_70\]", said)) == said.count("remark:") == 1


def test_several_sources_link(here):
    (here / "a.cu").write_text(
        "extern __device__ int bias; __device__ float half_of(float);\n"
        'extern "C" __global__ void k(float *x, short n) { *x = half_of(*x) + bias + n; }'
    )
    (here / "b.cu").write_text("__device__ int bias = 7; __device__ float half_of(float x) { return sinf(x) / 2; }")
    cli("build", "--arch", "sm_35,sm_80")
    bundle = fatbin.Bundle.open("a.fatbin")
    assert [str(param) for param in bundle.images[0].kernels[0].params] == ["float*", "short"]
    assert "bias = 7" in stored_ptx(bundle)
    (here / "c.cu").write_text("__device__ int bias = 8;")
    assert "bias" in cli("build", "--arch", "sm_80", status=1).stderr


TRITON_STYLE = """
declare float @__nv_expf(float)
declare float @doubled(float)
define void @softplus(ptr addrspace(1) %x) {
  %v = load float, ptr addrspace(1) %x
  %e = call float @__nv_expf(float %v)
  %d = call float @doubled(float %e)
  store float %d, ptr addrspace(1) %x
  ret void
}
!nvvm.annotations = !{!0}
!0 = !{ptr @softplus, !"kernel", i32 1}
"""


def test_llvm_ir_as_text_and_bitcode(here):
    (here / "k.ll").write_text(TRITON_STYLE)
    (here / "d.ll").write_text("define float @doubled(float %x) {\n %y = fadd float %x, %x\n ret float %y\n}")
    run(system_tool("clang-19"), "--target=nvptx64-nvidia-cuda", "-nocudalib", "-emit-llvm", "-c", "d.ll", "-o", "d.bc")
    for inputs in (["k.ll", "d.bc"], ["d.bc", "k.ll"], ["k.ll", "d.ll"]):
        bundle = fatbin.build(inputs, arch="sm_35,sm_120")
        assert all(image.kernel_names == {"softplus"} for image in bundle.images)
    (here / "bad.ll").write_text("define nonsense")
    with pytest.raises(fatbin.CompileError, match=r"bad\.ll:1"):
        fatbin.build("bad.ll", arch="sm_80")


def test_bitcode_from_an_openmp_compiler(here):
    (here / "o.c").write_text(
        "void f(int *x) {\n#pragma omp target teams distribute parallel for\nfor (int i = 0; i < 9; i++) x[i] = i; }"
    )
    flags = ["-O2", "-fopenmp", "--offload-arch=sm_70", f"--cuda-path={toolkit('11.8').root}", "--offload-device-only"]
    flags.append(f"--libomptarget-nvptx-bc-path={next(Path('/usr/lib').glob('**/libomptarget-nvptx-sm_70.bc'))}")
    run(system_tool("clang-19"), *flags, "-emit-llvm", "-c", "o.c", "-o", "o.bc")
    (kernel,) = fatbin.build("o.bc", arch="sm_70,sm_90").images[1].kernels
    assert (kernel.name[:16], kernel.mode) == ("__omp_offloading", "spmd")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_ptx_stands_alone_and_keeps_its_target(encoding, here):
    (here / "k.ptx").write_bytes(ptx_text("sm_70", isa="8.5").decode().replace("\n", "\r\n").encode(encoding))
    bundle = fatbin.build("k.ptx", arch="sm_70,sm_120")
    assert targets(bundle) == ["sm_70", "sm_120", "compute_70"]
    assert str(ptx.read_header(bundle.images[2].read()).isa) == "6.0"
    with pytest.raises(fatbin.CompileError, match="builds for is sm_70"):
        fatbin.build("k.ptx", arch="sm_60")
    with pytest.raises(fatbin.InputError, match="build it alone"):
        fatbin.build(["k.ptx", SAXPY], arch="sm_70")


def test_awkward_files_build_like_any_other(here):
    folder = here / "mes noyaux é#$"
    folder.mkdir()
    (folder / "en-tête.h").write_bytes(b"\xef\xbb\xbf" + SAXPY.read_bytes().replace(b"\n", b"\r\n"))
    (folder / "k 1.cu").write_bytes(b'\xef\xbb\xbf// caf\xe9\r\n#include "en-t\xc3\xaate.h"\r\n')
    cli("build", folder / "k 1.cu", "--arch", "sm_35,sm_70,sm_80", "--depfile", "d")
    assert (here / "k 1.fatbin").read_bytes() == bytes(saxpy())
    assert "mes\\ noyaux\\ é\\#$$/en-tête.h" in (here / "d").read_text()


def test_builds_with_no_host_compilers_headers(here):
    source = FIXTURES / "sources/standard_library.cu"
    cli("build", source, "--arch", "sm_80", "--depfile", "d", env={"FATBIN_HOST_HEADERS": "pinned"})
    assert "/usr/include" not in (here / "d").read_text()


def test_a_solid_build_says_that_it_needs_our_loader(here):
    assert "needs our loader" in cli("build", SAXPY, "--arch", "sm_35,sm_70,sm_80", "--compress", "solid").stderr
    bundle = fatbin.Bundle.open("saxpy.fatbin")
    assert [image.grouped for image in bundle.images] == [False, True, True, True, True]
    assert sorted(image.read() for image in bundle.images) == sorted(image.read() for image in saxpy().images)


def test_the_standard_library_needs_no_patch(here):
    """A patch would cost a second run of the front end, and the precompiled header."""
    Path("k.cu").write_text("#include <bits/stdc++.h>\n__global__ void k() {}")
    assert "-remap-file" not in cli("build", "-v", "--arch", "sm_80").stderr
