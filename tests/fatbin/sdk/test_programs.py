"""Whole programs from `fatbin nvcc`, run on the virtual GPU. Each checks its own results."""

import re
import shutil

import pytest

from tests.support import peers
from tests.support.making import cli
from tests.support.programs import HOST_SIDE_PARTS, PROGRAMS, by_nvcc, images_in, our_nvcc, run_on

LINKED = [PROGRAMS / "linked_main.cu", PROGRAMS / "linked_part.cu"]


@pytest.mark.parametrize(
    ("flags", "gpu"),
    [
        ("--arch sm_35", "k40@470"),
        ("-arch sm_70 -O3 -rdc=true -cudart shared", "v100"),
        ("-arch sm_90 -G -g -std=c++20 -default-stream per-thread -cudart shared", "h100"),
    ],
)
def test_variables_launches_and_host_functions(flags, gpu, here):
    our_nvcc(PROGRAMS / "host_side.cu", *flags.split())
    assert run_on(gpu, "./a.out").stdout.split() == HOST_SIDE_PARTS


def test_that_program_passes_under_nvcc_too(here):
    assert (
        run_on("h100", by_nvcc(here / "a.out", "host_side.cu", "--extended-lambda")).stdout.split() == HOST_SIDE_PARTS
    )


def test_the_summary_has_the_oldest_driver_and_what_to_ship(here):
    said = our_nvcc("--arch", "sm_35,sm_120", "-rdc=true", *LINKED, "-o", "app").stdout
    assert re.findall(r"([\d.]+) +native +([\d.]+)", said) == [("3.5", "450.80.02"), ("12.0", "570")]
    name, folder = re.search(r"Ship (\S+) beside app. It is in (.*)", said).groups()
    assert name == "libcudart.so.11.0"
    cli("check", "app", "--gpu", "k40@470,v100@470,h100,rtx5090")
    for gpu in ("k40@470", "rtx5090"):
        assert run_on(gpu, "./app").stdout == "linked\n"

    shutil.copy(f"{folder}/{name}", here)
    assert f"=> {here}/./libcudart.so.11.0" in peers.run("ldd", "./app").stdout


@pytest.mark.parametrize(
    ("flags", "runtime"), [("-arch sm_70", 12), ("-arch sm_75", 13), ("-arch sm_75 --cuda 12", 12)]
)
def test_the_runtime_is_the_newest_for_the_oldest_target_and_is_static(flags, runtime, here):
    (here / "main.cpp").write_text(
        "#include <cstdio>\n#include <cuda_runtime.h>\n"
        'int main() { int v; cudaRuntimeGetVersion(&v); std::printf("%d %d", v / 1000, CUDART_VERSION / 1000); }'
    )
    our_nvcc("main.cpp", *flags.split())
    assert peers.run("./a.out").stdout == f"{runtime} {runtime}"
    assert "libcudart" not in peers.run("ldd", "a.out").stdout


def test_a_static_runtime_that_does_not_exist_is_an_error(here):
    (here / "main.c").write_text("int main() {}")
    assert "cannot honour -cudart static" in our_nvcc("main.c", "-arch=sm_35", "-cudart=static", status=2).stderr


def test_a_kernel_that_some_images_lack_is_named(here):
    (here / "k.cu").write_text(
        "#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800\n__global__ void ampere() {}\n#endif\n"
        "__global__ void everywhere() {}"
    )
    said = our_nvcc("-c", "k.cu", "--arch", "sm_75,sm_80").stderr
    assert "the host side has ampere, and these images do not" in said
    assert "sm_75" in said
    assert "sm_80" not in said
    assert "everywhere" not in said
    (here / "k.o").unlink()
    our_nvcc("-c", "k.cu", "--arch", "sm_75,sm_80", "-Werror", "all-warnings", status=1)
    assert not (here / "k.o").exists()


def test_every_side_sees_the_whole_list_of_targets(here):
    """CUB and Thrust put it in the names of their kernels."""
    (here / "k.cu").write_text(
        "constexpr int list[] = {__CUDA_ARCH_LIST__};\n"
        "static_assert(sizeof list == 2 * sizeof(int) && list[0] == 750 && list[1] == 800);\n"
        "__global__ void k() {}"
    )
    our_nvcc("-c", "k.cu", "-gencode=arch=compute_80,code=sm_80", "--arch", "sm_75")
    assert images_in("k.o") == {"sm_75", "sm_80", "compute_75", "compute_80"}


def test_c_and_cxx_inputs_the_hosts_flags_and_run(here):
    (here / "one.c").write_text("int one(void) { int class = ONE; return class; }")
    (here / "main.txt").write_text(
        '#include <cstdio>\nextern "C" int one();\n'
        "int main(int, char **words) {\n  int threads = 0;\n#pragma omp parallel num_threads(3) reduction(+:threads)\n"
        '  threads++;\n  std::printf("%d %d %s", one(), threads, words[1]);\n}'
    )
    our_nvcc("-c", "one.c", "-Xcompiler", "-DONE=1,-Wall")
    said = our_nvcc("-x", "cu", "main.txt", "one.o", "-Xcompiler=-fopenmp", "-run", "-run-args", "word")
    assert said.stdout == "1 3 word"
    assert "Ship libomp.so" in said.stderr


QUIET_UNDER_NVCC = """struct Grid {
  __device__ Grid(int unused, int size) : a{size}, b{'}'} {
    int never_read;
  }
  int a, b;
};
#define ON_DEVICE static __device__ __forceinline__
ON_DEVICE int twice(int value) {
#ifdef __CUDA_ARCH__
  return value * 2;
#endif
}
__global__ void k(int *to) { *to = twice(*to); }
int table[2][2] = {0, 1};
"""


def test_werror_passes_what_it_passes_under_nvcc_and_no_more(here):
    flags = ["-c", "k.cu", "-Xcompiler=-Wall,-Wextra,-Werror"]
    (here / "k.cu").write_text(QUIET_UNDER_NVCC)
    peers.nvcc(*flags)
    assert our_nvcc(*flags).stderr == ""

    (here / "k.cu").write_text(f"{QUIET_UNDER_NVCC}__host__ __device__ void both(int idle) {{}}")
    assert peers.nvcc(*flags, check=False).returncode
    assert re.findall("error: (unused.*') ", our_nvcc(*flags, status=1).stderr) == ["unused parameter 'idle'"]
