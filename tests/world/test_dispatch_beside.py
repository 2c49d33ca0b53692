"""`dispatch` beside real PyTorch, CuPy and Numba, and the whole GPU kit, on the virtual GPU."""

import re
import sys
from pathlib import Path

from tests.support.kit import make_kit, on_virtual_gpu
from tests.support.making import ROOT, cli
from tests.support.manual import blocks, python_program
from tests.support.peers import conda_environment, run
from tests.support.real_packages import cupy_12, numba, pytorch


def report_on(tests, packages, **variables):
    command = [sys.executable, "-m", "tests.hardware.report", "-k", tests]
    return on_virtual_gpu(*command, cwd=ROOT, env={"PYTHONPATH": str(packages), **variables}).stdout


def test_pytorch():
    assert "0 failed, 0 not checked" in report_on("test_pytorch", pytorch())


def test_numba():
    assert "0 failed, 0 not checked" in report_on("numba", numba())


def test_cupy():
    packages, libraries = cupy_12()
    assert "0 failed, 0 not checked" in report_on("cupy", packages, LD_LIBRARY_PATH=libraries)


def test_the_manuals_example(here):
    page = ROOT / "docs/pytorch.md"
    examples = dict(blocks(page))
    Path("kernels.cu").write_text(examples["cuda"])
    cli(*examples["sh"].split()[1:])
    program = [sys.executable, "-c", python_program(page)]
    finished = cli("vgpu", "--gpu=a100", "--bundle=kernels.fatbin", "--", *program, env={"PYTHONPATH": str(pytorch())})
    assert finished.stderr == ""


def test_the_kit_in_a_bare_python_3_12(here):
    python = conda_environment("python=3.12", "pip") / "bin/python"
    run(python, "-m", "pip", "install", "numpy", "pytest", "click", "rich", "filelock", "cuda-python")
    said = on_virtual_gpu(python, make_kit(here)).stdout
    assert int(re.search(r"(\d+) passed, 0 failed", said)[1]) > 40
    assert "only a GPU kit with programs" not in said
