"""The module is put in an order of our own, so that its code is the same with a precompiled header and without.

A precompiled header shows in clang's IR in two ways. Its templates are instantiated already, which changes the order
in which functions are emitted, and with it the order of their variables and the numbers of their strings. And clang
forgets which of its constants host code has used, and so neither exports those nor emits them unasked.

So functions and variables are sorted, and the libraries' constants are made private. Kernels and variables that the
user's program can look up by name keep their names and their order.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule, split_arguments

#: The mangled namespaces that `precompiled` may hold. libcu++ has a numbered one inside `cuda`, and a user's has none.
_LIBRARY = r'"?_ZZ?NK?(?:3cub|6thrust|18cooperative_groups|4cuda\w*?3__\d)'
_DISCARDABLE = r"(?:internal|private|linkonce_odr) "
_SYMBOL = re.compile(f"@({NAME})")
_SYMBOL_OR_STRING = re.compile(rf'@({NAME})|"[^"\n]*"')
_VARIABLE = re.compile(f"@({NAME}) = (.*)")
_NUMBERED = re.compile(r'\.str(?:\.\d+)?|"?__(?:PRETTY_FUNCTION|FUNCTION|func)__\..*|\d+')
_CONSTANT = re.compile(r"(?!extern)[a-z_ ]*(addrspace\([14]\) constant .*?)(?:, comdat)?(, align .*)")
#: In a mangled name, the mark of `static` or of an unnamed namespace. clang exports such a variable for host code.
_STATIC = re.compile(r"L\d|_GLOBAL__N")
_COMPILER_USED = "llvm.compiler.used"


def run(module: IrModule) -> None:
    if not module.settings.has_cuda_source:
        return
    _sort_functions(module)
    declarations = module.take_lines("declare ")
    variables = {match[1]: match[2] for line in module.take_lines("@") if (match := _VARIABLE.match(line))}
    anonymous = {name for name in variables if _NUMBERED.fullmatch(name)} | _make_library_constants_private(variables)

    first_use = _first_uses(module, variables)
    exported = [name for name, value in variables.items() if not re.match(_DISCARDABLE, value)]
    used = [name for name in variables if name in first_use and re.match(_DISCARDABLE, variables[name])]
    used.sort(key=first_use.__getitem__)
    unused = sorted(variables.keys() - {*exported, *used} - anonymous)
    lines = [f"@{name} = {variables[name]}" for name in (*exported, *used, *unused)]
    lines += sorted(declarations, key=lambda line: line.partition("@")[2])
    module.put_lines(lines)

    new_names = {name: f"@.str.{number}" for number, name in enumerate(used) if name in anonymous}
    if new_names:
        module.substitute(_SYMBOL_OR_STRING, lambda match: new_names.get(match[1], match[0]))


def is_of_a_library(symbol: str) -> bool:
    return re.match(_LIBRARY, symbol) is not None


def _sort_functions(module: IrModule) -> None:
    """The user's kernels and exported functions come first, as they were. The rest follow by name."""
    kernels = set(module.kernels())

    def key(function: IrFunction) -> str:
        is_exported = function in kernels or not re.match(f"define {_DISCARDABLE}", function.signature)
        is_users = is_exported and not is_of_a_library(function.name)
        if is_users or function.name.isdigit():  # LLVM wants numbered names to ascend.
            return ""  # The sort is stable, so these keep their order.
        return function.name

    module.functions.sort(key=key)


def _make_library_constants_private(variables: dict[str, str]) -> set[str]:
    """These are tags such as `thrust::seq`, which no program looks up. Return their names."""
    names = set()
    for name, value in variables.items():
        is_declared_extern = not re.match(_DISCARDABLE, value) and not _STATIC.search(name)
        if is_of_a_library(name) and not is_declared_extern and (constant := _CONSTANT.fullmatch(value)):
            variables[name] = f"private {constant[1]}{constant[2]}"
            names.add(name)
    if names and _COMPILER_USED in variables:
        listed = split_arguments(variables[_COMPILER_USED].partition("] [")[2])
        if kept := [item for item in listed if names.isdisjoint(_SYMBOL.findall(item))]:
            variables[_COMPILER_USED] = (
                f'appending global [{len(kept)} x ptr] [{", ".join(kept)}], section "llvm.metadata"'
            )
        else:
            del variables[_COMPILER_USED]
    return names


def _first_uses(module: IrModule, variables: dict[str, str]) -> dict[str, tuple[int, int]]:
    """A place for each variable that is used: the number of the first text that names it, and its rank there.

    A function's own variables tie, and so stay as they were declared, which is how shared memory is laid out.
    """
    worklist = [function.signature + function.body for function in module.functions]
    worklist += [value for value in variables.values() if not re.match(_DISCARDABLE, value)]
    worklist.append(module.globals)
    places: dict[str, tuple[int, int]] = {}
    for number, text in enumerate(worklist):
        for name in _SYMBOL.findall(text):
            if name in variables and name not in places:
                is_local = name.lstrip('"').startswith("_ZZ") and not variables[name].startswith("private ")
                rank = 0 if is_local else len(places) + 1
                places[name] = number, rank
                worklist.append(variables[name])  # Its initialiser may name others.
    return places
