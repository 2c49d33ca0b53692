"""No false pass: code outside containers, code that was removed, and what the host needs."""

import os
import struct

import pytest
import zstandard

import fatbin
from fatbin.formats.device.packing import join_entries
from tests.support import peers
from tests.support.making import FIXTURES, cli, cli_json, container, image, ptx_text, toolkit
from tests.support.packing import library, unit, wheel, write_files
from tests.support.peers import from_conda, nvcc, run, system_tool

pytestmark = pytest.mark.usefixtures("here")


def verdict(path, gpu, **options):
    (result,) = fatbin.check(path, gpu, **options)
    return result


def without_its_size(content):
    packer = zstandard.ZstdCompressor().compressobj()
    return packer.compress(content) + packer.flush()


LOOSE = {
    "a cubin": lambda: image("sm_80", "hidden").read(),
    "a cubin in a frame": lambda: zstandard.compress(image("sm_80", "hidden").read()),
    "a frame of no stated size": lambda: without_its_size(image("sm_80", "hidden").read()),
    "a fatbin in a frame": lambda: zstandard.compress(unit("sm_80", "hidden") + bytes(999), 19),
    "a C string": lambda: b"// made by hand\n" + ptx_text("sm_90a", "hidden").replace(b"90a", b"80") + b"\0",
    "a remark in the header": lambda: ptx_text("sm_80", "hidden").replace(b".target", b"/* a */ .target") + b"\0",
    "a Rust string": lambda: ptx_text("sm_80", "hidden") + "{} précis".encode(),
}


@pytest.mark.parametrize("kind", LOOSE)
def test_an_image_among_a_programs_data_is_found(kind):
    library("k.so", unit("sm_75 sm_80"), data=[b"odd", LOOSE[kind](), b"\1\2\3"])
    assert verdict("k.so", "a100@535").verdict in ("native", "jit")
    assert verdict("k.so", "t4", strict=True).missing_kernels == ("hidden",)
    (found,) = (item for item in fatbin.inspect("k.so")[0].containers if item.format == "loose")
    assert (found.section, found.images[0].kernel_names) == (".rodata", {"hidden"})


def test_every_container_of_a_frame_is_read_and_damage_in_it_is_an_error():
    both = unit("sm_90", "x") + unit("sm_70", "y")
    assert verdict(library("k.so", data=[zstandard.compress(both + bytes(999), 19)]), "h100").missing_kernels == ("y",)
    assert verdict(library("k.so", data=[zstandard.compress(image("sm_90").read()[:-99])]), "h100").unreadable


def test_what_only_looks_like_an_image_is_not():
    cubin = image("sm_80").read()
    decoys = [
        b".version %d.%d\n.target sm_%d\n\0",
        b".version 7.0\n.target sm_80\n\0",
        cubin[:200],
        b"\x28\xb5\x2f\xfd",
    ]
    assert fatbin.inspect(library("k.so", data=[*decoys, zstandard.compress(b"text" * 99)]))[0].containers == []


def test_any_binary_file_in_a_folder_is_searched():
    write_files(
        "model",
        {"engine.plan": b"ftrt\0\0\0" + image("sm_80").read() + b"weights", "a.py": b"s = '''" + ptx_text("sm_90")},
    )
    assert [(result.path, result.verdict) for result in fatbin.check("model", "h100")] == [
        ("model/engine.plan", "fails")
    ]


def test_gccs_openmp():
    compiler = system_tool("x86_64-linux-gnu-accel-nvptx-none-gcc-12").with_name("gcc-12")
    flags = ["-O2", "-fopenmp", "-foffload=nvptx-none", "-foffload-options=-misa=sm_53", "-fcf-protection=none"]
    flags += ["-fno-stack-protector", "-foffload-options=-Wa,--no-verify"]
    run(compiler, *flags, FIXTURES / "kernels/openmp_sum.c", "-o", "program", env={"PATH": "/usr/bin:/bin"})
    assert [result.verdict for result in fatbin.check("program", "k40,h100")] == ["fails", "jit"]
    ours = [item for found in fatbin.inspect("program")[0].containers for item in found.images if item.kernel_names]
    assert sum(len(item.kernel_names) for item in ours) == 2
    for number, item in enumerate(ours):
        write_files(".", {f"{number}.ptx": item.read()})
        run(f"{toolkit('11.8').root}/bin/ptxas", "-c", "-arch=sm_80", f"{number}.ptx")


SOURCES = {
    "lost": 'extern "C" __global__ void plain() {} static __global__ void same() {} void a() { same<<<1, 1>>>(); }',
    "kept": "static __global__ void same() {} void b() { same<<<1, 1>>>(); }",
    "idle": "__device__ int no_kernel;",
}


def test_a_container_that_nvprune_emptied(here):
    nvprune = from_conda("cuda-nvprune-13.2.51-hffce074_0") / "bin/nvprune"
    for name, text in SOURCES.items():
        (here / f"{name}.cu").write_text(text)
        number = 90 if name == "kept" else 80
        nvcc(
            "-c", "-Xcompiler=-fPIC", f"-gencode=arch=compute_{number},code=sm_{number}", f"{name}.cu", "-o", "whole.o"
        )
        run(nvprune, "-gencode=arch=compute_90,code=sm_90", "whole.o", "-o", f"{name}.o")
    run("ar", "rcs", "all.a", "lost.o", "kept.o", "idle.o")
    run("g++", "-shared", "lost.o", "kept.o", "idle.o", "-o", "all.so")
    run("g++", "-shared", "kept.o", "idle.o", "-o", "fine.so")
    for path in ("all.a", "all.so"):
        result = verdict(path, "h100")
        assert (result.verdict, result.error, result.missing_kernels) == ("partial", 209, ("_Z4samev", "plain"))
    assert (verdict("lost.o", "h100").verdict, verdict("fine.so", "h100").verdict) == ("fails", "native")
    run("strip", "all.so")
    assert "_Z4samev" in verdict("all.so", "h100").missing_kernels
    assert not verdict("all.so", "h100").passes(allow=["same"])


def test_an_emptied_container_in_a_file_with_no_symbols_is_unverified():
    run("strip", library("k.so", unit("sm_90"), join_entries([])))
    assert verdict("k.so", "h100").verdict == "unverified"


def test_a_kernel_that_an_if_removed(here):
    (here / "k.cu").write_text(
        "__global__ void always() {}\n"
        "#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900\n__global__ void newer() {}\n#endif"
    )
    nvcc("-c", "-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=compute_90", "k.cu")
    ampere, hopper = fatbin.check("k.o", "a100,h100")
    assert (ampere.verdict, ampere.error, ampere.missing_kernels) == ("partial", 500, ("_Z5newerv",))
    assert (ampere.passes(allow=["newer"]), hopper.verdict) == (True, "jit")


def test_a_library_that_missed_its_device_link(here):
    nvcc("-dc", "-Xcompiler=-fPIC", "-arch=sm_80", FIXTURES / "kernels/saxpy.cu")
    run("g++", "-shared", "saxpy.o", "-o", "k.so")
    assert "U __cudaRegisterLinkedBinary" in run("nm", "-D", "k.so").stdout
    assert [(result.verdict, "-dlink" in result.fix) for result in fatbin.check("k.so", "a100,h100")] == [
        ("fails", True)
    ] * 2


def test_a_kernel_that_only_traps():
    source = FIXTURES / "cases/only_a_trap.cu"
    fatbin.build(source, arch="sm_120", output="plain.fatbin")
    fatbin.build(source, arch="sm_120a", ptx="none", output="specific.fatbin")
    said = " ".join(cli("check", "plain.fatbin", "--gpu", "rtx5090").stdout.split())
    assert "1 kernel only traps on this GPU: fast." in said
    assert "build for sm_120a" in said
    assert verdict("specific.fatbin", "rtx5090").warning == ""


def test_a_trap_belongs_to_its_own_kernel(here):
    (here / "k.ptx").write_bytes(ptx_text("sm_80", "empty", body="") + b".entry last() { trap; }")
    assert verdict("k.ptx", "a100").warning.endswith(": last.")


GUARD = ".reg .pred p; .reg .b32 r; mov.u32 r, %tid.x; setp.eq.u32 p, r, 0;\n"


@pytest.mark.parametrize("target", ["sm_35", "sm_52", "sm_61", "sm_70", "sm_90", "sm_120", "compute_70"])
def test_a_trap_is_told_from_a_check_on_every_generation(target, here):
    bodies = {"trap;": True, "ret;": False, GUARD + "@p trap;": False, GUARD + "@p bra END;\ntrap;\nEND: ret;": False}
    for body, only_traps in bodies.items():
        (here / "k").write_bytes(unit(target, body=body))
        assert bool(verdict("k", target).warning) == only_traps, body


@pytest.mark.parametrize(
    ("runtime", "old", "new"),
    [
        ("libcudart.so.13", "575", "580"),
        ("libcudart.so.12", "520", "525"),
        ("libcudart-1a2b3c4d.so.12.4.127", "520", "525"),
    ],
)
def test_the_runtime_that_a_binary_loads(runtime, old, new):
    library("k.so", unit("sm_80"), needs=runtime)
    result = verdict("k.so", f"a100@{old}")
    assert (result.verdict, result.error, result.fix) == ("fails", 35, f"Update the driver to {new} or later.")
    assert verdict("k.so", f"a100@{new}").verdict == "native"


def test_a_library_with_no_kernel_still_needs_its_runtime():
    path = wheel("k", {"k.ptx": ptx_text("sm_80"), "host.so": library("host.so", needs="libcudart.so.13").read_bytes()})
    assert [(result.path[-7:], result.error) for result in fatbin.check(path, "a100@570") if not result] == [
        ("host.so", 35)
    ]
    assert [result.verdict for result in fatbin.check(path, "a100@580")] == ["jit"]


def test_a_dll_needs_its_runtime_too(here):
    content = peers.library("nvjpeg-windows").read_bytes()
    (here / "k.dll").write_bytes(content.replace(b"KERNEL32.dll\0", b"cudart64_13.\0"))
    assert [result.error for result in fatbin.check("k.dll", "h100@575,h100@580")] == [35, None]


@pytest.mark.parametrize("gpu", ["gh200", "gb200", "gb300", "dgx spark", "jetson thor", "g5g.xlarge"])
def test_a_product_may_fix_the_processor(gpu):
    system_tool("aarch64-linux-gnu-ld")
    code = unit("compute_75")
    arm = library("arm.so", code, prefix="aarch64-linux-gnu-")
    for path in (library("x86.so", code), peers.library("nvjpeg-windows")):
        result = verdict(path, gpu)
        assert (result.verdict, "aarch64" in result.fix) == ("fails", True)
    assert verdict(arm, gpu)
    assert verdict(arm, "h100")
    assert verdict("x86.so", str(verdict(arm, gpu).gpu.capability))


@pytest.mark.parametrize(
    ("gpu", "newest_isa", "too_new"),
    [("jetson nano", "6.5", "7.0"), ("tx2", "6.5", "7.0"), ("xavier", "7.4", "7.5"), ("orin", "8.5", "8.6"),
     ("orin@540.4.0", "8.5", "8.6"), ("orin@540.3.0", "8.2", "8.3"), ("orin@12.9", "8.8", "9.0")],
)  # fmt: skip
def test_jetsons_have_their_own_cuda_versions(gpu, newest_isa, too_new, here):
    for isa, error in ((newest_isa, None), (too_new, 222)):
        (here / "k").write_bytes(unit("compute_53", isa=isa))
        assert verdict("k", gpu).error == error


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("remark", "remarqué").encode(),
        lambda text: text.replace("ret;", "\xa0ret;").encode("cp1252"),
    ],
    ids=["plain", "crlf", "cr", "bom", "utf-16", "comment", "no-break space"],
)
def test_ptx_passes_in_the_encodings_that_ptxas_takes(save, here):
    (here / "k.ptx").write_bytes(save("// a remark\n" + ptx_text("sm_80").decode()))
    is_taken = run(peers.cuda_13("ptxas"), "-arch=sm_80", "k.ptx", check=False).returncode == 0
    result = verdict("k.ptx", "a100@580")
    assert (result.passes(), result.error) == ((True, None) if is_taken else (False, 218))


@pytest.mark.parametrize("flag", ["--gpu", "--fleet", "--driver"])
def test_an_empty_value_is_an_error(flag, here):
    (here / "k").write_bytes(container("sm_70"))
    assert f"{flag} is empty" in cli("check", "k", flag, "", status=2).stderr


@pytest.mark.parametrize("init_status", [None, 803, 100])
def test_a_broken_driver_is_not_no_gpu(init_status, here):
    (here / "k").write_bytes(container("sm_70"))
    if init_status is None:
        (here / "libcuda.so.1").write_bytes(struct.pack("4s", b"\x7fELF"))
    else:
        run(
            "cc",
            "-shared",
            "-xc",
            "-",
            "-o",
            "libcuda.so.1",
            input=f"int cuInit(int flags) {{ return {init_status}; }}",
        )
    finished = cli("check", "k", env={"LD_LIBRARY_PATH": os.getcwd()}, status=0 if init_status == 100 else 2)
    assert ("has no GPU" in finished.stderr) == (init_status == 100)
    assert (
        cli_json("check", "k", "--gpu", "v100", env={"LD_LIBRARY_PATH": os.getcwd()})["results"][0]["verdict"]
        == "native"
    )
