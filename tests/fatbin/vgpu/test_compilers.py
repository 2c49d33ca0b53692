"""A cubin that the program has just made runs through the PTX that it came from."""

import os
import sys
from pathlib import Path

import pytest

from fatbin.vgpu import launcher
from tests.support import peers
from tests.support.making import FIXTURES, toolkit
from tests.support.programs import PROGRAMS, run_on

SCRIPT = FIXTURES / "clients/with_compilers.py"


@pytest.fixture(scope="module")
def environment():
    compilers = peers.installed("nvidia-cuda-nvrtc==13.5.79", "nvidia-nvjitlink==13.5.79") / "nvidia/cu13/lib"
    return {"LD_LIBRARY_PATH": str(compilers), "PATH": f"{peers.cuda_13('nvcc').parent}:{os.environ['PATH']}"}


@pytest.mark.parametrize("way", ["nvrtc", "link_ptx", "link_cubins", "link_ir", "drivers_linker", "nvcc"])
def test_a_new_cubin_runs(way, environment, here):
    assert run_on("a100", sys.executable, SCRIPT, way, env=environment).stdout == "right\n"


@pytest.mark.parametrize(("binding", "number"), [("lazy", 4321), ("now", 8765)])
def test_a_program_that_is_linked_against_the_compilers(binding, number, environment, here):
    compilers = Path(environment["LD_LIBRARY_PATH"])
    driver = Path(launcher.environment("a100")["FATBIN_VGPU_LIBRARIES"], "libcuda.so")
    headers = [f"-I{compilers.parent}/include", f"-I{toolkit('13.5').root}/include"]
    libraries = [compilers / "libnvrtc.so.13", compilers / "libnvJitLink.so.13", driver]
    peers.run("cc", PROGRAMS / "linked_compilers.c", *headers, *libraries, f"-Wl,-z,{binding}", "-o", "program")
    assert run_on("a100", "./program", str(number), env=environment).stdout == f"{number}\n"


def test_a_later_run_finds_it_too_and_one_made_elsewhere_is_refused(environment, here):
    run_on("a100", sys.executable, SCRIPT, "save", env=environment)
    assert run_on("a40", sys.executable, SCRIPT, "saved", env=environment).stdout == "right\n"
    peers.run(sys.executable, SCRIPT, "save_another", env={**os.environ, **environment})
    assert "came with no PTX" in run_on("a100", sys.executable, SCRIPT, "saved", env=environment, status=3).stderr


def test_a_failed_run_of_ptxas_does_not_claim_the_old_cubin(environment, here):
    peers.run(sys.executable, SCRIPT, "save_another", env={**os.environ, **environment})
    (here / "broken.ptx").write_text(".version 7.0\n.target sm_80\n.address_size 64\n.entry k(.param .u64 p) { oops; }")
    run_on("a100", "ptxas", "-arch=sm_80", "broken.ptx", "-o", "saved.cubin", env=environment, status=255)
    assert "came with no PTX" in run_on("a100", sys.executable, SCRIPT, "saved", env=environment, status=3).stderr
