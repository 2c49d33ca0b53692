"""Keep a tensor map, the descriptor that TMA instructions read, out of local memory, where they cannot read it.

A kernel's parameter is copied to the stack once its address is taken, unless it is `__grid_constant__`. CUTLASS
leaves that attribute out for clang, and clang 19 ignores it. So this pass follows each map back from its instruction.
If it lies in a parameter that is never written, the parameter gets the attribute. One on the stack is an error.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from fatbin.builder.passes.ir_module import NAME, VALUE, IrFunction, IrModule, split_arguments, value_of
from fatbin.builder.passes.origins import Space, Tracer

#: Inline PTX that reads a map. The group that matches is the map's place among the statement's operands.
_MAP_IN_ASM = re.compile(r"\.async\.bulk\.(?:prefetch\.)?tensor[^;]*?\[\s*\$(\d+)\s*,|\.tensormap\s*\[\s*\$(\d+)")
_ASM_CALL = re.compile(r' asm [a-z ]*"(?P<text>[^"]*)", "(?P<constraints>[^"]*)"\((?P<arguments>.*)')
_INTRINSIC_CALL = re.compile(r"@llvm\.nvvm\.(?:cp\.async\.bulk\.tensor|prefetch\.tensormap)[\w.]*\((?P<arguments>.*)")
_WRITE = re.compile(
    rf"(?:^  store .*, |= (?:atomicrmw|cmpxchg) [a-z_ ]*|@llvm\.mem(?:cpy|move|set)[\w.]*\()ptr[^,%]* (%{NAME}),",
    re.MULTILINE,
)
_STORED_POINTER = re.compile(rf"^  store ptr (%{NAME}),", re.MULTILINE)
_CALL = re.compile(rf"call [^@\n]*@(?!llvm\.)({NAME})\((.*)")

_PROBLEM = "in local memory, where TMA cannot read it"
_ADVICE = "Make it a const __grid_constant__ parameter and pass it on by reference, or keep it in global memory"


def run(module: IrModule) -> None:
    tracer = Tracer(module)
    origins = {
        origin
        for function in module.functions_with("tensor")
        for value in _maps_read_by(function)
        for origin in tracer.origins(function, value)
    }
    for space, function, index in sorted(origins, key=lambda origin: (origin.function.name, origin.parameter)):
        if space is Space.STACK:
            module.fail(f"{function.readable_name} has a tensor map {_PROBLEM}. {_ADVICE}")
        elif space is Space.PARAMETER:
            _make_grid_constant(module, tracer, function, index)
    if any(origin.space is Space.UNKNOWN for origin in origins):
        _warn_of_untraced_maps(module, tracer)


def _maps_read_by(function: IrFunction) -> Iterator[str]:
    for call in _ASM_CALL.finditer(function.body):
        outputs = call["constraints"].count("=")
        for operand in _MAP_IN_ASM.finditer(call["text"]):
            yield value_of(split_arguments(call["arguments"])[int(operand[1] or operand[2]) - outputs])
    for call in _INTRINSIC_CALL.finditer(function.body):
        yield from (value_of(item) for item in split_arguments(call["arguments"]) if re.match("ptr (?!addrsp)", item))


def _make_grid_constant(module: IrModule, tracer: Tracer, kernel: IrFunction, index: int) -> None:
    parameter = kernel.parameters[index]
    if "nvvm.grid_constant" in parameter:
        return
    reached = list(_addresses_into(module, tracer, kernel, value_of(parameter)))
    if any(not addresses.isdisjoint(_WRITE.findall(function.body)) for function, addresses in reached):
        writes = f"{kernel.readable_name} writes to its parameter {index + 1}"
        module.fail(f"{writes}, which puts the tensor map in it {_PROBLEM}. {_ADVICE}")
        return
    if any(not addresses.isdisjoint(_STORED_POINTER.findall(function.body)) for function, addresses in reached):
        module.warn(
            f"{kernel.readable_name}'s parameter {index + 1} holds a tensor map, and so is taken to be read-only, "
            "but its address is stored. If nothing writes through that address, declare it const __grid_constant__"
        )
    module.add_nvvm_annotation(f'ptr @{kernel.name}, !"grid_constant", !{{i32 {index + 1}}}')


def _addresses_into(
    module: IrModule, tracer: Tracer, kernel: IrFunction, parameter: str
) -> Iterator[tuple[IrFunction, set[str]]]:
    """The addresses that point into a parameter, in the kernel and in each function that is passed one."""
    functions = {function.name: function for function in module.functions}
    waiting = [(kernel, parameter)]
    seen = set(waiting)
    while waiting:
        function, value = waiting.pop()
        addresses = tracer.derived_from(function, value)
        yield function, addresses
        for name, arguments in _CALL.findall(function.body):
            if name not in functions:
                continue
            callee = functions[name]
            passed = {
                (callee, value_of(received))
                for argument, received in zip(split_arguments(arguments), callee.parameters, strict=False)
                if value_of(argument) in addresses and "byval(" not in received
            }
            waiting += passed - seen
            seen |= passed


def _warn_of_untraced_maps(module: IrModule, tracer: Tracer) -> None:
    """Without optimisation, every address passes through memory. Then only its type shows what may be a map."""
    holders = module.types_that_hold(r"%struct\.CUtensorMap_st")
    for function in module.functions:
        copies = [item for item in function.parameters if "byval(" in item and "nvvm.grid_constant" not in item]
        types = {value_of(item): item for item in copies}
        types |= {name: item.text for name, item in tracer.definitions(function).items() if item.opcode == "alloca"}
        maps = [value for value, type_ in types.items() if not holders.isdisjoint(VALUE.findall(type_))]
        if any(_escapes(function, tracer.derived_from(function, value)) for value in maps):
            module.warn(
                f"{function.readable_name} may have a tensor map {_PROBLEM}. {_ADVICE}. "
                "For CUTLASS, add -DCUTLASS_GRID_CONSTANT=__grid_constant__"
            )


def _escapes(function: IrFunction, addresses: set[str]) -> bool:
    """Whether one of them is stored, or passed to a function."""
    passed = VALUE.findall(" ".join(arguments for _, arguments in _CALL.findall(function.body)))
    return not addresses.isdisjoint([*_STORED_POINTER.findall(function.body), *passed])
