"""Following a pointer in optimised IR back to the objects that it may point into, through casts, offsets and calls."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from fatbin.builder.passes.graphs import reachable, reversed_edges
from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule, split_arguments, value_of

_DEFINITION = re.compile(rf"^  (%{NAME}) = (?:tail )?(\w+) (.*)", re.MULTILINE)
_CASTS = {"addrspacecast", "bitcast", "ptrtoint", "inttoptr", "freeze"}


class Space(Enum):
    #: A kernel's pointer parameter.
    GLOBAL = auto()
    SHARED = auto()
    STACK = auto()
    #: A struct that a kernel takes by value.
    PARAMETER = auto()
    #: The address was read from memory, or made in some way that we do not follow.
    UNKNOWN = auto()


class Origin(NamedTuple):
    space: Space
    function: IrFunction
    #: Which of the function's parameters it is, if it is one.
    parameter: int = -1


class Definition(NamedTuple):
    opcode: str
    #: The rest of its line.
    text: str

    @property
    def operands(self) -> list[str]:
        """As they are written, with their types."""
        return [operand for operand in split_arguments(f"{self.text})") if not operand.startswith("!")]

    @property
    def bases(self) -> list[str]:
        """The operands that the result points into the same object as."""
        operands = self.operands
        if self.opcode == "getelementptr":
            return [value_of(operands[1])]
        if self.opcode == "phi":
            return [split_arguments(operand.partition("[")[2])[0] for operand in operands]
        if self.opcode == "select":
            return [value_of(operand) for operand in operands[1:]]
        if self.opcode == "add":
            return [value for value in map(value_of, operands) if not value.lstrip("-").isdigit()]
        if self.opcode in _CASTS:
            return [value_of(operands[0].rpartition(" to ")[0] or operands[0])]
        return []


class Tracer:
    """It reads each function once, so make a new one after an edit that adds pointers to follow."""

    def __init__(self, module: IrModule) -> None:
        self._module = module
        self.kernels = module.kernels()
        self.definitions = cache(_definitions)
        self._children = cache(self._find_children)

    def origins(self, function: IrFunction, value: str) -> set[Origin]:
        found = set()
        waiting = [(function, value)]
        seen = set(waiting)
        while waiting:
            step = self._step_back(*waiting.pop())
            if isinstance(step, Origin):
                found.add(step)
            else:
                waiting += set(step) - seen
                seen.update(step)
        return found

    def derived_from(self, function: IrFunction, value: str) -> set[str]:
        """`value`, and every address in the function that is computed from it."""
        return reachable([value], self._children(function))

    def _find_children(self, function: IrFunction) -> dict[str, set[str]]:
        return reversed_edges({name: definition.bases for name, definition in self.definitions(function).items()})

    def _step_back(self, function: IrFunction, value: str) -> Origin | list[tuple[IrFunction, str]]:
        definition = self.definitions(function).get(value)
        if definition is None:
            parameters = [value_of(parameter) for parameter in function.parameters]
            if value in parameters:
                return self._step_back_from_parameter(function, parameters.index(value))
            return Origin(Space.SHARED if "addrspace(3) @" in value else Space.UNKNOWN, function)
        if definition.opcode == "alloca":
            return Origin(Space.STACK, function)
        if definition.opcode == "addrspacecast" and definition.text.startswith("ptr addrspace(3)"):
            return Origin(Space.SHARED, function)
        return [(function, base) for base in definition.bases] or Origin(Space.UNKNOWN, function)

    def _step_back_from_parameter(self, function: IrFunction, index: int) -> Origin | list[tuple[IrFunction, str]]:
        parameter = function.parameters[index]
        if "byval(" in parameter:
            return Origin(Space.PARAMETER if function in self.kernels else Space.STACK, function, index)
        if function in self.kernels:
            return Origin(Space.GLOBAL if parameter.startswith("ptr") else Space.UNKNOWN, function, index)
        call = f"@{function.name}("
        return [
            (caller, value_of(split_arguments(arguments)[index]))
            for caller in self._module.functions_with(call)
            for arguments in re.findall(re.escape(call) + "(.*)", caller.body)
        ] or Origin(Space.UNKNOWN, function)


def _definitions(function: IrFunction) -> dict[str, Definition]:
    return {value: Definition(opcode, text) for value, opcode, text in _DEFINITION.findall(function.body)}
