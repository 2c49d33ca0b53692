"""OpenMP offload programs, as Debian's clang-19 builds them."""

import os
from pathlib import Path

import pytest

from tests.support.making import FIXTURES, cli, toolkit
from tests.support.peers import from_conda, run, system_tool

LLVM_LIBRARIES = Path("/usr/lib/llvm-19/lib")
OPENMP_SUM = FIXTURES / "kernels/openmp_sum.c"
#: What it prints when it has run on a GPU.
ON_THE_DEVICE = "hello from the device\nsum 50005000, on the device: 1\n"


def clang_openmp(cuda, *arguments, env=(), **options):
    """With no CUDA but the folder `cuda` in sight."""
    flags = ["-O2", "-fopenmp", f"--cuda-path={cuda}", f"-L{LLVM_LIBRARIES}", f"-Wl,-rpath,{LLVM_LIBRARIES}"]
    env = {**os.environ, "PATH": f"{cuda}/bin:/usr/bin:/bin", "CUDA_HOME": str(cuda), **dict(env)}
    return run(system_tool("clang-19"), *flags, *arguments, env=env, **options)


def run_openmp(gpu, program, *flags, **options):
    return cli(
        "vgpu", "--gpu", gpu, *flags, "--", Path(program).absolute(), env={"OMP_TARGET_OFFLOAD": "MANDATORY"}, **options
    )


@pytest.fixture(scope="session")
def cuda_with_nvlink(tmp_path_factory):
    """LLVM 19 misreads CUDA 13's cubins, so this toolkit is 12.9, with conda-forge's nvlink."""
    cuda = tmp_path_factory.mktemp("cuda")
    (cuda / "bin").mkdir()
    for name in ("include", "nvvm", "lib64", "bin/ptxas"):
        (cuda / name).symlink_to(Path(toolkit("12.9").root, name))
    (cuda / "bin/nvlink").symlink_to(from_conda("cuda-nvcc-tools-12.9.86-he02047a_2") / "bin/nvlink")
    return cuda


@pytest.fixture(scope="session")
def openmp_program(cuda_with_nvlink, tmp_path_factory):
    """For sm_75 and sm_80, with NVIDIA's tools. The PTX of each link is kept beside it, in files that end in .s."""
    folder = tmp_path_factory.mktemp("openmp")
    flags = ["--offload-arch=sm_75,sm_80", "-foffload-lto", "-save-temps"]
    clang_openmp(cuda_with_nvlink, *flags, OPENMP_SUM, "-o", "program", cwd=folder)
    return folder / "program"


@pytest.fixture(scope="session")
def sdk_folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sdk") / "cuda"
    cli("sdk", path, "--arch", "sm_35,sm_70,sm_80")
    return path
