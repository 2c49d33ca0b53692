"""The `__main__` of the GPU kit. It unpacks the kit, and runs tests/hardware/report.py there."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec

#: The modules that the machine has to have, and the packages that they come in.
_NEEDED = {
    "numpy": "numpy",
    "pytest": "pytest",
    "click": "click",
    "rich": "rich",
    "filelock": "filelock",
    "cuda": "cuda-python",
}


def why_unfit(made_for: str) -> str | None:
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    machine = platform.machine()
    if made_for != f"Python {python} on {machine}":
        return (
            f"this kit is for {made_for}, not Python {python} on {machine}. Make one for it: "
            f"python -m tools.gpu_kit gpu-kit.pyz --python {python} --machine {machine}"
        )
    if missing := [package for module, package in _NEEDED.items() if not find_spec(module)]:
        return f"{sys.executable} lacks {', '.join(missing)}, which the kit does not carry"
    return None


def main() -> int:
    with zipfile.ZipFile(os.path.dirname(__file__)) as kit, tempfile.TemporaryDirectory(prefix="gpu-kit-") as folder:
        if why := why_unfit(kit.read("made-for").decode()):
            sys.stderr.write(f"FAILED: {why}\n")
            return 2
        kit.extractall(folder)
        inherited = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path]
        path = ":".join([folder, f"{folder}/site", *inherited])
        command = [sys.executable, f"{folder}/tests/hardware/report.py", *sys.argv[1:]]
        return subprocess.call(command, env={**os.environ, "PYTHONPATH": path})


if __name__ == "__main__":
    sys.exit(main())
