"""What build systems ask a compiler about itself: --version, the lists of targets, and the variables of -v."""

from __future__ import annotations

import os
import shlex

from fatbin import __version__
from fatbin.sdk import host_compiler
from fatbin.sdk.command_line import CommandLine
from fatbin.sdk.installation import Installation
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import buildable
from fatbin.targets.gencode import Gencodes
from fatbin.toolchain.toolkit import Toolkit, supports

#: For each program of a toolkit folder: what stands in for it, and what NVIDIA's calls itself.
_DESCRIPTIONS = {
    "nvcc": ("clang compiles the code, and NVIDIA's ptxas assembles it", "Cuda compiler driver"),
    "ptxas": ("it runs the oldest of NVIDIA's that takes the code", "Ptx optimizing assembler"),
    "nvlink": ("it links one module itself, and several with NVIDIA's", "Cuda linker"),
    "fatbinary": ("it adds the folder's targets, and PTX", "Cuda fat binary constructor"),
}
_VERSION_TEXT = """\
fatbin {version} in place of {tool}: {ours}.
Build systems look for the lines below. The release is that of the headers and the runtime.
{tool}: NVIDIA (R) {theirs}
Cuda compilation tools, release {cuda}, V{release}
Build cuda_{cuda}.r{cuda}/fatbin
"""


def tool_version(tool: str, toolkit: Toolkit) -> str:
    ours, theirs = _DESCRIPTIONS[tool]
    return _VERSION_TEXT.format(
        version=__version__, tool=tool, ours=ours, theirs=theirs, cuda=toolkit.version, release=toolkit.release
    )


def answer(line: CommandLine, installation: Installation) -> str:
    """Return the text that the command asks for in place of a build. It is empty if the command asks for none."""
    toolkit = installation.toolkit
    if line.has("version"):
        return tool_version("nvcc", toolkit)
    targets = [target for target in buildable() if not target.suffix]
    if installation.folder or line.has("cuda"):
        targets = [target for target in targets if supports(toolkit.version, [target])]
    listed = [
        *(target.as_ptx for target in targets if line.has("list-gpu-arch")),
        *(target for target in targets if line.has("list-gpu-code")),
    ]
    return "".join(f"{target}\n" for target in listed)


def print_variables(installation: Installation, gencodes: Gencodes, progress: Progress) -> None:
    """Print the `#$ NAME=value` lines of -v. CMake finds the link command by searching for the value of LIBRARIES."""
    include, *system_includes = installation.include_folders or [f"{installation.top}/include"]
    variables = {
        "TOP": installation.top,
        "NVVMIR_LIBRARY_DIR": f"{installation.top}/nvvm/libdevice",
        "PATH": os.environ.get("PATH", ""),
        "INCLUDES": shlex.quote(f"-I{include}"),
        "SYSTEM_INCLUDES": shlex.join(word for folder in system_includes for word in ("-isystem", folder)),
        "LIBRARIES": shlex.join(host_compiler.library_flags(installation, with_driver=False)),
    }
    for name, value in variables.items():
        progress.command(f"{name}={value}")
    # CMake reads its default architecture here, and misparses the link command if no command precedes it.
    progress.command(f"the oldest target is -arch {min(gencodes.values()).as_ptx}")
