"""A linker that joins PTX modules into one, as text.

The driver calls `link` for `cuLink*`, and then treats the result as it does any other PTX module.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from fatbin.errors import FatbinError
from fatbin.formats.device import ptx
from fatbin.vgpu.ptx.parser import PtxModule
from fatbin.vgpu.ptx.syntax import Declaration, Function

_LOC_DIRECTIVE = re.compile(r"\.loc\b[^\n]*")
#: This matches a whole word that is not a directive, a modifier or a register.
_IDENTIFIER = re.compile(rb"(?<![.\w$%])[\w$]+")


class _Strength(IntEnum):
    """Among the declarations of one name, the strongest is kept."""

    UNDEFINED = 0
    WEAK = 1
    STRONG = 2


class _LinkedDeclaration(NamedTuple):
    declaration: Declaration
    strength: _Strength
    module_text: str


def link(texts: Sequence[bytes]) -> bytes:
    """Return one module that holds the strongest definition of each name.

    It has the prototypes first, then the variables, then the function bodies, so that each name is declared before
    it is used.
    """
    prototypes = []
    bodies = []
    # One statement may declare several variables, so the statements are keys, and each is written once.
    is_initialised: dict[str, bool] = {}
    for declaration, _, module_text in _resolve_symbols(texts):
        item = declaration.item
        statement = module_text[declaration.start : declaration.end]
        if not isinstance(item, Function):
            is_initialised[statement] = bool(item.values)
        elif item.body:
            body_start, _ = item.body
            prototypes.append(_prototype(module_text[declaration.start : body_start]))
            bodies.append(_LOC_DIRECTIVE.sub("", statement))
        else:
            prototypes.append(statement)
    # An initialiser may hold the address of another variable, so those with initialisers come last.
    variables = sorted(is_initialised, key=lambda statement: is_initialised[statement])
    lines = [_module_directives(texts), *prototypes, *variables, *bodies, ""]
    return "\n".join(lines).encode("latin-1")


def _resolve_symbols(texts: Sequence[bytes]) -> list[_LinkedDeclaration]:
    """Return the first of the strongest declarations of each name. Two strong ones are an error."""
    chosen: dict[str, _LinkedDeclaration] = {}
    for module in _with_distinct_private_names(texts):
        for declaration in module.declarations:
            name = declaration.item.name
            strength = _strength(declaration)
            earlier = chosen.get(name)
            if earlier is None or strength > earlier.strength:
                chosen[name] = _LinkedDeclaration(declaration, strength, module.text)
            elif strength is _Strength.STRONG:
                raise FatbinError(f"multiple definitions of {name}")
    return list(chosen.values())


def _strength(declaration: Declaration) -> _Strength:
    item = declaration.item
    is_prototype = isinstance(item, Function) and not item.body
    if is_prototype or declaration.linkage == "extern":
        return _Strength.UNDEFINED
    if declaration.linkage in ("weak", "common"):
        return _Strength.WEAK
    return _Strength.STRONG


def _prototype(header: str) -> str:
    """Make a prototype of the text before a function's body, without the directives that follow its parameters."""
    last_parenthesis = header.rfind(")")
    if last_parenthesis >= 0:
        header = header[: last_parenthesis + 1]
    return header + ";"


def _module_directives(texts: Sequence[bytes]) -> str:
    """Return the opening lines of the linked module, with the newest ISA version and target among the inputs."""
    headers = [ptx.read_header(text) for text in texts]
    target = max(header.target for header in headers).as_cubin
    isa = max(header.isa for header in headers)
    return f".version {isa}\n.target {target}\n.address_size 64"


def _with_distinct_private_names(texts: Sequence[bytes]) -> Iterator[PtxModule]:
    """A private name that another module uses gets `$` and its module's index. Any other is kept, as the host may
    look a variable up by it."""
    modules = [PtxModule(text) for text in texts]
    taken = {found.item.name for module in modules for found in module.declarations if not _is_private(found)}
    for index, (text, module) in enumerate(zip(texts, modules, strict=True)):
        private = {found.item.name for found in module.declarations if _is_private(found)}
        clashing = private & taken
        yield PtxModule(_with_suffix(text, clashing, f"${index}")) if clashing else module
        taken |= private


def _with_suffix(text: bytes, names: set[str], suffix: str) -> bytes:
    renamed = {name.encode("latin-1"): (name + suffix).encode("latin-1") for name in names}
    return _IDENTIFIER.sub(lambda match: renamed.get(match[0], match[0]), text)


def _is_private(declaration: Declaration) -> bool:
    is_kernel = isinstance(declaration.item, Function) and declaration.item.is_kernel
    return not declaration.linkage and not is_kernel
