"""A recursive-descent parser for PTX. It knows the grammar, and nothing of what instructions mean.

The driver makes a `PtxModule` when it loads a module, which parses only the module scope. `translate` asks for the
body of each function when a kernel that can reach it is first launched.

A new instruction needs no change here. To accept a directive that has no effect on execution, add it to
`_skip_directive`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

from fatbin.vgpu.ptx.syntax import (
    Address,
    Body,
    Declaration,
    Formal,
    Function,
    Instruction,
    Label,
    Name,
    Number,
    Operand,
    Scope,
    SymbolAddress,
    UnsupportedError,
    Variable,
    Vector,
    type_bits,
    type_bytes,
)
from fatbin.vgpu.ptx.tokens import Tokens, strip_comments

_Item = TypeVar("_Item")

_STATE_SPACES = {".reg", ".param", ".local", ".shared", ".global", ".const", ".tex"}
_LINKAGES = {".visible", ".extern", ".weak", ".common"}
#: These directives end with their line, and have no semicolon.
_LINE_DIRECTIVES = {".file", ".loc"}
_VECTOR_LENGTHS = {"v2": 2, "v4": 4}
_CLOSING_BRACKETS = {"{": "}", "(": ")"}
_MAX_ALIGNMENT = 4096


class PtxModule:
    """The functions and variables that a PTX module declares at module scope."""

    def __init__(self, text: bytes) -> None:
        self.text = strip_comments(text.decode("latin-1"))
        self.scope = Scope(parent=None, tag="")
        self.declarations: list[Declaration] = []
        self.functions: dict[str, Function] = {}
        self.variables: dict[str, Variable] = {}
        self._bodies: dict[str, Body] = {}
        tokens = Tokens(self.text)
        try:
            while tokens.next:
                self._module_statement(tokens)
        except RecursionError:
            raise UnsupportedError("brackets are nested too deeply", tokens.line) from None

    def body(self, function: Function) -> Body:
        """Return the body of a function that has one. It is parsed on the first request."""
        assert function.body
        if function.name not in self._bodies:
            body = Body(instructions=[], variables=[])
            try:
                _block(Tokens(self.text, *function.body), function.scope, body)
            except RecursionError:
                raise UnsupportedError("brackets are nested too deeply", function.line) from None
            self._bodies[function.name] = body
        return self._bodies[function.name]

    def _module_statement(self, tokens: Tokens) -> None:
        start = tokens.position
        linkage = _dotted_word(tokens) if tokens.next in _LINKAGES else ""
        items: list[Function | Variable] = []
        if tokens.next in (".entry", ".func"):
            function = _function(tokens, self.scope)
            if function.body or function.name not in self.functions:
                self.functions[function.name] = function
            items.append(function)
        elif tokens.next in _STATE_SPACES:
            for variable in _declaration(tokens, self.scope):
                self.variables[variable.name] = variable
                items.append(variable)
        elif tokens.accept(".alias"):
            names = _comma_separated(tokens, tokens.name)
            alias = names[0]
            aliasee = names[-1]
            if aliasee in self.functions:
                self.functions[alias] = self.functions[aliasee]
        else:
            _skip_directive(tokens)
        self.declarations += [Declaration(item, linkage, start, tokens.previous_end) for item in items]


def _skip_directive(tokens: Tokens) -> None:
    if tokens.next in _LINE_DIRECTIVES:
        tokens.skip_line()
    elif tokens.next in (".version", ".target", ".address_size"):
        directive = tokens.take()
        if directive == ".address_size" and tokens.next != "64":
            raise UnsupportedError("32-bit addresses", tokens.line)
        _comma_separated(tokens, tokens.take)
    elif tokens.accept(".section"):
        while tokens.next != "{":
            tokens.take()
        tokens.skip_block()
    elif tokens.next in (".pragma", ";"):
        tokens.skip_statement()
    else:
        raise tokens.error("a declaration")


def _dotted_word(tokens: Tokens) -> str:
    """Take a token such as `.global`, and return it without the dot."""
    return tokens.take()[1:]


def _comma_separated(tokens: Tokens, parse_item: Callable[[], _Item]) -> list[_Item]:
    items = [parse_item()]
    while tokens.accept(","):
        items.append(parse_item())
    return items


def _bracketed(tokens: Tokens, parse_item: Callable[[], _Item]) -> list[_Item]:
    """Parse a list in braces or parentheses, which may be empty."""
    closing = _CLOSING_BRACKETS[tokens.take()]
    if tokens.accept(closing):
        return []
    items = _comma_separated(tokens, parse_item)
    tokens.expect(closing)
    return items


def _function(tokens: Tokens, module_scope: Scope) -> Function:
    """Parse a function's header, and note where its body lies."""
    line = tokens.line
    is_kernel = tokens.take() == ".entry"
    scope = Scope(module_scope, tag="p")
    results = _parameter_list(tokens, scope)
    name = tokens.name()
    params = _parameter_list(tokens, scope)
    function = Function(name, is_kernel, scope, results, params, _function_directives(tokens), line)
    if tokens.next == "{":
        function.body = tokens.skip_block()
    else:
        tokens.accept(";")
    return function


def _parameter_list(tokens: Tokens, scope: Scope) -> list[Formal]:
    if tokens.next != "(":
        return []
    declared = _bracketed(tokens, lambda: _declarator(tokens, scope, _specifiers(tokens)))
    return [item for item in declared if item]


def _function_directives(tokens: Tokens) -> dict[str, list[int]]:
    directives = {}
    while tokens.next.startswith("."):
        if tokens.next == ".pragma":
            tokens.skip_statement()
            continue
        name = _dotted_word(tokens)
        has_arguments = tokens.next[:1].isdigit()
        directives[name] = _comma_separated(tokens, tokens.integer) if has_arguments else []
    return directives


@dataclass
class _Specifiers:
    """What a declaration says before its first name, as in `.global .align 16 .v4 .f32`."""

    space: str
    type: str = "b64"
    #: This is 0 if the declaration states no alignment.
    alignment: int = 0
    vector_length: int = 1
    managed: bool = False


def _declaration(tokens: Tokens, scope: Scope) -> list[Variable]:
    """Parse a declaration with its semicolon, and enter its names in the scope. Return those that are not registers."""
    specifiers = _specifiers(tokens)
    declared = _comma_separated(tokens, lambda: _declarator(tokens, scope, specifiers))
    tokens.expect(";")
    return [item for item in declared if isinstance(item, Variable)]


def _specifiers(tokens: Tokens) -> _Specifiers:
    specifiers = _Specifiers(space=_dotted_word(tokens))
    after_ptr = False
    while tokens.next.startswith("."):
        word = _dotted_word(tokens)
        if word == "align":
            alignment = tokens.integer()
            if not after_ptr:  # After `.ptr`, it is the alignment of the memory that the parameter points to.
                specifiers.alignment = alignment
        elif word == "attribute" and tokens.next == "(":
            specifiers.managed = ".managed" in _bracketed(tokens, tokens.take)
        elif word in _VECTOR_LENGTHS:
            specifiers.vector_length = _VECTOR_LENGTHS[word]
        elif word == "ptr":
            after_ptr = True
        elif type_bits(word):
            specifiers.type = word
    return specifiers


def _declarator(tokens: Tokens, scope: Scope, specifiers: _Specifiers) -> Formal | None:
    """Parse one name of a declaration. Return what it declares, or None if that is a range of registers."""
    name = tokens.name()
    if specifiers.space == "reg":
        return _register(tokens, scope, name, specifiers)
    variable = _variable(tokens, name, specifiers)
    scope.names[name] = variable
    return variable


def _register(tokens: Tokens, scope: Scope, name: str, specifiers: _Specifiers) -> Formal | None:
    bits = type_bits(specifiers.type) or 0
    if tokens.accept("<"):
        count = tokens.integer()
        tokens.expect(">")
        scope.register_ranges[name] = (count, bits)
        return None
    if specifiers.vector_length > 1:
        components = "xyzw"[: specifiers.vector_length]
        vector = Vector(tuple(scope.new_register(name + component, bits) for component in components))
        scope.names[name] = vector
        return vector
    register = scope.new_register(name, bits)
    scope.names[name] = register
    return register


def _variable(tokens: Tokens, name: str, specifiers: _Specifiers) -> Variable:
    shape = _array_dimensions(tokens)
    if specifiers.vector_length > 1:
        shape.append(specifiers.vector_length)
    element_size = type_bytes(specifiers.type)
    size = element_size * math.prod(shape)
    natural_alignment = element_size * specifiers.vector_length
    alignment = specifiers.alignment or natural_alignment
    if size < 0 or not 0 < alignment <= _MAX_ALIGNMENT:
        raise tokens.error("a size and an alignment that make sense")
    values = {}
    if tokens.accept("="):
        values = dict(_initialiser(tokens, shape, element_size, offset=0))
    if values:
        size = max(size, max(values) + element_size)
    return Variable(name, specifiers.space, specifiers.type, size, alignment, values, specifiers.managed)


def _array_dimensions(tokens: Tokens) -> list[int]:
    """Parse dimensions such as `[][4]`. One that is left open counts as 0."""
    dimensions = []
    while tokens.accept("["):
        dimensions.append(0 if tokens.next == "]" else tokens.integer())
        tokens.expect("]")
    return dimensions


def _initialiser(
    tokens: Tokens, shape: list[int], element_size: int, offset: int
) -> Iterator[tuple[int, Number | SymbolAddress]]:
    """Yield the offset and the value of each scalar in an initialiser that starts at `offset`."""
    if tokens.accept("{"):
        inner_shape = shape[1:]
        while not tokens.accept("}"):
            yield from _initialiser(tokens, inner_shape, element_size, offset)
            offset += element_size * math.prod(inner_shape)
            tokens.accept(",")
    elif tokens.at_name():
        yield offset, _reference(tokens)
    else:
        number = tokens.number()
        if tokens.accept("("):
            yield offset, _masked_reference(tokens, mask=number)
            tokens.expect(")")
        else:
            yield offset, number


def _reference(tokens: Tokens) -> SymbolAddress:
    name = tokens.name()
    if name == "generic" and tokens.accept("("):
        name = tokens.name()
        tokens.expect(")")
    return SymbolAddress(name, addend=_optional_offset(tokens))


def _masked_reference(tokens: Tokens, mask: Number) -> SymbolAddress:
    """Parse the symbol of `0xFF00(symbol)`, where the mask selects one byte of the address."""
    reference = _reference(tokens)
    highest_bit = int(mask.value).bit_length() - 1
    return SymbolAddress(reference.name, reference.addend, byte=highest_bit // 8)


def _optional_offset(tokens: Tokens) -> int:
    return tokens.integer() if tokens.next in ("+", "-") else 0


def _block(tokens: Tokens, outer: Scope, body: Body) -> None:
    """Parse a block in braces, and add its instructions and variables to `body`."""
    scope = Scope(outer, tag=str(tokens.position))
    tokens.expect("{")
    while not tokens.accept("}"):
        if tokens.next == "{":
            _block(tokens, scope, body)
        elif tokens.next in _STATE_SPACES or tokens.accept(".extern"):
            body.variables.extend(_declaration(tokens, scope))
        elif tokens.next.startswith((".", ";")):
            _skip_directive(tokens)
        else:
            _label_or_instruction(tokens, scope, body)


def _label_or_instruction(tokens: Tokens, scope: Scope, body: Body) -> None:
    line = tokens.line
    guard = _name(tokens, scope) if tokens.accept("@") else None
    word = tokens.name()
    if tokens.accept(":"):
        scope.names[word] = _label(tokens, scope, index=len(body.instructions))
        return
    modifiers = []
    while tokens.next.startswith("."):
        modifiers.append(_dotted_word(tokens))
    operands = []
    if tokens.next != ";":
        in_call = word == "call"
        operands = _comma_separated(tokens, lambda: _operand(tokens, scope, in_call))
    tokens.expect(";")
    body.instructions.append(Instruction(word, tuple(modifiers), tuple(operands), guard, line))


def _label(tokens: Tokens, scope: Scope, index: int) -> Label:
    """Parse the directive that a label may name."""
    if tokens.accept(".branchtargets"):
        targets = _comma_separated(tokens, lambda: _name(tokens, scope))
        return Label(index, tuple(targets))
    if tokens.next in (".callprototype", ".calltargets"):
        tokens.skip_statement()
    return Label(index)


def _name(tokens: Tokens, scope: Scope) -> Name:
    negated = tokens.accept("!")
    text = tokens.name()
    component = _dotted_word(tokens) if tokens.next.startswith(".") else ""
    return Name(text, scope, component, _optional_offset(tokens), negated)


def _operand(tokens: Tokens, scope: Scope, in_call: bool = False) -> Operand:
    """Parse an operand. A parenthesis opens a list in a call, and a constant expression anywhere else."""
    operand: Operand
    if tokens.next == "{" or (in_call and tokens.next == "("):
        opening = tokens.next
        items = _bracketed(tokens, lambda: _operand(tokens, scope))
        operand = Vector(tuple(items), opening)
    elif tokens.accept("["):
        base, *rest = _comma_separated(tokens, lambda: _operand(tokens, scope))
        tokens.expect("]")
        # Only texture and tensor instructions have more between the brackets.
        operand = Address(base) if isinstance(base, Name | Number) and not rest else Vector((base, *rest), "[")
    elif tokens.next == "!" or tokens.at_name():
        operand = _name(tokens, scope)
    else:
        operand = tokens.number()
    if tokens.accept("|"):
        return Vector((operand, _name(tokens, scope)), "|")
    return operand
