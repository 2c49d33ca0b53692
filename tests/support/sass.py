"""What nvdisasm shows of each kernel in a cubin."""

import re
import tempfile
from functools import cache
from typing import NamedTuple

from tests.support.peers import nvdisasm

_KERNEL = re.compile(r"^\.text\.(\S+):\n(.*?)(?=^\.text\.|\Z)", re.MULTILINE | re.DOTALL)
_OPCODE = re.compile(r"^\s+/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+ +)?([A-Z][\w.]*)", re.MULTILINE)


class Sass(NamedTuple):
    """The opcodes of one kernel, with their modifiers and without the padding at its end."""

    opcodes: list[str]

    def matching(self, pattern):
        return [opcode for opcode in self.opcodes if re.match(pattern, opcode)]

    @property
    def atomics(self):
        """Each with its operation, type and scope; and the fences."""
        return set(self.matching(r"(ATOM[GS]?|REDG?|MEMBAR)\.|(LD|ST)G?\..*STRONG"))

    @property
    def accesses(self):
        """The memory and width of each kind of load and store. A generic address counts as a global one."""
        found = set()
        for opcode in self.matching(r"(LD|ST|LDG|STG|LDS|STS|LDGSTS)(\.|$)"):
            name, *modifiers = opcode.split(".")
            bits = next((int(item.lstrip("US")) for item in modifiers if re.fullmatch(r"[US]?\d+", item)), 32)
            found.add(f"{name}G.{bits}" if name in ("LD", "ST") else f"{name}.{bits}")
        return found

    @property
    def uses_generic_addresses(self):
        return bool(self.matching(r"(LD|ST)(\.|$)"))

    @property
    def uses_local_memory(self):
        return bool(self.matching(r"LDL|STL"))


@cache
def disassemble(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        listing = nvdisasm("--print-code", "--no-dataflow", file.name).stdout
    kernels = _KERNEL.findall(listing)
    return {name: Sass([opcode for opcode in _OPCODE.findall(code) if opcode != "NOP"]) for name, code in kernels}
