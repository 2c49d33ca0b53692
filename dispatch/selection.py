"""Which images a device might take, in the order in which to try them. Nothing here makes a context."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatch.device import Device, find_device
from dispatch.errors import NoDeviceError, NoImageError
from fatbin.errors import FormatError
from fatbin.formats.bundle import Bundle, BundleLike, as_bundle
from fatbin.formats.device.image import Image
from fatbin.formats.verify import read_checked
from fatbin.support.log import log
from fatbin.targets.advice import list_reasons, suggest_fix
from fatbin.targets.ranking import INVALID_IMAGE, NO_BINARY_FOR_GPU, UNSUPPORTED_PTX_VERSION, Judgement, Standing, rank


class Selection(NamedTuple):
    """The `image` that `device` would take, or None and the `reason`. It is true if there is an image."""

    image: Image | None
    #: None if there is no driver, or no such device.
    device: Device | None
    reason: str = ""

    def __bool__(self) -> bool:
        return self.image is not None


def select(bundle: BundleLike, device: int | Device | None = None) -> Selection:
    """What `load` would try first, found without making a context or compiling anything.

    A machine with no GPU is an answer, not an error. `image.kind` is "ptx" if loading it means a JIT.
    """
    read = as_bundle(bundle)
    try:
        found = find_device(device)
    except NoDeviceError as error:
        return Selection(None, None, str(error))
    refused: list[Judgement[Image]] = []
    for image, _, by_driver in candidates(read, found, refused):
        if not by_driver:
            from dispatch.jit import local_compiler

            if not local_compiler(image, found.gpu):
                continue
        log.info("%s: %s would take %s", read.name, found, image.target)
        return Selection(image, found)
    return Selection(None, found, str(no_image(read, found, refused)))


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "0").strip() not in ("", "0")


def candidates(bundle: Bundle, device: Device, refused: list[Judgement[Image]]) -> Iterator[tuple[Image, bytes, bool]]:
    """Each image worth trying, with its checked content, and whether the driver can deal with it by itself.

    Images that are passed over go into `refused`, and the caller adds those that fail. PTX that is too new for the
    driver comes last, so that a machine with a ptxas takes the same image as one without, if that can take any.
    """
    # The driver applies these only to whole containers, and it never gets one from us.
    cubins, jit = not is_set("CUDA_FORCE_PTX_JIT"), not is_set("CUDA_DISABLE_PTX_JIT")
    for judgement in rank(bundle.images, device.gpu, cubins=cubins, jit=jit):
        if judgement.standing is Standing.REFUSED:
            refuse(bundle, judgement, refused, warn=judgement.damaged)
        elif data := _checked(bundle, judgement.image, refused):
            yield judgement.image, data, True
    for image in [item.image for item in refused if item.error == UNSUPPORTED_PTX_VERSION]:
        if image.kind == "ptx" and (data := _checked(bundle, image, refused)):
            yield image, data, False


def _checked(bundle: Bundle, image: Image, refused: list[Judgement[Image]]) -> bytes | None:
    try:
        return read_checked(image)
    except FormatError as error:
        refuse(bundle, Judgement(image, Standing.REFUSED, str(error), INVALID_IMAGE), refused)
        return None


def refuse(bundle: Bundle, judgement: Judgement[Image], refused: list[Judgement[Image]], *, warn: bool = True) -> None:
    (log.warning if warn else log.info)("%s: %s %s", bundle.name, judgement.image.target, judgement.reason)
    refused.append(judgement)


def no_image(bundle: Bundle, device: Device, refused: Sequence[Judgement[Image]]) -> NoImageError:
    reasons = "".join(f"\n  {line}" for line in list_reasons(refused))
    code = next((item.error for item in refused if item.error and item.error != NO_BINARY_FOR_GPU), NO_BINARY_FOR_GPU)
    return NoImageError(f"{bundle.name} has no image for {device}{reasons}\n{suggest_fix(refused, device.gpu)}", code)
