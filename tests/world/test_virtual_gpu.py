"""Unmodified frameworks and other people's programs on the virtual GPU."""

import os
import sys
from pathlib import Path

import pytest

from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain
from fatbin.vgpu.launcher import environment
from tests.support import peers
from tests.support.making import FIXTURES
from tests.support.programs import by_nvcc, cutlass_flags, cutlass_root, run_on
from tests.support.real_packages import cupy_12, numba, pytorch

CLIENTS = FIXTURES / "clients"


def run_python(gpu, packages, *arguments, **variables):
    """Each framework's own cache starts empty."""
    caches = dict.fromkeys(("TRITON_CACHE_DIR", "PYCUDA_CACHE_DIR", "CUPY_CACHE_DIR"), os.getcwd())
    variables = {**os.environ, "PYTHONPATH": str(packages), **caches, **variables}
    launcher = [sys.executable, "-m", "fatbin", "vgpu", "--gpu", gpu, "--"]
    return peers.run(*launcher, sys.executable, *arguments, env=variables, check=False)


def run_client(name, gpu, packages, **variables):
    return run_python(gpu, packages, CLIENTS / f"with_{name}.py", **variables)


def is_right(finished):
    return (finished.returncode, finished.stdout) == (0, "right\n")


def test_pytorch_copies_on_streams_with_events_and_in_a_graph(here):
    finished = run_client("torch", "h100", pytorch())
    assert (finished.stdout, finished.stderr) == ("H100 (9, 0)\nright\n", "")


def test_one_of_pytorchs_own_kernels_is_an_error_that_says_why(here):
    finished = run_python("h100", pytorch(), "-c", "import torch; print(torch.ones(3).cuda() + 1)")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "came with no PTX" in finished.stderr


def test_the_kernel_of_a_pytorch_extension(here):
    package = pytorch() / "torch"
    headers = [f"-I{package}/include", "-isystem", f"{pytorch()}/nvidia/cu13/include"]
    linking = ["-shared", "-Xcompiler=-fPIC", f"-L{package}/lib", "-ltorch_cpu", "-lc10", "-lc10_cuda"]
    by_nvcc(here / "extension.so", "torch_extension.cu", "-arch=sm_80", "-std=c++20", *headers, *linking)
    script = """import torch
torch.ops.load_library("extension.so")
with torch.cuda.stream(torch.cuda.Stream()):
    print(torch.ops.demo.cubes(torch.arange(4.0).cuda()).tolist())"""
    finished = run_python("a100", pytorch(), "-c", script)
    assert finished.stdout == "[0.0, 1.0, 8.0, 27.0]\n", finished.stderr


@pytest.mark.parametrize(
    "script",
    [
        "import torch; x = torch.ones(8, 8).cuda(); print((x @ x).cpu())",
        "from cuda.bindings import runtime; assert runtime.cudaMalloc(4)[0] == 0",
    ],
)
def test_cublas_and_the_runtimes_bindings_stop_and_say_why(script, here):
    finished = run_python("a100", pytorch(), "-c", script)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert "needs the private tables" in finished.stderr


@pytest.mark.parametrize(("gpu", "instruction"), [("h100", "wgmma"), ("b200", "tcgen05")])
def test_a_triton_product_that_we_cannot_run_names_its_missing_instruction(gpu, instruction, here):
    finished = run_client("triton", gpu, pytorch())
    assert (finished.returncode, finished.stdout) == (1, "")
    assert f"the instruction {instruction}" in finished.stderr


@pytest.mark.parametrize("gpu", ["a100", "rtx5090"])
def test_a_triton_product(gpu, here):
    finished = run_client("triton", gpu, pytorch())
    assert is_right(finished), finished.stderr


def test_pycuda(here, monkeypatch):
    nvidia = pytorch() / "nvidia/cu13"
    (here / "libcurand.so").symlink_to(nvidia / "lib/libcurand.so.10")
    (profiler,) = Toolchain(Runner()).require(["profiler-13.5"])
    with monkeypatch.context() as building:  # It has no wheel.
        roots = (nvidia, peers.cuda_13("nvcc").parents[1], profiler.folder)
        building.setenv("CPATH", ":".join(f"{root}/include" for root in roots))
        building.setenv("LIBRARY_PATH", f"{here}:{environment('h100')['FATBIN_VGPU_LIBRARIES']}")
        building.setenv("CXXFLAGS", "-O0 -g0 -w")
        packages = peers.installed("pycuda==2026.1", deps=True)
    path = f"{peers.cuda_13('nvcc').parent}:{os.environ['PATH']}"
    finished = run_client("pycuda", "a100", packages, PATH=path, LD_LIBRARY_PATH=f"{nvidia}/lib")
    assert is_right(finished), finished.stderr


def test_numba(here):
    finished = run_client("numba", "a100", numba())
    assert is_right(finished), finished.stderr


def test_cupy_is_stopped_by_its_static_runtime(here):
    packages = peers.installed("cupy-cuda13x==14.2.0", deps=True)
    finished = run_client("cupy", "a100", packages, LD_LIBRARY_PATH=f"{pytorch()}/nvidia/cu13/lib")
    assert "cupy_backends/cuda/api/runtime" in finished.stderr.partition("needs the private tables")[0]


def test_a_raw_kernel_of_cupy_12(here):
    packages, libraries = cupy_12()
    finished = run_client("cupy", "a100", packages, LD_LIBRARY_PATH=libraries)
    assert is_right(finished), finished.stderr


def with_cutlass_tools(output, source, arch):
    headers = [f"-I{cutlass_root()}/tools/util/include", f"-I{cutlass_root()}/examples/common"]
    headers += ["-isystem", f"{pytorch()}/nvidia/cu13/include"]  # For cuRAND's.
    return by_nvcc(output, source, f"-arch={arch}", "-O2", "-w", *cutlass_flags(), *headers)


def test_cutlass_sparse_products(here):
    program = with_cutlass_tools(here / "sparse", "cutlass_sparse.cu", "sm_80")
    assert run_on("a100", program).stdout.split() == ["halves", "tf32", "bytes", "nibbles"]


@pytest.mark.parametrize(
    ("example", "gpu", "arguments"),
    [
        ("14_ampere_tf32_tensorop_gemm/ampere_tf32_tensorop_gemm", "a100", "--m=256 --n=128 --k=128 --iterations=1"),
        ("35_gemm_softmax/gemm_softmax", "a100", "--m=128 --n=256 --k=64 --batch_count=2 --iterations=1"),
        ("58_ada_fp8_gemm/ada_fp8_gemm", "l4", "--m=128 --n=128 --k=256 --iterations=1 --warmup_iterations=0"),
    ],
)
def test_cutlass_examples_pass_their_own_checks(example, gpu, arguments, here):
    source = Path(cutlass_root(), f"examples/{example}.cu")
    program = with_cutlass_tools(here / "example", source, {"a100": "sm_80", "l4": "sm_89"}[gpu])
    finished = run_on(gpu, program, *arguments.split())
    assert ("Passed" in finished.stdout, finished.stderr) == (True, ""), finished.stdout
