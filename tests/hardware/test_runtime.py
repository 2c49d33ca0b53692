"""Pruned and retargeted programs under NVIDIA's runtime library. Under `fatbin vgpu`, ours takes its place.

With no GPU, the same programs are made, and run as far as their first allocation.
"""

import os
import sys
from pathlib import Path

import pytest

import dispatch
import fatbin
from fatbin.formats.bundle import open_bundle
from fatbin.formats.device.packing import write_entry
from fatbin.rewrite.job import Proposal, RewriteJob
from fatbin.rewrite.rebuild import PackedEntry, rebuild
from fatbin.rewrite.rewriter import rewrite_file
from fatbin.targets.driver_version import ZSTD_SINCE
from fatbin.targets.gpu import parse_gpu
from fatbin.targets.ranking import best, rank
from fatbin.toolchain.process import Runner
from tests.hardware.machines import SAXPY
from tests.support.making import container
from tests.support.peers import cuda_13, run, system_tool
from tests.support.virtual import in_child

IMAGES = open_bundle(SAXPY).images


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.gpu), "none"])
def machine(request):
    """The GPU to rewrite for, the runtime library, and how the program's output starts."""
    if request.param == "none":
        return parse_gpu("h100@580"), cuda_13("nvcc").parents[1] / "lib/libcudart.so.13", "no device"
    gpu = in_child(lambda: dispatch.devices()[0].gpu, gpus="real")
    roots = [*sys.path, os.environ.get("CUDA_HOME", "/usr/local/cuda"), sys.prefix]
    majors = range(gpu.driver.cuda.major, 10, -1)
    patterns = [f"{folder}/libcudart.so.{major}" for major in majors for folder in ("nvidia/*/lib", "lib64", "lib")]
    runtime = next((path for pattern in patterns for root in roots for path in Path(root).glob(pattern)), None)
    if not runtime:
        pytest.skip("no libcudart that suits the driver; set CUDA_HOME, or install PyTorch")
    return gpu, runtime, "42\n"


def link(images, runtime):
    Path("bundle").write_bytes(container(*images))
    source = Path(__file__).with_name("runtime_program.c")
    run(system_tool("cc"), source, runtime, f"-Wl,-rpath,{runtime.parent}", "-o", "program")


def assert_runs_natively(result, expected):
    assert [change.after.verdict for change in result.changes] == ["native"]
    env = {**os.environ, "CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"}
    if expected == "no device":
        env["CUDA_VISIBLE_DEVICES"] = ""
    run("strip", result.output, "-o", "stripped")
    for program in (result.output, "stripped"):
        assert run(f"./{program}", env=env).stdout.startswith(expected)


def stored_cubin(gpu):
    if (image := best(rank(IMAGES, gpu)).image).kind != "cubin":
        pytest.skip(f"{SAXPY.name} has no cubin for {gpu}")
    return image


@pytest.mark.parametrize("compress", ["keep", "zstd"])
def test_a_pruned_program(machine, compress, here):
    gpu, runtime, expected = machine
    if compress == "zstd" and gpu.driver.cuda < ZSTD_SINCE:
        pytest.skip(f"{gpu.driver} cannot read zstd")
    stored_cubin(gpu)
    link(IMAGES, runtime)
    result = fatbin.prune("program", "pruned", [gpu], compress=compress)
    assert result.size_after < result.size_before
    assert_runs_natively(result, expected)


def test_a_retargeted_program(machine, here):
    gpu, runtime, expected = machine
    link([image for image in IMAGES if image.kind == "ptx"], runtime)
    try:
        result = fatbin.retarget("program", "retargeted", [gpu], offline=True)
    except fatbin.ToolchainError as error:
        if expected == "no device":
            raise
        pytest.skip(str(error))
    assert_runs_natively(result, expected)


class AddingStoredCubin:
    """`retarget`, with the assembling done beforehand."""

    def __init__(self, cubin):
        self._added = [PackedEntry.split(write_entry(cubin, "lz4"), [cubin])]

    def prepare(self, binary):
        pass

    def propose(self, binary, growable):
        return Proposal({found: rebuild(found, found.images, self._added) for found in growable}, left=(), stayed={})

    def satisfied(self, changes):
        return True


def test_a_program_retargeted_with_no_ptxas(machine, here):
    gpu, runtime, expected = machine
    link([image for image in IMAGES if image.kind == "ptx"], runtime)
    job = RewriteJob("retarget", {}, [gpu], lambda progress: AddingStoredCubin(stored_cubin(gpu)), Runner())
    assert_runs_natively(rewrite_file("program", "retargeted", job), expected)
