"""prune and retarget on whole folders, and what they say of wheels and installed distributions."""

import json
import os
import signal
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest

import fatbin
from tests.support.making import FIXTURES, cli, cli_json, container, image, targets
from tests.support.packing import distribution_files, lib, library, tarred, unit, wheel, write_files
from tests.support.rewritten import wrong_in_records

pytestmark = pytest.mark.usefixtures("here")

GENERAL = "sm_75 sm_80 sm_90"


def held(path):
    return [targets(found) for found in fatbin.inspect(path)[0].containers]


def listing(folder):
    """The kind, mode and link of all that it holds."""
    return {
        str(path.relative_to(folder)): (path.lstat().st_mode, path.is_symlink() and os.readlink(path))
        for path in (Path(folder), *Path(folder).rglob("*"))
    }


@pytest.fixture
def site(here):
    files = {
        "k/lib.so.1": lib(unit(f"{GENERAL} compute_75")),
        "k/__init__.py": b"pass",
        "../../bin/k": lib(unit(GENERAL)),
    }
    write_files(
        "env/lib/site", distribution_files("k", "1.0", files) | distribution_files("pure", "1.0", {"p.py": b""})
    )
    os.symlink("lib.so.1", "env/lib/site/k/lib.so")
    os.symlink("lib", "env/lib64")
    os.symlink("nowhere", "env/dangling")
    os.link("env/lib/site/k/lib.so.1", "env/lib/site/k/same.so")
    with open("env/lib/site/k-1.0.dist-info/RECORD", "a") as record:
        record.write("k/lib.so,sha256=old,1\nk/same.so,sha256=old,1\n")
    os.mkdir("env/empty", 0o700)
    os.chmod("env/bin/k", 0o751)
    os.chmod("env/lib/site/k-1.0.dist-info/RECORD", 0o444)
    os.chmod("env/lib/site/k", 0o555)
    os.utime("env/lib/site/k/__init__.py", (1000, 1000))
    return Path("env")


def test_an_environment_keeps_its_links_and_modes_and_gets_new_records(site):
    """A stand-in for PyTorch's."""
    before = {path: path.read_bytes() for path in site.rglob("*") if path.is_file()}
    result = fatbin.prune(site, "new", "h100@580")
    assert result.ok
    assert all(path.read_bytes() == content for path, content in before.items())
    history = "lib/site/k-1.0.dist-info/fatbin.json"
    assert listing("new") == {**listing(site), history: (stat.S_IFREG | 0o444, False)}
    assert held("new/lib/site/k/lib.so") == held("new/bin/k") == [["sm_90"]]
    assert os.path.samefile("new/lib/site/k/lib.so.1", "new/lib/site/k/same.so")
    assert os.path.getmtime("new/lib/site/k/__init__.py") == 1000
    assert wrong_in_records("new/lib/site") == []
    assert Path("new/lib/site/k-1.0.dist-info/RECORD").read_text().count("sha256=") == 5
    (step,) = json.loads(Path("new", history).read_text())["rewrites"]
    assert (step["command"], step["gpus"]) == ("prune", [{"gpu": "H100", "capability": "9.0", "driver": "580"}])
    files = {path.stat().st_ino: path.stat().st_size for path in Path("new").rglob("*") if path.is_file()}
    assert result.size_after == sum(files.values()) == fatbin.prune(site, None, "h100@580").size_after
    assert all(fatbin.check("new", "h100@580"))


def test_metadata_that_cannot_be_brought_up_to_date_is_no_success(site):
    write_files(site, {"lib/site/k-1.0.dist-info/fatbin.json": b"{}"})
    assert "fatbin.json is damaged" in cli("prune", site, "--gpu", "h100", "-o", "new", status=1).stderr


def test_thousands_of_files_for_other_gpus_take_a_few_lines():
    cubins = {f"{'long' * 40}{n}_{target}.cubin": image(target).read() for n in range(50) for target in GENERAL.split()}
    said = cli("prune", write_files("in", cubins), "--gpu", "h100", "--dry-run", env={"COLUMNS": "100"})
    assert len((said.stdout + said.stderr).splitlines()) < 15
    assert "in 100 binaries" in said.stderr


def test_retarget_takes_a_folder(site):
    os.unlink("env/bin/k")
    write_files("env", {f"more/{n}.fatbin": container(image("compute_75", f"k{n}")) for n in range(6)})
    said = cli("retarget", site, "--gpu", "b200", "-o", "new", "-j", "3").stdout
    assert said.splitlines()[-1].startswith("new: ")
    assert [result.verdict for result in fatbin.check("new", "b200")] == ["native"] * 7
    assert wrong_in_records("new/lib/site") == []


def test_a_wheel_lists_each_rewrite_and_is_the_same_each_time():
    original = wheel("k", {"k/a.so": lib(unit(f"{GENERAL} compute_75")), "k/b.so": lib(unit("compute_80", "b"))})
    first = fatbin.prune(original, "1/", "a100@535", keep_ptx=True).output
    assert (
        Path(fatbin.prune(original, "again/", "a100@535", keep_ptx=True).output).read_bytes()
        == Path(first).read_bytes()
    )
    with zipfile.ZipFile(fatbin.retarget(first, "2/", "l4@550,h100@580").output) as archive:
        archive.extractall("site")
        assert archive.namelist()[-2:] == ["k-1.0.dist-info/fatbin.json", "k-1.0.dist-info/RECORD"]
    assert wrong_in_records("site") == []
    assert Path("site/k-1.0.dist-info/RECORD").read_text().count("fatbin.json,sha256=") == 1
    steps = json.loads(Path("site/k-1.0.dist-info/fatbin.json").read_text())["rewrites"]
    assert [(step["command"], [gpu["gpu"] for gpu in step["gpus"]], step["files"]) for step in steps] == [
        ("prune", ["A100"], ["k/a.so"]),
        ("retarget", ["L4", "H100"], ["k/a.so", "k/b.so"]),
    ]


def test_a_wheel_that_needs_no_change_is_copied_as_it_is():
    original = wheel("k", {"k/a.so": lib(unit("sm_80"))})
    assert Path(fatbin.prune(original, "new/", "a100").output).read_bytes() == original.read_bytes()


@pytest.mark.parametrize("command", [["prune", "--compress", "zstd"], ["retarget"]])
def test_a_file_that_cannot_be_changed_is_copied_and_named_and_the_rest_are_done(command):
    good = unit("sm_75 compute_75")
    odd = {
        "cut.fatbin": good[:200],
        "spoilt.fatbin": container("compute_75", "compute_80", compress="zstd").replace(b"\x28\xb5\x2f\xfd", b"????"),
        "cut-1.0-py3-none-any.whl": wheel("cut", {"k": good}).read_bytes()[:300],
        "kernels.tar.gz": tarred({"k.fatbin": good}, "gz"),
    }
    write_files(
        "in",
        {**odd, "a.fatbin": good, "z.fatbin": good, "k-1.0-py3-none-any.whl": wheel("k", {"k": good}).read_bytes()},
    )
    write_files("in", {"data.zip": wheel("pure", {"a.py": b"pass"}).read_bytes()})
    result = cli_json(*command, "in", "--gpu", "h100", "-o", "out", status=1)
    assert sorted(sentence.split()[0] for sentence in result["left"]) == sorted(f"in/{name}" for name in odd)
    changed = {name for name in os.listdir("in") if Path("in", name).read_bytes() != Path("out", name).read_bytes()}
    assert changed == {"a.fatbin", "z.fatbin", "k-1.0-py3-none-any.whl"}


def test_what_lies_outside_the_folder_is_named_and_never_written():
    write_files("elsewhere", {"lib.so": lib(unit(GENERAL))})
    write_files("in", {"k.fatbin": unit(GENERAL)})
    os.symlink("../elsewhere", "in/folder")
    os.symlink(Path("elsewhere/lib.so").absolute(), "in/lib.so")
    os.symlink(sys.executable, "in/python")
    os.mkfifo("in/pipe")
    assert sorted(sentence.split()[0] for sentence in fatbin.prune("in", "out", "h100").left) == [
        "in/folder",
        "in/lib.so",
        "in/pipe",
    ]
    assert held("elsewhere/lib.so") == [GENERAL.split()]
    write_files("in", {"old.fatbin": unit("sm_75")})
    assert "in/old.fatbin on H100: No image" in cli("prune", "in", "--gpu", "h100", "--dry-run").stderr


def test_the_output_is_a_new_or_empty_folder_outside_the_input(site):
    write_files("full", {"precious": b"x"})
    write_files("plain", {"a.py": b"pass"})
    os.mkdir("vacant")
    for source, output, words in [
        (site, "env", "is the input"),
        (site, "env/lib64/small", "lies inside it"),
        (site, "full", "not an empty folder"),
        (site, "full/precious", "not an empty folder"),
        (site, "-", "standard output"),
        ("plain", "new", "has no device code"),
    ]:
        assert words in cli("prune", source, "--gpu", "h100", "-o", output, status=2).stderr
    assert sorted(os.listdir()) == ["env", "full", "plain", "vacant"]
    assert fatbin.prune(site, "vacant/", "h100")
    assert held("vacant/bin/k") == [["sm_90"]]


def test_an_interrupted_copy_leaves_nothing():
    write_files("in", {f"{n}.fatbin": container(image("compute_75", f"k{n}")) for n in range(400)})
    command = [sys.executable, "-m", "fatbin", "retarget", "in", "--gpu", "h100", "-o", "out"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, env={**os.environ, "FATBIN_CACHE_DIR": "in/../c"}
    ) as process:
        while not list(Path().glob(".fatbin-*/*.fatbin")):
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, b"")
    assert set(os.listdir()) <= {"in", "c"}


def test_it_ends_with_what_stayed_and_a_total():
    """As cuFFT, whose containers hold one image each."""
    mine, others, bare = container("compute_75"), container("sm_100"), image("sm_80").read()
    library("fft.so", data=[mine, others, container("sm_80", "sm_90", compress="none"), bare])
    result = fatbin.prune("fft.so", None, "h100")
    stayed = {item.cause: item.size for item in result.stayed}
    assert stayed.keys() == {"usable", "last_image", "not_in_fatbin", "cannot_move"}
    assert stayed["not_in_fatbin"] == len(bare)
    assert stayed["last_image"] == fatbin.Bundle(others).images[0].stored_size
    assert stayed["cannot_move"] == len(container("sm_80", compress="none")) - 16
    said = cli("prune", "fft.so", "--gpu", "h100", "--dry-run").stdout
    assert "is for other GPUs, but is the last image of its container" in " ".join(said.split())
    assert said.endswith(", as before (dry run)\n")


@pytest.mark.parametrize("soname", ["libk.so", "libcudnn_cnn.so.9"])
def test_pruning_does_not_change_which_kernels_are_variants(soname):
    """The general code is left with one `a` target, and is outnumbered by the code for other GPUs."""
    variants = [unit("sm_75", f"gemm{n}_sm75") for n in range(2)] + [unit("sm_100 sm_120", f"new{n}") for n in range(2)]
    library("k.so", unit("sm_75 sm_80 sm_90a sm_100"), *variants, soname=soname)
    fatbin.prune("k.so", "once.so", "h100,a100")
    fatbin.prune("once.so", "new.so", "h100")
    results = fatbin.check("new.so", "h100,t4,b200")
    assert (results[0].verdict, results[0].variant_kernels) == ("native", 4)
    assert ["k" in result.missing_kernels for result in results[1:]] == [True, True]
    assert "before it was pruned" in results[1].fix


def test_pruning_does_not_make_a_missing_kernel_pass_for_a_variant():
    small, large = image("sm_100", "lost"), image("sm_80", "lost", body=".reg .b32 r; trap;" + "membar.gl;" * 999)
    library("k.so", unit(f"{GENERAL} sm_100"), container(small, large, compress="none"))
    fatbin.prune("k.so", "new.so", "h100")
    assert [result.missing_kernels for result in fatbin.check(["k.so", "new.so"], "h100")] == [("lost",)] * 2


def test_the_note_of_version_1_is_still_read():
    library("k.so", (FIXTURES / "formats/pruned-v1.fatbin").read_bytes())
    assert ["before it was pruned" in result.fix for result in fatbin.check("k.so", "t4,v100,h100")] == [
        True,
        False,
        False,
    ]
