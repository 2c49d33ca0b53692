"""Trimming the cache, and clearing what killed processes leave, takes nothing that is in use."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, TimeoutError
from pathlib import Path

import pytest

from fatbin.support.cache import Cache, make_key
from tests.support.peers import run

pytestmark = pytest.mark.pure

HOLDER = """
import sys
from fatbin.support.files import writing
from fatbin.support.scratch import scratch_folder
with scratch_folder(".") as folder, writing("output") as scratch:
    open(f"{folder}/file", "w").close()
    print("ready", flush=True)
    sys.stdin.read()
"""
NEXT_RUN = "from fatbin.support.files import write_file; write_file('other', b'')"


@pytest.fixture
def cache(here, monkeypatch):
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(here / "cache"))
    monkeypatch.setenv("FATBIN_CACHE_SIZE", "1")
    return Cache("build")


def test_a_held_lock_outlives_trimming(cache):
    key = make_key("work")

    def take_the_lock():
        with Cache("build").lock(key):
            return "taken"

    with ThreadPoolExecutor() as pool:
        with cache.lock(key):
            cache.put(key, b"too large for the limit")
            cache.trim()
            assert cache.get(key) is None
            other = pool.submit(take_the_lock)
            with pytest.raises(TimeoutError):
                other.result(timeout=0.5)
        assert other.result() == "taken"


def test_a_file_that_was_handed_out_outlives_trimming(cache):
    key = make_key("library")
    cache.put_file(key, b"content")
    assert cache.copy_file(key, "mine")
    cache.trim()
    assert (cache.size(), cache.copy_file(key, "another")) == (0, False)
    assert Path("mine").read_bytes() == b"content"


def test_what_is_stored_during_a_trim_counts_toward_the_next(cache, monkeypatch):
    unlink = os.unlink

    def store_and_unlink(path):
        monkeypatch.setattr(os, "unlink", unlink)
        cache.put(make_key("late"), b"content")
        unlink(path)

    cache.put(make_key("early"), b"content")
    monkeypatch.setattr(os, "unlink", store_and_unlink)
    cache.trim()
    assert cache.get(make_key("late")) == b"content"
    cache.trim()
    assert cache.size() == 0


def test_a_cache_that_is_off_keeps_nothing(cache, here):
    off = Cache("build", enabled=False)
    with off.lock(make_key()):
        assert (off.put(make_key(), b"data"), off.get(make_key())) == (False, None)
    assert list(here.iterdir()) == []


def test_leftovers_are_cleared_once_their_owner_is_dead(here):
    Path(".mine.partial").touch()
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        run(sys.executable, "-c", NEXT_RUN)
        assert len(list(here.glob(".fatbin-*"))) == 2
        holder.send_signal(signal.SIGKILL)
    assert len(list(here.glob(".fatbin-*"))) == 2
    run(sys.executable, "-c", NEXT_RUN)
    assert sorted(os.listdir()) == [".mine.partial", "other"]
