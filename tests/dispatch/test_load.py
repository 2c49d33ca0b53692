import ctypes

import pytest

import dispatch
import fatbin
from dispatch.driver.session import session
from fatbin.formats import codecs
from tests.support.making import NO_PTXAS, container, image, relabelled, saxpy

on_each_driver = pytest.mark.parametrize("gpu", ["v100@470", "v100@535", "v100@580"])


@pytest.fixture(scope="module")
def bundle():
    return saxpy()


@pytest.mark.vgpu
@pytest.mark.parametrize(
    ("gpu", "target", "binding"),
    [
        ("k40@440", "compute_35", "ctypes"),
        ("v100@440", "compute_35", "ctypes"),
        ("k40@470", "sm_35", "ctypes"),
        ("v100@520", "sm_70", "ctypes"),
        ("v100@525", "sm_70", "cuda-python"),
        ("p100", "compute_35", "cuda-python"),
        ("rtx3060", "sm_80", "cuda-python"),
        ("h100", "compute_80", "cuda-python"),
        ("rtx5090", "compute_80", "cuda-python"),
    ],
)
def test_one_bundle_loads_everywhere(gpu, target, binding, bundle):
    assert str(dispatch.load(bundle).image.target) == target
    assert session().binding.name == binding


@pytest.mark.vgpu
@on_each_driver
def test_takes_a_path_bytes_or_a_bare_image(gpu, bundle, tmp_path):
    bundle.save(tmp_path / "b.fatbin")
    for source in (tmp_path / "b.fatbin", str(tmp_path / "b.fatbin"), bytes(bundle), bundle.images[1].read()):
        assert str(dispatch.load(source).image.target) == "sm_70"
    assert str(dispatch.load(bundle.images[3].read()).image.target) == "compute_35"


@pytest.mark.vgpu
@on_each_driver
@pytest.mark.parametrize("compress", ["zstd", "solid"])
def test_unpacks_what_the_driver_cannot(gpu, compress):
    data = container("sm_35", "sm_70", "sm_72", "compute_35", compress=compress, manifest=True)
    assert str(dispatch.load(data).image.target) == "sm_70"


@pytest.mark.vgpu
@on_each_driver
def test_unpacks_the_chosen_image_alone(gpu, bundle, monkeypatch):
    sizes, real = [], codecs.decompress
    monkeypatch.setattr(codecs, "decompress", lambda *arguments: sizes.append(arguments[2]) or real(*arguments))
    chosen = dispatch.load(bytes(bundle)).image
    assert sizes == [chosen.size]


@pytest.mark.vgpu
@on_each_driver
def test_goes_on_when_an_image_is_refused(gpu, caplog):
    broken = image("compute_70", body="nonsense;")
    module = dispatch.load(container(relabelled(image("sm_60"), "sm_70"), broken, "compute_35"))
    assert str(module.image.target) == "compute_35"
    assert "sm_70 is mislabelled" in caplog.text
    assert "compute_70 was refused by the driver (CUDA_ERROR_INVALID_PTX, 218)" in caplog.text
    with pytest.raises(dispatch.NoImageError, match="nonsense") as caught:
        dispatch.load(container(broken))
    assert caught.value.code == 218


@pytest.fixture
def kepler_and_new_ptx():
    return container("sm_35", image("compute_70", isa="7.8"))


@pytest.mark.vgpu("v100@470", env=NO_PTXAS)
def test_the_error_names_each_reason_and_the_fix(kepler_and_new_ptx):
    with pytest.raises(dispatch.NoImageError) as caught:
        dispatch.load(fatbin.Bundle(kepler_and_new_ptx, "saxpy.fatbin"))
    assert str(caught.value) == (
        "saxpy.fatbin has no image for device 0, Tesla V100 (7.0), on driver 470 (CUDA 11.4)\n"
        "  sm_35        is for 3.5 to 3.7\n"
        "  compute_70   is PTX ISA 7.8; this driver stops at 7.4\n"
        "Rebuild with --arch sm_35,sm_70, or update the driver to 520."
    )


@pytest.mark.vgpu("k40@440")
def test_binds_the_symbols_that_cuda_10_has(bundle):
    assert not hasattr(ctypes.CDLL("libcuda.so.1"), "cuDevicePrimaryCtxRelease_v2")
    dispatch.load(bundle)
    assert session().function("cuDevicePrimaryCtxRelease")(0) == (0,)
