"""clang's command lines."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from fatbin.builder.headers import HostHeaders
from fatbin.builder.options import BuildOptions
from fatbin.targets.driver_version import Driver
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target, Version
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.parts import toolchain_folder
from fatbin.toolchain.toolkit import Toolkit

OWN_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")

#: That of CUDA 11.8, the oldest ptxas that we fetch.
_MODEST_ISA = Version(7, 8)
_SEARCH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")

#: nvcc accepts all of this; clang makes errors of it, or warns where there is nothing to fix.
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
class ClangCommand:
    """How one target is compiled."""

    clang: Clang
    toolkit: Toolkit
    target: Target
    options: BuildOptions
    #: Let the compiler use the newest PTX that the toolkit knows, and not only what the oldest ptxas does.
    newest_isa: bool = False

    @property
    def isa(self) -> Version:
        """What clang may use. The PTX is afterwards labelled with the lowest version that ptxas accepts for it."""
        if self.newest_isa:
            wanted = self.toolkit.ptx_isa
        else:
            wanted = min(_MODEST_ISA, Driver.newest_for(self.target.capability).ptx_isa)
        lowest = architectures()[self._clang_target].ptx_isa
        return max(lowest, min(wanted, self.clang.features.ptx_isa))

    def cuda(self, host: HostHeaders, extras: Sequence[str], *, linked: bool) -> list[str]:
        """For CUDA source and for its precompiled header alike. We name the CUDA headers, so as to precompile them."""
        options = self.options
        flags = [*self.clang.command, "-xcuda", "--cuda-device-only", f"--cuda-gpu-arch={self._clang_target}"]
        flags.append("-nogpuinc")
        flags += [*self._common, *_LIKE_NVCC, *self._architecture_macros, f"-std={options.std or 'gnu++17'}"]
        flags += [f"-I{folder}" for folder in options.include_folders]
        flags += [f"-isystem{folder}" for folder in self._system_folders(extras)]
        flags += [*host.flags, f"-idirafter{OWN_HEADERS}/fallback"]
        flags += [f"-D{macro}" for macro in options.early_macros]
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
        tools = filter(None, [toolchain_folder(), self.toolkit.root, self._resources, OWN_HEADERS])
        return [*flags, *hide_folders([*tools, *options.include_folders]), *options.clang_flags]

    def link(self, modules: Sequence[str]) -> list[str]:
        """From LLVM IR modules to PTX."""
        flags = [*self._for_ir, *self._common]
        flags += ["-Wno-override-module", "-Wno-linker-warnings", "-Wno-unused-command-line-argument"]
        flags += ["-Wno-unknown-cuda-version"]
        for module in modules[1:]:
            flags += ["-Xclang", "-mlink-bitcode-file", "-Xclang", module]
        flags += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", f"{self.toolkit.root}/nvvm/libdevice/libdevice.10.bc"]
        return [*flags, *self.options.clang_flags, "-S", "-xir", modules[0]]

    def to_bitcode(self, path: str) -> list[str]:
        """From LLVM IR as text to bitcode, in place, and with no other change."""
        unchanged = ["-Xclang", "-disable-llvm-passes"]
        return [*self._for_ir, "-Wno-override-module", "-xir", path, *unchanged, "-emit-llvm", "-c", "-o", path]

    def search_path(self, host: HostHeaders, extras: Sequence[str]) -> list[str]:
        """Every folder in which a header may be found."""
        given = []
        flags = iter(self.options.clang_flags)
        for flag in flags:
            if name := next(filter(flag.startswith, _SEARCH_FLAGS), None):
                folder = flag.removeprefix(name) or next(flags, "")
                given.append(os.path.join(os.getcwd(), folder))
        return [*self.options.include_folders, *given, *self._system_folders(extras), *host.folders]

    def dump_ir(self, folder: str) -> list[str]:
        """Flags that leave the optimised module in `folder`. They name a late pass that runs once at this level."""
        given = [flag for flag in self.options.clang_flags if flag.startswith("-O")]
        level = given[-1] if given else f"-O{self.options.level}"  # clang obeys the last, and the user's come last.
        before = "always-inline" if level == "-O0" else "constmerge"
        return ["-mllvm", f"-print-before={before}", "-mllvm", f"-ir-dump-directory={folder}"]

    @property
    def _clang_target(self) -> Target:
        return self.clang.nearest_target(self.target) or self.target

    @property
    def _for_ir(self) -> list[str]:
        return [*self.clang.command, "--target=nvptx64-nvidia-cuda", f"-march={self._clang_target}"]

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
        elif self.clang.features.has_reflect_flag:  # Left to itself, libdevice's sqrtf is approximate. nvcc's is exact.
            flags += ["-mllvm", "-nvvm-reflect-add=__CUDA_PREC_SQRT=1"]
        else:
            flags.append("-D__nv_sqrtf=__nv_fsqrt_rn")
        return [*flags, "-ffile-compilation-dir=."]

    @property
    def _architecture_macros(self) -> list[str]:
        """nvcc's. A recent clang defines them itself, for the targets that it knows."""
        if self._clang_target == self.target and self.clang.features.defines_architecture_macros:
            return []
        number = self.target.number * 10
        suffix = self.target.suffix
        macros = {"__CUDA_ARCH__": number, "__CUDA_ARCH_LIST__": number}
        if suffix:
            macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = number
        if suffix == "a":
            macros |= {"__CUDA_ARCH_SPECIFIC__": number, f"__CUDA_ARCH_FEAT_SM{self.target.number}_ALL": 1}
        return [flag for name, value in macros.items() for flag in (f"-U{name}", f"-D{name}={value}")]


def hide_folders(folders: Sequence[str]) -> list[str]:
    """Keep these folders out of `__FILE__` and debug information, so that the output does not depend on them."""
    return [f"-ffile-prefix-map={folder}/=" for folder in sorted(set(folders), key=lambda name: (len(name), name))]
