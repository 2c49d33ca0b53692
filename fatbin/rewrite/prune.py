"""The pass that drops the images that some GPUs would never use."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from fatbin.audit.coverage import might_run
from fatbin.audit.units import stands_alone
from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.device.image import StoredImage, is_for_nvidia
from fatbin.formats.host.host_file import CONTAINER_SECTIONS
from fatbin.formats.host.offload_runtimes import openmp_misreads_new_abi
from fatbin.formats.locate import ScannedFile
from fatbin.rewrite.job import Proposal
from fatbin.rewrite.outcome import StayCause
from fatbin.rewrite.readback import VerdictPair
from fatbin.rewrite.rebuild import Entries, PackedEntry, container_size, rebuild, with_note
from fatbin.rewrite.repack import repack
from fatbin.support.progress import Progress
from fatbin.support.text import counted
from fatbin.targets.driver_version import ZSTD_SINCE
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.judgement import Refusal, Standing
from fatbin.targets.openmp import plugin_refusal
from fatbin.targets.ranking import LOADERS, best, fit, rank
from fatbin.toolchain.process import Runner

#: A solid group needs our loader, and relocatable code a linker, but such an image is there for the GPU.
_USABLE_ANOTHER_WAY = {Refusal.SOLID_GROUP, Refusal.RELOCATABLE}
_CURED_BY_LZ4 = {Refusal.ZSTD, Refusal.SOLID_GROUP}

_Kept = Mapping[Container, Collection[StoredImage]]


class _AsLinkerInput:
    """An image as nvlink sees it, for which a relocatable cubin is just what is wanted."""

    relocatable = False

    def __init__(self, stored: StoredImage) -> None:
        self.stored = stored

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stored, name)


class PrunePass:
    def __init__(self, gpus: Sequence[Gpu], keep_ptx: bool, codec: str, runner: Runner, progress: Progress) -> None:
        self._gpus = gpus
        self._keep_ptx = keep_ptx
        self._codec = codec
        self._runner = runner
        self._progress = progress

    def prepare(self, library: ScannedFile) -> None:
        pass

    def propose(self, file: ScannedFile, growable: Collection[Container]) -> Proposal:
        kept = {container: self._images_to_keep(file, container, growable) for container in file.containers}
        repacked = self._repack(kept)
        contents = {}
        too_tight = 0
        for container, images in kept.items():
            if any(image in repacked for image in images):
                entries = _pruned(container, images, repacked)
                if container in growable or container_size(entries) <= container.size:
                    contents[container] = entries
                    continue
                too_tight += 1
            if len(images) < len(container.images):
                contents[container] = _pruned(container, images, {})
        left = []
        if too_tight:
            containers = counted(too_tight, "container")
            left.append(f"{file.path}: {self._codec} was not used for {containers} with no room to grow")
        if self._codec == "keep":
            waiting = next((gpu for gpu in self._gpus if _waits_for_lz4(gpu, file)), None)
            if waiting:
                left.append(f"{file.path}: {waiting.with_driver} cannot read its zstd images; add --compress lz4")
        return Proposal(contents, left, self._count_staying(kept, contents, growable))

    def satisfied(self, verdicts: Sequence[VerdictPair]) -> bool:
        if self._codec == "lz4" and any(pair.refusals & _CURED_BY_LZ4 for pair in verdicts):
            return False
        served = {
            pair.after.gpu for pair in verdicts if pair.after.verdict != "fails" or pair.refusals & _USABLE_ANOTHER_WAY
        }
        return not verdicts or served == set(self._gpus)

    def _images_to_keep(
        self, file: ScannedFile, container: Container, growable: Collection[Container]
    ) -> Collection[StoredImage]:
        if _is_movable_openmp(container, growable):
            assert file.host
            return self._openmp_images_to_keep(container, openmp_misreads_new_abi(file.host))
        if container.format != "fatbin" or len(container.images) < 2:
            return container.images
        return self._used_images(container)

    def _openmp_images_to_keep(self, container: Container, needs_old_abi: bool) -> Collection[StoredImage]:
        """Whole offload binaries: a cubin keeps the PTX that follows it. Those for other vendors' devices all stay."""
        for_nvidia = list(filter(is_for_nvidia, container.images))
        if not for_nvidia:
            return container.images
        # Where no cubin suits a GPU, this has PTX, which the plugin does not load but `retarget` needs.
        chosen_by_driver = self._used_images(container.with_images(for_nvidia))
        chosen_by_plugin: list[StoredImage] = []
        for gpu in self._gpus:
            taken = [
                image for image in for_nvidia if not plugin_refusal(image, gpu.capability, needs_old_abi=needs_old_abi)
            ]
            chosen_by_plugin += _used_by(gpu, container.with_images(taken))
        used = {image.offload_binary for image in (*chosen_by_driver, *chosen_by_plugin)}
        dropped = {image.offload_binary for image in for_nvidia} - used
        return {image for image in container.images if image.offload_binary not in dropped}

    def _used_images(self, container: Container) -> Collection[StoredImage]:
        kept = {image for gpu in self._gpus for image in _used_by(gpu, container)}
        if self._keep_ptx and (future := best(rank(container.images, FUTURE))):
            kept.add(future.image)
        if kept:
            return kept
        # The host code may still register it, and `check` should still see which kernels the GPUs lack.
        by_size = sorted(container.images, key=lambda image: image.stored_size)
        return {next((image for image in by_size if image.kernel_names), by_size[0])}

    def _repack(self, kept: _Kept) -> dict[StoredImage, PackedEntry]:
        """A container among a program's data keeps its size, so it is packed again only to get rid of zstd."""
        if self._codec == "keep":
            return {}
        images = [
            image
            for container, its_images in kept.items()
            if container.format == "fatbin"
            for image in its_images
            if image.loadable and (stands_alone(container) or (image.compression, self._codec) == ("zstd", "lz4"))
        ]
        return repack(images, self._codec, self._runner, self._progress)

    def _count_staying(
        self, kept: _Kept, contents: Mapping[Container, Entries], growable: Collection[Container]
    ) -> Counter[StayCause]:
        stayed: Counter[StayCause] = Counter()
        for container, images in kept.items():
            entries = contents.get(container, ()) if container.format == "fatbin" else ()
            new_sizes = {entry.images[0]: entry.size for entry in entries if not entry.is_group}
            is_prunable = container.format == "fatbin" or _is_movable_openmp(container, growable)
            causes = {image: self._why_it_stays(image, is_prunable) for image in images}
            if container.runtime is OffloadRuntime.OPENMP:
                causes = _by_offload_binary(causes)
            for image, cause in causes.items():
                stayed[cause] += new_sizes.get(image, image.stored_size)
        return stayed

    def _why_it_stays(self, image: StoredImage, is_prunable: bool) -> StayCause:
        if any(might_run(image, gpu) for gpu in self._gpus):
            return "undecoded"
        wanted_by = [*self._gpus, FUTURE] if self._keep_ptx else self._gpus
        target = image.target if image.loadable else None
        if target and any(fit(target, gpu.capability) is not Standing.REFUSED for gpu in wanted_by):
            return "usable"
        is_for_other_vendor = image.offload_binary is not None and not image.loadable
        return "last_image" if is_prunable and not is_for_other_vendor else "not_in_fatbin"


def _by_offload_binary(causes: Mapping[StoredImage, StayCause]) -> dict[StoredImage, StayCause]:
    """An OpenMP cubin and its PTX share an offload binary, so both stay for the same cause."""
    usable = {(image.offload_binary, image.kind) for image, cause in causes.items() if cause == "usable"}
    shared = dict(causes)
    for image in causes:
        if (image.offload_binary, "cubin") in usable:
            shared[image] = "usable"
        elif (image.offload_binary, "ptx") in usable:
            shared[image] = "for_retarget"
    return shared


def _is_movable_openmp(container: Container, growable: Collection[Container]) -> bool:
    """An OpenMP program can lose an image only if the others can move, which is also what lets it gain one."""
    return container.runtime is OffloadRuntime.OPENMP and container in growable


def _pruned(
    container: Container, kept: Collection[StoredImage], repacked: Mapping[StoredImage, PackedEntry]
) -> Entries:
    entries = rebuild(container, kept, repacked=repacked)
    dropped = {image.target for image in container.images if image.target and image.loadable and image not in kept}
    dropped |= container.dropped
    can_have_note = container.section in CONTAINER_SECTIONS and container.records is None
    return with_note(entries, dropped) if dropped and can_have_note else entries


def _used_by(gpu: Gpu, container: Container) -> Iterator[StoredImage]:
    """What the GPU takes; or if its driver is too old for every image, what it would take on a newer one."""
    choices = {loader: best(rank(container.images, gpu, loader)) for loader in LOADERS}
    if not choices["dispatch"]:
        choices["dispatch"] = best(rank(container.images, gpu._replace(driver=FUTURE.driver)))
    yield from (chosen.image for chosen in choices.values() if chosen)
    if linked := best(rank(map(_AsLinkerInput, container.images), gpu)):  # A program may link it as it runs.
        yield linked.image.stored
    yield from (image for image in container.images if might_run(image, gpu))


def _waits_for_lz4(gpu: Gpu, file: ScannedFile) -> bool:
    """Whether an image would load, were it not packed with zstd."""
    if gpu.driver.cuda >= ZSTD_SINCE:
        return False
    choices = (best(rank(container.images, gpu, "dispatch")) for container in file.containers)
    return any(choice and choice.image.compression == "zstd" for choice in choices)
