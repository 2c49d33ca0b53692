"""What the parser makes of PTX."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from fatbin.errors import FatbinError


class UnsupportedError(FatbinError):
    """PTX that the virtual GPU cannot run."""

    def __init__(self, what: str, line: int) -> None:
        super().__init__(f"{what} (PTX line {line})")


def type_bits(name: str) -> int | None:
    """The width of a fundamental type such as `u32` or `bf16x2`; None for any other word."""
    match = re.fullmatch(r"(?:[busf]|bf)(8|16|32|64|128)(x2)?", name)
    return int(match[1]) * (2 if match[2] else 1) if match else 1 if name == "pred" else None


@dataclass(eq=False)
class Register:
    #: Its name in C.
    name: str
    bits: int


class Reference(NamedTuple):
    """In an initialiser: the address of a variable or function, or with `byte`, one byte of that."""

    name: str
    addend: int = 0
    byte: int | None = None


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    type: str
    #: In bytes; 0 for an array of no stated length.
    size: int
    alignment: int
    #: The initial values, by their offset.
    values: dict[int, Number | Reference] = field(default_factory=dict)
    managed: bool = False


class Scope:
    """The names between a pair of braces. `%r<9>` declares nine registers, which are made as they are used."""

    def __init__(self, parent: Scope | None, label: str) -> None:
        self.parent, self.label = parent, label
        self.names: dict[str, Register | Variable | Label | Vector] = {}
        self.families: dict[str, tuple[int, int]] = {}

    def new_register(self, name: str, bits: int) -> Register:
        return Register(f"r{self.label}_{len(self.names)}_{re.sub(r'[^A-Za-z0-9]', '', name)}", bits)

    def find(self, name: str) -> Register | Variable | Label | Vector | None:
        if name not in self.names:
            stem = name.rstrip("0123456789")
            for length in range(len(stem), len(name)):
                count, bits = self.families.get(name[:length], (0, 0))
                if int(name[length:]) < count:
                    self.names[name] = self.new_register(name, bits)
        return self.names.get(name) or (self.parent.find(name) if self.parent else None)


class Name(NamedTuple):
    """A register, variable, function or label, which may be declared further down. `part` is the x of `%tid.x`."""

    text: str
    scope: Scope
    part: str = ""
    offset: int = 0
    negated: bool = False


class Number(NamedTuple):
    """`bits` is 32 or 64 for a float written in hex, whose bit pattern `value` then is."""

    value: int | float
    bits: int = 0


class Address(NamedTuple):
    base: Name | Number


class Vector(NamedTuple):
    """`{a, b}`, `(a, b)` or `a|b`."""

    items: tuple[Operand | Register, ...]
    brackets: str = "{"


Operand = Name | Number | Address | Vector


@dataclass(eq=False)
class Label:
    #: The place, among a function's instructions, of the one that follows.
    index: int
    #: For a `.branchtargets` list, the labels in it.
    targets: tuple[Name, ...] = ()


class Instruction(NamedTuple):
    opcode: str
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int

    def __str__(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(eq=False)
class Function:
    """Its body is parsed only if a kernel that is launched can reach it."""

    name: str
    is_kernel: bool
    scope: Scope
    results: list[Variable | Register]
    params: list[Variable | Register]
    #: `maxntid`, `reqntid` and the like.
    directives: dict[str, list[int]]
    line: int
    #: Where its body lies in the text; None for a declaration.
    body: tuple[int, int] | None = None


class Body(NamedTuple):
    instructions: list[Instruction]
    variables: list[Variable]


class Declaration(NamedTuple):
    """Something at the top of a module, with its linkage (`visible`, `extern`, `weak`, `common` or none) and place."""

    item: Function | Variable
    linkage: str
    start: int
    end: int
