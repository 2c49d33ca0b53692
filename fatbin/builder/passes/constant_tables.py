"""Only a `__constant__` variable goes in constant memory, as under nvcc.

clang puts every `const` table there, `const __device__` ones too. That memory holds 64 KB, and serves a warp one
address at a time, so a table that each thread indexes for itself is many times slower than in global memory.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.annotations import annotated_with
from fatbin.builder.passes.ir_module import NAME, IrModule

#: The host may write to a variable that is `externally_initialized`, which comes between these two words.
_TABLE = re.compile(rf"^@({NAME}) = (?!external )[a-z_ ]*addrspace\(4\) constant ", re.MULTILINE)


def run(module: IrModule) -> None:
    tables = set(_TABLE.findall(module.globals))
    if not tables:
        return
    declared_constant = {annotation.symbol for annotation in annotated_with(module, "__constant__")}
    tables = {name for name in tables if name.strip('"') not in declared_constant}
    tables -= _named_with_their_address_space(module)

    def in_global_memory(match: re.Match[str]) -> str:
        return match[0].replace("addrspace(4)", "addrspace(1)") if match[1] in tables else match[0]

    module.substitute(_TABLE, in_global_memory)
    module.substitute(re.compile(rf"addrspace\(4\) @({NAME})"), in_global_memory)


def _named_with_their_address_space(module: IrModule) -> set[str]:
    """clang casts each variable to a generic pointer at once. IR from elsewhere may not, and is left as it is."""
    code = "".join([module.globals, *(function.body for function in module.functions_with("addrspace(4)"))])
    return set(re.findall(rf"(?<!addrspacecast \(ptr )addrspace\(4\) @({NAME})", code))
