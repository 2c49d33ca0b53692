"""Archives, packages and container images. Those that dpkg-deb, umoci and skopeo make or unpack are the reference."""

import gzip
import lzma
import os
import random
from pathlib import Path

import lz4.frame
import pytest
import zstandard

import fatbin
from tests.support import packing
from tests.support.making import cli, cli_json, container
from tests.support.packing import conda, deb, docker_files, oci_files, tarred, write_files, zipped
from tests.support.peers import from_conda, run, system_tool

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def good():
    return container("sm_90")


@pytest.fixture
def bad():
    return container("sm_70", "sm_80")


def verdicts(path, **options):
    """By the last name of each binary's path."""
    results = fatbin.check(path, "h100", **options)
    return {result.path.rpartition("!")[2]: "unread" if result.unreadable else result.verdict for result in results}


def saved(content, name="input"):
    Path(name).write_bytes(content)
    return name


FORMATS = {
    "tar": tarred,
    **{codec: lambda files, codec=codec: tarred(files, codec) for codec in ("gz", "bz2", "xz", "zst")},
    "lz4": lambda files: lz4.frame.compress(tarred(files)),
    "two zstd frames": lambda files: b"".join(map(zstandard.compress, (tarred(files)[:700], tarred(files)[700:]))),
    "conda": conda,
    "deb": deb,
    "zipapp": lambda files: b"#!/usr/bin/env python3\n" + zipped(files),
    "oci": lambda files: tarred(oci_files([tarred(files, "zst")])),
    "docker, gzipped": lambda files: tarred(docker_files([tarred(files)]), "gz"),
}


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_is_read_alone_in_a_folder_and_in_an_archive(form, good, bad):
    content = FORMATS[form]({"README": b"text", "lib/good.so": good, "lib/bad.so": bad})
    expected = {"lib/good.so": "native", "lib/bad.so": "fails"}
    assert verdicts(saved(content)) == expected
    assert verdicts(write_files("folder", {"deep/any name": content})) == expected
    assert verdicts(saved(tarred({"a.whl": zipped({"inner": content})}, "gz"))) == expected


@pytest.mark.parametrize("form", FORMATS)
def test_a_package_that_is_cut_short_never_passes(form, good):
    noise = random.Random(0).randbytes(200_000)
    content = FORMATS[form]({"good.so": good, "noise": noise, "lost.so": good})
    for kept in (len(content) // 2, len(content) // 2 // 512 * 512):
        assert "unread" in verdicts(saved(content[:kept])).values()


def test_a_tar_file_does_not_end_at_a_damaged_header_or_between_members(good, bad):
    content = tarred({"good.so": good, "bad.so": bad})
    second = content.index(b"bad.so")
    for damaged in (
        content[:second] + b"?" + content[second + 1 :],
        content[:second],
        tarred({"good.so": good}) + content,
    ):
        assert verdicts(saved(damaged)) == {"good.so": "native", "input": "unread"}


def test_a_zip_file_that_is_appended_to_a_program(good, bad):
    program = packing.library("program", good).read_bytes()
    assert verdicts(saved(program + zipped({"bad.so": bad}))) == {"input": "native", "bad.so": "fails"}


def test_a_compressed_file_that_holds_no_tar(bad):
    write_files("folder", {"k.so.gz": gzip.compress(bad), "manual.1.gz": gzip.compress(b"text" * 999)})
    assert verdicts("folder") == {"folder/k.so.gz": "fails"}


def test_a_deb_from_dpkg_and_a_package_from_conda_forge(bad):
    control = b"Package: libk\nVersion: 2:1.0-3\nArchitecture: all\nMaintainer: k\nDescription: k\n"
    write_files("tree", {"DEBIAN/control": control, "usr/lib/k.so": bad})
    os.chmod("tree/DEBIAN", 0o755)
    run(system_tool("dpkg-deb"), "-Zzstd", "--build", "tree", "k.deb")
    file = "libnvjpeg-12.4.0.76-hecca717_1"
    report = cli_json("check", "k.deb", from_conda(file) / f"{file}.conda", "--gpu", "h100", status=1)
    assert [(item["name"], item["version"], item["verdict"]) for item in report["packages"]] == [
        ("libk", "2:1.0-3", "fails"),
        ("libnvjpeg", "12.4.0.76", "native"),
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"\xed\xab\xee\xdb\3\0",
        b"7z\xbc\xaf\x27\x1c\0",
        b"!<thin>\n",
        b"#!/bin/sh\nexit\n\x1f\x8b\x08\0",
        b"version https://git-lfs",
        b"#!/bin/sh\n" + b"# A long licence.\n" * 9999 + b"\x1f\x8b\x08\0",
        lzma.compress(b"", lzma.FORMAT_ALONE, preset=1),
        b"\x7fELF" + bytes(99) + b"MEI\x0c\x0b\x0a\x0b\x0e" + bytes(16) + b"libpython3.11.so",
    ],
    ids=["rpm", "7z", "thin", "installer", "lfs", "long installer", "lzma", "pyinstaller"],
)
def test_what_cannot_be_opened_is_unread_unless_it_is_excluded(content, good):
    write_files("folder", {"good.so": good, "other": content})
    assert verdicts("folder") == {"folder/good.so": "native", "folder/other": "unread"}
    assert verdicts("folder", exclude="other") == {"folder/good.so": "native"}


def test_unread_is_listed_and_fails_the_check(good, bad):
    write_files("folder", {"good.so": good, "k.tar.gz": tarred({"bad.so": bad}, "gz")[:-20]})
    os.symlink(write_files("elsewhere", {"bad.so": bad}).absolute(), "folder/link")
    os.symlink(".", "folder/itself")
    unread = cli_json("check", "folder", "--gpu", "h100", status=2)["unread"]
    assert [(item["path"], "not followed" in item["reason"]) for item in unread] == [
        ("folder/link", True),
        ("folder/k.tar.gz", False),
    ]


def test_a_hard_link_keeps_a_file_whose_first_name_is_excluded(bad):
    path = saved(tarred({"pkgs/k.so": bad, "env/k.so": ("hard", "pkgs/k.so")}, "gz"))
    assert verdicts(path, exclude="pkgs") == {"env/k.so": "fails"}


LATER_LAYERS = {
    "none": {},
    "a whiteout": {"opt/app/lib/.wh.bad.so": b""},
    "a folder's whiteout": {"opt/.wh.app": b""},
    "an opaque folder": {"opt/app/lib/new.so": "good", "opt/app/.wh..wh..opq": b""},
    "a new version": {"opt/app/lib/bad.so": "good"},
    "a link in its place": {"opt/app/lib/bad.so": ("soft", "/good.so")},
    "a file in its folder's place": {"opt/app/lib": b"text"},
    "its folder again": {"opt/app/lib": None},
    "another's whiteout": {"opt/app/lib/.wh.bad": b"", "opt/.wh.ap": b""},
    "a whiteout of a hard link's first name": {".wh.first.so": b""},
}


@pytest.mark.parametrize("later", LATER_LAYERS)
def test_an_image_has_the_files_that_umoci_unpacks(later, good, bad):
    base = {"good.so": good, "first.so": good + bytes(8), "opt/app/lib/bad.so": bad}
    if "hard link" in later:
        base["second.so"] = ("hard", "first.so")
    changes = {name: good if content == "good" else content for name, content in LATER_LAYERS[later].items()}
    write_files("oci", oci_files([tarred(base), tarred({"unrelated": b"", **changes})]))
    run(system_tool("umoci"), "unpack", "--rootless", "--image", "oci:0", "bundle")
    expected = {path.removeprefix("bundle/rootfs/"): verdict for path, verdict in verdicts("bundle/rootfs").items()}
    assert {path.removeprefix("oci/"): verdict for path, verdict in verdicts("oci").items()} == expected
    assert ("fails" in expected.values()) == (later.startswith(("none", "its folder", "another")) or "hard" in later)


@pytest.mark.parametrize("transport", ["docker-archive", "oci-archive"])
def test_images_that_umoci_builds_and_skopeo_saves(transport, good, bad):
    umoci = system_tool("umoci")
    run(umoci, "init", "--layout", "oci")
    run(umoci, "new", "--image", "oci:fails")
    run(
        umoci,
        "insert",
        "--rootless",
        "--image",
        "oci:fails",
        write_files("lib", {"good.so": good, "bad.so": bad}),
        "/lib",
    )
    run(umoci, "insert", "--rootless", "--image", "oci:fails", "--tag", "passes", "--whiteout", "/lib/bad.so")
    assert [(result.path, result.verdict) for result in fatbin.check("oci", "h100")] == [
        ("oci/fails!lib/bad.so", "fails"),
        ("oci/fails!lib/good.so", "native"),
        ("oci/passes!lib/good.so", "native"),
    ]
    for tag, status in (("fails", 1), ("passes", 0)):
        run(system_tool("skopeo"), "copy", "--insecure-policy", f"oci:oci:{tag}", f"{transport}:{tag}.tar")
        cli("check", f"{tag}.tar", "--gpu", "h100", status=status)


def test_an_image_that_lacks_a_layer_is_unread(good, bad):
    lost = tarred({"bad.so": bad})
    for files in (oci_files([lost, tarred({"good.so": good})]), docker_files([lost, tarred({"good.so": good})])):
        path = saved(tarred({name: content for name, content in files.items() if content != lost}))
        assert sorted(verdicts(path).values()) == ["native", "unread"]


def test_layers_may_have_any_name_and_be_links(good, bad):
    layers = {"base.tar.gz": tarred({"good.so": good, "bad.so": bad}, "gz"), "a/layer.tar": tarred({".wh.bad.so": b""})}
    manifest = b'[{"Layers": ["base.tar.gz", "b/layer.tar"]}]'
    content = tarred({"manifest.json": manifest, **layers, "b/layer.tar": ("soft", "../a/layer.tar")})
    assert verdicts(saved(content)) == {"good.so": "native"}


def test_a_good_image_hides_no_layers_beside_it(good, bad):
    write_files("folder/a", oci_files([tarred({"good.so": good})]))
    write_files("folder/b", {**docker_files([tarred({"bad.so": bad})]), "manifest.json": b'[{"Lay'})
    assert verdicts("folder") == {"folder/a/good.so": "native", "bad.so": "fails"}


def test_installed_packages_are_found_in_an_image(bad):
    files = packing.distribution_files("k", "3.0", {"k/bad.so": bad})
    layer = tarred({f"usr/lib/site-packages/{name}": content for name, content in files.items()}, "gz")
    (package,) = cli_json("check", saved(tarred(docker_files([layer]))), "--gpu", "h100", status=1)["packages"]
    assert (package["name"], package["version"], package["verdict"]) == ("k", "3.0", "fails")


def test_prune_leaves_what_it_cannot_write_and_says_so(bad):
    members = {"k.fatbin": bad, "data.csv.gz": gzip.compress(b"1,2"), "more.tar": tarred({"k.fatbin": bad})}
    (left,) = fatbin.prune(packing.wheel("k", members), None, "a100").left
    assert "more.tar was left as it was" in left
    for content in (conda({"k.fatbin": bad}), deb({"k.fatbin": bad}), tarred({"\x7fELF": b"", "k.fatbin": bad})):
        with pytest.raises(fatbin.InputError, match="unpack it first"):
            fatbin.prune(saved(content), None, "a100")


def test_a_zip_file_is_no_conda_package_for_starting_with_metadata_json(bad):
    Path("k.zip").write_bytes(zipped({"metadata.json": b"{}", "k.fatbin": bad}))
    fatbin.prune("k.zip", "new.zip", "a100")
    (found,) = fatbin.inspect("new.zip")[0].containers
    assert [str(image.target) for image in found.images] == ["sm_80"]
