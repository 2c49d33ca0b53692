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
