"""Store a small vector, such as four halves, as its elements.

The optimiser packs such a value into one integer with shifts and ors, which for 64 bits take several instructions for
each element. Stored as a vector, it costs one instruction for each pair.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule, value_of
from fatbin.builder.passes.origins import Definition, Tracer

_STORE = re.compile(rf"^  store i64 (?P<value>%{NAME}), (?P<rest>ptr.*, align (?:8|16)\b.*)", re.MULTILINE)
_EXTENSION = re.compile(rf"(?:nneg )?i(?P<bits>16|32) (?P<value>%{NAME}) to i64")


class _Element(NamedTuple):
    shift: int
    bits: int
    value: str


def run(module: IrModule) -> None:
    tracer = Tracer(module)
    for function in module.functions_with(" = or disjoint i64 "):
        _unpack_stores(module, function, tracer.definitions(function))


def _unpack_stores(module: IrModule, function: IrFunction, definitions: dict[str, Definition]) -> None:
    def as_vector(store: re.Match[str]) -> str:
        elements = sorted(_elements(store["value"], definitions))
        bits = 64 // len(elements)
        fills_the_word = all(item.shift == index * bits and item.bits == bits for index, item in enumerate(elements))
        if len(elements) not in (2, 4) or not fills_the_word:
            return store[0]
        type_ = f"<{len(elements)} x i{bits}>"
        lines = []
        vector = "poison"
        for index, item in enumerate(elements):
            longer = module.new_value()
            lines.append(f"  {longer} = insertelement {type_} {vector}, i{bits} {item.value}, i32 {index}")
            vector = longer
        return "\n".join([*lines, f"  store {type_} {vector}, {store['rest']}"])

    function.body = _STORE.sub(as_vector, function.body)


def _elements(value: str, definitions: dict[str, Definition], shift: int = 0) -> list[_Element]:
    """The integers that `value` is the `or` of."""
    definition = definitions.get(value, Definition("", ""))
    if definition.opcode == "or" and definition.text.startswith("disjoint"):
        return [item for operand in definition.operands for item in _elements(value_of(operand), definitions, shift)]
    if definition.opcode == "shl" and (distance := definition.operands[1]).isdigit():
        return _elements(value_of(definition.operands[0]), definitions, shift + int(distance))
    if definition.opcode == "zext" and (extension := _EXTENSION.match(definition.text)):
        return [_Element(shift, int(extension["bits"]), extension["value"])]
    return [_Element(shift, 64, value)]
