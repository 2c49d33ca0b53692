"""Which images a device might take, in the order in which to try them. Nothing here makes a context."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dispatch.errors import NoDeviceError, NoImageError
from dispatch.gpus import Device, find_device
from fatbin.formats.bundle import BundleLike, Image, as_bundle, open_bundle, public_image
from fatbin.formats.device.bundle_file import BundleFile
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.integrity import DamagedImageError, read_checked
from fatbin.support.log import log
from fatbin.support.settings import is_set
from fatbin.targets.advice import advise
from fatbin.targets.judgement import Candidate, Judgement, Refusal, specific_error
from fatbin.targets.ranking import rank
from fatbin.targets.reasons import explain, list_reasons
from fatbin.targets.status import Status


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
    This starts CUDA, so a child that is forked after it cannot use the GPU.
    """
    public = as_bundle(bundle)
    try:
        found = find_device(device)
    except NoDeviceError as error:
        return Selection(None, None, str(error))
    file = open_bundle(public)
    search = ImageSearch(file, found)
    for choice in search.choices():
        if choice.needs_ptxas:
            from dispatch.jit import local_compiler

            if not local_compiler(choice.image, found.gpu):
                continue
        log.info("%s: %s would take %s", file.name, found, choice.image.target)
        return Selection(public_image(public, choice.image), found)
    return Selection(None, found, str(no_image(file.name, found, search.refused)))


class Choice(NamedTuple):
    image: StoredImage
    #: It has been checked against the image's label and the manifest.
    content: bytes
    #: Whether it is PTX that the driver is too old to compile.
    needs_ptxas: bool


class ImageSearch:
    """The search of one bundle for one device. `refused` grows as it goes, and explains a search that fails."""

    def __init__(self, bundle: BundleFile, device: Device) -> None:
        self._bundle = bundle
        self._gpu = device.gpu
        self.refused: list[Judgement[StoredImage]] = []

    def choices(self) -> Iterator[Choice]:
        """Each image that is worth trying. Call `refuse` for any that then fails.

        PTX that is too new for the driver comes last, so that a machine with a ptxas takes the same image as one
        without, if that can take any.
        """
        # The driver applies these only to whole containers, and it never gets one from us.
        cubins = not is_set("CUDA_FORCE_PTX_JIT")
        jit = not is_set("CUDA_DISABLE_PTX_JIT")
        for judgement in rank(self._bundle.images, self._gpu, cubins=cubins, jit=jit):
            if judgement.refusal:
                self._note(judgement, warn=judgement.damaged)
            elif content := self._read(judgement.image):
                yield Choice(judgement.image, content, needs_ptxas=False)
        too_new = [judgement.image for judgement in self.refused if judgement.error is Status.UNSUPPORTED_PTX_VERSION]
        for image in too_new:
            if image.kind == "ptx" and (content := self._read(image)):
                yield Choice(image, content, needs_ptxas=True)

    def refuse(self, image: StoredImage, refusal: Refusal, error: Status, detail: str) -> None:
        self._note(Judgement(image, self._gpu, refusal, error=error, detail=detail), warn=True)

    def _read(self, image: StoredImage) -> bytes | None:
        try:
            return read_checked(image)
        except DamagedImageError as error:
            self.refuse(image, error.refusal, Status.INVALID_IMAGE, error.detail)
            return None

    def _note(self, judgement: Judgement[StoredImage], *, warn: bool) -> None:
        say = log.warning if warn else log.info
        say("%s: %s %s", self._bundle.name, judgement.image.target, explain(judgement))
        self.refused.append(judgement)


def no_image(name: str, device: Device, refused: Sequence[Judgement[Candidate]]) -> NoImageError:
    reasons = [f"  {line}" for line in list_reasons(refused)]
    lines = [f"{name} has no image for {device}", *reasons, str(advise(refused, device.gpu))]
    return NoImageError("\n".join(lines), specific_error(refused) or Status.NO_BINARY_FOR_GPU)
