"""Programs from `fatbin nvcc` under NVIDIA's runtime. Under `fatbin vgpu`, ours takes the place of a shared one."""

import os
from pathlib import Path

import pytest

import dispatch
import fatbin
from tests.hardware.machines import is_virtual
from tests.hardware.programs import IN_KIT, WHOLE_PROGRAMS, build
from tests.support.peers import run
from tests.support.programs import run_on
from tests.support.virtual import in_child


@pytest.mark.gpu
@pytest.mark.parametrize("name", WHOLE_PROGRAMS)
def test_a_whole_program(name):
    program, path = WHOLE_PROGRAMS[name], IN_KIT / name
    if not path.exists():
        pytest.skip("only a GPU kit with programs has this")
    gpu = in_child(lambda: dispatch.devices()[0].gpu, gpus="real")
    needs_driver = 13 if name == "newer-cubins-11" else program.runtime
    if gpu.capability < program.oldest or gpu.driver.cuda.major < needs_driver:
        pytest.skip(f"{name} needs a newer GPU or driver")
    if is_virtual() and program.runtime > 11:
        pytest.skip("the virtual GPU cannot run a static runtime")
    path.chmod(0o755)
    # Where it has a cubin for this GPU, the JIT must not stand in for one that the runtime has passed over.
    is_native = fatbin.check(path, [gpu])[0].verdict == "native"
    env = {**os.environ, "CUDA_DISABLE_PTX_JIT": str(int(is_native)), "CUDA_CACHE_DISABLE": "1"}
    assert run(path, env=env).stdout.split() == program.output


def test_the_program_with_newer_cubins_has_them_and_its_runtime_beside_it(here):
    build("newer-cubins-11", here)
    (found,) = fatbin.inspect("newer-cubins-11")[0].containers
    assert {image.toolkit.major for image in found.images if image.kind == "cubin"} == {13}
    assert Path("libcudart.so.11.0").exists()
    assert run_on("h100", "./newer-cubins-11").stdout == "42\n"
