"""All that a verdict needs of one binary. It holds none of the binary's bytes, so thousands can be kept at once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from fatbin.audit.host_side import HostSide, read_host_side
from fatbin.audit.units import Units, read_units
from fatbin.errors import FormatError
from fatbin.formats.device.container import Container, OffloadRuntime
from fatbin.formats.device.image import is_opaque
from fatbin.formats.device.integrity import check_recorded
from fatbin.formats.host.elf_host import ElfHost
from fatbin.formats.host.host_file import FATBINS
from fatbin.formats.host.offload_runtimes import OPENMP_IMAGES, is_compressed_by_dpcpp
from fatbin.formats.host.registration import registered_kernels
from fatbin.formats.locate import ReadFailure, ScannedFile
from fatbin.formats.packages.registry import ZIP
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import Loader
from fatbin.targets.target import Target

_LINKERS_KINDS = ("lto-ir", "bitcode", "relocatable-ptx")


class NotJudged(Enum):
    """Why some device code is listed, and not judged."""

    LINKER_INPUT = auto()
    UNDECODED = auto()
    OTHER_VENDOR = auto()


_LAST_RESORTS = (NotJudged.LINKER_INPUT, NotJudged.UNDECODED)


class Emptied(NamedTuple):
    """What is known of the containers that have no image left."""

    #: The kernels that the host registers, and that no other container has.
    kernels: frozenset[str] = frozenset()
    #: Whether there may be others, of which a stripped file shows nothing.
    may_hide_kernels: bool = False


@dataclass(frozen=True, eq=False)
class Profile:
    path: str
    units: Sequence[Units] = ()
    set_aside: dict[NotJudged, list[Units]] = field(default_factory=dict)
    emptied: Emptied = field(default_factory=Emptied)
    host: HostSide = field(default_factory=HostSide)
    failures: Sequence[ReadFailure] = ()
    #: Whether it has any container or image, with kernels or not.
    has_device_code: bool = False
    #: Whether it is an object file, a static library or bitcode, which nothing can load as it is.
    is_unlinked: bool = False
    is_bare_ptx: bool = False
    #: Whether `pack` takes the file.
    is_bundle: bool = False
    #: The file or wheel to give `retarget`, if that can add to this binary.
    file_to_retarget: str = ""
    #: That of the whole file, unpacked.
    size: int = 0
    #: Its path from the input down.
    name: str = ""

    @property
    def targets(self) -> set[Target]:
        """Those of the cubins and PTX that are judged."""
        return {target for units in self.units for target in units.targets}

    @property
    def built_for(self) -> set[Target]:
        """As `targets`, with those that have been pruned."""
        return {target for units in self.units for target in units.built_for}

    @property
    def has_kernels(self) -> bool:
        return bool(self.units or self.emptied.kernels or self.emptied.may_hide_kernels)

    def with_nothing_aside(self) -> Profile:
        """For a binary that has nothing else to be judged by. Other vendors' code stays aside."""
        returned = [units for why in _LAST_RESORTS for units in self.set_aside.get(why, ())]
        staying = {why: units for why, units in self.set_aside.items() if why not in _LAST_RESORTS}
        return replace(self, units=[*self.units, *returned], set_aside=staying)


def read_profile(file: ScannedFile, gpus: Sequence[Gpu], loader: Loader) -> Profile:
    """Read the cubins, and the PTX that `gpus` would take."""
    if file.failures:
        return Profile(file.path, failures=file.failures)
    try:
        check_recorded(file.images)
        return _read_profile(file, gpus, loader)
    except FormatError as error:
        return Profile(file.path, failures=[ReadFailure(f"{file.path}: {error}")])


def _read_profile(file: ScannedFile, gpus: Sequence[Gpu], loader: Loader) -> Profile:
    if not file.containers:
        return Profile(file.path, host=read_host_side(file), size=file.size, name=file.name)
    first = file.containers[0]
    is_bare = first.format == "bare"
    is_linked = file.host is not None and not file.host.is_object
    is_bitcode = is_bare and first.images[0].kind == "bitcode"
    judged = []
    set_aside: dict[NotJudged, list[Units]] = {}
    for units in read_units(file, gpus, loader):
        if why := _why_aside(units, is_linked):
            set_aside.setdefault(why, []).append(units)
        else:
            judged.append(units)
    return Profile(
        file.path,
        judged,
        set_aside,
        _read_emptied(file),
        read_host_side(file),
        has_device_code=True,
        is_unlinked=is_bitcode or (file.host is not None and not is_linked),
        is_bare_ptx=is_bare and first.images[0].kind == "ptx",
        is_bundle=not file.enclosure and not file.host and first.format == "fatbin" and len(file.containers) == 1,
        file_to_retarget=_file_on_disk(file) if _can_be_retargeted(file) else "",
        size=file.size,
        name=file.name,
    )


def _file_on_disk(file: ScannedFile) -> str:
    return file.path.rpartition("!")[0] if file.enclosure else file.path


def _can_be_retargeted(file: ScannedFile) -> bool:
    """The editors of `fatbin.rewrite` decide that. This foretells it for the sake of advice, and a test compares."""
    first = file.containers[0]
    if file.enclosure and (file.enclosure != (ZIP,) or first.format == "bare"):
        return False
    if any(found.runtime and not _may_move(found, file) for found in file.containers):
        return False
    if file.host:
        return isinstance(file.host, ElfHost) and not file.host.keeps_link_relocations
    return first.format in ("fatbin", "bare") and first.offset == 0


def _may_move(container: Container, file: ScannedFile) -> bool:
    """For the images of OpenMP or SYCL. Only `retarget` looks at their tables."""
    is_linked = file.host is not None and not file.host.is_object and not file.members
    is_from_partial_link = container.runtime is OffloadRuntime.OPENMP and container.section != OPENMP_IMAGES
    return is_linked and not is_from_partial_link and not is_compressed_by_dpcpp(container)


def _why_aside(units: Units, is_linked: bool) -> NotJudged | None:
    shape = units.shape
    if not units.some_kernels and not any(label.damage for label in shape.labels):
        kinds = {label.kind for label in shape.labels if is_opaque(label.kind)}
        if not kinds:
            return NotJudged.OTHER_VENDOR
        return NotJudged.LINKER_INPUT if kinds <= set(_LINKERS_KINDS) and not is_linked else NotJudged.UNDECODED
    cubins = [label for label in shape.labels if label.kind == "cubin"]
    is_relocatable = shape.prelink or (bool(cubins) and all(label.needs_linking for label in cubins))
    # A program that registers relocatable code has missed its device link, and fails.
    is_registered = is_linked and not shape.pooled
    return NotJudged.LINKER_INPUT if is_relocatable and not is_registered else None


def _read_emptied(file: ScannedFile) -> Emptied:
    kernels: set[str] = set()
    may_hide_kernels = False
    for part in file.members or [file]:
        if part.host and any(found.section == FATBINS and not found.images for found in part.containers):
            registered = registered_kernels(part.host)
            present = Counter(
                name
                for found in part.containers
                for name in set().union(*(image.kernel_names for image in found.images))
            )
            kernels.update(registered.names - present)
            may_hide_kernels = may_hide_kernels or not registered.is_complete
    return Emptied(frozenset(kernels), may_hide_kernels)
