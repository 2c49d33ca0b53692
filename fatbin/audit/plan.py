"""The smallest list of targets that serves a fleet natively."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.targets.advice import advise_on_driver
from fatbin.targets.arch_list import OLDEST_BUILDABLE
from fatbin.targets.gpu import Gpu
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.tables import architecture, releases
from fatbin.targets.target import Target, Version

SPELLINGS = ("fatbin", "nvcc", "cmake", "torch")


class ToolkitRange(NamedTuple):
    """Any toolkit from `oldest` to `newest` builds `targets` into cubins that their GPUs' drivers take."""

    oldest: Version
    newest: Version
    targets: tuple[Target, ...]


@dataclass(frozen=True)
class Plan:
    """`targets` has the cubins, then PTX for GPUs to come. `toolkits` is as short as it can be."""

    targets: tuple[Target, ...]
    toolkits: tuple[ToolkitRange, ...]

    def spell(self, format: str = "fatbin") -> str:
        """For `--arch`, for nvcc's command line, for CMAKE_CUDA_ARCHITECTURES or for TORCH_CUDA_ARCH_LIST."""
        *cubins, future = self.targets
        if format == "fatbin":
            if cubins[0].number < OLDEST_BUILDABLE:
                raise InputError(f"fatbin cannot build {cubins[0]}, which needs CUDA 10.2; use --format nvcc")
            return ",".join(map(str, self.targets))
        if format == "nvcc":
            return " ".join(f"-gencode arch={target.as_ptx},code={target}" for target in self.targets)
        if format == "cmake":
            return ";".join([*(f"{target.number}-real" for target in cubins[:-1]), str(future.number)])
        if format == "torch":
            return ";".join(str(target.capability) for target in cubins) + "+PTX"
        raise InputError(f"unknown format {format!r}; choose from {', '.join(SPELLINGS)}")


def plan_for(gpus: Sequence[Gpu]) -> Plan:
    served: dict[Target, list[Gpu]] = {}
    for gpu in sorted(gpus, key=lambda gpu: gpu.capability):
        if mismatch := gpu.driver_mismatch():
            raise InputError(f"no target can serve {gpu.name}: {mismatch}. {advise_on_driver(gpu)}")
        if not architecture(gpu.capability.number):
            raise InputError(f"no toolkit that fatbin knows builds for capability {gpu.capability}")
        suitable = (target for target in served if fit(target, gpu.capability) is Standing.LOADS)
        served.setdefault(next(suitable, gpu.target), []).append(gpu)
    ranges = [_toolkits_for(target, its_gpus) for target, its_gpus in served.items()]
    return Plan((*served, max(served).as_ptx), _merge_overlapping(ranges))


def _toolkits_for(target: Target, gpus: list[Gpu]) -> ToolkitRange:
    row = architecture(target.number)
    assert row
    builders = [release.cuda for release in releases() if row.built_by(release.cuda)]
    usable = [toolkit for toolkit in builders if all(gpu.driver.loads_cubins_of(toolkit) for gpu in gpus)]
    return ToolkitRange(row.first_toolkit, max(usable, default=row.first_toolkit), (target,))


def _merge_overlapping(ranges: list[ToolkitRange]) -> tuple[ToolkitRange, ...]:
    merged: list[ToolkitRange] = []
    for current in sorted(ranges, key=lambda toolkits: toolkits.newest):
        if merged and current.oldest <= merged[-1].newest:
            last = merged[-1]
            targets = tuple(sorted(last.targets + current.targets))
            merged[-1] = ToolkitRange(max(last.oldest, current.oldest), last.newest, targets)
        else:
            merged.append(current)
    return tuple(merged)
