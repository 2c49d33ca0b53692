"""The public functions that take a user's spellings of targets and GPUs, which may mean this machine's."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from fatbin.files import StrPath

if TYPE_CHECKING:
    from fatbin.formats.bundle import Bundle
    from fatbin.targets.gpu import Gpu


def local_gpus() -> list[Gpu]:
    """This machine's GPUs; none if it has no working driver."""
    from dispatch.device import devices
    from dispatch.errors import NoDeviceError

    try:
        return [device.gpu for device in devices()]
    except NoDeviceError:
        return []


def _strings(items: StrPath | Iterable[StrPath]) -> tuple[str, ...]:
    return (os.fspath(items),) if isinstance(items, str | os.PathLike) else tuple(os.fspath(item) for item in items)


def build(
    sources: StrPath | Iterable[StrPath] = (),
    *,
    arch: str | Iterable[str],
    ptx: str = "auto",
    compress: str = "lz4",
    manifest: bool = True,
    cuda: str | None = None,
    offline: bool = False,
    include_dirs: StrPath | Iterable[StrPath] = (),
    defines: Mapping[str, object] | Sequence[str] = (),
    optimize: int | None = None,
    debug: bool = False,
    lineinfo: bool = False,
    fast_math: bool = False,
    max_registers: int | None = None,
    std: str | None = None,
    clang_flags: Sequence[str] = (),
    ptxas_flags: Sequence[str] = (),
    jobs: int | None = None,
    clang: StrPath | None = None,
    cuda_paths: StrPath | Iterable[StrPath] = (),
) -> Bundle:
    """Compile `sources` into one module for every target in `arch`, as `fatbin build` does.

    Each argument means what the flag of that name does: `defines` is -D, `optimize` is -O, `debug` is -g and
    `max_registers` is --maxrregcount. Warnings go to the "fatbin" logger. Raises `CompileError` with the
    compiler's messages, or `ToolchainError` if a tool cannot be had.
    """
    from fatbin.builder import pipeline
    from fatbin.builder.options import Options
    from fatbin.log import log
    from fatbin.targets.arch_list import parse_arch

    if isinstance(defines, Mapping):
        defines = [name if value is None else f"{name}={value}" for name, value in defines.items()]
    options = Options(
        ptx=ptx,
        compress=compress,
        manifest=manifest,
        cuda=str(cuda) if cuda else None,
        offline=offline,
        clang=os.fspath(clang) if clang else None,
        cuda_paths=_strings(cuda_paths),
        include_dirs=_strings(include_dirs),
        defines=_strings(defines),
        optimize=optimize,
        debug=debug,
        lineinfo=lineinfo,
        fast_math=fast_math,
        max_registers=max_registers,
        std=std,
        clang_flags=_strings(clang_flags),
        ptxas_flags=_strings(ptxas_flags),
        jobs=jobs,
    )
    result = pipeline.build(_strings(sources), parse_arch(arch, local_gpus), options)
    for message in (*result.diagnostics, *result.notes):
        log.warning("%s", message)
    return result.bundle
