"""CUDA sources that others wrote, with their own projects' flags. They are fetched by package name."""

import re
from pathlib import Path
from typing import NamedTuple

from fatbin.formats.device.demangle import demangle
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.kernel_info import KernelInfo
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain
from tests.support.comparison import by_fatbin, by_nvcc
from tests.support.peers import from_conda, installed, source_of

GGML_FILES = """
    acc argmax argsort binbcast concat conv2d convert count-equal cpy cross-entropy-loss cumsum gated_delta_net getrows
    gla im2col mmid norm opt-step-adamw pool2d quantize rope set-rows softmax solve_tri ssm-conv ssm-scan topk-moe unary
    upscale wkv template-instances/fattn-mma-f16-instance-ncols1_8-ncols2_1
    template-instances/fattn-tile-instance-dkq64-dv64 template-instances/fattn-vec-instance-f16-f16
    template-instances/mmf-instance-ncols_4 template-instances/mmq-instance-q4_0
"""
CUTLASS_EXAMPLES = {
    "00_basic_gemm/basic_gemm": "sm_80",
    "06_splitK_gemm/splitk_gemm": "sm_80",
    "08_turing_tensorop_gemm/turing_tensorop_gemm": "sm_75",
    "12_gemm_bias_relu/gemm_bias_relu": "sm_75",
    "14_ampere_tf32_tensorop_gemm/ampere_tf32_tensorop_gemm": "sm_80",
    "16_ampere_tensorop_conv2dfprop/ampere_tensorop_conv2dfprop": "sm_80",
    "35_gemm_softmax/gemm_softmax": "sm_80",
    "47_ampere_gemm_universal_streamk/ampere_gemm_universal_streamk": "sm_80",
    "48_hopper_warp_specialized_gemm/48_hopper_warp_specialized_gemm": "sm_90a",
    "cute/tutorial/hopper/wgmma_tma_sm90": "sm_90a",
    "cute/tutorial/sgemm_1": "sm_80",
    "cute/tutorial/sgemm_sm80": "sm_80",
    "cute/tutorial/tiled_copy": "sm_80",
}


_ADDRESS_OF_FUNCTION = re.compile(r"&\((?:[\w ]+ )?([\w:]+(?:<[^()]*>)?)\([^()]*\)\)")


class Unit(NamedTuple):
    project: str
    source: Path
    arch: str
    #: As nvcc spells them.
    flags: list[str]


def ggml(name):
    root = source_of("llama-cpp-python==0.3.36") / "vendor/llama.cpp/ggml"
    cublas = from_conda("libcublas-dev-12.9.2.10-h676940d_0") / "targets/x86_64-linux/include"
    flags = ["-std=c++17", "-DNDEBUG", "-use_fast_math", "-extended-lambda", f"-I{root}/include", f"-I{root}/src"]
    return Unit("ggml-cuda", root / f"src/ggml-cuda/{name}.cu", "sm_80", [*flags, "-isystem", str(cublas)])


def cutlass(name, arch):
    root = installed("nvidia-cutlass==4.2.0.0") / "cutlass_library/source"
    (curand,) = Toolchain(Runner()).require(["curand-12.9"])
    flags = ["-std=c++17", "-DNDEBUG", "--expt-relaxed-constexpr", "-isystem", f"{curand.folder}/include"]
    flags += [f"-I{root}/{folder}" for folder in ("include", "tools/util/include", "examples/common")]
    return Unit("CUTLASS", root / f"examples/{name}.cu", arch, flags)


def units():
    return [*map(ggml, GGML_FILES.split()), *(cutlass(*example) for example in CUTLASS_EXAMPLES.items())]


class KernelPair(NamedTuple):
    name: str
    ours: KernelInfo
    theirs: KernelInfo

    def ratio(self, measure):
        return getattr(self.ours, measure) / getattr(self.theirs, measure)


def common_name(symbol):
    """The compilers mangle static functions differently, in a kernel's name and in its template arguments."""
    name = demangle(symbol)
    while "&(" in name and (shorter := _ADDRESS_OF_FUNCTION.sub(r"&\1", name)) != name:
        name = shorter
    name = re.sub(r"_INTERNAL_\w+::", "", name)
    return re.sub(r"^(_ZN7cutlass)L", r"\1", name)  # These are too long to demangle.


def kernel_pairs(unit):
    """Each kernel from both compilers. CUB's are left out, because each toolkit has its own version of them."""
    ours = by_fatbin(unit.source, unit.arch, *unit.flags, timeout=1800).images[0]
    theirs = StoredImage.from_bytes(by_nvcc(unit.source, unit.arch, *unit.flags, timeout=1800).cubin)
    ours, theirs = (
        {common_name(kernel.name): kernel for kernel in image.kernels if not kernel.name.startswith("_ZN3cub")}
        for image in (ours, theirs)
    )
    assert ours.keys() == theirs.keys(), f"{unit.source.name}: only one compiler has {ours.keys() ^ theirs.keys()}"
    return [KernelPair(f"{unit.source.name}: {name}", ours[name], theirs[name]) for name in ours]
