"""prune on Windows DLLs, judged by pefile and osslsigncode."""

import os
import zipfile
from pathlib import Path

import pefile
import pytest

import fatbin
from tests.support.making import cli, container, saxpy, targets
from tests.support.peers import library, run, system_tool

pytestmark = pytest.mark.usefixtures("here")


def signed(path):
    run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=k", "-keyout", "key", "-out", "cert")
    run(system_tool("osslsigncode"), "sign", "-certs", "cert", "-key", "key", "-in", path, "-out", "signed.dll")
    return Path("signed.dll")


@pytest.mark.parametrize("appended", [b"", b"an odd number of bytes!"])
def test_only_the_containers_and_the_checksum_change(appended):
    Path("old.dll").write_bytes(library("nvjpeg-windows").read_bytes() + appended)
    result = fatbin.prune("old.dll", "new.dll", "a100")
    assert result.ok
    assert (result.size_after, result.stayed[0].cause) == (result.size_before, "cannot_move")
    old, new = (pefile.PE(name, fast_load=True) for name in ("old.dll", "new.dll"))
    assert new.OPTIONAL_HEADER.CheckSum == new.generate_checksum() != 0
    differing = [
        was.Name for was, now in zip(old.sections, new.sections, strict=True) if was.get_data() != now.get_data()
    ]
    assert differing == [b".nv_fatb"]
    assert new.get_overlay() == old.get_overlay()

    wrappers = next(section for section in new.sections if section.Name == b".nvFatBi")
    for offset in range(8, wrappers.Misc_VirtualSize, 24):
        address = new.get_qword_at_rva(wrappers.VirtualAddress + offset) - new.OPTIONAL_HEADER.ImageBase
        was, now = (
            fatbin.Bundle(file.get_data(address, 16 + file.get_qword_at_rva(address + 8))) for file in (old, new)
        )
        assert [image.read() for image in now.images] == [was.images[targets(was).index("sm_80")].read()]


def test_a_pruned_dll_can_be_signed_and_a_signed_one_is_refused():
    fatbin.prune(library("nvjpeg-windows"), "new.dll", "a100,h100")
    run("osslsigncode", "verify", "-CAfile", "cert", "-in", signed("new.dll"))
    said = cli("prune", "signed.dll", "--gpu", "a100", "-o", "out.dll", status=2).stderr
    assert "signed.dll: it has an Authenticode signature" in said
    assert not os.path.exists("out.dll")


def test_a_member_that_cannot_be_changed_is_named_and_the_rest_are_done():
    dll = signed(library("nvjpeg-windows"))
    with zipfile.ZipFile("mixed.zip", "w") as archive:
        archive.write(dll, "nvjpeg.dll")
        archive.writestr("kernels/é.fatbin", bytes(saxpy()))
    said = cli("prune", "mixed.zip", "--gpu", "a100", "-o", "new.zip", status=1).stderr
    assert "mixed.zip!nvjpeg.dll was left as it was: it has an Authenticode signature" in said
    with zipfile.ZipFile("new.zip") as archive:
        assert archive.read("nvjpeg.dll") == dll.read_bytes()
        assert targets(fatbin.Bundle(archive.read("kernels/é.fatbin"))) == ["sm_80"]


def test_retarget_says_that_it_cannot_add_to_a_dll():
    Path("k.fatbin").write_bytes(container("compute_75"))
    source = '.section .nv_fatb,"dr"\n.incbin "k.fatbin"\n'
    run(system_tool("clang-19"), "--target=x86_64-windows-msvc", "-c", "-xassembler", "-", "-o", "k.obj", input=source)
    run(system_tool("lld-link-19"), "/dll", "/noentry", "k.obj")
    assert "cannot add to a Windows DLL" in cli("retarget", "k.dll", "--gpu", "h100", "--dry-run", status=1).stderr
