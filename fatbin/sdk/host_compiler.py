"""The host's own compiler, g++ unless -ccbin names another. It compiles C and C++ inputs, and links."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence

from fatbin.builder.command import OWN_HEADERS
from fatbin.builder.options import PER_THREAD_STREAM
from fatbin.errors import ToolchainError
from fatbin.formats.host.object_record import ObjectRecord, in_record_section, write_record
from fatbin.sdk.command_line import FORWARDED, INPUT, CommandLine, InputKind, words_of
from fatbin.sdk.installation import Installation

_STATIC_RUNTIME = ("cudart_static", "rt", "pthread", "dl")


def find_host_compiler(line: CommandLine) -> str:
    named = line.last("compiler-bindir") or os.environ.get("NVCC_CCBIN")
    if not named:
        found = shutil.which("g++") or shutil.which("c++")
    else:
        found = shutil.which(os.path.join(named, "g++") if os.path.isdir(named) else named)
    if not found:
        raise ToolchainError(f"there is no C++ compiler at {named or 'g++'}; install g++, or name one with -ccbin")
    return os.path.abspath(found)


def macros(line: CommandLine) -> list[str]:
    """Those that every source gets, whatever its language."""
    is_per_thread = line.choice("default-stream", ("legacy", "null", "per-thread")) == "per-thread"
    return [*line.values("define-macro"), *([f"{PER_THREAD_STREAM}=1"] if is_per_thread else [])]


def code_flags(line: CommandLine) -> list[str]:
    """For host code, in GCC's spelling: what nvcc's own flags ask for, and then what the user passes on."""
    level = line.number("optimize")
    flags = [] if level is None else [f"-O{level}"]
    spellings = {"debug": "-g", "profile": "-pg", "no-exceptions": "-fno-exceptions"}
    flags += [flag for name, flag in spellings.items() if line.has(name)]
    return [*flags, *line.words("compiler-options", FORWARDED)]


def compile_command(line: CommandLine, installation: Installation, source: str) -> list[str]:
    """For a C or C++ source. It lacks the phase and the output."""
    is_c = line.kind_of(source) is InputKind.C
    release = zip(("MAJOR", "MINOR", "BUILD"), installation.toolkit.release.split("."), strict=False)
    defined = ["__NVCC__", *(f"__CUDACC_VER_{part}__={number}" for part, number in release), *macros(line)]
    command = [find_host_compiler(line), *code_flags(line)]
    if (std := line.last("std")) and not is_c:
        command.append(f"-std={std}")
    if line.has("disable-warnings"):
        command.append("-w")
    command += [f"-D{macro}" for macro in defined]
    command += [f"-U{name}" for name in line.values("undefine-macro")]
    command += [f"-I{folder}" for folder in line.values("include-path")]
    system = [*line.values("system-include"), *installation.include_folders, *installation.library_include_folders]
    command += [f"-isystem{folder}" for folder in system]
    command += [word for header in line.values("pre-include") for word in ("-include", header)]
    return [*command, "-x", "c" if is_c else "c++", source]


def record_flags(installation: Installation) -> list[str]:
    """With these, a C or C++ object says which runtime it was compiled for."""
    record = write_record(ObjectRecord(installation.toolkit.version))
    assembly = in_record_section(f".byte {','.join(map(str, record))}")
    literal = assembly.replace('"', '\\"').replace("\n", "\\n")
    return [f'-DFATBIN_RECORD="{literal}"', "-include", f"{OWN_HEADERS}/fatbin_record.h"]


def library_flags(installation: Installation, *, with_driver: bool) -> list[str]:
    # A toolkit folder has the driver's stub at hand. Otherwise it may need a download, so only -lcuda adds it.
    stubs = installation.stub_folders if with_driver or installation.folder else []
    return [f"-L{folder}" for folder in (*stubs, *installation.library_folders)]


def link_command(
    line: CommandLine, installation: Installation, objects: dict[str, str], extra: Sequence[str], output: str
) -> list[str]:
    """`objects` has the object of each source. `extra` has the objects and libraries that no input stands for."""
    compiler = find_host_compiler(line)
    runtime = _runtime_libraries(line, installation)
    command = [compiler, *(["-shared"] if line.has("shared") else []), *(["-pg"] if line.has("profile") else [])]
    command += ["-Wl,--start-group", *extra, *_in_order(line, installation, objects)]
    command += [f"-L{folder}" for folder in line.values("library-path")]
    command += library_flags(installation, with_driver="cuda" in line.values("library"))
    command += [_library_flag(name, line, installation) for name in runtime]
    if "++" not in os.path.basename(compiler):
        command += ["-lstdc++", "-lm"]
    command.append("-Wl,--end-group")
    # The rpath has the program's own folder, and then those of the libraries that it was linked with.
    shared = [installation.libraries.get(f"lib{name}.so") for name in (*line.values("library"), *runtime)]
    shared += [path for path in extra if path.endswith(".so")]
    if folders := list(dict.fromkeys(os.path.dirname(path) for path in shared if path)):
        command += ["-Xlinker", "-rpath", "-Xlinker", ":".join(["$ORIGIN", *folders])]
    return [*command, "-o", output]


def _runtime_libraries(line: CommandLine, installation: Installation) -> list[str]:
    kind = line.choice("cudart", ("none", "shared", "static"))
    # Build systems ask for a static runtime by default. In a toolkit folder, that name stands for the shared one.
    if kind == "static" and not installation.has_static_runtime and not installation.folder:
        raise ToolchainError(
            f"fatbin nvcc cannot honour -cudart static: NVIDIA's wheel of CUDA {installation.toolkit.version} has "
            "only the shared runtime. Leave the flag out, or start the targets at sm_50"
        )
    wants_device_runtime = line.choice("cudadevrt", ("none", "static")) != "none"
    names = ["cudadevrt"] if wants_device_runtime and "libcudadevrt.a" in installation.libraries else []
    if kind == "none":
        return names
    is_shared = kind == "shared" or not installation.has_static_runtime
    return [*names, "cudart"] if is_shared else [*names, *_STATIC_RUNTIME]


def _in_order(line: CommandLine, installation: Installation, objects: dict[str, str]) -> Iterator[str]:
    """A flag such as --whole-archive applies to the inputs that follow it."""
    for argument in line.arguments:
        if argument.name == INPUT:
            yield objects.get(argument.value, argument.value)
        elif argument.name == "library":
            # CUDA 11.8's wheel has no device runtime, and only a kernel that launches kernels would need it.
            if argument.value != "cudadevrt" or "libcudadevrt.a" in installation.libraries:
                yield _library_flag(argument.value, line, installation)
        elif argument.name == "linker-options":
            yield from (item for word in words_of(argument) for item in ("-Xlinker", word))
        elif argument.name in ("compiler-options", FORWARDED):
            yield from words_of(argument)


def _library_flag(name: str, line: CommandLine, installation: Installation) -> str:
    """Return -l:libNAME.so.N for a wheel's library, which has no unversioned name. A library in a -L folder wins."""
    file = os.path.basename(installation.libraries.get(f"lib{name}.so", f"lib{name}.so"))
    users = (f"{folder}/lib{name}{suffix}" for folder in line.values("library-path") for suffix in (".so", ".a"))
    if file == f"lib{name}.so" or any(map(os.path.exists, users)):
        return f"-l{name}"
    return f"-l:{file}"
