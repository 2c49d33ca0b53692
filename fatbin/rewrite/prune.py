"""Dropping the images that some GPUs would never use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fatbin.audit.coverage import might_run
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.locate import Binary
from fatbin.rewrite.readback import Change
from fatbin.rewrite.rebuild import Entries, rebuilt
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.ranking import RELOCATABLE, best, rank


class _AsLinked:
    """An image as nvlink sees it, for which a relocatable cubin is just what is wanted."""

    relocatable = False

    def __init__(self, image: StoredImage) -> None:
        self.image = image

    def __getattr__(self, name: str) -> Any:
        return getattr(self.image, name)


class Pruning:
    def __init__(self, gpus: Sequence[Gpu], keep_ptx: bool) -> None:
        self._gpus, self._keep_ptx = gpus, keep_ptx

    def prepare(self, binary: Binary) -> None:
        pass

    def plan(self, binary: Binary, growable: Collection[Container], left: list[str]) -> dict[Container, Entries]:
        kept = {
            found: self._keep(found)
            for found in binary.containers
            if len(found.images) > 1 and found.format == "fatbin"
        }
        return {found: rebuilt(found, images) for found, images in kept.items() if len(images) < len(found.images)}

    def satisfied(self, changes: Sequence[Change]) -> bool:
        # A solid group needs our loader, and relocatable code a linker, but they are there for the GPU.
        served = {
            result.gpu
            for _, result in changes
            if result.verdict != "fails" or "solid group" in result.reason or RELOCATABLE in result.reason
        }
        return not changes or served == set(self._gpus)

    def _keep(self, container: Container) -> set[StoredImage]:
        kept = {image for gpu in self._gpus for image in _used(container, gpu)}
        if self._keep_ptx and (future := best(rank(container.images, FUTURE))):
            kept.add(future.image)
        if kept:
            return kept
        # The host code may still register it, and `check` should still see which kernels the GPUs lack.
        by_size = sorted(container.images, key=lambda image: image.stored_size)
        return {next((image for image in by_size if image.kernel_names), by_size[0])}


def _used(container: Container, gpu: Gpu) -> Iterator[StoredImage]:
    for loader in ("driver", "dispatch"):
        if chosen := best(rank(container.images, gpu, loader)):
            yield chosen.image
    if linked := best(rank(map(_AsLinked, container.images), gpu)):  # A program may link it as it runs.
        yield linked.image.image
    yield from (image for image in container.images if might_run(image, gpu))
