"""The images in LLVM's offload binaries: what OpenMP objects and programs carry, and `clang-offload-packager` makes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from fatbin.errors import InputError
from fatbin.formats.buffers import Buffer, align
from fatbin.formats.device.container import Container, is_container, read_container
from fatbin.formats.device.image import StoredImage, identify
from fatbin.formats.device.offload_binary import (
    PRODUCER_OPENMP,
    OffloadBinary,
    OffloadEntry,
    OffloadLabel,
    read_binaries,
    write_binary,
)
from fatbin.formats.device.ptx_trailer import read_trailer_if_sound
from fatbin.targets.target import Target

_IMAGE_KINDS = {"bitcode": 2, "cubin": 3, "ptx": 5}
#: What LLVM's linker calls a cubin that it has linked.
_IMAGE_KIND_OBJECT = 1


def read_offload(data: Buffer, offset: int = 0, path: str = "", section: str = "") -> list[Container]:
    """The binaries that follow one another from `offset`, as one container; then any fatbins that they hold."""
    images: list[StoredImage] = []
    nested: list[Container] = []
    end = offset
    for binary in read_binaries(data, offset):
        end = binary.offset + len(binary.data)
        for entry in binary.entries:
            if is_container(entry.content):
                nested.append(read_container(memoryview(data)[:end], binary.offset + entry.offset, path, section))
            else:
                images += [replace(image, offload_binary=binary) for image in _images_of(entry)]
    size = min(align(end - offset), len(data) - offset)
    return [Container(tuple(images), path, offset, size, "llvm-offload", section), *nested]


def _images_of(entry: OffloadEntry) -> list[StoredImage]:
    """Its image, and the PTX that may follow a cubin."""
    strings = entry.label.strings
    image = identify(entry.content, strings.get("arch", ""), strings.get("triple", ""))
    ptx = read_trailer_if_sound(entry.content, image.stored_size) if image.kind == "cubin" else None
    return [image, ptx] if ptx else [image]


def write_offload(images: Sequence[StoredImage]) -> bytes:
    """One binary for each image, labelled as OpenMP's. The format has no compression, and no room for a manifest."""
    return b"".join(map(_write_one, images))


def _write_one(image: StoredImage) -> bytes:
    if image.kind not in _IMAGE_KINDS or not image.target:
        raise InputError(f"an LLVM offload binary cannot take this {image.kind} image; leave it out")
    strings = {"triple": "nvptx64-nvidia-cuda", "arch": str(image.target.as_cubin)}
    label = OffloadLabel(_IMAGE_KINDS[image.kind], PRODUCER_OPENMP, 0, strings)
    # A loader may hand PTX to the driver where it lies.
    return write_binary(label, image.read(), closing_nul=image.kind == "ptx")


def write_like(model: OffloadBinary, cubin: bytes, target: Target) -> OffloadBinary:
    """A binary for a linked cubin, with the producer, triple and other strings of `model`."""
    label = model.entries[0].label
    label = label._replace(image_kind=_IMAGE_KIND_OBJECT, strings={**label.strings, "arch": str(target)})
    return next(read_binaries(write_binary(label, cubin)))
