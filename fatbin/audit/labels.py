"""What a verdict needs of one image, read with one unpacking: its label for the ranking, and its kernels."""

from __future__ import annotations

from typing import NamedTuple

from fatbin.audit.threads import room_for
from fatbin.errors import FormatError, LabelError
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.ptx_kernels import kernels_and_traps
from fatbin.targets.target import Target, Version


class ImageLabel(NamedTuple):
    """A `Candidate` that holds no bytes. The thousands of images in a library have a few dozen labels between them."""

    kind: str
    target: Target | None
    compression: str
    grouped: bool
    ptx_isa: Version | None
    toolkit: Version | None = None
    needs_linking: bool = False
    #: Why it cannot be read, or why it is not for `target`.
    damage: str = ""
    mislabelled: bool = False
    #: Of PTX: that it was saved with a byte-order mark or as UTF-16, and that it has characters outside ASCII.
    transcoded: bool = False
    non_ascii: bool = False

    @classmethod
    def from_header(cls, image: StoredImage) -> ImageLabel:
        return cls(image.kind, image.target, image.compression, image.grouped, image.ptx_isa)

    @property
    def relocatable(self) -> bool:
        """Raises for a damaged cubin, as `StoredImage.relocatable` does and as the ranking expects."""
        if self.damage:
            raise LabelError(self.damage) if self.mislabelled else FormatError(self.damage)
        return self.needs_linking


class ImageKernels(NamedTuple):
    names: frozenset[str]
    #: Those that do nothing but trap.
    trapping: frozenset[str] = frozenset()


def read_image(image: StoredImage) -> tuple[ImageLabel, ImageKernels | None]:
    """For a cubin or PTX. The kernels are None if it cannot be read."""
    with room_for(image):
        return _read_image(image)


def _read_image(image: StoredImage) -> tuple[ImageLabel, ImageKernels | None]:
    label = ImageLabel.from_header(image)
    try:
        if image.kind == "ptx":
            text = image.read()
            ptx_label = label._replace(transcoded=image.transcoded, non_ascii=not text.isascii())
            return ptx_label, _kernels(kernels_and_traps(text))
        try:
            cubin = image.open_cubin()
        except LabelError as error:
            return label._replace(damage=str(error), mislabelled=True), ImageKernels(image.kernel_names)
        label = label._replace(toolkit=cubin.toolkit, needs_linking=cubin.relocatable)
        return label, _kernels(cubin.kernels_and_traps())
    except FormatError as error:
        return label._replace(damage=str(error)), None


def _kernels(only_traps: dict[str, bool]) -> ImageKernels:
    return ImageKernels(frozenset(only_traps), frozenset(name for name, traps in only_traps.items() if traps))
