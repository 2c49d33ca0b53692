"""A container's user often has no HOME and no entry in /etc/passwd."""

import os
import sys

import pytest

from fatbin.toolchain.parts import toolchain_folder
from fatbin.vgpu.launcher import environment
from tests.support.making import SAXPY, saxpy
from tests.support.peers import run

#: Every Python that starts with this on its path finds no entry for its user.
NO_ENTRY = """
import pwd
def getpwuid(uid):
    raise KeyError(uid)
pwd.getpwuid = getpwuid
"""


@pytest.fixture
def homeless(here):
    (here / "site").mkdir()
    (here / "site/sitecustomize.py").write_text(NO_ENTRY)
    saxpy("compute_70").save("k.fatbin")
    env = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
    env.update(PYTHONPATH=str(here / "site"), CUDA_HOME="/nonexistent")

    def command(line, **added):
        finished = run(sys.executable, "-m", "fatbin", *line.split(), env={**env, **added}, check=False)
        assert "Traceback" not in finished.stderr
        assert not (here / "~").exists()
        return finished

    return command


@pytest.mark.parametrize(
    "line",
    [
        f"build {SAXPY} --arch sm_70",
        "retarget k.fatbin --gpu v100 -o out",
        "toolchain fetch profiler-12.9",
        "vgpu --gpu v100 -- true",
    ],
)
def test_what_needs_a_download_says_where_it_can_go(line, homeless):
    finished = homeless(line)
    assert (finished.returncode, "set FATBIN_TOOLCHAIN_DIR" in finished.stderr) == (2, True)


@pytest.mark.parametrize("line", ["toolchain list", "toolchain clean", "check k.fatbin --gpu v100", "inspect k.fatbin"])
def test_the_rest_just_work(line, homeless):
    assert homeless(line).returncode == 0


def test_doctor_reports(homeless):
    assert "toolchain" in homeless("doctor", **environment("v100")).stdout


def test_with_a_toolchain_it_does_without_a_cache(homeless):
    tools = toolchain_folder()
    assert homeless(f"build {SAXPY} --arch sm_70", FATBIN_TOOLCHAIN_DIR=tools).returncode == 0
    launch = f"{sys.executable} -m fatbin run saxpy.fatbin saxpy --grid 1 --block 1 1 2 float32:1 float32:1"
    assert "arg4.out.npy" in homeless(f"vgpu --gpu v100 -- {launch}", FATBIN_TOOLCHAIN_DIR=tools).stdout
