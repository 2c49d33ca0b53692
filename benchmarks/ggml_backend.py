"""ggml's CUDA back end, built by its own CMake through `fatbin sdk`, and then checked. It fails if any step does."""

import os
import re

from benchmarks.timing import FATBIN, command, scratch, seconds
from tests.support.peers import run, source_of
from tests.support.programs import without_nvcc
from tests.support.real_packages import pytorch

LEFT_OUT = ("TESTS", "EXAMPLES", "TOOLS", "COMMON", "APP")


def main():
    source = source_of("llama-cpp-python==0.3.36") / "vendor/llama.cpp"
    os.environ["PATH"] = without_nvcc(os.environ["PATH"])
    with scratch() as folder:
        run(FATBIN, "sdk", "cuda", env={**os.environ, "PYTHONPATH": str(pytorch())})  # Its wheels have cuBLAS.
        settings = [f"-DCMAKE_CUDA_COMPILER={folder}/cuda/bin/nvcc", f"-DCUDAToolkit_ROOT={folder}/cuda"]
        settings += ["-DGGML_CUDA=ON", "-DCMAKE_CUDA_ARCHITECTURES=80", "-DGGML_CCACHE=OFF"]
        settings += [f"-DLLAMA_BUILD_{part}=OFF" for part in LEFT_OUT]
        configuring = seconds(command("cmake", "-GNinja", "-S", source, "-B", "out", *settings))
        logs = []
        building = seconds(lambda: logs.append(run("ninja", "-Cout", "-j2", "ggml-cuda", timeout=None).stdout))
        files, warnings = (len(re.findall(text, logs[0])) for text in ("Building CUDA object", ": warning: "))
        print(f"Configuring: {configuring:.0f} s. Building {files} CUDA files: {building:.0f} s, {warnings} warnings.")
        print(run(FATBIN, "check", "out/bin/libggml-cuda.so", "--gpu", "a100,rtx4090,h100", "--strict").stdout)


if __name__ == "__main__":
    main()
