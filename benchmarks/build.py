"""`fatbin build` beside `nvcc -t 2 -fatbin` 13.0: time and size."""

import itertools
import os
import shutil
from pathlib import Path

from benchmarks.timing import FATBIN, command, race, report, scratch, seconds
from tests.support.making import FIXTURES, SAXPY
from tests.support.peers import cuda_13, run
from tests.support.real_code import ggml

SIX = (75, 80, 86, 90, 100, 120)
CUB = FIXTURES / "sources/cub_block.cu"
#: Of middling size among ggml-cuda's files.
GGML_FILE = "norm"


def ours(source, numbers, *flags):
    return command(FATBIN, "build", source, "--arch", ",".join(f"sm_{n}" for n in numbers), "-j2", "-q", *flags)


def theirs(source, numbers, *flags):
    """The same images as ours: a cubin for each target, and PTX for the lowest and the highest."""
    gencode = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in numbers]
    gencode += [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (numbers[0], numbers[-1])]
    return command(cuda_13("nvcc"), "-t", "2", "-fatbin", *gencode, *flags, source, "-o", "nvcc.fatbin")


def empty_the_cache():
    shutil.rmtree(os.environ["FATBIN_CACHE_DIR"], ignore_errors=True)


def cold(name, build, peer, rounds, target):
    def build_cold():
        empty_the_cache()
        build()

    report(f"{name}: cold cache", *race(build_cold, peer, rounds=rounds), "nvcc", target)


def warm(name, original, old, new, flags, rounds, target):
    """Each edit changes the code of a kernel, so that clang and ptxas both have to run."""
    source = shutil.copy(original, f"{name}.cu")
    build = ours(source, SIX, *flags)
    edits = itertools.count(2)

    def edit_and_build():
        with open(source, "w") as file:
            file.write(original.read_text().replace(old, new.format(next(edits))))
        build()

    empty_the_cache()
    build()
    first_edit = seconds(edit_and_build)
    edited, unchanged, peer = race(edit_and_build, build, theirs(source, SIX), rounds=rounds)
    report(f"{name}: first edit, which precompiles", first_edit, peer, "nvcc")
    report(f"{name}: after an edit", edited, peer, "nvcc", target)
    report(f"{name}: unchanged", unchanged, peer, "nvcc", 0.2)


def main():
    with scratch() as folder:
        run(FATBIN, "toolchain", "fetch")
        ours(SAXPY, SIX)()  # Python writes its bytecode.
        nvcc_toolkit = Path(cuda_13("nvcc")).parents[1]
        every = sorted(int(name[3:]) for name in run(cuda_13("nvcc"), "--list-gpu-code").stdout.split())
        cold("small", ours(SAXPY, SIX), theirs(SAXPY, SIX), 9, 0.8)
        cold(f"small, {len(every)} targets", ours(SAXPY, every), theirs(SAXPY, every), 9, 0.5)
        warm("small", SAXPY, "+ y[i]", "+ y[i] * {}", [], 9, 0.3)
        cold("cub, default headers", ours(CUB, SIX), theirs(CUB, SIX), 3, 0.9)
        cold("cub, nvcc's headers", ours(CUB, SIX, "--cuda-path", nvcc_toolkit), theirs(CUB, SIX), 3, 0.9)
        cold("cub", ours(CUB, SIX, "--cuda", "13"), theirs(CUB, SIX), 3, 0.9)
        warm("cub", CUB, "= sum;", "= sum * {};", ["--cuda", "13"], 3, 0.17)
        unit = ggml(GGML_FILE)
        cold(f"ggml {GGML_FILE}.cu", ours(unit.source, SIX, *unit.flags), theirs(unit.source, SIX, *unit.flags), 3, 1.0)

        ours(CUB, SIX, "--cuda", "13", "--compress", "solid")()
        theirs(CUB, SIX, "--compress-mode=size")()
        sizes = [(folder / name).stat().st_size / 1000 for name in ("cub_block.fatbin", "nvcc.fatbin")]
        report("cub: solid bundle", *sizes, "nvcc --compress-mode=size", 0.5, "kB")


if __name__ == "__main__":
    main()
