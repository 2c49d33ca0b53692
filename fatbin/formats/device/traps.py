"""Kernels that do nothing but trap, as the #else branch of code for an `a` target does.

Such a kernel comes to an unconditional trap before any branch or return. Of machine code, this knows no more than
those instructions.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from fatbin.formats.buffers import Buffer

#: A trap, with a printf before it and padding after, takes less than this in machine code, and in PTX.
LARGEST_TRAP_CODE = 1024
_LARGEST_TRAP_BODY = 4096

_PTX_FLOW = re.compile(rb"(?P<guard>@!?%?\w+\s+)?\b(?:(?P<trap>trap)\s*;|(?:bra|brx|ret|exit)\b)")


class _InstructionSet(NamedTuple):
    first_target: int
    #: It gives the low 64 bits of each instruction.
    layout: struct.Struct
    #: How an unconditional trap starts.
    trap: bytes
    branches_or_ends: Callable[[int], bool]


#: Volta and later, Maxwell and Pascal, and Kepler from sm_32.
_INSTRUCTION_SETS = (
    _InstructionSet(
        70,
        struct.Struct("<Q8x"),
        bytes.fromhex("5c79"),
        lambda word: word & 0x1FF in (0x147, 0x149, 0x14A, 0x14C, 0x14D, 0x150),
    ),
    _InstructionSet(
        50,
        struct.Struct("<Q"),
        bytes.fromhex("c00010000000a0e3"),
        lambda word: word >> 52 in (0xE20, 0xE21, 0xE24, 0xE25, 0xE30),
    ),
    _InstructionSet(
        32,
        struct.Struct("<Q"),
        bytes.fromhex("0003800000000000"),
        lambda word: word & 3 == 0 and word >> 56 in (0x10, 0x12, 0x18),
    ),
)


def code_only_traps(code: Buffer, target_number: int) -> bool:
    known = next((known for known in _INSTRUCTION_SETS if target_number >= known.first_target), None)
    if known is None or len(code) % known.layout.size or known.trap not in bytes(code):
        return False
    for (word,) in known.layout.iter_unpack(code):
        if word.to_bytes(8, "little").startswith(known.trap):
            return True
        if known.branches_or_ends(word):
            return False
    return False


def ptx_only_traps(text: bytes, body_start: int) -> bool:
    end = body_start + _LARGEST_TRAP_BODY
    flow = _PTX_FLOW.search(text, body_start, end) if text.find(b"trap", body_start, end) >= 0 else None
    if flow is None or not flow["trap"] or flow["guard"]:
        return False
    before = text[body_start : flow.start()]
    depths = accumulate(1 if brace == b"{" else -1 for brace in re.findall(rb"[{}]", before))
    is_in_this_kernel = -1 not in depths
    is_commented_out = b"//" in before.rpartition(b"\n")[2]
    return is_in_this_kernel and not is_commented_out
