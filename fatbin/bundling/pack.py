"""Joining images from any compiler into one bundle."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence

from fatbin.errors import InputError, reading
from fatbin.formats.buffers import pad
from fatbin.formats.bundle import Bundle, BundleLike, open_bundle
from fatbin.formats.device import ptx
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import read_checked_if_recorded
from fatbin.formats.device.kernel_info import sizes_of
from fatbin.formats.device.manifest import Signatures
from fatbin.formats.device.offload import write_offload
from fatbin.formats.device.offload_binary import read_binaries
from fatbin.formats.device.packing import with_record, write_container
from fatbin.support.log import log
from fatbin.support.text import first_few
from fatbin.targets.target import Target

CONTAINER_FORMATS = ("fatbin", "llvm-offload")
_NAMED_KERNELS = 3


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
    if format not in CONTAINER_FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(CONTAINER_FORMATS)}")
    if format == "llvm-offload" and compress not in (None, "none"):
        raise InputError("an LLVM offload binary cannot be compressed; leave out --compress")
    if isinstance(inputs, Bundle | str | os.PathLike | bytes | bytearray | memoryview):
        inputs = [inputs]
    files = list(map(open_bundle, inputs))
    images = _distinct_images(files)
    if not images:
        raise InputError("there is no image to pack")
    for warning in _mismatches([image for image in images if image.loadable]):
        log.warning("%s", warning)
    if format == "llvm-offload":
        return Bundle(_as_offload_binaries(files, images))
    from_ptx = {kernel.name: kernel.params for image in images if image.kind == "ptx" for kernel in image.kernels}
    typed = [_with_types(image, from_ptx) for image in images]
    return Bundle(write_container(typed, compress or "lz4", manifest))


def _distinct_images(files: Sequence[BundleFile]) -> list[StoredImage]:
    distinct: dict[tuple[Target | None, bytes], StoredImage] = {}
    for file in files:
        if file.trailing_size:
            raise InputError(f"{file.name} has more than one container's bytes; take it apart with fatbin extract")
        with reading(file.name):
            for image in file.images:
                content = read_checked_if_recorded(image)
                if image.kind == "ptx":
                    ptx.check_whole(content)
                _ = image.kernels  # So that any damage is met while the file's name is known.
                distinct.setdefault((image.target, content), image)
    return list(distinct.values())


def _as_offload_binaries(files: Sequence[BundleFile], images: Sequence[StoredImage]) -> bytes:
    """A binary of an input is copied, with its producer, triple and kind, unless an earlier input has the same."""
    parts: list[bytes] = []
    for file in files:
        if file.container.format == "llvm-offload":
            content = file.data[: file.container.size]
        else:
            content = write_offload([image for image in file.images if image in images])
        earlier = set(parts)
        binaries = [pad(bytes(binary.data)) for binary in read_binaries(content)]
        parts += [binary for binary in binaries if binary not in earlier]
    return b"".join(parts)


def _with_types(image: StoredImage, from_ptx: Signatures) -> StoredImage:
    """A cubin knows only its parameters' sizes. PTX of the same kernel knows more."""
    if image.kind != "cubin" or image.record:
        return image
    return with_record(image, signatures=from_ptx)


def _mismatches(images: Sequence[StoredImage]) -> Iterator[str]:
    all_kernels = {name for image in images for name in image.kernel_names}
    targets: set[Target | None] = set()
    first_seen: dict[str, tuple[list[int], Target | None]] = {}
    for image in images:
        if lacking := sorted(all_kernels - image.kernel_names):
            names = first_few(lacking[:_NAMED_KERNELS], len(lacking))
            yield f"the images' kernels differ: {image.target} lacks {names}"
        if image.target in targets:
            yield f"there are several images for {image.target}, and a loader takes only the first"
        targets.add(image.target)
        for kernel in image.kernels:
            sizes = sizes_of(kernel.params)
            first_sizes, first_target = first_seen.setdefault(kernel.name, (sizes, image.target))
            if sizes != first_sizes:
                yield f"the images' kernels differ: {kernel.name}'s parameters in {image.target} and {first_target}"
