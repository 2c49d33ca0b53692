"""nvcc's -gencode, which can compile for one architecture and assemble for another."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from fatbin.errors import InputError
from fatbin.targets.arch_list import LocalGpus, parse_arch
from fatbin.targets.judgement import Standing
from fatbin.targets.ranking import fit
from fatbin.targets.reasons import reach
from fatbin.targets.target import Target

#: Each image that is asked for, and the architecture that its source is compiled for, in the form of a cubin's target.
Gencodes = Mapping[Target, Target]

_SPEC = re.compile(r"""arch=(?P<arch>compute_\w+),code=[\\"'\[]*(?P<codes>[\w,]+)[\\"'\]]*""")


def parse_gencodes(arch: str | Iterable[str], local_gpus: LocalGpus = tuple) -> Gencodes:
    """Each item is a list that `parse_arch` reads, or a value of -gencode."""
    items = [arch] if isinstance(arch, str) else list(map(str, arch))
    specs = [item for item in items if "=" in item]
    lists = [item for item in items if item not in specs]
    pairs = [pair for spec in specs for pair in parse_gencode(spec).items()]
    if lists or not specs:
        pairs += [(target, target.as_cubin) for target in parse_arch(lists, local_gpus)]
    gencodes: dict[Target, Target] = {}
    for target, compiled_for in pairs:
        if gencodes.setdefault(target, compiled_for) != compiled_for:
            both = f"{gencodes[target].as_ptx} and from {compiled_for.as_ptx}"
            raise InputError(f"{target} is asked for from {both}, and a GPU would load only one; leave one out")
    return gencodes


def parse_gencode(spec: str) -> Gencodes:
    """Read the likes of `arch=compute_80,code=[sm_80,sm_86,compute_80]`."""
    match = _SPEC.fullmatch(spec.replace(" ", ""))
    if not match:
        raise InputError(f"cannot read -gencode {spec}; write it like arch=compute_80,code=[sm_80,compute_80]")
    (arch,) = parse_arch(match["arch"])
    return {_image_target(arch, code, spec): arch.as_cubin for code in parse_arch(match["codes"])}


def _image_target(arch: Target, code: Target, spec: str) -> Target:
    """Code for a family stays that family's, though `code=` leaves out the suffix."""
    if code.virtual and code != arch:
        raise InputError(f"-gencode {spec}: the only PTX that {arch} gives is code={arch}")
    if fit(arch, code.capability) is not Standing.LOADS:
        raise InputError(f"-gencode {spec}: {arch} cannot give {code}, since it is for {reach(arch)}")
    if arch.suffix == "a" and code.suffix != "a":
        raise InputError(f"-gencode {spec}: {arch} cannot give {code}; write code={arch.as_cubin}")
    if arch.suffix == "f" and not code.suffix:
        return code._replace(suffix="f")
    return code
