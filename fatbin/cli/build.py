"""`fatbin build`."""

from __future__ import annotations

import re
from typing import Any

import click

from fatbin.api import build
from fatbin.builder.options import macro_name
from fatbin.builder.sources import bundle_name, sources_in_current_folder
from fatbin.cli import output
from fatbin.cli.display import Display
from fatbin.cli.flags import compress_option, dash_is_stdout, manifest_option, output_option, refuse_dash, tool_options
from fatbin.formats.bundle import Bundle
from fatbin.support.text import counted
from fatbin.targets.gencode import parse_gencode
from fatbin.targets.ranking import Loader, oldest_driver
from fatbin.targets.reasons import reach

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
    "-isystem": "--system-include",
    "-include": "--pre-include",
    "-fmad": "--fmad",
    "-ftz": "--ftz",
    "-prec-div": "--prec-div",
    "-prec-sqrt": "--prec-sqrt",
}
#: nvcc's flags for things that clang does unasked. Each takes one dash or two.
_ALWAYS_ON = {
    dashes + name
    for name in ("expt-relaxed-constexpr", "extended-lambda", "expt-extended-lambda", "fatbin")
    for dashes in ("-", "--")
}
#: click would read `-rdc=true` as `-r`, and complain of that.
_OTHERS_FLAG = re.compile(r"-(?:[^-IDUOojtgqvh]|t(?![0-9]))[\w-]+")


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
        ctx.meta["defined_last"] = self._macros_defined_last(ctx, ours)
        return super().parse_args(ctx, ours)

    def _macros_defined_last(self, ctx: click.Context, args: list[str]) -> set[str]:
        """Of -D and -U the later wins, and only click's parser knows their order."""
        values, _, order = self.make_parser(ctx).parse_args(list(args))
        given = {name: iter(values.get(name, ())) for name in ("defines", "undefines")}
        defined: set[str] = set()
        for option in order:
            if option.name == "defines":
                defined.add(macro_name(next(given["defines"])))
            elif option.name == "undefines":
                defined.difference_update(next(given["undefines"]).split(","))
        return defined


def _split_at_commas(ctx: click.Context, option: click.Parameter, values: tuple[str, ...]) -> list[str]:
    return [item for value in values for item in value.split(",") if item]


@click.command("build", cls=_BuildCommand, short_help="Compile sources into one bundle for many GPUs.")
@click.argument("sources", nargs=-1, metavar="[SOURCE]... [-- CLANG_FLAG...]", type=click.Path())
@click.option(
    "--arch", multiple=True, metavar="LIST", help="Targets: sm_86, compute_86, 8.6+PTX, 86-real, a100, native, all."
)
@click.option("--gencode", multiple=True, metavar="SPEC", help="Targets as nvcc's -gencode spells them.")
@output_option(
    type=click.Path(dir_okay=False),
    callback=dash_is_stdout,
    help="The file to write; - is standard output.  [default: the first source's name, .fatbin]",
)
@click.option(
    "--ptx", multiple=True, metavar="auto|all|none|LIST", help="auto, the default: for the lowest and highest target."
)
@compress_option
@manifest_option
@click.option("-I", "--include-path", "include_dirs", multiple=True, metavar="DIR", help="Look for headers here.")
@click.option("-D", "--define-macro", "defines", multiple=True, metavar="NAME[=VALUE]", help="Define a macro.")
@click.option(
    "-U", "--undefine-macro", "undefines", multiple=True, metavar="NAME", callback=_split_at_commas, help="Undo -D."
)
@click.option(
    "--system-include",
    "system_include_dirs",
    multiple=True,
    metavar="DIR",
    callback=_split_at_commas,
    help="As -I, but later and with no warnings; also -isystem.",
)
@click.option(
    "--pre-include",
    "pre_includes",
    multiple=True,
    metavar="FILE",
    callback=_split_at_commas,
    help="Include this before each source; also -include.",
)
@click.option("-O", "--optimize", type=click.IntRange(0, 3), metavar="N", help="[default: 3, or 0 with -g]")
@click.option("-g", "--debug", is_flag=True, help="As -G; with -O1 or more, as --lineinfo.")
@click.option("-G", "--device-debug", is_flag=True, help="Debug information, and no optimisation whatever -O says.")
@click.option("--lineinfo", is_flag=True, help="Line numbers, for profilers.")
@click.option("--use-fast-math", "fast_math", is_flag=True, help="Approximate float functions, and flush denormals.")
@click.option("--fmad", type=bool, default=True, help="Fuse products into additions.  [default: true]")
@click.option("--ftz", type=bool, help="Flush float denormals to zero.  [default: only with fast math]")
@click.option("--prec-div", type=bool, help="Divide floats exactly.  [default: except with fast math]")
@click.option("--prec-sqrt", type=bool, help="Take exact roots of floats.  [default: except with fast math]")
@click.option("-w", "--disable-warnings", is_flag=True, help="Show no warnings.")
@click.option("-t", "--threads", type=click.IntRange(0), metavar="N", help="nvcc's name for -j; 0 is one for each CPU.")
@click.option(
    "--maxrregcount", "max_registers", type=click.IntRange(1, 255), metavar="N", help="Registers for each thread."
)
@click.option("--std", metavar="c++NN", help="The language version.  [default: C++17]")
@click.option("--ptxas-options", multiple=True, metavar="FLAGS", help="Pass to ptxas; also spelled -Xptxas.")
@click.option(
    "--depfile",
    type=click.Path(dir_okay=False),
    callback=refuse_dash,
    help="Write the headers that were read, for Make or Ninja.",
)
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
    undefines: list[str],
    disable_warnings: bool,
    threads: int | None,
    jobs: int | None,
    verbose: bool,
    quiet: bool,
    **settings: Any,
) -> None:
    """Compile .cu, .ptx, .ll or .bc SOURCEs into one module, with an image for each target.

    With no SOURCE, it takes the .cu files of the current folder. Tools that are missing are fetched.
    nvcc's own spellings work too: -arch, -gencode, -std=, -Xptxas, --use_fast_math, -fmad=false.

    \b
    Example:
      fatbin build saxpy.cu --arch sm_35,sm_70,sm_80
      fatbin build a.cu b.cu --arch "7.0;8.6+PTX" -o ab.fatbin -- -Rpass=loop-unroll
    """
    if not arch and not gencode:
        raise click.UsageError("Name the targets, as in --arch sm_70,sm_80; --arch all builds for every GPU.")
    for spec in gencode:
        parse_gencode(spec)  # `build` would take one with no `=` for a list of targets.
    if jobs is None and threads:
        jobs = threads
    names = sources or sources_in_current_folder()
    out = out or bundle_name(names[0])
    with Display(verbose) as display:
        bundle = build(
            names,
            arch=[*arch, *gencode],
            output=out,
            ptx=",".join(ptx) or "auto",
            ptxas_flags=[flag for flags in ptxas_options for flag in re.split(r"[,\s]+", flags) if flag],
            clang_flags=ctx.meta["clang_flags"],
            undefines=[name for name in undefines if name not in ctx.meta["defined_last"]],
            warnings=not disable_warnings,
            jobs=jobs,
            progress=display,
            **settings,
        )
    for diagnostic in display.diagnostics:
        output.note(diagnostic)
    if not quiet:
        with output.reporting_on(out):
            _summarise(bundle, out)
    for sentence in display.notes:
        output.note(sentence, "note")


def _summarise(bundle: Bundle, path: str) -> None:
    output.say(f"{path}: {counted(len(bundle.images), 'image')}, {output.size(len(bytes(bundle)))}")
    loader: Loader = "dispatch" if any(image.grouped for image in bundle.images) else "driver"
    rows = []
    for image in sorted(bundle.images, key=lambda image: image.target or ()):
        driver = oldest_driver(image, loader)
        if image.target and driver:
            made = f"PTX ISA {image.ptx_isa}" if image.ptx_isa else f"ptxas {image.toolkit}"
            rows.append([str(image.target), reach(image.target), made, output.size(image.stored_size), driver.version])
    output.table(["target", "runs on", "version", ">stored", ">oldest driver"], rows, indent=2)
