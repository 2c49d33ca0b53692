"""The driver's own loader against our rules. What the tests print answers what NVIDIA leaves open."""

import zlib
from pathlib import Path

import pytest

import dispatch
import fatbin
from fatbin.formats.device.entry import CODEC_FLAGS, EntryHeader
from fatbin.formats.device.packing import join_entries, write_entry, write_group
from fatbin.targets.arch_list import buildable
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import parse_gpu
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import best, fit, rank
from fatbin.targets.tables import releases
from tests.hardware.machines import (
    SAXPY,
    is_virtual,
    kernel_module_version,
    marks,
    runs_anywhere,
    runs_on,
    stored_image,
)
from tests.support import raw_driver
from tests.support.instructions import differences_from_the_h200
from tests.support.loading_cases import check_forced_jit, check_loading_on_hopper
from tests.support.making import container


def described():
    return dispatch.devices()[0].gpu


def compare_with_the_ranking(cases):
    """Hand each container to the driver. Where the ranking is sure, the driver has to agree."""
    cuda, gpu, differences, compared = raw_driver.start(), described(), [], 0
    for what, data in cases.items():
        images = fatbin.Bundle(data).images
        judgements = list(rank(images, gpu, "driver"))
        chosen = best(judgements)
        outcome = raw_driver.taken(cuda, data, [name for item in images for name in item.kernel_names])
        expected = {judgements[0].error} if not chosen else chosen.image.kernel_names
        doubts = [item.standing for item in judgements] + [fit(item.target, gpu.capability) for item in images]
        if Standing.UNVERIFIED in doubts:
            print(f"{what} gives {outcome}")
            continue
        compared += 1
        if outcome not in expected:
            differences.append(f"{what}: {outcome}, not {expected}")
    assert differences == []
    if not compared:
        pytest.skip("NVIDIA promises nothing here, so the outcome is only observed")


@runs_on("k40@470", "v100@470", "orin", "h200@580", "thor", "rtx5090")
def test_each_target_alone(gpu):
    """This takes in Jetsons, families, sm_101 on Thor, and a new toolkit's cubins on an old driver."""
    cubins = {f"{item.target} from CUDA {item.toolkit}": item for item in marks()}
    texts = {str(target.as_ptx): stored_image(str(target.as_ptx)) for target in buildable()}
    compare_with_the_ranking({what: container(item) for what, item in {**cubins, **texts}.items()})


@runs_anywhere
def test_each_ptx_version(gpu):
    versions = sorted({str(release.ptx_isa) for release in releases()})
    compare_with_the_ranking({f"ISA {isa}": container(stored_image("compute_35", isa=isa)) for isa in versions})


@runs_on("v100@535", "h200@580", "h200@620")
@pytest.mark.parametrize("manifest", [True, False])
def test_each_codec(gpu, manifest):
    images = fatbin.Bundle.open(SAXPY).images
    codecs = ("none", "lz4", "zstd")
    compare_with_the_ranking({codec: container(*images, compress=codec, manifest=manifest) for codec in codecs})


@runs_on("h200@580")
def test_a_group(gpu):
    compare_with_the_ranking({"a group": join_entries([write_group([stored_image("compute_35")] * 2)])})


@runs_on("h200@580", "h200@620")
def test_zlib(gpu):
    item = stored_image("compute_35")
    packed = zlib.compress(item.read() + b"\0")
    whole = write_entry(item, "none")
    header = EntryHeader.read(whole)
    sizes = {"payload_size": len(packed) + -len(packed) % 8, "compressed_size": len(packed)}
    header = header._replace(flags=header.flags | CODEC_FLAGS["zlib"], unpacked_size=item.size + 1, **sizes)
    zipped = header.pack() + whole[64 : header.header_size] + packed.ljust(header.payload_size, b"\0")
    compare_with_the_ranking({"zlib": join_entries([zipped])})


@runs_on("h200@580", env={"CUDA_DISABLE_PTX_JIT": "1", "CUDA_CACHE_DISABLE": "1"})
def test_a_disabled_jit_refuses_ptx_that_is_in_no_cache(gpu):
    assert raw_driver.taken(raw_driver.start(), container(stored_image("compute_35")), ["mark_compute_35"]) == 223


@runs_anywhere
def test_the_tables_know_this_card(gpu):
    found = described()
    try:
        assert parse_gpu(found.name).capability == found.capability
    except fatbin.InputError:
        if is_virtual():
            raise
        pytest.skip(f"products.csv lacks {found.name},{found.capability}")


@runs_on()
def test_the_tables_know_this_driver(gpu):
    reported = described().driver.cuda  # First, since it loads the driver's library.
    branch = kernel_module_version()
    if not branch or "compat" in Path("/proc/self/maps").read_text():
        pytest.skip("the driver's library is not that of a kernel module")
    assert Driver.parse(branch.partition(".")[0]).cuda == reported


def need_hopper_on_580():
    if (described().capability, described().driver.cuda) != ((9, 0), (13, 0)):
        pytest.skip("these outcomes are those of capability 9.0 on driver 580")


@runs_on("h200@580")
def test_containers_load_as_they_did_on_an_h200(gpu):
    need_hopper_on_580()
    check_loading_on_hopper(stored_image)


@runs_on("h200@580", env={"CUDA_FORCE_PTX_JIT": "1"})
def test_forced_jit_ignores_cubins_in_containers_only(gpu):
    need_hopper_on_580()
    check_forced_jit(stored_image)


@runs_on("h200@580")
def test_instructions_give_the_same_results_on_real_and_virtual_gpus(gpu):
    """Both are held to one stored table, so the machine with the GPU needs no clang."""
    if described().capability < (9, 0):
        pytest.skip("the table has instructions of capability 9.0")
    assert differences_from_the_h200() == []
