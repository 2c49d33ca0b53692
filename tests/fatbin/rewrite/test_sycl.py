"""A stand-in for DPC++'s programs, whose images the example plugin loads. tests/world has the real ones."""

import struct
from pathlib import Path

import lief
import pytest
import zstandard

import fatbin
from tests.support import sycl
from tests.support.making import cli, cli_json, ptx_text
from tests.support.rewritten import stripped
from tests.support.sycl import SYCL_SECTION, images_that_run, stand_in

pytestmark = pytest.mark.xdist_group("offloading")
GPUS = "k40@470,v100@470,a100"


def indexed(path):
    """The bytes that each row of .tgtimg gives, as lief reads the relocations."""
    binary = lief.parse(str(path))
    index = binary.get_section(".tgtimg")
    addends = {relocation.address: relocation.addend for relocation in binary.dynamic_relocations}
    rows = enumerate(struct.iter_unpack("<QQ", index.content))
    places = [(addends.get(index.virtual_address + 16 * number, stored), size) for number, (stored, size) in rows]
    return [bytes(binary.get_content_from_virtual_address(*place)) for place in places]


def containers_in(path):
    content = Path(path).read_bytes()
    return [content[found.offset :][: found.size] for found in fatbin.inspect(path)[0].containers]


@pytest.mark.parametrize(
    ("section", "flags"), [(SYCL_SECTION, ["-no-pie"]), (SYCL_SECTION, ["-pie", "-s"]), (".rodata", ["-pie"])]
)
def test_an_ordinary_build_is_mended_and_then_pruned(section, flags, here):
    stand_in("app", *flags, section=section)
    result = fatbin.retarget("app", "more", GPUS, lower_target=True)
    assert [(old.verdict, new.verdict) for old, new in result.changes] == [
        ("fails", "native"), ("fails", "native"), ("jit", "native"),
    ]  # fmt: skip
    assert images_that_run(GPUS, stripped("more")) == ["sm_35", "sm_70", "sm_80"]
    assert indexed("more") == containers_in("more")

    pruned = fatbin.prune("more", "fewer", "a100")
    assert pruned.size_after < pruned.size_before
    assert images_that_run("a100", "fewer", ptx_from="more") == ["sm_80"]
    assert indexed("fewer") == containers_in("fewer")


def test_a_build_through_the_folder_is_native_everywhere(sdk_folder, here):
    stand_in("app", tools=(sdk_folder / "bin/ptxas", sdk_folder / "bin/fatbinary"))
    assert [result.verdict for result in fatbin.check("app", GPUS)] == ["native"] * 3
    assert images_that_run(f"{GPUS},p100", "app") == ["sm_35", "sm_70", "sm_80", "compute_50"]


def test_checks_advice_is_what_retarget_can_do(here):
    stand_in("app")
    k40, v100, a100 = fatbin.check("app", GPUS)
    assert "`fatbin retarget --lower-target --gpu 3.5@470 app" in k40.fix
    assert "`fatbin retarget --gpu 7.0@470 app" in v100.fix
    assert a100.fix.startswith("Run `fatbin retarget --gpu 8.0 app")
    assert fatbin.retarget("app", None, "v100@470,a100").ok


def test_each_fatbin_has_to_load_though_another_has_its_kernels(here):
    for name, target in (("other.fatbin", "sm_80"), ("saxpy.fatbin", "sm_50")):
        sycl.as_dpcpp_does(sycl.nvidias_tools(), name, sycl.saxpy_ptx(target), target)
    sycl.link_stand_in("app")
    (result,) = fatbin.check("app", "p100")
    assert not result.passes()
    assert "DPC++ takes one without a look at the GPU" in result.reason
    assert result.fix.startswith("Rebuild for sm_50 alone, with the toolkit folder")


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("const void *kept = second;", "is in no table that we know"),
        ("const void *image(void) { return second; }", "computes the address"),
        ('__asm__(".globl second");', "through the symbol second"),
    ],
)
def test_an_image_that_something_else_refers_to_stays_where_it_is(reference, reason, here):
    stand_in("app", "-no-pie", f"-DANOTHER_REFERENCE={reference}")
    assert reason in cli("retarget", "app", "--gpu", "a100", "-o", "more", status=2).stderr
    assert not Path("more").exists()
    result = fatbin.prune("app", "fewer", "a100")
    assert result.size_after == result.size_before
    assert images_that_run("a100", "fewer") == ["compute_50"]


def test_compressed_images_are_judged_and_not_changed(here):
    stand_in("app")
    for name in ("other.fatbin", "saxpy.fatbin"):
        Path(name).write_bytes(zstandard.compress(Path(name).read_bytes()))
    sycl.link_stand_in("app")
    assert [result.verdict for result in fatbin.check("app", GPUS)] == ["fails", "fails", "jit"]
    assert "retarget" not in fatbin.check("app", "a100")[0].fix
    assert "without --offload-compress" in cli("retarget", "app", "--gpu", "a100", "-o", "out", status=2).stderr


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_ZTS5saxpy", "saxpy"),
        ("_ZTSN2ns4fillIfEE", "ns::fill<float>"),
        ("_ZTSN2ns4fillIfEE_with_offset", "ns::fill<float> [with offset]"),
        ("_ZTS16copy_with_offset", "copy_with_offset"),
        ("_ZTSZ4mainEUlvE_", "main::{lambda()#1}"),
    ],
)
def test_kernels_go_by_their_own_names(symbol, name, here):
    Path("k.ptx").write_bytes(ptx_text("sm_50", symbol))
    (kernel,) = cli_json("inspect", "k.ptx", "--kernels")["containers"][0]["images"][0]["kernels"]
    assert (kernel["name"], kernel["demangled"]) == (symbol, name)
