"""Where a hardware test runs, and the stored images that it uses."""

import os
import re
from functools import cache
from pathlib import Path

import pytest

import dispatch
import fatbin
from fatbin.formats.device.image import StoredImage
from tests.support.making import FIXTURES, ptx_text

SAXPY, ASSORTED, MARKS = (FIXTURES / f"hardware/{name}.fatbin" for name in ("saxpy", "assorted", "marks"))
LAUNCHES, CLUSTERS = FIXTURES / "hardware/launches.fatbin", FIXTURES / "hardware/clusters.fatbin"
HEAVY_CALLEE = FIXTURES / "hardware/heavy_callee.fatbin"
#: The virtual GPU runs the cubins of these through their PTX.
WITH_CUBINS = [SAXPY, ASSORTED, LAUNCHES, CLUSTERS]
IDIOMS, IDIOMS_BY_NVCC = FIXTURES / "hardware/idioms.fatbin", FIXTURES / "hardware/idioms-nvcc.fatbin"


def runs_on(*virtual, env=None):
    """Run the test in a child process: on this machine's GPU, and on each `virtual` one."""

    def decorate(test):
        places = [pytest.param("real", marks=pytest.mark.gpu), *virtual]
        marked = pytest.mark.vgpu(env=env, bundles=WITH_CUBINS)(test)
        return pytest.mark.parametrize("gpu", places)(marked)

    return decorate


runs_anywhere = runs_on("k40@470", "h200@580")


def is_virtual():
    """The machine's own GPU is virtual too, when the tests run under `fatbin vgpu`."""
    return "FATBIN_VGPU_DEVICES" in os.environ


def kernel_module_version():
    """Such as "580.65.06". None if there is none, or the GPU is not its."""
    file = Path("/proc/driver/nvidia/version")
    if is_virtual() or not file.exists():
        return None
    return re.search(r"\b\d{3}\.[\d.]+", file.read_text())[0]


def need_capability(major):
    if dispatch.devices()[0].gpu.capability.major < major:
        pytest.skip(f"this needs capability {major}.0 or later")


@cache
def marks():
    return fatbin.Bundle.open(MARKS).images


def stored_image(target, name=None, *, cuda="", isa=None, body="ret;"):
    """As `making.image`, with no ptxas."""
    name = name or f"mark_{target}"
    if target.startswith("compute"):
        return StoredImage.from_bytes(ptx_text(target, name, isa, body))
    for item in marks():
        if str(item.target) == target and name in item.kernel_names and str(item.toolkit).startswith(cuda):
            return StoredImage.from_bytes(item.read())
    raise LookupError(f"add {target} to fixtures/remake.py")
