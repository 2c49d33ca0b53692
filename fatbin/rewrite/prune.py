"""The pass that drops the images that some GPUs would never use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from fatbin.audit.coverage import might_run
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.readback import VerdictPair
from fatbin.rewrite.rebuild import rebuild
from fatbin.rewrite.rewriter import Proposal
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.judgement import Refusal
from fatbin.targets.ranking import LOADERS, best, rank

#: A solid group needs our loader, and relocatable code a linker, but such an image is there for the GPU.
_USABLE_ANOTHER_WAY = {Refusal.SOLID_GROUP, Refusal.RELOCATABLE}


class _AsLinkerInput:
    """An image as nvlink sees it, for which a relocatable cubin is just what is wanted."""

    relocatable = False

    def __init__(self, stored: StoredImage) -> None:
        self.stored = stored

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stored, name)


class PrunePass:
    def __init__(self, gpus: Sequence[Gpu], keep_ptx: bool) -> None:
        self._gpus = gpus
        self._keep_ptx = keep_ptx

    def prepare(self, library: ScannedFile) -> None:
        pass

    def propose(self, file: ScannedFile, growable: Collection[Container]) -> Proposal:
        contents = {}
        for container in file.containers:
            if container.format == "fatbin" and len(container.images) > 1:
                kept = self._images_to_keep(container)
                if len(kept) < len(container.images):
                    contents[container] = rebuild(container, kept)
        return Proposal(contents)

    def satisfied(self, verdicts: Sequence[VerdictPair]) -> bool:
        served = {
            pair.after.gpu for pair in verdicts if pair.after.verdict != "fails" or pair.refusals & _USABLE_ANOTHER_WAY
        }
        return not verdicts or served == set(self._gpus)

    def _images_to_keep(self, container: Container) -> set[StoredImage]:
        kept = {image for gpu in self._gpus for image in _used_by(gpu, container)}
        if self._keep_ptx and (future := best(rank(container.images, FUTURE))):
            kept.add(future.image)
        if kept:
            return kept
        # The host code may still register it, and `check` should still see which kernels the GPUs lack.
        by_size = sorted(container.images, key=lambda image: image.stored_size)
        return {next((image for image in by_size if image.kernel_names), by_size[0])}


def _used_by(gpu: Gpu, container: Container) -> Iterator[StoredImage]:
    for loader in LOADERS:
        if chosen := best(rank(container.images, gpu, loader)):
            yield chosen.image
    if linked := best(rank(map(_AsLinkerInput, container.images), gpu)):  # A program may link it as it runs.
        yield linked.image.stored
    yield from (image for image in container.images if might_run(image, gpu))
