"""Downloading NVIDIA's wheels with pip, and unpacking the parts of them that we use."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from fatbin.toolchain.parts import DownloadError

#: What we keep. The rest is nvcc and the math libraries, nine tenths of their size.
_KEPT = re.compile(
    r"nvidia/\w+/((?:include|nvvm/libdevice)/.*[^/]|bin/(?:ptxas|nvlink)|lib/lib(?:cudart|cudadevrt|culibos)[\w.]*)"
)
_PIP_FLAGS = ("--quiet", "--no-deps", "--no-input", "--only-binary=:all:", "--disable-pip-version-check")
#: The user's index and proxy settings apply. These are about their own project, and we check the hashes ourselves.
_PIP_OVERRIDES = {
    "PIP_CONSTRAINT": os.devnull,
    "PIP_REQUIREMENT": os.devnull,
    "PIP_REQUIRE_HASHES": "0",
    "PIP_REQUIRE_VIRTUALENV": "0",
}
_POLL_SECONDS = 0.1
_LOG_LINES_SHOWN = 3


def download(specs: Iterable[str], folder: Path, on_progress: Callable[[], None]) -> None:
    """Fetch each `NAME==VERSION` into `folder`. `on_progress` is called now and then, and may raise to stop."""
    command = [sys.executable, "-m", "pip", "download", *_PIP_FLAGS, "--dest", str(folder), *specs]
    environment = {**os.environ, **_PIP_OVERRIDES}
    environment["TMPDIR"] = str(folder)  # So that the folder's size shows how far pip has got.
    log = folder.with_name("log")
    with log.open("wb") as output:
        pip = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
        try:
            while pip.poll() is None:
                on_progress()
                with suppress(subprocess.TimeoutExpired):
                    pip.wait(_POLL_SECONDS)
        finally:
            pip.kill()
            pip.wait()
    if pip.returncode:
        raise DownloadError("\n  ".join(log.read_text(errors="replace").strip().splitlines()[-_LOG_LINES_SHOWN:]))


def extract(archive: Path, tree: Path) -> None:
    with zipfile.ZipFile(archive) as wheel:
        for name in wheel.namelist():
            if match := _KEPT.fullmatch(name):
                path = tree / match[1]
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(wheel.read(name))
                if path.parent.name == "bin":
                    path.chmod(0o755)
