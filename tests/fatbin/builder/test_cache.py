"""The edit-build loop: what is rebuilt, what is not, and that the bytes never depend on it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fatbin
from fatbin.support.cache import Cache, make_key
from fatbin.toolchain.process import Runner
from tests.support.making import cli, targets
from tests.support.peers import run, system_tool

KERNEL = """#include "value.h"
#define NAME(n) JOIN(n)
#define JOIN(n) k##n
extern "C" __global__ void NAME(VALUE)(int *x) { assert(x); }
"""


@pytest.fixture
def project(here):
    for folder in ("first", "second"):
        (here / folder).mkdir()
    (here / "second/value.h").write_text("#define VALUE 1\n")
    (here / "k.cu").write_text(KERNEL)
    return here


def build(arch="sm_80", *flags, **options):
    """The kernel's name, and the commands that were run."""
    said = cli(
        "build", "k.cu", "-Ifirst", "-Isecond", "--arch", arch, "-v", *flags, env={"TMPDIR": os.getcwd()}, **options
    ).stderr
    (name,) = fatbin.Bundle.open("k.fatbin").images[0].kernel_names
    return name, said.splitlines()


def test_nothing_runs_twice(project):
    build("sm_70,sm_80")
    assert build("sm_70,sm_80")[1] == []
    added = build("sm_70,sm_80,sm_86")[1]
    # __CUDA_ARCH_LIST__ has changed for the other two, but their IR has not.
    assert all("sm_86" in line or "-xcuda" in line for line in added)
    assert sum("k.cu" in line and "-emit-llvm" in line for line in added) == 2
    (project / "second/value.h").touch()
    assert build("sm_70,sm_80")[1] == []
    (project / "k.cu").write_text(KERNEL + "// Only a comment.\n")
    assert {"-xcuda" in line for line in build("sm_70,sm_80")[1]} == {True}


def test_a_changed_or_newly_shadowing_header_rebuilds(project):
    assert build()[0] == "k1"
    before = (project / "second/value.h").stat()
    (project / "second/value.h").write_text("#define VALUE 2\n")
    os.utime(project / "second/value.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert build()[0] == "k2"
    (project / "first/value.h").write_text(
        '#if __has_include("more.h")\n#define VALUE 4\n#else\n#define VALUE 3\n#endif\n'
    )
    assert build()[0] == "k3"
    (project / "second/more.h").touch()
    assert build()[0] == "k4"
    (project / "value.h").write_text("#define VALUE 5\n")
    assert build()[0] == "k5"
    (project / "value.h").unlink()
    assert build()[0] == "k4"


def test_shadowing_a_precompiled_header_rebuilds(project):
    (project / "k.cu").write_text("#include <cuda_fp16.h>\n#ifdef OURS\n#error ours\n#endif\n" + KERNEL)
    build()
    with open("k.cu", "a") as source:
        source.write("\n")
    assert any("-include-pch" in line for line in build()[1])
    (project / "first/cuda_fp16.h").write_text("#define OURS\n")
    assert "ours" in cli("build", "k.cu", "-Ifirst", "-Isecond", "--arch", "sm_80", status=1).stderr


def test_verbose_commands_can_be_pasted(project):
    commands = build()[1]
    assert any("k.cu" in line for line in commands)
    for line in commands:
        run("sh", "-c", line)


def test_the_bytes_do_not_depend_on_folder_cache_or_jobs(project, tmp_path_factory):
    def bytes_of(folder, *flags, cache):
        source = [folder / "k.cu", "-I", folder / "second"] if flags else ["k.cu", "-Isecond"]
        cli(
            "build",
            *source,
            "--arch",
            "sm_35,sm_80",
            "--lineinfo",
            *flags,
            "-o",
            project / "out",
            env={"FATBIN_CACHE_DIR": str(cache)},
        )
        return (project / "out").read_bytes()

    elsewhere, cache = tmp_path_factory.mktemp("elsewhere") / "copy", project / "cache"
    shutil.copytree(project, elsewhere)
    cold = bytes_of(project, cache=cache)
    assert bytes_of(project, cache=cache) == cold
    assert bytes_of(elsewhere, "-j1", cache="/dev/null/unwritable") == cold
    for entry in (cache / "build").iterdir():
        data = bytearray(entry.read_bytes() or b"x")
        data[len(data) // 2] ^= 1
        entry.write_bytes(data)
    assert bytes_of(project, cache=cache) == cold


def test_parallel_builds_share_a_small_cache(project, monkeypatch):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(project / "cache"))
    monkeypatch.setenv("FATBIN_CACHE_SIZE", "1M")
    command = [sys.executable, "-m", "fatbin", "build", "k.cu", "-Isecond", "--arch", "sm_70,sm_80", "-q", "-o"]
    assert [process.wait() for process in [subprocess.Popen([*command, f"{n}.out"]) for n in range(3)]] == [0, 0, 0]
    assert len({path.read_bytes() for path in project.glob("*.out")}) == 1
    assert Cache("build").size() <= 1 << 20


def test_a_build_outlives_the_trimming_of_its_precompiled_header(project, monkeypatch):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(project / "cache"))
    real, trimmed = Runner.run, []

    def trim_first(runner, command, **options):
        if "-include-pch" in command:
            for file in project.glob("cache/build/*.file"):
                trimmed.append(file.rename(project / file.name))
        return real(runner, command, **options)

    (project / "new.cu").write_text("")
    fatbin.build("new.cu", arch="sm_70")
    monkeypatch.setattr(Runner, "run", trim_first)
    for edit in range(2):  # With a header that it has just made, and with one from the cache.
        (project / "new.cu").write_text(f"__global__ void k{edit}() {{}}")
        assert fatbin.build("new.cu", arch="sm_70").images[0].kernel_names == {f"_Z2k{edit}v"}
        (header,) = trimmed
        trimmed.pop().rename(project / "cache/build" / header.name)


def test_the_least_recently_used_entries_go_first(here, monkeypatch):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here))
    monkeypatch.setenv("FATBIN_CACHE_SIZE", "10K")
    cache, keys = Cache("build"), [make_key(number) for number in range(4)]
    for age, key in enumerate(keys):
        cache.put(key, bytes(3000))
        os.utime(Path(cache.folder, key), (age, age))
    cache.get(keys[0])
    cache.trim()
    assert [cache.get(key) is not None for key in keys] == [True, False, False, True]


def test_cmake_and_ninja(project):
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(demo NONE)\nfind_package(fatbin REQUIRED)\n"
        "fatbin_add_bundle(kernels SOURCES k.cu INCLUDE_DIRECTORIES second DEFINITIONS UNUSED=1 OPTIONS "
        "--compress zstd)\n"
    )
    architectures = "-DCMAKE_CUDA_ARCHITECTURES=35-real;70;80-virtual"
    run(system_tool("cmake"), "-GNinja", "-Bout", architectures, f"-DCMAKE_PREFIX_PATH={sys.prefix}")
    run("ninja", "-Cout")
    assert targets(fatbin.Bundle.open("out/kernels.fatbin")) == ["sm_35", "sm_70", "compute_70", "compute_80"]
    assert "no work to do" in run("ninja", "-Cout").stdout
    (project / "second/value.h").write_text("#define VALUE 2\n")
    run("ninja", "-Cout")
    assert fatbin.Bundle.open("out/kernels.fatbin").images[0].kernel_names == {"k2"}
