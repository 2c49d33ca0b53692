"""Checking an image against its label and its manifest record, and a container against its manifest."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

from fatbin.errors import FormatError
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.targets.judgement import Refusal
from fatbin.targets.reasons import explain_damage


class DamagedImageError(FormatError):
    """An image is not what its label or its record says."""

    def __init__(self, image: StoredImage, refusal: Refusal, detail: str = "") -> None:
        super().__init__(f"{image.target} {explain_damage(refusal, detail)}")
        self.refusal = refusal
        self.detail = detail

    def __reduce__(self) -> tuple[type[FormatError], tuple[str]]:
        """An image cannot be pickled, so another process gets the message alone."""
        return FormatError, (str(self),)


def read_checked(image: StoredImage) -> bytes:
    """The content of a cubin or PTX, if it is what its label says and has the hash in the manifest."""
    try:
        data = image.read()
        actual = StoredImage.from_bytes(data)
    except FormatError as error:
        raise DamagedImageError(image, Refusal.UNREADABLE, str(error)) from None
    if not _labels_agree(image, actual):
        raise DamagedImageError(image, Refusal.MISLABELLED, f"it says {_label(image)}, and holds {_label(actual)}")
    if image.record and hashlib.sha256(data).digest() != image.record.sha256:
        raise DamagedImageError(image, Refusal.CHANGED)
    return data


def read_checked_if_recorded(image: StoredImage) -> bytes:
    """The content of any image. An error names the image."""
    if image.record:
        return read_checked(image)
    try:
        return image.read()
    except FormatError as error:
        raise FormatError(f"{image.target}: {error}") from None


def check_recorded(images: Iterable[StoredImage]) -> None:
    """Raise if any image is not as its manifest says."""
    for image in images:
        if image.record:
            read_checked(image)


def find_problems(container: Container) -> list[str]:
    """Every way in which `container` differs from its labels and its manifest, a sentence each."""
    problems = []
    for image in container.images:
        if not image.loadable:
            continue
        try:
            read_checked(image)
        except DamagedImageError as error:
            problems.append(str(error))
            continue
        if container.records is not None and not image.record:
            problems.append(f"{image.target} is not in the manifest")
    if container.records is None:
        return [*problems, "there is no manifest to check against; it was left out, or its entry was removed"]
    claimed = {id(image.record) for image in container.images}
    return problems + [f"{record.target} is missing" for record in container.records if id(record) not in claimed]


def _labels_agree(claimed: StoredImage, actual: StoredImage) -> bool:
    target = claimed.target
    if claimed.kind == "cubin" and target and target.suffix == "f" and actual.target == target.plain:
        return True  # A linker's cubin does not record its `f`.
    return (claimed.target, claimed.ptx_isa) == (actual.target, actual.ptx_isa)


def _label(image: StoredImage) -> str:
    return f"{image.target} (ISA {image.ptx_isa})" if image.ptx_isa else str(image.target)
