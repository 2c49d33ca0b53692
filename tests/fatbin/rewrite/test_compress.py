"""`prune --compress`."""

import os
from pathlib import Path

import pytest

import fatbin
from tests.support import peers
from tests.support.making import cli, container, image, saxpy
from tests.support.packing import library, unit
from tests.support.peers import cuobjdump
from tests.support.rewritten import stripped, wrapped

pytestmark = pytest.mark.usefixtures("here")


def extracted(path, target):
    """The cubins, as cuobjdump unpacks them."""
    os.mkdir(folder := f"{target}-from-{Path(path).name}")
    cuobjdump("-xelf", "all", Path(path).absolute(), cwd=folder)
    return sorted(file.read_bytes() for file in Path(folder).glob(f"*.{target}.cubin"))


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("was", ["none", "lz4", "zstd", "solid"])
def test_a_bundle_keeps_its_images_and_manifest(was, codec):
    old = saxpy(compress=was)
    old.save("old")
    new = fatbin.Bundle.open(fatbin.prune("old", "new", "v100,a100,h100", compress=codec).output)
    assert fatbin.verify(new) == []
    assert {(image.compression, image.grouped) for image in new.images} == {(codec, False)}
    before = {str(image.target): image.read() for image in old.images}
    after = {str(image.target): image.read() for image in new.images}
    assert after.items() <= before.items()
    assert after.keys() >= {"sm_70", "sm_80", "compute_80"}


def test_nvidias_library_goes_to_zstd_and_back_to_an_old_driver():
    original = peers.library("nvjpeg")
    kept = fatbin.prune(original, None, "a100,b200")
    small = fatbin.prune(original, "zstd.so", "a100,b200", compress="zstd")
    assert small.size_after < kept.size_after - 200_000
    assert not any(fatbin.check("zstd.so", "a100@535"))
    assert fatbin.prune("zstd.so", "lz4.so", "a100@535,b200", compress="lz4")
    assert all(fatbin.check("lz4.so", "a100@535,b200"))
    assert {image.compression for bundle in wrapped(stripped("lz4.so")) for image in bundle.images} == {"lz4"}
    for target in ("sm_80", "sm_100"):
        cubins = [extracted(path, target) for path in (original, "zstd.so", "lz4.so")]
        assert cubins[0] == cubins[1]
        # The container that has no wrapper cannot move with those that grow, and cuobjdump no longer sees it.
        assert (len(cubins[0]), len(cubins[2])) == (11, 10)
        assert set(cubins[2]) <= set(cubins[0])


@pytest.mark.parametrize("gpus", ["h100,a100@535", "k40"])
def test_a_codec_that_a_named_driver_cannot_read_is_refused(gpus):
    saxpy().save("old")
    said = cli("prune", "old", "--gpu", gpus, "--compress", "zstd", "-o", "new", status=2).stderr
    assert "cannot read zstd, which needs driver 550" in said
    assert os.listdir() == ["old"]


def test_a_container_with_no_room_for_lz4_is_named_and_fails_an_old_driver():
    library("k.so", unit("sm_80"), data=[container("sm_80", compress="zstd")])
    assert fatbin.prune("k.so", None, "a100@550", compress="lz4")
    said = cli("prune", "k.so", "--gpu", "a100@535", "--compress", "lz4", "--dry-run", status=1).stderr
    assert "lz4 was not used for 1 container with no room to grow" in said


def test_an_old_driver_is_told_of_lz4_and_a_new_need_of_zstd_is_said():
    saxpy().save("old")
    assert "needs driver 550" in cli("prune", "old", "--gpu", "a100", "--compress", "zstd", "-o", "zstd").stderr
    assert "add --compress lz4" in cli("prune", "zstd", "--gpu", "a100@535", "--dry-run", status=1).stderr


def test_a_driver_that_no_codec_helps_is_blamed_and_the_gpus_own_cubin_stays():
    library("k.so", container(image("sm_80", cuda="13"), "compute_120", compress="zstd"))
    said = cli("prune", "k.so", "--gpu", "a100@535", "--compress", "lz4", "-o", "new.so", status=1).stderr
    assert "assembled by CUDA 13" in said
    assert "driver to 580" in said
    assert all(fatbin.check("new.so", "a100@580"))
