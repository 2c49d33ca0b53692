import re
from dataclasses import dataclass

import pytest

from fatbin.formats.device.container import read_container
from fatbin.formats.device.image import StoredImage
from fatbin.targets.gpu import parse_gpu
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import best, rank
from fatbin.targets.reasons import explain
from fatbin.targets.target import Target, Version
from tests.support.making import container, image, ptx_text
from tests.support.peers import cuda_13, run


@dataclass
class Labelled:
    target: Target
    ptx_isa: Version | None
    toolkit: Version | None
    compression: str
    grouped: bool
    relocatable: bool = False

    @property
    def kind(self):
        return "ptx" if self.target.virtual else "cubin"


def labelled(text):
    """`sm_80:12.9:zstd` is a cubin of CUDA 12.9, and `compute_80:7.8` is PTX of that ISA."""
    name, version, codec = (*text.split(":"), "", "")[:3]
    target = Target.parse(name)
    known = Version.parse(version or ("6.0" if target.virtual else "11.8"))
    return Labelled(target, *((known, None) if target.virtual else (None, known)), codec or "lz4", codec == "solid")


def outcome(images, gpu, loader="dispatch"):
    judgements = list(rank(map(labelled, images.split()), parse_gpu(gpu), loader))
    assert len(judgements) == len(images.split())
    assert all(explain(item) for item in judgements if item.standing is not Standing.LOADS)
    if chosen := best(judgements):
        return f"{chosen.image.target}{'?' * (chosen.standing is Standing.UNVERIFIED)}"
    return judgements[0].error


@pytest.mark.parametrize(
    ("images", "gpu", "expected"),
    [
        ("sm_80 compute_86", "8.6", "sm_80"),
        ("sm_100 compute_103", "10.3", "sm_100"),
        ("sm_100f", "10.7", "sm_100f"),
        ("sm_100f compute_100f", "thor@12.9", 209),
        ("sm_101", "11.0", "sm_101?"),
        ("sm_80", "orin", "sm_80?"),
        ("sm_80 compute_75", "orin", "compute_75"),
        ("sm_87", "8.9", "sm_87?"),
        ("sm_130 compute_120", "13.2", "sm_130"),
        ("sm_80:12.9", "a100@470", 200),
        ("sm_80:12.9", "a100@525", "sm_80"),
        ("sm_80:11.8", "a100@450.51.05", 200),
        ("sm_80:11.8", "a100@450.80.02", "sm_80"),
        ("compute_70:7.8 compute_35", "v100@470", "compute_35"),
        ("sm_80::zstd", "a100@535", "sm_80"),
        ("sm_80::solid", "a100@470", "sm_80"),
    ],
)
def test_the_dispatcher(images, gpu, expected):
    assert outcome(images, gpu) == expected


@pytest.mark.parametrize(
    ("images", "gpu", "expected"),
    [
        ("compute_70:7.8 compute_35", "v100@470", 222),
        ("sm_80::zstd compute_80", "a100@535", 200),
        ("sm_80::zstd", "a100@550", "sm_80"),
        ("sm_80::solid", "a100@580", 209),
        ("sm_80::solid", "a100@590", "sm_80?"),
        ("sm_80::solid compute_80", "a100@590", "compute_80"),
    ],
)
def test_the_drivers_own_loader(images, gpu, expected):
    assert outcome(images, gpu, "driver") == expected


LINKER_GPUS = ("75", "80", "86", "89", "90a", "100a", "103a", "110a", "120a", "121a")


@pytest.mark.parametrize(
    "entries",
    [
        "sm_86 sm_80 sm_75",
        "sm_80 sm_89 sm_90 sm_90a sm_100 sm_120",
        "sm_100a sm_100f sm_100 sm_120f sm_120a",
        "sm_100f sm_103 sm_110 sm_121",
        "compute_80 compute_90a compute_90 compute_75",
        "compute_100 compute_100f compute_120f",
        "compute_100a compute_103 compute_86",
    ],
)
def test_agrees_with_nvlink_within_a_kind(entries, tmp_path):
    """The linker prefers nearer PTX to a cubin and the driver does not, so each container holds one kind."""
    names = entries.split()
    ours = read_container(container(*names)).images
    (tmp_path / "in.fatbin").write_bytes(container(*(linkable(name, tmp_path) for name in names)))
    for arch in LINKER_GPUS:
        run(cuda_13("nvlink"), f"-arch=sm_{arch}", "in.fatbin", "-o", "out.cubin", cwd=tmp_path)
        picked = {
            name.decode()
            for name in re.findall(rb"mark_((?:sm|compute)_\d+[af]?)", (tmp_path / "out.cubin").read_bytes())
        }
        chosen = best(rank(ours, parse_gpu(f"sm_{arch}")))
        assert picked == ({str(chosen.image.target)} if chosen else set()), arch


def linkable(name, folder):
    """nvlink takes only relocatable cubins, and none newer than itself."""
    if name.startswith("compute"):
        return image(name)
    (folder / "k.ptx").write_bytes(ptx_text(name, f"mark_{name}"))
    run(cuda_13("ptxas"), "-c", "-arch", name, "k.ptx", "-o", "k.cubin", cwd=folder)
    return StoredImage.from_bytes((folder / "k.cubin").read_bytes())
