"""`inspect` and `check` on the 167 MB cuRAND 12 library, beside cuobjdump and cubloaty; then on ten times as much."""

import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

from benchmarks.timing import FATBIN, command, race, report, scratch
from tests.support import peers

GPUS = ("--gpu", "v100,a100,h100,rtx5090")


def time_and_memory(*words, status=0):
    """Seconds, and the peak in MB of the memory that is not mapped from a file."""
    start, peak = time.perf_counter(), 0
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("RssAnon"):
                peak = max(peak, int(line.split()[1]) / 1000)
        time.sleep(0.01)
    assert process.returncode == status
    return time.perf_counter() - start, peak


def main():
    library = peers.library("curand-12")
    cuobjdump = peers.cuobjdump_path()
    search = {"PYTHONPATH": str(peers.installed("cubloaty==0.2.0b1", deps=True))}
    search["PATH"] = f"{cuobjdump.parent}:{os.environ['PATH']}"
    with scratch() as folder:
        ours, theirs = race(
            command(FATBIN, "inspect", library), command(cuobjdump, "-lelf", "-lptx", library), rounds=21
        )
        report("inspect", ours, theirs, "cuobjdump -lelf -lptx", 1)
        cubloaty = [sys.executable, Path(search["PYTHONPATH"], "bin/cubloaty"), library]
        kernels, check, theirs = race(
            command(FATBIN, "inspect", "--kernels", library),
            command(FATBIN, "check", library, *GPUS),
            command(*cubloaty, env={**os.environ, **search}),
            rounds=3,
        )
        report("inspect --kernels", kernels, theirs, "cubloaty", 0.5)
        report("check, four GPUs", check, theirs, "cubloaty", 0.5)

        # Ten times the containers in one file, and a wheel with that file as its one member.
        for name, copies in (("one", 1), ("ten", 10)):
            with open(folder / f"{name}.so", "wb") as file:
                for _ in range(copies):
                    file.write(library.read_bytes())
            with zipfile.ZipFile(folder / f"{name}.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel:
                wheel.write(folder / f"{name}.so", "big.so")
        for kind in ("so", "whl"):
            for words in (["inspect"], ["inspect", "--kernels"], ["check", *GPUS]):
                (one, _), (ten, memory) = (
                    min(time_and_memory(FATBIN, *words, f"{name}.{kind}") for _ in range(2)) for name in ("one", "ten")
                )
                report(f"{' '.join(words[:2])}, ten times the .{kind}, {memory:.0f} MB", ten, one, "once", 10)


if __name__ == "__main__":
    main()
