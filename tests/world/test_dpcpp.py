"""SYCL programs from Intel's DPC++. It has no adapter for CUDA here, so the example plugin takes their images."""

from pathlib import Path

import pytest

import fatbin
from tests.support.making import ROOT, cli, cli_json, toolkit
from tests.support.peers import conda_environment, run
from tests.support.rewritten import stripped
from tests.support.sycl import images_that_run, nvidias_tools

GPUS = "k40@470,v100@470,a100"
NATIVE = ["sm_35", "sm_70", "sm_80"]


@pytest.fixture(scope="module")
def dpcpp():
    return conda_environment("dpcpp_impl_linux-64=2025.3.2")


@pytest.fixture
def build(dpcpp, here):
    def icpx(cuda, *flags):
        sycl = ["-fsycl", "-fsycl-targets=nvptx64-nvidia-cuda", f"--cuda-path={cuda}", f"-Wl,-rpath,{dpcpp}/lib"]
        source = ROOT / "examples/plugin/saxpy_sycl.cpp"
        return run(dpcpp / "bin/icpx", "--gcc-toolchain=/usr", "--sysroot=/", *sycl, *flags, source, "-o", "app")

    return icpx


def ordinary_cuda(version):
    """A toolkit with NVIDIA's own tools."""
    Path("cuda/bin").mkdir(parents=True)
    for name in ("include", "nvvm", "lib64", "bin/ptxas"):
        Path("cuda", name).symlink_to(Path(toolkit(version).root, name))
    Path("cuda/bin/fatbinary").symlink_to(nvidias_tools()[1])
    return Path("cuda").absolute()


def verdicts(program):
    return [result.verdict for result in fatbin.check(program, GPUS)]


@pytest.mark.parametrize("flags", [[], ["-Xsycl-target-backend", "--cuda-gpu-arch=sm_35"]])
def test_a_build_through_the_folder(flags, build, sdk_folder):
    said = build(sdk_folder, *flags).stderr
    assert ("sm_35 is assembled from compute_50" in said) == (not flags)
    assert verdicts("app") == ["native"] * 3
    assert images_that_run(GPUS, "app") == NATIVE


@pytest.mark.parametrize(
    ("cuda", "flags"),
    [
        ("11.8", []),
        ("12.9", ["-fPIE", "-pie", "-fsycl-device-code-split=per_kernel"]),
        ("11.8", ["--offload-new-driver"]),
    ],
)
def test_an_ordinary_build_is_mended(cuda, flags, build, dpcpp):
    build(ordinary_cuda(cuda), *flags)
    assert verdicts("app") == ["fails", "fails", "jit"]
    cli("retarget", "app", "--gpu", f"{GPUS}@470", "--lower-target", "-o", "mended")
    assert verdicts("mended") == ["native"] * 3
    assert images_that_run(GPUS, stripped("mended")) == NATIVE
    run(dpcpp / "bin/compiler/clang-offload-extract", "mended")
    assert verdicts("target.bin.0") == ["native"] * 3

    result = fatbin.prune("mended", "small", "v100@470")
    assert result.size_after < result.size_before
    assert images_that_run("v100@470", "small", ptx_from="mended") == ["sm_70"]


def test_its_kernels_are_named_and_compressed_images_are_read(build):
    build(ordinary_cuda("11.8"), "--offload-compress")
    (found,) = cli_json("inspect", "app", "--kernels")["containers"]
    assert {kernel["demangled"] for kernel in found["images"][0]["kernels"]} == {"saxpy", "saxpy [with offset]"}
    assert verdicts("app") == ["fails", "fails", "jit"]
