"""`fatbin inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from fatbin.api import inspect_each
from fatbin.audit.summary import Summary
from fatbin.cli import output, totals
from fatbin.cli.flags import html_option, json_option
from fatbin.errors import FormatError
from fatbin.formats.binary import ContainerInfo
from fatbin.formats.bundle import Image
from fatbin.support.files import is_pipe


@click.command("inspect", short_help="Show the device code in any binary.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...", type=click.Path())
@click.option("--kernels", is_flag=True, help="Also list each kernel, with its parameters and resources.")
@click.option(
    "--name", "patterns", multiple=True, metavar="GLOB", help="List only the kernels whose name contains this."
)
@click.option(
    "--sizes",
    is_flag=True,
    help="Show instead where the bytes go: by target, binary and kernel family, with what dropping a target saves.",
)
@json_option
@html_option
def command(
    paths: tuple[str, ...], kernels: bool, patterns: tuple[str, ...], sizes: bool, as_json: bool, html: str | None
) -> None:
    """Show the device code in bundles, cubins, PTX, objects, libraries, programs, DLLs, wheels and folders.

    \b
    Example:
      fatbin inspect libcurand.so.10
      fatbin inspect torch-*.whl --kernels --name softmax
      fatbin inspect dist/*.whl --sizes --html sizes.html
    """
    globs = [f"*{pattern}*" for pattern in patterns]
    if kernels and not globs:
        globs = ["*"]
    if sizes and globs:
        raise click.UsageError("Choose one of --sizes, and --kernels or --name.")
    if html:
        from fatbin.cli import html_report

        html_report.check_output(html, paths)
        if pipe := next(filter(is_pipe, paths), None):
            raise click.UsageError(f"{pipe} is a pipe, and --html reads its input a second time; give a file.")
    if sizes:
        from fatbin.cli import size_tables

        errors = size_tables.show(paths, as_json)
    else:
        inspection = _Inspection(globs)
        (inspection.show_json if as_json else inspection.show)(paths)
        errors = inspection.errors
    for error in errors:
        output.note(output.one_line(error), "error")
    if html:
        html_report.write_inspection(html, paths)
    if errors:
        raise SystemExit(2)


class _Inspection:
    """Prints each container as it is read, and gathers what could not be read. With no `globs`, no kernel is listed."""

    def __init__(self, globs: Sequence[str]) -> None:
        self._globs = globs
        self._recordings: list[object] = []
        self.errors: list[str] = []

    def show(self, paths: Sequence[str]) -> None:
        for index, path in enumerate(paths):
            if index:
                output.say()
            self._show_path(path)

    def show_json(self, paths: Sequence[str]) -> None:
        containers = (item for path in paths for item in self._path_as_json(path))
        output.stream_json("containers", containers, lambda: {"recordings": self._recordings, "errors": self.errors})

    def _show_path(self, path: str) -> None:
        errors_before = len(self.errors)
        summary = Summary()
        size_by_file: Counter[str] = Counter()
        container_count = 0
        for container in self._containers(path):
            container_count += 1
            size_by_file[container.path] += container.size
            if container.format == "recording":
                from fatbin.cli import recordings

                recordings.show(container.path)
            with self._noting_damage(container):
                summary.add(container.images)
                if self._globs:
                    from fatbin.cli import kernel_list

                    kernel_list.show(container, self._globs)
        if summary.totals:
            totals.show(path, summary.totals, container_count, size_by_file)
        elif len(self.errors) == errors_before:
            output.say(f"{path}: no device code")

    def _path_as_json(self, path: str) -> Iterator[dict[str, object]]:
        errors_before = len(self.errors)
        found_any = False
        for container in self._containers(path):
            found_any = True
            if container.format == "recording":
                from fatbin.cli import recordings

                if recording := recordings.as_json(container.path):
                    self._recordings.append(recording)
            with self._noting_damage(container):
                yield _container_as_json(container, self._globs)
        if not found_any and len(self.errors) == errors_before:
            output.note(f"{path}: no device code")

    def _containers(self, path: str) -> Iterator[ContainerInfo]:
        for binary in inspect_each(path):
            self.errors += binary.errors
            yield from binary.containers

    @contextmanager
    def _noting_damage(self, container: ContainerInfo) -> Iterator[None]:
        try:
            yield
        except FormatError as error:
            self.errors.append(f"{container.path}: at byte {container.offset:,}, {error}")


def _container_as_json(container: ContainerInfo, globs: Sequence[str]) -> dict[str, object]:
    return {
        "path": container.path,
        "offset": container.offset,
        "format": container.format,
        "section": container.section or None,
        "images": [_image_as_json(image, globs) for image in container.images],
    }


def _image_as_json(image: Image, globs: Sequence[str]) -> dict[str, object]:
    item: dict[str, object] = {"kind": image.kind, "target": str(image.target) if image.target else None}
    if image.ptx_isa:
        item["ptx_isa"] = str(image.ptx_isa)
    if image.toolkit:
        item["toolkit"] = str(image.toolkit)
    item.update(size=image.size, stored_size=image.stored_size, compression=image.compression, grouped=image.grouped)
    if image.sha256:
        item.update(sha256=image.sha256, tools=image.tools)
    if globs:
        from fatbin.cli import kernel_list

        item["kernels"] = kernel_list.as_json(image, globs)
    return item
