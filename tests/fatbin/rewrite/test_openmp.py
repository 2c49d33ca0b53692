"""OpenMP programs from clang-19 and the toolkit folder, under LLVM's own plugin."""

import re
import shlex
import shutil
from functools import cache
from pathlib import Path

import lief
import pytest

import fatbin
from fatbin.formats.device.offload_binary import read_binaries
from tests.support.making import cli, cli_json, toolkit
from tests.support.openmp import ON_THE_DEVICE, OPENMP_SUM, clang_openmp, run_openmp
from tests.support.peers import cuda_13, run, system_tool
from tests.support.programs import images_in
from tests.support.rewritten import stripped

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


def binaries_in(path):
    binary = lief.parse(str(path))
    return list(read_binaries(bytes(binary.get_section(".llvm.offloading").content)))


@pytest.mark.parametrize("gpu", ["k40@470", "v100", "a100"])
def test_one_program_runs_on_each_gpu_with_no_bundle(gpu, built):
    assert run_openmp(gpu, built()).stdout == ON_THE_DEVICE


def test_checks_advice_takes_it_to_a_newer_gpu_and_prune_makes_it_smaller(built, here):
    shutil.copy(built(), "app")
    assert "offloading is mandatory" in run_openmp("h100", "app", status=(-6, 134)).stderr
    (result,) = fatbin.check("app", "h100")
    assert result.verdict == "fails"
    cli(*shlex.split(re.search("`fatbin (.*)`", result.fix)[1]))
    assert [run_openmp(gpu, "new/app").stdout for gpu in ("h100", "k40@470")] == [ON_THE_DEVICE] * 2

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
    targets = ["-fopenmp-targets=nvptx64,x86_64-pc-linux-gnu", "-Xopenmp-target=nvptx64", "--offload-arch=sm_70,sm_80"]
    clang_openmp(sdk_folder, *targets, "-foffload-lto", OPENMP_SUM, "-o", "app")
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
    clang_openmp(sdk_folder, *flags, env={"FATBIN_CUDA_PATH": str(root), "FATBIN_OFFLINE": "1"})
    assert run_openmp(gpu, "app", status=(-6, -11, 134, 139)).stdout == ""
    (change,) = fatbin.retarget("app", "mended", gpu).changes
    assert (change.before.verdict, change.after.verdict, len(binaries_in("mended"))) == ("fails", "native", 1)
    assert run_openmp(gpu, "mended").stdout == ON_THE_DEVICE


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


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("HIDDEN(images = ADDR(.llvm.offloading));", "is in no table that we know"),
        ("SECTIONS { .llvm.offloading : { images = .; *(.llvm.offloading) } } INSERT AFTER .rodata;", "its images"),
    ],
)
def test_images_that_something_else_refers_to_are_not_moved(script, reason, built, here):
    Path("refer.c").write_text("extern const char images[]; const void *kept = images;")
    Path("script").write_text(script)
    linking = ["-Wl,-T,script"] if "SECTIONS" in script else ["script"]
    program = built(here / "refer.c", *linking)
    for command, gpu in (("prune", "v100"), ("retarget", "h100")):
        assert reason in cli(command, program, "--gpu", gpu, "-o", "out", status=2).stderr
    assert not Path("out").exists()


def test_a_descriptor_with_another_count_is_refused(built, here):
    binary = lief.parse(str(built()))
    offset = binary.virtual_address_to_offset(binary.get_symbol(".omp_offloading.descriptor").value)
    content = bytearray(built().read_bytes())
    content[offset] = 2
    Path("app").write_bytes(content)
    with pytest.raises(fatbin.InputError, match="does not belong to one descriptor"):
        fatbin.retarget("app", None, "h100")
