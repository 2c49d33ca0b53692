"""retarget --lower-target."""

import sys
from pathlib import Path

import pytest

import fatbin
from tests.support.making import ROOT, cli, cli_json, container, image, saxpy, targets
from tests.support.peers import cuobjdump


def test_it_is_never_the_default_and_warns(here):
    saxpy("sm_60").save("pascal")
    (left,) = cli_json("retarget", "pascal", "--gpu", "k40@470", "--dry-run", status=1)["left"]
    assert "--lower-target would try compute_60" in left
    said = cli("retarget", "pascal", "--gpu", "k40@470", "--lower-target", "-o", "kepler").stderr
    assert "sm_35 is assembled from compute_60, so it keeps the branches" in " ".join(said.split())
    assert targets(fatbin.Bundle.open("kepler")) == ["sm_35", "sm_60", "compute_60"]
    assert "sm_35" in cuobjdump("-lelf", "kepler", old=True).stdout
    cli("verify", "kepler")
    demo = [sys.executable, ROOT / "examples/saxpy.py", "kepler"]
    assert "ran sm_35, and all" in cli("vgpu", "--gpu", "k40@470", "--bundle", "kepler", "--", *demo).stdout


@pytest.mark.parametrize(("written_for", "gpu"), [("compute_70", "p100"), ("compute_90", "k40")])
def test_it_does_not_cross_to_the_older_scheduling(written_for, gpu, here):
    Path("b").write_bytes(container(written_for))
    result = fatbin.retarget("b", None, gpu, lower_target=True)
    assert (result.ok, result.warnings) == (False, ())
    assert "schedule threads differently" in result.left[0]
    assert "--lower-target" not in fatbin.retarget("b", None, gpu).left[0]


def test_the_nearest_ptx_is_taken_and_older_ptx_comes_first(here):
    Path("b").write_bytes(container("compute_90", "compute_86", "compute_75"))
    result = fatbin.retarget("b", "out", "v100,a100", lower_target=True)
    cubins = {str(item.target): item.kernel_names for item in fatbin.Bundle.open("out").images if item.kind == "cubin"}
    from_turing = {target: {"mark_compute_75"} for target in ("sm_70", "sm_75", "sm_80")}
    assert cubins == {**from_turing, "sm_86": {"mark_compute_86"}}
    assert len(result.warnings) == 1


def test_an_instruction_that_the_gpu_lacks_is_refused(here):
    body = ".reg .b32 r; redux.sync.add.u32 r, 1, 0xffffffff; ret;"
    Path("b").write_bytes(container(image("compute_80", body=body)))
    result = fatbin.retarget("b", None, "t4", lower_target=True)
    assert (result.ok, result.warnings) == (False, ())
    assert "requires .target sm_80" in result.left[0]


def test_the_isa_version_is_lowered_too(here):
    Path("b").write_bytes(container(image("compute_52", isa="8.8")))
    assert "--lower-target would try a lower ISA" in fatbin.retarget("b", None, "v100@470").left[0]
    assert "--lower-target" not in fatbin.retarget("b", None, "v100@440").left[0]
    result = fatbin.retarget("b", None, "k40@470,v100@470", lower_target=True)
    assert (result.ok, len(result.warnings)) == (True, 1)


def test_ptx_that_needs_no_lowering_comes_before_nearer_ptx_that_does(here):
    Path("b").write_bytes(container(image("compute_70", isa="7.0"), image("compute_80", isa="8.3")))
    fatbin.retarget("b", "out", "a100@470", lower_target=True)
    assert fatbin.Bundle.open("out").images[0].kernel_names == {"mark_compute_70"}
