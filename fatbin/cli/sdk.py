"""`fatbin sdk`."""

from __future__ import annotations

import shlex

import click

from fatbin.api import local_gpus
from fatbin.cli import output
from fatbin.cli.display import Display
from fatbin.sdk import toolkit_folder
from fatbin.sdk.toolkit_folder import RuntimeCause, WrittenFolder
from fatbin.support.text import first_few
from fatbin.toolchain.resolver import ToolChoices

_CAUSES = {
    RuntimeCause.NAMED: "as --cuda says",
    RuntimeCause.NEWEST_FOR_TARGETS: "the newest for these targets",
    RuntimeCause.AS_INSTALLED_WHEELS: "to suit NVIDIA's wheels that are installed",
    RuntimeCause.REACHES_EVERY_GPU: "which reaches every GPU; --cuda takes a newer one, with newer libraries",
}
_SHARED_ONLY = "shared only: a program that bin/nvcc does not link needs an rpath to lib64, or LD_LIBRARY_PATH"
_LIBRARIES_SHOWN = 8


@click.command("sdk", short_help="Write a folder that build systems take for a CUDA toolkit.")
@click.argument("folder", type=click.Path())
@click.option("--arch", multiple=True, metavar="LIST", help="Targets to add to every build that is made with it.")
@click.option("--cuda", metavar="VERSION", help="Its runtime and headers: 11.8, 12.9, 13.  [default: see above]")
@click.option("--offline", is_flag=True, help="Never download; say what is missing.  [env: FATBIN_OFFLINE]")
def command(folder: str, arch: tuple[str, ...], cuda: str | None, offline: bool) -> None:
    """Write a CUDA toolkit into FOLDER, whose bin/nvcc is `fatbin nvcc`. It serves clang and DPC++ too.

    Its runtime is the newest that supports --arch. With no --arch, it is that of NVIDIA's wheels if any are installed,
    as they are with PyTorch, and otherwise 11.8, which reaches every GPU. cuBLAS and the like come from those wheels.

    \b
    Example:
      fatbin sdk ./cuda --arch sm_35,sm_70,sm_80
      cmake -DCMAKE_CUDA_COMPILER=$PWD/cuda/bin/nvcc -B build
    """
    with Display() as display:
        written = toolkit_folder.write(folder, arch, ToolChoices(cuda=cuda, offline=offline), display, local_gpus)
    _summarise(written, folder)
    major = written.settings.cuda.major
    if written.wheels_major not in (None, major):
        output.note(
            f"NVIDIA's wheels here are for CUDA {written.wheels_major}, so the folder has none of their libraries, and "
            f"PyTorch refuses to build an extension with it. "
            f"To build extensions, run this again with --cuda {written.wheels_major}.",
            "note",
        )


def _summarise(written: WrittenFolder, name: str) -> None:
    settings = written.settings
    path = shlex.quote(settings.path)
    libraries = first_few(written.libraries[:_LIBRARIES_SHOWN], len(written.libraries))
    rows = {
        "Builds for": f"{written.oldest} and later",
        "Always adds": ", ".join(map(str, settings.targets)),
        "Libraries": libraries or f"none: install NVIDIA's wheels for CUDA {settings.cuda.major}, and write it again",
        "Runtime": "" if written.has_static_runtime else _SHARED_ONLY,
        "For CMake": f"-DCMAKE_CUDA_COMPILER={path}/bin/nvcc -DCUDAToolkit_ROOT={path}",
        "For PyTorch": f"CUDA_HOME={path}",
        "For clang": f"--cuda-path={path}, and for OpenMP -foffload-lto",
    }
    output.say(f"{name}: CUDA {settings.cuda}, {_CAUSES[written.cause]}")
    for label, value in rows.items():
        if value:
            output.say(f"  {label:<11}  {value}")
