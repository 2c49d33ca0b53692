"""Running ptxas, with its results cached."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.device.image import StoredImage
from fatbin.support.cache import Cache, files_named_in, make_key, own_code
from fatbin.support.files import read_file, write_file
from fatbin.targets.target import Target
from fatbin.toolchain.process import Runner, no_room
from fatbin.toolchain.toolkit import Toolkit

#: What ptxas calls its input in messages.
INPUT_NAME = "input.ptx"
RELOCATABLE_OPTIONS = frozenset({"-c", "--compile-only"})
#: Options that shape the code and take a value, and those that take none. No other is taken from a stranger's file:
#: ptxas can be told to read and write files.
_WITH_VALUE = (
    "maxrregcount O opt-level fmad dlcm def-load-cache dscm def-store-cache flcm force-load-cache fscm "
    "force-store-cache maxntid minnctapersm allow-expensive-optimizations register-usage-level regUsageLevel "
    "position-independent-code pic Ofast-compile Ofc sanitize device-function-maxrregcount func-maxrregcount "
    "device-stack-protector enable-func-clone-sc"
)
_WITHOUT_VALUE = (
    "g device-debug lineinfo generate-line-info dont-merge-basicblocks no-bb-merge return-at-end ret-end "
    "disable-optimizer-constants disable-optimizer-consts preserve-relocs sp-bounds-check sp-bounds-chk "
    "suppress-debug-info override-directive-values w disable-warnings legacy-bar-warp-wide-behavior "
    "optimize-float-atomics opt-fp-atomics extensible-whole-program ewp make-errors-visible-at-exit"
)
_SAFE_OPTION = (
    rf"(?<!\S)(?:--?(?:{_WITH_VALUE.replace(' ', '|')})[= ] *\w[\w,]*|-O[0-4]"
    rf"|--?(?:{_WITHOUT_VALUE.replace(' ', '|')}))(?!\S)"
)
#: A refusal that names a line or a version is about the code, and so would be the same next time.
_ABOUT_THE_CODE = re.compile(r"line \d+;|\.version")


class Assembly(NamedTuple):
    """`cubin` is empty if ptxas refused the code."""

    cubin: bytes
    log: str


def assemble(
    toolkit: Toolkit, ptx: bytes, target: Target, options: Sequence[str], runner: Runner, cache: Cache
) -> Assembly:
    """Refusals are cached too: it takes several to find the lowest ISA version and the oldest ptxas."""
    if files_named_in(options):  # A file of options may name further files.
        return run_ptxas(toolkit, ptx, target, options, runner)
    key = make_key("ptxas", own_code(), toolkit.identity, str(target.as_cubin), tuple(options), ptx)
    if (stored := cache.get(key)) is not None:
        log, _, cubin = stored.partition(b"\0")
        return Assembly(cubin, log.decode())
    result = run_ptxas(toolkit, ptx, target, options, runner)
    if result.cubin or _ABOUT_THE_CODE.search(result.log):
        cache.put(key, result.log.replace("\0", "").encode() + b"\0" + result.cubin)
    return result


def run_ptxas(toolkit: Toolkit, ptx: bytes, target: Target, options: Sequence[str], runner: Runner) -> Assembly:
    """Fixed names in a folder of its own: a debug cubin records the name of its input."""
    with runner.scratch() as folder:
        write_file(f"{folder}/{INPUT_NAME}", ptx)
        command = [toolkit.ptxas, "-arch", str(target.as_cubin), *options, INPUT_NAME, "-o", "output.cubin"]
        finished = runner.run(command, cwd=folder)
        log = finished.output.decode("utf-8", "replace") + finished.log
        if not finished.ok and "Internal error: writing file" not in log:
            return Assembly(b"", log)
        cubin = read_file(f"{folder}/output.cubin")
        try:
            StoredImage.from_bytes(cubin)
        except FormatError:  # On a full disk, ptxas leaves half a cubin, and 11.8 reports success.
            raise no_room("ptxas", "its output was cut short") from None
        return Assembly(cubin, log)


def stored_options(text: str) -> list[str]:
    """The arguments for ptxas among the options that an entry has stored with its PTX."""
    return [word for option in re.findall(_SAFE_OPTION, text, re.ASCII) for word in option.split()]
