"""An OpenMP offload program, as Debian's clang-19 builds it."""

from pathlib import Path

import pytest

from tests.support.making import FIXTURES, toolkit
from tests.support.peers import from_conda, run, system_tool

LLVM_LIBRARIES = Path("/usr/lib/llvm-19/lib")


@pytest.fixture(scope="session")
def openmp_program(tmp_path_factory):
    """For sm_75 and sm_80. The PTX of each link is kept beside it, in files that end in .s."""
    folder = tmp_path_factory.mktemp("openmp")
    # LLVM 19 misreads CUDA 13's cubins, so the toolkit is 12.9 with conda-forge's nvlink.
    (folder / "cuda/bin").mkdir(parents=True)
    for name in ("include", "nvvm", "lib64", "bin/ptxas"):
        (folder / "cuda" / name).symlink_to(Path(toolkit("12.9").root, name))
    (folder / "cuda/bin/nvlink").symlink_to(from_conda("cuda-nvcc-tools-12.9.86-he02047a_2") / "bin/nvlink")
    flags = ["-O2", "-fopenmp", "--offload-arch=sm_75,sm_80", "-foffload-lto", "--cuda-path=cuda"]
    flags += [f"-L{LLVM_LIBRARIES}", f"-Wl,-rpath,{LLVM_LIBRARIES}", "-save-temps"]
    path = f"{folder}/cuda/bin:/usr/bin:/bin"
    run(
        system_tool("clang-19"),
        *flags,
        FIXTURES / "kernels/openmp_sum.c",
        "-o",
        "program",
        cwd=folder,
        env={"PATH": path},
    )
    return folder / "program"
