"""Checking a bundle against its manifest, and each label against its image."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from fatbin.errors import FormatError
from fatbin.formats.bundle import BundleLike, as_bundle
from fatbin.formats.device.image import Image


def verify(bundle: BundleLike) -> list[str]:
    """Everything that is wrong with `bundle`, a sentence each. An empty list means that it is as it was built."""
    read = as_bundle(bundle)
    container = read._container
    problems = [f"{read._trailing:,} bytes follow the container, and are no part of it"] if read._trailing else []
    for image in container.images:
        if image.kind in ("cubin", "ptx"):
            try:
                read_checked(image)
            except FormatError as error:
                problems.append(f"{image.target or image.kind} {error}")
                continue
            if container._manifest is not None and not image._record:
                problems.append(f"{image.target} is not in the manifest")
    if container._manifest is None:
        return [*problems, "there is no manifest to check against; it was left out, or its entry was removed"]
    present = {id(image._record) for image in container.images}
    return problems + [f"{record.target} is missing" for record in container._manifest if id(record) not in present]


def read_checked(image: Image) -> bytes:
    """The image's content, if it has the hash in the manifest and is what its label says.

    The error's message completes a sentence that starts with the image's target.
    """
    try:
        data = image.read()
        actual = Image.from_bytes(data)
    except FormatError as error:
        raise FormatError(f"cannot be read: {error}") from None
    if not _labels_agree(image, actual):
        raise FormatError(f"is mislabelled: it says {_describe(image)}, and holds {_describe(actual)}")
    if image._record and hashlib.sha256(data).digest() != image._record.sha256:
        raise FormatError("has changed: its SHA-256 is not the one in the manifest")
    return data


def read_named(image: Image) -> bytes:
    """The content, checked if the manifest knows it. The error's message is a whole sentence."""
    try:
        return read_checked(image) if image._record else image.read()
    except FormatError as error:
        raise FormatError(f"{image.target} {error}" if image._record else f"{image.target}: {error}") from None


def check_recorded(images: Iterable[Image]) -> None:
    """Raise if any image is not as its manifest says."""
    for image in images:
        if image._record:
            read_named(image)


def _labels_agree(label: Image, actual: Image) -> bool:
    if label.target and label.target.suffix == "f" and label.kind == "cubin" and actual.target == label.target.plain:
        return True  # A linker's cubin does not record its `f`.
    return (label.target, label.ptx_isa) == (actual.target, actual.ptx_isa)


def _describe(image: Image) -> str:
    return f"{image.target} (ISA {image.ptx_isa})" if image.ptx_isa else str(image.target)
