"""Finding the PTX that runs in a cubin's place: we do not execute machine code."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from fatbin.errors import FatbinError
from fatbin.formats.device import ptx
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.elf import EM_CUDA, machine_of
from fatbin.targets.target import Target
from fatbin.vgpu.driver.gate import Admitted, Machine, carried_ptx
from fatbin.vgpu.interposer.notes import inputs_of


def find_ptx(cubin: Admitted, machine: Machine, objects: Sequence[bytes] = ()) -> bytes | None:
    """Return the first of these that there is:

    1. The PTX that the virtual JIT made the cubin from, or that follows the cubin.
    2. The PTX of the container that it came in, or of the `objects` that a device link made it from.
    3. The PTX of a file that the launcher's --bundle names.
    4. The PTX that the interposer saw a compiler make it from.
    """
    target = cubin.image.target
    assert target
    return (
        carried_ptx(Cubin(cubin.data))
        or (cubin.trailer.read() if cubin.trailer else None)
        or _ptx_beside(cubin.image, cubin.neighbours, machine)
        or _ptx_of_inputs(objects, target, machine)
        or _named_ptx(cubin, target, machine)
        or _ptx_of_inputs(_noted_inputs(cubin.data), target, machine)
    )


def link_ptx(texts: Sequence[bytes]) -> bytes:
    """Raises `FatbinError` if they do not link."""
    if len(texts) == 1:
        return texts[0]
    from fatbin.vgpu.ptx.link import link

    return link(texts)


def _noted_inputs(cubin: bytes) -> list[bytes]:
    folder = os.environ.get("FATBIN_VGPU_NOTES")
    return inputs_of(cubin, Path(folder)) if folder else []


def _ptx_of_inputs(inputs: Sequence[bytes], target: Target, machine: Machine) -> bytes | None:
    """Link the PTX of every input. If one has none, the rest could run without its variables' values, so give up."""
    try:
        texts = []
        for data in inputs:
            text = _ptx_of_input(data, target, machine)
            if not text:
                return None
            texts.append(text)
        return link_ptx(texts) if texts else None
    except FatbinError:
        return None


def _ptx_of_input(data: bytes, target: Target, machine: Machine) -> bytes | None:
    if is_container(data):
        return _nearest_ptx(read_container(data).images, target, machine)
    if machine_of(data) == EM_CUDA:
        return find_ptx(Admitted(StoredImage.from_bytes(data), data), machine)
    return data.rstrip(b"\0") if ptx.is_ptx(data) else None


def _named_ptx(cubin: Admitted, target: Target, machine: Machine) -> bytes | None:
    """Return the PTX of a container that holds the cubin, or else of a PTX file with its kernels."""
    for container in _named_containers():
        for image in container.images:
            is_the_cubin = image.target == target and image.read() == cubin.data
            if is_the_cubin and (found := _ptx_beside(image, container.images, machine)):
                return found
    bare = [container.images[0] for container in _named_containers() if container.format == "bare"]
    with_its_kernels = [image for image in bare if image.kernel_names >= cubin.image.kernel_names]
    return _nearest_ptx(with_its_kernels, target, machine)


@cache
def _named_containers() -> list[Container]:
    paths = json.loads(os.environ.get("FATBIN_VGPU_BUNDLES") or "[]")
    if not paths:
        return []
    from fatbin.formats.scan import scan

    return [container for path in paths for file in scan(path) for container in file.containers]


def _ptx_beside(cubin: StoredImage, images: Sequence[StoredImage], machine: Machine) -> bytes | None:
    """Among the images of its container. PTX for a newer GPU serves only a cubin that was lowered from it."""
    assert cubin.target
    if cubin.lowered_from:
        return next((image.read() for image in images if image.target == cubin.lowered_from), None)
    return _nearest_ptx(images, cubin.target, machine)


def _nearest_ptx(images: Iterable[StoredImage], wanted: Target, machine: Machine) -> bytes | None:
    """The PTX of the nearest target that is not above the cubin's. Among equals, one with its suffix comes first."""
    by_target: dict[Target, StoredImage] = {}
    for image in images:
        if image.kind == "ptx" and image.target and image.target.number <= wanted.number:
            by_target.setdefault(image.target, image)
    usable = list(filter(machine.runs, by_target))
    if not usable:
        return None
    nearest = max(usable, key=lambda target: (target.number, target.suffix == wanted.suffix))
    return by_target[nearest].read()
