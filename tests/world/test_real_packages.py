"""`check` on public packages, against what each says that it runs on. These download 5 GB, and need 7 on disk."""

import os

import pytest

import fatbin
from tests.support import peers
from tests.support.making import cli, cli_json
from tests.support.real_packages import TEN_GPUS, pytorch


def passes(item):
    return item["verdict"] in ("native", "jit")


def test_pytorch_passes_where_it_runs():
    report = cli_json("check", pytorch(), "--gpu", "a100@580,h100@580,b200@580")
    assert {"torch", "nvidia-cublas", "nvidia-cudnn-cu13"} <= {package["name"] for package in report["packages"]}
    assert sum(result["variant_kernels"] for result in report["results"]) > 10_000
    assert {"libcudadevrt.a", "libnccl_device.bc"} <= {os.path.basename(item["path"]) for item in report["not_judged"]}
    assert not any(result["path"].endswith(("libcudadevrt.a", ".bc")) for result in report["results"])


def test_pytorch_does_not_pass_on_an_old_driver_or_gpu():
    search = {"PYTHONPATH": str(pytorch())}
    report = cli_json("check", "--package", "torch", "--gpu", "h100@570,v100", env=search, status=1)
    torch = [(item["verdict"], item["needs_driver"]) for item in report["packages"] if item["name"] == "torch"]
    assert torch == [("fails", "580"), ("fails", None)]
    failing = [result for result in report["results"] if result["gpu"] == "H100" and not passes(result)]
    assert all("driver to 580" in result["fix"] for result in failing)


def test_pytorch_on_ten_gpus_fits_one_screen():
    said = cli("check", pytorch(), "--gpu", TEN_GPUS, env={"COLUMNS": "80"}, status=1).stdout
    assert len(said.splitlines()) <= 60


@pytest.mark.parametrize(
    ("file", "flags", "status"),
    [
        ("torch/lib/libtorch_cuda_linalg.so", "--gpu t4", 1),
        ("nvidia/cu13/lib/libcublas.so.13", "--gpu h100@570 --allow *", 1),
        ("nvidia/cu13/lib/libcublas.so.13", "--gpu h100@580 --strict", 1),
        ("nvidia/cu13/lib/libcufft.so.12", "--gpu h100@580", 0),
    ],
)
def test_pytorchs_libraries(file, flags, status):
    cli("check", pytorch() / file, *flags.split(), status=status)


@pytest.mark.parametrize(
    ("spec", "gpu", "expected"),
    [
        ("onnxruntime-gpu==1.32.0", "h100@580", "native"),
        ("onnxruntime-gpu==1.32.0", "b200", "fails"),
        ("warp-lang==1.20.1", "h100@580", "native"),
        ("flashinfer-cubin==0.6.13", "b200", "native"),
        ("faiss-gpu-cu12==1.14.1.post1", "h100", "fails"),
        ("bitsandbytes==0.51.0", "a100", "native"),  # It has libraries for Intel's and AMD's GPUs too.
        ("cupy-cuda12x==14.3.0", "h100@535", "native"),
        ("xgboost==3.2.0", "a100@535", "native"),
        ("jax-cuda12-pjrt==0.12.1", "t4@535", "native"),
        ("ctranslate2==4.9.5", "h100@570", "jit"),
        ("torchvision==0.29.1", "h100@570", "fails"),
    ],
)
def test_wheels(spec, gpu, expected):
    (package,) = cli_json("check", peers.wheel(spec), "--gpu", gpu, status=int(expected == "fails"))["packages"]
    assert (f"{package['name']}=={package['version']}", package["verdict"]) == (spec, expected)


def test_the_cubins_that_lie_outside_containers():
    def loose(path):
        return [found for binary in fatbin.inspect(path) for found in binary.containers if found.format == "loose"]

    assert len(loose(peers.wheel("onnxruntime-gpu==1.32.0"))) >= 114
    assert sum(found.section == ".ldata" for found in loose(pytorch() / "nvidia/cu13/lib/libcublasLt.so.13")) == 387
