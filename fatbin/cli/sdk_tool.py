"""What a toolkit folder's `ptxas`, `nvlink` and `fatbinary` run. Only those scripts call it, so no help lists it."""

from __future__ import annotations

from importlib import import_module

import click

from fatbin.cli.compiler_output import CompilerOutput
from fatbin.sdk.folder_settings import read_settings
from fatbin.sdk.queries import tool_version
from fatbin.sdk.toolkit_folder import TOOLS
from fatbin.sdk.tools.tool_context import ToolContext
from fatbin.sdk.tools.tool_line import ToolLine
from fatbin.support.cache import Cache
from fatbin.toolchain.process import Runner
from fatbin.toolchain.resolver import Toolchain, ToolChoices


@click.command("sdk-tool", add_help_option=False, context_settings={"allow_interspersed_args": False})
@click.argument("tool", type=click.Choice(list(TOOLS)))
@click.argument("folder")
@click.argument("words", nargs=-1, type=click.UNPROCESSED)
def command(tool: str, folder: str, words: tuple[str, ...]) -> None:
    settings = read_settings(folder)
    line = ToolLine(tool, words)
    runner = Runner(CompilerOutput(verbose=False), may_keep_files=False)
    module = import_module(f"fatbin.sdk.tools.{tool}_tool")
    if line.take_flag("--help", "-h"):
        click.echo(f"Usage: {module.USAGE}\n\nThis is fatbin's {tool}, which takes what clang and DPC++ give it.")
        return
    if line.take_flag("--version", "-V"):
        toolkit = Toolchain(runner, ToolChoices(cuda=str(settings.cuda))).runtime([])
        click.echo(tool_version(tool, toolkit), nl=False)
        return
    cache = Cache("build")
    try:
        module.run(line, ToolContext(settings, Toolchain(runner), cache))
    finally:
        cache.trim()
