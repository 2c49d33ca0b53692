"""Which of a check's binaries are judged. What cannot be judged is only listed, as long as something else is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fatbin.audit.gathering import ReadInput
from fatbin.audit.profile import Aside, Profile
from fatbin.formats.packages.ownership import PackageId


@dataclass(frozen=True, eq=False)
class Batch:
    """Binaries that are judged together: those of a package, or those of one input that belong to none."""

    source: str
    package: PackageId | None
    profiles: Sequence[Profile]


@dataclass
class Triage:
    batches: list[Batch] = field(default_factory=list)
    #: The binaries with code that is set aside, whether or not they have other code too.
    listed: list[Profile] = field(default_factory=list)
    #: Folders and packages that have no kernel, in a check of others that do.
    harmless: list[ReadInput] = field(default_factory=list)
    #: The other inputs that have no kernel. They fail: the user took them for something else.
    without_kernels: list[ReadInput] = field(default_factory=list)


def triage(inputs: Sequence[ReadInput]) -> Triage:
    found = Triage()
    has_kernels_elsewhere = any(profile.has_kernels for source in inputs for profile in source.profiles)
    for source in inputs:
        packages = _by_package(source)
        profiles = [profile for package in packages.values() for profile in package]
        has_something = any(
            profile.has_kernels or profile.failures or _is_for_linker(profile, source) for profile in profiles
        )
        if not has_something and not (source.holds_files and has_kernels_elsewhere):
            found.without_kernels.append(source)
            continue
        listed = [profile for profile in profiles if profile.set_aside]
        found.listed += listed
        if not has_something and not listed:
            found.harmless.append(source)
        for package, its_profiles in packages.items():
            judged = [
                profile for profile in its_profiles if profile.has_kernels or profile.failures or profile.host.runtime
            ]
            if judged:
                found.batches.append(Batch(source.name, package, judged))
    return found


def _by_package(source: ReadInput) -> dict[PackageId | None, list[Profile]]:
    """In a package that has no kernel to judge, code that we cannot decode is judged after all, and cannot pass."""
    packages: dict[PackageId | None, list[Profile]] = {}
    for profile in source.profiles:
        packages.setdefault(source.owners[profile], []).append(profile)
    for package, profiles in packages.items():
        if not any(profile.has_kernels for profile in profiles):
            packages[package] = [
                profile if _stays_aside(profile, source) else profile.with_nothing_aside() for profile in profiles
            ]
    return packages


def _stays_aside(profile: Profile, source: ReadInput) -> bool:
    return _is_for_linker(profile, source) or set(profile.set_aside) <= {Aside.OTHER_VENDOR}


def _is_for_linker(profile: Profile, source: ReadInput) -> bool:
    """A relocatable bundle that the user names may be meant to load, and is judged as if it were."""
    has_only_linker_input = set(profile.set_aside) - {Aside.OTHER_VENDOR} == {Aside.LINKER_INPUT}
    return has_only_linker_input and (profile.is_unlinked or source.holds_files)
