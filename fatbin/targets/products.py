"""From a product's name, as people and nvidia-smi write it, to its compute capability."""

from __future__ import annotations

import re

from fatbin.errors import InputError
from fatbin.targets.tables import Product, architecture, products

_BRANDS = {"nvidia", "geforce", "tesla"}
#: What may follow a product's name without making it another product: form factors, memory sizes, editions.
_QUALIFIER = re.compile(
    r"[0-9]+|[a-z]|xm|sxm|pcie|pci|nvl|nvlink|gb|hbm|mig|dgxs|fhhl|ls|ti|super|black|laptop|mobile|gpu|generation|"
    r"edition|server|workstation|max|with|design|nx|nvgpu|developer|kit|pg|ac|oem|blackwell"
)


def _words(name: str) -> list[str]:
    return [word for word in re.findall(r"[a-z]+|[0-9]+", name.lower()) if word not in _BRANDS]


def _extends(words: list[str], product: list[str]) -> bool:
    """Whether `words` is the product's name, followed by qualifiers alone."""
    for length in range(1, min(len(words), len(product)) + 1):
        if "".join(words[:length]) == "".join(product):
            rest = words[length:]
            names_another = any("".join(rest) == "".join(_words(other.name)) for other in products())
            return not names_another and all(_QUALIFIER.fullmatch(word) for word in rest)
    return False


def _abbreviates(words: list[str], product: list[str]) -> bool:
    """Whether `words` are some of the product's words in their order, or the end of its name."""
    remaining = iter(product)  # Each `in` consumes the words up to its match.
    in_order = all(word in remaining for word in words)
    endings = {"".join(product[start:]) for start in range(len(product))}
    return in_order or "".join(words) in endings


def _names_generation(words: list[str], product: Product) -> bool:
    row = architecture(product.capability.number)
    return row is not None and words == [row.generation.lower()]


def _meanings(words: list[str]) -> list[Product]:
    """The longest product name that `words` starts with, or else every product that it may be short for."""
    named = [product for product in products() if _extends(words, _words(product.name))]
    if named:
        return [max(named, key=lambda product: len("".join(_words(product.name))))]
    return [
        product
        for product in products()
        if _abbreviates(words, _words(product.name)) or _names_generation(words, product)
    ]


def find_product(name: str) -> Product:
    """The product that `name` means. A name that could mean several capabilities is an error that lists them."""
    words = _words(name)
    meanings = _meanings(words) if words else []
    if not meanings and len(words) > 1 and words[-1] == "nvgpu":  # A Jetson's nvidia-smi says "Orin (nvgpu)".
        meanings = _meanings(words[:-1])
    if not meanings:
        raise InputError(f"unknown GPU {name!r}{_suggestion(words)}; a capability such as 8.6 always works")
    by_capability = {product.capability: product for product in reversed(meanings)}
    if len(by_capability) > 1:
        listed = ", ".join(f"{product.name} ({capability})" for capability, product in sorted(by_capability.items()))
        raise InputError(f"{name!r} names several GPUs: {listed}. Give one of these names, or the capability")
    return meanings[0]


def _suggestion(words: list[str]) -> str:
    import difflib

    names = {"".join(_words(product.name)): product.name for product in products()}
    close = difflib.get_close_matches("".join(words), names, n=1, cutoff=0.7)
    return f" (did you mean {names[close[0]]}?)" if close else ""
