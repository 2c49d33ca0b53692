"""How one image stands on one GPU, as values. Code decides on these, and `reasons.py` words them for people."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, Protocol, TypeVar

from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import Gpu
from fatbin.targets.status import Status
from fatbin.targets.target import Target, Version

#: The kinds of image that we can look into and load.
LOADABLE_KINDS = ("cubin", "ptx")


class Candidate(Protocol):
    """What the ranking needs to know of an image. `toolkit` and `relocatable` may be costly: they are asked last."""

    @property
    def kind(self) -> str: ...
    @property
    def target(self) -> Target | None: ...
    @property
    def compression(self) -> str: ...
    @property
    def grouped(self) -> bool: ...
    @property
    def ptx_isa(self) -> Version | None: ...
    @property
    def toolkit(self) -> Version | None: ...
    @property
    def relocatable(self) -> bool: ...


ImageT_co = TypeVar("ImageT_co", bound=Candidate, covariant=True)


class Standing(Enum):
    """From best to worst."""

    LOADS = 0
    UNVERIFIED = 1
    REFUSED = 2


class Refusal(Enum):
    """Why an image does not load."""

    UNKNOWN_KIND = auto()
    OTHER_GPU = auto()
    JIT_FORCED = auto()
    JIT_DISABLED = auto()
    SOLID_GROUP = auto()
    RELOCATABLE = auto()
    ZSTD = auto()
    PTX_TOO_NEW = auto()
    CUBIN_TOO_NEW = auto()
    #: PTX that was saved with a byte-order mark, as UTF-16, or with CR alone for line ends.
    NOT_PLAIN_TEXT = auto()
    NOT_ASCII = auto()
    #: In an OpenMP program: PTX, and a cubin that is newer than the program's plugin can read.
    OPENMP_HAS_NO_JIT = auto()
    OPENMP_MISREADS = auto()
    MISLABELLED = auto()
    UNREADABLE = auto()
    #: Its hash is not the one in the manifest.
    CHANGED = auto()
    #: The driver's own loader has failed on a better image, and tries no second one.
    NOT_TRIED = auto()
    #: The rules let it through, and then the driver or ptxas refused it.
    REJECTED = auto()


class Doubt(Enum):
    """Why we cannot say whether an image loads."""

    SOLID_GROUP = auto()
    JETSON = auto()
    UNKNOWN_KIND = auto()


_DAMAGE = (Refusal.MISLABELLED, Refusal.UNREADABLE, Refusal.CHANGED)


@dataclass(frozen=True, eq=False)
class Judgement(Generic[ImageT_co]):
    """An image with neither a refusal nor a doubt loads."""

    image: ImageT_co
    gpu: Gpu
    refusal: Refusal | None = None
    doubt: Doubt | None = None
    #: What the driver returns for a refused image.
    error: Status | None = None
    #: The oldest driver that would take the image, if a newer driver is all that it lacks.
    needs: Driver | None = None
    #: Particulars for the message, such as a parser's complaint. Nothing is decided on them.
    detail: str = ""

    @property
    def standing(self) -> Standing:
        if self.refusal:
            return Standing.REFUSED
        return Standing.UNVERIFIED if self.doubt else Standing.LOADS

    @property
    def damaged(self) -> bool:
        """Whether it is refused for a fault of its own, which would be so on any GPU."""
        return self.refusal in _DAMAGE


def label(image: Candidate) -> str:
    """What messages call an image."""
    return str(image.target or image.kind)


def specific_error(refused: Iterable[Judgement[Candidate]]) -> Status | None:
    """The first error that says more than that an image is not for this GPU."""
    for judgement in refused:
        if judgement.error and judgement.error is not Status.NO_BINARY_FOR_GPU:
            return judgement.error
    return None
