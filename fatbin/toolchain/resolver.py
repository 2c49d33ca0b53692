"""Choosing tools: what the user names; else a pinned part that is fetched; else an installed one; else fetch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from fatbin.errors import InputError, ToolchainError
from fatbin.support.settings import is_set
from fatbin.targets.driver_version import Driver
from fatbin.targets.tables import architectures, ptx_isa_of
from fatbin.targets.target import Target, Version
from fatbin.toolchain.clang import Clang, clang_at, fetched_clang, installed_clangs
from fatbin.toolchain.parts import CLANG, Part, parts, pinned_toolkits, runtime_part, toolkit_part
from fatbin.toolchain.process import Runner
from fatbin.toolchain.toolkit import (
    Toolkit,
    builds,
    fetched_toolkits,
    installed_toolkits,
    pinned_toolkit,
    supports,
    toolkit_at,
)

#: The headers that we prefer: the newest that still reach back to Maxwell.
_USUAL_HEADERS = Version(12, 9)
_ANY_ISA = Version(0, 0)


class MissingPartError(ToolchainError):
    def __init__(self, missing: Sequence[Part]) -> None:
        listed = ", ".join(f"{part.name} ({part.download_size / 1e6:.0f} MB)" for part in missing)
        super().__init__(
            f"offline, and the toolchain lacks {listed}.\n"
            f"Run `fatbin toolchain fetch {' '.join(part.name for part in missing)}` where there is a network "
            "(FATBIN_TOOLCHAIN_DIR can be copied here), or name installed tools with --clang and --cuda-path."
        )


class ToolChoices(NamedTuple):
    """What the user has asked for. Where these say nothing, the FATBIN_ variables of the same names apply."""

    clang: str | None = None
    cuda_paths: tuple[str, ...] = ()
    #: A version such as "12" or "12.9", from which all of CUDA has to come.
    cuda: str | None = None
    offline: bool = False
    #: For a whole program, the toolkit of its runtime. Every target takes its headers, and no older major's ptxas.
    runtime: Toolkit | None = None


class Toolchain:
    """Hands out clang, headers and ptxas for targets."""

    def __init__(self, runner: Runner, choices: ToolChoices | None = None) -> None:
        self.runner = runner
        self._choices = choices or ToolChoices()
        self._offline = self._choices.offline or is_set("FATBIN_OFFLINE")
        self._cuda = self._choices.cuda
        self._fetched = self._allowed(fetched_toolkits())
        self._pinned = [version for version in pinned_toolkits() if self._allows(version)]
        if self._cuda and not (self._pinned or self._named or self._installed):
            known = ", ".join(map(str, pinned_toolkits()))
            raise InputError(
                f"--cuda {self._cuda}: no such toolkit is installed; those that can be fetched are {known}"
            )

    def without_downloads(self) -> Toolchain:
        """One like this, which makes do with the tools at hand."""
        return Toolchain(self.runner, self._choices._replace(offline=True))

    def prepare(self, targets: Sequence[Target], *, compile: bool = True) -> None:
        """Fetch all that `targets` lack before any tool is chosen, so that a first build uses what a second would."""
        missing: list[str] = []
        clang = self._find_clang(targets) if compile else None
        if compile and not clang:
            missing.append(CLANG)
        for target in targets:
            if compile and not self._find_headers(target, clang):
                missing.append(toolkit_part(self._wanted_headers(target)))
            if not self._find_assemblers(target):
                missing.append(toolkit_part(self._pinned_builders(target)[0]))
        if missing:
            self.require(missing)

    def require(self, names: Iterable[str]) -> list[Part]:
        """The parts with these names, fetched if they were not."""
        required = [_pinned_part(name) for name in dict.fromkeys(names)]
        if missing := [part for part in required if not part.fetched]:
            if self._offline:
                raise MissingPartError(missing)
            from fatbin.toolchain.fetch import fetch

            for part in missing:
                fetch(part, self.runner.progress, lambda: self.runner.cancelled)
        self._fetched = self._allowed(fetched_toolkits())
        return required

    def clang(self, targets: Sequence[Target] = ()) -> Clang:
        """One clang that knows all of `targets`."""
        if found := self._find_clang(targets):
            return found
        self.require([CLANG])
        return self.clang(targets)

    def headers(self, target: Target, clang: Clang) -> Toolkit:
        """The toolkit whose headers and libdevice `target` is compiled with."""
        if found := self._find_headers(target, clang):
            return found
        self.require([toolkit_part(self._wanted_headers(target))])
        if found := self._find_headers(target, clang):
            return found
        raise ToolchainError(f"{target} needs CUDA 13's headers, which clang {clang.version} cannot read; use clang 23")

    def assemblers(self, target: Target, isa: Version = _ANY_ISA, drivers: Sequence[Driver] = ()) -> list[Toolkit]:
        """The toolkits whose ptxas takes PTX of version `isa` for `target`, and makes cubins that `drivers` all take.

        The oldest comes first. The list is empty if none can be had.
        """

        def serves_drivers(version: Version) -> bool:
            return all(driver.loads_cubins_of(version) for driver in drivers)

        found = [toolkit for toolkit in self._find_assemblers(target, isa) if serves_drivers(toolkit.version)]
        pinned = [version for version in self._pinned_assemblers(target, isa) if serves_drivers(version)]
        if found or not pinned:
            return found
        self.require([toolkit_part(pinned[0])])
        return [toolkit for toolkit in self._fetched if toolkit.version in pinned]

    def runtime(self, targets: Sequence[Target]) -> Toolkit:
        """The newest toolkit whose runtime supports all of `targets`. It need not know the newer ones.

        A pinned one is returned whether or not it is fetched yet.
        """

        def can_link(toolkit: Toolkit) -> bool:
            return supports(toolkit.version, targets) and toolkit.complete and bool(toolkit.library_folder)

        if named := list(filter(can_link, self._named)):
            return named[-1]
        pinned = [pinned_toolkit(version) for version in self._pinned if supports(version, targets)]
        if pinned and (pinned[-1] in self._fetched or not self._offline):
            return pinned[-1]
        if others := pinned + list(filter(can_link, self._installed)):
            return others[-1]
        oldest = min(targets, key=lambda target: target.number, default=None)
        if oldest and self._cuda and not supports(Version.parse(self._cuda), targets):
            raise InputError(f"CUDA {self._cuda}'s runtime does not support {oldest}; leave out --cuda, or that target")
        raise ToolchainError(f"CUDA {self._cuda} is installed without its headers or its runtime; leave out --cuda")

    def runtime_libraries(self, toolkit: Toolkit) -> str:
        """The folder of the toolkit's libcudart."""
        if toolkit.origin != "fetched":
            return toolkit.library_folder
        (part,) = self.require([runtime_part(toolkit.version)])
        return f"{part.folder}/lib"

    def available(self) -> list[Toolkit]:
        """Every toolkit that needs no download, oldest first."""
        return sorted(self._named + self._fetched + self._installed, key=lambda toolkit: toolkit.version)

    def pinned_choice(self, target: Target) -> tuple[Version, Version]:
        """The pinned toolkits that we would take the headers and ptxas of `target` from."""
        return self._wanted_headers(target), self._pinned_builders(target)[0]

    @cached_property
    def _named(self) -> list[Toolkit]:
        roots = self._choices.cuda_paths or os.environ.get("FATBIN_CUDA_PATH", "").split(os.pathsep)
        found = [toolkit_at(root, "named") for root in roots if root]
        return self._allowed(sorted(found, key=lambda toolkit: toolkit.version))

    @cached_property
    def _installed(self) -> list[Toolkit]:
        return self._allowed(installed_toolkits())

    def _allows(self, version: Version) -> bool:
        if runtime := self._choices.runtime:
            return version.major >= runtime.version.major
        return not self._cuda or self._cuda in (str(version), str(version.major))

    def _allowed(self, toolkits: list[Toolkit]) -> list[Toolkit]:
        return [toolkit for toolkit in toolkits if self._allows(toolkit.version)]

    def _pinned_assemblers(self, target: Target, isa: Version) -> list[Version]:
        return [version for version in self._pinned if builds(version, target) and ptx_isa_of(version) >= isa]

    def _pinned_builders(self, target: Target) -> list[Version]:
        """Oldest first, and never none."""
        if found := self._pinned_assemblers(target, _ANY_ISA):
            return found
        row = architectures()[target.as_cubin]
        span = f"{row.first_toolkit} to {row.last_toolkit}" if row.last_toolkit else f"{row.first_toolkit} or later"
        if self._cuda:
            raise InputError(f"CUDA {self._cuda} cannot build {target}, which needs CUDA {span}; leave out --cuda")
        raise ToolchainError(f"{target} needs CUDA {span}, which fatbin cannot fetch; name it with --cuda-path")

    def _wanted_headers(self, target: Target) -> Version:
        pinned = self._pinned_builders(target)
        return _USUAL_HEADERS if _USUAL_HEADERS in pinned else pinned[-1]

    def _find_clang(self, targets: Sequence[Target]) -> Clang | None:
        name = self._choices.clang or os.environ.get("FATBIN_CLANG")
        if not name:
            return fetched_clang() or self._find_installed_clang(targets)
        clang = clang_at(name, "named")
        if unknown := [str(target) for target in targets if not clang.nearest_target(target)]:
            raise ToolchainError(
                f"{clang.path} is clang {clang.version}, which cannot build {', '.join(unknown)}; "
                "leave out --clang and FATBIN_CLANG to use the pinned one"
            )
        return clang

    def _find_installed_clang(self, targets: Sequence[Target]) -> Clang | None:
        """One that is older than the pinned one is taken only if that cannot be fetched."""
        can_fetch = CLANG in parts() and not self._offline
        for clang in installed_clangs():
            if can_fetch and clang.major < Version.parse(parts()[CLANG].version).major:
                continue
            knows_targets = all(clang.nearest_target(target) == target.as_cubin for target in targets)
            reads_headers = not self._cuda or clang.reads_headers_of(Version.parse(self._cuda))
            if knows_targets and reads_headers:
                return clang
        return None

    def _find_headers(self, target: Target, clang: Clang | None) -> Toolkit | None:
        def is_suitable(toolkit: Toolkit) -> bool:
            is_readable = clang is None or clang.reads_headers_of(toolkit.version)
            return toolkit.builds(target) and is_readable and (toolkit.origin == "fetched" or toolkit.complete)

        if self._choices.runtime:
            return self._choices.runtime
        if named := list(filter(is_suitable, self._named)):
            return named[-1]
        fetched = list(filter(is_suitable, self._fetched))
        for toolkit in fetched:
            if toolkit.version == self._wanted_headers(target):
                return toolkit
        installed = list(filter(is_suitable, self._installed))
        preferred = installed
        if not self._cuda and builds(_USUAL_HEADERS, target):  # Older majors' headers lack much of libcu++.
            preferred = [toolkit for toolkit in installed if toolkit.version.major >= _USUAL_HEADERS.major]
        if preferred:
            return preferred[-1]
        if self._offline and (installed or fetched):
            return (fetched or installed)[-1]
        return None

    def _find_assemblers(self, target: Target, isa: Version = _ANY_ISA) -> list[Toolkit]:
        def suitable(toolkits: list[Toolkit]) -> list[Toolkit]:
            return [toolkit for toolkit in toolkits if toolkit.builds(target) and toolkit.ptx_isa >= isa]

        if named := suitable(self._named):
            return named
        fetched = suitable(self._fetched)
        if fetched and (self._offline or fetched[0].version == self._pinned_assemblers(target, isa)[0]):
            return fetched
        # The oldest pinned ptxas is worth a download, unless the machine has a toolkit of its own.
        installed = suitable(self._installed)
        if not installed:
            return []
        return fetched or installed


def _pinned_part(name: str) -> Part:
    if name not in parts():
        raise ToolchainError(
            f"fatbin has no {name} to fetch for {os.uname().machine}; "
            "install clang and CUDA, and name them with --clang and --cuda-path"
        )
    return parts()[name]
