"""Choosing tools: what the user names; else a pinned part that is fetched; else an installed one; else fetch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import cached_property

from fatbin.errors import InputError, ToolchainError
from fatbin.support.files import StrPath
from fatbin.targets.driver_version import Driver
from fatbin.targets.tables import architectures, ptx_isa_of
from fatbin.targets.target import Target, Version
from fatbin.toolchain import tools
from fatbin.toolchain.parts import CLANG, Part, parts, pinned_toolkits
from fatbin.toolchain.process import Runner
from fatbin.toolchain.tools import Clang, Toolkit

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


class Toolchain:
    """Hands out clang, headers and ptxas for targets. With `cuda`, all of CUDA comes from that one version."""

    def __init__(
        self,
        runner: Runner,
        *,
        clang: StrPath | None = None,
        cuda_paths: Sequence[StrPath] = (),
        cuda: str | None = None,
        offline: bool = False,
    ) -> None:
        self.runner = runner
        self.offline = offline or os.environ.get("FATBIN_OFFLINE", "0") not in ("", "0")
        self._named_clang = os.fspath(clang) if clang else os.environ.get("FATBIN_CLANG")
        self._named_roots = [os.fspath(path) for path in cuda_paths] or os.environ.get("FATBIN_CUDA_PATH", "").split(
            os.pathsep
        )
        self._cuda = cuda
        self._fetched = tools.fetched_toolkits()
        if cuda and not self._pinned and not self._only(self._named + self._installed):
            known = ", ".join(map(str, pinned_toolkits()))
            raise InputError(f"--cuda {cuda}: no such toolkit is installed; those that can be fetched are {known}")

    def prepare(self, targets: Sequence[Target], *, compile: bool = True) -> None:
        """Fetch all that `targets` lack, before any is chosen: a first build then takes the tools that a second
        would.
        """
        missing: list[str] = []
        clang = self._find_clang(targets) if compile else None
        if compile and not clang:
            missing.append(CLANG)
        for target in targets:
            if compile and not self._find_headers(target, clang):
                missing.append(f"cuda-{self._wanted_headers(target)}")
            if not self._find_assemblers(target):
                missing.append(f"cuda-{self._pinned_for(target)[0]}")
        self.require(missing)

    def require(self, names: Iterable[str]) -> list[Part]:
        """The parts with these names, fetched if they were not."""
        names = list(dict.fromkeys(names))
        if unpinned := [name for name in names if name not in parts()]:
            raise ToolchainError(
                f"fatbin has no {unpinned[0]} to fetch for {os.uname().machine}; "
                "install clang and CUDA, and name them with --clang and --cuda-path"
            )
        if missing := [parts()[name] for name in names if not parts()[name].fetched]:
            if self.offline:
                raise MissingPartError(missing)
            from fatbin.toolchain.fetch import fetch

            for part in missing:
                fetch(part, self.runner.progress, lambda: self.runner.cancelled)
        self._fetched = tools.fetched_toolkits() if names else self._fetched
        return [parts()[name] for name in names]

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
        self.require([f"cuda-{self._wanted_headers(target)}"])
        if found := self._find_headers(target, clang):
            return found
        raise ToolchainError(f"{target} needs CUDA 13's headers, which clang {clang.version} cannot read; use clang 23")

    def assemblers(self, target: Target, isa: Version = _ANY_ISA) -> list[Toolkit]:
        """The toolkits whose ptxas takes PTX of version `isa` for `target`, oldest first. Empty if none can be had."""
        found = self._find_assemblers(target, isa)
        pinned = self._pinned_for(target, isa, required=False)
        if not found and pinned:
            self.require([f"cuda-{pinned[0]}"])
            return self._find_assemblers(target, isa)
        return found

    def assemblers_for(self, target: Target, isa: Version, drivers: Sequence[Driver]) -> list[Toolkit]:
        """As `assemblers`, for cubins that all of `drivers` take."""

        def serves(version: Version) -> bool:
            return all(driver.loads_cubins_of(version) for driver in drivers)

        found = [kit for kit in self._find_assemblers(target, isa) if serves(kit.version)]
        pinned = [version for version in self._pinned_for(target, isa, required=False) if serves(version)]
        if not found and pinned:
            self.require([f"cuda-{pinned[0]}"])
            return [kit for kit in self._fetched if kit.version in pinned]
        return found

    def at_hand(self) -> list[Toolkit]:
        """Every toolkit that needs no download, oldest first."""
        return sorted(self._only(self._named + self._fetched + self._installed), key=lambda toolkit: toolkit.version)

    def pinned_choice(self, target: Target) -> tuple[Version, Version]:
        """The pinned toolkits that we would take the headers and ptxas of `target` from."""
        return self._wanted_headers(target), self._pinned_for(target)[0]

    @cached_property
    def _named(self) -> list[Toolkit]:
        found = (tools.toolkit_at(root, "named") for root in self._named_roots if root)
        return sorted(found, key=lambda toolkit: toolkit.version)

    @cached_property
    def _installed(self) -> list[Toolkit]:
        return tools.installed_toolkits()

    @property
    def _pinned(self) -> list[Version]:
        return [version for version in pinned_toolkits() if self._allows(version)]

    def _allows(self, version: Version) -> bool:
        return not self._cuda or self._cuda in (str(version), str(version.major))

    def _only(self, toolkits: list[Toolkit]) -> list[Toolkit]:
        return [toolkit for toolkit in toolkits if self._allows(toolkit.version)]

    def _pinned_for(self, target: Target, isa: Version = _ANY_ISA, required: bool = True) -> list[Version]:
        found = [version for version in self._pinned if tools.builds(version, target) and ptx_isa_of(version) >= isa]
        if found or not required:
            return found
        row = architectures()[target.as_cubin]
        span = f"{row.first_toolkit} to {row.last_toolkit}" if row.last_toolkit else f"{row.first_toolkit} or later"
        raise InputError(f"CUDA {self._cuda} cannot build {target}, which needs CUDA {span}; leave out --cuda")

    def _wanted_headers(self, target: Target) -> Version:
        pinned = self._pinned_for(target)
        return _USUAL_HEADERS if _USUAL_HEADERS in pinned else pinned[-1]

    def _find_clang(self, targets: Sequence[Target]) -> Clang | None:
        if self._named_clang:
            clang = tools.clang_at(self._named_clang, "named")
            if unknown := [str(target) for target in targets if not clang.stand_in(target)]:
                raise ToolchainError(
                    f"{clang.path} is clang {clang.version}, which cannot build {', '.join(unknown)}; "
                    "leave out --clang and FATBIN_CLANG to use the pinned one"
                )
            return clang
        return tools.fetched_clang() or next(
            (
                clang
                for clang in tools.installed_clangs()
                if all(clang.stand_in(target) == target.as_cubin for target in targets)
                and (clang.major >= 22 or not (self._cuda or "").startswith("13"))
            ),
            None,
        )

    def _find_headers(self, target: Target, clang: Clang | None) -> Toolkit | None:
        def suitable(toolkits: list[Toolkit]) -> list[Toolkit]:
            usable = [kit for kit in self._only(toolkits) if kit.builds(target) and (not clang or clang.reads(kit))]
            return [kit for kit in usable if kit.origin == "fetched" or kit.complete]

        if named := suitable(self._named):
            return named[-1]
        fetched = suitable(self._fetched)
        if wanted := [kit for kit in fetched if kit.version == self._wanted_headers(target)]:
            return wanted[0]
        # CUDA 11's headers lack much of libcu++, so they serve a newer target only where nothing else can.
        others = suitable(self._installed)
        good = [kit for kit in others if kit.version.major >= 12 or self._cuda or target.number < 50]
        last_resort = (others + fetched) * self.offline
        return next(reversed(good or last_resort), None)

    def _find_assemblers(self, target: Target, isa: Version = _ANY_ISA) -> list[Toolkit]:
        def suitable(toolkits: list[Toolkit]) -> list[Toolkit]:
            return [kit for kit in self._only(toolkits) if kit.builds(target) and kit.ptx_isa >= isa]

        if named := suitable(self._named):
            return named
        fetched = suitable(self._fetched)
        if fetched and (self.offline or fetched[0].version == self._pinned_for(target, isa)[0]):
            return fetched
        # The oldest pinned ptxas is worth a download, unless the machine has a toolkit of its own.
        installed = suitable(self._installed)
        return (fetched or installed) if installed else []
