"""The slips that users make. None of them may pass a gate, or lose a file."""

import pickle
from pathlib import Path

import pytest

import fatbin
from fatbin.vgpu.launcher import environment
from tests.support.making import FIXTURES, SAXPY, cli, cli_json, container, saxpy, targets


@pytest.fixture(autouse=True)
def files(here):
    whole = bytes(saxpy(compress="none"))
    Path("k.fatbin").write_bytes(whole)
    Path("changed.fatbin").write_bytes(whole.replace(b"fma.rn.f32", b"fma.rz.f32", 1))
    Path("two.fatbin").write_bytes(whole * 2)
    Path("k.cu").write_text('#include "config"\n' + SAXPY.read_text())
    Path("config").write_text("// a header\n")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build k.cu --arch sm_70 --depfile k.cu", "also an input"),
        ("build k.cu --arch sm_70 -o config", "also an input"),
        ("build --arch sm_70 -o other.cu k.cu", "named like a source"),
        ("build k.cu --arch sm_70 -o k.ptx", "fatbin extract"),
        ("build k.cu --arch sm_70 -o same --depfile same", "both the output"),
        ("build k.cu --arch sm_70 -o new/", "names a folder"),
        ("build k.cu --arch sm_70 -rdc=true", "No such option '-rdc'"),
        ("build k.cu --arch a100@470", "a target has no driver"),
        ("check changed.fatbin --gpu a100", "compute_35 has changed"),
        ("check changed.fatbin --gpu p100 --loader dispatch", "compute_35 has changed"),
        ("extract changed.fatbin --arch compute_35 -o images", "compute_35 has changed"),
        ("embed changed.fatbin --symbol s -o s.o", "compute_35 has changed"),
        ("pack two.fatbin -o out", "more than one container"),
        ("vgpu --gpu v100 --fail cuLaunchKernal=1 -- true", "did you mean cuLaunchKernel?"),
        ("vgpu --gpu v100 --trace no/file -- true", "cannot write no/file"),
    ],
)
def test_it_is_refused_and_nothing_is_written(command, message, here):
    before = {path: path.read_bytes() for path in here.iterdir()}
    assert message in cli(*command.split(), status=2).stderr
    assert {path: path.read_bytes() for path in here.iterdir()} == before


def test_a_repeated_flag_adds_up():
    Path("east").write_text("Tesla V100, 7.0, 470.256.02\n")
    Path("west").write_text("NVIDIA A100, 8.0, 535.104.05\n")
    assert cli("plan", "--fleet", "east", "--fleet", "west").stdout.startswith("sm_70,sm_80")
    cli("build", "k.cu", "--arch", "sm_80", "--ptx", "sm_35", "--ptx", "sm_70")
    assert targets(fatbin.Bundle.open("k.fatbin")) == ["sm_80", "compute_35", "compute_70"]
    assert "saxpy(" in cli("inspect", "k.fatbin", "--name", "sax", "--name", "other").stdout


def test_several_files_at_once():
    lines = cli("verify", "two.fatbin", "k.fatbin", status=1).stdout.splitlines()
    assert ("follow the container" in lines[0], lines[1]) == (True, "k.fatbin: intact, 5 images")
    recording = FIXTURES / "formats/saxpy-v1.recording"
    assert cli("replay", recording, recording, env=environment("v100")).stdout.count("saxpy: equal") == 2


def test_ptx_that_is_cut_short_never_passes():
    text = saxpy().images[-1].read().rstrip()
    for size in range(len(text)):
        Path("cut").write_bytes(text[:size])
        assert not any(fatbin.check("cut", "h100"))


def test_a_missing_file_or_target_is_said_to_be_missing():
    (result,) = cli_json("check", "nothing", "--gpu", "a100", status=2)["results"]
    assert (result["unreadable"], result["error"]) == (True, None)
    assert "no image for sm_90" in cli("extract", "k.fatbin", "--arch", "sm_70,sm_90", "-o", "images").stderr


def test_python_takes_what_comes_to_hand():
    bundle = pickle.loads(pickle.dumps(fatbin.Bundle(container("sm_80"))))
    assert [bool(result) for result in fatbin.check(bundle, [(8, 6), 7.0], driver=535)] == [True, False]
    assert targets(fatbin.pack("k.fatbin")) == targets(saxpy())
    with pytest.raises(fatbin.InputError, match="no file is named"):
        fatbin.check(Path().glob("*.whl"), "a100")
    with pytest.raises(fatbin.InputError, match=r"Bundle\.open"):
        fatbin.Bundle("k.fatbin")
