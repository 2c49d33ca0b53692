"""Pruning the 167 MB cuRAND 12 library for an H100, beside copying it."""

import os
import shutil
from statistics import median

import fatbin
from benchmarks.timing import report, scratch, seconds
from tests.support.peers import LIBRARY_WHEELS, library, wheel

if __name__ == "__main__":
    with scratch():
        source = library("curand-12")
        fatbin.prune(source, "warm.so", "h100")  # Start-up aside.

        def fresh(make):
            """Only the making is timed, and neither has an old file to free."""
            took = seconds(lambda: make("out.so"))
            os.unlink("out.so")
            return took

        makers = lambda name: fatbin.prune(source, name, "h100"), lambda name: shutil.copyfile(source, name)
        ours, theirs = map(median, zip(*(map(fresh, makers) for _ in range(15)), strict=True))
        report("prune", ours, theirs, "a copy", 3)
        for path in (source, library("curand-13"), wheel(*LIBRARY_WHEELS["curand-12"])):
            size = fatbin.prune(path, None, "h100").size_after
            report(path.name[:40], size / 1e6, os.path.getsize(path) / 1e6, "before", unit="MB")
