"""What a build is asked for, besides its sources and targets."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.formats.device.packing import check_compression
from fatbin.support.files import absolute_path
from fatbin.toolchain.resolver import ToolChoices

#: With this macro, CUDA's headers rename each function that takes a stream.
PER_THREAD_STREAM = "CUDA_API_PER_THREAD_DEFAULT_STREAM"
#: Macros that start like this configure the C and CUDA headers.
_EARLY_PREFIXES = ("_", "CUDA", "NDEBUG", "NV")


class Precision(NamedTuple):
    """nvcc's floating-point flags, with the defaults that --use_fast_math gives filled in."""

    fmad: bool
    ftz: bool
    prec_div: bool
    prec_sqrt: bool


class ProgramOptions(NamedTuple):
    """The extra options of a whole-program build."""

    #: The C++ compiler that links the program. Both sides are compiled with its C and C++ headers.
    host_compiler: str
    #: clang's flags for the host side.
    host_flags: tuple[str, ...] = ()
    #: The include folders of cuBLAS and the like, which are searched after the toolkit's.
    library_include_dirs: tuple[str, ...] = ()
    #: nvcc's -device-entity-has-hidden-visibility and -static-global-template-stub.
    hides_device_entities: bool = False
    has_static_template_stubs: bool = False
    #: With -rdc, a name that no other source of the program has. It keeps their `static` kernels and variables apart.
    link_id: str | None = None


@dataclass(frozen=True)
class BuildOptions:
    """`fatbin.build` documents each field, but for `program`."""

    ptx: str = "auto"
    compress: str = "lz4"
    manifest: bool = True
    tools: ToolChoices = field(default_factory=ToolChoices)
    include_dirs: tuple[str, ...] = ()
    system_include_dirs: tuple[str, ...] = ()
    pre_includes: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    undefines: tuple[str, ...] = ()
    optimize: int | None = None
    debug: bool = False
    device_debug: bool = False
    lineinfo: bool = False
    fast_math: bool = False
    fmad: bool = True
    ftz: bool | None = None
    prec_div: bool | None = None
    prec_sqrt: bool | None = None
    warnings: bool = True
    max_registers: int | None = None
    std: str | None = None
    clang_flags: tuple[str, ...] = ()
    ptxas_flags: tuple[str, ...] = ()
    jobs: int | None = None
    program: ProgramOptions | None = None

    def __post_init__(self) -> None:
        check_compression(self.compress)
        if self.optimize not in (None, 0, 1, 2, 3):
            raise InputError(f"-O {self.optimize}: the levels are 0 to 3")
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"-j {self.jobs}: at least one job has to run")
        if self.std and not re.fullmatch(r"(c|gnu)\+\+[0-9][0-9a-z]", self.std):
            raise InputError(f"-std={self.std}: write it like -std=c++20")

    @property
    def level(self) -> int:
        """Debug information is complete only without optimisation, so that is the default with it."""
        if self.device_debug:
            return 0
        if self.optimize is not None:
            return self.optimize
        return 0 if self.debug else 3

    @property
    def full_debug(self) -> bool:
        return self.device_debug or (self.debug and self.level == 0)

    @property
    def precision(self) -> Precision:
        return Precision(
            fmad=self.fmad,
            ftz=self.fast_math if self.ftz is None else self.ftz,
            prec_div=not self.fast_math if self.prec_div is None else self.prec_div,
            prec_sqrt=not self.fast_math if self.prec_sqrt is None else self.prec_sqrt,
        )

    @property
    def has_user_clang_flags(self) -> bool:
        """Whether clang gets flags that we know nothing about, from the user's command or from the environment."""
        return bool(self.clang_flags or os.environ.get("CCC_OVERRIDE_OPTIONS"))

    @property
    def include_folders(self) -> list[str]:
        return [absolute_path(folder) for folder in self.include_dirs]

    @property
    def system_folders(self) -> list[str]:
        return [absolute_path(folder) for folder in self.system_include_dirs]

    @property
    def library_include_folders(self) -> tuple[str, ...]:
        return self.program.library_include_dirs if self.program else ()

    @property
    def link_id(self) -> str | None:
        return self.program.link_id if self.program else None

    @property
    def pre_included_headers(self) -> list[str]:
        """Each is looked for in the current folder, and then along the include path."""
        return [absolute_path(name) if os.path.isfile(name) else name for name in self.pre_includes]

    @property
    def macros(self) -> list[str]:
        """The `defines` that no `undefines` cancels."""
        return [macro for macro in self.defines if macro_name(macro) not in self.undefines]

    @property
    def early_macros(self) -> list[str]:
        """Those that are defined before the C and CUDA headers are read."""
        return [macro for macro in self.macros if macro.startswith(_EARLY_PREFIXES)]

    @property
    def late_macros(self) -> list[str]:
        """The rest are defined after those headers, which use names such as N for themselves."""
        return [macro for macro in self.macros if not macro.startswith(_EARLY_PREFIXES)]

    @property
    def assembler_flags(self) -> list[str]:
        flags = [f"--maxrregcount={self.max_registers}"] if self.max_registers else []
        if not self.fmad:
            flags.append("--fmad=false")
        if self.full_debug:
            flags += ["-g", "--dont-merge-basicblocks", "--return-at-end"]
        elif self.debug or self.lineinfo:
            flags.append("-lineinfo")
        return [*flags, *self.ptxas_flags]


def macro_name(definition: str) -> str:
    """The name in `N`, `N=3` or `N(x)=x`."""
    return re.split(r"[=(]", definition)[0]
