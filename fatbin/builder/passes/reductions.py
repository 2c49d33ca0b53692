"""An atomic whose result is unused needs no reply, and so is faster as `red` than as `atom`.

ptxas makes that change itself, but that of CUDA 11 misses it for the 64-bit logical, `min` and `max` operations.
"""

from __future__ import annotations

import re
from collections import Counter

from fatbin.builder.passes.ir_module import IrModule

_ATOM = re.compile(
    rb"\batom(?P<modifiers>(?:\.relaxed)?(?:\.cta|\.gpu|\.sys)?\.global\.(?:and|or|xor|min|max)\.[bsu]64\s+)"
    rb"(?P<result>%rd\d+), "
)


def run(module: IrModule, ptx: bytes) -> bytes:
    if not _ATOM.search(ptx):
        return ptx
    return b"".join(map(_in_function, re.split(rb"(?=\n\}\n)", ptx)))


def _in_function(text: bytes) -> bytes:
    mentions = Counter(re.findall(rb"%rd\d+", text))
    return _ATOM.sub(lambda atom: b"red" + atom["modifiers"] if mentions[atom["result"]] == 1 else atom[0], text)
