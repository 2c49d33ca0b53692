"""docs/extending.md says that a new GPU takes only rows in tables. This adds some to a copy of the source."""

import json
import os
import shutil
import sys

import pytest

from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.target import Version
from tests.support.c_loader import IMPLEMENTATION, c_loader
from tests.support.making import ROOT, container, image
from tests.support.peers import run

#: A Jetson of a family that exists, and a release whose ISA follows no pattern.
ROWS = {
    "products.csv": "Jetson Odin,12.5",
    "architectures.csv": "125,Blackwell,14.0,,,9.9,yes,",
    "releases.csv": "14.0,9.9,700.10,700.10",
}
ON_THE_VIRTUAL_DRIVER = """
import sys
from fatbin.vgpu.driver.gate import Machine
from fatbin.targets.target import Target
machine = Machine(125, 14000)
print(machine.runs(Target.parse("sm_120")), machine.newest_isa)
"""


@pytest.fixture
def python(here):
    for package in ("fatbin", "dispatch", "tools"):
        shutil.copytree(ROOT / package, here / package)
    for table, row in ROWS.items():
        with open(here / "fatbin/targets/data" / table, "a") as file:
            file.write(f"{row}\n")
    return lambda *arguments: run(sys.executable, *arguments, check=False, env={**os.environ, "PYTHONPATH": str(here)})


def test_rows_are_enough(python, here):
    bundle = container("sm_120", image("compute_120", isa="9.9"))
    (here / "both").write_bytes(bundle)
    (here / "cubin").write_bytes(container("sm_120"))

    results = json.loads(python("-m", "fatbin", "check", "cubin", "--gpu", "odin", "--json").stdout)["results"]
    assert [(result["capability"], result["driver"], result["verdict"]) for result in results] == [
        ("12.5", "700", "unverified")
    ]
    planned = python("-m", "fatbin", "plan", "--gpu", "odin")
    assert (planned.stdout, planned.stderr) == (
        "sm_125,compute_125\n",
        "CUDA 14.0 builds sm_125 for these drivers.\n",
    )
    assert (
        "needs CUDA 14.0 or later"
        in python("-m", "fatbin", "build", ROOT / "fixtures/kernels/saxpy.cu", "--arch", "odin").stderr
    )
    assert python("-c", ON_THE_VIRTUAL_DRIVER).stdout == "False 9.9\n"

    assert python("-m", "tools.c_loader_tables").returncode == 0
    loader = c_loader(IMPLEMENTATION.replace("fatbin_loader.h", f"{here}/dispatch/include/fatbin_loader.h"))
    odin = Gpu("Odin", Version(12, 5), Driver(Version(14, 0), "700"))
    assert (c_loader().select(bundle, odin).target, loader.select(bundle, odin).target) == ("sm_120", "compute_120")
