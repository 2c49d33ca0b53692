"""Other people's builds, through the folder of `fatbin sdk`, with no other CUDA on the path."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.making import cli
from tests.support.peers import run
from tests.support.programs import PROGRAMS, images_in, run_on, without_nvcc
from tests.support.real_packages import pytorch

SETUP = """from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

setup(
    name="cubes",
    ext_modules=[CUDAExtension("cubes", ["module.cpp", "torch_extension.cu"])],
    cmdclass={"build_ext": BuildExtension},
)
"""
MODULE = """#include <torch/extension.h>
at::Tensor cubes(const at::Tensor &x);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("cubes", cubes); }
"""


@pytest.fixture
def beside_pytorch(here, monkeypatch):
    """The folder `cuda` is written as a user of PyTorch would write it: with no flags."""
    monkeypatch.setenv("PYTHONPATH", str(pytorch()))
    monkeypatch.setenv("PATH", without_nvcc(os.environ["PATH"]))
    cli("sdk", "cuda")


def test_a_pytorch_extension_needs_only_cuda_home(beside_pytorch, here):
    """PyTorch takes its target from the machine's GPU, so the build runs on the virtual one too."""
    Path("setup.py").write_text(SETUP)
    Path("module.cpp").write_text(MODULE)
    shutil.copy(PROGRAMS / "torch_extension.cu", here)
    build = [
        sys.executable,
        "-m",
        "fatbin",
        "vgpu",
        "--gpu",
        "a100",
        "--",
        sys.executable,
        "setup.py",
        "build_ext",
        "-i",
    ]
    run(*build, env={**os.environ, "CUDA_HOME": f"{here}/cuda"})
    assert images_in(next(here.glob("cubes*.so"))) == {"sm_80", "compute_80"}
    script = "import torch, cubes; print(cubes.cubes(torch.arange(4.0).cuda()).tolist())"
    assert run_on("a100", sys.executable, "-c", script).stdout == "[0.0, 1.0, 8.0, 27.0]\n"
