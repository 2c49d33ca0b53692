"""`fatbin build` beside `nvcc -t 2 -fatbin` 13.0: time and size."""

import itertools

from benchmarks.timing import FATBIN, command, race, report, scratch, seconds
from tests.support.making import FIXTURES, SAXPY
from tests.support.peers import cuda_13, run

NUMBERS = (75, 80, 86, 90, 100, 120)
# The same eight images from both: six cubins, and PTX for the lowest and the highest.
GENCODE = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in NUMBERS]
GENCODE += [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (NUMBERS[0], NUMBERS[-1])]


def measure(folder, name, original, old, new, flags, target):
    """Each edit changes the code of a kernel, so that clang and ptxas both have to run."""
    source, edits = folder / f"{name}.cu", itertools.count(2)
    source.write_text(original.read_text())
    ours = command(FATBIN, "build", source, "--arch", ",".join(f"sm_{n}" for n in NUMBERS), "-j2", *flags)
    theirs = command(cuda_13("nvcc"), "-t", "2", "-fatbin", *GENCODE, source, "-o", f"{name}-nvcc.fatbin")

    def edit_and_build():
        source.write_text(original.read_text().replace(old, new.format(next(edits))))
        ours()

    theirs()
    cold = seconds(ours)
    edited, unchanged, peer = race(edit_and_build, ours, theirs, rounds=7 if name == "small" else 3)
    report(f"{name}: cold cache", cold, peer, "nvcc")
    report(f"{name}: after an edit", edited, peer, "nvcc", target)
    report(f"{name}: unchanged", unchanged, peer, "nvcc", 0.2)


def main():
    with scratch() as folder:
        run(FATBIN, "toolchain", "fetch")
        measure(folder, "small", SAXPY, "+ y[i]", "+ y[i] * {}", [], 0.5)
        cub = FIXTURES / "sources/cub_block.cu"
        measure(folder, "cub", cub, "= sum;", "= sum * {};", ["--cuda", "13"], 0.6)
        run(FATBIN, "build", cub, "--arch", ",".join(f"sm_{n}" for n in NUMBERS), "--cuda", "13", "--compress", "solid")
        run(cuda_13("nvcc"), "-t", "2", "-fatbin", *GENCODE, "--compress-mode=size", cub, "-o", "size.fatbin")
        sizes = [(folder / name).stat().st_size / 1000 for name in ("cub_block.fatbin", "size.fatbin")]
        report("cub: solid bundle", *sizes, "nvcc --compress-mode=size", 0.5, "kB")


if __name__ == "__main__":
    main()
