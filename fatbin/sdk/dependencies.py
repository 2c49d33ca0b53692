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
    """Return the rule for `output`. `inputs` has what the host side and every target read.

    Make compares paths as text, so each header is spelled with its -I folder as the user wrote it.
    """
    (source,) = builder.sources
    spellings = _spellings_of_folders(builder)
    omitted = _omitted_folders(line, builder)
    headers = []
    for path in inputs:
        innermost = max(filter(path.startswith, (*spellings, *omitted)), key=len, default="")
        if path != source.path and innermost not in omitted:
            headers.append(spellings.get(innermost, "") + path.removeprefix(innermost))
    target = line.last("dependency-target-name")
    text = write_depfile(
        output, [source.name, *headers], literal_target=target, phony=line.has("generate-dependency-targets")
    )
    return os.fsencode(text)


def _spellings_of_folders(builder: TargetBuilder) -> dict[str, str]:
    """Map the absolute path of each folder that the user named to its first spelling. Both end in a slash."""
    options = builder.options
    named = [os.path.dirname(builder.sources[0].name), *options.include_dirs, *options.system_include_dirs]
    named += map(os.path.dirname, filter(os.path.isfile, options.pre_includes))
    spellings: dict[str, str] = {}
    for folder in named:
        spellings.setdefault(os.path.join(absolute_path(folder), ""), os.path.join(folder, ""))
    return spellings


def _omitted_folders(line: CommandLine, builder: TargetBuilder) -> set[str]:
    """Our own headers are left out of every rule, and with -MM so are the system's. Each folder ends in a slash."""
    folders = [OWN_HEADERS]
    if line.has(*NON_SYSTEM):
        options = builder.options
        command = builder.command(builder.archs[0])
        folders += [*options.system_folders, *options.library_include_folders, *command.toolkit.include_folders]
        folders += [folder for folder in command.host.folders if folder not in command.host.user_folders]
    return {f"{folder}/" for folder in folders}


def host_compiler_flags(line: CommandLine, depfile: str, output: str, *, with_compile: bool) -> list[str]:
    kind = ("-MM" if line.has(*NON_SYSTEM) else "-M") + ("D" if with_compile else "")
    target = line.last("dependency-target-name")
    flags = [kind, "-MF", depfile, *(["-MT", target] if target else ["-MQ", output])]
    return [*flags, "-MP"] if line.has("generate-dependency-targets") else flags
