"""A recursive-descent parser for PTX. It knows the grammar, and nothing of what instructions mean."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

from fatbin.vgpu.ptx.syntax import (
    Address,
    Body,
    Declaration,
    Function,
    Instruction,
    Label,
    Name,
    Number,
    Operand,
    Reference,
    Register,
    Scope,
    UnsupportedError,
    Variable,
    Vector,
    type_bits,
)
from fatbin.vgpu.ptx.tokens import Tokens, strip_comments

T = TypeVar("T")

_SPACES = {".reg", ".param", ".local", ".shared", ".global", ".const", ".tex"}
_LINKAGES = {".visible", ".extern", ".weak", ".common"}
_TO_END_OF_LINE = {".file", ".loc"}
_CLOSERS = {"{": "}", "(": ")"}


class PtxModule:
    """The top level of a PTX module."""

    def __init__(self, text: bytes) -> None:
        self.text = strip_comments(text.decode("latin-1"))
        self.scope = Scope(None, "")
        self.declarations: list[Declaration] = []
        self.functions: dict[str, Function] = {}
        self.variables: dict[str, Variable] = {}
        self._bodies: dict[str, Body] = {}
        tokens = Tokens(self.text)
        try:
            while tokens.next:
                self._top_level(tokens)
        except RecursionError:
            raise UnsupportedError("brackets are nested too deeply", tokens.line) from None

    def body(self, function: Function) -> Body:
        assert function.body
        if function.name not in self._bodies:
            body = Body([], [])
            try:
                _block(Tokens(self.text, *function.body), function.scope, body)
            except RecursionError:
                raise UnsupportedError("brackets are nested too deeply", function.line) from None
            self._bodies[function.name] = body
        return self._bodies[function.name]

    def _top_level(self, tokens: Tokens) -> None:
        start = tokens.position
        linkage = tokens.take()[1:] if tokens.next in _LINKAGES else ""
        items: list[Function | Variable] = []
        if tokens.next in (".entry", ".func"):
            function = _function(tokens, self.scope)
            if function.body or function.name not in self.functions:
                self.functions[function.name] = function
            items.append(function)
        elif tokens.next in _SPACES:
            variables = [item for item in _declaration(tokens, self.scope) if isinstance(item, Variable)]
            tokens.expect(";")
            self.variables.update((variable.name, variable) for variable in variables)
            items += variables
        elif tokens.accept(".alias"):
            names = _separated(tokens, tokens.name)
            if names[-1] in self.functions:
                self.functions[names[0]] = self.functions[names[-1]]
        else:
            _skip_directive(tokens)
        self.declarations += [Declaration(item, linkage, start, tokens.taken_to) for item in items]


def _skip_directive(tokens: Tokens) -> None:
    if tokens.next in _TO_END_OF_LINE:
        tokens.skip_line()
    elif tokens.next in (".version", ".target", ".address_size"):
        if tokens.take() == ".address_size" and tokens.next != "64":
            raise UnsupportedError("32-bit addresses", tokens.line)
        _separated(tokens, tokens.take)
    elif tokens.accept(".section"):
        while tokens.next != "{":
            tokens.take()
        tokens.skip_block()
    elif tokens.next in (".pragma", ";"):
        tokens.skip_statement()
    else:
        raise tokens.error("a declaration")


def _separated(tokens: Tokens, item: Callable[[], T]) -> list[T]:
    items = [item()]
    while tokens.accept(","):
        items.append(item())
    return items


def _bracketed(tokens: Tokens, item: Callable[[], T]) -> list[T]:
    closer = _CLOSERS[tokens.take()]
    items = [] if tokens.next == closer else _separated(tokens, item)
    tokens.expect(closer)
    return items


def _function(tokens: Tokens, module: Scope) -> Function:
    line, is_kernel, scope = tokens.line, tokens.take() == ".entry", Scope(module, "p")

    def parameters() -> list[Variable | Register]:
        declared = _bracketed(tokens, lambda: _declaration(tokens, scope, several=False)) if tokens.next == "(" else []
        return [item for items in declared for item in items]

    results, name, params = parameters(), tokens.name(), parameters()
    function = Function(name, is_kernel, scope, results, params, {}, line)
    while tokens.next.startswith("."):
        if tokens.next == ".pragma":
            tokens.skip_statement()
        else:
            directive = tokens.take()[1:]
            function.directives[directive] = _separated(tokens, tokens.integer) if tokens.next[:1].isdigit() else []
    if tokens.next == "{":
        function.body = tokens.skip_block()
    else:
        tokens.accept(";")
    return function


def _declaration(tokens: Tokens, scope: Scope, *, several: bool = True) -> list[Variable | Register]:
    space, kind, alignment, lanes, managed, pointee = tokens.take()[1:], "b64", 0, 1, False, False
    while tokens.next.startswith("."):
        word = tokens.take()[1:]
        if word == "align":
            stated = tokens.integer()
            alignment = alignment if pointee else stated
        elif word == "attribute" and tokens.next == "(":
            managed = ".managed" in _bracketed(tokens, tokens.take)
        elif word in ("v2", "v4"):
            lanes = int(word[1])
        elif word == "ptr":
            pointee = True
        elif type_bits(word):
            kind = word
    bits = type_bits(kind) or 0

    def declarator() -> list[Variable | Register]:
        name = tokens.name()
        if space == "reg":
            return _registers(tokens, scope, name, bits, lanes)
        shape = [lanes] * (lanes > 1)
        while tokens.accept("["):
            shape.insert(len(shape) - (lanes > 1), 0 if tokens.next == "]" else tokens.integer())
            tokens.expect("]")
        element = max(bits // 8, 1)
        variable = Variable(
            name, space, kind, element * math.prod(shape), alignment or element * lanes, managed=managed
        )
        if variable.size < 0 or not 0 < variable.alignment <= 4096:
            raise tokens.error("a size and an alignment that make sense")
        if tokens.accept("="):
            variable.values = dict(_initialiser(tokens, shape, element, 0))
            variable.size = max(variable.size, max(variable.values, default=-element) + element)
        scope.names[name] = variable
        return [variable]

    return [item for items in (_separated(tokens, declarator) if several else [declarator()]) for item in items]


def _registers(tokens: Tokens, scope: Scope, name: str, bits: int, lanes: int) -> list[Variable | Register]:
    if tokens.accept("<"):
        scope.families[name] = tokens.integer(), bits
        tokens.expect(">")
    elif lanes > 1:
        scope.names[name] = Vector(tuple(scope.new_register(name + lane, bits) for lane in "xyzw"[:lanes]))
    else:
        scope.names[name] = register = scope.new_register(name, bits)
        return [register]
    return []


def _initialiser(
    tokens: Tokens, shape: list[int], element: int, offset: int
) -> Iterator[tuple[int, Number | Reference]]:
    if tokens.accept("{"):
        while not tokens.accept("}"):
            yield from _initialiser(tokens, shape[1:], element, offset)
            offset += element * math.prod(shape[1:])
            tokens.accept(",")
    elif tokens.at_name():
        yield offset, _reference(tokens)
    else:
        number = tokens.number()
        if tokens.accept("("):  # 0xFF00(symbol) is the second byte of its address.
            yield offset, _reference(tokens)._replace(byte=(int(number.value).bit_length() - 1) // 8)
            tokens.expect(")")
        else:
            yield offset, number


def _reference(tokens: Tokens) -> Reference:
    name = tokens.name()
    if name == "generic" and tokens.accept("("):
        name = tokens.name()
        tokens.expect(")")
    return Reference(name, tokens.integer() if tokens.next in ("+", "-") else 0)


def _block(tokens: Tokens, outer: Scope, body: Body) -> None:
    scope = Scope(outer, str(tokens.position))
    tokens.expect("{")
    while not tokens.accept("}"):
        if tokens.next == "{":
            _block(tokens, scope, body)
        elif tokens.next in _SPACES or tokens.accept(".extern"):
            body.variables.extend(item for item in _declaration(tokens, scope) if isinstance(item, Variable))
            tokens.expect(";")
        elif tokens.next.startswith((".", ";")):
            _skip_directive(tokens)
        else:
            _statement(tokens, scope, body)


def _statement(tokens: Tokens, scope: Scope, body: Body) -> None:
    line = tokens.line
    guard = _name(tokens, scope) if tokens.accept("@") else None
    opcode = tokens.name()
    if tokens.accept(":"):
        scope.names[opcode] = label = Label(len(body.instructions))
        if tokens.accept(".branchtargets"):
            label.targets = tuple(_separated(tokens, lambda: _name(tokens, scope)))
        elif tokens.next in (".callprototype", ".calltargets"):
            tokens.skip_statement()
        return
    modifiers = []
    while tokens.next.startswith("."):
        modifiers.append(tokens.take()[1:])
    operands = [] if tokens.next == ";" else _separated(tokens, lambda: _operand(tokens, scope, opcode == "call"))
    tokens.expect(";")
    body.instructions.append(Instruction(opcode, tuple(modifiers), tuple(operands), guard, line))


def _name(tokens: Tokens, scope: Scope) -> Name:
    negated, text = tokens.accept("!"), tokens.name()
    part = tokens.take()[1:] if tokens.next.startswith(".") else ""
    return Name(text, scope, part, tokens.integer() if tokens.next in ("+", "-") else 0, negated)


def _operand(tokens: Tokens, scope: Scope, in_call: bool = False) -> Operand:
    operand: Operand
    if tokens.next == "{" or (in_call and tokens.next == "("):
        brackets = tokens.next
        operand = Vector(tuple(_bracketed(tokens, lambda: _operand(tokens, scope))), brackets)
    elif tokens.accept("["):
        base, *rest = _separated(tokens, lambda: _operand(tokens, scope))
        tokens.expect("]")
        # Only texture and tensor instructions have more between the brackets.
        operand = Address(base) if isinstance(base, Name | Number) and not rest else Vector((base, *rest), "[")
    else:
        operand = _name(tokens, scope) if tokens.next == "!" or tokens.at_name() else tokens.number()
    return Vector((operand, _name(tokens, scope)), "|") if tokens.accept("|") else operand
