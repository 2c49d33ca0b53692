"""prune and retarget on what nvcc and the linkers make."""

import os
import re
import shutil
import sys
from functools import cache
from pathlib import Path

import lief
import pytest

import fatbin
from tests.support import raw_driver
from tests.support.making import FIXTURES, cli, saxpy, targets
from tests.support.peers import cuda_13, cuobjdump, nvcc, run, system_tool
from tests.support.rewritten import registered, stripped, wrapped
from tests.support.virtual import in_child

ARCH = ["-gencode=arch=compute_75,code=[sm_75,compute_75]", "-gencode=arch=compute_80,code=[sm_80,sm_86,sm_89]"]
LINKS = {
    "pie": ["-Xcompiler=-pie"],
    "fixed": ["-Xcompiler=-no-pie"],
    "library.so": ["-shared"],
    "packed.so": ["-shared", "-Xlinker=-z,pack-relative-relocs,-z,noseparate-code,-z,max-page-size=0x200000"],
    "gold": ["-Xcompiler=-fuse-ld=gold"],
    "lld.so": ["-shared", "-Xcompiler=-fuse-ld=lld,-B/usr/lib/llvm-19/bin"],
    "patched.so": ["-shared"],
    "rdc": ["-rdc=true"],
    "rdc.so": ["-rdc=true", "-shared"],
}
KERNELS = {"_Z6squarePi", "_Z9incrementPi"}
pytestmark = pytest.mark.xdist_group("programs")


def link(output, *inputs):
    runtime, folder = cuda_13("nvcc").parents[1] / "lib/libcudart.so.13", Path(output).absolute().parent
    if not (folder / "libcudart.so").exists():  # The wheel has no such name.
        (folder / "libcudart.so").symlink_to(runtime)
    nvcc(*inputs, "-cudart=shared", f"-L{folder}", f"-Xlinker=-rpath,{runtime.parent}", "-o", output)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")

    @cache
    def make(name):
        if name.endswith(".o"):
            source = FIXTURES / f"kernels/runtime_{name.split('.')[0]}.cu"
            flags = ["-dc" if ".rdc" in name else "-c", "-Xcompiler=-fPIC", "--no-compress", "--maxrregcount=32"]
            nvcc(*ARCH, *flags, source, "-o", folder / name)
            return folder / name
        link(
            folder / name,
            *ARCH,
            *LINKS[name],
            *(make(f"{part}{'.rdc' * ('rdc' in name)}.o") for part in ("main", "part")),
        )
        if name == "patched.so":  # As auditwheel leaves a library.
            run(
                system_tool("patchelf"),
                "--set-soname",
                "a-much-longer-name.so",
                "--add-rpath",
                "$ORIGIN/x",
                folder / name,
            )
        return folder / name

    return make


def kernels_that_load(containers, gpu):
    def load():
        cuda = raw_driver.start()
        return {raw_driver.taken(cuda, data, KERNELS) for data in containers}

    return in_child(load, gpus=gpu, env={"CUDA_DISABLE_PTX_JIT": "1"})


def with_kernels(containers):
    return [data for data in containers if any(image.kernel_names for image in fatbin.Bundle(data).images)]


@pytest.mark.parametrize("name", [name for name in LINKS if "rdc" not in name])
def test_a_pruned_program_registers_what_the_gpu_needs(name, built, here):
    original = built(name).read_bytes()
    result = fatbin.prune(built(name), name, "rtx3060")
    assert built(name).read_bytes() == original
    assert (here / name).stat().st_size == result.size_after <= len(original) - 16384
    assert {str(target) for bundle in wrapped(name) for target in targets(bundle)} == {"sm_86"}
    assert set(re.findall(r"sm_\d+", cuobjdump("-lelf", name).stdout)) == {"sm_86"}
    for path in (name, stripped(name), stripped(name, "llvm-strip-19")):
        containers = with_kernels(registered(path)[0])
    assert kernels_that_load(containers, "rtx3060") == KERNELS
    assert all(image.read() in original for data in containers for image in fatbin.Bundle(data).images)


@pytest.mark.parametrize("name", [name for name in LINKS if "rdc" not in name])
def test_a_retargeted_program_needs_no_jit(name, built, here):
    result = fatbin.retarget(built(name), name, "h100,rtx5090")
    assert [(old.verdict, new.verdict) for old, new in result.changes] == [("jit", "native")] * 2
    listed = cuobjdump("-lelf", name).stdout
    assert listed.count("sm_90.cubin") == listed.count("sm_120.cubin") == 2
    assert (here / name).read_bytes().count(b"\x50\xed\x55\xba\1\0\x10\0") == len(
        fatbin.inspect(built(name))[0].containers
    )
    for path in (name, stripped(name, "llvm-strip-19"), stripped(name)):
        containers = with_kernels(registered(path)[0])
    assert kernels_that_load(containers, "h100") == kernels_that_load(containers, "rtx5090") == KERNELS


def test_one_change_after_another(built, here):
    path = built("library.so")
    for number, (change, gpus) in enumerate(
        [(fatbin.retarget, "h100"), (fatbin.retarget, "b200"), (fatbin.prune, "b200,t4")]
    ):
        path = change(path, f"{number}.so", gpus).output
    for data in with_kernels(registered(stripped(path))[0]):
        assert targets(fatbin.Bundle(data)) == ["sm_100", "sm_75"]


@pytest.mark.parametrize("name", ["rdc", "rdc.so"])
def test_device_linked_code(name, built, here):
    fatbin.prune(built(name), name, "a100,h100")
    (linked,), parts = registered(stripped(name))
    assert targets(fatbin.Bundle(linked)) == ["sm_80"]
    assert [sorted(targets(fatbin.Bundle(part))) for part in parts] == [["compute_75", "sm_80"]] * 2
    assert in_child(lambda: raw_driver.taken(raw_driver.start(), linked, ["_Z6squarePi"]), gpus="a100") == "_Z6squarePi"
    said = cli("retarget", built(name), "--gpu", "h100", "-o", f"2{name}", status=1).stderr
    assert "no sm_90 for increment, square: it is device-linked code" in said
    assert with_kernels(registered(f"2{name}")[0]) == registered(built(name))[0]


@pytest.mark.parametrize(
    ("change", "gpu", "rdc"), [("prune", "a100", ""), ("prune", "a100", ".rdc"), ("retarget", "h100", "")]
)
def test_objects_and_archives_still_link(change, gpu, rdc, built, here):
    shutil.copy(built(f"part{rdc}.o"), "a_member_with_a_long_name.o")
    (here / "notes.txt").write_text("odd")
    run("ar", "rcs", "old.a", *([] if rdc else ["notes.txt", built("main.o")]), "a_member_with_a_long_name.o")
    cli(change, "old.a", "--gpu", gpu, "-o", "new.a")
    cli(change, built(f"main{rdc}.o"), "--gpu", gpu, "-o", "main.o")
    assert (os.path.getsize("new.a") < os.path.getsize("old.a")) == (change == "prune")
    assert run("nm", "-s", "new.a").stdout == run("nm", "-s", "old.a").stdout.replace("old.a", "new.a")
    link("program", "-arch=sm_80", "main.o", "new.a")
    assert fatbin.check("program", gpu)[0].verdict == "native"
    names = {
        name for data in registered("program")[0] for image in fatbin.Bundle(data).images for name in image.kernel_names
    }
    assert names == KERNELS


PEEK = r"""
#include <stdio.h>
#include <string.h>
__asm__(".section .nv_fatbin,\"a\"\n.balign 8\nfirst: .incbin \"b.fatbin\"\npeeked: .incbin \"b.fatbin\"\n"
        "last: .incbin \"b.fatbin\"\n.section .nvFatBinSegment,\"aw\"\n.balign 8\n"
        ".irp c,first,peeked,last\n.long 0x466243b1,1\n.quad \\c,0\n.endr\n.text");
extern __attribute__((visibility("hidden"))) const char peeked[];
const char *volatile kept = HELD;
int main(void) { return memcmp(kept ? kept : USED, "\x50\xed\x55\xba", 4) != 0; }
"""


@pytest.mark.parametrize("flags", ["-pie -fpie", "-no-pie -fno-pie", "-pie -fpie -Wl,-z,pack-relative-relocs"])
@pytest.mark.parametrize("how", ["-DHELD=0 -DUSED=peeked", "-DHELD=peeked -DUSED=kept"])
def test_a_container_that_the_program_itself_points_at_stays(flags, how, here):
    saxpy().save("b.fatbin")
    run("gcc", "-O1", "-s", *flags.split(), *how.split(), "-xc", "-", "-o", "old", input=PEEK)
    fatbin.prune("old", "new", "v100")
    old, new = (fatbin.inspect(name)[0].containers for name in ("old", "new"))
    assert (new[1].offset, new[1].size, new[2].size < old[2].size) == (old[1].offset, old[1].size, True)
    assert [targets(bundle) for bundle in wrapped("new")] == [["sm_70"]] * 3
    assert cuobjdump("-lelf", "new").stdout.count("sm_70") == 3
    result = fatbin.retarget("old", "grown", "h100")
    assert (result.ok, "cannot grow" in result.left[0]) == (False, True)
    assert [targets(bundle)[0] for bundle in wrapped("grown")] == ["sm_90", "sm_35", "sm_90"]
    for path in ("new", "grown"):
        run(here / stripped(path))


def test_on_aarch64_too(here):
    saxpy().save("b.fatbin")
    source = PEEK.replace("#include", "//").replace(
        'memcmp(kept ? kept : USED, "\\x50\\xed\\x55\\xba", 4) != 0', "(long)peeked"
    )
    run(
        system_tool("clang-19"),
        "--target=aarch64-linux",
        "-fPIC",
        "-DHELD=0",
        "-c",
        "-xc",
        "-",
        "-o",
        "a.o",
        input=source,
    )
    run(system_tool("aarch64-linux-gnu-ld"), "-shared", "-s", "a.o", "-o", "old")
    fatbin.prune("a.o", "b.o", "v100")
    run("aarch64-linux-gnu-ld", "-shared", "b.o", "-o", "relinked")
    fatbin.retarget("old", "grown", "h100")
    assert [targets(bundle)[0] for bundle in wrapped(stripped("grown", "aarch64-linux-gnu-strip"))] == [
        "sm_90",
        "sm_35",
        "sm_90",
    ]
    assert [targets(bundle) for bundle in wrapped("relinked")] == [["sm_70"]] * 3


def test_an_embedded_bundle_keeps_its_address_and_size(here):
    fatbin.embed(saxpy(), "b.o", symbol="b")
    source = (
        "#include <unistd.h>\nextern char b[]; extern size_t b_size; int main() { return write(1, b, b_size) < 0; }"
    )
    run("gcc", "b.o", "-xc", "-", "-o", "old", input=source)
    fatbin.prune("old", "new", "v100")
    bundle = fatbin.Bundle(run("./new", text=False).stdout)
    assert (targets(bundle), fatbin.verify(bundle), len(bytes(bundle))) == (["sm_70"], [], len(bytes(saxpy())))


def test_a_file_with_something_appended_is_refused(built, here):
    Path("signed").write_bytes(built("pie").read_bytes() + b"~Module signature appended~")
    assert "data after its last section" in cli("prune", "signed", "--gpu", "t4", "-o", "new", status=2).stderr
    assert os.listdir() == ["signed"]


def test_why_the_layout_is_ours(built, here):
    """A library that has gained a segment has to load after `strip`, as packagers run that last.

    If lief's comes to pass too, `fatbin.rewrite.layout` can be built on it.
    """
    fatbin.retarget(built("library.so"), "ours.so", "h100")
    assert registered(stripped("ours.so")) == registered("ours.so")

    library = lief.parse(str(built("library.so")))
    segment = lief.ELF.Segment()
    segment.type = lief.ELF.Segment.TYPE.LOAD
    segment.add(lief.ELF.Segment.FLAGS.R)
    segment.content = list(bytes(saxpy()))
    library.add(segment)
    library.write("liefs.so")
    load = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])"]
    run(*load, "./liefs.so")
    run("strip", "liefs.so")
    assert run(*load, "./liefs.so", check=False).returncode != 0
