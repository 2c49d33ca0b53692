"""`fatbin nvcc`."""

from __future__ import annotations

import os
import sys

import click

from fatbin.api import local_gpus
from fatbin.cli import output
from fatbin.cli.compiler_output import CompilerOutput
from fatbin.sdk import nvcc
from fatbin.sdk.command_line import CommandLine
from fatbin.sdk.link_steps import LinkedProgram
from fatbin.support.files import STANDARD_OUTPUT, absolute_path
from fatbin.support.progress import Progress
from fatbin.targets.driver_version import Driver


class _NvccCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click's options serve only the help. Ours are read with nvcc's, since an options file may hold either."""
        if ctx.resilient_parsing:
            return super().parse_args(ctx, [])
        line = CommandLine(args)
        if line.has("help"):
            click.echo(ctx.get_help())
            ctx.exit()
        ctx.params = {"line": line}
        return []


@click.command("nvcc", cls=_NvccCommand, short_help="Compile and link whole programs, with nvcc's command line.")
@click.argument("arguments", nargs=-1, metavar="NVCC_ARGUMENT...")
@click.option("--arch", metavar="LIST", help="Targets, as for build. They add to those of -arch and -gencode.")
@click.option("--cuda", metavar="VERSION", help="The runtime: 11.8, 12.9, 13.  [default: the newest for the targets]")
@click.option("--embed-ptx", metavar="auto|all|none|LIST", help="As build's --ptx, which to nvcc means -ptx.")
@click.option("--sdk", metavar="FOLDER", help="Act as the nvcc of a folder that fatbin sdk wrote.")
@click.option("--offline", is_flag=True, help="Never download; say what is missing.  [env: FATBIN_OFFLINE]")
@click.option("--quiet", is_flag=True, help="Leave out the summary of a link.")
def command(line: CommandLine) -> None:
    """Compile the host and device code of CUDA, C and C++ sources, and link them, as nvcc does.

    One program can hold code for every GPU from sm_35 on. nvcc's flags keep their meanings and defaults, and one that
    cannot be honoured is an error. Tools and the runtime are fetched if they are missing; g++ has to be installed.

    \b
    Example:
      fatbin nvcc --arch sm_35,sm_70,sm_120 app.cu -o app
      fatbin nvcc -O2 -arch sm_80 -dc solver.cu -MD
    """
    caller = nvcc.Caller(CompilerOutput(line.has("verbose")), _write, local_gpus, is_interactive=sys.stderr.isatty())
    program = nvcc.run(line, caller)
    if program and not line.has("quiet"):
        with output.reporting_on(STANDARD_OUTPUT if line.has("run") else None):
            _summarise(program)
    if program and line.has("run"):
        sys.stdout.flush()
        os.execv(absolute_path(program.path), [program.path, *line.words("run-args")])


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _summarise(program: LinkedProgram) -> None:
    """The verdicts are those of `check`, on the program as it was linked."""
    from fatbin.api import check_report
    from fatbin.audit.policy import Policy
    from fatbin.formats.scan import scan
    from fatbin.targets.gpu import parse_gpus

    containers = [container for file in scan(program.path) for container in file.containers]
    capabilities = {image.target.capability for item in containers for image in item.images if image.target}
    if capabilities:
        gpus = parse_gpus([str(capability) for capability in sorted(capabilities)])
        report = check_report(program.path, [], gpus, Policy(), Progress())
        for_runtime = Driver.oldest_for_cubin(program.runtime)
        rows: list[output.Row] = []
        for result, needs in zip(report.results, report.needs_driver, strict=True):
            oldest = max(needs, for_runtime).version if needs else "none"
            rows.append([str(result.gpu.capability), output.verdict(result.verdict), oldest])
        runtime = f", with the runtime of CUDA {program.runtime} inside" if program.has_static_runtime else ""
        output.say(f"{program.path}: {output.size(os.path.getsize(program.path))}{runtime}")
        output.table([">capability", "verdict", ">oldest driver"], rows, indent=2)
    for path in program.libraries_to_ship:
        output.say(f"Ship {os.path.basename(path)} beside {program.path}. It is in {os.path.dirname(path)}")
