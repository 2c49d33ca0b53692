"""The branches of a PTX kernel that its arguments alone decide, such as whether a loop runs at all.

Only integer arithmetic on registers that are written once is followed. Every other branch stays unknown.
"""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from fatbin.formats.device.ptx_flow import FlowInstruction, reach

_TYPE = re.compile(r"pred|[sub](?:8|16|32|64)")
_LITERAL = re.compile(r"-?(?:0|[1-9][0-9]{0,19})")
_LONGEST_SHIFT = 64
#: By an instruction's opcode and modifiers, less its types. Each takes as many sources as the instruction has.
_UNARY: dict[str, Callable[..., int]] = {"mov": int, "cvt": int, "not": operator.invert, "neg": operator.neg}
_BINARY: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul.lo": operator.mul,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": min,
    "max": max,
    "shr": lambda value, bits: value >> min(bits % 2**32, _LONGEST_SHIFT),
    **{f"setp.{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}
_PARAMETER_LOADS = ("ld.param", "ld.param.v2", "ld.param.v4")


class ArgumentConditions:
    def __init__(self, code: Sequence[FlowInstruction], param_names: Sequence[str]) -> None:
        self._param_names = param_names
        writes = Counter(name for instruction in code for name in instruction.results)
        known: dict[str, FlowInstruction] = {}
        for instruction in code:
            is_only_write = not instruction.guard and all(writes[name] == 1 for name in instruction.results)
            if is_only_write and self._can_compute(instruction, known):
                known.update(dict.fromkeys(instruction.results, instruction))
        self._predicates = {instruction.guard for instruction in code} & known.keys()
        needed = reach(lambda name: known[name].sources if name in known else (), self._predicates)
        self._steps = [instruction for name, instruction in known.items() if name in needed]

    def predicates(self, arguments: Sequence[bytes]) -> dict[str, int]:
        """The value of each that `arguments`, the bytes of each parameter, decide."""
        by_name = dict(zip(self._param_names, arguments, strict=True))
        values: dict[str, int] = {}
        for step in self._steps:
            results = _load(step, by_name) if step.opcode == "ld" else [_compute(step, values)]
            values.update(zip(step.results, results, strict=True))
        return {name: values[name] for name in self._predicates}

    def _can_compute(self, instruction: FlowInstruction, known: Mapping[str, FlowInstruction]) -> bool:
        operation, types = _split_types(instruction)
        sources = instruction.sources
        if not types or not sources:
            return False
        if operation in _PARAMETER_LOADS:
            return sources[0] in self._param_names and all(map(_LITERAL.fullmatch, sources[1:]))
        operations = {1: _UNARY, 2: _BINARY}.get(len(sources), {})
        has_known_sources = all(source in known or _LITERAL.fullmatch(source) for source in sources)
        return operation in operations and len(instruction.results) == 1 and has_known_sources


def _split_types(instruction: FlowInstruction) -> tuple[str, list[str]]:
    """`setp.lt.s32` is "setp.lt" and its one type."""
    types = [modifier for modifier in instruction.modifiers if _TYPE.fullmatch(modifier)]
    others = [modifier for modifier in instruction.modifiers if modifier not in types]
    return ".".join([instruction.opcode, *others]), types


def _load(instruction: FlowInstruction, arguments: Mapping[str, bytes]) -> list[int]:
    _, types = _split_types(instruction)
    name, *offsets = instruction.sources
    size = _bits(types[0]) // 8
    data = arguments[name][sum(map(int, offsets)) :]
    pieces = (data[index * size :][:size] for index in range(len(instruction.results)))
    return [_wrapped(int.from_bytes(piece, "little"), types[0]) for piece in pieces]


def _compute(instruction: FlowInstruction, values: Mapping[str, int]) -> int:
    """A conversion names its result's type and then its source's. Other instructions have one type."""
    operation, types = _split_types(instruction)
    sources = (values[source] if source in values else int(source) for source in instruction.sources)
    function = _UNARY.get(operation) or _BINARY[operation]
    return _wrapped(function(*(_wrapped(source, types[-1]) for source in sources)), types[0])


def _bits(type_name: str) -> int:
    return 1 if type_name == "pred" else int(type_name[1:])


def _wrapped(value: int, type_name: str) -> int:
    span = 1 << _bits(type_name)
    lowest = -span // 2 if type_name.startswith("s") else 0
    return (value - lowest) % span + lowest
