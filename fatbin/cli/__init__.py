"""The command line: one module a command, imported only when that command runs. No other code prints."""

from __future__ import annotations

import atexit
import gc
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from fatbin import __version__
from fatbin.cli.output import note
from fatbin.errors import CompileError, FatbinError

_COMMANDS = (
    "build",
    "nvcc",
    "sdk",
    "inspect",
    "check",
    "diff",
    "plan",
    "verify",
    "extract",
    "pack",
    "prune",
    "retarget",
    "embed",
    "run",
    "replay",
    "vgpu",
    "doctor",
    "toolchain",
)
_UNLISTED_COMMANDS = ("sdk-tool",)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in (*_COMMANDS, *_UNLISTED_COMMANDS):
            return None
        command: click.Command = import_module(f"fatbin.cli.{cmd_name.replace('-', '_')}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, FatbinError) as error:
            reader_has_gone = isinstance(error, BrokenPipeError) or isinstance(error.__cause__, BrokenPipeError)
            if not reader_has_gone:
                raise
            _drop_output()
            sys.exit(128 + signal.SIGPIPE)  # click would exit 1, which here means "no".

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        is_known = args[0] in (*_COMMANDS, *_UNLISTED_COMMANDS)
        if not is_known and not args[0].startswith("-") and not ctx.resilient_parsing:
            from difflib import get_close_matches

            message = f"No such command {args[0]!r}."
            if close := get_close_matches(args[0], _COMMANDS, n=1):
                message += f" Did you mean {close[0]!r}?"
            ctx.fail(message)
        return super().resolve_command(ctx, args)


def _print_include_dir(ctx: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked and not ctx.resilient_parsing:
        import dispatch

        click.echo(dispatch.get_include())
        ctx.exit()


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="fatbin")
@click.option(
    "--include-dir",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_include_dir,
    help="Print the folder of fatbin_loader.h, and exit.",
)
def cli() -> None:
    """Build GPU code for every NVIDIA card, and say where any binary will run.

    \b
    Example:
      fatbin build saxpy.cu --arch sm_35,sm_70,sm_80
      fatbin inspect saxpy.fatbin

    Exit status: 0 for yes, 1 for no, 2 for a wrong call or an unreadable input.

    \b
    Shell completion, for bash (or zsh, with zsh_source):
      eval "$(_FATBIN_COMPLETE=bash_source fatbin)"
    """


def _drop_output() -> None:
    """Python would try to flush it again on its way out."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def _stop(number: int, _: object) -> NoReturn:
    """Unwind, so that tools are killed and scratch files removed, and exit as a shell expects."""
    sys.exit(128 + number)


def _exit_status(error: FatbinError) -> int:
    """1 where the error is the answer "no": the source does not build, or the GPU refuses. Otherwise 2."""
    from dispatch.errors import DriverError, NoDeviceError, NoImageError

    if isinstance(error, NoDeviceError):
        return 2
    return 1 if isinstance(error, CompileError | DriverError | NoImageError) else 2


def main() -> NoReturn:
    # A command makes few cycles and is soon over. Collecting them, on the way and at exit, costs a tenth of its time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        cli(prog_name="fatbin")
    except FatbinError as error:
        note(str(error), "error")
        sys.exit(_exit_status(error))
    except MemoryError:
        note("out of memory", "error")
    except OSError as error:
        note(f"{error.filename or 'cannot write the result'}: {error.strerror or error}", "error")
        _drop_output()
    sys.exit(2)
