"""`fatbin run`."""

from __future__ import annotations

import io
import os
import re
from typing import Any

import click
import numpy as np

import dispatch
from dispatch.loader import load_with_source
from fatbin.cli import output
from fatbin.cli.flags import device_option, shape_option
from fatbin.errors import InputError
from fatbin.formats.device.kernel_info import Param
from fatbin.support.files import read_file, write_file


@click.command("run", short_help="Launch one kernel.", context_settings={"ignore_unknown_options": True})
@click.argument("bundle", type=click.Path())
@click.argument("name", metavar="KERNEL")
@click.argument("words", nargs=-1, metavar="[ARG]...")
@shape_option("--grid", required=True, help="Blocks in the grid.")
@shape_option("--block", required=True, help="Threads in a block.")
@click.option("--shared", type=click.IntRange(0), default=0, metavar="BYTES", help="Dynamic shared memory.")
@device_option
@click.option(
    "-o", "--output", "out", default=".", type=click.Path(file_okay=False), help="The folder for the outputs."
)
def command(bundle: str, name: str, words: tuple[str, ...], device: int | None, out: str, **shape: Any) -> None:
    """Launch KERNEL once, and save each array that it changed.

    An ARG is a number, a .npy file, or a new array of zeros such as float32:1024. The inputs stay as they are:
    y.npy is saved as y.out.npy, and a new array in place 3 as arg3.out.npy.

    \b
    Example:
      fatbin run saxpy.fatbin saxpy --grid 4 --block 256 1000 2.0 x.npy y.npy
    """
    if flag := next((word for word in words if re.match(r"--?[a-z]", word) and not _is_number(word)), None):
        raise click.NoSuchOption(flag)
    module = load_with_source(bundle, device)
    kernel = module.kernel(name)
    if len(words) != len(kernel.params):
        raise dispatch.ArgumentError(f"{kernel} takes {len(kernel.params)} arguments, not {len(words)}")
    arrays: dict[str, tuple[np.ndarray[Any, Any], dispatch.DeviceArray]] = {}
    names: dict[str, str] = {}
    arguments: list[object] = []
    for place, (word, param) in enumerate(zip(words, kernel.params, strict=True), 1):
        value = _read(word, param)
        if isinstance(value, np.ndarray) and param.type != "bytes" and (value.ndim or param.type == "ptr"):
            # A file that is named twice is one array, as it would be in a program.
            is_file = word.endswith(".npy")
            key = os.path.realpath(word) if is_file else str(place)
            if key not in arrays:
                arrays[key] = value, dispatch.to_device(value, module.device)
                stem = os.path.basename(word).removesuffix(".npy")
                names[key] = stem if is_file and stem not in names.values() else f"arg{place}"
            value = arrays[key][1]
        arguments.append(value)
    kernel.launch(*arguments, **shape)
    dispatch.synchronize(module.device)
    output.note(f"Ran {module.image.target} on {module.device}")
    for key, (before, array) in arrays.items():
        after = array.to_host()
        if key.isdigit() or after.tobytes() != before.astype(after.dtype).tobytes():
            path, saved = os.path.normpath(os.path.join(out, f"{names[key]}.out.npy")), io.BytesIO()
            np.save(saved, after)
            write_file(path, saved.getvalue())
            output.say(path)


def _is_number(word: str) -> bool:
    return word.lstrip("+-") in ("inf", "nan")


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
