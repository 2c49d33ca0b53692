"""Keep a tensor map, the descriptor that TMA instructions read, out of local memory, where they cannot read it.

A kernel's parameter is copied to the stack once its address is taken, unless it is `__grid_constant__`. CUTLASS
leaves that attribute out for clang, and clang 19 ignores it. So this pass follows each map back from its instruction.
If it lies in a parameter that is never written, the parameter gets the attribute. One on the stack is an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

from fatbin.builder.passes.ir_module import NAME, VALUE, Function, IrModule, split_arguments

#: Inline PTX that reads a map. The group is the map's place among the statement's operands.
_MAP_IN_ASM = re.compile(r"(?:\.async\.bulk\.(?:prefetch\.)?tensor[^;]*?\[\s*\$(\d+)\s*,|\.tensormap\s*\[\s*\$(\d+))")
_ASM_CALL = re.compile(r' asm [a-z ]*"(?P<text>[^"]*)", "(?P<constraints>[^"]*)"\((?P<arguments>.*)')
_INTRINSIC_CALL = re.compile(r"@llvm\.nvvm\.(?:cp\.async\.bulk\.tensor|prefetch\.tensormap)[\w.]*\((?P<arguments>.*)")
_DEFINITION = re.compile(rf"^  (%{NAME}) = (?:tail )?(\w+) (.*)", re.MULTILINE)
#: These give an address within the same object as one of their operands.
_DERIVING = {"getelementptr", "addrspacecast", "bitcast", "ptrtoint", "inttoptr", "add", "freeze", "phi", "select"}
_WRITE = re.compile(rf"(?:^  store .*, |@llvm\.mem(?:cpy|move|set)[\w.]*\()ptr[^,%]* (%{NAME}),", re.MULTILINE)
_ESCAPE = re.compile(rf"^  store ptr (%{NAME}),", re.MULTILINE)
_NAMED_TYPE = re.compile(rf"^(%{NAME}) = type (.*)", re.MULTILINE)

_ADVICE = "Pass it as a const __grid_constant__ parameter and use it by reference, or keep it in global memory"


def run(module: IrModule) -> None:
    uses = [(function, value) for function in module.functions_with("tensor") for value in _maps_read_by(function)]
    if not uses:
        return
    kernels = module.kernels()
    origins = _Origins(module, kernels)
    for function, value in uses:
        origins.trace(function, value)
    for function in dict.fromkeys(origins.on_the_stack):
        module.fail(f"{function.readable_name} has a tensor map in local memory, where TMA cannot read it. {_ADVICE}")
    for kernel, index in sorted(origins.parameters, key=lambda origin: (origin[0].name, origin[1])):
        _make_grid_constant(module, kernel, index)
    if origins.is_incomplete:
        _warn_of_untraced_maps(module)


def _maps_read_by(function: Function) -> Iterator[str]:
    for call in _ASM_CALL.finditer(function.body):
        outputs = call["constraints"].count("=")
        for operand in _MAP_IN_ASM.finditer(call["text"]):
            index = int(operand[1] or operand[2]) - outputs
            yield from VALUE.findall(split_arguments(call["arguments"])[index])[-1:]
    for call in _INTRINSIC_CALL.finditer(function.body):
        generic_pointers = [item for item in split_arguments(call["arguments"]) if re.match(r"ptr (?!addrspace)", item)]
        yield from VALUE.findall(" ".join(generic_pointers))


class _Origins:
    """Where the maps of a module lie."""

    def __init__(self, module: IrModule, kernels: list[Function]) -> None:
        self._module = module
        self._kernels = kernels
        self._definitions = cache(_definitions)
        self._seen: set[tuple[Function, str]] = set()
        #: A kernel, and the index of its parameter.
        self.parameters: set[tuple[Function, int]] = set()
        self.on_the_stack: list[Function] = []
        #: Whether some map's address was read from memory, where we cannot follow it.
        self.is_incomplete = False

    def trace(self, function: Function, value: str) -> None:
        waiting = [(function, value)]
        while waiting:
            step = waiting.pop()
            if step not in self._seen:
                self._seen.add(step)
                waiting += self._sources(*step)

    def _sources(self, function: Function, value: str) -> list[tuple[Function, str]]:
        """The values that this one is derived from. An origin has none, and is noted."""
        for index, parameter in enumerate(function.parameters):
            if parameter.endswith(f" {value}"):
                return self._sources_of_parameter(function, index, is_a_copy="byval(" in parameter)
        opcode, operands = self._definitions(function).get(value, ("", []))
        if opcode in _DERIVING:
            return [(function, operand) for operand in operands]
        if opcode == "alloca":
            self.on_the_stack.append(function)
        elif opcode in ("load", "call", "extractvalue"):
            self.is_incomplete = True
        return []

    def _sources_of_parameter(self, function: Function, index: int, is_a_copy: bool) -> list[tuple[Function, str]]:
        if function in self._kernels:
            if is_a_copy:
                self.parameters.add((function, index))
            return []
        if is_a_copy:
            self.on_the_stack.append(function)
            return []
        sources = []
        call = f"@{function.name}("
        for caller in self._module.functions_with(call):
            for arguments in re.findall(re.escape(call) + "(.*)", caller.body):
                sources += [(caller, value) for value in VALUE.findall(split_arguments(arguments)[index])[-1:]]
        return sources


def _definitions(function: Function) -> dict[str, tuple[str, list[str]]]:
    """The opcode and operands of each value. The indices of a getelementptr are left out."""
    definitions = {}
    for value, opcode, rest in _DEFINITION.findall(function.body):
        operands = split_arguments(f"{rest})")[1] if opcode == "getelementptr" else rest
        definitions[value] = opcode, VALUE.findall(operands)
    return definitions


def _addresses_within(function: Function, value: str) -> set[str]:
    """`value`, and all that are derived from it."""
    derived = {name: operands for name, (opcode, operands) in _definitions(function).items() if opcode in _DERIVING}
    addresses = {value}
    while more := {name for name, operands in derived.items() if not addresses.isdisjoint(operands)} - addresses:
        addresses |= more
    return addresses


def _make_grid_constant(module: IrModule, kernel: Function, index: int) -> None:
    parameter = kernel.parameters[index]
    if "nvvm.grid_constant" in parameter:
        return
    if _addresses_within(kernel, VALUE.findall(parameter)[-1]).isdisjoint(_WRITE.findall(kernel.body)):
        module.add_nvvm_annotation(f'ptr @{kernel.name}, !"grid_constant", !{{i32 {index + 1}}}')
    else:
        module.fail(
            f"{kernel.readable_name} writes to its parameter {index + 1}, so the tensor map in it is copied to local "
            f"memory, where TMA cannot read it. {_ADVICE}"
        )


def _warn_of_untraced_maps(module: IrModule) -> None:
    """Without optimisation, every address passes through memory. Then only its type shows what may be a map."""
    holders = _types_that_hold_a_map(module)
    for function in module.functions:
        objects = [item for item in function.parameters if "byval(" in item and "nvvm.grid_constant" not in item]
        objects += [f"{rest} {name}" for name, opcode, rest in _DEFINITION.findall(function.body) if opcode == "alloca"]
        maps = [names[-1] for names in map(VALUE.findall, objects) if not holders.isdisjoint(names[:-1])]
        if any(_escapes(function, value) for value in maps):
            module.warn(
                f"{function.readable_name} may have a tensor map in local memory, where TMA cannot read it. {_ADVICE}. "
                "For CUTLASS, add -DCUTLASS_GRID_CONSTANT=__grid_constant__"
            )


def _types_that_hold_a_map(module: IrModule) -> set[str]:
    members = {name: VALUE.findall(body) for name, body in _NAMED_TYPE.findall(module.globals)}
    holders = {name for name in members if name.startswith("%struct.CUtensorMap_st")}
    while more := {name for name, types in members.items() if not holders.isdisjoint(types)} - holders:
        holders |= more
    return holders


def _escapes(function: Function, value: str) -> bool:
    """Whether an address within the object is stored, or passed to a function."""
    calls = re.findall(rf"call [^@\n]*@(?!llvm\.){NAME}\((.*)", function.body)
    escaping = {*_ESCAPE.findall(function.body), *VALUE.findall(" ".join(calls))}
    return not escaping.isdisjoint(_addresses_within(function, value))
