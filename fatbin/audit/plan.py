"""The smallest list of targets that serves a fleet natively."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fatbin.errors import InputError
from fatbin.targets.arch_list import OLDEST_BUILDABLE
from fatbin.targets.gpu import Gpu
from fatbin.targets.ranking import Standing, fit
from fatbin.targets.tables import architecture, releases
from fatbin.targets.target import Target, Version

FORMATS = ("fatbin", "nvcc", "cmake", "torch")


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
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")


def plan_for(gpus: Sequence[Gpu]) -> Plan:
    served: dict[Target, list[Gpu]] = {}
    for gpu in sorted(gpus, key=lambda gpu: gpu.capability):
        if mismatch := gpu.driver_mismatch():
            raise InputError(f"no target can serve {gpu.name}: {mismatch[0]}. {mismatch[1]}")
        if not architecture(gpu.capability.number):
            raise InputError(f"no toolkit that fatbin knows builds for capability {gpu.capability}")
        target = next((target for target in served if fit(target, gpu.capability) is Standing.LOADS), gpu.target)
        served.setdefault(target, []).append(gpu)
    ranges: list[ToolkitRange] = []
    for need in sorted((_toolkits(*item) for item in served.items()), key=lambda need: need.newest):
        if ranges and need.oldest <= ranges[-1].newest:
            last = ranges.pop()
            need = ToolkitRange(max(last.oldest, need.oldest), last.newest, tuple(sorted(last.targets + need.targets)))
        ranges.append(need)
    return Plan((*served, max(served).as_ptx), tuple(ranges))


def _toolkits(target: Target, gpus: list[Gpu]) -> ToolkitRange:
    row = architecture(target.number)
    assert row
    usable = [
        r.cuda for r in releases() if row.built_by(r.cuda) and all(gpu.driver.loads_cubins_of(r.cuda) for gpu in gpus)
    ]
    return ToolkitRange(row.first_toolkit, max(usable, default=row.first_toolkit), (target,))
