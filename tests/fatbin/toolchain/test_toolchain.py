import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fatbin
from fatbin.support.progress import Progress
from fatbin.toolchain import fetch
from fatbin.toolchain.parts import parts
from tests.support.making import SAXPY, cli, cli_json, toolkit
from tests.support.peers import cuda_13, system_tool

SMALL = "profiler-12.9"


@pytest.fixture
def empty(here, monkeypatch):
    """A machine with nothing fetched, and no CUDA."""
    monkeypatch.setenv("FATBIN_TOOLCHAIN_DIR", str(here / "tools"))
    monkeypatch.setenv("CUDA_HOME", str(here / "nowhere"))
    return here / "tools"


def folders(tools):
    return sorted(path.name.rpartition("-")[0] for path in tools.glob("*") if path.is_dir())


def tools_of(path):
    return {str(image.target): dict(image.tools) for image in fatbin.Bundle.open(path).images}


def test_offline_says_what_is_missing_and_how_to_get_it(empty):
    said = cli("build", SAXPY, "--arch", "sm_35,sm_120", "--offline", status=2).stderr
    assert "fatbin toolchain fetch clang-23 cuda-11.8 cuda-12.9" in said
    assert folders(empty) == []


def test_fetches_only_what_the_build_needs(empty):
    said = cli("build", SAXPY, "--arch", "sm_35", "--clang", system_tool("clang-19")).stderr
    assert "Fetching cuda-11.8 (22.9 MB)" in said
    assert folders(empty) == ["cuda-11.8"]
    states = {tool["name"]: tool["state"] for tool in cli_json("toolchain", "list")["tools"]}
    assert (states["cuda-11.8"], states["cuda-12.9"]) == ("fetched", "not fetched")
    cli("toolchain", "clean")
    assert folders(empty) == []


def test_installed_tools_come_before_a_download(here, monkeypatch):
    system_tool("clang-19")
    monkeypatch.setenv("CUDA_HOME", toolkit("12.9").root)
    monkeypatch.setenv("FATBIN_TOOLCHAIN_DIR", str(here / "tools"))
    cli("build", SAXPY, "--arch", "sm_80", "--offline")
    used = tools_of("saxpy.fatbin")["sm_80"]
    assert used["clang"].startswith("19.")
    assert used["ptxas"] == "12.9.86"


def test_an_older_clang_is_passed_over_if_the_pinned_one_can_be_fetched(empty, monkeypatch):
    system_tool("clang-19")
    monkeypatch.setenv("FATBIN_CONDA_CHANNEL", str(empty))  # So that the download fails at once.
    assert "Fetching clang-23" in cli("build", SAXPY, "--arch", "sm_80", status=2).stderr


def test_a_ptxas_that_crashes_gives_way_to_a_newer_one(here, monkeypatch):
    broken = here / "cuda"
    shutil.copytree(toolkit("11.8").root, broken, copy_function=os.symlink)
    (broken / "bin/ptxas").unlink()
    (broken / "bin/ptxas").write_text(
        f'#!/bin/sh\ncase "$*" in *input.ptx*) kill -SEGV $$;; esac\nexec {toolkit("11.8").ptxas} "$@"\n'
    )
    (broken / "bin/ptxas").chmod(0o755)
    monkeypatch.setenv("FATBIN_CUDA_PATH", f"{broken}:{toolkit('12.9').root}")
    cli("build", SAXPY, "--arch", "sm_80")
    assert tools_of("saxpy.fatbin")["sm_80"]["ptxas"] == "12.9.86"
    assert "ptxas was stopped by a signal" in cli("build", SAXPY, "--arch", "sm_35", status=2).stderr


def test_a_named_toolkit_comes_first_for_the_targets_that_it_builds(here):
    cli("build", SAXPY, "--arch", "sm_70,sm_80", env={"FATBIN_CUDA_PATH": str(cuda_13("nvcc").parents[1])})
    used = tools_of("saxpy.fatbin")
    assert (used["sm_70"]["ptxas"], used["sm_80"]["ptxas"], used["sm_80"]["headers"]) == (
        "11.8.89",
        "13.0.88",
        "13.0.88",
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--clang", "/bin/true"], "is not clang"),
        (["--clang", "no-such-clang"], "there is no clang at no-such-clang"),
        (["--clang", "clang-19", "--arch", "sm_120"], "cannot build sm_120"),
        (["--cuda-path", "."], "no bin/ptxas"),
        (["--cuda", "13", "--arch", "sm_70"], "needs CUDA 9.0 to 12.9"),
        (["--cuda", "10.2"], "11.8, 12.9, 13.5"),
    ],
)
def test_unsuitable_tools_are_named(flags, message, here):
    assert message in cli("build", SAXPY, "--arch", "sm_80", *flags, status=2).stderr


def test_a_wrong_hash_installs_nothing(empty):
    part = parts()[SMALL]
    tampered = part._replace(packages=(part.packages[0]._replace(sha256="0" * 64),))
    with pytest.raises(fatbin.ToolchainError, match="pinned SHA-256"):
        fetch.fetch(tampered, Progress())
    assert folders(empty) == []


def test_a_failed_download_says_so(empty, here):
    said = cli("toolchain", "fetch", SMALL, env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(here)}, status=2).stderr
    assert f"cannot fetch {SMALL}" in said
    assert folders(empty) == []


def test_a_full_disk_is_not_blamed_on_the_network(empty):
    def leave_little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8192, 8192))

    for part in (SMALL, "host-headers"):
        said = cli("toolchain", "fetch", part, status=2, preexec_fn=leave_little_room).stderr
        assert f"cannot write {part} to {empty}: File too large" in said
        assert "network" not in said
    assert folders(empty) == []


@pytest.mark.parametrize("source", ["variables", "file"])
def test_pips_rules_for_the_users_own_project_do_not_apply(source, empty, here):
    Path("constraints").write_text("nvidia-cuda-profiler-api-cu12==12.1.105\n")
    env = {"PIP_CONSTRAINT": f"{here}/constraints", "PIP_REQUIRE_HASHES": "1"}
    if source == "file":
        (here / "pip").mkdir()
        (here / "pip/pip.conf").write_text(f"[download]\nconstraint = {here}/constraints\nrequire-hashes = true\n")
        env = {"XDG_CONFIG_DIRS": str(here)}
    cli("toolchain", "fetch", SMALL, env=env)
    assert folders(empty) == [SMALL]


def start_fetch():
    command = [sys.executable, "-m", "fatbin", "toolchain", "fetch", SMALL]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def test_two_fetches_at_once_download_once(empty):
    said = [process.communicate()[1] for process in [start_fetch(), start_fetch()]]
    assert "".join(said).count("Fetching") == 1
    assert Path(parts()[SMALL].folder, "include/cuda_profiler_api.h").is_file()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fetch_leaves_nothing_half_installed(stop, empty):
    process = start_fetch()
    while not list(empty.glob(".*.partial/log")):
        assert process.poll() is None
        time.sleep(0.005)
    os.killpg(process.pid, stop)
    process.communicate()
    assert not parts()[SMALL].fetched
    cli("toolchain", "fetch", SMALL)
    assert folders(empty) == [SMALL]
    assert list(empty.glob(".*.partial")) == []
