"""A stand-in for DPC++'s programs, whose images the example plugin loads. tests/world has the real ones."""

import struct
from pathlib import Path

import lief
import pytest
import zstandard

import fatbin
from tests.support import sycl
from tests.support.making import cli_json, ptx_text
from tests.support.rewritten import follow_advice, stripped
from tests.support.sycl import SYCL_SECTION, build_program, images_that_run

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
    build_program("app", *flags, section=section)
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
    build_program("app", tools=(sdk_folder / "bin/ptxas", sdk_folder / "bin/fatbinary"))
    assert [result.verdict for result in fatbin.check("app", GPUS)] == ["native"] * 3
    assert images_that_run(f"{GPUS},p100", "app") == ["sm_35", "sm_70", "sm_80", "compute_50"]


def test_checks_advice_is_what_retarget_can_do(here):
    build_program("app")
    k40, v100, a100 = fatbin.check("app", GPUS)
    assert ["--lower-target" in result.fix for result in (k40, v100, a100)] == [True, False, False]
    for result in (k40, v100, a100):
        follow_advice(result)
        assert fatbin.check("new/app", [result.gpu])[0].verdict == "native"


def test_retarget_is_not_advised_where_it_cannot_work(here):
    build_program("app")
    assert "retarget" not in fatbin.check("app", "v100@440")[0].fix
    sycl.link_program("app.o", "-c")
    assert "retarget" not in fatbin.check("app.o", "a100")[0].fix


def test_each_fatbin_has_to_load_though_another_has_its_kernels(here):
    for name, target in (("other.fatbin", "sm_80"), ("saxpy.fatbin", "sm_50")):
        sycl.as_dpcpp_does(sycl.nvidias_tools(), name, sycl.saxpy_ptx(target), target)
    sycl.link_program("app")
    (result,) = fatbin.check("app", "p100")
    assert not result.passes()
    assert "DPC++ takes one without checking the GPU" in result.reason
    assert result.fix.startswith("Rebuild for sm_50 alone, with the toolkit folder")


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        ("const void *kept = second;", "is in no table that fatbin knows"),
        ("const void *image(void) { return second; }", "computes the address"),
        ('__asm__(".globl second");', "through the symbol second"),
    ],
)
def test_an_image_that_something_else_refers_to_stays_where_it_is(reference, reason, here):
    build_program("app", "-no-pie", f"-DANOTHER_REFERENCE={reference}")
    assert reason in cli_json("retarget", "app", "--gpu", "a100", "-o", "more", status=1)["left"][0]
    assert Path("more").read_bytes() == Path("app").read_bytes()
    result = fatbin.prune("app", "fewer", "a100")
    assert result.size_after == result.size_before
    assert images_that_run("a100", "fewer") == ["compute_50"]


def test_compressed_images_are_judged_and_not_changed(here):
    build_program("app")
    for name in ("other.fatbin", "saxpy.fatbin"):
        Path(name).write_bytes(zstandard.compress(Path(name).read_bytes()))
    sycl.link_program("app")
    assert [result.verdict for result in fatbin.check("app", GPUS)] == ["fails", "fails", "jit"]
    assert "retarget" not in fatbin.check("app", "a100")[0].fix
    assert "without --offload-compress" in fatbin.retarget("app", None, "a100").left[0]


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
