"""Ctrl-C, a killed compiler, a full disk and a closed pipe leave nothing behind."""

import os
import resource
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest

import fatbin
from fatbin.support.cache import Cache
from fatbin.targets.target import Target
from fatbin.toolchain import ptxas
from fatbin.toolchain.process import Runner
from tests.support.making import SAXPY, cli, container, ptx_text, saxpy, toolkit
from tests.support.peers import system_tool

BUILD = ["build", str(SAXPY), "--arch", "sm_70", "--ptx", "none", "-o", "out/result"]


@pytest.fixture(autouse=True)
def private(here, monkeypatch):
    """An output to keep, and a cache and a temporary folder that nobody else uses."""
    saxpy("sm_70", ptx="none").save("expected")
    for name in ("out", "scratch"):
        (here / name).mkdir()
    (here / "out/result").write_text("as it was")
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here / "cache"))
    monkeypatch.setenv("TMPDIR", str(here / "scratch"))


@pytest.fixture
def precompiles(private):
    """The next build is the second with its headers, so it precompiles them, which is slow and writes megabytes."""
    Path("other.cu").write_text(SAXPY.read_text())
    fatbin.build("other.cu", arch="sm_70", ptx="none")


def assert_nothing_is_left():
    assert {file.name: file.read_text() for file in Path("out").iterdir()} == {"result": "as it was"}
    assert [*Path("scratch").iterdir(), *Path("cache").rglob("*.partial")] == []


def assert_the_next_build_is_right():
    cli(*BUILD)
    assert Path("out/result").read_bytes() == Path("expected").read_bytes()


def start(*arguments, **options):
    command = [sys.executable, "-m", "fatbin", *arguments]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options)


def tools_of(process):
    """The live processes that it started, by the command line of each."""
    found = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.getsid(int(folder.name)) == process.pid != int(folder.name):
                found[(folder / "cmdline").read_text()] = int(folder.name)
    found.pop("", None)  # One that has exited has no command line.
    return found


def wait_for_a_compiler(process):
    while not (compilers := [pid for line, pid in tools_of(process).items() if "-emit-pch" in line]):
        assert process.poll() is None
        time.sleep(0.005)
    return compilers[0]


@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interrupted_build(send, stop, precompiles):
    process = start(*BUILD)
    os.kill(wait_for_a_compiler(process), signal.SIGSTOP)  # So that it cannot just finish by itself.
    send(process.pid, stop)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 128 + stop)
    assert tools_of(process) == {}
    assert_nothing_is_left()
    assert_the_next_build_is_right()


def test_a_killed_compiler(precompiles):
    process = start(*BUILD)
    os.kill(wait_for_a_compiler(process), signal.SIGKILL)
    assert "was stopped by a signal (Killed); if memory ran out, lower -j" in process.communicate(timeout=60)[1]
    assert process.returncode == 2
    assert_nothing_is_left()
    assert_the_next_build_is_right()


def test_a_build_that_is_killed_outright_holds_no_lock_and_is_cleared_up_after(precompiles):
    process = start(*BUILD)
    wait_for_a_compiler(process)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate(timeout=60)
    assert Path("out/result").read_text() == "as it was"
    assert list(Path("scratch").iterdir()) != []
    assert_the_next_build_is_right()
    assert [*Path("scratch").iterdir(), *Path("cache").rglob("*.partial")] == []


def room_for(size):
    """As on a full disk, no file can grow past `size`."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize("size", [0, 1 << 20])
def test_a_full_disk_during_a_build(size, precompiles):
    said = cli(*BUILD, status=2, preexec_fn=room_for(size)).stderr
    assert len(said.splitlines()) == 1
    assert_nothing_is_left()
    assert_the_next_build_is_right()


@pytest.mark.parametrize(
    "command",
    [
        "pack in.fatbin -o out/result",
        "prune in.fatbin --gpu v100 -o out/result",
        "prune in.whl --gpu v100 -o out/result",
        "retarget in.fatbin --gpu v100 -o out/result",
        "embed in.fatbin --symbol s -o out/result.o",
        "extract in.fatbin -o out",
    ],
)
def test_a_full_disk_while_writing(command):
    fatbin.Bundle(container("sm_70", "sm_80")).save("in.fatbin")
    with zipfile.ZipFile("in.whl", "w") as wheel:
        wheel.write("in.fatbin")
    said = cli(*command.split(), status=2, preexec_fn=room_for(200)).stderr
    assert said.splitlines()[-1].startswith("error: cannot write out/")
    assert_nothing_is_left()


def test_a_full_temporary_folder_is_not_taken_for_the_stream(here):
    said = cli("pack", "expected", "-o", "-", status=2, preexec_fn=room_for(200)).stderr
    assert said.startswith(f"error: cannot write {here}/scratch/")
    assert_nothing_is_left()


@pytest.mark.parametrize("command", ["inspect expected", "inspect expected --json", "check expected --gpu v100"])
def test_an_output_that_takes_nothing(command):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(*command.split(), stdout=writer)
    os.close(writer)
    assert (process.communicate(timeout=60)[1], process.returncode) == ("", 128 + signal.SIGPIPE)
    with open("/dev/full", "w") as full:
        process = start(*command.split(), stdout=full)
    assert process.communicate(timeout=60)[1] == "error: cannot write the result: No space left on device\n"
    assert process.returncode == 2


def test_a_tool_with_no_room_is_not_taken_for_a_compile_error():
    with pytest.raises(fatbin.ToolchainError, match=r"No space left on device\. Make room there, or set TMPDIR"):
        Runner().run(["sh", "-c", f"{system_tool('clang-19')} -E -xc -dM - >/dev/full"])


@pytest.mark.parametrize("cuda", ["11.8", "12.9"])
def test_half_a_cubin_is_never_cached(cuda):
    """With the signal ignored, a write past the limit fails as it does on a full disk."""
    kit, text, target = toolkit(cuda), ptx_text("sm_70"), Target.parse("sm_70")

    class Cramped(Runner):
        def run(self, command, *, cwd):
            return super().run(["sh", "-c", 'trap "" XFSZ; ulimit -f 1; exec "$@"', "sh", *command], cwd=cwd)

    with pytest.raises(fatbin.ToolchainError, match="ptxas cannot write in"):
        ptxas.assemble(kit, text, target, (), Cramped(), Cache("build"))
    assert fatbin.Bundle(ptxas.assemble(kit, text, target, (), Runner(), Cache("build")).cubin).images[0].kernel_names
