"""The folder of `fatbin sdk`, under CMake and ccache. tests/world has PyTorch's build, and benchmarks/ has ggml's."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import peers
from tests.support.making import FIXTURES, SAXPY, cli
from tests.support.packing import write_files
from tests.support.peers import run, system_tool
from tests.support.programs import images_in, our_nvcc, run_on, without_nvcc

pytestmark = pytest.mark.xdist_group("toolkit folder")


@pytest.fixture(autouse=True)
def _no_cuda_install(monkeypatch):
    monkeypatch.setenv("PATH", without_nvcc(os.environ["PATH"]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("sdk") / "cuda"
    cli("sdk", path)
    return path


def test_a_cmake_project_with_a_separable_library(folder, here):
    shutil.copytree(FIXTURES / "cmake_project", "project")
    settings = [f"-DCMAKE_CUDA_COMPILER={folder}/bin/nvcc", "-DCMAKE_CUDA_ARCHITECTURES=35;70;120"]
    said = run(system_tool("cmake"), "-GNinja", "-Sproject", "-Bout", *settings).stdout
    assert f"Found CUDAToolkit: {folder}/include" in said
    run("ninja", "-Cout")
    for gpu, capability in (("k40@470", "3.5"), ("v100", "7.0"), ("rtx5090", "12.0")):
        assert run_on(gpu, "out/areas").stdout == f"{capability}: 201 401 601\n"

    def compiled_after_editing(header, old, new):
        path = Path("project/include", header)
        path.write_text(path.read_text().replace(old, new))
        return sorted(re.findall(r"Building \w+ object \S+/(\w+)\.", run("ninja", "-Cout").stdout))

    assert compiled_after_editing("margin.h", "MARGIN 1", "MARGIN 5") == ["area"]
    assert run_on("v100", "out/areas").stdout == "7.0: 205 405 605\n"
    assert run_on("k40@470", "out/areas").stdout == "3.5: 201 401 601\n"
    assert "no work to do" in run("ninja", "-Cout").stdout


def test_ccache_hits_and_sees_an_edit_to_any_side(folder, here):
    source = """#ifndef __CUDA_ARCH__
#include "host.h"
int answer() { return ANSWER; }
#elif __CUDA_ARCH__ == 800
__device__ int ampere = 1;
#endif
__global__ void k() {}
"""
    write_files(here, {"k.cu": source.encode(), "host.h": b"#define ANSWER 1"})
    env = {
        **os.environ,
        "CCACHE_DIR": str(here / "ccache"),
        "CCACHE_SLOPPINESS": "include_file_mtime,include_file_ctime",
    }

    def compile_object():
        targets = ["-gencode=arch=compute_75,code=sm_75", "-gencode=arch=compute_80,code=sm_80"]
        run(system_tool("ccache"), folder / "bin/nvcc", *targets, "-c", "k.cu", "-o", "k.o", env=env)
        counts = dict(map(str.split, run("ccache", "--print-stats", env=env).stdout.splitlines()))
        return int(counts["cache_miss"]), Path("k.o").read_bytes()

    first = compile_object()
    assert compile_object() == first
    Path("host.h").write_text("#define ANSWER 2")
    second = compile_object()
    Path("k.cu").write_text(source.replace("ampere = 1", "ampere = 2"))
    misses, objects = zip(first, second, compile_object(), strict=True)
    assert misses == (1, 2, 3)
    assert len(set(objects)) == 3


def test_its_version_says_fatbin_first_and_keeps_nvccs_lines(folder):
    first, *rest = run(folder / "bin/nvcc", "--version").stdout.splitlines()
    assert first.startswith("fatbin ")
    assert "nvcc: NVIDIA (R) Cuda compiler driver" in rest
    assert "Cuda compilation tools, release 11.8, V11.8.89" in rest


def test_it_has_what_meson_asks_for(folder, here):
    assert (folder / "targets/x86_64-linux/include/cuda.h").samefile(folder / "include/cuda.h")
    assert (folder / "targets/x86_64-linux/lib/libcudart.so").exists()
    Path("main.cpp").write_text("#include <cuda_runtime.h>\nint main() { return cudaDeviceSynchronize(); }")
    assert "Ship libcudart.so.11.0" in run(folder / "bin/nvcc", "main.cpp", "-cudart", "static").stdout


def test_its_targets_are_added_and_it_can_be_moved(here):
    cli("sdk", "cuda", "--arch", "sm_70")
    Path("cuda").rename("my cuda")
    run("my cuda/bin/nvcc", "-c", "-gencode=arch=compute_80,code=sm_80", SAXPY)
    assert {"sm_70", "sm_80"} <= images_in("saxpy.o")
    finished = run("my cuda/bin/nvcc", "-c", "-arch=sm_35", SAXPY, check=False)
    assert finished.returncode == 2
    assert "which does not support sm_35. Write it again" in " ".join(finished.stderr.split())


def test_writing_it_again_keeps_what_the_user_put_there(here):
    cli("sdk", "cuda", "--cuda", "11.8")
    mine = ["cuda/include/cudnn.h", "cuda/include/thrust/mine.h", "cuda/lib64/stubs/libnvidia-ml.so"]
    write_files(here, dict.fromkeys(mine, b"mine"))
    cli("sdk", "cuda", "--cuda", "13")
    assert [Path(name).read_text() for name in mine] == ["mine"] * 3
    assert os.listdir("cuda/include/thrust") == ["mine.h"]
    assert {path.name for path in Path("cuda/lib64").glob("libcudart.so*")} == {"libcudart.so", "libcudart.so.13"}


def test_a_stored_folder_of_each_format_is_brought_up_to_date(here):
    shutil.copytree(FIXTURES / "formats/sdk-v1", "cuda")
    assert our_nvcc("--sdk", "cuda", "--list-gpu-code").stdout.startswith("sm_35\n")
    cli("sdk", "cuda", "--cuda", "13")
    assert run("cuda/bin/nvcc", "--list-gpu-code").stdout.startswith("sm_75\n")


def test_another_folder_is_never_written_over(here):
    write_files(here, {"cuda/bin/nvcc": b"NVIDIA's"})
    assert "fatbin sdk did not write it" in cli("sdk", "cuda", status=2).stderr
    assert Path("cuda/bin/nvcc").read_bytes() == b"NVIDIA's"


def test_libraries_come_from_nvidias_wheels(here):
    """With a folder and with none. The wheel has no libnvjpeg.so, only a name with a version."""
    site = peers.installed("nvidia-nvjpeg-cu12==12.4.0.76")
    Path("main.cpp").write_text(
        "#include <cstdio>\n#include <cuda.h>\n#include <nvjpeg.h>\n"
        'int main() { int major; nvjpegGetProperty(MAJOR_VERSION, &major); printf("%d %d", major, cuInit(0)); }'
    )
    with_wheel = {"PYTHONPATH": str(site)}
    said = our_nvcc("main.cpp", "--cuda", "12", "-lnvjpeg", "-lcuda", "-o", "direct", env=with_wheel).stdout
    assert "Ship libnvjpeg.so.12" in said
    assert "nvjpeg" in cli("sdk", "cuda", "--cuda", "12", env=with_wheel).stdout
    linking = ["-Lcuda/lib64", "-Lcuda/lib64/stubs", f"-Wl,-rpath,{here}/cuda/lib64", "-lnvjpeg", "-lcuda"]
    run("g++", "main.cpp", "-Icuda/include", *linking, "-o", "by_gxx")
    assert [run_on("a100", program).stdout for program in ("./direct", "./by_gxx")] == ["12 0"] * 2
