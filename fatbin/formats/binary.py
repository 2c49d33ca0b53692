"""What `fatbin.inspect` returns. Every member here is public for good; our own code works on `ScannedFile`."""

from __future__ import annotations

from dataclasses import dataclass, field

from fatbin.formats.bundle import Image
from fatbin.formats.device.container import Container
from fatbin.formats.locate import ScannedFile


@dataclass(frozen=True, eq=False)
class ContainerInfo:
    """Images that stand for one another: a loader takes one of them.

    `path` names the file, or `outer.whl!member`; `offset` and `size` say where in that file the container lies.
    """

    images: tuple[Image, ...]
    path: str
    offset: int
    size: int
    #: "fatbin"; "bare" for a lone cubin or PTX file; "loose" for one among a program's data; "llvm-offload";
    #: "clang-bundle"; "recording".
    format: str
    #: The section of the host file that holds it, if any.
    section: str


@dataclass(eq=False)
class Binary:
    """One file's device code. A static library counts as one file; each member of a wheel or folder is its own.

    `errors` says what could not be read, a sentence each.
    """

    path: str
    containers: list[ContainerInfo] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def public_binary(file: ScannedFile) -> Binary:
    containers = [_public_container(container) for container in file.containers]
    return Binary(file.path, containers, [failure.message for failure in file.failures])


def _public_container(container: Container) -> ContainerInfo:
    images = tuple(map(Image, container.images))
    return ContainerInfo(images, container.path, container.offset, container.size, container.format, container.section)
