"""`check` on the whole PyTorch environment and ten GPUs, beside cuobjdump listing each of its libraries."""

import subprocess

from benchmarks.inspection import time_and_memory
from benchmarks.timing import FATBIN, race, report, scratch
from tests.support import peers
from tests.support.real_packages import TEN_GPUS, pytorch


def main():
    site = pytorch()
    cuobjdump = peers.cuobjdump_path()
    libraries = [path for path in site.rglob("*.so*") if path.is_file() and not path.is_symlink()]
    peaks = []

    def check():
        peaks.append(time_and_memory(FATBIN, "check", site, "--gpu", TEN_GPUS, status=1)[1])

    def list_each():
        for library in libraries:
            subprocess.run([cuobjdump, "-lelf", "-lptx", library], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    with scratch():
        ours, theirs = race(check, list_each, rounds=3)
    report(f"check, {len(libraries)} libraries, ten GPUs", ours, theirs, "cuobjdump -lelf -lptx", 0.5)
    report("its memory beside mapped pages", max(peaks), 500, "the limit", 1, unit="MB")


if __name__ == "__main__":
    main()
