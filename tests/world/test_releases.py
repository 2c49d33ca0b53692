"""`diff` on real releases, and `prune` on the whole PyTorch environment, whose copy takes 4 GB more on disk."""

import os
import shutil
import sys

import pytest

import fatbin
from tests.support import peers
from tests.support.making import cli, cli_json
from tests.support.real_packages import pytorch
from tests.support.rewritten import wrong_in_records

COMPUTE = """
import torch
torch.manual_seed(0)
x = torch.randn(64, 64, requires_grad=True)
loss = torch.fft.rfft(torch.nn.functional.gelu(x @ x)).abs().sum() + torch.linalg.svdvals(x).sum()
loss.backward()
print(torch.__file__)
print(loss.item(), x.grad.sum().item())
"""


def test_vllm_lost_flash_attention_on_driver_580(here):
    old, new = peers.wheel("vllm==0.34.0"), peers.wheel("vllm==0.35.0")
    (here / "old.json").write_text(cli("check", old, "--gpu", "h100@580", "--json", status=1).stdout)
    for before in (old, "old.json"):
        said = cli("diff", before, new, "--gpu", "h100@580", env={"COLUMNS": "80"}, status=1).stdout
        first_lines = " ".join(said.splitlines()[:10])
        assert "_vllm_fa2_C" in first_lines
        assert "PTX ISA 9.2" in first_lines
    for release in (old, new):
        assert cli_json("diff", release, release, "--gpu", "h100@580")["binaries"] == []
    assert fatbin.diff(old, new, "a100@580,h100@595")


def test_a_policy_lets_vllm_pass_where_it_runs(here):
    allowance = 'path = "*_C_stable_libtorch.abi3.so"\nkernels = ["marlin*::Marlin"]'
    (here / "pyproject.toml").write_text(
        f'[tool.fatbin]\ngpus = ["a100@580", "h100@580"]\n[[tool.fatbin.allow]]\n{allowance}'
    )
    assert "warning" not in cli("check", peers.wheel("vllm==0.34.0")).stderr
    cli("check", peers.wheel("vllm==0.35.0"), status=1)


@pytest.fixture
def small(tmp_path):
    yield tmp_path / "site-packages"
    shutil.rmtree(tmp_path / "site-packages", ignore_errors=True)


def test_pytorch_pruned_for_an_h100(small):
    result = cli_json("prune", pytorch(), "--gpu", "h100", "-o", small)
    assert result["size_before"] - result["size_after"] >= 1.2e9
    assert result["left"] == []
    assert {item["cause"] for item in result["stayed"] if "libcufft.so" in item["path"]} >= {"usable", "undecoded"}
    cli("diff", pytorch(), small, "--gpu", "h100@580")
    cli("check", small, "--gpu", "h100@580")
    on_a_t4 = cli_json("check", small, "--gpu", "t4", status=1)["packages"]
    assert {item["name"] for item in on_a_t4 if item["verdict"] in ("native", "jit")} == {"nvidia-cufft"}
    assert wrong_in_records(small) == wrong_in_records(pytorch())

    def compute(site):
        return peers.run(sys.executable, "-c", COMPUTE, env={**os.environ, "PYTHONPATH": str(site)}).stdout.splitlines()

    where, numbers = compute(small)
    assert where.startswith(str(small))
    assert numbers == compute(pytorch())[1]
