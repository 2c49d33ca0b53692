"""The images that a command line asks for, with -gencode, -arch, -code and our own --arch."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from fatbin.errors import InputError
from fatbin.sdk.command_line import CommandLine, Phase
from fatbin.targets.arch_list import LocalGpus, parse_arch
from fatbin.targets.gencode import Gencodes, parse_gencodes
from fatbin.targets.target import Target, Version
from fatbin.toolchain.toolkit import supports

_SHORTHAND = re.compile(r"sm_[0-9]+[af]?")


def asked_for(line: CommandLine, runtime: Version | None, local_gpus: LocalGpus) -> Gencodes:
    """It is empty if the line names no target. `all` stands for those that `runtime` supports, if that is settled."""
    lists = []
    specs = [_without_lto(spec) for spec in line.values("generate-code")]
    arch = _without_lto(line.last("gpu-architecture") or "")
    codes = [_without_lto(code).strip('"') for code in line.values("gpu-code")]
    if codes:
        if not arch.startswith("compute_"):
            raise InputError("-code needs the architecture to compile for, as in -arch=compute_70 -code=sm_70,sm_75")
        specs.append(f"arch={arch},code=[{','.join(codes)}]")
    elif _SHORTHAND.fullmatch(arch):
        lists += [arch, arch.replace("sm_", "compute_")]
    elif arch:
        lists.append(arch)
    lists += line.values("arch")
    targets = [target for item in lists for target in expand(item, runtime, local_gpus)]
    gencodes = parse_gencodes(specs) if specs else {}
    return with_targets(gencodes, targets)


def expand(arch: str, runtime: Version | None, local_gpus: LocalGpus) -> list[Target]:
    targets = parse_arch(arch, local_gpus)
    if runtime and arch.lower() in ("all", "all-major"):
        targets = [target for target in targets if supports(runtime, [target])]
        oldest = min(target for target in parse_arch("all") if supports(runtime, [target]))
        return sorted({oldest, *targets})
    return targets


def with_targets(gencodes: Gencodes, targets: Iterable[Target]) -> Gencodes:
    """Where `gencodes` has one of `targets` already, it keeps the architecture that it is compiled for."""
    return {**{target: target.as_cubin for target in targets}, **gencodes}


def for_phase(phase: Phase, asked: Gencodes, added: Sequence[Target], runtime: Version) -> Gencodes:
    """Return the images to compile: those `asked` for and those that the folder has `added`, or else nvcc's default."""
    if phase not in (Phase.PTX, Phase.CUBIN):
        return with_targets(asked, added) or nvcc_default(runtime)
    # One file holds one image, so the folder adds none.
    gencodes = asked or with_targets({}, sorted(added)[:1]) or nvcc_default(runtime)
    if phase is Phase.PTX:
        images = {arch.as_ptx: arch for arch in gencodes.values()}
    else:
        images = {target: arch for target, arch in gencodes.items() if not target.virtual}
    if len(images) != 1:
        listed = ", ".join(map(str, sorted(images or gencodes)))
        raise InputError(f"{phase.flag} writes one image, and the targets are {listed}; name one, as in -arch sm_80")
    return images


def nvcc_default(runtime: Version) -> Gencodes:
    cubin = Target(False, 75 if runtime.major >= 13 else 52)
    return {cubin: cubin, cubin.as_ptx: cubin}


def _without_lto(text: str) -> str:
    """Our device link always sees the whole program, so there is no LTO IR to ask for."""
    return text.replace("lto_", "sm_")
