"""Flags that several commands share, so that they mean the same everywhere."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import click

from fatbin.support.files import STANDARD_OUTPUT

F = TypeVar("F", bound=Callable[..., Any])


def together(*decorators: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def _read_shape(_: click.Context, __: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,9}([,x][1-9][0-9]{0,9}){0,2}", text):
        raise click.BadParameter("write it like 256 or 16,16")
    return tuple(map(int, re.split("[,x]", text)))


def dash_is_stdout(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    """The callback for an output that is one binary file."""
    if path != "-":
        return path
    if os.isatty(1):
        raise click.BadParameter("- is standard output, which is a terminal; pipe or redirect it")
    return STANDARD_OUTPUT


def refuse_dash(_: click.Context, __: click.Parameter, path: str | None) -> str | None:
    """The callback for an output that needs a name."""
    if path == "-":
        raise click.BadParameter("this cannot go to standard output; give a name, or ./- if you mean that one")
    return path


output_option = partial(click.option, "-o", "--output", "out")
shape_option = partial(click.option, metavar="X[,Y,Z]", callback=_read_shape)
device_option = click.option("--device", type=click.IntRange(0), metavar="N", help="The GPU to use.  [default: 0]")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
jobs_option = click.option(
    "-j", "--jobs", type=click.IntRange(1), metavar="N", help="Jobs to run at once.  [default: all cores]"
)
compress_option = click.option(
    "--compress",
    type=click.Choice(["lz4", "zstd", "solid", "none"], case_sensitive=False),
    default="lz4",
    help="lz4 (the default) suits every driver, zstd needs 550, and solid, the smallest, needs our loader.",
)
manifest_option = click.option(
    "--no-manifest", "manifest", flag_value=False, default=True, help="Leave out the hashes and parameter types."
)
gpu_options = together(
    click.option(
        "--gpu", "gpus", multiple=True, metavar="GPUS", help="NAME[@DRIVER], several with commas: v100@470,8.6."
    ),
    click.option(
        "--fleet",
        multiple=True,
        type=click.Path(allow_dash=True),
        metavar="FILE",
        help="GPUs and drivers, as nvidia-smi, Kubernetes or Slurm lists them; - is standard input.",
    ),
    click.option("--driver", metavar="VERSION", help="For GPUs that name none.  [default: the newest for each]"),
)
html_option = click.option(
    "--html",
    type=click.Path(),
    callback=refuse_dash,
    metavar="FILE",
    help="Also write one self-contained page, with the verdicts and a map of the sizes.",
)
markdown_option = click.option("--markdown", is_flag=True, help="Print Markdown, for a CI summary.")
#: Each but --config is an argument of `Policy.with_flags`.
policy_options = together(
    click.option(
        "--config",
        type=click.Path(),
        metavar="FILE",
        help="A TOML file with a policy under [tool.fatbin]. Flags win over it.  [default: ./pyproject.toml]",
    ),
    click.option("--jit/--no-jit", default=None, help="Whether a kernel that has to be compiled from PTX passes."),
    click.option(
        "--strict/--no-strict", default=None, help="Count variants, the kernels kept for other GPUs, as missing."
    ),
    click.option(
        "--exclude", multiple=True, metavar="GLOB", help="Files, folders and members of archives to leave out."
    ),
    click.option("--max-size", metavar="SIZE", help="The most that each file or folder may take, such as 500MB."),
    click.option(
        "--loader",
        type=click.Choice(["driver", "dispatch"]),
        help="dispatch counts our own fallbacks and decompression.  [default: driver]",
    ),
)
tool_options = together(
    click.option("--cuda", metavar="VERSION", help="Take everything from this one toolkit: 11.8, 12.9, 13."),
    click.option(
        "--cuda-path",
        "cuda_paths",
        multiple=True,
        type=click.Path(),
        metavar="DIR",
        help="Use this toolkit for the targets that it can build.  [env: FATBIN_CUDA_PATH]",
    ),
    click.option("--offline", is_flag=True, help="Never download; say what is missing.  [env: FATBIN_OFFLINE]"),
    jobs_option,
    click.option("-v", "--verbose", is_flag=True, help="Print each command, and keep its files."),
)
