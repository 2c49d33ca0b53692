"""The folder of `fatbin sdk`, which build systems take for a CUDA toolkit.

bin/nvcc        a script that runs `fatbin nvcc` with the folder's settings
bin/ptxas, ...  scripts that run `tools/`, for clang and DPC++
include, lib64  copies of the runtime's headers and libraries, and links to those of NVIDIA's installed wheels
lib64/stubs     the driver's library, for the linker
nvvm/libdevice  the math library, by which CMake and clang know a toolkit
targets         links to include and lib64, where Meson looks for them
"""

from __future__ import annotations

import os
import platform
import shlex
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from fatbin import __version__
from fatbin.builder.command import FALLBACK_HEADERS
from fatbin.errors import InputError
from fatbin.formats.packages import ar_archive
from fatbin.sdk.folder_settings import FolderSettings, read_settings
from fatbin.sdk.installation import Installation
from fatbin.sdk.nvidia_wheels import installed_runtime_major
from fatbin.sdk.target_choice import expand
from fatbin.support.cache import own_code
from fatbin.support.files import absolute_path, write_file
from fatbin.support.progress import Progress
from fatbin.targets.arch_list import LocalGpus, buildable
from fatbin.targets.target import Target, Version
from fatbin.toolchain.parts import parts, pinned_toolkits
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain, ToolChoices
from fatbin.toolchain.toolkit import SDK_SETTINGS, supports

#: The programs beside nvcc.
TOOLS = ("ptxas", "nvlink", "fatbinary")
#: Small packages of headers that a toolkit has, and that g++ would not fetch for itself.
_HEADER_PARTS = ("nvtx", "profiler")
#: CMake cannot do without these libraries, and CUDA 11.8's wheel has neither. The first is needed only by a kernel
#: that launches kernels, so an empty one serves. The second is a script that has the linker take the shared runtime.
_PLACEHOLDER_LIBRARIES = {
    "lib64/libcudadevrt.a": ar_archive.MAGIC,
    "lib64/libcudart_static.a": b"/* This CUDA's wheel has no static runtime. */\nINPUT(libcudart.so)\n",
}
#: Python is isolated, since a build may run it in any folder, and pip's builds set PYTHONPATH to hide all packages.
#: ccache looks at this script to tell one compiler from another, so it holds a digest of fatbin.
_SCRIPT = """\
#!/bin/sh
# Written by `fatbin sdk`: fatbin {version} ({digest}), for CUDA {cuda}.
exec {python} -I -c {program} "$0" "$@"
"""
_PROGRAM = """\
import os, sys
sys.path[:] = {path!r}
folder = os.path.dirname(os.path.dirname(os.path.realpath(sys.argv[1])))
sys.argv[1:2] = [*{command!r}, folder]
from fatbin.cli import main
main()
"""


class RuntimeCause(Enum):
    """Why a folder has the runtime that it has."""

    NAMED = auto()
    NEWEST_FOR_TARGETS = auto()
    AS_INSTALLED_WHEELS = auto()
    REACHES_EVERY_GPU = auto()


class WrittenFolder(NamedTuple):
    settings: FolderSettings
    cause: RuntimeCause
    #: The oldest target that its runtime supports.
    oldest: Target
    has_static_runtime: bool
    #: The names of the libraries that it links to, such as "cublas".
    libraries: list[str]
    #: The major version of the runtime wheel that is installed, if any is.
    wheels_major: int | None


class _Copy(NamedTuple):
    source: str


class _Symlink(NamedTuple):
    target: str


class _Generated(NamedTuple):
    content: bytes
    is_executable: bool = False


_Entry = _Copy | _Symlink | _Generated


def write(
    folder: str, arch: Sequence[str], tools: ToolChoices, progress: Progress, local_gpus: LocalGpus
) -> WrittenFolder:
    """A folder that was written before is brought up to date, and keeps any file that the user has put in it."""
    folder = absolute_path(folder)
    earlier = _earlier_entries(folder)
    wheels_major = installed_runtime_major()
    cause, cuda = _runtime_to_take(tools.cuda, arch, wheels_major)
    toolchain = Toolchain(Runner(progress), tools._replace(cuda=cuda))
    targets = sorted(
        {target for item in arch for target in expand(item, Version.parse(cuda) if cuda else None, local_gpus)}
    )
    installation = Installation(toolchain.runtime(targets), toolchain)
    installation.fetch()
    version = installation.toolkit.version

    entries = _entries(installation, toolchain, targets)
    try:
        _remove(folder, earlier)
        ours = tuple(name for name in sorted(entries) if not os.path.lexists(f"{folder}/{name}"))
        settings = FolderSettings(folder, version, tuple(targets), ours)
        # The list comes first, so that the next run can clear up after one that was cut short.
        write_file(f"{folder}/{SDK_SETTINGS}", settings.to_json())
        for name in ours:
            _place(f"{folder}/{name}", entries[name])
    except OSError as error:
        raise InputError(f"cannot write {error.filename or folder}: {error.strerror or error}") from None
    shared = [name for name in installation.libraries if name.endswith(".so")]
    libraries = [name.removeprefix("lib").removesuffix(".so") for name in shared]
    return WrittenFolder(
        settings,
        cause,
        oldest=next(target for target in buildable() if supports(version, [target])),
        has_static_runtime=installation.has_static_runtime,
        libraries=sorted(name for name in libraries if name != "cudart"),
        wheels_major=wheels_major,
    )


def _runtime_to_take(
    cuda: str | None, arch: Sequence[str], wheels_major: int | None
) -> tuple[RuntimeCause, str | None]:
    """The version is None where the targets decide."""
    if cuda:
        return RuntimeCause.NAMED, cuda
    if arch:
        return RuntimeCause.NEWEST_FOR_TARGETS, None
    if wheels_major in [version.major for version in pinned_toolkits()]:
        return RuntimeCause.AS_INSTALLED_WHEELS, str(wheels_major)
    return RuntimeCause.REACHES_EVERY_GPU, str(pinned_toolkits()[0])


def _earlier_entries(folder: str) -> tuple[str, ...]:
    if os.path.exists(f"{folder}/{SDK_SETTINGS}"):
        return read_settings(folder).entries
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        raise InputError(f"{folder} exists, and fatbin sdk did not write it; name a new folder, or an empty one")
    return ()


def _entries(installation: Installation, toolchain: Toolchain, targets: Sequence[Target]) -> dict[str, _Entry]:
    """Each file, by its name in the folder. What we fetched is copied, so that the folder outlives the cache."""
    toolkit = installation.toolkit
    toolkits_kind = _Copy if toolkit.origin == "fetched" else _Symlink
    header_parts = [name for name in (f"{part}-{toolkit.version}" for part in _HEADER_PARTS) if name in parts()]
    header_folders = {
        f"{toolkit.root}/include": toolkits_kind,
        **{f"{part.folder}/include": _Copy for part in toolchain.require(header_parts)},
        **dict.fromkeys(installation.library_include_folders, _Symlink),
        FALLBACK_HEADERS: _Copy,
    }
    # The first to have `include/cub` gives all of it, so that two releases of a library are never mixed.
    trees = {"nvvm/libdevice": (os.path.dirname(toolkit.libdevice), toolkits_kind)}
    for source, kind in header_folders.items():
        for name in os.listdir(source):
            if not name.startswith("__"):  # A wheel's folders are Python packages.
                trees.setdefault(f"include/{name}", (f"{source}/{name}", kind))
    for stubs in installation.stub_folders:
        trees["lib64/stubs"] = stubs, _Copy

    entries: dict[str, _Entry] = {name: _Generated(content) for name, content in _PLACEHOLDER_LIBRARIES.items()}
    commands = {"nvcc": ["nvcc", "--sdk"], **{tool: ["sdk-tool", tool] for tool in TOOLS}}
    for name, command in commands.items():
        script = _script(command, toolkit.version, targets)
        entries[f"bin/{name}"] = _Generated(os.fsencode(script), is_executable=True)
    entries[f"targets/{_platform()}/include"] = _Symlink("../../include")
    entries[f"targets/{_platform()}/lib"] = _Symlink("../../lib64")
    for name, (source, kind) in trees.items():
        entries |= {name + path.removeprefix(source): kind(path) for path in _files_at(source)}
    for name, path in installation.libraries.items():
        folder, file = os.path.split(path)
        if name != file:
            entries[f"lib64/{name}"] = _Symlink(file)
        else:
            is_runtime = folder == installation.library_folders[0]
            entries[f"lib64/{name}"] = toolkits_kind(path) if is_runtime else _Symlink(path)
    return entries


def _platform() -> str:
    """NVIDIA's name for this machine's."""
    machine = platform.machine()
    return "sbsa-linux" if machine == "aarch64" else f"{machine}-linux"


def _files_at(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    return [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]


def _place(path: str, entry: _Entry) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if isinstance(entry, _Copy):
        shutil.copy2(entry.source, path)
    elif isinstance(entry, _Symlink):
        os.symlink(entry.target, path)
    else:
        write_file(path, entry.content)
        if entry.is_executable:
            os.chmod(path, os.stat(path).st_mode | 0o111)


def _script(command: list[str], cuda: Version, targets: Sequence[Target]) -> str:
    """It runs fatbin's `command`, with the folder's path and then its own arguments."""
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    # The first item is the folder of the script that is running, or the current one.
    search_path = list(dict.fromkeys([*map(os.path.abspath, sys.path[1:]), package_parent]))
    listed = ", ".join(map(str, targets))
    return _SCRIPT.format(
        version=__version__,
        digest=own_code()[:12],
        cuda=f"{cuda} and {listed}" if targets else cuda,
        python=shlex.quote(sys.executable),
        program=shlex.quote(_PROGRAM.format(path=search_path, command=command)),
    )


def _remove(folder: str, names: Iterable[str]) -> None:
    """Remove those files, and the subfolders that are then empty. A subfolder that is now a link is the user's."""
    root = os.path.realpath(folder)
    for name in names:
        parent = os.path.dirname(f"{root}/{name}")
        if os.path.realpath(parent) == parent:
            with suppress(FileNotFoundError):
                os.unlink(f"{root}/{name}")
            with suppress(OSError):
                os.removedirs(parent)
