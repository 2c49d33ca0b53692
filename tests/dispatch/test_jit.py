import ctypes
import logging
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import dispatch
import fatbin
from fatbin.formats.bundle import open_bundle
from fatbin.formats.device.image import StoredImage
from fatbin.support.cache import Cache
from fatbin.toolchain.ptxas import stored_options
from fatbin.vgpu.launcher import environment
from tests.hardware.machines import HEAVY_CALLEE
from tests.support import raw_driver
from tests.support.making import NO_PTXAS, cli, cli_json, container, image, toolkit
from tests.support.peers import run
from tests.support.virtual import in_child


@pytest.fixture(autouse=True)
def own_jit_cache(tmp_path, monkeypatch):
    """The other areas stay shared, since they hold the virtual driver."""
    shared = Path(os.environ["FATBIN_CACHE_DIR"])
    for area in ("build", "vgpu"):
        (shared / area).mkdir(parents=True, exist_ok=True)
        (tmp_path / area).symlink_to(shared / area)
    monkeypatch.setenv("FATBIN_CACHE_DIR", str(tmp_path))


@pytest.fixture
def text():
    return container("compute_70")


def entries():
    return [path for path in Path(Cache("jit").folder).glob("*") if len(path.name) == 40]


def test_32_processes_compile_once(text, tmp_path):
    (tmp_path / "b.fatbin").write_bytes(text)
    script = """if True:
        import os, sys, dispatch, dispatch.jit, dispatch.loader, cuda.bindings.driver
        for _ in range(5):
            os.fork()
        dispatch.load(sys.argv[1]).kernel("mark_compute_70")
        os.write(1, b"loaded ")
    """
    env = {**os.environ, **environment("v100", trace=tmp_path / "calls")}
    assert run(sys.executable, "-c", script, tmp_path / "b.fatbin", env=env).stdout == "loaded " * 32
    assert (tmp_path / "calls").read_text().count("cuLinkComplete") == 1


def test_the_key_holds_the_image_the_target_and_the_driver(text):
    other, capped = container("compute_60"), container(replace(image("compute_70"), options="-maxrregcount=32"))
    loads = [(text, "v100"), (other, "v100"), (capped, "v100"), (text, "t4@580"), (text, "v100@535")]
    for data, gpu in loads * 2:
        in_child(lambda data=data: dispatch.load(data).handle, gpus=gpu)
    assert len(entries()) == len(loads)


@pytest.mark.vgpu("v100")
def test_a_bad_cache_costs_only_time(text, trace, caplog):
    def compiles():
        before = trace.count("cuLinkComplete")
        dispatch.load(text).kernel("mark_compute_70")
        return trace.count("cuLinkComplete") - before

    assert (compiles(), compiles()) == (1, 0)
    (entry,) = entries()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (compiles(), compiles()) == (1, 0)
    Cache("jit").put(entry.name, image("sm_80").read())
    assert (compiles(), compiles()) == (1, 0)
    os.environ["FATBIN_CACHE_DIR"] = str(entry)  # Even root cannot make a folder there.
    assert (compiles(), compiles()) == (1, 1)
    assert not caplog.records


@pytest.mark.vgpu("v100")
def test_the_cache_is_bounded():
    os.environ["FATBIN_CACHE_DIR"] += "/small"
    dispatch.devices()
    dispatch.load(container("compute_70"))
    os.environ["FATBIN_CACHE_SIZE"] = "8K"
    for number in range(12):
        dispatch.load(container(image("compute_70", f"k{number}")))
    assert 0 < Cache("jit").size() <= 8192


@pytest.mark.vgpu("v100", faults=["cuLinkCreate=221"])
def test_ptxas_stands_in_for_a_missing_jit(text, caplog):
    caplog.set_level(logging.INFO, "fatbin")
    dispatch.load(text).kernel("mark_compute_70").launch(grid=1, block=1)
    assert "JIT-compiled compute_70 for sm_70 with ptxas 11.8" in caplog.text


@pytest.mark.vgpu("v100@470")
def test_ptxas_takes_ptx_that_is_too_new_if_nothing_else_loads():
    new = image("compute_70", isa="7.8")
    assert str(dispatch.select(container(new)).image.target) == "compute_70"
    dispatch.load(container(new)).kernel("mark_compute_70").launch(grid=1, block=1)
    assert str(dispatch.load(container(new, "compute_35")).image.target) == "compute_35"
    only_cuda_12_knows = container(image("compute_70", isa="8.0"))
    assert not dispatch.select(only_cuda_12_knows)
    with pytest.raises(dispatch.NoImageError, match="update the driver to 525"):
        dispatch.load(only_cuda_12_knows)


@pytest.fixture
def wheel_ptxas(tmp_path):
    (tmp_path / "site/nvidia").mkdir(parents=True)
    (tmp_path / "site/nvidia/cuda_nvcc").symlink_to(toolkit("12.9").root)
    return tmp_path / "site"


@pytest.mark.vgpu("v100", faults=["cuLinkAddData=222"], env=NO_PTXAS)
def test_never_downloads_and_finds_a_wheels_ptxas(text, wheel_ptxas):
    with pytest.raises(dispatch.NoImageError) as caught:
        dispatch.load(text)
    assert caught.value.code == 222
    assert not os.path.exists(NO_PTXAS["FATBIN_TOOLCHAIN_DIR"])
    sys.path.append(str(wheel_ptxas))
    assert dispatch.load(text).image.kind == "ptx"


def test_a_file_cannot_choose_what_ptxas_reads_or_writes():
    stored = "-O2 -o /etc/x --maxrregcount 40 --options-file=y -lineinfo -v --fmad=false -dlcm -o z -arch sm_35"
    assert stored_options(stored) == ["-O2", "--maxrregcount", "40", "-lineinfo", "--fmad=false"]


@pytest.fixture
def both():
    return container("sm_70", "compute_70", compress="none", manifest=True)


@pytest.mark.vgpu("v100")
def test_the_jit_variables(both, text):
    os.environ["CUDA_FORCE_PTX_JIT"] = "1"
    assert dispatch.load(both).image.kind == dispatch.select(both).image.kind == "ptx"
    os.environ.update(CUDA_FORCE_PTX_JIT="0", CUDA_DISABLE_PTX_JIT="1")
    assert dispatch.load(both).image.kind == "cubin"
    with pytest.raises(dispatch.NoImageError, match="Unset CUDA_DISABLE_PTX_JIT"):
        dispatch.load(text)


@pytest.mark.vgpu("v100")
def test_the_driver_never_sees_a_changed_image(both, trace):
    changed = both.replace(b"mark_sm_70", b"mark_sm_71").replace(b"ret;", b"ret ")
    with pytest.raises(dispatch.NoImageError, match="SHA-256"):
        dispatch.load(changed)
    assert not trace.count("cuModuleLoadData") + trace.count("cuLinkCreate_v2")


@pytest.mark.vgpu("v100,p100,a100")
def test_select_makes_no_context(both, trace):
    volta, pascal, ampere, absent = (dispatch.select(both, device) for device in range(4))
    assert (str(volta.image.target), str(ampere.image.target)) == ("sm_70", "compute_70")
    assert (bool(volta), bool(pascal), pascal.device.ordinal) == (True, False, 1)
    assert "Rebuild with --arch sm_60,sm_70" in pascal.reason
    assert (absent.device, "no device 3" in absent.reason) == (None, True)
    assert not trace.count("cuDevicePrimaryCtxRetain")


@pytest.mark.vgpu("v100", faults=["cuInit=100"])
def test_select_answers_with_no_gpu_but_not_for_a_bad_file(both):
    assert "sees no GPU" in dispatch.select(both).reason
    with pytest.raises(fatbin.FormatError):
        dispatch.select(both[:100])


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("cuInit=3", "forked"),
        ("cuInit=34", "stub"),
        ("cuInit=100", "CUDA_VISIBLE_DEVICES"),
        ("cuInit=802", "nvidia-fabricmanager"),
        ("cuInit=803", "Reboot"),
        ("cuInit=804", "cuda-compat"),
        ("cuLinkCreate=221", "libnvidia-ptxjitcompiler"),
        ("cuLinkCreate=223", "CUDA_DISABLE_PTX_JIT"),
    ],
)
def test_doctor_names_each_fault(fault, words):
    env = {**environment("v100", faults=[fault]), **NO_PTXAS}
    findings = cli_json("doctor", env=env, status=1)["findings"]
    (found,) = (finding for finding in findings if finding["state"] == "fault")
    assert (found["error"], words in found["text"]) == (int(fault.partition("=")[2]), True)
    assert "libcuda.so.1: driver 580" in findings[0]["text"]


def test_doctor_on_a_healthy_machine():
    said = cli("doctor", env=environment("k40,v100")).stdout
    assert all(words in said for words in ("driver 470", "1: Tesla V100 (7.0)", "compiled", "cuda 11.8", "/jit: "))


@pytest.mark.vgpu("v100", faults=["cuLinkComplete=999"], env={"CUDA_CACHE_DISABLE": "1"})
def test_ptx_goes_straight_to_the_loader_if_the_linker_fails(caplog):
    caplog.set_level(logging.INFO, "fatbin")
    module = dispatch.load(container(image("compute_70", body="nonsense;"), "compute_35"))
    module.kernel("mark_compute_35").launch(grid=1, block=1)
    assert "linker failed (999)" in caplog.text


@pytest.mark.vgpu("a100")
def test_a_link_that_failed_is_not_tried_again(trace, caplog):
    from cuda.core import Device

    Device().set_current()
    for _ in range(2):
        module = dispatch.load(HEAVY_CALLEE)
        assert module.variable("weights", "f4").to_host().tolist() == [1, 2]
    assert (trace.count("cuLinkAddData_v2"), trace.count("cuModuleLoadDataEx")) == (1, 2)
    assert module.to_cuda_core().get_kernel("bounded").num_arguments == 1
    assert not caplog.records


@pytest.mark.vgpu("v100", faults=["cuLinkComplete=999"], env={"CUDA_CACHE_DISABLE": "1"})
def test_the_module_loader_gets_the_ptxs_options():
    (text,) = open_bundle(HEAVY_CALLEE).images
    unbounded = re.sub(rb"\.(maxntid|minnctapersm) [\d, ]+", b"", text.read())
    kernel = dispatch.load(container(StoredImage.from_bytes(unbounded, "-maxrregcount=40"))).kernel("bounded")
    registers = ctypes.c_int()
    assert raw_driver.start().cuFuncGetAttribute(ctypes.byref(registers), 4, ctypes.c_void_p(kernel.handle)) == 0
    assert 32 < registers.value <= 40
