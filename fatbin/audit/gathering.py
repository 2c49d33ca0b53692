"""Reading all that a check is given into profiles, each with the package that it belongs to."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from fatbin.audit.profile import Profile, read_profile
from fatbin.audit.sizes import BinarySizes, measure
from fatbin.audit.threads import read_files
from fatbin.errors import FormatError
from fatbin.formats.bundle import Bundle
from fatbin.formats.exclusions import Exclusions
from fatbin.formats.locate import ScannedFile
from fatbin.formats.packages.ownership import PackageId
from fatbin.formats.scan import Scanner
from fatbin.support.files import StrPath
from fatbin.support.progress import Meter, Progress
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import Loader

_STEPS_PER_INPUT = 1000


@dataclass(frozen=True)
class ReadInput:
    """A path that the user named, or all the distributions that they did."""

    name: str
    #: Those of its files that have device code, need a CUDA runtime or cannot be read.
    profiles: list[Profile]
    owners: dict[Profile, PackageId | None]
    #: Whether it is a folder or a package, as against one binary.
    holds_files: bool
    #: The bytes of its files on disk, but for those that are excluded.
    size: int
    #: The part of that which lies in each wheel, conda package or Debian package.
    package_sizes: dict[str, int]
    #: For each binary, where its bytes go. It is filled in only on request.
    breakdown: list[BinarySizes]


def read_inputs(
    paths: Sequence[StrPath | Bundle],
    distributions: Sequence[str],
    exclusions: Exclusions,
    gpus: Sequence[Gpu],
    loader: Loader,
    progress: Progress,
    *,
    with_breakdown: bool = False,
) -> list[ReadInput]:
    def read(file: ScannedFile) -> tuple[Profile, BinarySizes | None]:
        return read_profile(file, gpus, loader), measure(file) if with_breakdown and file.containers else None

    inputs = []
    for name, scanner, files in _scans(paths, distributions, exclusions, progress):
        profiles = []
        breakdown = []
        holds_files = True
        for profile, sizes in read_files(files, read):
            holds_files = holds_files and profile.path != name
            if profile.has_device_code or profile.failures or profile.host.runtime:
                profiles.append(profile)
            if sizes:
                breakdown.append(sizes)
        owners = {profile: scanner.ownership.owner(profile.path) for profile in profiles}
        packages = {path: size for path, size in scanner.file_sizes.items() if scanner.ownership.is_package(path)}
        size = sum(scanner.file_sizes.values())
        inputs.append(ReadInput(name, profiles, owners, holds_files, size, packages, breakdown))
    return inputs


def measure_inputs(paths: Sequence[StrPath | Bundle], progress: Progress) -> tuple[int, list[BinarySizes]]:
    """Return the bytes of all the files on disk, and the sizes of each binary. No verdict is prepared."""
    size = 0
    breakdown: list[BinarySizes] = []
    for _, scanner, files in _scans(paths, (), Exclusions(), progress):
        breakdown += read_files((file for file in files if file.containers or file.failures), measure)
        size += sum(scanner.file_sizes.values())
    return size, breakdown


def _scans(
    paths: Sequence[StrPath | Bundle], distributions: Sequence[str], exclusions: Exclusions, progress: Progress
) -> Iterator[tuple[str, Scanner, Iterable[ScannedFile]]]:
    """For each input: its name, its files, and the scanner, which knows all of them once they have been passed."""
    scans: list[tuple[str, Callable[[Scanner], Iterable[ScannedFile]]]] = []
    for path in paths:
        name = path.name if isinstance(path, Bundle) else os.fspath(path)
        if exclusions.excludes(name, root=name):
            progress.note(f"{name} is excluded whole")
        else:
            scans.append((name, partial(Scanner.scan, path=path)))
    if distributions:
        scans.append((", ".join(distributions), partial(_scan_installed, names=distributions)))
    meter = Meter(progress, "Reading", dict.fromkeys(range(len(scans)), _STEPS_PER_INPUT))
    for index, (name, scan) in enumerate(scans):
        scanner = Scanner(exclusions, on_progress=partial(_report_share, meter, index))
        yield name, scanner, scan(scanner)
        meter.finish(index)


def _report_share(meter: Meter, index: int, share: float) -> None:
    meter.reach(index, min(int(share * _STEPS_PER_INPUT), _STEPS_PER_INPUT - 1))


def _scan_installed(scanner: Scanner, names: Sequence[str]) -> Iterator[ScannedFile]:
    from fatbin.formats.packages.installed import with_dependencies

    files_by_root: dict[str, list[str]] = {}
    for installed in with_dependencies(names):
        if scanner.exclusions.excludes(installed.name):
            continue
        if installed.problem:
            yield ScannedFile.damaged(installed.name, FormatError(installed.problem), opened=False)
        elif installed.project:
            scanner.ownership.add_folder(PackageId(installed.name, installed.version, installed.project))
            yield from scanner.scan(installed.project)
        for path in installed.lost_binaries():
            if not scanner.exclusions.excludes(path, installed.root):
                yield ScannedFile.damaged(path, FormatError(f"{installed.name} lists it, and it is gone"), opened=False)
        if installed.files:
            files_by_root.setdefault(installed.root, []).extend(installed.files)
    for root, files in files_by_root.items():
        yield from scanner.scan_listed(root, files)
