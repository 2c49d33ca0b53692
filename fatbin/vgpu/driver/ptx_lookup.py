"""Finding the PTX that runs in a cubin's place: we do not execute machine code."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from functools import cache

from fatbin.formats.device.container import Container
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.targets.target import Target
from fatbin.vgpu.driver.gate import Admitted, Machine, carried_ptx


def find_ptx(cubin: Admitted, machine: Machine) -> bytes | None:
    """Return the cubin's own PTX, or else the PTX of a container that holds it, or else a PTX file with its kernels.

    The container is the one that it came in, or one that the launcher's --bundle names, as the PTX file must be.
    """
    if carried := carried_ptx(Cubin(cubin.data)):
        return carried
    if found := _nearest_ptx(cubin.neighbours, cubin.image, machine):
        return found
    for container in _named_containers():
        if _holds(container, cubin) and (found := _nearest_ptx(container.images, cubin.image, machine)):
            return found
    bare = [container.images[0] for container in _named_containers() if container.format == "bare"]
    with_its_kernels = [image for image in bare if image.kernel_names >= cubin.image.kernel_names]
    return _nearest_ptx(with_its_kernels, cubin.image, machine)


@cache
def _named_containers() -> list[Container]:
    paths = json.loads(os.environ.get("FATBIN_VGPU_BUNDLES") or "[]")
    if not paths:
        return []
    from fatbin.formats.scan import scan

    return [container for path in paths for file in scan(path) for container in file.containers]


def _holds(container: Container, cubin: Admitted) -> bool:
    return any(image.target == cubin.image.target and image.read() == cubin.data for image in container.images)


def _nearest_ptx(images: Iterable[StoredImage], cubin: StoredImage, machine: Machine) -> bytes | None:
    """The PTX of the nearest target that is not above the cubin's. Among equals, one with its suffix comes first."""
    wanted = cubin.target
    assert wanted
    by_target: dict[Target, StoredImage] = {}
    for image in images:
        if image.kind == "ptx" and image.target and image.target.number <= wanted.number:
            by_target.setdefault(image.target, image)
    usable = list(filter(machine.runs, by_target))
    if not usable:
        return None
    nearest = max(usable, key=lambda target: (target.number, target.suffix == wanted.suffix))
    return by_target[nearest].read()
