"""Running ptxas, with its results cached."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.cache import Cache, make_key
from fatbin.files import read_file, write_file
from fatbin.targets.target import Target
from fatbin.toolchain.process import Runner
from fatbin.toolchain.tools import Toolkit

#: What ptxas calls its input in messages.
INPUT_NAME = "input.ptx"


class Assembly(NamedTuple):
    """`cubin` is empty if ptxas refused the code."""

    cubin: bytes
    log: str


def assemble(
    toolkit: Toolkit, ptx: bytes, target: Target, options: Sequence[str], runner: Runner, cache: Cache
) -> Assembly:
    """A refusal is cached too, if it is about the code: finding the lowest ISA version and oldest ptxas takes
    several.
    """
    key = make_key("ptxas", toolkit.identity, str(target.as_cubin), tuple(options), ptx)
    if (stored := cache.get(key)) is not None:
        log, _, cubin = stored.partition(b"\0")
        return Assembly(cubin, log.decode())
    result = _run(toolkit, ptx, target, options, runner)
    if result.cubin or re.search(r"line \d+;|\.version", result.log):
        cache.put(key, result.log.replace("\0", "").encode() + b"\0" + result.cubin)
    return result


def _run(toolkit: Toolkit, ptx: bytes, target: Target, options: Sequence[str], runner: Runner) -> Assembly:
    """Fixed names in a folder of its own: a debug cubin records the name of its input."""
    with runner.scratch() as folder:
        write_file(f"{folder}/{INPUT_NAME}", ptx)
        command = [toolkit.ptxas, "-arch", str(target.as_cubin), *options, INPUT_NAME, "-o", "output.cubin"]
        finished = runner.run(command, cwd=folder)
        log = finished.output.decode("utf-8", "replace") + finished.log
        return Assembly(read_file(f"{folder}/output.cubin") if finished.ok else b"", log)
