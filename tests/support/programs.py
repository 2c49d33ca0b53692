"""Whole programs from fixtures/programs, and running them on the virtual GPU."""

import os

import fatbin
from tests.support import peers
from tests.support.making import FIXTURES, cli, toolkit

PROGRAMS = FIXTURES / "programs"
#: What host_side.cu prints.
HOST_SIDE_PARTS = [
    "before_main",
    "managed_variables",
    "symbols",
    "kinds_of_launch",
    "host_functions",
    "compiler_macros",
]
RUNTIME_WHEELS = {11: "nvidia-cuda-runtime-cu11==11.8.89", 12: "nvidia-cuda-runtime-cu12==12.9.79"}


def real_runtime(major):
    folder = peers.installed(*peers.NVCC_13_0) if major == 13 else peers.installed(RUNTIME_WHEELS[major])
    return next(folder.rglob("libcudart.so.*"))


def cutlass_root():
    return peers.installed("nvidia-cutlass==4.2.0.0") / "cutlass_library/source"


def cutlass_flags():
    return ["--expt-relaxed-constexpr", f"-I{cutlass_root()}/include"]


def by_nvcc(output, *arguments):
    """With an RPATH to NVIDIA's runtime, which comes before LD_LIBRARY_PATH. The wheel lacks the name libcudart.so."""
    runtime, unversioned = real_runtime(13), output.parent / "libcudart.so"
    if not unversioned.exists():
        unversioned.symlink_to(runtime)
    linking = ["-cudart=shared", f"-L{output.parent}", f"-Xlinker=--disable-new-dtags,-rpath={runtime.parent}"]
    peers.nvcc(*arguments, *linking, "-o", output, cwd=PROGRAMS)
    return output


def by_clang(output, source, cuda, arch):
    """For the CUDA versions whose nvcc no wheel has: our bundle, and clang's host code, with NVIDIA's runtime."""
    bundle = output.with_suffix(".fatbin")
    fatbin.build(PROGRAMS / source, arch=arch, cuda=cuda).save(bundle)
    (output.parent / "curand_mtgp32_kernel.h").touch()  # clang includes it, and needs nothing from it.
    headers = [f"--cuda-path={toolkit(cuda).root}", f"-I{output.parent}"]
    host = ["--cuda-host-only", "-Xclang", "-fcuda-include-gpubinary", "-Xclang", bundle]
    runtime = real_runtime(int(cuda.partition(".")[0]))
    peers.run(peers.system_tool("clang++-19"), "-w", *headers, *host, PROGRAMS / source, runtime, "-o", output)
    return output


def run_on(gpus, *command, **options):
    return cli("vgpu", "--gpu", gpus, "--", *command, **options)


def our_nvcc(*arguments, **options):
    return cli("nvcc", *arguments, **options)


def images_in(path):
    """The targets of all its images, as text."""
    return {str(image.target) for file in fatbin.inspect(path) for found in file.containers for image in found.images}


def without_nvcc(path):
    """A machine may have an nvcc on its PATH, which a build system would find."""
    return ":".join(folder for folder in path.split(":") if not os.path.exists(f"{folder}/nvcc"))
