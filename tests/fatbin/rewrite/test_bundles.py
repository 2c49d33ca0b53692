"""prune and retarget on bundles: which images stay, and which are added."""

import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fatbin
from fatbin.rewrite import prune
from fatbin.targets.gpu import parse_gpus
from fatbin.targets.ranking import best, rank
from tests.support.making import NO_PTXAS, cli, container, image, saxpy, targets
from tests.support.peers import run

POOL = ["sm_35", "sm_70", "sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f", "compute_35", "compute_80", "compute_90a"]
GPUS = ["k40", "p100@440", "v100@470", "a100", "rtx3060@535", "8.7", "l4", "h100", "b300", "rtx5090"]


@settings(max_examples=60)
@given(
    names=st.lists(st.sampled_from(POOL), min_size=1, unique=True),
    gpus=st.lists(st.sampled_from(GPUS), min_size=1, max_size=3),
    compress=st.sampled_from(["none", "lz4", "zstd", "solid"]),
)
def test_each_gpu_takes_the_same_image_after_a_prune(names, gpus, compress, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prune")
    old = fatbin.Bundle(container(*names, compress=compress, manifest=True))
    old.save(folder / "old")
    new = fatbin.Bundle.open(fatbin.prune(folder / "old", folder / "new", gpus).output)
    assert fatbin.verify(new) == []
    assert 1 <= len(new.images) <= 2 * len(gpus)
    for gpu in parse_gpus(gpus):
        was, now = (best(rank(bundle.images, gpu)) for bundle in (old, new))
        assert (was and was.image.read()) == (now and now.image.read())


@pytest.mark.parametrize(
    ("flags", "kept", "status"),
    [
        ("--gpu 8.6", ["sm_80"], 0),
        ("--gpu k40,p100", ["sm_35", "compute_35"], 0),
        ("--gpu v100 --keep-ptx", ["sm_70", "compute_80"], 0),
        ("--gpu k10", ["compute_35"], 1),
    ],
)
def test_what_prune_keeps(flags, kept, status, here):
    saxpy().save("old")
    cli("prune", "old", *flags.split(), "-o", "new", status=status)
    assert targets(fatbin.Bundle.open("new")) == kept


def test_a_dry_run_gives_the_sizes_and_the_input_is_never_written(here):
    saxpy().save("old")
    os.link("old", "same")
    assert "(dry run)" in cli("prune", "old", "--gpu", "v100", "--dry-run", "-o", "new").stdout
    assert "also an input" in cli("prune", "old", "--gpu", "v100", "-o", "same", status=2).stderr
    assert "also an input" in cli("retarget", "old", "--gpu", "h100", "-o", ".", status=2).stderr
    assert sorted(os.listdir()) == ["old", "same"]
    assert fatbin.prune("old", None, "v100").size_after == os.path.getsize(fatbin.prune("old", "new", "v100").output)


def test_a_result_that_serves_a_gpu_worse_is_not_written(here, monkeypatch):
    saxpy().save("old")
    monkeypatch.setattr(prune, "_used_by", lambda gpu, found: found.images[-2:])
    with pytest.raises(fatbin.InputError, match="V100 would go from native to jit"):
        fatbin.prune("old", "new", "v100")
    assert os.listdir() == ["old"]


def test_a_changed_image_is_not_given_a_fresh_manifest(here):
    (here / "old").write_bytes(
        container("sm_70", "sm_80", "compute_80", compress="none", manifest=True).replace(b"ret;", b"ret ")
    )
    with pytest.raises(fatbin.FormatError, match="old: compute_80 has changed"):
        fatbin.retarget("old", "new", "h100")


@pytest.mark.parametrize("compress", ["lz4", "solid"])
def test_a_retargeted_bundle_keeps_its_manifest_and_types(compress, here):
    saxpy(compress=compress).save("old")
    assert fatbin.retarget("old", "new", "p100,h100,h200@535").ok
    new = fatbin.Bundle.open("new")
    assert (targets(new)[:2], len(new.images), fatbin.verify(new)) == (["sm_60", "sm_90"], 7, [])
    assert new.images[1].kernels[0].params == saxpy().images[0].kernels[0].params


def test_retarget_takes_a_ptxas_that_knows_the_ptx_and_suits_the_driver(here):
    (here / "old").write_bytes(container(image("compute_75", isa="8.5"), image("compute_52", isa="7.0")))
    for gpu, toolkit, kernel in [("a100@535", "12.9", "mark_compute_75"), ("a100@470", "11.8", "mark_compute_52")]:
        added = fatbin.Bundle.open(fatbin.retarget("old", "new", gpu).output).images[0]
        assert (str(added.toolkit), added.kernel_names) == (toolkit, {kernel})
    assert (
        "cuda-11.8" in cli("retarget", "old", "--gpu", "p100", "--dry-run", "--offline", env=NO_PTXAS, status=2).stderr
    )


def test_retarget_uses_the_stored_options(here):
    (here / "old").write_bytes(container(replace(image("compute_75"), options="--maxrregcount=40 -o /dev/full")))
    said = cli(
        "retarget", "old", "--gpu", "l4", "-o", "new", "-v", env={"FATBIN_CACHE_DIR": "c", "TMPDIR": str(here)}
    ).stderr
    assert "-arch sm_89 --maxrregcount=40 input.ptx -o output.cubin" in said
    assert "ptxas" not in cli("retarget", "old", "--gpu", "l4", "-o", "new", "-v", env={"FATBIN_CACHE_DIR": "c"}).stderr


def test_bare_ptx_becomes_a_bundle(here):
    (here / "k.ptx").write_bytes(image("compute_90a").read())
    assert targets(fatbin.Bundle.open(fatbin.retarget("k.ptx", "new", "h100").output)) == ["sm_90a", "compute_90a"]


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("compute_90", {}, "there is no PTX for this GPU"),
        ("compute_75", {"isa": "9.0"}, "no ptxas both knows its PTX (ISA 9.0) and makes cubins that driver 535"),
        ("compute_75", {"body": "nonsense;"}, "refuses its PTX"),
    ],
)
def test_retarget_names_what_it_cannot_serve(name, settings, words, here):
    (here / "old").write_bytes(container(image(name, **settings)))
    said = cli("retarget", "old", "--gpu", "a100@535", "-o", "new", status=1).stderr
    assert f"old: no sm_80 for mark_{name}: " in said
    assert words in said


def test_a_new_cubin_does_not_hide_newer_ptx_of_its_major(here):
    fatbin.Bundle(container("compute_75", "compute_86")).save("in.fatbin")
    assert fatbin.retarget("in.fatbin", "out.fatbin", "a100")
    kernels = {str(image.target): image.kernel_names for image in fatbin.Bundle.open("out.fatbin").images}
    assert (kernels["sm_80"], kernels["sm_86"]) == ({"mark_compute_75"}, {"mark_compute_86"})


def test_code_that_a_program_links_as_it_runs_is_kept(here):
    fatbin.embed(container(*(image(f"sm_{n}", flags=("-c",)) for n in (75, 80, 90))), "in.o", symbol="callback")
    assert [(bool(result), "link it" in result.fix) for result in fatbin.check("in.o", "h100")] == [(False, True)]
    assert fatbin.prune("in.o", "out.o", "h100")
    assert targets(fatbin.inspect("out.o")[0].containers[0]) == ["sm_90"]


def test_a_member_of_a_static_library_that_is_no_object_is_reported(here):
    saxpy().save("k.fatbin")
    (here / "notes.txt").write_text("no device code")
    run("ar", "rcD", "lib.a", "k.fatbin", "notes.txt")
    assert fatbin.prune("lib.a", None, "v100").left == ("lib.a!k.fatbin was left as it was: it is not an object file",)
