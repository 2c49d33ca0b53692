"""Target lists, as fatbin, nvcc, CMake and PyTorch spell them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from itertools import groupby

from fatbin.errors import InputError
from fatbin.targets.gpu import Gpu
from fatbin.targets.products import find_product
from fatbin.targets.tables import architectures
from fatbin.targets.target import Target

OLDEST_BUILDABLE = 35

_SPELLING = re.compile(
    r"(?P<prefix>sm[_-]?|compute[_-]?)?(?P<number>[0-9]{2,3}|[0-9]{1,2}\.[0-9])(?P<suffix>[a-z]?)"
    r"(?P<ending>\+ptx|-real|-virtual)?"
)
#: PyTorch's names, with the lists that TORCH_CUDA_ARCH_LIST gives them.
_PYTORCH_NAMES = {
    "kepler": "3.5+ptx",
    "kepler+tesla": "3.7",
    "maxwell": "5.0 5.2+ptx",
    "maxwell+tegra": "5.3",
    "pascal": "6.0 6.1+ptx",
    "volta": "7.0+ptx",
    "volta+tegra": "7.2",
    "turing": "7.5+ptx",
    "ampere": "8.0 8.6+ptx",
    "ampere+tegra": "8.7",
    "ada": "8.9+ptx",
    "hopper": "9.0+ptx",
    "blackwell": "10.0 10.3 12.0 12.1+ptx",
    "blackwell+tegra": "11.0",
    "rubin": "10.7+ptx",
    "common": "5.0 8.0 8.6 8.9 9.0 9.0a 10.0 10.0a 11.0a 12.0 12.0a",
    "auto": "native",
}
_KEYWORDS = ("all", "all-major", "native")
#: A bare number from here up is part of a product's name, as in "GTX 750".
_LOWEST_PRODUCT_NUMBER = 200

LocalGpus = Callable[[], Iterable[Gpu]]


def buildable() -> list[Target]:
    return [target for target in architectures() if target.number >= OLDEST_BUILDABLE]


def parse_arch(arch: str | Iterable[str], local_gpus: LocalGpus = tuple) -> list[Target]:
    """The targets that `arch` asks for, sorted. Each must be one that some toolkit of ours builds.

    `local_gpus` is called only if the list says `native`.
    """
    targets = parse_targets(arch, local_gpus)
    for target in targets:
        if target.as_cubin not in buildable():
            raise InputError(_explain_unknown(target))
    return targets


def parse_targets(arch: str | Iterable[str], local_gpus: LocalGpus = tuple) -> list[Target]:
    """As `parse_arch`, but any well-formed target passes: for choosing among images that exist already."""
    text = arch if isinstance(arch, str) else ",".join(map(str, arch))
    targets: set[Target] = set()
    for piece in re.split(r"[,;\n]", text):
        for is_target, words in groupby(_without_pytorch_names(piece.split()), key=_is_target):
            if is_target:
                targets.update(target for word in words for target in _expand(word.lower(), local_gpus))
            else:
                targets.update(_named_gpus(list(words)))
    if not targets:
        raise InputError("no target is named; give a list such as --arch sm_35,sm_70,sm_80")
    return sorted(targets)


def _without_pytorch_names(words: list[str]) -> list[str]:
    """Spell out PyTorch's names, unless one may be part of a product's, as in "RTX 6000 Ada"."""
    if not all(_is_target(word) or word.lower() in _PYTORCH_NAMES for word in words):
        return words
    return [part for word in words for part in _PYTORCH_NAMES.get(word.lower(), word).split()]


def _is_target(word: str) -> bool:
    match = _SPELLING.fullmatch(word.lower())
    if not match:
        return word.lower() in _KEYWORDS
    return not _is_bare_number(match) or int(match["number"]) < _LOWEST_PRODUCT_NUMBER


def _is_bare_number(spelling: re.Match[str]) -> bool:
    """Whether it is written like CMake's `86`, with no prefix, dot or ending."""
    return spelling["number"].isdigit() and not spelling["prefix"] and not spelling["ending"]


def _expand(word: str, local_gpus: LocalGpus) -> list[Target]:
    plain = [target for target in buildable() if not target.suffix]
    if word == "all":
        return plain
    if word == "all-major":
        return [target for target in plain if target.number % 10 == 0 or target.number == OLDEST_BUILDABLE]
    if word == "native":
        if found := [gpu.target for gpu in local_gpus()]:
            return found
        raise InputError("--arch native needs a GPU, and this machine shows none; name the targets, such as sm_80")
    match = _SPELLING.fullmatch(word)
    assert match
    if match["suffix"] not in ("", "a", "f"):
        raise InputError(f"unknown target {word!r}: the only suffixes are a and f, as in sm_90a and sm_100f")
    cubin = Target(False, int(match["number"].replace(".", "")), match["suffix"])
    if match["ending"] == "-virtual" or (match["prefix"] or "").startswith("compute"):
        return [cubin.as_ptx]
    if _is_bare_number(match) or match["ending"] == "+ptx":
        return [cubin, cubin.as_ptx]
    return [cubin]


def _named_gpus(words: list[str]) -> list[Target]:
    """Several names of one word each, or else one name of several words."""
    try:
        return [target for word in words for target in _named_gpu(word)]
    except InputError:
        return _named_gpu(" ".join(words))


def _named_gpu(name: str) -> list[Target]:
    if "@" in name:
        raise InputError(f"{name}: a target has no driver; fatbin plan --gpu {name} says which toolkit suits it")
    with_ptx = name.lower().endswith("+ptx")
    if re.match(r"sm|compute", name, re.IGNORECASE):
        import difflib

        spellings = [str(form) for target in buildable() for form in (target, target.as_ptx)]
        with_zeros = re.sub(r"(?<=[0-9])o", "0", name.lower())  # sm_7O is a common slip.
        close = difflib.get_close_matches(with_zeros, spellings, n=1, cutoff=0)
        raise InputError(f"unknown target {name!r}; did you mean {close[0]}?")
    product = find_product(name[: -len("+ptx")] if with_ptx else name)
    cubin = Target(False, product.capability.number)
    return [cubin, cubin.as_ptx] if with_ptx else [cubin]


def _explain_unknown(target: Target) -> str:
    if target.as_cubin in architectures():
        return f"{target} needs CUDA 10.2 or older; the oldest target that fatbin builds is sm_{OLDEST_BUILDABLE}"
    number = target.number
    if number >= 300 and number % 10 == 0:  # As __CUDA_ARCH__ spells it: 860.
        number //= 10
    nearest = min(buildable(), key=lambda known: (abs(known.number - number), known.suffix != target.suffix))
    return f"unknown target {target}; did you mean {nearest._replace(virtual=target.virtual)}?"
