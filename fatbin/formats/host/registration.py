"""The kernels that a host file registers with the CUDA runtime, as far as its strings and symbols show them.

This is all that is left of a container that nvprune has emptied.
"""

from __future__ import annotations

import re
from collections import Counter
from typing import NamedTuple

from fatbin.formats.device.demangle import demangle
from fatbin.formats.host.host_file import HostFile

_MANGLED_STRING = re.compile(rb"(?<![\w$])_Z[\w$]+(?=\0)")
#: The compiler gives each kernel a host function. nvcc puts the kernel's mangled name in its name, even for extern "C".
_STUB = re.compile(rb"__device_stub__(?:Z(?P<length>[0-9]{1,4}))?(?P<rest>\w+)")
_STRING_SECTIONS = (".rodata", ".lrodata", ".rdata")
_SYMBOL_NAMES = (".strtab", ".dynstr")


class Registered(NamedTuple):
    #: How often each name is stored: once for each source file that has such a kernel, unless the linker merged them.
    names: Counter[str]
    #: Whether a kernel would show in `names`. In a stripped file, an `extern "C"` one does not.
    is_complete: bool


def registered_kernels(host: HostFile) -> Registered:
    strings = _content(host, _STRING_SECTIONS)
    symbols = _content(host, _SYMBOL_NAMES)
    mangled = (name.decode() for name in _MANGLED_STRING.findall(strings))
    names = Counter(name for name in mangled if demangle(name).endswith(")"))  # The others are variables.
    stubs = {stub["rest"][: int(stub["length"] or len(stub["rest"]))] for stub in _STUB.finditer(symbols)}
    mangled_text = " ".join(names)
    for name in (stub.decode() for stub in stubs if stub):
        is_mangled = f"_Z{len(name)}{name}" in mangled_text or name.startswith(("ZN", "ZL"))
        if not is_mangled and f"{name}\0".encode() in strings:
            names[name] = 1
    return Registered(names, is_complete=any(region.name == ".strtab" for region in host.regions))


def _content(host: HostFile, prefixes: tuple[str, ...]) -> bytes:
    regions = [region for region in host.regions if region.name.startswith(prefixes)]
    return b"\0".join(host.data[region.offset : region.end] for region in regions)
