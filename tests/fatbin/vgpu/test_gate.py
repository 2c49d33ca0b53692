"""The virtual driver's own loader against the ranking. tests/hardware holds it to what an H200 did."""

import ctypes
import random

import pytest

from fatbin.formats.device.container import read_container
from fatbin.targets.arch_list import buildable
from fatbin.targets.gpu import parse_gpu, representatives
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import best, fit, rank
from tests.support import raw_driver
from tests.support.making import cli, container, image


@pytest.fixture(scope="module")
def pool():
    images = [image(str(form)) for target in buildable() for form in (target, target.as_ptx)]
    newer = [image(f"sm_{number}", f"new_{number}", cuda="12.9") for number in (50, 60, 70, 80, 90)]
    return [*images, *newer, image("sm_75", "new_75", cuda="13"), image("compute_52", "new_52", isa="8.3")]


def machines():
    for gpu in representatives():
        yield gpu.name
    yield from ("k80@440", "p100@470", "t4@525", "a100@535", "h100@550", "b200@570", "thor@12.9", "8.8")


@pytest.mark.vgpu
@pytest.mark.parametrize("gpu", list(machines()))
def test_agrees_with_the_ranking(gpu, pool):
    cuda, described, generator = raw_driver.start(), parse_gpu(gpu), random.Random(gpu)
    near = [item for item in pool if abs(item.target.number - described.capability.number) <= 12]
    lone = [[item] for item in pool if item.kind == "cubin" or item.target.number > described.capability.number - 4]
    for images in lone + [generator.sample(near, generator.randint(2, min(5, len(near)))) for _ in range(12)]:
        data = container(*images, compress=generator.choice(["lz4", "lz4", "zstd", "none"]))
        judgements = list(rank(read_container(data).images, described, "driver"))
        chosen = best(judgements)
        outcome = raw_driver.taken(cuda, data, [name for item in images for name in item.kernel_names])
        if chosen and chosen.standing is Standing.LOADS:
            assert {outcome} == chosen.image.kernel_names, images
        elif any(fit(item.target, described.capability) is Standing.UNVERIFIED for item in images):
            assert isinstance(outcome, int), images  # The virtual driver refuses what NVIDIA does not promise.
        else:
            assert outcome == judgements[0].error, images


@pytest.mark.vgpu
@pytest.mark.parametrize(("gpu", "version"), [("k40@440", 10020), ("k40@470", 11040), ("t4@535", 12020)])
def test_exports_only_what_that_driver_had(gpu, version):
    cuda, reported = raw_driver.start(), ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(reported))
    assert reported.value == version
    first = {"cuDevicePrimaryCtxRelease_v2": 11000, "cuGetProcAddress": 11030, "cuGetProcAddress_v2": 12000}
    for symbol, since in {**first, "cuCtxGetDevice_v2": 13000}.items():
        assert hasattr(cuda, symbol) == (version >= since)


@pytest.mark.parametrize(
    ("gpus", "message"),
    [("k40@535", "has dropped K40"), ("k40,h100", "No driver supports all"), ("t4@470,a100@535", "a machine has one")],
)
def test_a_machine_that_cannot_exist_is_refused(gpus, message):
    assert message in cli("vgpu", "--gpu", gpus, "--", "true", status=2).stderr


def test_the_exit_status_is_the_commands():
    cli("vgpu", "--gpu", "t4", "--", "sh", "-c", "exit 7", status=7)
