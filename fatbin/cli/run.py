"""`fatbin run`."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import dispatch
from dispatch.arguments import guessed_type, pack_scalar
from dispatch.loader import load_with_source
from fatbin.cli import output
from fatbin.cli.flags import device_option, output_option, refuse_dash, shape_option
from fatbin.errors import InputError
from fatbin.formats.device.kernel_info import Param
from fatbin.support.files import read_file, refuse_overwriting, write_file


class _Array(NamedTuple):
    before: np.ndarray[Any, Any]
    on_device: dispatch.DeviceArray
    #: What its output file is named after.
    stem: str
    is_new: bool


@click.command("run", short_help="Launch one kernel.", context_settings={"ignore_unknown_options": True})
@click.argument("bundle", type=click.Path())
@click.argument("name", metavar="KERNEL")
@click.argument("words", nargs=-1, metavar="[ARG]...")
@shape_option("--grid", required=True, help="Blocks in the grid.")
@shape_option("--block", required=True, help="Threads in a block.")
@click.option("--shared", type=click.IntRange(0), default=0, metavar="BYTES", help="Dynamic shared memory.")
@shape_option("--cluster", help="Blocks in a cluster.")
@click.option("--cooperative/--no-cooperative", default=None, help="Whether the kernel syncs its grid.")
@device_option
@output_option(default=".", type=click.Path(file_okay=False), callback=refuse_dash, help="The folder for the outputs.")
def command(bundle: str, name: str, words: tuple[str, ...], device: int | None, out: str, **shape: Any) -> None:
    """Launch KERNEL once, and save each array that it changed.

    An ARG is a number, a .npy file, or a new array of zeros such as float32:1024. The inputs stay as they are:
    y.npy is saved as y.out.npy, and a new array in place 3 as arg3.out.npy, in the current folder or that of -o.

    \b
    Example:
      fatbin run saxpy.fatbin saxpy --grid 4 --block 256 1000 2.0 x.npy y.npy
    """
    for word in words:
        if _is_flag(word):
            raise click.NoSuchOption(word)
    module = load_with_source(bundle, device)
    kernel = module.kernel(name)
    if len(words) != len(kernel.params):
        raise dispatch.ArgumentError(f"{kernel} takes {len(kernel.params)} arguments, not {len(words)}")
    arguments, arrays = _prepare(words, kernel)
    for array in arrays:
        refuse_overwriting(_output_path(out, array), [bundle, *words])
    kernel.launch(*arguments, **shape)
    dispatch.synchronize(module.device)
    output.note(f"Ran {module.image.target} on {module.device}")
    for array in arrays:
        _save_if_changed(array, _output_path(out, array))


def _is_flag(word: str) -> bool:
    """click lets unknown flags through, so that negative numbers can be arguments."""
    return bool(re.match(r"--?[a-z]", word)) and word.lstrip("-") not in ("inf", "nan")


def _prepare(words: Sequence[str], kernel: dispatch.Kernel) -> tuple[list[object], list[_Array]]:
    """Return the arguments, and the arrays among them. A file that is named twice is one array, as in a program."""
    arguments: list[object] = []
    arrays: dict[str | int, _Array] = {}
    for place, (word, param) in enumerate(zip(words, kernel.params, strict=True), 1):
        value = _read(word, param)
        if guess := guessed_type(param, value):
            fix = (
                "For a float, write it with a point" if isinstance(value, int) else "For an integer, write it with none"
            )
            output.note(f"only the size of argument {place} is known, so {word} goes as {guess}. {fix}", "warning")
            value = _packed(place, param, value)
        if not isinstance(value, np.ndarray) or _is_passed_by_value(value, param):
            arguments.append(value)
            continue
        is_new = not word.endswith(".npy")
        key = place if is_new else os.path.realpath(word)
        if key not in arrays:
            stem = os.path.basename(word).removesuffix(".npy")
            if is_new or any(array.stem == stem for array in arrays.values()):
                stem = f"arg{place}"
            arrays[key] = _Array(value, dispatch.to_device(value, kernel.module.device), stem, is_new)
        arguments.append(arrays[key].on_device)
    return arguments, list(arrays.values())


def _packed(place: int, param: Param, number: object) -> bytes:
    """Pack it here, so that the launch does not warn again, with advice for Python."""
    try:
        return pack_scalar(param, number)
    except dispatch.ArgumentError as error:
        raise dispatch.ArgumentError(f"argument {place} {error}") from None


def _is_passed_by_value(value: np.ndarray[Any, Any], param: Param) -> bool:
    """A .npy file may hold a struct, or one number."""
    return param.type == "bytes" or (value.ndim == 0 and param.type != "ptr")


def _output_path(folder: str, array: _Array) -> str:
    return str(Path(folder, f"{array.stem}.out.npy"))


def _save_if_changed(array: _Array, path: str) -> None:
    after = array.on_device.to_host()
    if array.is_new or after.tobytes() != array.before.astype(after.dtype).tobytes():
        content = io.BytesIO()
        np.save(content, after)
        write_file(path, content.getvalue())
        output.say(path)


def _read(word: str, param: Param) -> object:
    if word.endswith(".npy"):
        content = read_file(word)
        try:
            return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        except Exception as error:  # NumPy passes on whatever its parsers raise.
            raise InputError(f"{word} is not an array as numpy.save writes one: {error}") from None
    if word in ("true", "false"):
        return word == "true"
    try:
        if match := re.fullmatch(r"(\w+):([0-9]+(?:[x,][0-9]+)*)", word):
            return np.zeros([int(length) for length in re.split("[x,]", match[2])], match[1])
        if re.fullmatch(r"[+-]?([0-9]+|0x[0-9a-fA-F]+)", word):
            return int(word, 16 if "x" in word else 10)
        return float(word)
    except (ValueError, TypeError):
        raise InputError(f"cannot read {word!r} for a {param}: give a number, a .npy file, or TYPE:LENGTH") from None
