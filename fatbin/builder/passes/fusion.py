"""Fuse a product into an FMA where nvcc does, and nowhere else.

LLVM fuses a product into an addition even where another instruction uses it rounded. Then `x*s - max(x*s, y)` is not
zero, and a stable softmax overflows. nvcc fuses a product only if every use of it is an addition or a subtraction.
Those have to be in its own block, unless a factor is a constant or a kernel's parameter, and so needs no register. Of
two such products it fuses the one with fewer uses, or else the first. This pass writes those FMAs, and takes `contract`
off every product, so that the back end adds none of its own.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from fatbin.builder.passes.ir_module import NAME, VALUE, IrFunction, IrModule, value_of
from fatbin.builder.passes.origins import Space, Tracer

_OPERAND = rf"%{NAME}|splat \([^)]*\)|<[^>]*>|[^\s,]+"
_ARITHMETIC = re.compile(
    rf"  (?P<result>%{NAME}) = (?P<opcode>fmul|fadd|fsub|fneg) (?P<flags>(?:[a-z]+ )*?)"
    rf"(?P<type>half|bfloat|float|double|<\d+ x \w+>) (?P<left>{_OPERAND})(?:, (?!!)(?P<right>{_OPERAND}))?"
    r"(?P<metadata>, !.*|$)"
)
_CONTRACT_ON_PRODUCT = re.compile(r"(= fmul (?:[a-z]+ )*?)contract ")
_TYPE_SUFFIXES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}


class _Arithmetic(NamedTuple):
    line: int
    block: int
    result: str
    opcode: str
    may_contract: bool
    type: str
    operands: tuple[str, ...]
    metadata: str


class _Term(NamedTuple):
    """A product as a sum sees it."""

    product: _Arithmetic
    negated: bool


def run(module: IrModule) -> None:
    tracer = Tracer(module)
    for function in module.functions_with(" = fmul "):
        if module.settings.optimised:
            _fuse(module, tracer, function)
        function.body = _CONTRACT_ON_PRODUCT.sub(r"\1", function.body)


def _fuse(module: IrModule, tracer: Tracer, function: IrFunction) -> None:
    lines = function.body.split("\n")
    instructions, other_uses = _read(lines)
    terms = _fusable_terms(instructions, other_uses)
    out_of_reach = {
        product
        for product in _used_in_other_blocks(instructions, terms)
        if all(_needs_a_register(tracer, function, factor) for factor in product.operands)
    }
    terms = {name: term for name, term in terms.items() if term.product not in out_of_reach}
    uses = Counter(operand for item in instructions for operand in item.operands)
    candidates = {addition: _candidates(addition, terms, uses) for addition in filter(_is_sum, instructions)}
    rounded_by_a_sum = {term.product for found in candidates.values() for _, term in found[1:]}
    for addition, found in candidates.items():
        if usable := [(index, term) for index, term in found if term.product not in rounded_by_a_sum]:
            lines[addition.line] = _fma(module, addition, *usable[0])
    function.body = "\n".join(lines)


def _read(lines: list[str]) -> tuple[list[_Arithmetic], set[str]]:
    """Return the arithmetic, and the values that any other instruction uses."""
    instructions = []
    other_uses: set[str] = set()
    block = 0
    for number, line in enumerate(lines):
        if match := _ARITHMETIC.match(line):
            result, opcode, flags, type_, left, right, metadata = match.groups()
            operands = (left, right) if right else (left,)
            may_contract = "contract" in flags
            instructions.append(_Arithmetic(number, block, result, opcode, may_contract, type_, operands, metadata))
        elif not line.startswith(" "):
            block += 1
        elif not line.lstrip().startswith("#dbg_"):
            other_uses.update(VALUE.findall(line))
    return instructions, other_uses


def _fusable_terms(instructions: list[_Arithmetic], other_uses: set[str]) -> dict[str, _Term]:
    """The products that only sums use, and their negations, by name."""
    terms = {item.result: _Term(item, False) for item in instructions if item.opcode == "fmul" and item.may_contract}
    negations = [item for item in instructions if item.opcode == "fneg" and item.operands[0] in terms]
    terms |= {item.result: terms[item.operands[0]]._replace(negated=True) for item in negations}
    rounded = set(other_uses)
    for item in instructions:
        negates_a_product = item.opcode == "fneg" and item.result in terms
        if not _is_sum(item) and not negates_a_product:
            rounded.update(item.operands)
    used_rounded = {terms[name].product for name in rounded & terms.keys()}
    return {name: term for name, term in terms.items() if term.product not in used_rounded}


def _used_in_other_blocks(instructions: list[_Arithmetic], terms: dict[str, _Term]) -> set[_Arithmetic]:
    uses = [(item, terms[operand].product) for item in instructions for operand in item.operands if operand in terms]
    return {product for user, product in uses if user.block != product.block}


def _needs_a_register(tracer: Tracer, function: IrFunction, value: str) -> bool:
    """A constant or a kernel's parameter is an operand as it is, and so is a member of such a parameter."""
    if not value.startswith("%"):
        return False
    definition = tracer.definitions(function).get(value)
    if definition is None:
        return function not in tracer.kernels
    if definition.opcode != "load":
        return True
    origins = tracer.origins(function, value_of(definition.operands[1]))
    return {origin.space for origin in origins} != {Space.PARAMETER}


def _candidates(addition: _Arithmetic, terms: dict[str, _Term], uses: Counter[str]) -> list[tuple[int, _Term]]:
    """The operands that could be fused, with their places, best first. A second has to be rounded."""
    found = [(index, terms[operand]) for index, operand in enumerate(addition.operands) if operand in terms]
    return sorted(found, key=lambda candidate: uses[candidate[1].product.result])


def _is_sum(instruction: _Arithmetic) -> bool:
    return instruction.opcode in ("fadd", "fsub") and instruction.may_contract


def _fma(module: IrModule, addition: _Arithmetic, index: int, term: _Term) -> str:
    """The lines that replace `addition`, whose operand at `index` is `term`."""
    type_ = addition.type
    lines = []

    def negate(value: str) -> str:
        negation = module.new_value()
        lines.append(f"  {negation} = fneg {type_} {value}")
        return negation

    a, b = term.product.operands
    addend = addition.operands[1 - index]
    subtracts = addition.opcode == "fsub"
    if term.negated != (subtracts and index == 1):
        a = negate(a)
    if subtracts and index == 0:
        addend = negate(addend)
    name = f"llvm.fma.{_suffix(type_)}"
    module.declare(type_, name, f"{type_}, {type_}, {type_}")
    call = f"call {type_} @{name}({type_} {a}, {type_} {b}, {type_} {addend})"
    return "\n".join([*lines, f"  {addition.result} = {call}{addition.metadata}"])


def _suffix(type_: str) -> str:
    if vector := re.fullmatch(r"<(\d+) x (\w+)>", type_):
        return f"v{vector[1]}{_TYPE_SUFFIXES[vector[2]]}"
    return _TYPE_SUFFIXES[type_]
