"""Inline PTX that reads memory or has an effect is not a pure function of its operands, even without `volatile`.

LLVM takes it for one, and merges two such statements that nvcc keeps apart: a load before a barrier with the load after
it, or two readings of the clock. clang's own headers write surface loads in this way, and atomics on vectors.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import IrModule

_STATEMENT = re.compile(r' asm "(?P<text>[^"]*)", "(?P<constraints>[^"]*)"(?P<arguments>\(.*\)) #(?P<attributes>\d+)')
_PURE_ATTRIBUTES = re.compile(r"^attributes #(\d+) = \{ .*\bmemory\(none\)", re.MULTILINE)
_ESCAPE = re.compile(r"\\[0-9A-F]{2}")
#: Memory that is loaded with `.nc` does not change while the kernel runs.
_READS_MEMORY = re.compile(r"\b(?:ldu?\.(?![\w.:]*\bnc\b)|ldmatrix\.|suld\.|wmma\.load\.|multimem\.ld)")
#: The carry flag passes from one statement to the next.
_HAS_EFFECT = re.compile(r"\b(?:atom|red|st|mbarrier|addc|subc|madc)\.|\.cc\.|%(?:clock|globaltimer)")


def run(module: IrModule) -> None:
    pure = set(_PURE_ATTRIBUTES.findall(module.globals))

    def with_true_attributes(call: re.Match[str]) -> str:
        if call["attributes"] not in pure:
            return call[0]
        text = _ESCAPE.sub(" ", call["text"])
        # Without the clobber, LLVM's analysis for NVPTX overrules the attributes.
        statement = f'"{call["text"]}", "{call["constraints"]},~{{memory}}"{call["arguments"]}'
        if _HAS_EFFECT.search(text):
            return f" asm sideeffect {statement} convergent nounwind"
        if _READS_MEMORY.search(text):
            return f" asm {statement} convergent nounwind willreturn memory(read)"
        return call[0]

    for function in module.functions_with(' asm "'):
        function.body = _STATEMENT.sub(with_true_attributes, function.body)
