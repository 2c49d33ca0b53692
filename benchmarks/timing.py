"""Timing whole processes and calls, and printing ratios."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support.peers import run

FATBIN = Path(sys.executable).with_name("fatbin")


@contextmanager
def scratch():
    """Work in an empty folder with an empty cache. Bytecode is kept, as it is for an installed package."""
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["FATBIN_CACHE_DIR"] = f"{folder}/cache"
        os.chdir(folder)
        yield Path(folder)


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def race(*functions, rounds=7):
    """The median time of each. They take turns, so that a busy machine slows them alike."""
    times = [[seconds(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def command(*words, **options):
    return lambda: run(*words, **options)


def report(what, ours, theirs, peer, target=None, unit="s"):
    verdict = "" if target is None else f"  target {target}: {'met' if ours / theirs <= target else 'MISSED'}"
    print(f"{what:<44} {ours:9.4g} {unit}  {peer} {theirs:.4g} {unit}  ratio {ours / theirs:.3g}{verdict}", flush=True)
