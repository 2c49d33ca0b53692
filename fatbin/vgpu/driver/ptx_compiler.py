"""The virtual driver's JIT compiler and linker: the real ptxas."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import cache

from fatbin.errors import FatbinError
from fatbin.formats import elf
from fatbin.formats.buffers import pad
from fatbin.formats.device import ptx
from fatbin.formats.device.cubin import Cubin
from fatbin.support.cache import Cache
from fatbin.targets.status import Status
from fatbin.targets.target import Target, Version
from fatbin.toolchain.process import Runner
from fatbin.toolchain.ptxas import assemble
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.toolkit import Toolkit
from fatbin.vgpu.driver.gate import PTX_SECTION, Machine, RefusedError

#: What a CUjit_target adds to its number, for each suffix.
_SUFFIX_BASES = {"a": 0x10000, "f": 0x20000}
_REGISTER_BOUND = re.compile(rb"\.(?:maxntid|reqntid|maxnreg)\b")


def compile_ptx(text: bytes, machine: Machine, options: Sequence[str] = ()) -> bytes:
    """Return a cubin for the device, which carries `text` with it."""
    return with_ptx(_assemble(text, machine, options), text)


def check_linkable(text: bytes, machine: Machine, jit_target: int, options: Sequence[str]) -> None:
    """Refuse the PTX that the module loader takes and the linker does not. `jit_target` is 0 if none was given."""
    target = ptx.read_header(text).target
    suffixes = {"a": "a", "f": "fa"}.get(target.suffix)
    if suffixes and jit_target not in (_SUFFIX_BASES[suffix] + machine.sm for suffix in suffixes):
        raise RefusedError(
            Status.INVALID_PTX,
            f"PTX with .target '{target.as_cubin}' cannot be compiled for architecture 'sm_{machine.sm}': "
            "a link has to name such a target with CU_JIT_TARGET",
        )
    # The linker compiles each function on its own, so a callee can take more registers than its kernel may have.
    if b".func" in text and _REGISTER_BOUND.search(text):
        _assemble(text, machine, [*options, "--compile-only"])


def _assemble(text: bytes, machine: Machine, options: Sequence[str]) -> bytes:
    """Like the real driver, this keeps a cache."""
    header = ptx.read_header(text)
    target = Target(False, machine.sm, header.target.suffix)
    toolkit = _find_assembler(target, header.isa)
    store = Cache("vgpu", enabled=os.environ.get("CUDA_CACHE_DISABLE") != "1")
    result = assemble(toolkit, text, target, options, _toolchain().runner, store)
    store.trim()
    if not result.cubin:
        raise RefusedError(Status.INVALID_PTX, result.log)
    return result.cubin


def with_ptx(data: bytes, text: bytes) -> bytes:
    """The cubin `data`, with `text` in a nameless section at its end, and a new section table after that."""
    cubin = Cubin(data)
    body = pad(data)
    payload = pad(text)
    sections = [*cubin.sections, elf.Section(0, PTX_SECTION, 0, 0, len(body), len(payload), 0, 0, 1, 0)]
    header = cubin.header._replace(shoff=len(body) + len(payload), shnum=len(sections))
    table = b"".join(elf.SECTION.pack(*section) for section in sections)
    return elf.HEADER.pack(*header) + body[elf.HEADER.size :] + payload + table


@cache
def _toolchain() -> Toolchain:
    return Toolchain(Runner())


def _find_assembler(target: Target, isa: Version) -> Toolkit:
    """Any that is at hand will do. Only if there is none is one fetched."""
    try:
        available = [
            toolkit for toolkit in _toolchain().available() if toolkit.builds(target) and toolkit.ptx_isa >= isa
        ]
        found = available or _toolchain().assemblers(target, isa)
    except FatbinError as error:
        raise RefusedError(Status.JIT_COMPILER_NOT_FOUND, str(error)) from None
    if not found:
        raise RefusedError(
            Status.JIT_COMPILER_NOT_FOUND, f"no ptxas that fatbin knows takes PTX ISA {isa} for {target}"
        )
    return found[0]
