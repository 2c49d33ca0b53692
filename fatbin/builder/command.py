"""clang's command lines."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fatbin.builder.headers import HostHeaders
from fatbin.builder.options import BuildOptions, Precision
from fatbin.builder.sources import Source
from fatbin.support.files import absolute_path
from fatbin.targets.driver_version import Driver
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target, Version
from fatbin.toolchain.clang import Clang
from fatbin.toolchain.parts import toolchain_folder
from fatbin.toolchain.toolkit import Toolkit

OWN_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
FALLBACK_HEADERS = f"{OWN_HEADERS}/fallback"

#: That of CUDA 11.8, the oldest ptxas that we fetch.
_MODEST_ISA = Version(7, 8)

#: nvcc accepts all of this; clang makes errors of it, or warns where there is nothing to fix.
_LIKE_NVCC = (
    "-Wno-unknown-cuda-version",
    "-Wno-c++11-narrowing",
    "-Wno-register",
    "-Wno-reserved-user-defined-literal",
    "-Wno-missing-template-arg-list-after-template-kw",
    "-Wno-vla-cxx-extension",
    "-Wno-nonnull",
    "-Wno-deprecated-literal-operator",
    "-Wno-cuda-compat",
    "-Wno-inconsistent-missing-override",
    "-Wno-unknown-warning-option",
    "-Wno-unused-command-line-argument",
)
#: Much CUDA code relies on these, which C++ leaves undefined and nvcc does not exploit: reading memory through a
#: pointer of another type, leaving a function without its return value, casting a float that does not fit, and passing
#: on an uninitialised value.
_AS_FORGIVING_AS_NVCC = (
    "-fno-strict-aliasing",
    "-fno-strict-return",
    "-fno-strict-float-cast-overflow",
    "-Xclang",
    "-no-enable-noundef-analysis",
)
#: Later versions of clang mangle some templates as GCC does not, and so miss their definitions in libraries.
_GCC_MANGLING = "-fclang-abi-compat=17"
PLAIN_DIAGNOSTICS = ("--no-cuda-version-check", "-fno-crash-diagnostics", "-fno-color-diagnostics")
_NO_LLVM_PASSES = ("-Xclang", "-disable-llvm-passes")
#: `benchmarks/real_code.py` measures the effect of these two lists of LLVM's options.
_OPTIMISER_TUNING = (
    "-enable-memcpyopt-without-libcalls",
    "-disable-vector-combine",  # It splits a vector's load, and drops the mark that makes it `__ldg`.
    "-inline-threshold=10000",  # nvcc inlines nearly all. A lambda that is called keeps its captures in local memory.
    "-unroll-max-count=4",  # As nvcc does, for a loop that is not unrolled fully. ptxas may unroll it further.
    "-unroll-runtime-epilog=false",
)
_BACKEND_TUNING = ("-disable-lsr",)  # Strength reduction spends registers on counters, to save cheap multiplications.


class PassSettings(NamedTuple):
    """All that our passes may know of a build, besides its IR."""

    precision: Precision
    optimised: bool
    has_cuda_source: bool


@dataclass(frozen=True)
class ClangCommand:
    """How one target is compiled."""

    clang: Clang
    toolkit: Toolkit
    target: Target
    options: BuildOptions
    host: HostHeaders
    #: The targets of the build that are compiled with this toolkit's headers.
    siblings: frozenset[Target] = frozenset()
    #: Let the compiler use the newest PTX that the toolkit knows, and not only what the oldest ptxas does.
    newest_isa: bool = False
    #: False if every source is LLVM IR already.
    has_cuda_source: bool = True

    @property
    def isa(self) -> Version:
        """What clang may use. The PTX is afterwards labelled with the lowest version that ptxas accepts for it."""
        if self.newest_isa:
            wanted = self.toolkit.ptx_isa
        else:
            wanted = min(_MODEST_ISA, Driver.newest_for(self.target.capability).ptx_isa)
        lowest = architectures()[self._clang_target].ptx_isa
        return max(lowest, min(wanted, self.clang.features.ptx_isa))

    @property
    def pass_settings(self) -> PassSettings:
        return PassSettings(self.options.precision, self.options.level > 0, self.has_cuda_source)

    @property
    def late_macros(self) -> list[str]:
        """Those that are defined after the prelude, so that one precompiled prelude serves all their values.

        CUB and Thrust name their namespaces after `__CUDA_ARCH_LIST__`, so it has to be the same in every image.
        """
        numbers = sorted({target.number * 10 for target in (self.target, *self.siblings)})
        return [f"__CUDA_ARCH_LIST__={','.join(map(str, numbers))}", *self.options.late_macros]

    @property
    def user_folders(self) -> list[str]:
        """The include folders that the user has named, in the order in which they are searched."""
        return [*self.options.include_folders, *self.host.user_folders, *self.options.system_folders]

    def cuda(self, extras: Sequence[str] = (), leading_flags: Sequence[str] = (), *, linked: bool = False) -> list[str]:
        """For CUDA source and for its precompiled header alike. We name the CUDA headers, so as to precompile them.

        `extras` are more include folders. `leading_flags` come before the user's own.
        """
        options = self.options
        flags = [*self.clang.command, "-xcuda", "-nogpuinc", *self._side_flags]
        flags += [*_LIKE_NVCC, f"-std={options.std or 'gnu++17'}", *_AS_FORGIVING_AS_NVCC, *_NO_LLVM_PASSES]
        if self.clang.features.has_loose_bool:  # Any byte but 0 is true, as in a mask of uint8 that is read as bool.
            flags.append("-fno-strict-bool")
        flags += [f"-I{folder}" for folder in options.include_folders]
        flags += [f"-isystem{folder}" for folder in self._system_folders(extras)]
        flags += [*self.host.flags, f"-idirafter{FALLBACK_HEADERS}"]
        flags += [f"-D{macro}" for macro in options.early_macros]
        flags += [f"-U{name}" for name in options.undefines]
        flags += ["-fgpu-rdc"] if linked else ["-fuse-cuid=none"]
        if options.fast_math:
            flags.append("-fgpu-approx-transcendentals")
        if options.full_debug:
            flags.append("-D__CUDACC_DEBUG__")
        if options.program:
            flags += [_GCC_MANGLING, f"-DFATBIN_NVCC_BUILD={self.toolkit.release.rpartition('.')[2]}"]
            if "__NVCC__" in options.undefines:
                flags.append("-DFATBIN_WITHOUT_NVCC_MACRO")
        flags += self._folder_name_flags
        return [*flags, *leading_flags, *options.clang_flags]

    def emit_ir(self, link_id: str | None) -> list[str]:
        """What follows `cuda` to compile a source."""
        return ["-emit-llvm", "-S"] if link_id is None else [f"-cuid={link_id}", "-emit-llvm", "-S"]

    def source_name_flags(self, source: Source) -> list[str]:
        """As `_folder_name_flags`, for the source's own folder."""
        folder = os.path.dirname(source.path)
        return _name_folders({folder: os.path.dirname(source.name) if self.options.program else ""})

    def link(self, modules: Sequence[str]) -> list[str]:
        """From modules of IR to one, as text."""
        flags = [*_NO_LLVM_PASSES, "-Wno-linker-warnings"]
        for module in modules[1:]:
            flags += ["-Xclang", "-mlink-bitcode-file", "-Xclang", module]
        flags += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", self.toolkit.libdevice]
        return [*self._on_ir(*flags, "-S", "-emit-llvm"), modules[0]]

    def to_bitcode(self) -> list[str]:
        """From IR as text to bitcode, with no other change."""
        return self._on_ir(*_NO_LLVM_PASSES, "-c", "-emit-llvm")

    def optimise(self, *llvm_options: str) -> list[str]:
        """From IR to IR as text. nvcc does not warn of a loop that it cannot unroll."""
        flags = ["-fno-vectorize", "-fno-slp-vectorize", "-Wno-pass-failed"]
        flags += _llvm_options([*_OPTIMISER_TUNING, *llvm_options])
        return self._on_ir(*flags, "-S", "-emit-llvm")

    def generate_ptx(self) -> list[str]:
        precision = self.options.precision
        if precision.prec_div:
            division = 2  # div.rn
        elif self.options.fast_math:
            division = 0  # div.approx
        else:
            division = 1  # div.full
        options = [f"-nvptx-prec-divf32={division}", f"-nvptx-prec-sqrtf32={int(precision.prec_sqrt)}"]
        options.append(f"-nvptx-rsqrt-approx-opt={int(not precision.prec_div and not precision.prec_sqrt)}")
        if self.clang.features.has_scoped_atomics:  # Or atomicAdd(float *) is a loop, since atom.add.f32 flushes.
            options.append("-nvptx-allow-ftz-atomics")
        if self.clang.features.has_wide_multiply_add:
            options.append("-nvptx-mad-wide-opt")
        return self._on_ir(*_NO_LLVM_PASSES, *_llvm_options([*options, *_BACKEND_TUNING]), "-S")

    def search_path(self, extras: Sequence[str]) -> list[str]:
        """Every folder in which a header may be found, but for those that the user's clang flags add."""
        ours = [*self._system_folders(extras), FALLBACK_HEADERS]
        return [*self.options.include_folders, *ours, *self.host.folders]

    @property
    def _side_flags(self) -> list[str]:
        """Those that make this the device side. `HostCommand` has others."""
        options = self.options
        flags = ["--cuda-device-only", f"--cuda-gpu-arch={self._clang_target}", *self._common]
        flags += self._architecture_macros
        if options.precision.ftz:
            flags.append("-fgpu-flush-denormals-to-zero")
        if options.full_debug:
            flags += ["-g", "--cuda-noopt-device-debug"]
        elif options.debug or options.lineinfo:
            flags.append("-gline-directives-only")
        # Control-flow integrity with every function exempt changes no code, but labels each with its C++ type.
        flags += ["-Xclang", "-fsanitize=cfi-icall", "-Xclang", f"-fsanitize-ignorelist={OWN_HEADERS}/no_checks.txt"]
        return [*flags, "-Xclang", "-source-date-epoch", "-Xclang", os.environ.get("SOURCE_DATE_EPOCH") or "0"]

    @property
    def _folder_name_flags(self) -> list[str]:
        """What `__FILE__` and debug information call each folder.

        A bundle does not depend on where its files lie. A program has the names that the user gave, as under nvcc.
        """
        options = self.options
        tools = filter(None, [toolchain_folder(), self.toolkit.root, self.host.resources, OWN_HEADERS])
        names = dict.fromkeys(tools, "")
        for name in (*options.include_dirs, *options.system_include_dirs):
            names[absolute_path(name)] = name if options.program else ""
        return _name_folders(names)

    @property
    def _clang_target(self) -> Target:
        return self.clang.nearest_target(self.target) or self.target

    def _on_ir(self, *flags: str) -> list[str]:
        """A command that lacks only its input, which is IR, and its output."""
        line = [*self.clang.command, "--target=nvptx64-nvidia-cuda", f"-march={self._clang_target}", *self._common]
        line += ["-Wno-override-module", "-Wno-unused-command-line-argument", "-Wno-unknown-cuda-version"]
        return [*line, *flags, *self.options.clang_flags, "-xir"]

    def _system_folders(self, extras: Sequence[str]) -> list[str]:
        wrappers = f"{self.host.resources}/include/cuda_wrappers"
        toolkit = [*self.toolkit.include_folders, *self.options.library_include_folders]
        return [wrappers, *self.options.system_folders, *extras, *toolkit, OWN_HEADERS]

    @property
    def _common(self) -> list[str]:
        flags = [f"--cuda-path={self.toolkit.root}", f"--cuda-feature=+ptx{self.isa.number}", f"-O{self.options.level}"]
        flags += PLAIN_DIAGNOSTICS
        # This marks what may be fused, and leaves the choice to our fusion pass.
        flags.append("-ffp-contract=fast-honor-pragmas" if self.options.fmad else "-ffp-contract=off")
        return [*flags, "-ffile-compilation-dir=."]

    @property
    def _architecture_macros(self) -> list[str]:
        """nvcc's. A recent clang defines them itself, for the targets that it knows."""
        if self._clang_target == self.target and self.clang.features.defines_architecture_macros:
            return []
        number = self.target.number * 10
        suffix = self.target.suffix
        macros = {"__CUDA_ARCH__": number}
        if suffix:
            macros["__CUDA_ARCH_FAMILY_SPECIFIC__"] = number
        if suffix == "a":
            macros |= {"__CUDA_ARCH_SPECIFIC__": number, f"__CUDA_ARCH_FEAT_SM{self.target.number}_ALL": 1}
        return [flag for name, value in macros.items() for flag in (f"-U{name}", f"-D{name}={value}")]


def _llvm_options(options: Sequence[str]) -> list[str]:
    return [word for option in options for word in ("-mllvm", option)]


def _name_folders(names: Mapping[str, str]) -> list[str]:
    """The last flag that matches a path wins, so the longest folder comes last."""
    folders = sorted(names, key=lambda folder: (len(folder), folder))
    return [f"-ffile-prefix-map={folder}/={os.path.join(names[folder], '')}" for folder in folders]
