"""Which image the driver's own loader takes, and with which error it refuses.

These rules are written from NVIDIA's documentation and from what an H200 did, and deliberately share nothing with
`fatbin.targets.ranking`: the tests check each against the other. Where NVIDIA promises nothing, this driver refuses.
"""

from __future__ import annotations

from typing import NamedTuple

from fatbin.errors import FormatError
from fatbin.formats.device import ptx
from fatbin.formats.device.container import is_container, read_container
from fatbin.formats.device.cubin import Cubin
from fatbin.formats.device.image import StoredImage
from fatbin.formats.elf import MAGIC
from fatbin.targets.target import Target

INVALID_IMAGE = 200
NO_BINARY_FOR_GPU = 209
INVALID_PTX = 218
UNSUPPORTED_PTX_VERSION = 222
JIT_DISABLED = 223
INVALID_SOURCE = 300

_TEGRA = {53, 62, 72, 87, 101, 110}


class RefusedError(Exception):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status


class Machine(NamedTuple):
    """A device, as 86, and its driver, as `cuDriverGetVersion` gives it: 12040."""

    sm: int
    cuda: int
    force_jit: bool = False
    disable_jit: bool = False

    @property
    def newest_isa(self) -> tuple[int, int]:
        major, minor = self.cuda // 1000, self.cuda % 1000 // 10
        if major == 10:
            return 6, minor + 3
        return major - 4, minor - (major == 12 and minor >= 6)  # CUDA 12.6 brought no new ISA.

    def runs(self, target: Target) -> bool:
        if target.number > self.sm:
            return False
        if target.number == self.sm or (target.virtual and not target.suffix):
            return True
        same_family = target.number // 10 == self.sm // 10 and not {target.number, self.sm} & _TEGRA
        return same_family and target.suffix != "a"


class Admitted(NamedTuple):
    """The image that the driver goes on with, its content, and the other images of its container."""

    image: StoredImage
    data: bytes
    neighbours: tuple[StoredImage, ...] = ()


def admit(data: bytes, machine: Machine) -> Admitted:
    """Raises `RefusedError`. PTX that passes here has yet to pass ptxas."""
    try:
        if is_container(data):
            images = read_container(data).images
            return _check(_choose(images, machine), machine)._replace(neighbours=images)
        if not data.startswith(MAGIC) and not ptx.is_ptx(data):
            status = INVALID_PTX if b".version" in data else INVALID_IMAGE
            raise RefusedError(status, "this is not a cubin, a fatbin, or PTX that starts with its .version")
        image = StoredImage.from_bytes(data)
        assert image.target
        if not machine.runs(image.target):
            status = INVALID_PTX if image.kind == "ptx" else NO_BINARY_FOR_GPU
            raise RefusedError(status, f"{image.target} does not run on sm_{machine.sm}")
        return _check(image, machine)
    except FormatError as error:
        raise RefusedError(INVALID_PTX if ptx.is_ptx(data) else INVALID_IMAGE, str(error)) from None


def _choose(images: tuple[StoredImage, ...], machine: Machine) -> StoredImage:
    """By the entries' headers alone. Groups are passed over, and there is no second choice."""
    for kind in ("ptx",) if machine.force_jit else ("cubin", "ptx"):
        chosen, score = None, -1
        for image in images:
            if image.kind == kind and image.target and not image.grouped and machine.runs(image.target):
                merit = image.target.number * 3 + {"": 0, "f": 1, "a": 2}[image.target.suffix]
                if merit > score and not (kind == "cubin" and Cubin(image.read()).relocatable):
                    chosen, score = image, merit
        if chosen:
            return chosen
    raise RefusedError(NO_BINARY_FOR_GPU, f"no image of the fatbin runs on sm_{machine.sm}")


def _check(image: StoredImage, machine: Machine) -> Admitted:
    if image.kind == "ptx" and machine.disable_jit:
        raise RefusedError(JIT_DISABLED, "CUDA_DISABLE_PTX_JIT is set")
    if image.compression == "zstd" and machine.cuda < 12040:
        raise RefusedError(INVALID_IMAGE, "drivers before 550 cannot read zstd")
    data = image.read()
    if image.kind == "ptx":
        if not ptx.is_ptx(data):
            raise RefusedError(INVALID_PTX, "the entry does not hold PTX")
        isa = ptx.read_header(data).isa
        if isa > machine.newest_isa:
            newest = ".".join(map(str, machine.newest_isa))
            raise RefusedError(UNSUPPORTED_PTX_VERSION, f"Unsupported .version {isa}; current version is '{newest}'")
        return Admitted(image, data)
    cubin = Cubin(data)
    if image.target and cubin.target.number != image.target.number:
        raise RefusedError(INVALID_SOURCE, f"the entry for {image.target} holds a cubin for {cubin.target}")
    if cubin.relocatable:
        raise RefusedError(NO_BINARY_FOR_GPU, "a relocatable cubin has to be linked first")
    if cubin.toolkit and cubin.toolkit.major > machine.cuda // 1000 and carried_ptx(cubin) is None:
        raise RefusedError(INVALID_IMAGE, f"a cubin of CUDA {cubin.toolkit} needs a driver of that major version")
    return Admitted(image, data)


#: The type of the section in which a cubin from our own JIT carries its PTX. It is in the range left to applications.
PTX_SECTION = 0x80F47B10


def carried_ptx(cubin: Cubin) -> bytes | None:
    """The PTX that the virtual JIT made this cubin from; None if it did not make it."""
    section = next((section for section in cubin.sections if section.type == PTX_SECTION), None)
    return None if section is None else bytes(cubin.content(section)).rstrip(b"\0")
