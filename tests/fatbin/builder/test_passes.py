"""Each pass gives the PTX a directive that nvcc gives it, and leaves other kernels and variables alone."""

import re
from pathlib import Path

import pytest

import fatbin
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


def test_they_are_never_skipped_in_silence(here, caplog):
    Path("k.cu").write_text("__global__ void k() {}")
    fatbin.build("k.cu", arch="compute_90", clang_flags=["-Xclang", "-disable-llvm-passes"])
    assert "__managed__, __maxnreg__ and __cluster_dims__ are ignored" in caplog.text
