"""The syntax tree of PTX, the properties of its fundamental types, and the translator's one error.

`parser` builds these objects, and every later stage reads them. A type is named as in PTX, without the dot: `u32`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from fatbin.errors import FatbinError

_SIZED_TYPE = re.compile(r"(?:[busf]|bf)(?P<bits>8|16|32|64|128)(?P<packed>x2)?")
_NOT_ALPHANUMERIC = re.compile(r"[^A-Za-z0-9]")


class UnsupportedError(FatbinError):
    """PTX that the virtual GPU cannot run."""

    def __init__(self, what: str, line: int) -> None:
        super().__init__(f"{what} (PTX line {line})")


@lru_cache(maxsize=1024)
def type_bits(name: str) -> int | None:
    """Return the width of a fundamental type such as `u32` or `bf16x2`, or None for any other word."""
    if name == "pred":
        return 1
    match = _SIZED_TYPE.fullmatch(name)
    if not match:
        return None
    bits = int(match["bits"])
    return 2 * bits if match["packed"] else bits


def type_bytes(ptx_type: str) -> int:
    """Return the size of a value in memory, where a predicate takes one byte."""
    bits = type_bits(ptx_type) or 0
    return max(bits // 8, 1)


def is_signed(ptx_type: str) -> bool:
    return ptx_type.startswith("s")


def is_float(ptx_type: str) -> bool:
    return "f" in ptx_type


def is_half(ptx_type: str) -> bool:
    """Return whether the type is `f16` or `bf16`, alone or packed."""
    return "f16" in ptx_type


def is_packed(ptx_type: str) -> bool:
    """Return whether the type holds two elements, as `f16x2` does."""
    return ptx_type.endswith("x2")


def element_type(ptx_type: str) -> str:
    """Return the type of a packed type's elements. Any other type is its own element type."""
    return ptx_type.removesuffix("x2")


@dataclass(eq=False)
class Register:
    c_name: str
    bits: int


class SymbolAddress(NamedTuple):
    """The address of a variable or function in an initialiser. If `byte` is set, it is only that byte of it."""

    name: str
    addend: int = 0
    byte: int | None = None


@dataclass(eq=False)
class Variable:
    name: str
    #: The state space, such as `global` or `shared`.
    space: str
    type: str
    #: The size in bytes, which is 0 for an array of no stated length.
    size: int
    alignment: int
    #: The initial values, by their offset.
    values: dict[int, Number | SymbolAddress] = field(default_factory=dict)
    managed: bool = False


class Scope:
    """The names that are declared between a pair of braces."""

    def __init__(self, parent: Scope | None, tag: str) -> None:
        self.parent = parent
        #: This goes into the C names of the scope's registers, to keep them apart from those of other scopes.
        self.tag = tag
        self.names: dict[str, Register | Variable | Label | Vector] = {}
        #: The count and the width of each parameterised name, by its prefix. `%r<9>` declares `%r0` to `%r8`.
        self.register_ranges: dict[str, tuple[int, int]] = {}

    def new_register(self, name: str, bits: int) -> Register:
        identifier = _NOT_ALPHANUMERIC.sub("", name)
        return Register(f"r{self.tag}_{len(self.names)}_{identifier}", bits)

    def find(self, name: str) -> Register | Variable | Label | Vector | None:
        """Return what the name stands for, here or in an enclosing scope."""
        if name not in self.names:
            self._declare_from_range(name)
        if name in self.names:
            return self.names[name]
        return self.parent.find(name) if self.parent else None

    def _declare_from_range(self, name: str) -> None:
        """Create a register of a range on its first use. A prefix may end in digits, so every split is tried."""
        first_digit = len(name.rstrip("0123456789"))
        for split in range(first_digit, len(name)):
            count, bits = self.register_ranges.get(name[:split], (0, 0))
            if int(name[split:]) < count:
                self.names[name] = self.new_register(name, bits)


class Name(NamedTuple):
    """A use of a register, variable, function or label, which may be declared further down."""

    text: str
    scope: Scope
    #: The `x` of `%tid.x`.
    component: str = ""
    offset: int = 0
    negated: bool = False


class Number(NamedTuple):
    """A constant. For a float that is written in hex, `value` is its bit pattern and `float_bits` is 32 or 64."""

    value: int | float
    float_bits: int = 0


class Address(NamedTuple):
    """An operand in square brackets, such as `[%rd1+8]`."""

    base: Name | Number


class Vector(NamedTuple):
    """A list of operands, written `{a, b}`, `(a, b)` or `a|b`."""

    items: tuple[Operand | Register, ...]
    brackets: str = "{"


Operand = Name | Number | Address | Vector
#: A function's parameter or result. A `Vector` is a vector register, and lists its components.
Formal = Variable | Register | Vector


def registers_of(formal: Formal) -> list[Register]:
    """Return a register itself, the components of a vector register, or none for a variable."""
    items = formal.items if isinstance(formal, Vector) else (formal,)
    return [item for item in items if isinstance(item, Register)]


@dataclass(eq=False)
class Label:
    #: The index, among the function's instructions, of the one that follows the label.
    index: int
    #: The labels that it lists, if it names a `.branchtargets` directive.
    targets: tuple[Name, ...] = ()


class Instruction(NamedTuple):
    opcode: str
    #: The words that follow the opcode, types included.
    modifiers: tuple[str, ...]
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int

    def __str__(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(eq=False)
class Function:
    """A kernel or a device function. Its body is parsed only if a kernel that is launched can reach it."""

    name: str
    is_kernel: bool
    scope: Scope
    results: list[Formal]
    params: list[Formal]
    #: The arguments of `maxntid`, `reqntid` and the like.
    directives: dict[str, list[int]]
    line: int
    #: Where the body starts and ends in the module's text. A prototype has None.
    body: tuple[int, int] | None = None

    @property
    def formals(self) -> list[Formal]:
        """The results and then the parameters, which is the order in which a call passes them."""
        return [*self.results, *self.params]


class Body(NamedTuple):
    """The instructions and variables of a function, with those of its nested blocks."""

    instructions: list[Instruction]
    variables: list[Variable]


class Declaration(NamedTuple):
    """A function or variable at module scope, and where its statement starts and ends in the module's text."""

    item: Function | Variable
    #: This is `visible`, `extern`, `weak` or `common`. It is empty for a name that is private to the module.
    linkage: str
    start: int
    end: int
