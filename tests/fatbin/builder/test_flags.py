"""nvcc's flags mean what they mean to nvcc."""

import re
from pathlib import Path

import pytest

import fatbin
from tests.support.comparison import by_both, by_fatbin, run_both
from tests.support.making import FIXTURES, SAXPY, cli, targets
from tests.support.peers import nvcc

NAMED_BY_MACROS = """
#define PASTE(a, b) k_##a##_##b
#define NAME(...) PASTE(__VA_ARGS__)
extern "C" __global__ void NAME(%s)() {}
"""


def kernels_by_target(*flags):
    cli("build", "k.cu", *flags)
    return {str(image.target): set(image.kernel_names) for image in fatbin.Bundle.open("k.fatbin").images}


@pytest.mark.parametrize(
    "flags",
    [
        "-fmad=false",
        "-ftz=true",
        "-prec-div=false",
        "-prec-sqrt=false",
        "--use_fast_math",
        "--use_fast_math -ftz=false -prec-div=true",
        "--use_fast_math -fmad=false -prec-sqrt=true",
    ],
)
def test_precision(flags, here):
    Path("k.cu").write_text(
        "__global__ void k(float *x) { x += threadIdx.x * 16; x[0] = sqrtf(x[1]); x[2] /= x[3]; x[4] += x[5] * x[6]; }"
    )
    pair = by_both("k.cu", "sm_80", *flags.split())
    pick = re.compile(r"\b(?:sqrt|div|fma)\.[\w.]+").findall
    assert sorted(pick(pair.ours.ptx)) == sorted(pick(pair.theirs.ptx))
    assert len(pair.ours.sass["k"].matching("FFMA")) == len(pair.theirs.sass["k"].matching("FFMA"))
    assert run_both(pair).equal == {"k"}


@pytest.mark.parametrize(
    "flags",
    [
        "-DA=1 -DB=2 -UA",
        "-include a.h -DB=2",
        "-include a.h,b.h",
        "-isystem system -include c.h",
        "-isystem system -Iown -include c.h",
    ],
)
def test_macros_and_headers(flags, here):
    files = {"a.h": "#define A 5", "b.h": "#define B 6", "system/c.h": "#define A 7", "own/c.h": "#define A 8"}
    for name, text in {**files, "k.cu": NAMED_BY_MACROS % "A, B"}.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    theirs = re.findall(r"\.entry (\w+)", nvcc("-ptx", "k.cu", *flags.split(), "-o", "-").stdout)
    assert kernels_by_target("-arch=compute_80", *flags.split()) == {"compute_80": set(theirs)}


def test_a_later_definition_wins_over_an_undefinition(here):
    Path("k.cu").write_text(NAMED_BY_MACROS % "A, B")
    assert kernels_by_target("-arch=compute_80", "-UA", "-DA=1", "-DB=2", "-UB") == {"compute_80": {"k_1_B"}}


@pytest.mark.parametrize(("flags", "name"), [([], "k_0___USE_FAST_MATH__"), (["--use_fast_math"], "k_0_1")])
def test_the_fast_math_macro_is_defined_only_with_the_flag(flags, name, here):
    Path("k.cu").write_text(NAMED_BY_MACROS % "0, __USE_FAST_MATH__")
    assert kernels_by_target("-arch=compute_80", *flags) == {"compute_80": {name}}


@pytest.mark.parametrize(
    ("spec", "target", "name"),
    [
        ("arch=compute_75,code=sm_86", "sm_86", "k_750___CUDA_ARCH_FAMILY_SPECIFIC__"),
        ("arch=compute_100f,code=sm_100", "sm_100f", "k_1000_1000"),
    ],
)
def test_gencode_compiles_for_its_arch(spec, target, name, here):
    Path("k.cu").write_text(NAMED_BY_MACROS % "__CUDA_ARCH__, __CUDA_ARCH_FAMILY_SPECIFIC__")
    nvcc("-fatbin", "-gencode", spec, "k.cu", "-o", "theirs.fatbin")
    (theirs,) = fatbin.Bundle.open("theirs.fatbin").images
    assert kernels_by_target("-gencode", spec, "--ptx=none") == {target: {name}}
    assert (str(theirs.target), theirs.kernel_names) == (target, {name})


@pytest.mark.parametrize("flags", [["-G", "-O3"], ["-O3", "-G"]])
def test_device_debug_wins_over_the_level(flags):
    assert bytes(by_fatbin(SAXPY, "sm_80", *flags)) == bytes(by_fatbin(SAXPY, "sm_80", "-G"))
    assert by_fatbin(SAXPY, "sm_80", *flags).images[0].debug


def test_warnings_can_be_turned_off(here):
    Path("k.cu").write_text("__global__ void k(int *x) { x == 0; }")
    assert "warning" in cli("build", "-arch=sm_80").stderr
    assert cli("build", "-arch=sm_80", "-w").stderr == ""


@pytest.mark.parametrize("flags", [["--threads", "0"], ["-t2"], ["--threads=1"]])
def test_threads_change_nothing(flags):
    assert bytes(by_fatbin(SAXPY, "sm_80", *flags)) == bytes(by_fatbin(SAXPY, "sm_80"))


def test_pytorchs_names_of_architectures():
    bundle = fatbin.build(SAXPY, arch="Volta;Ampere", ptx="none")
    assert targets(bundle) == ["sm_70", "sm_80", "sm_86", "compute_70", "compute_86"]


def test_cubs_kernels_have_one_name_in_every_image(caplog):
    bundle = fatbin.build(FIXTURES / "sources/thrust_algorithms.cu", arch="sm_80,sm_90", ptx="none")
    first, second = (image.kernel_names for image in bundle.images)
    assert first == second
    assert any("SM_800_900" in name for name in first)
    assert "warning" not in caplog.text


def test_a_kernel_that_some_images_lack_is_a_warning(here):
    Path("k.cu").write_text("__global__ void all() {}\n#if __CUDA_ARCH__ >= 800\n__global__ void late() {}\n#endif\n")
    said = cli("build", "--arch", "sm_70,sm_80").stderr
    assert "warning: other images have late, and these do not [sm_70, compute_70]" in said


def test_openmps_header_is_found(here):
    Path("k.cu").write_text(f"#include <omp.h>\nint threads() {{ return omp_get_max_threads(); }}\n{SAXPY.read_text()}")
    assert kernels_by_target("-arch=compute_80") == {"compute_80": {"saxpy"}}
