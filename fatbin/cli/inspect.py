"""`fatbin inspect`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import click

from fatbin.audit.summary import Share, Summary
from fatbin.cli import output
from fatbin.cli.flags import json_option
from fatbin.errors import FormatError
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import Image
from fatbin.formats.device.kernel_info import KernelInfo
from fatbin.formats.scan import scan
from fatbin.support.files import map_file

if TYPE_CHECKING:
    from fatbin.formats.recording import Launch

_LISTED_BINARIES = 6
_BAR_WIDTH = 12


@click.command("inspect", short_help="Show the device code in any binary.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path())
@click.option("--kernels", is_flag=True, help="Also list each kernel, with its parameters and resources.")
@click.option(
    "--name", "patterns", multiple=True, metavar="GLOB", help="List only the kernels whose name contains this."
)
@json_option
def command(paths: tuple[str, ...], kernels: bool, patterns: tuple[str, ...], as_json: bool) -> None:
    """Show the device code in bundles, cubins, PTX, objects, libraries, programs, DLLs, wheels and folders.

    \b
    Example:
      fatbin inspect libcurand.so.10
      fatbin inspect torch-*.whl --kernels --name softmax
    """
    globs = [f"*{pattern}*" for pattern in patterns] or ["*"] * kernels
    errors: list[str] = []
    if as_json:
        recorded: list[object] = []
        containers = (item for path in paths for item in _as_json(path, globs, errors, recorded))
        output.stream_json("containers", containers, lambda: {"recordings": recorded, "errors": errors})
    else:
        for index, path in enumerate(paths):
            if index:
                output.say()
            _show(path, globs, errors)
    for error in errors:
        output.note(output.one_line(error), "error")
    if errors:
        raise SystemExit(2)


def _containers(path: str, errors: list[str]) -> Iterator[Container]:
    for binary in scan(path):
        errors += binary.errors
        yield from binary.containers


def _launch(container: Container) -> Launch | None:
    if container.format != "recording" or not os.path.isfile(container.path):
        return None
    from fatbin.formats.recording import Recording

    return Recording(memoryview(map_file(container.path))).launch


def _matching(image: Image, globs: list[str]) -> list[tuple[str, KernelInfo]]:
    from fatbin.formats.device.demangle import demangle

    named = ((demangle(kernel.name), kernel) for kernel in image.kernels)
    return [
        (name, k) for name, k in named if any(fnmatchcase(name, glob) or fnmatchcase(k.name, glob) for glob in globs)
    ]


def _as_json(path: str, globs: list[str], errors: list[str], recorded: list[object]) -> Iterator[dict[str, object]]:
    found, known = False, len(errors)
    for container in _containers(path, errors):
        found = True
        if launch := _launch(container):
            from fatbin.cli import recordings

            recorded.append(recordings.as_json(container.path, launch))
        try:
            images = [_image_json(image, globs) for image in container.images]
        except FormatError as error:
            errors.append(f"{container.path}: at byte {container.offset:,}, {error}")
            continue
        place = {"path": container.path, "offset": container.offset, "format": container.format}
        yield {**place, "section": container.section or None, "images": images}
    if not found and len(errors) == known:
        output.note(f"{path}: no device code")


def _image_json(image: Image, globs: list[str]) -> dict[str, object]:
    item: dict[str, object] = {"kind": image.kind, "target": str(image.target) if image.target else None}
    if image.ptx_isa:
        item["ptx_isa"] = str(image.ptx_isa)
    if image.toolkit:
        item["toolkit"] = str(image.toolkit)
    item |= {"size": image.size, "stored_size": image.stored_size, "compression": image.compression}
    item["grouped"] = image.grouped
    if image._record:
        item |= {"sha256": image._record.sha256.hex(), "tools": dict(image._record.tools)}
    if globs:
        item["kernels"] = [
            {**kernel._asdict(), "demangled": name, "params": [param._asdict() for param in kernel.params]}
            for name, kernel in _matching(image, globs)
        ]
    return item


def _show(path: str, globs: list[str], errors: list[str]) -> None:
    summary, stored, containers, known = Summary(), dict[str, int](), 0, len(errors)
    for container in _containers(path, errors):
        containers += 1
        if launch := _launch(container):
            from fatbin.cli import recordings

            recordings.show(container.path, launch)
        stored[container.path] = stored.get(container.path, 0) + container.size
        try:
            summary.add(container.images)
            if globs:
                _show_kernels(container, globs)
        except FormatError as error:
            errors.append(f"{container.path}: at byte {container.offset:,}, {error}")
    shares = summary.shares
    if not shares:
        if len(errors) == known:
            output.say(f"{path}: no device code")
        return
    total = sum(share.stored for share in shares)
    where = f" in {output.count(len(stored), 'file')}" if list(stored) != [path] else ""
    images = output.count(sum(share.images for share in shares), "image")
    output.say(f"{path}: {images}, {output.count(containers, 'container')}{where}, {output.size(total)}", bold=True)
    headings = ["target", ">images", ">stored", ">unpacked", "share", "version", "codec", ">oldest driver"]
    output.table(headings, [_row(share, total, max(share.stored for share in shares)) for share in shares], indent=2)
    if where:
        largest = sorted(stored.items(), key=lambda item: -item[1])
        rows = [[output.size(size), name.removeprefix(path).lstrip("!/")] for name, size in largest[:_LISTED_BINARIES]]
        rest = largest[_LISTED_BINARIES:]
        rows += [[output.size(sum(size for _, size in rest)), f"{len(rest)} more"]] * bool(rest)
        output.say()
        output.table([">stored", "file"], rows, indent=2)


def _row(share: Share, total: int, largest: int) -> list[str | output.Cell]:
    known = share.kind in ("cubin", "ptx")
    name = str(share.target) if known else f"{share.kind} {share.target or ''}".strip()
    versions = " to ".join(map(str, sorted({min(share.versions), max(share.versions)}))) if share.versions else ""
    bar = "█" * max(1, round(_BAR_WIDTH * share.stored / max(largest, 1)))
    return [
        name,
        f"{share.images:,}",
        output.size(share.stored),
        output.size(share.unpacked),
        output.Cell(f"{share.stored / max(total, 1):4.0%} {bar}", {"cubin": "green", "ptx": "cyan"}.get(share.kind)),
        f"{'ISA' if share.kind == 'ptx' else 'CUDA'} {versions}" if versions else "" if known else "not decoded",
        ", ".join(sorted(share.codecs)),
        share.driver.version if share.driver and "solid" not in share.codecs else "our loader" if known else "",
    ]


def _show_kernels(container: Container, globs: list[str]) -> None:
    """Each kernel once, with a row for each cubin. PTX has no figures yet."""
    rows: dict[str, list[tuple[Image, KernelInfo]]] = {}
    for image in container.images:
        for name, kernel in _matching(image, globs):
            rows.setdefault(name, []).append((image, kernel))
    if not rows:
        return
    lines = [f"{output.one_line(container.path)}, at byte {container.offset:,}"]
    lines.append(f"    {'target':<12}{'registers':>10}{'shared':>9}{'local':>9}{'constant':>10}{'code':>10}")
    for name, found in rows.items():
        first = max((kernel for _, kernel in found), key=lambda kernel: all(p.type != "unknown" for p in kernel.params))
        signature = name if name.endswith(")") else f"{name}({', '.join(map(str, first.params))})"
        lines.append(f"  {output.one_line(signature)}" + (f"  [OpenMP, {first.mode}]" if first.mode else ""))
        for image, k in found:
            figures = (
                f"{k.registers:>10}{k.shared:>9}{k.local if k.local is not None else '?':>9}"
                if image.kind == "cubin"
                else ""
            )
            lines.append(
                f"    {image.target!s:<12}{figures}{k.constant:>10}{k.code_size:>10}"
                if figures
                else f"    {image.target}"
            )
    output.say("\n".join(lines) + "\n")
