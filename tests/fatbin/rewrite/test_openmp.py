"""OpenMP programs from clang-19 and the toolkit folder, under LLVM's own plugin."""

import re
import shutil
import struct
from functools import cache
from pathlib import Path

import lief
import pytest

import fatbin
from fatbin.formats.device.offload_binary import read_binaries
from tests.support.making import FIXTURES, SAXPY, cli, cli_json, targets, toolkit
from tests.support.openmp import LLVM_LIBRARIES, ON_THE_DEVICE, OPENMP_SUM, clang_openmp, run_openmp
from tests.support.peers import cuda_13, run, system_tool
from tests.support.programs import images_in
from tests.support.rewritten import follow_advice, stripped

pytestmark = pytest.mark.xdist_group("offloading")
LINKS = {
    "fixed": ["-no-pie"],
    "lld": ["-fuse-ld=lld"],
    "packed and stripped": ["-Wl,-z,pack-relative-relocs,-z,now", "-s"],
}
ARCH = ["--offload-arch=sm_35,sm_70,sm_80", "-foffload-lto"]


@pytest.fixture(scope="module")
def built(sdk_folder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("openmp")
    clang_openmp(sdk_folder, *ARCH, "-c", OPENMP_SUM, "-fPIC", "-o", folder / "sum.o")

    @cache
    def link(*flags, **env):
        program = folder / f"app{link.cache_info().currsize}"
        clang_openmp(sdk_folder, *ARCH, folder / "sum.o", *flags, "-o", program, env=env)
        return program

    return link


def cubins_in(path):
    return sorted(target for target in images_in(path) if target.startswith("sm_"))


def ptx_of(program, target):
    images = [image for found in fatbin.inspect(program)[0].containers for image in found.images]
    Path("kept.ptx").write_bytes(next(image for image in images if str(image.target) == target).read())
    return "kept.ptx"


def binaries_in(path):
    binary = lief.parse(str(path))
    return list(read_binaries(bytes(binary.get_section(".llvm.offloading").content)))


@pytest.mark.parametrize("gpu", ["k40@470", "v100", "a100"])
def test_one_program_runs_on_each_gpu_with_no_bundle(gpu, built):
    assert run_openmp(gpu, built()).stdout == ON_THE_DEVICE


def test_one_program_uses_two_kinds_of_gpu_in_turn(sdk_folder, here):
    source = FIXTURES / "kernels/openmp_devices.c"
    clang_openmp(sdk_folder, "--offload-arch=sm_70,sm_80", "-foffload-lto", source, "-o", "app")
    *devices, total = map(int, run_openmp("v100,a100", "app").stdout.split())
    assert devices in ([0, 1, 0, 1], [1, 0, 1, 0])  # LLVM numbers the devices in the order of their images.
    assert total == sum(i * i for i in range(100))


def test_a_driver_that_is_too_old_for_any_cubin_is_named(built):
    assert fatbin.check(built(), "v100@440")[0].fix.startswith("Update the driver")
    assert "takes no cubin of CUDA 11.8" in fatbin.retarget(built(), None, "v100@440").left[0]


def test_checks_advice_takes_it_to_a_newer_gpu_and_prune_makes_it_smaller(built, here):
    shutil.copy(built(), "app")
    assert "offloading is mandatory" in run_openmp("h100", "app", status=(-6, 134)).stderr
    (result,) = fatbin.check("app", "h100")
    assert result.verdict == "fails"
    assert result.reason.startswith("No image for 2 kernels: sm_35 is for")
    assert "compute_80 is PTX" in result.reason
    follow_advice(result)
    assert [run_openmp(gpu, "new/app").stdout for gpu in ("h100", "k40@470")] == [ON_THE_DEVICE] * 2

    assert "kernels of" not in cli("diff", "app", "new/app", "--gpu", "h100").stdout

    pruned = fatbin.prune("new/app", "small", "h100,v100")
    assert cubins_in("small") == ["sm_70", "sm_90"]
    assert pruned.size_after < built().stat().st_size
    assert run_openmp("h100", "small").stdout == ON_THE_DEVICE
    fatbin.retarget("small", "again", "a100")
    assert run_openmp("a100", stripped("again")).stdout == ON_THE_DEVICE


@pytest.mark.parametrize("link", LINKS)
def test_each_kind_of_link(link, built, here):
    fatbin.retarget(built(*LINKS[link]), "more", "h100")
    assert run_openmp("h100", stripped("more")).stdout == ON_THE_DEVICE
    result = fatbin.prune(built(*LINKS[link]), "fewer", "v100")
    assert result.size_after <= result.size_before - 24000
    assert run_openmp("v100", stripped("fewer", "llvm-strip-19")).stdout == ON_THE_DEVICE


def test_a_library(built, here):
    fatbin.retarget(built("-shared"), "libsum.so", "h100")
    run("cc", "-o", "app", here / "libsum.so")
    assert run_openmp("h100", "app").stdout == ON_THE_DEVICE


def test_its_binaries_keep_their_bytes_and_llvm_reads_the_new_one(built, here):
    fatbin.retarget(built(), "app", "h100")
    new, *kept = binaries_in("app")
    assert [binary.data for binary in kept] == [binary.data for binary in binaries_in(built())]
    label = kept[0].entries[0].label
    assert new.entries[0].label == label._replace(strings={**label.strings, "arch": "sm_90"})
    listed = run(system_tool("llvm-objdump-19"), "--offloading", "app").stdout.split()
    assert [listed.count(word) for word in ("sm_90", "openmp", "nvptx64-nvidia-cuda")] == [1, 4, 4]
    program = lief.parse("app")
    sizes = [symbol.size for symbol in program.symbols if ".device_image" in symbol.name]
    assert {len(binary.data) for binary in kept} <= set(sizes)


def test_prune_keeps_the_images_for_other_devices(sdk_folder, here):
    devices = ["-fopenmp-targets=nvptx64,x86_64-pc-linux-gnu", "-Xopenmp-target=nvptx64", "--offload-arch=sm_70,sm_80"]
    clang_openmp(sdk_folder, *devices, "-foffload-lto", OPENMP_SUM, "-o", "app")
    fatbin.prune("app", "small", "a100")
    labels = [binary.entries[0].label.strings for binary in binaries_in("small")]
    assert sorted(label["triple"].partition("-")[0] for label in labels) == ["nvptx64", "x86_64"]
    assert run_openmp("a100", "small").stdout == ON_THE_DEVICE


def test_a_cubin_that_the_plugin_would_misread_is_not_added(built):
    result = fatbin.retarget(built(), None, "rtx5090")
    assert not result.ok
    assert "build it again with LLVM 21" in result.left[0]
    assert "LLVM 21" in fatbin.check(built(), "rtx5090")[0].fix


@pytest.mark.parametrize(("cuda", "gpu"), [("13", "a40"), ("12.9", "a40@470")])
def test_a_cubin_that_would_not_load_is_made_again(cuda, gpu, sdk_folder, here):
    root = cuda_13("ptxas").parents[1] if cuda == "13" else toolkit(cuda).root
    flags = ["--offload-arch=sm_80", "-foffload-lto", OPENMP_SUM, "-o", "app"]
    said = clang_openmp(sdk_folder, *flags, env={"FATBIN_CUDA_PATH": str(root), "FATBIN_OFFLINE": "1"}).stderr
    assert ("plugin misreads this sm_80 cubin" in said) == (cuda == "13")
    assert fatbin.check("app", gpu)[0].fix.startswith("Run `fatbin retarget --gpu")
    assert run_openmp(gpu, "app", status=(-6, -11, 134, 139)).stdout == ""
    (change,) = fatbin.retarget("app", "mended", gpu).changes
    assert (change.before.verdict, change.after.verdict, len(binaries_in("mended"))) == ("fails", "native", 1)
    assert run_openmp(gpu, "mended").stdout == ON_THE_DEVICE


def test_one_cubin_that_would_not_load_fails_the_program_though_another_would(sdk_folder, here):
    flags = ["--offload-arch=sm_80,sm_86", "-foffload-lto", OPENMP_SUM, "-o", "app"]
    clang_openmp(sdk_folder, *flags, env={"FATBIN_CUDA_PATH": toolkit("12.9").root})
    fatbin.retarget("app", "half", "a100@470")
    assert run_openmp("a40@470", "half", status=(-6, -11, 134, 139)).stdout == ""
    (result,) = fatbin.check("half", "a40@470")
    assert (result.verdict, "may take that cubin" in result.reason) == ("fails", True)
    follow_advice(result)
    fatbin.prune("half", "small", "a40@470")
    assert [run_openmp("a40@470", program).stdout for program in ("new/half", "small")] == [ON_THE_DEVICE] * 2


@pytest.mark.parametrize("field", [8, 16], ids=["version", "fatbin"])
def test_a_cubin_runs_and_is_judged_though_the_ptx_after_it_cannot_be_read(field, built, here):
    content = bytearray(built().read_bytes())
    for trailer in re.finditer(b"FATBINPX", content):
        content[trailer.start() + field] ^= 0x40
    shutil.copy(built(), "app")
    Path("app").write_bytes(content)
    assert [result.verdict for result in fatbin.check("app", "v100,h100")] == ["native", "fails"]
    assert run_openmp("v100", "app", "--bundle", ptx_of(built(), "compute_70")).stdout == ON_THE_DEVICE


def test_a_lowered_cubin_that_would_not_load_is_lowered_again(sdk_folder, here):
    env = {"FATBIN_CUDA_PATH": toolkit("12.9").root}
    clang_openmp(sdk_folder, "--offload-arch=sm_86", "-foffload-lto", OPENMP_SUM, "-o", "app", env=env)
    cli("retarget", "app", "--gpu", "a100", "--lower-target", "-o", "low", env=env)
    follow_advice(fatbin.check("low", "a40@470")[0])
    assert run_openmp("a40@470", "new/low").stdout == ON_THE_DEVICE


def test_prune_says_which_ptx_only_retarget_can_use(built):
    causes = [[stayed.cause for stayed in fatbin.prune(built(), None, gpu).stayed] for gpu in ("a100", "h100")]
    assert causes == [["usable"], ["for_retarget"]]


def test_lowering_keeps_the_ptx_as_it_was_written(built, here):
    fatbin.prune(built(), "ampere", "a100")
    assert "--lower-target" in fatbin.check("ampere", "t4")[0].fix
    assert fatbin.retarget("ampere", "app", "t4", lower_target=True).warnings
    assert images_in("app") == {"sm_75", "sm_80", "compute_80"}
    assert run_openmp("t4", "app").stdout == ON_THE_DEVICE


def test_a_program_from_nvidias_tools_can_be_pruned_and_has_no_ptx_to_add_from(openmp_program, here):
    (left,) = cli_json("retarget", openmp_program, "--gpu", "h100", "--dry-run", status=1)["left"]
    assert "-foffload-lto and the toolkit folder" in left
    assert "--offload-arch" in fatbin.check(openmp_program, "h100")[0].fix
    fatbin.prune(openmp_program, "small", "a100")
    assert cubins_in("small") == ["sm_80"]
    (text,) = openmp_program.parent.glob("program.*sm_80.s")
    assert run_openmp("a100", "small", "--bundle", text).stdout == ON_THE_DEVICE


def assert_left_alone(program, reason):
    pruned = fatbin.prune(program, "fewer", "v100")
    retargeted = fatbin.retarget(program, "more", "h100")
    assert (pruned.ok, retargeted.ok) == (True, False)
    assert all(reason in result.left[0] for result in (pruned, retargeted))
    assert Path("fewer").read_bytes() == Path("more").read_bytes() == Path(program).read_bytes()


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("HIDDEN(images = ADDR(.llvm.offloading));", "is in no table that fatbin knows"),
        ("SECTIONS { .llvm.offloading : { images = .; *(.llvm.offloading) } } INSERT AFTER .rodata;", "is in no table"),
    ],
)
def test_images_that_something_else_refers_to_are_not_moved(script, reason, built, here):
    Path("refer.c").write_text("extern const char images[]; const void *kept = images;")
    Path("script").write_text(script)
    linking = ["-Wl,-T,script"] if "SECTIONS" in script else ["script"]
    assert_left_alone(built(here / "refer.c", *linking), reason)


def test_a_descriptor_with_another_count_is_refused(built, here):
    binary = lief.parse(str(built()))
    offset = binary.virtual_address_to_offset(binary.get_symbol(".omp_offloading.descriptor").value)
    content = bytearray(built().read_bytes())
    content[offset] = 2
    Path("app").write_bytes(content)
    assert_left_alone("app", "does not belong to one descriptor")


def test_a_partial_link_is_refused(built, here):
    run("cc", built("-r", "-lomptarget.devicertl"), "-o", "app", f"-L{LLVM_LIBRARIES}", "-lomp", "-lomptarget")
    assert_left_alone("app", "as after clang -r")
    assert "retarget" not in fatbin.check("app", "h100")[0].fix


def test_rows_that_lead_to_whole_binaries_stay_so(built, here):
    """That is the table of LLVM 17 and older."""
    program = built("-no-pie")
    Path("app").write_bytes(program.read_bytes().replace(table_of(program, whole=False), table_of(program, whole=True)))
    assert Path("app").read_bytes() != program.read_bytes()
    fatbin.retarget("app", "more", "h100")
    assert table_of("more", whole=True) in Path("more").read_bytes()


def table_of(program, whole):
    """What the rows of a program with fixed addresses have to be."""
    binary = lief.parse(str(program))
    section = binary.get_section(".llvm.offloading").virtual_address
    kernels = binary.get_section("omp_offloading_entries")
    rows = b""
    for found in binaries_in(program):
        (entry,) = found.entries
        start = section + found.offset + (0 if whole else entry.offset)
        end = start + len(found.data if whole else entry.content)
        rows += struct.pack("<4Q", start, end, kernels.virtual_address, kernels.virtual_address + kernels.size)
    return rows


@pytest.fixture
def with_cuda(built, sdk_folder, here):
    """A library of OpenMP's images and then CUDA's, where the end of the former is the start of the latter."""
    cli("nvcc", "--arch", "sm_70,sm_80", "-c", SAXPY, "-Xcompiler", "-fPIC", "-o", "saxpy.o")
    runtime = [f"-L{sdk_folder}/lib64", f"-Wl,-rpath,{sdk_folder}/lib64", "-lcudart"]
    return lambda *flags: built(here / "saxpy.o", "-shared", *runtime, *flags)


def test_cudas_fatbins_in_the_same_file_are_rewritten_too(with_cuda):
    assert fatbin.retarget(with_cuda(), "more", "h100").ok
    fatbin.prune("more", "libboth.so", "h100")
    assert sorted(targets(found)[0] for found in fatbin.inspect("libboth.so")[0].containers) == ["sm_90"] * 2
    run("cc", "-o", "app", Path("libboth.so").absolute())
    assert run_openmp("h100", "app").stdout == ON_THE_DEVICE


def test_cudas_fatbins_are_pruned_though_openmps_images_cannot_move(with_cuda):
    program = with_cuda("-Wl,--emit-relocs")
    (left,) = fatbin.prune(program, "fewer", "v100").left
    assert "--emit-relocs" in left
    kept = {found.section: targets(found) for found in fatbin.inspect("fewer")[0].containers}
    assert (kept[".nv_fatbin"], len(kept[".llvm.offloading"])) == (["sm_70"], 6)
    assert "retarget" not in fatbin.check(program, "h100")[0].fix
