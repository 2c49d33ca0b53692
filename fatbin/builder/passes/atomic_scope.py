"""clang's headers give `atomicAdd` and its kin the scope of the whole system. nvcc's have that of one GPU.

Each comes down to a function such as `__iAtomicAdd` or `__iAtomicAdd_system`, and only its name tells the two apart.
Older clangs also make them sequentially consistent, which costs a fence, and compare unsigned values as signed in
the scoped `atomicMin` and `atomicMax`.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import NAME, IrFunction, IrModule

_HEADER_FUNCTION = re.compile(r"_ZL\d+__(?P<type>[a-z]+)Atomic[A-Z][A-Za-z]+?(?P<scope>_block|_system)?P")
_ORDERING = re.compile(r'(?: syncscope\("\w+"\))?(?P<orderings>(?: (?:monotonic|seq_cst))+), align')
_SIGNED_MIN_MAX = re.compile(
    r"call i(?P<bits>32|64) @llvm\.nvvm\.atomic\.(?P<operation>min|max)\.gen\.i\.(?P<scope>cta|sys)\.[\w.]+"
    rf"(?P<arguments>\(ptr %{NAME}, i\d+ %{NAME}\))"
)
_SYNCSCOPES = {None: ' syncscope("device")', "_block": ' syncscope("block")', "_system": ""}


def run(module: IrModule) -> None:
    for function in module.functions:
        if name := _HEADER_FUNCTION.match(function.name):
            _set_scope(module, function, _SYNCSCOPES[name["scope"]])
            if name["type"].startswith("u"):
                function.body = _SIGNED_MIN_MAX.sub(_unsigned_min_max, function.body)


def drop_volatile(module: IrModule) -> None:
    """It was for the optimiser alone. The back end would leave the address of a volatile atomic generic."""
    for function in module.functions_with("= atomicrmw volatile "):
        function.body = function.body.replace("= atomicrmw volatile ", "= atomicrmw ")


def _set_scope(module: IrModule, function: IrFunction, syncscope: str) -> None:
    def relaxed(match: re.Match[str]) -> str:
        return f"{syncscope}{match['orderings'].replace('seq_cst', 'monotonic')}, align"

    function.body, count = _ORDERING.subn(relaxed, function.body)
    # Or the optimiser would make another operation of some, such as a store of an exchange whose result is unused.
    function.body = function.body.replace("= atomicrmw ", "= atomicrmw volatile ")
    names_its_own_scope = "@llvm.nvvm.atomic." in function.body
    if not count and not names_its_own_scope:
        module.warn(f"{function.readable_name} has no atomic instruction that fatbin knows, so its scope is clang's")


def _unsigned_min_max(match: re.Match[str]) -> str:
    register = "r" if match["bits"] == "32" else "l"
    instruction = f"atom.{match['scope']}.{match['operation']}.u{match['bits']} $0, [$1], $2;"
    constraints = f"={register},l,{register},~{{memory}}"
    return f'call i{match["bits"]} asm sideeffect "{instruction}", "{constraints}"{match["arguments"]}'
