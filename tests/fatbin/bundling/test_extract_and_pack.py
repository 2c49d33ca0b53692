import zipfile
from pathlib import Path

import fatbin
from tests.support.making import SAXPY, cli, image, saxpy, targets
from tests.support.peers import nvcc, run, system_tool


def test_extract_then_pack_gives_the_same_images(here):
    saxpy().save("b.fatbin")
    files = cli("extract", "b.fatbin", "-o", "out").stdout.split()
    assert files[0] == "out/b.fatbin.1.sm_35.cubin"
    assert cli("pack", *files, "b.fatbin", "-o", "again.fatbin").stderr == ""
    again = fatbin.Bundle.open("again.fatbin")
    assert [item.read() for item in again.images] == [item.read() for item in saxpy().images]
    assert [param.type for param in again.images[0].kernels[0].params] == ["b32", "f32", "ptr", "ptr"]
    assert fatbin.verify(again) == []
    assert cli("extract", "b.fatbin", "-o", "one", "--arch", "compute_80").stdout == "one/b.fatbin.1.compute_80.ptx\n"
    assert "no image for sm_90" in cli("extract", "b.fatbin", "-o", "none", "--arch", "sm_90", status=1).stderr


def test_names_never_escape_the_folder_or_overwrite_each_other(here):
    with zipfile.ZipFile("x.zip", "w") as archive:
        for index, name in enumerate(["../../k", "/tmp/k", "a\\..\\..\\k", "..", "\x1b[2J$(k)"]):
            archive.writestr(name, image("sm_80", f"k{index}").read())
    (here / "out").mkdir()
    (here / "out/k.1.sm_80.cubin").symlink_to(here / "victim")
    written = fatbin.extract("x.zip", "out")
    assert {Path(file).parent.name for file in written} == {"out"}
    assert len({Path(file).read_bytes() for file in written}) == 5
    assert sorted(path.name for path in here.iterdir()) == ["out", "x.zip"]


def test_pack_joins_two_compilers_and_warns_of_a_difference(here):
    nvcc("-cubin", "-arch=sm_120", SAXPY, "-o", "new.cubin")
    saxpy("sm_35", ptx="none").save("old.fatbin")
    (here / "other.cubin").write_bytes(image("sm_70", "saxpy").read())
    assert cli("pack", "old.fatbin", "new.cubin", "-o", "b").stderr == ""
    assert targets(fatbin.Bundle.open("b")) == ["sm_35", "sm_120"]
    assert "saxpy's parameters in sm_70 and sm_35" in cli("pack", "b", "other.cubin", "-o", "b").stderr
    assert "not a fatbin, a cubin or PTX" in cli("pack", SAXPY, "-o", "b", status=2).stderr


def test_llvms_packager_reads_ours_and_we_read_its(here):
    packager, bundle = system_tool("clang-offload-packager-19"), saxpy()
    bundle.save("b.fatbin")
    cli("pack", "b.fatbin", "--format", "llvm-offload", "-o", "ours.bin")
    run(packager, "ours.bin", "--image=file=70.cubin,triple=nvptx64-nvidia-cuda,arch=sm_70")
    assert (here / "70.cubin").read_bytes() == bundle.images[1].read()
    assert targets(fatbin.Bundle.open("ours.bin")) == targets(bundle)
    flags = [f"--image=file={name},triple=nvptx64-nvidia-cuda,arch=sm_70" for name in ("70.cubin", "b.fatbin")]
    run(packager, *flags, "-o", "theirs.bin")
    assert targets(fatbin.Bundle.open("theirs.bin")) == ["sm_70", *targets(bundle)]


def test_llvms_format_comes_back_exactly(here):
    saxpy().save("b.fatbin")
    for name, content in {"a.cubin": image("sm_70").read(), "a.o": image("sm_70").read(), "amd.o": b"other"}.items():
        (here / name).write_bytes(content)
    specs = [
        "file=a.cubin,triple=nvptx64-nvidia-cuda,arch=sm_70,kind=cuda,feature=+ptx78",
        "file=a.o,triple=nvptx64-unknown-unknown,arch=sm_70,kind=openmp",
        "file=amd.o,triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip",
        "file=b.fatbin,triple=nvptx64-nvidia-cuda,kind=cuda",
    ]
    run(system_tool("clang-offload-packager-19"), *(f"--image={spec}" for spec in specs), "-o", "theirs.bin")
    theirs = (here / "theirs.bin").read_bytes()
    assert bytes(fatbin.pack("theirs.bin", format="llvm-offload")) == theirs
    joined = fatbin.pack(["theirs.bin", image("sm_90").read(), "theirs.bin"], format="llvm-offload")
    assert bytes(joined).startswith(theirs)
    assert len(joined.images) == len(fatbin.Bundle(theirs).images) + 1
    joined.save("joined.bin")
    assert bytes(fatbin.pack(["theirs.bin", "joined.bin"], format="llvm-offload")) == bytes(joined)
