"""`inspect --sizes`, and the families of kernels."""

import os
import re
from pathlib import Path

import pytest

import fatbin
from fatbin.formats.device.families import family_of
from tests.support import peers
from tests.support.making import cli, cli_json, container, image
from tests.support.packing import library, unit, wheel
from tests.support.peers import nvcc, run

pytestmark = pytest.mark.usefixtures("here")

SOURCE = """
namespace ops { namespace {
template <class T, int N> __global__ void poly(T *x) {
  T y = *x;
#pragma unroll
  for (int i = 0; i < N; i++) y = y * y + x[i];
  *x = y;
} } }
static __global__ void tiny(int *x) { *x = 1; }
__device__ float table[20000] = {1, 2, 3};
extern "C" __global__ void look_up(float *x, int i) { *x = table[i]; }
void *used[] = {(void *)ops::poly<float, 300>, (void *)ops::poly<double, 200>, (void *)tiny};
"""


def sizes(*paths):
    return cli_json("inspect", "--sizes", *paths)["sizes"]


@pytest.mark.parametrize("mode", ["-c", "-dc"])
def test_templates_are_folded_and_the_bytes_follow_the_code(mode):
    Path("k.cu").write_text(SOURCE)
    nvcc(mode, "k.cu", "-gencode=arch=compute_80,code=sm_80", "--no-compress", "-o", "k.o")
    found = sizes("k.o")
    families = {item["name"]: item["size"] for item in found["families"]}
    assert list(families)[:2] == ["(device data)", "ops::poly"]
    assert set(families) == {"(device data)", "ops::poly", "tiny", "look_up"}
    (cubin,) = fatbin.inspect("k.o")[0].containers[0].images
    assert sum(families.values()) == found["device_code"] == cubin.stored_size
    code = sum(kernel.code_size for kernel in cubin.kernels if "poly" in kernel.name)
    assert families["ops::poly"] / families["(device data)"] == pytest.approx(code / 80_000, rel=0.02)


@pytest.mark.parametrize("name", ["curand-12", "nvjpeg"])
def test_families_are_the_names_that_cxxfilt_gives(name):
    images = (found.images[0] for found in fatbin.inspect(peers.library(name))[0].containers)
    symbols = sorted({symbol for one in images for symbol in one.kernel_names if symbol.startswith("_Z")})
    readable = run("c++filt", "--no-params", input="\n".join(symbols)).stdout.splitlines()
    assert len(symbols) > 100
    plain = [line.replace("(anonymous namespace)::", "").partition("<")[0] for line in readable]
    assert list(map(family_of, symbols)) == [re.sub(r"CUB_\w+::", "", line) for line in plain]


@pytest.mark.pure
@pytest.mark.parametrize(
    "symbols",
    [
        ("_ZN3cub20_V_300200_SM_750_8006detail4ScanIiEEvv", "_ZN3cub17CUB_200700_900_NS6detail4ScanIfEEvv"),
        ("__omp_offloading_fd01_2a3b_main_l12", "__omp_offloading_10303_99_main_l40"),
    ],
)
def test_a_family_is_the_same_in_another_build(symbols):
    assert family_of(symbols[0]) == family_of(symbols[1])


@pytest.mark.parametrize("packed", [False, True])
def test_what_dropping_targets_saves_is_what_prune_then_saves(packed):
    """In a wheel, that is far less than their bytes."""
    path = peers.wheel(*peers.LIBRARY_WHEELS["curand-12"]) if packed else peers.library("curand-12")
    found = sizes(path)
    assert found["size"] == os.path.getsize(path)
    assert [item["size"] for item in found["targets"]] == sorted(
        (item["size"] for item in found["targets"]), reverse=True
    )
    foretold = sum(item["saves"] for item in found["targets"] if item["target"] != "sm_90")
    pruned = fatbin.prune(path, None, "h100")
    assert foretold == pytest.approx(pruned.size_before - pruned.size_after, rel=0.1 if packed else 0.001)


def test_what_dropping_a_target_would_cost():
    library("k.so", unit("sm_75 sm_80 sm_86 compute_86"))
    costs = {item["target"]: (item["would_lose"], item["would_jit"]) for item in sizes("k.so")["targets"]}
    assert (costs["sm_75"], costs["sm_80"], costs["sm_86"]) == ((["7.5"], []), (["8.0"], []), ([], []))
    assert (costs["compute_86"][0][0], costs["compute_86"][0][-1]) == ("9.0", "future")
    library("k.so", unit("sm_80 compute_80"))
    assert re.search(r"sm_80 .* JIT on 8.0 to 8.9\n", cli("inspect", "--sizes", "k.so").stdout)


def test_it_fits_one_screen_with_the_largest_first():
    files = {
        f"k{n}.fatbin": container(image("compute_75", f"k{n}", body="ret;" * (n + 1) * 50), compress="none")
        for n in range(99)
    }
    lines = cli(
        "inspect", "--sizes", wheel("k", files), peers.library("nvjpeg"), env={"COLUMNS": "100"}
    ).stdout.splitlines()
    assert len(lines) <= 60
    assert max(map(len, lines)) <= 100
    assert [line.split()[0].rpartition("!")[2] for line in lines if ".fatbin" in line][:2] == [
        "k98.fatbin",
        "k97.fatbin",
    ]


def test_damage_is_reported():
    Path("k.fatbin").write_bytes(container("sm_80", compress="none").replace(b"\x7fELF", b"\x7fELG"))
    assert "k.fatbin: sm_80 cannot be read" in cli("inspect", "--sizes", "k.fatbin", status=2).stderr
