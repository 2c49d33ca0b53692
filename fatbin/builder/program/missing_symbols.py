"""Whether each kernel and variable that the host side registers is in every image.

clang compiles each side and each target apart, so `#if __CUDA_ARCH__` can give one what another lacks. The launch or
the copy would then fail at run time, and only on some GPUs.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fatbin.builder.diagnostics import Diagnostic
from fatbin.builder.passes.canonical_order import is_of_a_library
from fatbin.builder.passes.ir_module import NAME, IrModule
from fatbin.builder.program.startup import Registration
from fatbin.formats.device.demangle import plain_name
from fatbin.support.text import first_few
from fatbin.targets.target import Target

_NAMES_SHOWN = 3
_DEFINED = re.compile(rf"^(?:define [^@\n]*@({NAME})\(|@({NAME}) = (?!external |private ))".encode(), re.MULTILINE)
#: With -rdc, clang adds this and a hash to the name of whatever is `static`.
_STATIC_SUFFIX = re.compile(r"__(?:intern|static)__[0-9a-f]+$")
_CAUSE = (
    "The host side has to see the same kernels, variables and template instances as each target. "
    "Put `#if __CUDA_ARCH__` inside a function, and not around a definition or a launch."
)


class CheckedRegistrations(NamedTuple):
    #: Those that are worth registering.
    registrations: list[Registration]
    warnings: list[Diagnostic]


def check_registrations(
    name: str, host: IrModule, registrations: Sequence[Registration], device_ir: Mapping[Target, bytes]
) -> CheckedRegistrations:
    """Return the registrations to keep, and a warning for the symbols that some image lacks.

    A variable that only device code uses may have been optimised away, and is then left out with no warning.
    """
    defined = {target: _defined_in(ir) for target, ir in device_ir.items()}
    mentions = Counter(re.findall(f"@({NAME})", bytes(host).decode("latin-1")))
    kept = []
    lacking: dict[tuple[Target, ...], list[str]] = {}
    for registration in registrations:
        missing_from = tuple(target for target, names in defined.items() if registration.device_name not in names)
        # One mention is the definition. A second is a use by host code.
        is_used = mentions[registration.host_name] > 1 and not is_of_a_library(registration.device_name)
        host_needs_it = registration.is_kernel or is_used
        is_in_some_image = len(missing_from) < len(defined)
        if missing_from and host_needs_it:
            lacking.setdefault(missing_from, []).append(registration.device_name)
        if not missing_from or (host_needs_it and is_in_some_image):
            kept.append(registration)
    return CheckedRegistrations(kept, [_warning(name, symbols, targets) for targets, symbols in lacking.items()])


def _defined_in(ir: bytes) -> set[str]:
    return {(function or variable).decode("latin-1").strip('"') for function, variable in _DEFINED.findall(ir)}


def _warning(name: str, symbols: Sequence[str], targets: tuple[Target, ...]) -> Diagnostic:
    shown = [plain_name(_STATIC_SUFFIX.sub("", symbol)) for symbol in symbols[:_NAMES_SHOWN]]
    headline = f"{name}: warning: the host side has {first_few(shown, len(symbols))}, and these images do not"
    return Diagnostic("warning", f"{headline}\n  {_CAUSE}", targets)
