"""From a product's name, as people, nvidia-smi, Slurm and clouds write it, to its compute capability."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from functools import cache, lru_cache
from itertools import combinations, pairwise

from fatbin.errors import InputError
from fatbin.targets.tables import Product, architecture, instances, pci_products, products

_BRANDS = {"nvidia", "geforce", "tesla"}
#: What may follow a product's name without making it another product: form factors, memory sizes, editions.
_QUALIFIER = re.compile(
    r"[0-9]+|[a-z]|xm|dx|sxm|pcie|pci|nvl|nvlink|gb|hbm|mig|dgxs|fhhl|ls|ti|super|black|laptop|mobile|gpu|generation|"
    r"edition|server|workstation|max|with|design|nx|nvgpu|developer|kit|pg|ac|oem|blackwell|embedded|cnx|sff|shared"
)
#: A slice of a board under GRID, such as `GRID V100D-8Q` or `NVIDIA A100-2-10C`.
_GRID_PROFILE = re.compile(r"(?:grid|nvidia)[ _-](?P<board>.+?)(?:-[0-9]+)?-[0-9]+[abcq]4?")
#: No product's name is nearly this long.
_LONGEST_NAME = 100

_Words = tuple[str, ...]


def find_product(name: str) -> Product:
    """The product that `name` means. A name that could mean several capabilities is an error that lists them."""
    meanings = meanings_of(name)
    if not meanings:
        raise InputError(f"unknown GPU {name!r}{_suggestion(name)}; a capability such as 8.6 always works")
    return _only_meaning(name, meanings)


def find_cut_product(start: str) -> Product:
    """As `find_product`, for a name of which nvidia-smi's table had room for only the start."""
    words = _words(start)
    letters = "".join(words)
    meanings = [product for product in _all_products() if "".join(_words(product.name)).startswith(letters)]
    ends_a_word = not start[-1:].isalnum()
    if ends_a_word:
        meanings = [product for product in meanings if _words(product.name)[: len(words)] == words]
    meanings += _named(words) or _named(words[:-1])
    if not meanings:
        raise InputError(f"unknown GPU {start + '...'!r}")
    if len({product.capability for product in meanings}) > 1:
        raise InputError(f"the name {start + '...'!r} is cut too short to tell the GPU's generation")
    return min(meanings, key=lambda product: len(product.name))


@lru_cache(maxsize=4096)
def meanings_of(name: str) -> Sequence[Product]:
    """The products that `name` names in full, or else those that it may be short for."""
    if len(name) > _LONGEST_NAME:
        return ()
    words = _words(_board_of(name))
    if len(words) > 1 and words[-1] == "nvgpu":  # A Jetson's nvidia-smi says "Orin (nvgpu)".
        words = words[:-1]
    if not words:
        return ()
    return _named(words) or _abbreviated(words)


def may_have_capability(name: str, number: int) -> bool:
    """Whether a GPU that calls itself `name` may report this capability. An unknown product may report any."""
    meanings = meanings_of(name)
    namesakes = [other for product in meanings for other in _endings().get("".join(_words(product.name)), [])]
    numbers = {product.capability.number for product in (*meanings, *namesakes)}
    row = architecture(number)
    return not meanings or number in numbers or (row is not None and row.renamed in numbers)


def processor_of(name: str) -> str:
    """The host processor that every machine with this product has, as `uname -m` names it. Most fix none."""
    processors = {product.processor for product in meanings_of(name)}
    return processors.pop() if len(processors) == 1 else ""


@lru_cache(maxsize=4096)
def _words(name: str) -> _Words:
    return tuple(word for word in re.findall(r"[a-z]+|[0-9]+", name.lower()) if word not in _BRANDS)


def _board_of(name: str) -> str:
    """The product behind a cloud's instance type or a GRID profile. Any other name is returned as it is."""
    lower = name.strip().lower()
    instance = lower.removeprefix("ml.")
    for pattern, product in _instance_patterns():
        if pattern.match(instance) or pattern.match(f"{instance}."):  # A family may be named with no size.
            return product
    profile = _GRID_PROFILE.fullmatch(lower)
    if not profile:
        return name
    is_turing_rtx = lower.startswith("grid") and re.match("rtx ?[0-9]", profile["board"])
    return f"Quadro {profile['board']}" if is_turing_rtx else profile["board"]


@cache
def _instance_patterns() -> list[tuple[re.Pattern[str], str]]:
    return [(re.compile(translate(glob)), product) for glob, product in instances().items()]


@cache
def _by_letters() -> dict[str, list[Product]]:
    """Products by their names without spaces. A name in our own table hides that name in the generated one."""
    index: dict[str, list[Product]] = {}
    for product in pci_products():
        index.setdefault("".join(_words(product.name)), []).append(product)
    return index | {"".join(_words(product.name)): [product] for product in products()}


def _all_products() -> list[Product]:
    return [product for namesakes in _by_letters().values() for product in namesakes]


def _named(words: _Words) -> list[Product]:
    """The products of the longest name that `words` start with, if only qualifiers follow it."""
    for length in range(len(words), 0, -1):
        rest = words[length:]
        found = _by_letters().get("".join(words[:length]))
        if found and all(map(_QUALIFIER.fullmatch, rest)) and not _names_another(rest):
            return found
    return []


def _names_another(qualifiers: _Words) -> bool:
    """Whether a letter and a number among them make a product, as in "A100 H100", where a comma is missing."""
    return any(letter + number in _by_letters() for letter, number in pairwise(qualifiers) if number.isdigit())


def _abbreviated(words: _Words) -> list[Product]:
    """The products that `words` may be short for: those of our own table, or else of the generated one."""
    letters = "".join(words)
    common = _short_forms().get(letters, [])
    # A lone series letter is part of the model: a Quadro 2000 is no Quadro P2000.
    if not all(_skips_series_letter(words, product) for product in common):
        return common
    return [] if letters.isdigit() else _endings().get(letters, [])


@cache
def _short_forms() -> dict[str, list[Product]]:
    """Our own table's products, by their generation, and by each choice from their words that keeps the order."""
    index: dict[str, list[Product]] = {}
    for product in products():
        whole = _words(product.name)
        forms = {"".join(some) for count in range(1, len(whole) + 1) for some in combinations(whole, count)}
        if row := architecture(product.capability.number):
            forms.add(row.generation.lower())
        for form in forms:
            index.setdefault(form, []).append(product)
    return index


@cache
def _endings() -> dict[str, list[Product]]:
    """The generated table's products, by each ending of their names."""
    index: dict[str, list[Product]] = {}
    for product in pci_products():
        whole = _words(product.name)
        for start in range(len(whole)):
            index.setdefault("".join(whole[start:]), []).append(product)
    return index


def _skips_series_letter(words: _Words, product: Product) -> bool:
    whole = _words(product.name)
    return len(words) > 1 and any(len(word) == 1 and word.isalpha() and word not in words for word in whole[:-1])


def _only_meaning(name: str, meanings: Iterable[Product]) -> Product:
    by_capability = {product.capability: product for product in reversed(list(meanings))}
    if len(by_capability) > 1:
        listed = ", ".join(f"{product.name} ({capability})" for capability, product in sorted(by_capability.items()))
        raise InputError(f"{name!r} names several GPUs: {listed}. Give one of these names, or the capability")
    return by_capability.popitem()[1]


def _model(words: _Words) -> list[str]:
    """The numbers and lone letters of a name, such as the K and 4200 of a Quadro. They tell the generation."""
    return [word for word in words if word.isdigit() or len(word) == 1]


def _suggestion(name: str) -> str:
    """Only a slip in the words around the model is corrected, so that no card of another generation is suggested."""
    import difflib

    typed = name[:_LONGEST_NAME].lower()
    model = _model(_words(typed))
    alike = {product.name.lower(): product for product in _all_products() if _model(_words(product.name)) == model}
    close = [alike[match] for match in difflib.get_close_matches(typed, alike, n=len(alike) + 1)]
    if len({product.capability for product in close}) != 1:
        return ""
    return f" (did you mean {close[0].name}?)"
