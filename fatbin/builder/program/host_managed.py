"""Host code reaches a `__managed__` variable through a pointer, which the runtime sets when it loads the bundle.

clang compiles it as any `__device__` variable, whose copy on the host is never used. Here that copy becomes the
pointer, under the same name as nvcc gives it, and each use becomes a call of `startup`'s function that reads it.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule, split_arguments
from fatbin.formats.device.demangle import demangle

#: Takes the address of the pointer, has the runtime load the bundle if it has not, and returns the pointer.
ADDRESS_FUNCTION = "fatbin.managed_address"

#: fatbin_prelude.h puts them in this section.
_SECTION = ', section "__nv_managed_data__"'
_VARIABLE = re.compile(rf"^@(?P<name>{NAME}) = (?P<linkage>[a-z_ ]*?)global .*{_SECTION}(?P<rest>.*)", re.MULTILINE)
_OPERATORS = "getelementptr|ptrtoint|inttoptr|bitcast|trunc|add|sub|xor"
_EXPRESSION = re.compile(rf"\b(?P<operator>{_OPERATORS})(?P<flags>(?: (?:inbounds|nu?sw|nuw))*) \(")


def variables(module: IrModule) -> set[str]:
    return {match["name"] for match in _VARIABLE.finditer(module.globals)}


def redirect(module: IrModule, names: set[str]) -> None:
    """`names` are the module's `variables`. The function that registers them must be out of the module by now."""
    module.substitute(_VARIABLE, _as_pointer)
    use = re.compile(rf"@({'|'.join(map(re.escape, names))})(?![-\w$.])")
    for function in module.functions:
        if use.search(function.body):
            _redirect_uses(module, function, use)
    for holder, value in re.findall(rf"^@({NAME}) = (.*)", module.globals, re.MULTILINE):
        only_keeps_it_alive = holder.startswith(("llvm.", "__clang_gpu_used"))
        if (used := use.search(value)) and not only_keeps_it_alive:
            module.fail(
                f"the address of the __managed__ variable {demangle(used[1])} is known only at run time, "
                "so it cannot be a constant initialiser; assign it in a statement"
            )


def _as_pointer(variable: re.Match[str]) -> str:
    is_declaration = variable["linkage"].startswith("extern")
    comdat = ", comdat" if ", comdat" in variable["rest"] else ""
    value = "ptr" if is_declaration else "ptr null"
    return f"@{variable['name']} = {variable['linkage']}global {value}{comdat}, align 8"


def _redirect_uses(module: IrModule, function: IrFunction, use: re.Pattern[str]) -> None:
    lines: list[str] = []
    at_entry: list[str] = []
    for line in function.body.split("\n"):
        if line.lstrip().startswith("#dbg_") or not use.search(line):
            lines.append(line)
            continue
        *before, line = _as_instructions(module, line, use)
        # Nothing may come before a phi in its block.
        (at_entry if " = phi " in line else lines).extend(before)
        lines.append(line)
    function.body = "\n".join([lines[0], *at_entry, *lines[1:]])


def _as_instructions(module: IrModule, line: str, use: re.Pattern[str]) -> list[str]:
    """The instructions that compute each address in `line` and each constant expression of one, and then `line`."""
    instructions = []
    computed: list[str] = []

    def compute(instruction: str) -> str:
        computed.append(module.new_value())
        instructions.append(f"  {computed[-1]} = {instruction}")
        return computed[-1]

    line = use.sub(lambda variable: compute(f"call ptr @{ADDRESS_FUNCTION}(ptr {variable[0]})"), line)
    for expression in reversed(list(_EXPRESSION.finditer(line))):  # An inner one starts later.
        operands = split_arguments(line[expression.end() :])
        text = ", ".join(operands)
        if any(re.search(rf"{re.escape(value)}\b", text) for value in computed):
            end = expression.end() + len(text) + 1
            if expression["operator"] in ("add", "sub", "xor"):  # An instruction gives their type only once.
                text = f"{operands[0]}, {operands[1].partition(' ')[2]}"
            value = compute(f"{expression['operator']}{expression['flags']} {text}")
            line = line[: expression.start()] + value + line[end:]
    return [*instructions, line]
