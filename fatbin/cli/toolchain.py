"""`fatbin toolchain`."""

from __future__ import annotations

import click

from fatbin.cli import output
from fatbin.cli.display import Display
from fatbin.cli.flags import json_option
from fatbin.targets.arch_list import parse_arch
from fatbin.toolchain import fetch, inventory
from fatbin.toolchain.parts import find_part, parts, toolchain_folder


@click.group("toolchain", short_help="List, fetch or remove clang and the CUDA parts.")
def command() -> None:
    """List, fetch or remove the pinned clang and CUDA parts. `build` fetches what it needs by itself.

    \b
    Example:
      fatbin toolchain list
    """


@command.command("list")
@json_option
def list_tools(as_json: bool) -> None:
    """Show the pinned parts, and the tools that are named or installed.

    \b
    Example:
      fatbin toolchain list --json
    """
    tools = inventory.list_tools()
    if as_json:
        output.say_json({"folder": toolchain_folder(), "tools": [tool._asdict() for tool in tools]})
        return
    rows = [
        [tool.name, tool.version, tool.state, output.size(tool.download) if tool.download else "", tool.path or ""]
        for tool in tools
    ]
    output.table(["part", "version", "state", ">download", "path"], rows)


@command.command("fetch", short_help="Fetch parts ahead of time.")
@click.argument("names", nargs=-1, metavar="[PART]...")
@click.option("--arch", multiple=True, metavar="LIST", help="Fetch the parts that build these targets.")
def fetch_parts(names: tuple[str, ...], arch: tuple[str, ...]) -> None:
    """Fetch PARTs ahead of time: by default, clang and every CUDA toolkit.

    \b
    Example:
      fatbin toolchain fetch --arch sm_35,sm_70,sm_80
      fatbin toolchain fetch clang cuda-12.9 curand-12.9
    """
    chosen = [find_part(name) for name in names]
    if arch:
        chosen += inventory.parts_for(parse_arch(arch))
    for part in dict.fromkeys(chosen or fetch.default_parts()):
        with Display() as progress:
            fetch.fetch(part, progress)
        output.say(f"{part.name} is in {part.folder}")


@command.command("clean")
@click.argument("names", nargs=-1, metavar="[PART]...")
def clean(names: tuple[str, ...]) -> None:
    """Remove fetched PARTs: by default, all of them.

    \b
    Example:
      fatbin toolchain clean cuda-13.5
    """
    chosen = [find_part(name) for name in names] or list(parts().values())
    freed = sum(fetch.remove(part) for part in chosen)
    folder = toolchain_folder()
    output.say(f"Freed {output.size(freed)} in {folder}" if folder else "Nothing is fetched: there is no home folder")
