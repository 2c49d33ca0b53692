"""Where an output may go: to standard output, a pipe or a device, but never over an input."""

import os
import pty
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fatbin
from fatbin.vgpu.launcher import environment
from tests.support.making import SAXPY, cli, saxpy
from tests.support.peers import run

ONE_FILE = [
    f"build {SAXPY} --arch sm_70",
    "pack k.fatbin",
    "prune k.fatbin --gpu v100",
    "retarget k.fatbin --gpu t4",
]
FLEET = "Tesla V100, 7.0, 470.256.02\n"


@pytest.fixture(autouse=True)
def bundle(here):
    saxpy("sm_35,sm_70").save("k.fatbin")


def as_a_file(command):
    said = cli(*command.split(), "-o", "plain").stdout
    content = Path("plain").read_bytes()
    os.unlink("plain")
    return content, said


@pytest.mark.parametrize("command", ONE_FILE)
def test_a_dash_is_standard_output_and_the_report_moves_aside(command):
    content, said = as_a_file(command)
    finished = run(sys.executable, "-m", "fatbin", *command.split(), "-o", "-", text=False)
    assert finished.stdout == content
    assert said.replace("plain", "/dev/stdout") in finished.stderr.decode()
    assert os.listdir() == ["k.fatbin"]


def test_a_dash_is_refused_on_a_terminal():
    controller, terminal = pty.openpty()
    command = [sys.executable, "-m", "fatbin", "pack", "k.fatbin", "-o", "-"]
    finished = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, text=True)
    for descriptor in (controller, terminal):
        os.close(descriptor)
    assert (finished.returncode, "is a terminal" in finished.stderr) == (2, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("extract k.fatbin -o -", "cannot go to standard output"),
        ("embed k.fatbin --symbol s -o -", "cannot go to standard output"),
        ("run k.fatbin saxpy --grid 1 --block 1 -o -", "cannot go to standard output"),
        ("vgpu --gpu v100 --trace - -- true", "cannot go to standard output"),
        (f"build {SAXPY} --arch sm_70 --depfile -", "cannot go to standard output"),
        (f"build {SAXPY} --arch sm_70 -o - --depfile d", "give the bundle an output file"),
        ("prune k.fatbin --gpu v100 -o - --json", "cannot share standard output"),
        ("vgpu --gpu v100 --bundle k.fatbin --trace k.fatbin -- true", "is also an input"),
    ],
)
def test_what_cannot_go_there_is_refused(command, message):
    assert message in cli(*command.split(), status=2).stderr
    assert os.listdir() == ["k.fatbin"]


@pytest.mark.parametrize("command", ONE_FILE)
def test_a_pipe_is_written_to_and_stays_a_pipe(command):
    content, _ = as_a_file(command)
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(run, "timeout", 60, "cat", "pipe", text=False)
        cli(*command.split(), "-o", "pipe")
    assert received.result().stdout == content
    assert stat.S_ISFIFO(os.stat("pipe").st_mode)


@pytest.mark.parametrize("rewrite", [fatbin.prune, fatbin.retarget])
def test_a_device_stays_a_device(rewrite):
    """A terminal of our own, so that a fault here harms no device that others use."""
    controller, terminal = pty.openpty()
    device = os.ttyname(terminal)
    with ThreadPoolExecutor() as pool:
        received = pool.submit(os.read, controller, 4)
        try:
            rewrite("k.fatbin", device, "v100")
            assert stat.S_ISCHR(os.stat(device).st_mode)
        finally:
            os.close(terminal)
    assert received.result() == Path("k.fatbin").read_bytes()[:4]
    os.close(controller)


@pytest.mark.parametrize("command", ["prune", "retarget"])
@pytest.mark.parametrize(
    ("fleet", "output"), [("nodes.csv", "nodes.csv"), ("nodes.csv", "link"), ("site/k.fatbin", "site")]
)
def test_the_fleet_file_is_never_overwritten(command, fleet, output):
    os.mkdir("site")
    os.symlink("nodes.csv", "link")
    Path(fleet).write_text(FLEET)
    assert "is also an input" in cli(command, "k.fatbin", "--fleet", fleet, "-o", output, status=2).stderr
    assert Path(fleet).read_text() == FLEET


def test_run_saves_in_the_current_folder_and_never_over_an_input():
    os.mkdir("data")
    np.save("data/y.npy", np.ones(4, "f4"))
    env = environment("v100")
    launch = ["run", "k.fatbin", "saxpy", "--grid", "1", "--block", "4", "4", "2"]
    assert cli(*launch, "data/y.npy", "data/y.npy", env=env).stdout == "y.out.npy\n"
    assert "is also an input" in cli(*launch, "y.out.npy", "data/y.npy", env=env, status=2).stderr
    assert np.load("y.out.npy").tolist() == [3] * 4


def test_a_reader_that_has_gone_ends_it_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "fatbin", "pack", "k.fatbin", "-o", "-"]
    finished = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (finished.returncode, finished.stderr) == (141, "")
