"""Unroll a loop whose counter indexes a small local array, so that the array can live in registers, as under nvcc.

LLVM unrolls only loops of a few hundred instructions, and a higher limit would bloat the loops that gain nothing.
Which loops gain shows only after inlining. So each loop is numbered, and the optimiser runs. If it leaves such an array
in local memory, it runs again from the start, with those loops marked as `#pragma unroll` would mark them.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import LABEL, NAME, VALUE, IrFunction, IrModule, split_arguments
from fatbin.builder.passes.loops import LoopMetadata
from fatbin.builder.passes.origins import Tracer

#: For the second run. By itself, LLVM unrolls a loop that may end early only if it has at most 8 rounds.
UNROLL_LOOPS_THAT_BREAK = "-unroll-max-upperbound=128"

_NUMBER = re.compile(r'!\{!"fatbin\.loop", i32 (\d+)\}')
_LIMIT_ON_UNROLLING = re.compile(r'"llvm\.loop\.unroll\.(?:count|disable)"')
#: Each of these gives a constant once its operands are constants.
_FOLDS = re.compile(r"phi|add|sub|mul|[us]div|[us]rem|shl|[la]shr|and|or|xor|[zs]ext|trunc|icmp|select|freeze")
#: All of a thread's registers.
_MOST_BYTES = 1024
_SCALAR_BYTES = {"half": 2, "bfloat": 2, "float": 4}


def number_loops(module: IrModule) -> None:
    """A loop with `#pragma unroll N` gets no number, and so is left as its author wants it."""
    metadata = LoopMetadata(module)
    unlimited = [node for node in metadata.nodes() if not _LIMIT_ON_UNROLLING.search(metadata.properties(node))]
    metadata.add({node: f'!"fatbin.loop", i32 {node}' for node in unlimited})


def loops_to_unroll(optimised: IrModule) -> set[str]:
    """The numbers of the loops that keep an array in local memory."""
    tracer = Tracer(optimised)
    nodes: set[str] = set()
    for function in optimised.functions_with(" = alloca "):
        counters: set[str] = set()
        for name, definition in tracer.definitions(function).items():
            if definition.opcode == "alloca" and _size(definition.operands[0], optimised) <= _MOST_BYTES:
                counters |= _counters_that_index(tracer, function, name)
        nodes |= _loops_of(function, counters)
    if not nodes:
        return set()
    metadata = LoopMetadata(optimised)
    return {number for node in nodes for number in _NUMBER.findall(metadata.properties(node))}


def mark_for_unrolling(module: IrModule, loops: set[str]) -> None:
    module.substitute(_NUMBER, lambda number: '!{!"llvm.loop.unroll.enable"}' if number[1] in loops else number[0])


def _counters_that_index(tracer: Tracer, function: IrFunction, array: str) -> set[str]:
    """The phis that its addresses depend on. There are none if an index depends on data, as unrolling cannot help."""
    definitions = tracer.definitions(function)
    addresses = tracer.derived_from(function, array)
    seen = addresses - {array}
    waiting = list(seen)
    while waiting:
        value = waiting.pop()
        definition = definitions.get(value)
        if definition is None or (value not in addresses and not _FOLDS.fullmatch(definition.opcode)):
            return set()
        if definition.opcode == "phi":
            operands = definition.bases
        elif definition.opcode == "getelementptr":
            operands = VALUE.findall(" ".join(definition.operands[1:]))  # The first is a type.
        else:
            operands = VALUE.findall(definition.text)
        new = {operand for operand in operands if operand.startswith("%")} - seen - {array}
        waiting += new
        seen |= new
    return {value for value in seen if definitions[value].opcode == "phi"}


def _loops_of(function: IrFunction, counters: set[str]) -> set[str]:
    """The metadata node of each loop whose header defines one of `counters`."""
    headers = set()
    block = ""
    for line in function.body.split("\n"):
        if label := LABEL.match(line):
            block = f"%{label[1]}"
        elif line.partition(" = phi ")[0].strip() in counters:
            headers.add(block)
    edges = re.findall(r"^  br (.*)!llvm\.loop !(\d+)", function.body, re.MULTILINE)
    return {node for operands, node in edges if not headers.isdisjoint(re.findall(f"label (%{NAME})", operands))}


def _size(type_: str, module: IrModule) -> int:
    """In bytes, without padding."""
    if sequence := re.fullmatch(r"[\[<](\d+) x (.*)[\]>]", type_):
        return int(sequence[1]) * _size(sequence[2], module)
    if type_.startswith("%"):
        return _size(module.named_types[type_], module)
    if "{" in type_:
        return sum(_size(member, module) for member in split_arguments(type_.partition("{")[2]))
    if integer := re.fullmatch(r"i(\d+)", type_):
        return int(integer[1]) // 8
    return _SCALAR_BYTES.get(type_, 8)
