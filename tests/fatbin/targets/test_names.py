import re

import pytest

from fatbin import InputError
from fatbin.targets.arch_list import parse_arch
from fatbin.targets.driver_version import Driver
from fatbin.targets.gencode import parse_gencode
from fatbin.targets.gpu import parse_gpu, parse_gpus
from fatbin.targets.products import find_product
from fatbin.targets.tables import architecture, instances, pci_products, products
from tools.pci_products import products as read_pci_ids

pytestmark = pytest.mark.pure


@pytest.mark.parametrize(
    ("name", "capability"),
    [
        ("k40", "3.5"),
        ("Tesla K40m", "3.5"),
        ("Tesla K20Xm", "3.5"),
        ("Tesla V100-SXM2-16GB", "7.0"),
        ("Tesla V100S-PCIE-32GB", "7.0"),
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("NVIDIA A10G", "8.6"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA GH200 480GB", "9.0"),
        ("rtx4090", "8.9"),
        ("4090", "8.9"),
        ("NVIDIA GeForce RTX 3060 Laptop GPU", "8.6"),
        ("GeForce GTX 1660 SUPER", "7.5"),
        ("GeForce GTX TITAN X", "5.2"),
        ("GeForce GTX TITAN Black", "3.5"),
        ("titanxp", "6.1"),
        ("Quadro RTX 6000", "7.5"),
        ("NVIDIA RTX A6000", "8.6"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("Orin (nvgpu)", "8.7"),
        ("Orin Nano", "8.7"),
        ("hopper", "9.0"),
        ("thor", "11.0"),
        ("thor@12.9", "10.1"),
        ("Quadro P400", "6.1"),
        ("k4200", "3.0"),
        ("Quadro K2200", "5.0"),
        ("GeForce GTX 750 Ti", "5.0"),
        ("GeForce GT 1030", "6.1"),
        ("GeForce MX450", "7.5"),
        ("GRID V100DX-16Q", "7.0"),
        ("GRID RTX6000P-6Q", "7.5"),
        ("NVIDIA RTXA6000-48Q", "8.6"),
        ("NVIDIA A100-2-10C", "8.0"),
        ("p4", "6.1"),
        ("p4d.24xlarge", "8.0"),
        ("ml.g5.xlarge", "8.6"),
        ("a2-highgpu-1g", "8.0"),
        ("Standard_NC4as_T4_v3", "7.5"),
        ("sm_86", "8.6"),
        ("86", "8.6"),
        ("13.0", "13.0"),
    ],
)
def test_a_name_gives_its_capability(name, capability):
    assert str(parse_gpu(name).capability) == capability


def test_every_product_is_found_by_its_own_name_and_has_a_driver():
    for product in products():
        gpu = parse_gpu(product.name)
        assert (gpu.name, gpu.capability, gpu.processor) == product
        assert architecture(gpu.capability.number)
        assert gpu.driver_mismatch() is None


@pytest.mark.parametrize(
    ("name", "meanings"),
    [("RTX 6000", "7.5 8.6 8.9 12.0"), ("TITAN X", "5.2 6.1"), ("Nano", "5.3 8.7"), ("Blackwell", "10.0 10.3 12.0")],
)
def test_an_ambiguous_name_lists_its_meanings(name, meanings):
    with pytest.raises(InputError, match="names several") as caught:
        parse_gpu(name)
    assert all(f"({capability})" in str(caught.value) for capability in meanings.split())


def test_the_generated_table_agrees_with_ours_and_each_instance_has_a_product():
    generated = {(product.name, product.capability) for product in pci_products()}
    in_both = [product for product in products() if product.name in dict(generated)]
    assert len(in_both) > 70
    assert [product for product in in_both if (product.name, product.capability) not in generated] == []
    assert all(find_product(name).name == name for name in instances().values())


def test_the_table_is_generated_from_chips():
    pci_ids = (
        "\n10de  NVIDIA\n\t1cb3  GP107GL [Quadro P400]\n\t25b6  GA107GL [A2 / A16]\n\t0dd8  GF106GL [Quadro 2000]\n"
    )
    pci_ids += "\t1af1  GA100 [A100 NVSwitch]\n10df  Another\n\t0001  GA102 [RTX 1]\n"
    assert list(read_pci_ids(pci_ids)) == [("Quadro P400", "6.1"), ("A2", "8.6"), ("A16", "8.6")]


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [("rxt 4090", ["RTX 4090"]), ("Tesle V100", ["Tesla V100"]), ("rtx 6090", []), ("h1000", []), ("Quadro 2000", [])],
)
def test_no_card_of_another_generation_is_suggested(typed, suggested):
    with pytest.raises(InputError, match="unknown GPU") as caught:
        parse_gpu(typed)
    assert re.findall(r"did you mean (.*)\?", str(caught.value)) == suggested


@pytest.mark.parametrize(
    "text", ["k40 v100", "a100 h100 80gb", "T4 A10 L4", "v1000", "", "v100@", "v100@new", "v100@390"]
)
def test_a_wrong_gpu_is_refused(text):
    with pytest.raises(InputError):
        parse_gpus(text)


@pytest.mark.parametrize(
    ("text", "cuda", "isa"),
    [("470", "11.4", "7.4"), ("470.256.02", "11.4", "7.4"), ("11.4", "11.4", "7.4"), ("560", "12.6", "8.5"),
     ("537.13", "12.2", "8.2"), ("13.9", "13.9", "9.9")],
)  # fmt: skip
def test_driver_spellings(text, cuda, isa):
    assert (str(Driver.parse(text).cuda), str(Driver.parse(text).ptx_isa)) == (cuda, isa)


def test_the_default_driver_is_the_last_for_that_gpu():
    assert [gpu.driver.version for gpu in parse_gpus("k40,v100,t4")] == ["470", "580", "620"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sm_35,sm_70", "sm_35 sm_70"),
        ("SM_90A; Compute_80  8.6", "sm_86 sm_90a compute_80"),
        ("7.5 8.6+PTX;9.0a", "sm_75 sm_86 sm_90a compute_86"),
        ("75-real;86-virtual;100f-real;90", "sm_75 sm_90 sm_100f compute_86 compute_90"),
        ("k40 v100 sm_80", "sm_35 sm_70 sm_80"),
        ("GTX 750 Ti, NVIDIA H100 80GB HBM3, rtx 4090", "sm_50 sm_89 sm_90"),
        ("Hopper+PTX", "sm_90 compute_90"),
        ("all-major", "sm_35 sm_50 sm_60 sm_70 sm_80 sm_90 sm_100 sm_110 sm_120"),
        ("native", "sm_86"),
    ],
)
def test_arch_spellings(text, expected):
    assert " ".join(map(str, parse_arch(text, lambda: parse_gpus("a40")))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sm_70,sm_85", "did you mean sm_86"),
        ("sm_80a", "did you mean sm_80"),
        ("sm_7O", "did you mean sm_7"),
        ("sm_90b", "suffixes are a and f"),
        ("sm_30", "oldest target that fatbin builds is sm_35"),
        ("v100 nonsense", "unknown GPU"),
        ("native", "needs a GPU"),
        (" ,", "no target"),
    ],
)
def test_an_unknown_target_is_never_dropped(text, message):
    with pytest.raises(InputError, match=message):
        parse_arch(text)


def test_gencode():
    assert list(map(str, parse_gencode("arch=compute_80,code=[sm_86,compute_80]"))) == ["sm_86", "compute_80"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("arch=compute_86,code=sm_80", "compute_86 cannot give sm_80"),
        ("arch=compute_80,code=compute_86", "the only PTX that compute_80 gives"),
        ("arch=compute_90a,code=sm_90", "write code=sm_90a"),
    ],
)
def test_a_gencode_that_cannot_be_honoured(spec, cause):
    with pytest.raises(InputError, match=cause):
        parse_gencode(spec)
