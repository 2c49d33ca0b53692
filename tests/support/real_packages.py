"""The large environment that tests/world and the benchmarks share."""

from tests.support.peers import installed

TEN_GPUS = "v100,t4,a100,a10,l4,h100@570,h100@580,b200,b300,rtx5090"


def pytorch():
    """A site-packages with PyTorch for CUDA 13 and all that it depends on: 5.5 GB."""
    return installed("torch==2.14.1", deps=True)
