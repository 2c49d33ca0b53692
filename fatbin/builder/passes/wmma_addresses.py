"""Tell each WMMA load and store which memory it is for, as nvcc does.

LLVM works that out for ordinary loads and stores, but leaves these generic. ptxas then cannot use `LDSM` for a tile
in shared memory, and loads it word by word.
"""

from __future__ import annotations

import re
from functools import partial

from fatbin.builder.passes.ir_module import IrFunction, IrModule, split_arguments, value_of
from fatbin.builder.passes.origins import Space, Tracer

_CALL = re.compile(
    r"^(?P<start>  (?:\S+ = )?(?:tail )?call (?:[a-z]+ )*?(?P<result>void|\{.*\}|i32|double) )"
    r"@(?P<name>llvm\.nvvm\.wmma\.\w+\.(?:load|store)\.[\w.]+)\.p0\((?P<rest>.*)",
    re.MULTILINE,
)
_ADDRESS_SPACES = {Space.GLOBAL: 1, Space.SHARED: 3}


def run(module: IrModule) -> None:
    tracer = Tracer(module)
    for kernel in module.kernels():
        if "@llvm.nvvm.wmma." in kernel.body:
            kernel.body = _CALL.sub(partial(_with_address_space, module, tracer, kernel), kernel.body)


def _with_address_space(module: IrModule, tracer: Tracer, kernel: IrFunction, call: re.Match[str]) -> str:
    pointer, *others = split_arguments(call["rest"])
    spaces = {_ADDRESS_SPACES.get(origin.space) for origin in tracer.origins(kernel, value_of(pointer))}
    if len(spaces) != 1 or None in spaces:
        return call[0]
    (space,) = spaces
    type_ = f"ptr addrspace({space})"
    name = f"{call['name']}.p{space}"
    module.declare(call["result"], name, ", ".join([type_, *(re.findall(r"<.*?>|\w+", item)[0] for item in others)]))
    cast = module.new_value()
    return (
        f"  {cast} = addrspacecast ptr {value_of(pointer)} to {type_}\n"
        f"{call['start']}@{name}({type_} {cast}{call['rest'].removeprefix(pointer)}"
    )
