import struct

import pytest

import fatbin
from fatbin.formats.device import ptx
from fatbin.formats.device.container import entries, read_container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import join_entries
from tests.support.making import FIXTURES, SAXPY, cli, container, image, relabelled, saxpy, targets
from tests.support.peers import cuda_13, cuobjdump, nvcc, run

MESSY_PTX = b"""// a comment
.version 7.0 /* a block
   comment */
.target   sm_80\r
\t.address_size 64
.file 1 "a  //  b /* c */.cu"
.visible .entry k(  .param .u32 a  )   // trailing
{
\t  ret;
}
"""


def test_is_byte_identical_to_fatbinary(here):
    images = [*saxpy("sm_35,sm_70,sm_90a,sm_100f,sm_120,sm_110", ptx="none").images, image("sm_80", cuda="13")]
    nvcc("-ptx", "-arch=sm_100f", SAXPY, "-o", "nvcc.ptx")
    images += [StoredImage.from_bytes(MESSY_PTX), StoredImage.from_bytes((here / "nvcc.ptx").read_bytes())]
    flags = []
    for index, item in enumerate(images):
        (here / f"{index}.{item.kind}").write_bytes(item.read())
        kind, sm = "ptx" if item.kind == "ptx" else "elf", str(item.target).partition("_")[2]
        flags.append(f"--image3=kind={kind},sm={sm},file={index}.{item.kind}")
    run(cuda_13("fatbinary"), "-64", "--compress=false", "--create=theirs.fatbin", *flags)
    assert container(*images, compress="none") == (here / "theirs.fatbin").read_bytes()


@pytest.mark.parametrize("compress", ["lz4", "zstd", "solid", "none"])
def test_cuobjdump_extracts_what_we_wrote(compress, here):
    bundle = saxpy("sm_70,sm_80,sm_100f", compress=compress)
    bundle.save("b.fatbin")
    assert cuobjdump("-lelf", "-lptx", "b.fatbin").stdout.count("\n") == 5
    cuobjdump("-xelf", "all", "b.fatbin")
    assert {path.read_bytes() for path in here.glob("*.cubin")} == {
        i.read() for i in bundle.images if i.kind == "cubin"
    }
    assert fatbin.verify(bundle) == []


@pytest.mark.parametrize(("mode", "codec"), [("speed", "lz4"), ("size", "zstd"), ("none", "none")])
def test_reads_what_nvcc_wrote(mode, codec, here):
    flags = ["-Xfatbin=-compress-all", f"--compress-mode={mode}"] if mode != "none" else ["--no-compress"]
    nvcc("-fatbin", "-arch=sm_90a", "-lineinfo", *flags, SAXPY, "-o", "n.fatbin")
    bundle = fatbin.Bundle.open("n.fatbin")
    assert sorted(targets(bundle)) == ["compute_90", "compute_90a", "sm_90a"]
    for item in bundle.images:
        assert (item.compression, item.size, item.identifier) == (codec, len(item.read()), str(SAXPY))
        assert [param.size for param in item.kernels[0].params] == [4, 4, 8, 8]


def test_the_manifest_has_tools_and_parameter_types():
    for item in fatbin.Bundle(bytes(saxpy())).images:
        assert [(param.type, param.declared) for param in item.kernels[0].params] == [
            ("s32", "int"), ("f32", "float"), ("ptr", "float const*"), ("ptr", "float*"),
        ]  # fmt: skip
        headers = "11.8.89" if item.target.number == 35 else "12.9.86"
        assert item.tools == {"clang": "23.1.3", "headers": headers, "ptxas": "11.8.89"}


def test_the_stored_sample_of_format_1_opens_whole():
    bundle = fatbin.Bundle.open(FIXTURES / "formats/saxpy-v1.fatbin")
    assert fatbin.verify(bundle) == []
    assert targets(bundle) == ["sm_35", "sm_70", "sm_80", "compute_35", "compute_80"]
    assert str(bundle.images[0].kernels[0].params[2]) == "float const*"


def split(bundle):
    return [bytes(whole) for _, whole in entries(memoryview(bytes(bundle))[16:])]


def test_verify_catches_a_changed_payload(here):
    data = bytes(saxpy(compress="none")).replace(b"fma.rn.f32", b"fma.rz.f32", 1)
    (here / "b.fatbin").write_bytes(data)
    assert cli("verify", "b.fatbin", status=1).stdout.startswith("b.fatbin: compute_35 has changed")


def test_verify_catches_a_wrong_label():
    parts = split(saxpy())
    parts[1] = parts[1][:0x1C] + struct.pack("<I", 75) + parts[1][0x20:]
    assert fatbin.verify(join_entries(parts)) == [
        "sm_75 is mislabelled: it says sm_75, and holds sm_70",
        "sm_70 is missing",
    ]
    assert "mislabelled" in fatbin.verify(container(relabelled(image("sm_90a"), "sm_90"), manifest=True))[0]


@pytest.mark.parametrize("gone", range(5))
def test_verify_catches_a_missing_image(gone):
    parts = split(saxpy())
    del parts[gone]
    (problem,) = fatbin.verify(join_entries(parts))
    assert problem == f"{targets(saxpy())[gone]} is missing" if gone else "no manifest" in problem


def test_a_manifest_from_the_future_asks_for_an_update():
    with pytest.raises(fatbin.FormatError, match=r"version 2.*update fatbin"):
        read_container(bytes(saxpy()).replace(b"FATBINMF\x01", b"FATBINMF\x02"))


def test_stored_ptx_is_stable():
    assert ptx.minify(ptx.minify(MESSY_PTX)) == ptx.minify(MESSY_PTX)
