"""Which of a check's binaries are judged, and together with which. What cannot be judged is only listed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fatbin.audit.gathering import ReadInput
from fatbin.audit.profile import NotJudged, Profile
from fatbin.formats.packages.ownership import PackageId


@dataclass(frozen=True, eq=False)
class BinaryGroup:
    """Binaries that are judged together: those of a package, or those of one input that belong to none."""

    source: str
    package: PackageId | None
    profiles: Sequence[Profile]


@dataclass
class Triage:
    groups: list[BinaryGroup] = field(default_factory=list)
    #: The binaries with code that is set aside, whether or not they have other code too.
    listed: list[Profile] = field(default_factory=list)
    #: Folders and packages with nothing to judge or list, in a check of others that have kernels.
    empty_but_passing: list[ReadInput] = field(default_factory=list)
    #: The other inputs that have no kernel: the user took them for something else.
    empty_and_failing: list[ReadInput] = field(default_factory=list)


def triage(inputs: Sequence[ReadInput]) -> Triage:
    triaged = Triage()
    any_input_has_kernels = any(profile.has_kernels for source in inputs for profile in source.profiles)
    for source in inputs:
        packages = {package: _with_last_resorts(profiles, source) for package, profiles in _by_package(source).items()}
        profiles = [profile for its_profiles in packages.values() for profile in its_profiles]
        is_empty = not any(
            profile.has_kernels or profile.failures or _is_for_linker(profile, source) for profile in profiles
        )
        may_be_empty = source.holds_files and any_input_has_kernels
        if is_empty and not may_be_empty:
            triaged.empty_and_failing.append(source)
        elif not any(profile.set_aside or _is_judged(profile) for profile in profiles):
            triaged.empty_but_passing.append(source)
        else:
            triaged.listed += [profile for profile in profiles if profile.set_aside]
            for package, its_profiles in packages.items():
                if judged := list(filter(_is_judged, its_profiles)):
                    triaged.groups.append(BinaryGroup(source.name, package, judged))
    return triaged


def _by_package(source: ReadInput) -> dict[PackageId | None, list[Profile]]:
    packages: dict[PackageId | None, list[Profile]] = {}
    for profile in source.profiles:
        packages.setdefault(source.owners[profile], []).append(profile)
    return packages


def _with_last_resorts(package: list[Profile], source: ReadInput) -> list[Profile]:
    """In a package that has no kernel to judge, code that we cannot decode is judged after all, and cannot pass."""
    if any(profile.has_kernels for profile in package):
        return package
    return [profile if _is_for_linker(profile, source) else profile.with_nothing_aside() for profile in package]


def _is_judged(profile: Profile) -> bool:
    return bool(profile.has_kernels or profile.failures or profile.host.runtime)


def _is_for_linker(profile: Profile, source: ReadInput) -> bool:
    """A relocatable bundle that the user names may be meant to load, and is judged as if it were."""
    has_only_linker_input = set(profile.set_aside) - {NotJudged.OTHER_VENDOR} == {NotJudged.LINKER_INPUT}
    return has_only_linker_input and (profile.is_unlinked or source.holds_files)
