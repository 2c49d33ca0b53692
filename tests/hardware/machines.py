"""Where a hardware test runs, and the stored images that it uses."""

from functools import cache

import pytest

import fatbin
from fatbin.formats.device.image import StoredImage
from tests.support.making import FIXTURES, ptx_text

SAXPY, ASSORTED, MARKS = (FIXTURES / f"hardware/{name}.fatbin" for name in ("saxpy", "assorted", "marks"))
IDIOMS, IDIOMS_BY_NVCC = FIXTURES / "hardware/idioms.fatbin", FIXTURES / "hardware/idioms-nvcc.fatbin"


def runs_on(*virtual, env=None):
    """Run the test in a child process: on this machine's GPU, and on each `virtual` one."""

    def decorate(test):
        places = [pytest.param("real", marks=pytest.mark.gpu), *virtual]
        marked = pytest.mark.vgpu(env=env, bundles=[SAXPY, ASSORTED])(test)
        return pytest.mark.parametrize("gpu", places)(marked)

    return decorate


runs_anywhere = runs_on("k40@470", "h200@580")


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
