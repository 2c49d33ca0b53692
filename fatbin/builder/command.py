"""clang's command lines."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from fatbin.builder.headers import HostHeaders
from fatbin.builder.options import Options
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target, Version
from fatbin.toolchain.parts import toolchain_folder
from fatbin.toolchain.tools import Clang, Toolkit

OWN_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")

#: The newest PTX ISA that each clang can be told to use. clang 23 takes 9.3, but then finds no builtin enabled.
_CLANG_ISA = {19: Version(8, 5), 20: Version(8, 7), 21: Version(8, 8), 22: Version(9, 0), 23: Version(9, 2)}

#: nvcc accepts all of this; clang makes errors of it, or warns where there is nothing to mend.
_LIKE_NVCC = (
    "-Wno-unknown-cuda-version",
    "-Wno-c++11-narrowing",
    "-Wno-register",
    "-Wno-reserved-user-defined-literal",
    "-Wno-missing-template-arg-list-after-template-kw",
    "-Wno-vla-cxx-extension",
    "-Wno-nonnull",
    "-Wno-unknown-warning-option",
    "-Wno-unused-command-line-argument",
)


@dataclass(frozen=True)
class Command:
    """How one target is compiled."""

    clang: Clang
    toolkit: Toolkit
    target: Target
    options: Options
    #: Let the compiler use the newest PTX that the toolkit knows, and not only what the oldest ptxas does.
    newest_isa: bool = False

    @property
    def isa(self) -> Version:
        """What clang may use. The PTX is afterwards labelled with the lowest version that ptxas accepts for it."""
        modest = Version(7, 4) if self.target.number < 50 else Version(7, 8)
        wanted = self.toolkit.ptx_isa if self.newest_isa else modest
        floor = architectures()[self._told].ptx_isa
        return max(floor, min(wanted, _CLANG_ISA.get(self.clang.major, max(_CLANG_ISA.values()))))

    def cuda(self, host: HostHeaders, extras: Sequence[str], linked: bool) -> list[str]:
        """For CUDA source and for its precompiled header alike.

        We name the CUDA headers, so that they can be precompiled.
        """
        options = self.options
        flags = [*self.clang.command, "-xcuda", "--cuda-device-only", f"--cuda-gpu-arch={self._told}", "-nogpuinc"]
        flags += [*self._common, *_LIKE_NVCC, *self._architecture_macros, f"-std={options.std or 'gnu++17'}"]
        flags += [f"-I{folder}" for folder in options.include_folders]
        flags += [f"-isystem{folder}" for folder in self._system_folders(extras)]
        flags += [*host.flags, f"-idirafter{OWN_HEADERS}/fallback"]
        flags += [f"-D{define}" for define in options.macros(early=True)]
        flags += ["-fgpu-rdc"] if linked else ["-fuse-cuid=none"]
        if options.fast_math:
            flags += ["-fgpu-flush-denormals-to-zero", "-fgpu-approx-transcendentals"]
        if options.full_debug:
            flags += ["-g", "--cuda-noopt-device-debug"]
        elif options.debug or options.lineinfo:
            flags.append("-gline-directives-only")
        # Control-flow integrity with every function exempt changes no code, but labels each with its C++ type.
        flags += ["-Xclang", "-fsanitize=cfi-icall", "-Xclang", f"-fsanitize-ignorelist={OWN_HEADERS}/no_checks.txt"]
        flags += ["-Xclang", "-source-date-epoch", "-Xclang", os.environ.get("SOURCE_DATE_EPOCH") or "0"]
        tools = [toolchain_folder(), self.toolkit.root, self._resources, OWN_HEADERS]
        return [*flags, *hide_folders([*tools, *options.include_folders]), *options.clang_flags]

    def link(self, modules: Sequence[str]) -> list[str]:
        """From LLVM IR modules to PTX."""
        flags = [*self.clang.command, "--target=nvptx64-nvidia-cuda", f"-march={self._told}", *self._common]
        flags += ["-Wno-override-module", "-Wno-linker-warnings", "-Wno-unused-command-line-argument"]
        flags += ["-Wno-unknown-cuda-version"]
        for module in modules[1:]:
            flags += ["-Xclang", "-mlink-bitcode-file", "-Xclang", module]
        flags += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", f"{self.toolkit.root}/nvvm/libdevice/libdevice.10.bc"]
        return [*flags, *self.options.clang_flags, "-S", "-xir", modules[0]]

    def search_path(self, host: HostHeaders, extras: Sequence[str]) -> list[str]:
        """Every folder in which a header may be found."""
        given, flags = [], iter(self.options.clang_flags)
        for flag in flags:
            for name in ("-I", "-isystem", "-iquote", "-idirafter"):
                if flag.startswith(name):
                    given.append(os.path.join(os.getcwd(), flag.removeprefix(name) or next(flags, "")))
        return [*self.options.include_folders, *given, *self._system_folders(extras), *host.folders]

    def dump_ir(self, folder: str) -> list[str]:
        """Flags that leave the optimised module in `folder`, for the kernels' types.

        The pass runs once at that level.
        """
        before = "constmerge" if self.options.level else "always-inline"
        return ["-mllvm", f"-print-before={before}", "-mllvm", f"-ir-dump-directory={folder}"]

    @property
    def _told(self) -> Target:
        return self.clang.stand_in(self.target) or self.target

    @property
    def _resources(self) -> str:
        return self.clang.ask("-print-resource-dir").strip()

    def _system_folders(self, extras: Sequence[str]) -> list[str]:
        return [f"{self._resources}/include/cuda_wrappers", *extras, *self.toolkit.include_folders, OWN_HEADERS]

    @property
    def _common(self) -> list[str]:
        flags = [f"--cuda-path={self.toolkit.root}", f"--cuda-feature=+ptx{self.isa.number}", f"-O{self.options.level}"]
        flags += ["--no-cuda-version-check", "-fno-crash-diagnostics", "-fno-color-diagnostics"]
        if self.options.fast_math:
            flags += ["-mllvm", "-nvptx-prec-divf32=0", "-mllvm", "-nvptx-prec-sqrtf32=0"]
        elif self.clang.major >= 21:  # Left to itself, libdevice's sqrtf is approximate. nvcc's is exact.
            flags += ["-mllvm", "-nvvm-reflect-add=__CUDA_PREC_SQRT=1"]
        else:
            flags.append("-D__nv_sqrtf=__nv_fsqrt_rn")
        return [*flags, "-ffile-compilation-dir=."]

    @property
    def _architecture_macros(self) -> list[str]:
        """nvcc's. clang 23 defines them itself for the targets that it knows."""
        if self._told == self.target and self.clang.major >= 23:
            return []
        number, suffix = self.target.number * 10, self.target.suffix
        macros = {"__CUDA_ARCH__": number, "__CUDA_ARCH_LIST__": number}
        if suffix:
            macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = number
        if suffix == "a":
            macros |= {"__CUDA_ARCH_SPECIFIC__": number, f"__CUDA_ARCH_FEAT_SM{self.target.number}_ALL": 1}
        return [flag for name, value in macros.items() for flag in (f"-U{name}", f"-D{name}={value}")]


def hide_folders(folders: Sequence[str]) -> list[str]:
    """Keep these folders out of `__FILE__` and debug information, so that the output does not depend on them."""
    return [f"-ffile-prefix-map={folder}/=" for folder in sorted(set(folders), key=lambda name: (len(name), name))]
