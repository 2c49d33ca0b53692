"""Adding cubins for some GPUs, assembled from the PTX that a binary already holds."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from fatbin.audit.coverage import Service, outcomes, stands_alone
from fatbin.formats.device.container import Container
from fatbin.formats.device.image import StoredImage
from fatbin.formats.device.packing import describe, write_entry
from fatbin.formats.host import host_file as host
from fatbin.formats.locate import Binary
from fatbin.formats.verify import read_named
from fatbin.rewrite.readback import Change
from fatbin.rewrite.rebuild import Entries, Entry, rebuilt
from fatbin.rewrite.rewriter import Rewritten, mend
from fatbin.support.cache import Cache, make_key
from fatbin.support.files import StrPath
from fatbin.support.progress import Progress
from fatbin.targets.driver_version import Driver
from fatbin.targets.gpu import FUTURE, Gpu
from fatbin.targets.ranking import Standing, best, fit, rank
from fatbin.targets.target import Target
from fatbin.toolchain.process import Runner
from fatbin.toolchain.ptxas import assemble, stored_options
from fatbin.toolchain.resolver import Toolchain
from fatbin.toolchain.tools import Toolkit

_NAMED_KERNELS = 3


class _Job(NamedTuple):
    ptx: StoredImage
    target: Target
    toolkits: tuple[Toolkit, ...]

    @property
    def key(self) -> str:
        return make_key(bytes(self.ptx.entry or self.ptx.read()), self.ptx.span, self.target)


def retarget_for(
    path: StrPath,
    output: StrPath | None,
    gpus: Sequence[Gpu],
    progress: Progress | None = None,
    jobs: int | None = None,
    **tools: Any,
) -> Rewritten:
    """`tools` are the settings of a `Toolchain`."""
    cache = Cache("build")
    try:
        return mend(path, output, gpus, _Retargeting(gpus, Toolchain(Runner(progress, jobs), **tools), cache))
    finally:
        cache.trim()


class _Retargeting:
    def __init__(self, gpus: Sequence[Gpu], toolchain: Toolchain, cache: Cache) -> None:
        self._gpus, self._toolchain, self._cache = gpus, toolchain, cache
        #: For each job: the new entry, or what ptxas said against it.
        self._done: dict[str, Entry | str] = {}

    def prepare(self, binary: Binary) -> None:
        self._run([job for _, _, job in self._jobs(binary, binary.containers) if isinstance(job, _Job)])

    def plan(self, binary: Binary, growable: Collection[Container], left: list[str]) -> dict[Container, Entries]:
        jobs = list(self._jobs(binary, growable))
        self._run([job for _, _, job in jobs if isinstance(job, _Job)])
        added: dict[Container, dict[str, Entry]] = {}
        lacking: dict[tuple[Target, str], set[str]] = {}
        for container, gpu, job in jobs:
            outcome = self._done[job.key] if isinstance(job, _Job) else job
            if isinstance(outcome, str):
                lacking.setdefault((gpu.target, outcome), set()).update(_kernels(container))
            elif isinstance(job, _Job):
                added.setdefault(container, {})[job.key] = outcome
        for gpu in self._gpus if not all(map(stands_alone, binary.containers)) else ():
            pooled = Binary(binary.path, [found for found in binary.containers if not stands_alone(found)])
            names = {
                n
                for part in outcomes(pooled, gpu, "driver")
                if part.service is not Service.NATIVE
                for n in part.kernels
            }
            lacking[gpu.target, "the program itself chooses among these images, and would not know of a new one"] = (
                names
            )
        left += [
            f"{binary.path}: no {target} for {_listed(names)}: {why}"
            for (target, why), names in lacking.items()
            if names
        ]
        return {found: _with_added(found, list(new.values())) for found, new in added.items()}

    def satisfied(self, changes: Sequence[Change]) -> bool:
        return all(change.after.verdict == "native" for change in changes)

    def _jobs(self, binary: Binary, growable: Collection[Container]) -> Iterator[tuple[Container, Gpu, _Job | str]]:
        """For each container and each GPU that it has no cubin for: the work that makes one, or why there is none."""
        linked_up = {part for parts in binary._links.values() for part in parts}
        for container in binary.containers:
            if not stands_alone(container) or container in linked_up:
                continue
            for gpu in self._gpus:
                chosen = best(rank(container.images, gpu, "driver"))
                if chosen and chosen.image.kind == "cubin" and chosen.standing is Standing.LOADS:
                    continue
                if container in binary._links or container.section == host.PRELINK_FATBINS:
                    yield container, gpu, "it is device-linked code (-rdc), which needs nvlink; build it again"
                elif isinstance(job := self._job(container, gpu), _Job) and container not in growable:
                    yield container, gpu, "its container cannot grow, because not all that refers to it is known"
                else:
                    yield container, gpu, job
                    for later in self._outranked(container, gpu) if isinstance(job, _Job) else ():
                        yield container, later, self._job(container, later)

    def _outranked(self, container: Container, gpu: Gpu) -> Iterator[Gpu]:
        """Later GPUs of its major that have PTX of their own. They would take the new cubin, made from older code."""
        for capability in sorted({image.target.capability for image in container.images if image.target}):
            if capability.major == gpu.capability.major and capability > gpu.capability:
                later = Gpu(str(capability), capability, max(gpu.driver, Driver.oldest_for(capability)))
                chosen = best(rank(container.images, later._replace(driver=FUTURE.driver), "driver"))
                if chosen and chosen.image.kind == "ptx" and capability not in (g.capability for g in self._gpus):
                    yield later

    def _job(self, container: Container, gpu: Gpu) -> _Job | str:
        if mismatch := gpu.driver_mismatch():
            return mismatch[0]
        why = "there is no PTX for this GPU or an older one"
        for judgement in rank(container.images, gpu._replace(driver=FUTURE.driver), cubins=False):
            ptx = judgement.image
            if judgement.standing is not Standing.LOADS or not ptx.target or not ptx.ptx_isa:
                continue
            if {"-c", "--compile-only"} & {*ptx.options.split()}:
                return "it is relocatable code (-rdc), which needs nvlink; build it again"
            target = gpu.target._replace(suffix=ptx.target.suffix)
            # Every named GPU that would choose the new cubin has to be able to load it.
            drivers = [
                other.driver for other in {gpu, *self._gpus} if fit(target, other.capability) is not Standing.REFUSED
            ]
            if toolkits := self._toolchain.assemblers_for(target, ptx.ptx_isa, drivers):
                return _Job(ptx, target, tuple(toolkits))
            why = f"no ptxas both knows its PTX (ISA {ptx.ptx_isa}) and makes cubins that {min(drivers)} takes"
        return why

    def _run(self, jobs: Sequence[_Job]) -> None:
        waiting = {
            key: job for job in sorted(jobs, key=lambda job: -job.ptx.size) if (key := job.key) not in self._done
        }
        if waiting:
            self._done.update(
                zip(waiting, self._toolchain.runner.map("Assembling", self._assemble, waiting.values()), strict=True)
            )

    def _assemble(self, job: _Job) -> Entry | str:
        ptx = job.ptx
        text = read_named(ptx)
        for toolkit in job.toolkits:
            result = assemble(
                toolkit, text, job.target, stored_options(ptx.options), self._toolchain.runner, self._cache
            )
            if result.cubin:
                cubin = replace(StoredImage.from_bytes(result.cubin), identifier=ptx.identifier, debug=ptx.debug)
                if ptx.record:
                    cubin = describe(cubin, {**ptx.record.tools, "ptxas": toolkit.release}, ptx.record.signatures)
                return Entry(write_entry(cubin, "lz4"), [cubin])
        said = " ".join(result.log.strip().partition("\n")[0].split())
        return f"ptxas {toolkit.release} refuses its PTX ({said})"


def _with_added(container: Container, added: list[Entry]) -> Entries:
    """The new cubins come first, since of two for one target a loader takes the first."""
    if container.format == "bare":
        return [*(item.whole for item in added), write_entry(container.images[0], "lz4")]
    return rebuilt(container, set(container.images), added)


def _kernels(container: Container) -> frozenset[str]:
    return next((image.kernel_names for image in container.images if image.kernel_names), frozenset())


def _listed(names: Collection[str]) -> str:
    from fatbin.formats.device.demangle import plain_name

    first = sorted(map(plain_name, sorted(names)[:_NAMED_KERNELS]))
    return ", ".join(first) + f" and {len(names) - len(first):,} more" * (len(names) > len(first))
