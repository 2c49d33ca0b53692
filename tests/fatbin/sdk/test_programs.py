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
        '#include <cstdio>\n#include <omp.h>\nextern "C" int one();\n'
        "int main(int, char **words) {\n  int threads = 0;\n#pragma omp parallel num_threads(3) reduction(+:threads)\n"
        '  threads++;\n  std::printf("%d %d %s", one(), threads, words[1]);\n}'
    )
    our_nvcc("-c", "one.c", "-Xcompiler", "-DONE=1,-Wall")
    flags = ["-Xcompiler=-fopenmp,-fsanitize=undefined,-fno-var-tracking-assignments", "-Werror=all-warnings"]
    said = our_nvcc("-x", "cu", "main.txt", "one.o", *flags, "-run", "-run-args", "word")
    assert said.stdout == "1 3 word"
    assert "Ship libomp.so" in said.stderr


def test_a_launch_goes_to_the_per_thread_stream(here):
    """A graph can be captured only from that default stream, and not from the legacy one."""
    (here / "k.cu").write_text(
        '#include "expect.h"\n__global__ void add(int *to) { *to += 1; }\n'
        "int main() { int *sum = managed<int>(1); cudaGraph_t graph; cudaGraphExec_t replay;\n"
        "  OK(cudaStreamBeginCapture(0, cudaStreamCaptureModeGlobal)); add<<<1, 1>>>(sum);\n"
        "  OK(cudaStreamEndCapture(0, &graph)); OK(cudaGraphInstantiateWithFlags(&replay, graph, 0));\n"
        '  for (int i = 0; i < 3; i++) OK(cudaGraphLaunch(replay, 0));\n  finish(); printf("%d", *sum); }'
    )
    our_nvcc("k.cu", f"-I{PROGRAMS}", "--default-stream=per-thread", "-cudart=shared")
    assert run_on("h100", "./a.out").stdout == "3"


def test_launches_as_editors_space_them_and_with_braces(here):
    (here / "k.cu").write_text(
        '#include <cstdio>\ntemplate <int N> __global__ void k() { if (!threadIdx.y) printf("%d", N * blockDim.y); }\n'
        "int main() {\n  k<1> << <8 >> 3, dim3(1, 2) >> > ();\n  k<2><<<{1, 1}, {1, 3}>>>();\n"
        "  k<3> << < 1,\n    {1, 3} >> >();\n  cudaDeviceSynchronize();\n}"
    )
    our_nvcc("k.cu", "-cudart=shared")
    assert run_on("h100", "./a.out").stdout == "269"


def test_eigen_takes_its_branch_for_clang(here):
    eigen = peers.installed("cmeel-eigen==3.4.0.2") / "cmeel.prefix/include/eigen3"
    (here / "k.cu").write_text(
        "#include <Eigen/Core>\n#include <cstdio>\n#ifndef __NVCC__\n#error\n#endif\n"
        '__global__ void k() { Eigen::Vector3f v(1, 2, 3); printf("%g", v.dot(v)); }\n'
        "int main() { k<<<1, 1>>>(); cudaDeviceSynchronize(); }"
    )
    our_nvcc("k.cu", f"-I{eigen}", "-cudart=shared")
    assert run_on("h100", "./a.out").stdout == "14"


def test_nvccs_macro_can_be_undefined(here):
    (here / "k.cu").write_text("#ifdef __NVCC__\n#error\n#endif\n__global__ void k() {}")
    assert our_nvcc("-c", "k.cu", "-U__NVCC__").stderr == ""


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
