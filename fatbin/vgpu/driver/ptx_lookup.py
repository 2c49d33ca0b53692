"""Finding the PTX that runs in a cubin's place: we do not execute machine code."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from functools import cache

from fatbin.formats.device.container import Container
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.vgpu.driver.gate import Admitted, Machine, carried_ptx


@cache
def _named_containers() -> list[Container]:
    """Those of the launcher's --bundle."""
    paths = json.loads(os.environ.get("FATBIN_VGPU_BUNDLES") or "[]")
    if not paths:
        return []
    from fatbin.formats.scan import scan

    return [container for path in paths for binary in scan(path) for container in binary.containers]


def find_ptx(cubin: Admitted, machine: Machine) -> bytes | None:
    """That which it carries; else that of a container which holds it; else a bare PTX file with its kernels."""
    if carried := carried_ptx(Cubin(cubin.data)):
        return carried
    if found := _nearest(cubin.neighbours, cubin.image, machine):
        return found
    for container in _named_containers():
        alike = (image for image in container.images if image.target == cubin.image.target)
        if any(image.read() == cubin.data for image in alike) and (
            found := _nearest(container.images, cubin.image, machine)
        ):
            return found
    bare = (container.images[0] for container in _named_containers() if container.format == "bare")
    return _nearest((image for image in bare if image.kernel_names >= cubin.image.kernel_names), cubin.image, machine)


def _nearest(images: Iterable[StoredImage], cubin: StoredImage, machine: Machine) -> bytes | None:
    """Of the nearest target that is not above the cubin's."""
    assert cubin.target
    usable = [
        (image.target.number, image.target.suffix == cubin.target.suffix, -place, image)
        for place, image in enumerate(images)
        if image.kind == "ptx"
        and image.target
        and image.target.number <= cubin.target.number
        and machine.runs(image.target)
    ]
    return max(usable)[-1].read() if usable else None
