"""The suite itself, on machines and in shells that are less than ideal."""

import os
import signal
import sys

import pytest

from tests.support.making import ROOT
from tests.support.peers import require_sanitizers, run, system_tool


def pytest_in_child(*arguments, **options):
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    env.update(options.pop("env", {}))
    return run(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", *arguments, cwd=ROOT, env=env, **options)


def test_a_clang_with_no_sanitizers_is_a_skip_but_not_in_ci(here, monkeypatch):
    clang = here / "clang"
    clang.write_text(f'#!/bin/sh\nexec {system_tool("clang-19")} -resource-dir {here} "$@"\n')
    clang.chmod(0o755)
    monkeypatch.delenv("CI", raising=False)
    with pytest.raises(pytest.skip.Exception, match="lacks its sanitizer libraries"):
        require_sanitizers(clang)
    monkeypatch.setenv("CI", "true")
    with pytest.raises(AssertionError, match="lacks its sanitizer libraries"):
        require_sanitizers(clang)


def test_it_passes_as_a_background_job():
    test = "tests/fatbin/cli/test_interruptions.py::test_an_interrupted_build[killpg-2]"
    said = pytest_in_child(test, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN)).stdout
    assert "1 passed" in said


@pytest.mark.pure
def test_pure_tests_download_nothing(here):
    said = pytest_in_child("tests/fatbin/targets/test_names.py", env={"FATBIN_TOOLCHAIN_DIR": str(here)}).stdout
    assert " passed" in said
    assert list(here.iterdir()) == []
