"""prune and retarget on NVIDIA's own libraries and wheels."""

import os
import sys
import zipfile

import pytest

import fatbin
from tests.support.making import cli_json, saxpy, targets
from tests.support.peers import LIBRARY_WHEELS, cuobjdump, library, run, wheel
from tests.support.rewritten import stripped, wrapped, wrong_in_records

NUMBERS = """
import ctypes as c, sys
curand, generator, numbers = c.CDLL(sys.argv[1]), c.c_void_p(), (c.c_float * 64)()
for kind in (101, 121, 141, 161, 201):
    assert not curand.curandCreateGeneratorHost(c.byref(generator), kind)
    assert not curand.curandGenerateUniform(generator, numbers, c.c_size_t(64))
    print(list(numbers))
"""


def numbers(path):
    return run(sys.executable, "-c", NUMBERS, os.path.abspath(path)).stdout


def test_the_curand_12_wheel(here):
    original = wheel(*LIBRARY_WHEELS["curand-12"])
    result = cli_json("prune", original, "--gpu", "h100", "-o", "small/")
    assert os.path.getsize(result["output"]) == result["size_after"] <= 42e6
    with zipfile.ZipFile(original) as old, zipfile.ZipFile(result["output"]) as new:
        described = [{(m.filename, m.external_attr, m.date_time) for m in archive.infolist()} for archive in (old, new)]
        assert [name for name, _, _ in described[0] ^ described[1]] == [
            "nvidia_curand_cu12-10.3.10.19.dist-info/fatbin.json"
        ]
        new.extractall("unpacked")
    assert wrong_in_records("unpacked") == []
    run(sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--target", "site", result["output"])
    (small,) = here.glob("site/**/libcurand.so.10")
    assert small.stat().st_size <= 55e6
    assert [targets(bundle) for bundle in wrapped(small)] == [["sm_90"]] * 10
    assert cuobjdump("-lelf", "-lptx", small).stdout.count("sm_90.cubin") == 11
    assert numbers(small) == numbers(stripped(small)) == numbers(library("curand-12"))


def test_curand_13_keeps_the_containers_in_its_data(here):
    result = fatbin.prune(library("curand-13"), "small.so", "h100")
    assert result.size_after < result.size_before - 20e6
    old, new = (
        [c for c in fatbin.inspect(path)[0].containers if c.section == ".data"]
        for path in (library("curand-13"), "small.so")
    )
    assert [c.size for c in new] == [c.size for c in old]
    assert all(bundle.images for bundle in wrapped("small.so"))
    assert numbers("small.so") == numbers(stripped(here / "small.so")) == numbers(library("curand-13"))


def test_an_aarch64_library(here):
    result = fatbin.prune(library("nvjpeg-arm"), "small.so", "gh200")
    assert result.size_after < result.size_before / 2
    assert [targets(bundle) for bundle in wrapped(stripped("small.so", "aarch64-linux-gnu-strip"))] == [["sm_90"]] * 10


def test_a_signed_wheel_is_refused(here):
    with zipfile.ZipFile("signed.whl", "w") as archive:
        for name in ("k.fatbin", "k-1.dist-info/RECORD", "k-1.dist-info/RECORD.jws"):
            archive.writestr(name, bytes(saxpy()) if name == "k.fatbin" else "k.fatbin,,\n")
    with pytest.raises(fatbin.InputError, match="signature"):
        fatbin.prune("signed.whl", "new.whl", "a100")
    assert os.listdir() == ["signed.whl"]
