import os
import struct
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_void_p
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dispatch
import fatbin
from dispatch.gpus import Device
from dispatch.selection import no_image
from fatbin.formats.device.entry import EntryHeader
from fatbin.formats.device.offload import write_offload
from fatbin.formats.device.packing import join_entries, write_entry
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu, parse_gpu
from fatbin.targets.ranking import best, rank
from fatbin.targets.tables import architectures, releases
from fatbin.targets.target import Version
from tests.fuzz import c_loader as fuzzer
from tests.support import raw_driver
from tests.support.c_loader import IMPLEMENTATION, c_loader
from tests.support.making import NO_PTXAS, ROOT, cli, container, image, relabelled, saxpy
from tests.support.peers import run, system_tool
from tools.c_loader_tables import with_fresh_tables

V100 = parse_gpu("v100")


@pytest.fixture(scope="module")
def loader():
    return c_loader()


@pytest.fixture(scope="module")
def pool():
    targets = [target for target in architectures() if target.number >= 35]
    return [
        *(image(str(target)) for target in targets),
        *(image(str(target.as_ptx)) for target in targets),
        *(image(target, "second", cuda=cuda) for target, cuda in (("sm_70", "12.9"), ("sm_80", "13.5"))),
        image("sm_90a", "second", cuda="13.5"),
        image("sm_80", "relocatable", flags=("-c",)),
        *(image("compute_52", isa=isa) for isa in ("7.4", "7.8", "8.5", "9.5", "9.7")),
    ]


def test_the_tables_are_fresh():
    header = Path(dispatch.get_include(), "fatbin_loader.h").read_text()
    assert with_fresh_tables(header) == header, "run `make tables`"
    assert with_fresh_tables(header.replace("{1104,704,470}", "{1104,708,470}")) == header


@pytest.mark.parametrize("compiler", ["gcc -xc -std=c99", "g++ -xc++ -std=c++11", "clang-19 -xc++ -std=c++20"])
def test_compiles_without_a_warning(compiler, here):
    name, *flags = compiler.split()
    strict = ["-O2", "-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic", "-Werror"]
    main = "int main(void) { return fatbin_select(NULL, 0, 70, 12000, NULL) != 200; }\n"
    source = "#define FATBIN_API static\n" * (name == "gcc") + IMPLEMENTATION * 2 + main
    run(system_tool(name), *flags, *strict, f"-I{dispatch.get_include()}", "-", "-ldl", "-lpthread", input=source)
    assert run("./a.out").returncode == 0


@settings(max_examples=40)
@given(data=st.data())
def test_chooses_and_explains_as_python_does(data, loader, pool):
    images = data.draw(st.lists(st.sampled_from(pool), min_size=1, max_size=9, unique_by=id))
    form = data.draw(st.sampled_from(["none", "lz4", "lz4", "zstd", "solid", "offload"]))
    manifest = data.draw(st.booleans())
    stored = write_offload(images) if form == "offload" else container(*images, compress=form, manifest=manifest)
    bundle = fatbin.Bundle(stored)
    capabilities = {target.capability for target in architectures()} | {Version(9, 5), Version(14, 0)}
    for capability in capabilities:
        for cuda in [*(release.cuda for release in releases()), Version(10, 1), Version(13, 9)]:
            gpu = Gpu(str(capability), capability, Driver.for_cuda(cuda))
            judgements = list(rank(bundle.images, gpu))
            selected, extracted = loader.select(stored, gpu), loader.extract(stored, gpu)
            assert selected[:3] == extracted[:3]
            if chosen := best(judgements):
                assert extracted == (0, str(chosen.image.target), "", chosen.image.read())
            else:
                error = no_image(bundle.name, Device(0, gpu), judgements)
                assert extracted == (error.code, "", str(error).replace("device 0, ", ""), None)


def test_a_long_explanation_keeps_what_matters(loader, pool):
    too_new = [item for item in pool if item.target.number > 52]
    answer = loader.select(container(*too_new, image("compute_52", isa="7.8")), parse_gpu("m40@470"))
    assert answer.message.splitlines()[1:] == [
        "  compute_52   is PTX ISA 7.8; this driver stops at 7.4",
        "  ...",
        "Rebuild with sm_52 added to the targets, or update the driver to 520.",
    ]


def test_reads_zlib_entries_and_fatbins_inside_offload_binaries(loader):
    cubin = image("sm_70").read()
    packed = zlib.compress(cubin)
    header = EntryHeader.read(write_entry(image("sm_70"), "none"))
    header = header._replace(
        flags=0x1011, payload_size=len(packed), compressed_size=len(packed), unpacked_size=len(cubin)
    )
    inner = join_entries([header.pack() + packed])
    outer = struct.pack("<4sIQQQHHIQQQQ", b"\x10\xff\x10\xad", 2, 72 + len(inner), 32, 1, 4, 2, 0, 0, 0, 72, len(inner))
    assert loader.extract(outer + inner, V100).value == fatbin.Bundle(outer + inner).images[0].read() == cubin


def test_says_when_there_is_no_zstd():
    hidden = c_loader(f"#include <dlfcn.h>\n#define dlopen(name, flags) NULL\n{IMPLEMENTATION}")
    mixed = join_entries([write_entry(image("sm_70"), "zstd"), write_entry(image("compute_70"), "lz4")])
    assert hidden.select(mixed, V100).target == "compute_70"
    message = hidden.select(container("sm_70", compress="zstd", manifest=True), V100).message
    assert "needs libzstd.so.1" in message
    assert "--compress lz4" in message


def test_a_changed_or_cut_bundle_never_gives_a_wrong_image(loader):
    data = container("sm_70", "compute_70", compress="none", manifest=True)
    cubin, text = (item.read() for item in fatbin.Bundle(data).images)
    start = data.index(cubin)
    for position in range(start, start + len(cubin), 7):
        changed = data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
        answer = loader.extract(changed, V100)
        assert answer.value == text
        assert "took compute_70, because\n  sm_70 " in answer.message
    assert {loader.extract(data[:size], V100).status for size in range(len(data))} == {200}
    assert {loader.extract(cubin[:size], V100).status for size in range(len(cubin))} == {200}


def test_a_short_run_of_libfuzzer_under_the_sanitizers(here):
    assert "Done 10000 runs" in run(*fuzzer.command(here), "-seed=1", "-runs=10000").stderr


@pytest.fixture(scope="module")
def bundle():
    return saxpy()


@pytest.mark.vgpu
@pytest.mark.parametrize(("gpu", "target"), [("k40@440", "compute_35"), ("v100@470", "sm_70"), ("h100", "compute_80")])
def test_loads_from_many_threads(gpu, target, loader, bundle):
    def load(_):
        cuda, answer = raw_driver.start(), loader.load(bundle)
        return answer[:3], cuda.cuModuleGetFunction(byref(c_void_p()), answer.value, b"saxpy")

    assert set(ThreadPoolExecutor(8).map(load, range(16))) == {((0, target, ""), 0)}


@pytest.mark.vgpu("v100")
def test_goes_on_when_an_image_is_refused(loader):
    raw_driver.start()
    broken = image("compute_70", body="nonsense;")
    answer = loader.load(container(relabelled(image("sm_60"), "sm_70"), broken, "compute_35"))
    assert answer[:2] == (0, "compute_35")
    assert all(words in answer.message for words in ("sm_70        is mislabelled", "INVALID_PTX, 218", "nonsense"))
    assert loader.load(container(broken)).status == 218


@pytest.fixture
def two():
    return container("sm_70", "compute_70", "compute_35")


@pytest.mark.vgpu("v100", faults=["cuModuleLoadDataEx=2x1"])
def test_an_error_that_is_not_about_the_image_ends_the_load(loader, two):
    raw_driver.start()
    assert loader.load(two)[:2] == (2, "")


@pytest.mark.vgpu("a100", faults=["cuModuleLoadDataEx=221", "cuLinkCreate=221"], env=NO_PTXAS)
def test_asks_a_driver_with_no_jit_once(loader, two, trace):
    raw_driver.start()
    answer = loader.load(two)
    assert (answer.status, trace.count("cuModuleLoadDataEx")) == (221, 1)
    with pytest.raises(dispatch.NoImageError, match="libnvidia-ptxjitcompiler") as caught:
        dispatch.load(two)
    assert answer.message == str(caught.value)


@pytest.mark.vgpu("v100")
def test_honours_the_jit_variables(loader, two):
    raw_driver.start()
    os.environ["CUDA_FORCE_PTX_JIT"] = "1"
    assert loader.load(two).target == "compute_70"
    os.environ["CUDA_DISABLE_PTX_JIT"] = "1"
    assert loader.load(two)[:3] == (223, "", dispatch.select(two).reason)


@pytest.fixture(scope="module")
def capped():
    loads = "".join(f"ld.volatile.global.u32 r{n}, [p];" for n in range(60))
    stores = "".join(f"st.volatile.global.u32 [p], r{n};" for n in range(60))
    greedy = image("compute_70", body=f".reg .u32 r<60>; .reg .u64 p; mov.u64 p, 4096; {loads}{stores} ret;")
    return fatbin.Bundle(container(replace(greedy, options="-O3 --maxrregcount 24")))


@pytest.mark.vgpu("a100")
def test_passes_on_the_stored_ptxas_options(loader, capped):
    cuda, function, count = raw_driver.start(), c_void_p(), c_int()

    def most_registers(data):
        module, counts = loader.load(data).value, []
        for name in capped.images[0].kernel_names:
            assert not cuda.cuModuleGetFunction(byref(function), module, name.encode())
            assert not cuda.cuFuncGetAttribute(byref(count), 4, function)
            counts.append(count.value)
        return max(counts)

    assert most_registers(capped) <= 24 < most_registers(capped.images[0].read())


@pytest.mark.vgpu("v100,a100")
def test_needs_a_context_to_load_and_none_to_select(loader, two, trace):
    assert "call cuInit" in loader.load(two).message
    assert [loader.select_device(two, n)[:2] for n in range(3)] == [(0, "sm_70"), (0, "compute_70"), (101, "")]
    assert "no context is current" in loader.load(two).message
    assert not trace.count("cuDevicePrimaryCtxRetain")


def test_the_example_plugin(here):
    run(system_tool("cmake"), "-GNinja", "-Bout", f"-DCMAKE_PREFIX_PATH={sys.prefix}", ROOT / "examples/plugin")
    run("ninja", "-Cout")
    assert cli("vgpu", "--gpu", "k40,p100,a100", "--bundle", "out/plugin", "--", "out/plugin").stdout.splitlines() == [
        "device 0 ran sm_35: y[100] = 201",
        "device 1 ran compute_35: y[100] = 201",
        "device 2 ran sm_80: y[100] = 201",
    ]
    assert "is for 3.5 and later" in cli("vgpu", "--gpu", "k10", "--", "out/plugin", status=1).stderr
