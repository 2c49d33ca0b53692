"""PTX to a cubin, by the driver's compiler."""

from __future__ import annotations

import ctypes
import re
from typing import NamedTuple

from dispatch.driver.calls import JitOptions
from dispatch.driver.session import Session

_INPUT_PTX = 1
_OPTION_MAX_REGISTERS = 0
_OPTION_ERROR_LOG = 5
_OPTION_ERROR_LOG_SIZE = 6
_OPTION_DEBUG = 11
_OPTION_LINE_INFO = 13


class Compiled(NamedTuple):
    status: int
    cubin: bytes = b""
    log: str = ""


def compile_with_driver(driver: Session, ptx: bytes, ptxas_options: str) -> Compiled:
    """For the current context. The linker calls are used because they give back a cubin that can be kept."""
    log = bytearray(16384)
    options: JitOptions = {_OPTION_ERROR_LOG: log, _OPTION_ERROR_LOG_SIZE: len(log), **_translate(ptxas_options)}
    status, state = driver.binding.link_create(options)
    if status:
        return Compiled(int(status))
    try:
        (status,) = driver.function("cuLinkAddData")(
            state, _INPUT_PTX, ptx + b"\0", len(ptx) + 1, b"ptx", 0, None, None
        )
        if not status:
            status, address, size = driver.function("cuLinkComplete")(state)
        if status:
            return Compiled(int(status), log=log.partition(b"\0")[0].decode("utf-8", "replace").strip())
        return Compiled(0, ctypes.string_at(int(address), size))
    finally:
        driver.function("cuLinkDestroy")(state)


def _translate(ptxas_options: str) -> dict[int, int]:
    """Those of the entry's ptxas options that the driver's interface has a word for."""
    words = ptxas_options.split()
    options = {}
    if registers := re.search(r"-maxrregcount[= ]+([0-9]{1,3})", ptxas_options):
        options[_OPTION_MAX_REGISTERS] = int(registers[1])
    if {"-g", "--device-debug"} & {*words}:
        options[_OPTION_DEBUG] = 1
    if {"-lineinfo", "--generate-line-info"} & {*words}:
        options[_OPTION_LINE_INFO] = 1
    return options
