"""Pruning the PyTorch environment for an H100, beside copying it; and how `retarget` grows with its containers."""

import resource
import shutil
from pathlib import Path

from benchmarks.inspection import time_and_memory
from benchmarks.timing import FATBIN, report, scratch, seconds
from tests.support.making import container, image
from tests.support.packing import library
from tests.support.peers import run
from tests.support.real_packages import pytorch


def size_of(folder):
    return sum(path.lstat().st_size for path in Path(folder).rglob("*") if not path.is_dir())


def prune_environment():
    site = pytorch()
    copying = seconds(lambda: run("cp", "-a", "--reflink=never", site, "copy"))
    shutil.rmtree("copy")
    for jobs in ([], ["-j", "16"]):
        took, memory = time_and_memory(FATBIN, "prune", site, "--gpu", "h100", "-o", "small", *jobs)
        report(f"prune the environment {' '.join(jobs)}", took, copying, "cp -a")
        report("its memory beside mapped pages", memory, 600, "the limit", 1, unit="MB")
        report("its size", size_of("small") / 1e6, size_of(site) / 1e6, "before", unit="MB")
        shutil.rmtree("small")


def processor_seconds(*words):
    """Of the command and the tools that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*words, timeout=3000)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def retarget_growth():
    """Every container has a kernel of its own. With ptxas's results cached, the time is all ours."""
    times = []
    for count in (2_000, 20_000):
        library("many.so", *(container(image("compute_75", f"k{count}_{number}")) for number in range(count)))
        command = FATBIN, "retarget", "many.so", "--gpu", "h100", "--dry-run"
        times.append((processor_seconds(*command), processor_seconds(*command)))
    for cache, few, many in zip(("cold", "warm"), *times, strict=True):
        report(f"retarget 20,000 containers, {cache} cache", many, few, "2,000", 11)


if __name__ == "__main__":
    with scratch():
        prune_environment()
        retarget_growth()
