"""The virtual driver's JIT compiler and linker: the real ptxas."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cache

from fatbin.errors import FatbinError
from fatbin.formats import elf
from fatbin.formats.buffers import pad
from fatbin.formats.device import ptx
from fatbin.formats.device.cubin import Cubin
from fatbin.support.cache import Cache
from fatbin.targets.target import Target
from fatbin.toolchain.process import Runner
from fatbin.toolchain.ptxas import assemble
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.tools import Toolkit
from fatbin.vgpu.driver.gate import INVALID_PTX, PTX_SECTION, Machine, RefusedError

JIT_COMPILER_NOT_FOUND = 221


@cache
def toolchain() -> Toolchain:
    return Toolchain(Runner())


def _assembler(text: bytes, machine: Machine) -> tuple[Toolkit, Target]:
    isa, written_for = ptx.read_header(text)
    target = Target(False, machine.sm, written_for.suffix)
    try:
        found = [kit for kit in toolchain().at_hand() if kit.builds(target) and kit.ptx_isa >= isa]
        found = found or toolchain().assemblers(target, isa)
    except FatbinError as error:
        raise RefusedError(JIT_COMPILER_NOT_FOUND, str(error)) from None
    if not found:
        raise RefusedError(JIT_COMPILER_NOT_FOUND, f"no ptxas that fatbin knows takes PTX ISA {isa} for {target}")
    return found[0], target


def compile_ptx(text: bytes, machine: Machine, options: Sequence[str] = ()) -> bytes:
    """A cubin for the device that carries `text` with it. Like the real driver, this keeps a cache."""
    toolkit, target = _assembler(text, machine)
    store = Cache("vgpu")
    if os.environ.get("CUDA_CACHE_DISABLE") == "1":
        store.folder = os.devnull
    result = assemble(toolkit, text, target, options, toolchain().runner, store)
    store.trim()
    if not result.cubin:
        raise RefusedError(INVALID_PTX, result.log)
    return with_ptx(result.cubin, text)


def with_ptx(data: bytes, text: bytes) -> bytes:
    """Add a nameless section, and a new section table after it."""
    cubin = Cubin(data)
    body, payload = pad(data), pad(text)
    sections = [*cubin.sections, elf.Section(0, PTX_SECTION, 0, 0, len(body), len(payload), 0, 0, 1, 0)]
    header = cubin.header._replace(shoff=len(body) + len(payload), shnum=len(sections))
    table = b"".join(elf.SECTION.pack(*section) for section in sections)
    return elf.HEADER.pack(*header) + body[elf.HEADER.size :] + payload + table
