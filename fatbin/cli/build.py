"""`fatbin build`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any

import click

from fatbin.api import local_gpus
from fatbin.builder import pipeline
from fatbin.builder.inputs import write_depfile
from fatbin.builder.options import Options
from fatbin.builder.sources import sources_in_current_folder
from fatbin.cli import output
from fatbin.cli.display import Display
from fatbin.cli.flags import compress_option, manifest_option, tool_options
from fatbin.errors import InputError
from fatbin.formats.bundle import Bundle
from fatbin.support.files import refuse_overwriting, write_file
from fatbin.targets.arch_list import parse_arch, parse_gencode
from fatbin.targets.ranking import Loader, oldest_driver, reach

#: nvcc's flags that take one dash, or that it spells otherwise.
_NVCC_SPELLINGS = {
    "-arch": "--arch",
    "--gpu-architecture": "--arch",
    "-gencode": "--gencode",
    "--generate-code": "--gencode",
    "-std": "--std",
    "-lineinfo": "--lineinfo",
    "--generate-line-info": "--lineinfo",
    "-maxrregcount": "--maxrregcount",
    "-use_fast_math": "--use-fast-math",
    "--use_fast_math": "--use-fast-math",
    "-Xptxas": "--ptxas-options",
    "-G": "--debug",
}
#: nvcc's flags for things that clang does unasked.
_ALWAYS_ON = {"--expt-relaxed-constexpr", "--extended-lambda", "--expt-extended-lambda", "-fatbin", "--fatbin"}
#: click would read `-rdc=true` as `-r`, and complain of that.
_OTHERS_FLAG = re.compile(r"-[^-IDOojgqvh][\w-]+")
_SOURCE_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".c", ".cc", ".cpp", ".ll", ".bc")


class _BuildCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Set aside what follows `--` for clang, and respell nvcc's flags."""
        end = args.index("--") if "--" in args else len(args)
        ctx.meta["clang_flags"] = tuple(args[end + 1 :])
        ours: list[str] = []
        for word in args[:end]:
            name, equals, value = word.partition("=")
            if ours and ours[-1] == "--ptxas-options":
                ours.append(word)
            elif _OTHERS_FLAG.fullmatch(name) and name not in (*_NVCC_SPELLINGS, *_ALWAYS_ON):
                ctx.fail(f"No such option {name!r}. Only some of nvcc's flags are taken, and clang's go after --.")
            elif word not in _ALWAYS_ON:
                ours.append(_NVCC_SPELLINGS.get(name, name) + equals + value)
        return super().parse_args(ctx, ours)


@click.command("build", cls=_BuildCommand, short_help="Compile sources into one bundle for many GPUs.")
@click.argument("sources", nargs=-1, metavar="[SOURCE]... [-- CLANG_FLAG...]", type=click.Path())
@click.option(
    "--arch", multiple=True, metavar="LIST", help="Targets: sm_86, compute_86, 8.6+PTX, 86-real, a100, native, all."
)
@click.option("--gencode", multiple=True, metavar="SPEC", help="Targets as nvcc's -gencode spells them.")
@click.option(
    "-o", "--output", "out", type=click.Path(dir_okay=False), help="[default: the first source's name, .fatbin]"
)
@click.option(
    "--ptx", multiple=True, metavar="auto|all|none|LIST", help="auto, the default: for the lowest and highest target."
)
@compress_option
@manifest_option
@click.option("-I", "--include-path", "include_dirs", multiple=True, metavar="DIR", help="Look for headers here.")
@click.option("-D", "--define-macro", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option("-O", "--optimize", type=click.IntRange(0, 3), metavar="N", help="[default: 3, or 0 with -g]")
@click.option("-g", "--debug", is_flag=True, help="Debug information, as nvcc's -G gives.")
@click.option("--lineinfo", is_flag=True, help="Line numbers, for profilers.")
@click.option("--use-fast-math", "fast_math", is_flag=True, help="Approximate float functions, and flush denormals.")
@click.option(
    "--maxrregcount", "max_registers", type=click.IntRange(1, 255), metavar="N", help="Registers for each thread."
)
@click.option("--std", metavar="c++NN", help="The language version.  [default: C++17]")
@click.option("--ptxas-options", multiple=True, metavar="FLAGS", help="Pass to ptxas; also spelled -Xptxas.")
@click.option("--depfile", type=click.Path(dir_okay=False), help="Write the headers that were read, for Make or Ninja.")
@click.option("--clang", type=click.Path(), help="Use this clang.  [env: FATBIN_CLANG]")
@tool_options
@click.option("-q", "--quiet", is_flag=True, help="Leave out the summary.")
@click.pass_context
def command(
    ctx: click.Context,
    /,
    sources: tuple[str, ...],
    arch: tuple[str, ...],
    gencode: tuple[str, ...],
    out: str | None,
    ptx: tuple[str, ...],
    ptxas_options: tuple[str, ...],
    depfile: str | None,
    verbose: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Compile .cu, .ptx, .ll or .bc SOURCEs into one module, with an image for each target.

    With no SOURCE, it takes the .cu files of the current folder. Tools that are missing are fetched.
    nvcc's own spellings work too: -arch, -gencode, -std=, -lineinfo, -Xptxas, --use_fast_math.

    \b
    Example:
      fatbin build saxpy.cu --arch sm_35,sm_70,sm_80
      fatbin build a.cu b.cu --arch "7.0;8.6+PTX" -o ab.fatbin -- -Rpass=loop-unroll
    """
    if not arch and not gencode:
        raise click.UsageError("Name the targets, as in --arch sm_70,sm_80; --arch all builds for every GPU.")
    targets = {*(parse_arch(arch, local_gpus) if arch else ()), *(t for spec in gencode for t in parse_gencode(spec))}
    names = sources or sources_in_current_folder()
    out = out or os.path.splitext(os.path.basename(names[0]))[0] + ".fatbin"
    _check_outputs(out, depfile, names)
    ptxas_flags = tuple(flag for flags in ptxas_options for flag in re.split(r"[,\s]+", flags) if flag)
    options = Options(
        **settings, ptx=",".join(ptx) or "auto", ptxas_flags=ptxas_flags, clang_flags=ctx.meta["clang_flags"]
    )
    with Display(verbose) as progress:
        result = pipeline.build(names, sorted(targets), options, progress)
    for diagnostic in result.diagnostics:
        output.note(str(diagnostic))
    _check_outputs(out, depfile, result.inputs)
    if depfile:
        write_file(depfile, os.fsencode(write_depfile(out, result.inputs)))
    result.bundle.save(out)
    if not quiet:
        summarise(result.bundle, out)
    for sentence in result.notes:
        output.note(sentence, "note")


def _check_outputs(out: str, depfile: str | None, inputs: Sequence[str]) -> None:
    for path in filter(None, (out, depfile)):
        refuse_overwriting(path, list(inputs))
        if path.endswith(_SOURCE_SUFFIXES):
            raise InputError(f"{path} is named like a source file, so it is not written; choose another name")
    if out.endswith((".ptx", ".cubin")):
        raise InputError(f"{out} would hold a bundle; build a .fatbin, and take its images out with fatbin extract")
    if depfile and os.path.realpath(depfile) == os.path.realpath(out):
        raise InputError(f"{out} is both the output and the --depfile; choose another name for one")


def summarise(bundle: Bundle, path: str) -> None:
    output.say(f"{path}: {output.count(len(bundle.images), 'image')}, {output.size(len(bytes(bundle)))}")
    loader: Loader = "dispatch" if any(image.grouped for image in bundle.images) else "driver"
    rows = []
    for image in sorted(bundle.images, key=lambda image: image.target or ()):
        driver = oldest_driver(image, loader)
        if image.target and driver:
            made = f"PTX ISA {image.ptx_isa}" if image.ptx_isa else f"ptxas {image.toolkit}"
            rows.append([str(image.target), reach(image.target), made, output.size(image.stored_size), driver.version])
    output.table(["target", "runs on", "version", ">stored", ">oldest driver"], rows, indent=2)
