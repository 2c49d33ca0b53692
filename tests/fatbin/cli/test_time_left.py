"""Long work says how much longer it will take."""

import os
import pty
import re
import select
import sys
import time

import pytest

import fatbin
from fatbin.cli import display
from fatbin.cli.display import Display, TaskState
from tests.support.making import SAXPY, container, image


@pytest.mark.pure
@pytest.mark.parametrize(
    ("done", "now", "words"),
    [
        (25, 10, "about 30 s left"),
        (25, 15, "about 25 s left"),
        (1, 10, "about 16 min left"),
        (0, 10, ""),
        (25, 50, ""),
    ],
)
def test_the_estimate_follows_the_pace_so_far(done, now, words):
    assert TaskState(done, total=100, started=0, updated=10).time_left(now) == words


@pytest.mark.pure
@pytest.mark.parametrize("on_a_terminal", [True, False])
def test_a_terminal_and_a_log_both_show_it(on_a_terminal, monkeypatch):
    reader, writer = pty.openpty() if on_a_terminal else os.pipe()
    monkeypatch.setenv("TERM", "xterm")
    for delay in ("_SECONDS_BEFORE_BARS", "_SECONDS_BETWEEN_LINES"):
        monkeypatch.setattr(display, delay, 0.2)
    with open(writer, "w", buffering=1) as stderr, open(reader, "rb", buffering=0) as screen:
        monkeypatch.setattr(sys, "stderr", stderr)
        with Display() as progress:
            progress.update("Building", 0, 1000)
            time.sleep(0.1)
            progress.update("Building", 10, 1000)
            shown = b""
            while not re.search(rb"1%.*[\r\n]", shown):
                assert select.select([screen], [], [], 30)[0], shown
                shown += screen.read(4096)
    assert re.search(rb"Building.*1%.*about \d+ (s|min) left", shown)


class Shares(fatbin.Progress):
    def __init__(self):
        self.seen = []

    def update(self, task, done, total):
        self.seen.append(done / total)


def test_a_build_of_one_target_reports_each_stage():
    progress = Shares()
    fatbin.build(SAXPY, arch="sm_80", progress=progress)
    assert progress.seen == sorted(progress.seen)
    assert (progress.seen[0], progress.seen[-1]) == (0, 1)
    assert len(set(progress.seen)) > 3


def test_retarget_counts_code_and_not_containers(here):
    small, large = image("compute_70", "small"), image("compute_70", "large", body="bar.sync 0;\n" * 200)
    (here / "two.fatbin").write_bytes(container(small) + container(large))
    progress = Shares()
    fatbin.retarget("two.fatbin", "out.fatbin", "a100", jobs=1, progress=progress)
    nothing, one, both = progress.seen
    assert (nothing, both) == (0, 1)
    assert abs(one - 0.5) > 0.4
