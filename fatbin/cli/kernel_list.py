"""What `fatbin inspect --kernels` adds: each kernel, with its parameters and resources."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from fatbin.cli import output
from fatbin.formats.binary import ContainerInfo
from fatbin.formats.bundle import Image
from fatbin.formats.device.demangle import demangle, signature_of
from fatbin.formats.device.kernel_info import KernelInfo

_COLUMNS = "    {:<12}{:>10}{:>9}{:>9}{:>10}{:>10}"


def as_json(image: Image, globs: Sequence[str]) -> list[dict[str, object]]:
    return [
        {**kernel._asdict(), "demangled": demangle(kernel.name), "params": [param._asdict() for param in kernel.params]}
        for kernel in _matching(image, globs)
    ]


def show(container: ContainerInfo, globs: Sequence[str]) -> None:
    """Each kernel once, with a row for each image that has it."""
    by_name: dict[str, list[tuple[Image, KernelInfo]]] = {}
    for image in container.images:
        for kernel in _matching(image, globs):
            by_name.setdefault(demangle(kernel.name), []).append((image, kernel))
    if not by_name:
        return
    lines = [
        f"{output.one_line(container.path)}, at byte {container.offset:,}",
        _COLUMNS.format("target", "registers", "shared", "local", "constant", "code"),
    ]
    for versions in by_name.values():
        lines.append(_heading([kernel for _, kernel in versions]))
        lines += [_row(image, kernel) for image, kernel in versions]
    output.say("\n".join(lines) + "\n")


def _matching(image: Image, globs: Sequence[str]) -> list[KernelInfo]:
    def matches(name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in globs)

    return [kernel for kernel in image.kernels if matches(kernel.name) or matches(demangle(kernel.name))]


def _heading(versions: Sequence[KernelInfo]) -> str:
    """From a version that knows its parameters' types, if there is one."""
    typed = (kernel for kernel in versions if all(param.type != "unknown" for param in kernel.params))
    kernel = next(typed, versions[0])
    heading = f"  {output.one_line(signature_of(kernel.name, kernel.params))}"
    return f"{heading}  [OpenMP, {kernel.mode}]" if kernel.mode else heading


def _row(image: Image, kernel: KernelInfo) -> str:
    if image.kind != "cubin":  # PTX has no figures until it is assembled.
        return f"    {image.target}"
    local = "?" if kernel.local is None else kernel.local
    return _COLUMNS.format(str(image.target), kernel.registers, kernel.shared, local, kernel.constant, kernel.code_size)
