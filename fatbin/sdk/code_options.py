"""From nvcc's flags to the builder's options for a CUDA source.

nvcc gives the host compiler's flags to the preprocessor of both sides. So those that define macros, name headers or
change the layout of types apply to every target here too. clang compiles the host side, and gets the rest.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from fatbin.builder.options import BuildOptions, ProgramOptions
from fatbin.errors import InputError
from fatbin.sdk import host_compiler
from fatbin.sdk.command_line import CommandLine
from fatbin.sdk.installation import Installation
from fatbin.support.cache import make_key
from fatbin.support.files import absolute_path
from fatbin.targets.driver_version import ZSTD_SINCE
from fatbin.targets.target import Version
from fatbin.toolchain.resolver import Toolchain, ToolChoices

_PREPROCESSOR_FLAG = re.compile(r"(-D|-U|-I|-isystem|-include|-std=)(.*)", re.DOTALL)
_HEADER_FLAG = re.compile(r"(-iquote|-idirafter|-imacros)(.*)", re.DOTALL)
_FOR_BOTH_SIDES = re.compile(
    r"-f(?:no-)?(?:(?:un)?signed-char|short-enums|short-wchar|pack-struct|char8_t|ms-extensions|template-|constexpr-)"
    r"|-(?:d[MD]|P|CC?)$"  # These shape the text of -E.
)
#: They define macros, such as `__AVX2__`, on which a header may base the layout of a type.
_DEFINES_MACROS = re.compile(r"-m(?!64$)")
#: They are for the link, or change only how the output is shown, stored or optimised.
_WITHOUT_EFFECT = re.compile(
    r"-(?:Wl,|[lL]|shared$|static|rdynamic$|(?:no-)?pie$|pipe$|gsplit-dwarf$|m64$|Winvalid-pch$)"
    r"|-f(?:no-)?(?:lto|fat-lto-objects|use-l|diagnostics-|color-diagnostics|gnu-unique|var-tracking|ext-numeric-literals)"
)
_NEEDS_GCC = re.compile(r"-M|--coverage$|-f(?:profile-(?:arcs|generate|use)|test-coverage|openacc|plugin)")
#: The options for NVIDIA's other tools that only hide warnings, or ask for what we do anyway.
_HARMLESS_OPTIONS = {
    "cudafe-options": r"--(?:diag_(?:suppress|warning|remark)|display_error_number|promote_warnings)\b.*|[\w.]+",
    "fatbin-options": r"--?compress-all",
    "nvlink-options": r"-w|--?(?:disable-warnings|suppress-[\w-]+)",
}
#: nvcc's names for -Werror, and clang's. The first two need no flag: `CommandState.report` handles all-warnings, and
#: clang always rejects a call across execution spaces.
_WARNINGS = {
    "all-warnings": None,
    "cross-execution-space-call": None,
    "reorder": "reorder",
    "deprecated-declarations": "deprecated-declarations",
}
#: The value that GCC defines. With clang's later one, omp.h declares functions that do not compile for a CUDA target.
_OPENMP_VERSION = "_OPENMP=201511"


@dataclass
class _HostFlags:
    """The host compiler's flags, sorted by where they go."""

    #: The values of each of `_PREPROCESSOR_FLAG`.
    preprocessor: dict[str, list[str]] = field(default_factory=dict)
    both_sides: list[str] = field(default_factory=list)
    host_side: list[str] = field(default_factory=list)

    def given(self, flag: str) -> list[str]:
        return self.preprocessor.get(flag, [])


def build_options(line: CommandLine, installation: Installation) -> BuildOptions:
    """For all of the line's CUDA sources. `link_id` is left for each to add."""
    _refuse_unhonoured(line)
    host = _sort_host_flags(host_compiler.code_flags(line))
    # The toolkit's headers are searched anyway, and in the toolchain's copy they can be precompiled.
    toolkit_folders = set(map(os.path.realpath, installation.include_folders))

    def without_toolkit(folders: Sequence[str]) -> tuple[str, ...]:
        return tuple(folder for folder in folders if os.path.realpath(folder) not in toolkit_folders)

    def setting(name: str, default: bool) -> bool:
        value = line.boolean(name)
        return default if value is None else value

    is_cuda_13 = installation.toolkit.version.major >= 13
    sets_visibility = any(flag.startswith("-fvisibility=") for flag in host.host_side)
    is_optimised = line.choice("dopt", ["on"]) is not None
    return BuildOptions(
        ptx=line.last("embed-ptx") or "auto",
        compress=_compression(line, installation.toolkit.version),
        tools=ToolChoices(offline=line.has("offline"), runtime=installation.toolkit),
        include_dirs=without_toolkit([*host.given("-I"), *line.values("include-path")]),
        system_include_dirs=without_toolkit([*host.given("-isystem"), *line.values("system-include")]),
        pre_includes=(*host.given("-include"), *line.values("pre-include")),
        defines=(*_macros_of(host.host_side, installation.toolchain), *host.given("-D"), *host_compiler.macros(line)),
        undefines=(*host.given("-U"), *line.values("undefine-macro")),
        device_debug=line.has("device-debug") and not is_optimised,
        lineinfo=line.has("generate-line-info", "device-debug"),
        fast_math=line.has("use_fast_math"),
        fmad=setting("fmad", True),
        ftz=line.boolean("ftz"),
        prec_div=line.boolean("prec-div"),
        prec_sqrt=line.boolean("prec-sqrt"),
        warnings=not line.has("disable-warnings"),
        max_registers=line.number("maxrregcount") or None,
        std=line.last("std") or next(reversed(host.given("-std=")), None),
        clang_flags=(*host.both_sides, *_clang_flags(line)),
        ptxas_flags=(*line.words("ptxas-options"), *(["-v"] if line.has("resource-usage") else [])),
        program=ProgramOptions(
            host_compiler=host_compiler.find_host_compiler(line),
            host_flags=tuple(host.host_side),
            library_include_dirs=tuple(installation.library_include_folders),
            hides_device_entities=setting("device-entity-has-hidden-visibility", is_cuda_13 and not sets_visibility),
            has_static_template_stubs=setting("static-global-template-stub", is_cuda_13),
        ),
    )


def link_id(line: CommandLine, source: str) -> str:
    """Return an id that differs for each compilation in a program, even of one source with other macros.

    It is a hash of the preprocessor's flags and the source's path. -frandom-seed takes the place of the path.
    """
    origin = line.last("frandom-seed") or absolute_path(source)
    flags = line.values("define-macro", "undefine-macro", "pre-include", "compiler-options")
    folders = [] if line.has("frandom-seed") else list(map(absolute_path, line.values("include-path")))
    return make_key(origin, os.path.basename(source), flags, folders)[:16]


def _refuse_unhonoured(line: CommandLine) -> None:
    line.refuse_other_values("machine", ["64"])
    line.refuse_other_values("device-stack-protector", ["false"])
    if line.last("std") in ("c++03", "c++98"):
        raise InputError(f"fatbin nvcc cannot honour -std={line.last('std')} for a CUDA source; use c++11 or later")
    line.refuse_other_values("Werror", _WARNINGS)
    for argument in line.arguments:
        pattern = _HARMLESS_OPTIONS.get(argument.name)
        if pattern and not all(re.fullmatch(pattern, word) for word in argument.value.split()):
            raise InputError(
                f"fatbin nvcc cannot honour {argument.spelling} {argument.value}: it does not run that tool"
            )


def _sort_host_flags(words: Sequence[str]) -> _HostFlags:
    flags = _HostFlags()
    rest = iter(words)
    for word in rest:
        if match := _PREPROCESSOR_FLAG.fullmatch(word):
            flags.preprocessor.setdefault(match[1], []).append(match[2] or next(rest, ""))
        elif match := _HEADER_FLAG.fullmatch(word):
            path = match[2] or next(rest, "")
            flags.both_sides += [match[1], absolute_path(path) if os.path.exists(path) else path]
        elif _NEEDS_GCC.match(word):
            raise InputError(
                f"fatbin nvcc cannot honour -Xcompiler {word} for a CUDA source, whose host side clang compiles"
            )
        elif _FOR_BOTH_SIDES.match(word):
            flags.both_sides.append(word)
        elif word == "-fopenmp":
            flags.host_side.append(word)
            flags.both_sides += ["-U_OPENMP", f"-D{_OPENMP_VERSION}"]
        elif word.startswith("-fsanitize="):  # GCC lacks the check of function types, and so does its library.
            flags.host_side += [word, "-fno-sanitize=function"]
        elif not _WITHOUT_EFFECT.match(word):
            flags.host_side.append(word)
    return flags


def _macros_of(host_flags: Sequence[str], toolchain: Toolchain) -> list[str]:
    """The macros that flags such as -march=native define on the host side."""
    flags = list(filter(_DEFINES_MACROS.match, host_flags))
    if not flags:
        return []

    def defined_with(more: Sequence[str]) -> set[str]:
        listing = toolchain.runner.run([*toolchain.clang().command, "-xc++", "-E", "-dM", *more, os.devnull]).output
        return set(os.fsdecode(listing).splitlines())

    added = sorted(defined_with(flags) - defined_with([]))
    return [line.removeprefix("#define ").replace(" ", "=", 1) for line in added]


def _clang_flags(line: CommandLine) -> list[str]:
    limits = ("ftemplate-depth", "ftemplate-backtrace-limit")
    flags = [f"-{name}={line.number(name)}" for name in limits if line.has(name)]
    flags += [f"-{name}" for name in ("Wreorder", "Wno-deprecated-declarations") if line.has(name)]
    return flags + [f"-Werror={_WARNINGS[name]}" for name in line.values("Werror") if _WARNINGS[name]]


def _compression(line: CommandLine, runtime: Version) -> str:
    """zstd is taken only where it costs no driver: every one that runs CUDA 13 reads it."""
    mode = line.choice("compress-mode", ("default", "size", "speed", "balance", "none"))
    if mode == "none" or line.has("no-compress"):
        return "none"
    return "zstd" if mode in ("size", "balance") and Version(runtime.major, 0) >= ZSTD_SINCE else "lz4"
