"""The large environments that tests/world and the benchmarks share."""

from tests.support.peers import installed

TEN_GPUS = "v100,t4,a100,a10,l4,h100@570,h100@580,b200,b300,rtx5090"


def pytorch():
    """A site-packages with PyTorch for CUDA 13 and all that it depends on: 5.5 GB."""
    return installed("torch==2.14.1", deps=True)


def numba():
    return installed("numba-cuda[cu13]==0.30.4", deps=True)


def cupy_12():
    """Its packages, and the folders of their libraries."""
    versions = {
        "cuda-runtime": "12.1.105",
        "cuda-nvrtc": "12.1.105",
        "nvjitlink": "12.1.105",
        "cublas": "12.1.3.1",
        "cufft": "11.0.2.54",
        "curand": "10.3.2.106",
        "cusolver": "11.4.5.107",
        "cusparse": "12.1.0.106",
    }
    wheels = [f"nvidia-{name}-cu12=={version}" for name, version in versions.items()]
    packages = installed("cupy-cuda12x==12.3.0", "numpy==1.26.4", *wheels, deps=True)
    return packages, ":".join(map(str, packages.glob("nvidia/*/lib")))
