"""The Make rule that nvcc's -M family asks for, for a CUDA source. The host compiler writes those of C and C++."""

from __future__ import annotations

import os
from collections.abc import Sequence

from fatbin.builder.command import OWN_HEADERS
from fatbin.builder.depfile import write_depfile
from fatbin.builder.target_builder import TargetBuilder
from fatbin.sdk.command_line import CommandLine
from fatbin.support.files import absolute_path

NON_SYSTEM = ("generate-nonsystem-dependencies", "generate-nonsystem-dependencies-with-compile")
WITH_COMPILE = ("generate-dependencies-with-compile", "generate-nonsystem-dependencies-with-compile")


def rule(line: CommandLine, builder: TargetBuilder, inputs: Sequence[str], output: str) -> bytes:
    """`inputs` has what the host side and every target read. Make goes by a file's name, so each has the user's own."""
    (source,) = builder.sources
    options = builder.options
    command = builder.command(builder.archs[0])
    system = [OWN_HEADERS]
    if line.has(*NON_SYSTEM):
        system += [*options.system_folders, *options.library_folders, *command.toolkit.include_folders]
        system += [folder for folder in command.host.folders if folder not in command.host.user_folders]
    given = [os.path.dirname(source.name), *options.include_dirs, *options.system_include_dirs]
    given += map(os.path.dirname, filter(os.path.isfile, options.pre_includes))
    spellings: dict[str, str | None] = {
        os.path.join(absolute_path(folder), ""): os.path.join(folder, "") for folder in reversed(given)
    }
    spellings |= {f"{folder}/": None for folder in system}

    headers = []
    for path in inputs:
        folder = max(filter(path.startswith, spellings), key=len, default="")
        spelling = spellings.get(folder, "")
        if path != source.path and spelling is not None:
            headers.append(spelling + path.removeprefix(folder))
    target = line.last("dependency-target-name")
    text = write_depfile(
        output, [source.name, *headers], literal_target=target, phony=line.has("generate-dependency-targets")
    )
    return os.fsencode(text)


def host_compiler_flags(line: CommandLine, depfile: str, output: str, *, with_compile: bool) -> list[str]:
    kind = ("-MM" if line.has(*NON_SYSTEM) else "-M") + ("D" if with_compile else "")
    target = line.last("dependency-target-name")
    flags = [kind, "-MF", depfile, *(["-MT", target] if target else ["-MQ", output])]
    return [*flags, "-MP"] if line.has("generate-dependency-targets") else flags
