"""Finding device code in what NVIDIA and LLVM ship and make."""

import re
import shutil
import struct
import zipfile
from collections import Counter

import pytest

import fatbin
from tests.support import peers
from tests.support.making import SAXPY, cli, cli_json, container, image, saxpy
from tests.support.peers import cuobjdump, nvcc, run, system_tool


def images_of(path):
    binaries = fatbin.inspect(path)
    assert [error for binary in binaries for error in binary.errors] == []
    return [item for binary in binaries for found in binary.containers for item in found.images]


def labels(path):
    return [f"{item.target}" if item.kind in ("cubin", "ptx") else item.kind for item in images_of(path)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("curand-11", {".nv_fatbin": (11, 99, 10)}),
        ("curand-12", {".nv_fatbin": (11, 143, 10)}),
        ("curand-13", {".nv_fatbin": (13, 93, 93), ".data": (1747, 1531, 216)}),
        ("nvjpeg", {".nv_fatbin": (11, 165, 10)}),
        ("nvjpeg-windows", {".nv_fatbin": (11, 165, 10)}),
        ("nvjpeg-arm", {".nv_fatbin": (11, 165, 10)}),
    ],
)
def test_counts_in_nvidias_wheels(name, expected):
    path = peers.wheel(*peers.LIBRARY_WHEELS[name])
    containers = cli_json("inspect", path)["containers"]
    assert all(found["path"].startswith(f"{path}!nvidia/") for found in containers)
    counts = {}
    for section in {found["section"] for found in containers}:
        inside = [found for found in containers if found["section"] == section]
        kinds = Counter(item["kind"] for found in inside for item in found["images"])
        counts[section] = len(inside), kinds["cubin"], kinds["ptx"]
    assert counts == expected


@pytest.mark.parametrize("name", ["curand-11", "curand-12", "curand-13", "nvjpeg"])
def test_images_and_resources_equal_cuobjdumps(name, here):
    path, old = peers.library(name), name == "curand-11"
    ours = [
        item for found in fatbin.inspect(path)[0].containers if found.section == ".nv_fatbin" for item in found.images
    ]
    cuobjdump("-xelf", "all", path, old=old)
    cuobjdump("-xptx", "all", path, old=old)
    theirs = Counter(hash(file.read_bytes().rstrip(b"\0")) for file in here.iterdir())
    shutil.rmtree(here)
    here.mkdir()
    assert Counter(hash(item.read().rstrip(b"\0")) for item in ours) == theirs
    usage = cuobjdump("-res-usage", path, old=old, cwd="/").stdout
    listed = re.findall(
        r"Function (\S+):\n\s+REG:(\d+) STACK:(\d+) SHARED:(\d+) LOCAL:\d+ .*?CONSTANT\[0\]:(\d+)", usage
    )
    kernels = [kernel for item in ours if item.kind == "cubin" for kernel in item.kernels]
    assert len(listed) > 200
    assert sorted(tuple(map(str, (k.name, k.registers, k.local, k.shared, k.constant))) for k in kernels) == sorted(
        listed
    )


def test_the_summary_fits_one_screen():
    assert len(cli("inspect", peers.library("curand-13")).stdout.splitlines()) <= 24


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    nvcc("-c", "-Xcompiler=-fPIC", "-arch=sm_80", SAXPY, "-o", "a_rather_long_object_name.o", cwd=folder)
    run("ar", "rcs", "lib.a", "a_rather_long_object_name.o", cwd=folder)
    run("g++", "-shared", "-s", "a_rather_long_object_name.o", "-o", "lib.so", cwd=folder)
    return folder


def test_kinds_are_told_by_content(built, here):
    for index, name in enumerate(["a_rather_long_object_name.o", "lib.a", "lib.so"]):
        shutil.copy(built / name, f"{index}.txt")
    headless = bytearray((built / "lib.so").read_bytes())
    headless[0x28:0x30], headless[0x3C:0x40] = bytes(8), bytes(4)
    (here / "3.txt").write_bytes(headless)
    (here / "4.txt").write_bytes(image("sm_35").read())
    (here / "5.txt").write_bytes(b"\xef\xbb\xbf" + image("compute_70").read())
    (here / "notes.txt").write_text("nothing here")
    (here / "link").symlink_to("2.txt")
    with zipfile.ZipFile(here / "6.txt", "w") as archive:
        archive.write(built / "lib.a", "pkg/lib.a")
    found = {c["path"]: sorted(i["target"] for i in c["images"]) for c in cli_json("inspect", ".")["containers"]}
    both = ["compute_80", "sm_80"]
    assert found == {
        "./0.txt": both,
        "./1.txt!a_rather_long_object_name.o": both,
        "./2.txt": both,
        "./3.txt": both,
        "./4.txt": ["sm_35"],
        "./5.txt": ["compute_70"],
        "./6.txt!pkg/lib.a!a_rather_long_object_name.o": both,
    }


def test_kernels_are_listed_with_types_and_filtered(here):
    (here / "k.cu").write_text(
        "namespace n { template <class T> __global__ void fill(T *x, unsigned char v) { __shared__ T s[100]; "
        "s[threadIdx.x] = v; *x = s[v]; } template __global__ void fill(float *, unsigned char); }\n"
        "struct Big { char bytes[5000]; }; __global__ void other(Big, int) {}"
    )
    nvcc("-cubin", "-arch=sm_80", "k.cu")
    shown = cli("inspect", "k.cubin", "--name", "fill").stdout
    assert re.search(r"void n::fill<float>\(float\*, unsigned char\)\n +sm_80 +\d+ +400 +0 ", shown)
    assert "other" not in shown
    kernels = {
        k["demangled"]: k for k in cli_json("inspect", "k.cubin", "--kernels")["containers"][0]["images"][0]["kernels"]
    }
    assert [(p["offset"], p["size"], p["type"]) for p in kernels["other(Big, int)"]["params"]] == [
        (0, 5000, "unknown"), (5000, 4, "s32"),
    ]  # fmt: skip


def test_what_cannot_be_decoded_is_named_and_never_passes(here):
    nvcc("-fatbin", "-gencode=arch=compute_80,code=lto_80", "-rdc=true", SAXPY, "-o", "lto.fatbin")
    data = container("sm_80")
    (here / "odd.fatbin").write_bytes(data[:16] + struct.pack("<H", 0x4000) + data[18:])
    run(
        system_tool("clang-19"),
        "--target=amdgcn-amd-amdhsa",
        "-mcpu=gfx90a",
        "-nogpulib",
        "-xc",
        "-c",
        "-",
        "-o",
        "amd.o",
        input="",
    )
    for path, kind, verdict in (
        ("lto.fatbin", "lto-ir", "unverified"),
        ("odd.fatbin", "unknown-0x4000", "unverified"),
        ("amd.o", "amdgpu", "fails"),
    ):
        assert labels(path) == [kind]
        assert kind in cli("inspect", path).stdout
        (result,) = cli_json("check", path, "--gpu", "a100", status=1)["results"]
        assert (result["verdict"], kind in result["reason"]) == (verdict, True)


def test_a_file_with_no_device_code_says_so():
    assert cli("inspect", "/bin/sh").stdout == "/bin/sh: no device code\n"
    assert "no device code" in cli("check", "/bin/sh", "--gpu", "a100", status=1).stdout
    cli("check", "/bin/sh", status=1)


@pytest.mark.parametrize("form", ["--type=bc", "--type=bc --compress", "--type=s", "--type=o"])
def test_clang_offload_bundles(form, here):
    first = image("compute_70") if form == "--type=s" else image("sm_70")
    (here / "a").write_bytes(first.read())
    (here / "b").write_bytes(image("compute_80").read())
    run("gcc", "-xc", "-S" if form == "--type=s" else "-c", "-", "-o", "host", input="")
    ids = "host-x86_64-unknown-linux-gnu,openmp-nvptx64-nvidia-cuda--sm_70,openmp-nvptx64-nvidia-cuda--sm_80"
    inputs = ["--input=host", "--input=a", "--input=b"]
    run(system_tool("clang-offload-bundler-19"), *form.split(), f"--targets={ids}", *inputs, "--output=out")
    assert labels("out") == [str(first.target), "compute_80"]


def test_a_fatbin_in_sycls_section(here):
    saxpy().save("b.fatbin")
    run("gcc", "-xc", "-c", "-", "-o", "empty.o", input="")
    run("objcopy", "--add-section", "__CLANG_OFFLOAD_BUNDLE__sycl-nvptx64=b.fatbin", "empty.o", "sycl.o")
    assert labels("sycl.o") == labels("b.fatbin")


def test_an_openmp_program(openmp_program):
    (found,) = cli_json("inspect", openmp_program, "--kernels")["containers"]
    assert (found["format"], sorted(item["target"] for item in found["images"])) == ("llvm-offload", ["sm_75", "sm_80"])
    modes = {re.search(r"_(sum|serial)_l", k["name"])[1]: k["mode"] for k in found["images"][0]["kernels"]}
    assert modes == {"sum": "spmd", "serial": "generic"}
    results = fatbin.check(openmp_program, "v100,t4,a40,h100")
    assert [(result.verdict, *map(str, result.targets)) for result in results] == [
        ("fails",), ("native", "sm_75"), ("native", "sm_80"), ("fails",),
    ]  # fmt: skip


def test_a_dll_is_read_quietly_and_a_damaged_header_is_refused(here):
    dll = peers.library("nvjpeg-windows")
    assert cli("inspect", dll).stderr == ""
    content = bytearray(dll.read_bytes())
    content[int.from_bytes(content[0x3C:0x40], "little") + 24] = 0xFF
    (here / "bad.dll").write_bytes(content)
    assert "the PE header is damaged" in cli("check", "bad.dll", "--gpu", "h100", status=2).stderr
