"""What a build is asked for, besides its sources and targets."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from fatbin.errors import InputError
from fatbin.formats.device.packing import check_compression
from fatbin.toolchain.resolver import ToolChoices

#: Macros that start like this configure the C and CUDA headers.
_EARLY_PREFIXES = ("_", "CUDA", "NDEBUG", "NV")


@dataclass(frozen=True)
class BuildOptions:
    """`fatbin.build` documents each field."""

    ptx: str = "auto"
    compress: str = "lz4"
    manifest: bool = True
    tools: ToolChoices = field(default_factory=ToolChoices)
    include_dirs: tuple[str, ...] = ()
    defines: tuple[str, ...] = ()
    optimize: int | None = None
    debug: bool = False
    lineinfo: bool = False
    fast_math: bool = False
    max_registers: int | None = None
    std: str | None = None
    clang_flags: tuple[str, ...] = ()
    ptxas_flags: tuple[str, ...] = ()
    jobs: int | None = None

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
        if self.optimize is not None:
            return self.optimize
        return 0 if self.debug else 3

    @property
    def full_debug(self) -> bool:
        return self.debug and self.level == 0

    @property
    def include_folders(self) -> list[str]:
        return [os.path.abspath(folder) for folder in self.include_dirs]

    @property
    def early_macros(self) -> list[str]:
        """Those that are defined before the C and CUDA headers are read."""
        return [macro for macro in self.defines if macro.startswith(_EARLY_PREFIXES)]

    @property
    def late_macros(self) -> list[str]:
        """The rest are defined after those headers, which use names such as N for themselves."""
        return [macro for macro in self.defines if not macro.startswith(_EARLY_PREFIXES)]

    @property
    def assembler_flags(self) -> list[str]:
        flags = [f"--maxrregcount={self.max_registers}"] if self.max_registers else []
        if self.full_debug:
            flags += ["-g", "--dont-merge-basicblocks", "--return-at-end"]
        elif self.debug or self.lineinfo:
            flags.append("-lineinfo")
        return [*flags, *self.ptxas_flags]
