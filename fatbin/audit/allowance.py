"""A policy's allowances: kernels of some binaries that need not be served on some GPUs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from fatbin.formats.device.demangle import matches
from fatbin.formats.exclusions import Exclusions
from fatbin.targets.gpu import Gpu

_EVERY_KERNEL = "*"


class Allowance(NamedTuple):
    #: What messages call it.
    name: str
    path: str = "*"
    #: Each stands for every GPU of its capability, on the driver that it names or else on any.
    #: If it is empty, the allowance is for all GPUs.
    gpus: tuple[Gpu, ...] = ()
    kernels: tuple[str, ...] = (_EVERY_KERNEL,)
    reason: str = ""

    def is_for_path(self, path: str) -> bool:
        """`path` starts at the input, so that the folders above that cannot decide a gate."""
        return _glob_fits(self.path, path)

    def is_for_gpu(self, gpu: Gpu) -> bool:
        on_any_driver = any(named.driver_assumed and named.capability == gpu.capability for named in self.gpus)
        return not self.gpus or on_any_driver or self.names_driver_of(gpu)

    def names_driver_of(self, gpu: Gpu) -> bool:
        on_a_driver = (named for named in self.gpus if not named.driver_assumed)
        return any((named.capability, named.driver.cuda) == (gpu.capability, gpu.driver.cuda) for named in on_a_driver)


class Excuse(NamedTuple):
    """What the allowances make of some kernels that fall short."""

    #: Those that match any of the kernels.
    matching: tuple[Allowance, ...] = ()
    #: Whether together they excuse them all.
    holds: bool = False
    #: Whether they match every kernel, but do not name a driver that is too old.
    lacks_driver: bool = False

    @property
    def reason(self) -> str:
        return "; ".join(allowance.reason or allowance.name for allowance in self.matching)


def excuse(
    allowances: Sequence[Allowance], path: str, gpu: Gpu, kernels: Collection[str], *, driver_too_old: bool = False
) -> Excuse:
    """With no `kernels`, the binary as a whole falls short, and only an allowance for every kernel excuses it.

    A driver that is too old is excused only by name, so that an allowance for variants cannot hide a new requirement.
    """
    applying = [allowance for allowance in allowances if allowance.is_for_gpu(gpu) and allowance.is_for_path(path)]
    found = _cover(applying, kernels)
    if not driver_too_old or not found.holds:
        return found
    by_name = _cover([allowance for allowance in applying if allowance.names_driver_of(gpu)], kernels)
    return found._replace(holds=by_name.holds, lacks_driver=not by_name.holds)


def why_unused(allowance: Allowance, paths: Iterable[str], gpus: Iterable[Gpu]) -> str:
    """A warning for an allowance that has matched nothing in a check of these binaries and GPUs."""
    if not any(map(allowance.is_for_path, paths)):
        cause = "no binary has such a path"
    elif not any(map(allowance.is_for_gpu, gpus)):
        cause = "none of its GPUs is checked"
    else:
        cause = "no kernel that it names falls short"
    return f"{allowance.name} matches nothing: {cause}"


def _cover(allowances: Sequence[Allowance], kernels: Collection[str]) -> Excuse:
    matching = []
    rest = set(kernels)
    for allowance in allowances:
        if _EVERY_KERNEL in allowance.kernels:
            matched = set(kernels)
        elif not (matched := {kernel for kernel in kernels if matches(kernel, allowance.kernels)}):
            continue
        matching.append(allowance)
        rest -= matched
    return Excuse(tuple(matching), holds=bool(matching) and not rest)


@lru_cache(maxsize=1 << 16)
def _glob_fits(glob: str, path: str) -> bool:
    """As for --exclude, but a folder's name alone does not stand for the files in it."""
    below_input = f"./{path}"  # So that */tests/* fits the tests at the top.
    return Exclusions([glob]).excludes(below_input, root=below_input)
