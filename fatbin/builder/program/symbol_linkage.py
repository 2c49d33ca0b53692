"""Keeps one file's kernels and variables from taking the place of another's, as nvcc does since CUDA 13.

The host's linker and loader merge symbols of one name. But each object, and each shared library, has device code of
its own, so a launch could reach another file's version of a template kernel.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from fatbin.builder.passes.ir_module import IrFunction, IrModule
from fatbin.builder.program.startup import Registration

#: With this, clang marks as `dllexport` whatever the source declares with default visibility. IR has no other sign.
MARK_EXPLICIT_VISIBILITY = ("-Xclang", "-mdefault-visibility-export-mapping=explicit")

_MARK = re.compile(r"^((?:define|declare|@\S+ =) (?:[a-z_]+ )*?)dllexport ", re.MULTILINE)
#: A definition as far as the place of its visibility, if it has none yet and other files can see it.
_VISIBLE = (
    r"^({start} (?:(?:linkonce_odr|weak_odr|weak) )?(?:dso_local )?)"
    r"(?!linkonce_odr|weak|dso_local|internal|private|external|hidden|protected|dllexport)"
)
_TEMPLATE = re.compile(r"define (?P<linkage>linkonce_odr|weak_odr) (?P<visibility>(?:dso_local )?(?:hidden )?)")
_COMDAT = re.compile(r" comdat(?:\([^)]*\))?(?= )")


def hide(module: IrModule, registrations: Sequence[Registration]) -> None:
    """For -device-entity-has-hidden-visibility. The module was compiled with `MARK_EXPLICIT_VISIBILITY`."""
    names = {registration.host_name for registration in registrations}
    for function in module.functions:
        if function.name in names:
            function.signature = re.sub(_VISIBLE.format(start="define"), r"\1hidden ", function.signature)
        function.signature = _MARK.sub(r"\1", function.signature)
    if variables := "|".join(re.escape(item.host_name) for item in registrations if not item.is_kernel):
        definition = re.compile(_VISIBLE.format(start=f"@(?:{variables}) ="), re.MULTILINE)
        module.substitute(definition, lambda match: f"{match[1]}hidden ")
    module.substitute(_MARK, lambda match: match[1])


def make_template_stubs_static(module: IrModule, registrations: Sequence[Registration]) -> list[Registration]:
    """For -static-global-template-stub. Return the registrations, with the stubs' new names."""
    functions = {function.name: function for function in module.functions}
    new_names = {}
    for registration in registrations:
        stub = functions.get(registration.host_name)
        if stub and (template := _TEMPLATE.match(stub.signature)):
            rest = _COMDAT.sub("", stub.signature[template.end() :])
            stub.signature = f"define internal {rest}"
            if template["linkage"] == "weak_odr":
                new_names[stub.name] = _export_by_alias(module, stub, template["visibility"])
    if new_names:
        symbol = re.compile(rf"@({'|'.join(map(re.escape, new_names))})(?![-\w$.])")
        module.substitute(symbol, lambda match: f"@{new_names[match[1]]}", signatures=True)
    return [_renamed(item, new_names.get(item.host_name, item.host_name)) for item in registrations]


def _export_by_alias(module: IrModule, stub: IrFunction, visibility: str) -> str:
    """Return the stub's new name. A file that only declares an explicit instantiation links with the old one.

    Under nvcc 13 that is a link error. Here a program for CUDA 12 may get runtime 13 unasked, and has to build.
    """
    local_name = f"{stub.name}.local"
    module.add(f"@{stub.name} = weak_odr {visibility}alias void (), ptr @{local_name}")
    return local_name


def _renamed(registration: Registration, host_name: str) -> Registration:
    call = registration.call.replace(f"@{registration.host_name},", f"@{host_name},")
    return registration._replace(host_name=host_name, call=call)
