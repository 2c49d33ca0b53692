"""`fatbin nvcc` beside nvcc 13.0, on a program of ten files for six targets: in one command, and under Make."""

import itertools
from pathlib import Path

from benchmarks.build import SIX, empty_the_cache
from benchmarks.timing import FATBIN, command, race, report, scratch, seconds
from tests.support.peers import cuda_13, run

STAGES = range(9)
STAGE = """#include <algorithm>
#include <cmath>
#include <vector>

static __constant__ float weights[3];

template <class T> static __global__ void smooth(const T *from, T *to, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i > 0 && i < count - 1) to[i] = weights[0] * from[i - 1] + weights[1] * from[i] + weights[2] * expf(from[i + 1]);
}

static __global__ void total(const float *values, float *sum, int count) {
  __shared__ float partial[256];
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  partial[threadIdx.x] = i < count ? values[i] * FACTOR : 0;
  for (int step = 128; step; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) partial[threadIdx.x] += partial[threadIdx.x + step];
  }
  if (threadIdx.x == 0) atomicAdd(sum, partial[0]);
}

float stage_NUMBER(std::vector<float> values) {
  std::sort(values.begin(), values.end());
  int count = values.size();
  float *memory, sum;
  cudaMalloc(&memory, (2 * count + 1) * sizeof(float));
  cudaMemset(memory, 0, (2 * count + 1) * sizeof(float));
  cudaMemcpy(memory, values.data(), count * sizeof(float), cudaMemcpyHostToDevice);
  cudaMemcpyToSymbol(weights, values.data(), sizeof weights);
  smooth<<<count / 256 + 1, 256>>>(memory, memory + count, count);
  total<<<count / 256 + 1, 256>>>(memory + count, memory + 2 * count, count);
  cudaMemcpy(&sum, memory + 2 * count, sizeof sum, cudaMemcpyDeviceToHost);
  cudaFree(memory);
  return sum;
}
"""
MAKEFILE = """
$(OUT)/app: $(patsubst %.cu,$(OUT)/%.o,$(wildcard *.cu))
\t$(NVCC) $^ -o $@
$(OUT)/%.o: %.cu
\t$(NVCC) -c $< -o $@
"""


def write_stage(number, factor):
    Path(f"stage_{number}.cu").write_text(STAGE.replace("NUMBER", str(number)).replace("FACTOR", str(factor)))


def write_program():
    for number in STAGES:
        write_stage(number, number + 2)
    declarations = "".join(f"float stage_{number}(std::vector<float>);\n" for number in STAGES)
    calls = " + ".join(f"stage_{number}(values)" for number in STAGES)
    main = f"int main() {{ std::vector<float> values(1000, 1); std::cout << {calls}; }}"
    Path("main.cu").write_text(f"#include <iostream>\n#include <vector>\n{declarations}{main}")
    Path("Makefile").write_text(MAKEFILE)


def compare(how, ours, theirs, clean):
    """Each edit changes the code of a kernel."""
    factors = itertools.count(100)

    def cold(build):
        def clean_and_build():
            empty_the_cache()
            clean()
            build()

        return clean_and_build

    def edited(build):
        def edit_and_build():
            write_stage(0, next(factors))
            build()

        return edit_and_build

    theirs_cold, ours_cold = race(cold(theirs), cold(ours), rounds=3)
    report(f"{how}: cold cache", ours_cold, theirs_cold, "nvcc", 1.0)
    theirs()
    first_edit = seconds(edited(ours))
    later_edits, peer = race(edited(ours), edited(theirs), rounds=3)
    report(f"{how}: first edit", first_edit, peer, "nvcc", 0.5)
    report(f"{how}: later edits", later_edits, peer, "nvcc", 0.5)


def main():
    with scratch() as folder:
        write_program()
        run(FATBIN, "sdk", "cuda", "--cuda", "13")
        flags = ["-O2", *(f"-gencode=arch=compute_{n},code=sm_{n}" for n in SIX)]
        flags += [f"-gencode=arch=compute_{n},code=compute_{n}" for n in (SIX[0], SIX[-1])]
        compilers = {
            "ours": [str(folder / "cuda/bin/nvcc"), *flags],
            "theirs": [str(cuda_13("nvcc")), f"-L{cuda_13('nvcc').parents[1]}/lib", *flags],
        }
        sources = sorted(folder.glob("*.cu"))
        at_once = [command(*nvcc, "-t", "2", *sources, "-o", "app") for nvcc in compilers.values()]
        compare("one command", *at_once, clean=lambda: None)

        def clean():
            for name in compilers:
                (folder / name).mkdir(exist_ok=True)
                for file in (folder / name).iterdir():
                    file.unlink()

        under_make = [
            command("make", "-j2", f"OUT={name}", f"NVCC={' '.join(nvcc)}") for name, nvcc in compilers.items()
        ]
        compare("make -j2", *under_make, clean=clean)


if __name__ == "__main__":
    main()
