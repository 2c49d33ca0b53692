"""Linking PTX modules into one, as text, for `cuLink*`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from fatbin.errors import FatbinError
from fatbin.formats.device import ptx
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import Declaration, Function

_STRENGTH = {"extern": 0, "weak": 1, "common": 1}


def link(texts: Sequence[bytes]) -> bytes:
    """Each name keeps its strongest definition. Private names are told apart by the number of their module."""
    chosen: dict[str, tuple[int, Declaration, str]] = {}
    for number, text in enumerate(texts):
        module = PtxModule(_with_private_names(text, number))
        for declaration in module.declarations:
            item = declaration.item
            strength = 0 if isinstance(item, Function) and not item.body else _STRENGTH.get(declaration.linkage, 2)
            rival = chosen[item.name][0] if item.name in chosen else -1
            if strength == rival == 2:
                raise FatbinError(f"multiple definitions of {item.name}")
            if strength > rival:
                chosen[item.name] = strength, declaration, module.text
    prototypes, variables, bodies = [], {}, []
    for _, (item, _, start, end), source in chosen.values():
        if not isinstance(item, Function):
            variables[source[start:end]] = bool(item.values)  # One statement may declare several.
        elif item.body:
            prototypes.append(source[start : source.rfind(")", start, item.body[0]) + 1 or item.body[0]] + ";")
            bodies.append(re.sub(r"\.loc\b[^\n]*", "", source[start:end]))
        else:
            prototypes.append(source[start:end])
    headers = [ptx.read_header(text) for text in texts]
    target = max(header.target for header in headers).as_cubin
    start_of_file = f".version {max(header.isa for header in headers)}\n.target {target}\n.address_size 64"
    return "\n".join([start_of_file, *prototypes, *sorted(variables, key=variables.__getitem__), *bodies, ""]).encode(
        "latin-1"
    )


def _with_private_names(text: bytes, number: int) -> bytes:
    private = {
        declaration.item.name.encode("latin-1")
        for declaration in PtxModule(text).declarations
        if not declaration.linkage and not (isinstance(declaration.item, Function) and declaration.item.is_kernel)
    }
    if not number or not private:
        return text
    return re.sub(
        rb"(?<![.\w$%])[\w$]+", lambda word: word[0] + b"$%d" % number if word[0] in private else word[0], text
    )
