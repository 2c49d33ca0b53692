"""libdevice, NVIDIA's math library, is written for nvcc's flags, and clang tells it of only some.

It asks `__nvvm_reflect` whether square roots are to be exact, and clang answers no. Its arithmetic also lacks the
`contract` flag, because nvcc fuses without one, and `__mul24` claims never to overflow, which LLVM takes at its word.
"""

from __future__ import annotations

import re

from fatbin.builder.passes.ir_module import NAME, IrModule

_PREC_SQRT_STRING = re.compile(rf'^@({NAME}) = .* c"__CUDA_PREC_SQRT\\00"', re.MULTILINE)
_ARITHMETIC = re.compile(r"= (fmul|fadd|fsub) (?=float|double)")


def run(module: IrModule) -> None:
    precision = module.settings.precision
    for string in _PREC_SQRT_STRING.findall(module.globals):
        reflect_call = re.compile(rf"(?:tail )?call i32 @__nvvm_reflect\(.*@{re.escape(string)}[ ,)].*")
        for function in module.functions_with("@__nvvm_reflect("):
            function.body = reflect_call.sub(f"add i32 0, {int(precision.prec_sqrt)}", function.body)
    for function in module.functions:
        if function.name.startswith(("__nv_", "__internal_")):
            function.body = function.body.replace("= mul nsw ", "= mul ")
            if precision.fmad:
                function.body = _ARITHMETIC.sub(r"= \1 contract ", function.body)
