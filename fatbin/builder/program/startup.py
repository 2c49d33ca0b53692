"""The code that runs as a program starts, and registers its bundles, kernels and variables with the CUDA runtime.

clang's list of kernels and variables is kept, and the rest of its code is replaced. That code runs after the source's
own constructors, which may launch kernels, and it knows neither `__managed__` variables nor our device link.

An object that was compiled with -rdc has no bundle. It calls a function that only the object of the device link
defines. That function registers the bundle on its first call, and has every object register its own symbols with it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from fatbin.builder.passes.ir_module import NAME, IrModule
from fatbin.builder.program.host_managed import ADDRESS_FUNCTION
from fatbin.formats.host.object_record import LINKED_PREFIX

#: The assembler's label for the bundle's bytes.
BUNDLE_LABEL = "fatbin.bundle"

_WRAPPER_MAGIC = 0x466243B1
_CLANGS_REGISTER_FUNCTION = "__cuda_register_globals"
_CLANGS_CONSTRUCTOR = "__cuda_module_ctor"
#: clang's wrapper and handle, its copy of the bundle, and with -rdc the module's name.
_CLANGS_VARIABLE = re.compile(
    r'^@(?:__cuda_fatbin_wrapper|__cuda_gpubin_handle|__fatbinwrap\w+|\d+ = .*section "(?:\.nv_fatbin|__nv_\w+)").*',
    re.MULTILINE,
)
_CONSTRUCTORS = re.compile(r"^@llvm\.global_ctors = appending global (\[\d+ x \{.*?\}\]) \[(.*)\]$", re.MULTILINE)
_CONSTRUCTOR = re.compile(r"\{ i32, ptr, ptr \} \{ .*? \}")
_NUMBERED_STRING = re.compile(r'^@(\d+) = private .* c"(.*)\\00"', re.MULTILINE)
_REGISTRATION = re.compile(
    r"(?P<call>call \w+ @__cudaRegister(?P<kind>\w+)"
    rf"\(ptr (?P<handle>%\w+), ptr @(?P<host>{NAME}), ptr @(?P<name>\d+).*)"
)

_DECLARATIONS = (
    ("ptr", "__cudaRegisterFatBinary", "ptr"),
    ("void", "__cudaRegisterFatBinaryEnd", "ptr"),
    ("void", "__cudaUnregisterFatBinary", "ptr"),
    ("i32", "atexit", "ptr"),
)
#: `{calls}` register the symbols of each object with `%handle`. The wrapper starts with its magic number and version.
_REGISTER_BUNDLE = """
@{label} = external hidden global i8
@fatbin.wrapper = internal constant {{ i32, i32, ptr, ptr }} {{ i32 {magic}, i32 1, ptr @{label}, ptr null }}, \
section ".nvFatBinSegment", align 8
@fatbin.bundle_handle = internal global ptr null

define internal void @fatbin.unregister() {{
  %handle = load ptr, ptr @fatbin.bundle_handle
  call void @__cudaUnregisterFatBinary(ptr %handle)
  ret void
}}

define internal void @fatbin.register_bundle() {{
  %earlier = load ptr, ptr @fatbin.bundle_handle
  %is_first = icmp eq ptr %earlier, null
  br i1 %is_first, label %register, label %done
register:
  %handle = call ptr @__cudaRegisterFatBinary(ptr @fatbin.wrapper)
  store ptr %handle, ptr @fatbin.bundle_handle
{calls}
  call void @__cudaRegisterFatBinaryEnd(ptr %handle)
  call i32 @atexit(ptr @fatbin.unregister)
  br label %done
done:
  ret void
}}
"""
_REGISTER_SYMBOLS = """
@fatbin.handle = internal global ptr null

define {linkage} void @{name}(ptr %handle) {{
  store ptr %handle, ptr @fatbin.handle
{calls}
  ret void
}}
"""
_MANAGED_ADDRESS = f"""
@fatbin.is_loaded = internal global i8 0

define internal ptr @{ADDRESS_FUNCTION}(ptr %pointer) {{
  %flag = load atomic i8, ptr @fatbin.is_loaded acquire, align 1
  %is_loaded = icmp ne i8 %flag, 0
  br i1 %is_loaded, label %read, label %load
load:
  %handle = load ptr, ptr @fatbin.handle
  %succeeded = call i8 @__cudaInitModule(ptr %handle)
  store atomic i8 %succeeded, ptr @fatbin.is_loaded release, align 1
  br label %read
read:
  %address = load ptr, ptr %pointer
  ret ptr %address
}}
"""
#: clang declares this function with HIP's parameters, so the call spells out CUDA's function type.
_REGISTER_MANAGED = "call void (ptr, ptr, ptr, ptr, i32, i64, i32, i32) @__cudaRegisterManagedVar("


class Registration(NamedTuple):
    """A kernel, variable, texture or surface that the host side names to the runtime."""

    is_kernel: bool
    #: Its symbols on the host and in the images.
    host_name: str
    device_name: str
    #: The instruction that registers it with `%handle`.
    call: str


def take_registrations(module: IrModule) -> list[Registration]:
    """Remove clang's code for the start of the program, and return what that registered."""
    body = next((function.body for function in module.functions if function.name == _CLANGS_REGISTER_FUNCTION), "")
    module.remove_functions({_CLANGS_REGISTER_FUNCTION, _CLANGS_CONSTRUCTOR, "__cuda_module_dtor"})
    module.substitute(_CLANGS_VARIABLE, lambda _: "")
    names = dict(_NUMBERED_STRING.findall(module.globals))
    return [
        Registration(
            is_kernel=match["kind"] == "Function",
            host_name=match["host"],
            device_name=names[match["name"]],
            call=match["call"].replace(f"(ptr {match['handle']},", "(ptr %handle,"),
        )
        for match in _REGISTRATION.finditer(body)
    ]


def add_registration(
    module: IrModule, registrations: Sequence[Registration], managed: Collection[str], link_id: str | None
) -> None:
    """`managed` has the host names of the `__managed__` variables. Without a `link_id`, the object holds its bundle."""
    calls = "\n".join(_call(registration, managed) for registration in registrations)
    if link_id:
        module.add(_REGISTER_SYMBOLS.format(linkage="hidden", name=_symbols_function(link_id), calls=calls))
        module.add(f"declare hidden void @{_link_function(link_id)}()")
        _run_first(module, _link_function(link_id))
    else:
        module.add(_REGISTER_SYMBOLS.format(linkage="internal", name="fatbin.register_symbols", calls=calls))
        _add_bundle(module, ["fatbin.register_symbols"])
        _run_first(module, "fatbin.register_bundle")
    if managed:
        module.declare("i8", "__cudaInitModule", "ptr")
        module.declare("void", "__cudaRegisterManagedVar", "...")
        module.add(_MANAGED_ADDRESS)


def add_device_link(module: IrModule, link_ids: Sequence[str]) -> None:
    _add_bundle(module, [_symbols_function(link_id) for link_id in link_ids])
    for link_id in link_ids:
        module.add(f"declare hidden void @{_symbols_function(link_id)}(ptr)")
        module.add(f"@{_link_function(link_id)} = hidden alias void (), ptr @fatbin.register_bundle")


def _call(registration: Registration, managed: Collection[str]) -> str:
    if registration.host_name in managed:
        return "  " + _REGISTER_MANAGED + registration.call.partition("(")[2]
    return "  " + registration.call


def _add_bundle(module: IrModule, symbols_functions: Sequence[str]) -> None:
    calls = "\n".join(f"  call void @{name}(ptr %handle)" for name in symbols_functions)
    module.add(_REGISTER_BUNDLE.format(label=BUNDLE_LABEL, magic=_WRAPPER_MAGIC, calls=calls))
    for declaration in _DECLARATIONS:
        module.declare(*declaration)


def _run_first(module: IrModule, function: str) -> None:
    """Make `function` the first of the module's constructors, in place of clang's."""
    found = _CONSTRUCTORS.search(module.globals)
    others = _CONSTRUCTOR.findall(found[2]) if found else []
    entries = [f"{{ i32, ptr, ptr }} {{ i32 65535, ptr @{function}, ptr null }}"]
    entries += [entry for entry in others if f"@{_CLANGS_CONSTRUCTOR}," not in entry]
    module.substitute(_CONSTRUCTORS, lambda _: "")
    module.add(f"@llvm.global_ctors = appending global [{len(entries)} x {{ i32, ptr, ptr }}] [{', '.join(entries)}]")


def _link_function(link_id: str) -> str:
    return f"{LINKED_PREFIX}fatbin_{link_id}"


def _symbols_function(link_id: str) -> str:
    return f"__fatbin_register_symbols_{link_id}"
