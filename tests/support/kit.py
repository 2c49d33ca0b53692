"""Making the GPU kit, and running it on the virtual GPU."""

import sys

from tests.support.making import ROOT, cli
from tests.support.peers import run


def make_kit(folder, *options):
    run(sys.executable, "-m", "tools.gpu_kit", folder / "gpu-kit.pyz", *options, cwd=ROOT)
    return folder / "gpu-kit.pyz"


def on_virtual_gpu(*command, gpu="h200@580", faults=(), **options):
    flags = [f"--fail={fault}" for fault in faults]
    return cli("vgpu", "--gpu", gpu, *flags, "--", *command, **options)
