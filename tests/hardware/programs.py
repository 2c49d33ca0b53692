"""The whole programs that the GPU kit carries: python -m tests.hardware.programs FOLDER

Each is built by `fatbin nvcc` and linked with NVIDIA's own runtime, which lies beside it unless it is static.
"""

import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import fatbin
from tests.support.making import ROOT, SAXPY
from tests.support.peers import run
from tests.support.programs import HOST_SIDE_PARTS, PROGRAMS, our_nvcc

#: Where the kit has them.
IN_KIT = ROOT / "programs"


class Program(NamedTuple):
    sources: list[Path]
    flags: str
    #: The major version of its runtime, and the oldest capability that it has code for.
    runtime: int
    oldest: tuple[int, int]
    #: The words that it prints.
    output: list[str]


_LINKED = [PROGRAMS / "linked_main.cu", PROGRAMS / "linked_part.cu"]
_HOST_SIDE = [PROGRAMS / "host_side.cu"]
_THRUST = [PROGRAMS / "thrust_and_cub.cu"]
WHOLE_PROGRAMS = {
    "thrust-11": Program(_THRUST, "--arch sm_35,sm_70,sm_90,sm_120", 11, (3, 5), ["sort", "reduce", "scan"]),
    "thrust-13": Program(_THRUST, "--arch sm_75,sm_90", 13, (7, 5), ["sort", "reduce", "scan"]),
    "host-side-11": Program(_HOST_SIDE, "--arch all-major", 11, (3, 5), HOST_SIDE_PARTS),
    "host-side-12": Program(_HOST_SIDE, "--arch all-major --cuda 12", 12, (5, 0), HOST_SIDE_PARTS),
    "linked-11": Program(_LINKED, "--arch all-major -rdc=true", 11, (3, 5), ["linked"]),
    "linked-13": Program(_LINKED, "--arch all-major -rdc=true --cuda 13", 13, (7, 5), ["linked"]),
    # Only Blackwell's cubins are newer than the runtime in those. Here every GPU from Turing on gets one of CUDA 13.
    "newer-cubins-11": Program([ROOT / "tests/hardware/runtime_program.c"], "--cuda 11", 11, (7, 5), ["42"]),
}


def build(name, folder):
    program = WHOLE_PROGRAMS[name]
    # runtime_program.c includes this file.
    fatbin.build(SAXPY, arch="sm_75,sm_80,sm_90,sm_100,sm_110,sm_120", cuda="13").save(folder / "bundle")
    flags = [*program.flags.split(), "-O2", "-Xcompiler=-static-libstdc++"]
    our_nvcc(*program.sources, *flags, "-o", name, cwd=folder)
    (folder / "bundle").unlink()
    for line in run("ldd", folder / name).stdout.splitlines():
        library, _, place = line.strip().partition(" => ")
        if library.startswith("libcudart") and not (folder / library).exists():
            shutil.copy(place.rpartition(" (")[0], folder / library)


if __name__ == "__main__":
    (output := Path(sys.argv[1])).mkdir()
    for name in WHOLE_PROGRAMS:
        build(name, output)
