"""Files that are damaged, huge or hostile, through the real command line."""

import io
import re
import resource
import struct
import tarfile
import zipfile
from functools import partial

import pytest
import zstandard

from fatbin.formats.device import entry
from fatbin.formats.device.entry import EntryHeader
from fatbin.formats.device.packing import join_entries, write_entry
from tests.support.making import cli, cli_json, container, image, saxpy
from tests.support.packing import zipped

GIB = 1 << 30
PTX_HEAD = b".version 7.0\n.target sm_70\n.address_size 64\n"
pytestmark = pytest.mark.usefixtures("here")


def cap():
    """2 GB of memory, and ten seconds of processor time, past which the system kills the command."""
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


capped = partial(cli, preexec_fn=cap)


def claiming(size, members):
    """A zip file whose directory says that each of its empty members unpacks to `size` bytes."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number in range(members):
            archive.writestr(str(number), b"")
            archive.getinfo(str(number)).file_size = size
    return file.getvalue()


def bomb(size, claimed=None, end=b" "):
    """An entry of PTX that unpacks to `size` bytes, in a few kilobytes."""
    packer = zstandard.ZstdCompressor(level=1).compressobj()
    stored = packer.compress(PTX_HEAD.ljust(1 << 20))
    stored += b"".join(packer.compress(b" " * (1 << 20)) for _ in range((size >> 20) - 2))
    stored += packer.compress(end.rjust(1 << 20)) + packer.flush()
    flags = entry.FLAGS_64_BIT_LINUX | entry.CODEC_FLAGS["zstd"]
    header = EntryHeader(entry.KIND_PTX, major=7, arch=70, flags=flags, unpacked_size=claimed or size)
    return header._replace(payload_size=len(stored), compressed_size=len(stored)).pack() + stored


def claiming_tar(size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo("a.so")
    info.size = size
    info.type = kind
    return zstandard.compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(1 << 20))


def nested(depth):
    return zipped({"inner.zip": nested(depth - 1)}) if depth else container("sm_70")


def crowded_zip(count):
    """One empty member, which the directory lists `count` times."""
    one = zipped({"a": b""}, zipfile.ZIP_STORED)
    start, end = one.index(b"PK\1\2"), one.index(b"PK\5\6")
    directory = one[start:end] * count
    tail = struct.pack("<4sQHHII4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, len(directory), start)
    return one[:start] + directory + tail + struct.pack("<4sIQI", b"PK\6\7", 0, start + len(directory), 1) + one[end:]


PAST_A_LIMIT = {
    "a huge image": (lambda: join_entries([bomb(1 << 20, claimed=2 * GIB)]), "the limit is 1,073,741,824"),
    "an image larger than it says": (lambda: join_entries([bomb(3 * GIB, claimed=1 << 20)]), "zstd data is damaged"),
    "an image larger than memory": (lambda: join_entries([bomb(GIB, end=b"\0")]), "out of memory"),
    "many large images": (lambda: join_entries([bomb(1 << 27)] * 10) * 100, "the limit is 68,719,476,736"),
    "many entries": (lambda: join_entries([EntryHeader(2, arch=70).pack()] * 70_000), "more than 65,536 images"),
    "deep archives": (lambda: nested(5), "nested more than 4 deep"),
    "a huge zip file": (lambda: claiming(GIB, 17), "the limit is 17,179,869,184"),
    "many large zip files": (lambda: zipped(dict.fromkeys("abc", claiming(GIB, 9))), "the limit is 17,179,869,184"),
    "a huge member of a tar file": (lambda: claiming_tar(17 * GIB), "the limit is 17,179,869,184"),
    "a huge name in a tar file": (lambda: claiming_tar(3 * GIB, tarfile.GNUTYPE_LONGNAME), "the limit is 16,777,216"),
    "a crowded zip file": (lambda: crowded_zip(3_000_000), "the limit is 250,000"),
    "a crowded library": (lambda: b"!<arch>\n" + b"%-48s%-10d`\n" % (b"/", 0) * 250_001, "more than 250,000 members"),
    "a codec with no bound": (lambda: zipped({"a.so": container("sm_70")}, zipfile.ZIP_BZIP2), "bzip2"),
}


@pytest.mark.parametrize("case", PAST_A_LIMIT)
def test_past_a_limit_is_refused_within_2_gb(case, here):
    make, message = PAST_A_LIMIT[case]
    (here / "input").write_bytes(make())
    for command in (["inspect", "--kernels"], ["check", "--gpu", "v100"], ["extract", "-o", "images"]):
        finished = capped(*command, "input", status=(1, 2))
        assert re.search(f"input.*{message}", finished.stdout + finished.stderr, re.DOTALL)


@pytest.mark.parametrize(
    "text",
    [
        b" " * 30_000_000,
        b"/*" + b"*" * 30_000_000,
        b'"' + b"a" * 30_000_000,
        b".entry " + b" " * 30_000_000,
        b"// .entry k\n" * 200_000,
        b".entry k // .entry k\n" * 200_000,
        b".pragma .entry .pragma ;" * 100_000,
        b".entry k(" + b".param" + b" " * 300_000 + b"){}",
        b"".join(b".entry __omp_offloading%d(){}" % number for number in range(50_000)),
    ],
    ids=lambda text: text[:12].decode(),
)
def test_no_text_makes_a_pattern_run_away(text, here):
    """Each is tried in the header, in a bare file, and in a container."""
    (here / "header").write_bytes(PTX_HEAD[:13] + text)
    (here / "bare").write_bytes(PTX_HEAD + text)
    header = EntryHeader(entry.KIND_PTX, major=7, arch=70, payload_size=len(PTX_HEAD + text))
    (here / "input").write_bytes(join_entries([header.pack() + PTX_HEAD + text]))
    finished = capped("check", "header", "bare", "input", "--gpu", "k40", status=(1, 2))
    assert re.search("input +fails", finished.stdout)
    assert "memory" not in finished.stderr


def test_archives_open_to_the_stated_depth(here):
    (here / "deep.zip").write_bytes(nested(4))
    assert cli_json("check", "deep.zip", "--gpu", "v100")["results"][0]["path"] == "deep.zip" + "!inner.zip" * 4


@pytest.mark.parametrize("where", ["folder", "k.whl"])
def test_one_bad_member_does_not_hide_the_rest(where, here):
    good = container("sm_70")
    members = {"a.so": good[:-9], "b.so": good, "c.so": b"\x7fELF\2\1\1" + bytes(9) + b"\3\0>\0", "d.so": good}
    (here / "k.whl").write_bytes(zipped(members))
    zipfile.ZipFile("k.whl").extractall("folder")
    results = cli_json("check", where, "--gpu", "v100", status=2)["results"]
    assert [(result["path"][-4:], result["verdict"]) for result in results] == [
        *(("a.so", "fails"), ("b.so", "native"), ("c.so", "fails"), ("d.so", "native"))
    ]
    listed = cli_json("inspect", where, status=2)
    assert (len(listed["containers"]), len(listed["errors"])) == (2, 2)
    assert "The 2 images that could be read" in cli("extract", where, "-o", "images", status=2).stderr


@pytest.mark.parametrize(
    "command",
    [
        "inspect bad",
        "check bad --gpu v100",
        "verify bad",
        "extract bad -o out",
        "pack bad -o out",
        "prune bad --gpu v100 -o out",
        "retarget bad --gpu h100 -o out",
        "embed bad --symbol s -o out.o",
        "run bad saxpy --grid 1 --block 1",
        "replay bad",
        "vgpu --gpu v100 --bundle bad -- true",
    ],
)
def test_each_command_says_once_which_file_is_damaged(command, here):
    (here / "bad").write_bytes(bytes(saxpy())[:3000])
    (line,) = cli(*command.split(), status=2).stderr.splitlines()
    assert re.match(r"error: bad\b.*(cut short|not a recording)", line)
    assert [file.name for file in here.iterdir()] == ["bad"]


HOSTILE = "\x1b]0;title\x07\x1b[31m\x9b\u202e[bold]x[link=y](z)<img src=x>|`$(touch planted)`\nerror: forged @all"


@pytest.fixture
def hostile_wheel(here):
    """The kernel's name and the member's are both hostile."""
    placeholder = "k" * len(HOSTILE.encode())
    whole = write_entry(image("sm_70", placeholder), "none").replace(placeholder.encode(), HOSTILE.encode())
    lacking = join_entries([whole, write_entry(image("compute_90", placeholder, body="nonsense;"), "none")])
    (here / "k.whl").write_bytes(zipped({HOSTILE: lacking + container("sm_80"), f"{HOSTILE}2": lacking[:-9]}))
    (here / "ok.whl").write_bytes(zipped({HOSTILE: lacking + container("sm_80")}))


@pytest.mark.parametrize(
    "command",
    [
        "inspect k.whl --kernels",
        "check k.whl --gpu a100,k40",
        "check k.whl --gpu a100,k40 --markdown",
        "extract k.whl -o images",
        "prune ok.whl --gpu a100 --dry-run",
        "retarget ok.whl --gpu a100,h100 --dry-run",
    ],
)
def test_names_stay_text(command, hostile_wheel, here):
    finished = cli(*command.split(), status=(0, 1, 2))
    said = finished.stdout + finished.stderr
    assert "forged" in said
    assert not re.search("[\x1b\x07\x9b\u202e]|^error: forged", said, re.MULTILINE)
    assert not list(here.rglob("planted"))
    if "--markdown" in command:
        assert not re.search(r"[<`\[]|@all", finished.stdout)
        assert {line.count("|") for line in finished.stdout.splitlines()} == {0, 4}
