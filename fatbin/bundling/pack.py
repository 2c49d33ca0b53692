"""Joining images from any compiler into one bundle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from fatbin.errors import InputError, reading
from fatbin.formats.bundle import Bundle, BundleLike, as_bundle
from fatbin.formats.device import ptx
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.manifest import Signatures
from fatbin.formats.device.offload import write_offload
from fatbin.formats.device.packing import describe, write_container
from fatbin.formats.verify import read_named
from fatbin.support.log import log
from fatbin.targets.target import Target

FORMATS = ("fatbin", "llvm-offload")


def pack(
    inputs: BundleLike | Iterable[BundleLike],
    *,
    compress: str | None = None,
    manifest: bool = True,
    format: str = "fatbin",
) -> Bundle:
    """One bundle of the cubins, PTX and bundles in `inputs`, in their order. `compress` defaults to LZ4.

    A loader takes one image for all of a module, so the "fatbin" logger warns if their kernels differ.
    """
    if format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    if format == "llvm-offload" and compress not in (None, "none"):
        raise InputError("an LLVM offload binary cannot be compressed; leave out --compress")
    images = _gather(
        [inputs] if isinstance(inputs, Bundle | str | os.PathLike | bytes | bytearray | memoryview) else inputs
    )
    if not images:
        raise InputError("there is no image to pack")
    for warning in _mismatches([image for image in images if image.kind in ("cubin", "ptx")]):
        log.warning("%s", warning)
    if format == "llvm-offload":
        return Bundle(write_offload(images))
    types: Signatures = {k.name: k.params for image in images if image.kind == "ptx" for k in image.kernels}
    return Bundle(write_container([_typed(image, types) for image in images], compress or "lz4", manifest))


def _gather(inputs: Iterable[BundleLike]) -> list[StoredImage]:
    distinct: dict[object, StoredImage] = {}
    for bundle in map(as_bundle, inputs):
        if bundle._trailing:
            raise InputError(f"{bundle.name} has more than one container's bytes; take it apart with fatbin extract")
        with reading(bundle.name):
            for image in bundle.images:
                distinct.setdefault((image.target, content := read_named(image)), image)
                if image.kind == "ptx":
                    ptx.check_whole(content)
                _ = image.kernels  # So that any damage is met while the file's name is known.
    return list(distinct.values())


def _typed(image: StoredImage, types: Signatures) -> StoredImage:
    """A cubin knows only its parameters' sizes. PTX of the same kernel knows more."""
    if image.kind != "cubin" or image.record:
        return image
    alike = {
        kernel.name: types[kernel.name]
        for kernel in image.kernels
        if [param[:2] for param in types.get(kernel.name, ())] == [param[:2] for param in kernel.params]
        and kernel.params
    }
    return describe(image, signatures=alike)


def _mismatches(images: Sequence[StoredImage]) -> Iterable[str]:
    everything = frozenset().union(*(image.kernel_names for image in images))
    seen: set[Target | None] = set()
    layouts: dict[str, tuple[list[int], Target | None]] = {}
    for image in images:
        if lacking := sorted(everything - image.kernel_names):
            more = f" and {len(lacking) - 3} more" * (len(lacking) > 3)
            yield f"the images' kernels differ: {image.target} lacks {', '.join(lacking[:3])}{more}"
        if image.target in seen:
            yield f"there are several images for {image.target}, and a loader takes only the first"
        seen.add(image.target)
        for kernel in image.kernels:
            sizes, first = layouts.setdefault(kernel.name, ([param.size for param in kernel.params], image.target))
            if sizes != [param.size for param in kernel.params]:
                yield f"the images' kernels differ: {kernel.name}'s parameters in {image.target} and {first}"
