"""Which image the driver's own loader takes, and with which error it refuses.

These rules are written from NVIDIA's documentation and from what an H200 did. They read the same tables as
`fatbin.targets.ranking`, but deliberately share none of its rules: the tests check each against the other.
Where NVIDIA promises nothing, this driver refuses.
"""

from __future__ import annotations

from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.device import ptx
from fatbin.formats.device.container import is_container, read_container
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.ptx_trailer import read_trailer_if_sound
from fatbin.formats.elf import MAGIC
from fatbin.targets.status import Status
from fatbin.targets.tables import architecture, ptx_isa_of
from fatbin.targets.target import Target, Version

#: The type of the section in which a cubin from our own JIT carries its PTX. It is in the range left to applications.
PTX_SECTION = 0x80F47B10

_FIRST_WITH_ZSTD = Version(12, 4)
#: Among images for one capability, the most specific comes last.
_SUFFIX_ORDER = ("", "f", "a")


class RefusedError(Exception):
    def __init__(self, status: Status, why: str) -> None:
        super().__init__(why)
        self.status = status


class Machine(NamedTuple):
    """A device, as 86, and its driver, as `cuDriverGetVersion` gives it: 12040."""

    sm: int
    cuda: int
    force_jit: bool = False
    disable_jit: bool = False

    @property
    def cuda_version(self) -> Version:
        major, rest = divmod(self.cuda, 1000)
        return Version(major, rest // 10)

    @property
    def newest_isa(self) -> Version:
        return ptx_isa_of(self.cuda_version)

    def runs(self, target: Target) -> bool:
        if target.number > self.sm:
            return False
        is_plain_ptx = target.virtual and not target.suffix
        if target.number == self.sm or is_plain_ptx:
            return True
        if target.suffix == "a" or _is_jetson(target.number) or _is_jetson(self.sm):
            return False
        return target.capability.major == Version.from_number(self.sm).major


class Admitted(NamedTuple):
    """The image that the driver goes on with, its content, and the other images of its container."""

    image: StoredImage
    data: bytes
    neighbours: tuple[StoredImage, ...] = ()
    #: The PTX that follows a bare cubin. No real driver sees it.
    trailer: StoredImage | None = None


def admit(data: bytes, machine: Machine) -> Admitted:
    """Raises `RefusedError`. PTX that passes here has yet to pass ptxas."""
    try:
        if is_container(data):
            images = read_container(data).images
            image = _choose(images, machine)
            return Admitted(image, _read_checked(image, machine), images)
        image = _bare_image(data, machine)
        trailer = read_trailer_if_sound(data, image.stored_size) if image.kind == "cubin" else None
        return Admitted(image, _read_checked(image, machine), trailer=trailer)
    except FormatError as error:
        raise RefusedError(Status.INVALID_PTX if ptx.is_ptx(data) else Status.INVALID_IMAGE, str(error)) from None


def carried_ptx(cubin: Cubin) -> bytes | None:
    """The PTX that the virtual JIT made this cubin from; None if it did not make it."""
    for section in cubin.sections:
        if section.type == PTX_SECTION:
            return bytes(cubin.content(section)).rstrip(b"\0")
    return None


def _is_jetson(number: int) -> bool:
    row = architecture(number)
    return row is not None and row.jetson


def _bare_image(data: bytes, machine: Machine) -> StoredImage:
    if not data.startswith(MAGIC) and not ptx.is_ptx(data):
        status = Status.INVALID_PTX if b".version" in data else Status.INVALID_IMAGE
        raise RefusedError(status, "this is not a cubin, a fatbin, or PTX that starts with its .version")
    image = StoredImage.from_bytes(data)
    assert image.target
    if not machine.runs(image.target):
        status = Status.INVALID_PTX if image.kind == "ptx" else Status.NO_BINARY_FOR_GPU
        raise RefusedError(status, f"{image.target} does not run on sm_{machine.sm}")
    return image


def _choose(images: tuple[StoredImage, ...], machine: Machine) -> StoredImage:
    """The nearest cubin that is linked, or else the nearest PTX. Groups are passed over. There is no second choice."""
    usable = [image for image in images if image.target and not image.grouped and machine.runs(image.target)]
    usable.sort(key=_nearness, reverse=True)
    if not machine.force_jit:
        for image in usable:
            if image.kind == "cubin" and not Cubin(image.read()).relocatable:
                return image
    for image in usable:
        if image.kind == "ptx":
            return image
    raise RefusedError(Status.NO_BINARY_FOR_GPU, f"no image of the fatbin runs on sm_{machine.sm}")


def _nearness(image: StoredImage) -> tuple[int, int]:
    assert image.target
    return image.target.number, _SUFFIX_ORDER.index(image.target.suffix)


def _read_checked(image: StoredImage, machine: Machine) -> bytes:
    if image.kind == "ptx" and machine.disable_jit:
        raise RefusedError(Status.JIT_COMPILATION_DISABLED, "CUDA_DISABLE_PTX_JIT is set")
    if image.compression == "zstd" and machine.cuda_version < _FIRST_WITH_ZSTD:
        raise RefusedError(Status.INVALID_IMAGE, "drivers before 550 cannot read zstd")
    data = image.read()
    if image.kind == "ptx":
        _check_ptx(data, machine)
    else:
        _check_cubin(Cubin(data), image.target, machine)
    return data


def _check_ptx(text: bytes, machine: Machine) -> None:
    if not ptx.is_ptx(text):
        raise RefusedError(Status.INVALID_PTX, "the entry does not hold PTX")
    isa = ptx.read_header(text).isa
    if isa > machine.newest_isa:
        raise RefusedError(
            Status.UNSUPPORTED_PTX_VERSION, f"Unsupported .version {isa}; current version is '{machine.newest_isa}'"
        )


def _check_cubin(cubin: Cubin, label: Target | None, machine: Machine) -> None:
    if label and cubin.target.number != label.number:
        raise RefusedError(Status.INVALID_SOURCE, f"the entry for {label} holds a cubin for {cubin.target}")
    if cubin.relocatable:
        raise RefusedError(Status.NO_BINARY_FOR_GPU, "a relocatable cubin has to be linked first")
    is_too_new = cubin.toolkit is not None and cubin.toolkit.major > machine.cuda_version.major
    if is_too_new and carried_ptx(cubin) is None:  # Our own JIT may have had to use a newer ptxas.
        raise RefusedError(
            Status.INVALID_IMAGE, f"a cubin of CUDA {cubin.toolkit} needs a driver of that major version"
        )
