"""The GPU kit, made for this Python. tests/world runs all of it, in a bare Python 3.12."""

import sys
import zipfile

import pytest

from tests.support.kit import make_kit, on_virtual_gpu
from tests.support.making import ROOT
from tests.support.peers import run

pytestmark = pytest.mark.xdist_group("kit")
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
#: Nobody knows what this driver does with a solid group.
UNTRIED = "h200@620"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    return make_kit(tmp_path_factory.mktemp("kit"), "--python", PYTHON, "--no-programs")


def test_it_holds_every_gpu_test_and_what_the_machine_lacks(kit):
    with zipfile.ZipFile(kit) as archive:
        names = set(archive.namelist())
    assert {f"tests/hardware/{path.name}" for path in ROOT.glob("tests/hardware/*.*")} <= names
    assert {f"site/{name}/" for name in ("lz4", "zstandard", "elftools", "platformdirs")} <= names
    assert "site/numpy/" not in names
    assert kit.stat().st_size < 50e6


def test_the_report_does_not_count_what_is_only_observed(kit, here):
    said = on_virtual_gpu(sys.executable, kit, "-k", "test_a_group or test_zlib", gpu=UNTRIED).stdout
    assert "on a VIRTUAL H200 (9.0), driver 620 (CUDA 13.5)\n1 passed, 0 failed, 1 not checked\n" in said
    assert said.endswith("Observed, and not counted:\n  a group gives 209\nPASSED\n")
    assert list(here.iterdir()) == []


@pytest.mark.parametrize(
    ("chosen", "faults", "counts"),
    [("test_a_group", [], "0 passed, 0 failed"), ("test_zlib", ["cuModuleLoadDataEx=200"], "0 passed, 1 failed")],
)
def test_it_fails_if_a_test_does_or_none_passes(kit, chosen, faults, counts):
    said = on_virtual_gpu(sys.executable, kit, "-k", chosen, gpu=UNTRIED, faults=faults, status=1).stdout
    assert counts in said
    assert said.endswith("FAILED\n")


@pytest.mark.parametrize("fault", ["cuInit=100", "cuDevicePrimaryCtxRetain=2"])
def test_it_fails_with_no_usable_gpu(kit, fault):
    assert "no usable GPU" in on_virtual_gpu(sys.executable, kit, faults=[fault], status=2).stderr


def test_it_names_the_packages_that_the_machine_lacks(kit):
    finished = run(sys.executable, "-IS", kit, check=False)
    assert finished.returncode == 2
    assert "lacks numpy, pytest" in finished.stderr


def test_an_expected_failure_or_a_module_that_skips_is_not_a_pass(here):
    (here / "test_a.py").write_text("import pytest\n@pytest.mark.xfail(reason='known')\ndef test(): assert False")
    (here / "test_b.py").write_text("import pytest\npytest.skip('absent', allow_module_level=True)")
    script = "import pytest, tests.hardware.report as r; pytest.main([], [seen := r.Outcomes()]); print(*seen.lines())"
    said = run(sys.executable, "-c", script, env={"PYTHONPATH": str(ROOT)}).stdout
    assert "0 passed, 0 failed, 2 not checked" in said
