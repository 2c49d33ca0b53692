"""Advice is followed as a user would follow it, from its words, and the check is run again."""

import re
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fatbin
from tests.support.making import container, image, ptx_text
from tests.support.packing import library, tarred, unit, wheel, zipped
from tests.support.peers import run

#: A target, with the toolkit that assembles it or the ISA version of its PTX.
IMAGES = [
    *(("sm_35", "11.8"), ("sm_53", "11.8"), ("sm_70", "11.8"), ("sm_70", "12.9"), ("sm_80", "11.8"), ("sm_80", "13")),
    *(("sm_90", "12.9"), ("sm_90a", "13"), ("sm_100f", "12.9"), ("sm_120", "13")),
    *(("compute_52", "6.0"), ("compute_75", "8.8"), ("compute_80", "7.0"), ("compute_90", "9.2")),
]
GPUS = "k40 k40@535 quadro-k4200 jetson-nano v100@470 v100"
GPUS += " t4@450.51 t4@525 a100@570 orin l4@520 h100@470 h100@535 b200 13.0"
KINDS = ("bundle", "library", "runtime", "data", "wheel", "tar")

units = st.lists(st.sampled_from(IMAGES), min_size=1, max_size=3, unique_by=lambda item: item[0])


def made(target, version, kernel):
    return image(target, kernel, **{"isa" if target.startswith("compute") else "cuda": version})


def save(kind, containers):
    if kind == "bundle":
        Path("k.fatbin").write_bytes(containers[0])
        return "k.fatbin"
    if kind == "data":
        return library("k.so", data=containers)
    path = library("k.so", *containers, needs="libcudart.so.12" if kind == "runtime" else None)
    if kind == "tar":
        Path("k.tar.gz").write_bytes(tarred({"k.so": path.read_bytes()}, "gz"))
        return "k.tar.gz"
    return wheel("k", {"k.so": path.read_bytes()}) if kind == "wheel" else path


@cache
def rebuilt(arch):
    """From PTX, which takes the same way through the target list and the choice of ptxas as CUDA does, but no clang."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "k.ptx")
        source.write_bytes(ptx_text("sm_35", isa="6.0"))
        return fatbin.build(source, arch=arch)


@pytest.mark.usefixtures("here")
@settings(max_examples=150)
@given(
    st.lists(units, min_size=1, max_size=2),
    st.sampled_from(KINDS),
    st.sampled_from(["lz4", "zstd", "solid"]),
    st.sampled_from(GPUS.split()),
)
@example([[("sm_80", "13")], [("sm_70", "12.9"), ("sm_90", "12.9")]], "library", "zstd", "h100@535")
@example([[("sm_70", "11.8")]], "bundle", "lz4", "t4@450.51")
@example([[("compute_52", "6.0")]], "wheel", "lz4", "v100@470")
@example([[("sm_80", "11.8")]], "bundle", "zstd", "l4@520")
@example([[("sm_100f", "12.9"), ("sm_90a", "13")]], "bundle", "lz4", "l4@520")
def test_advice_works_when_it_is_followed(sources, kind, compress, gpu):
    containers = [
        container(*(made(*item, f"k{number}") for item in images), compress=compress)
        for number, images in enumerate(sources)
    ]
    path = save(kind, containers)
    (result,) = fatbin.check(path, gpu)
    assert bool(result.fix) or result.passes()
    had = {str(item.target) for found in fatbin.inspect(path)[0].containers for item in found.images}

    if arch := re.search(r"--arch ([\w,]+\w)", result.fix):
        assert had <= set(arch[1].split(","))
        assert all(fatbin.check(rebuilt(arch[1]), gpu))
    if added := re.match(r"Add (\w+) to the build", result.fix):
        assert all(fatbin.check(rebuilt(",".join(sorted({*had, added[1]}))), gpu))
    if driver := re.search(r"(?:pdate the driver to|Install driver) ([0-9.]*[0-9])", result.fix):
        assert all(fatbin.check(path, f"{gpu.partition('@')[0]}@{driver[1]}"))
    if command := re.search(r"`fatbin retarget --gpu (\S+) (\S+) -o (\S+)`", result.fix):
        retargeted = fatbin.retarget(command[2], command[3], command[1])
        assert [result.verdict for result in fatbin.check(retargeted.output, gpu)] == ["native"]
    if "--compress lz4" in result.fix:
        assert all(fatbin.check(fatbin.pack([path], compress="lz4"), gpu))
    if "Load it with dispatch" in result.fix:
        assert all(fatbin.check(path, gpu, loader="dispatch"))


@pytest.mark.usefixtures("here")
def test_retarget_is_not_advised_for_a_dll():
    run("objcopy", "-O", "pei-x86-64", library("k.so", unit("compute_80")), "k.dll")
    assert ["retarget" in result.fix for result in fatbin.check(["k.so", "k.dll"], "h100")] == [True, False]


@pytest.mark.usefixtures("here")
def test_retarget_is_not_advised_for_a_zip_file_behind_a_script_or_a_program():
    archive = zipped({"k.so": library("k.so", unit("compute_80")).read_bytes()})
    for name, prefix in {"k.zip": b"", "k.pyz": b"#!/bin/python3\n", "program": library("p.so").read_bytes()}.items():
        Path(name).write_bytes(prefix + archive)
    results = fatbin.check(["k.zip", "k.pyz", "program"], "h100")
    assert [(result.verdict, "retarget" in result.fix) for result in results] == [("jit", True), *[("jit", False)] * 2]


@pytest.mark.usefixtures("here")
def test_advice_for_relocatable_code_keeps_its_targets():
    Path("k.fatbin").write_bytes(unit("sm_80", flags=("-c",)))
    (result,) = fatbin.check("k.fatbin", "h100")
    assert "--arch sm_80,sm_90" in result.fix


@pytest.mark.usefixtures("here")
def test_the_driver_that_is_advised_is_enough_for_the_whole_package():
    zstd = container(image("sm_90", cuda="12.9"), compress="zstd")
    path = wheel("k", {"a.fatbin": zstd, "b.fatbin": unit("sm_90", cuda="13")})
    assert [re.findall("driver to ([0-9]+)", result.fix) for result in fatbin.check(path, "h100@535")] == [["580"]] * 2
