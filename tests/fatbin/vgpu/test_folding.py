"""A second oracle for integer instructions: what ptxas makes of them when their operands are constants."""

import random
import re
from itertools import product

import pytest

from tests.support import peers
from tests.support.instructions import evaluate
from tests.support.virtual import in_child

ROWS = 6
_KERNEL = re.compile(r"^\.text\.k(\d+):\n(.*?)EXIT", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s+/\*[0-9a-f]{4}\*/\s+(\S+) (.*?) ;", re.MULTILINE)

SETTING = ["add.cc.u32 x, a, b;", "sub.cc.u32 x, a, b;", "mad.lo.cc.u32 x, a, b, c;", "mad.hi.cc.s32 x, a, b, c;"]
PASSING = ["", "addc.cc.u32 x, b, c;", "subc.cc.u32 x, b, c;"]
USING = ["addc.u32 d, 0, 0;", "subc.u32 d, 0, 0;"]
CARRY_CHAINS = {f".reg .b32 x; {' '.join(chain)}": "u32 u32 u32 u32" for chain in product(SETTING, PASSING, USING)}
OTHERS = {
    **{f"{name}.{kind}32": "u32 u32 u32" for name in ("add", "sub", "mul.lo", "mul.hi", "min", "max") for kind in "us"},
    **{f"{name}.{kind}32": "u32 u32 u32" for name in ("shr", "mul24.lo", "mul24.hi") for kind in "us"},
    **{f"{name}.{kind}32": "u32 u32 u32 u32" for name in ("mad.lo", "mad.hi", "sad", "bfe") for kind in "us"},
    **{f"{name}.b32": "u32 u32 u32" for name in ("shl", "and", "or", "xor")},
    **{f"{name}.b32": "u32 u32" for name in ("not", "cnot", "popc", "clz", "brev")},
    **{f"shf.{way}.{mode}.b32": "u32 u32 u32 u32" for way in "lr" for mode in ("wrap", "clamp")},
    **dict.fromkeys(("abs.s32", "neg.s32", "bfind.u32", "bfind.s32", "cvt.s32.s8", "cvt.u32.u16"), "u32 u32"),
    "prmt.b32": "u32 u32 u32 u32",
    "bfi.b32": "u32 u32 u32 u32 u32",
    "add.sat.s32": "u32 u32 u32",
}


def operand(generator):
    return generator.choice([0, 1, 2, 2**31, 2**32 - 1, generator.randrange(40), generator.getrandbits(32)])


def constant_kernel(index, code, row):
    names = "abce"[: len(row)]
    code = code if ";" in code else f"{code} d, {', '.join(names)};"
    moves = " ".join(f"mov.b32 {name}, {value};" for name, value in zip(names, row, strict=True))
    return f""".visible .entry k{index}(.param .u64 out) {{ .reg .b32 d, a, b, c, e; .reg .b64 p; {moves} {code}
        ld.param.u64 p, [out]; st.global.u32 [p], d; }}"""


def stored_constant(listing):
    """The value that the kernel stores, if ptxas has left it nothing to do but move that to a register."""
    values = {"RZ": 0}
    for opcode, text in _INSTRUCTION.findall(listing):
        destination, *sources = text.split(", ")
        if opcode.startswith("STG"):
            return values.get(sources[-1])
        if opcode not in ("MOV", "IMAD.MOV.U32", "ULDC.64"):
            return None
        if re.fullmatch(r"-?0x[0-9a-f]+", sources[-1]):
            values[destination] = int(sources[-1], 16) % 2**32
        else:
            values[destination] = values.get(sources[-1])
    return None


@pytest.mark.parametrize(("forms", "least_folded"), [(CARRY_CHAINS, 25), (OTHERS, 250)], ids=["carries", "others"])
def test_we_compute_what_ptxas_folds(forms, least_folded, here):
    generator = random.Random(11)
    cases = [
        (code, types.split(), [[operand(generator) for _ in types.split()[1:]] for _ in range(ROWS)])
        for code, types in forms.items()
    ]
    flat = [(code, row) for code, _, rows in cases for row in rows]
    kernels = [constant_kernel(index, *case) for index, case in enumerate(flat)]
    (here / "k.ptx").write_text("\n".join([".version 7.0\n.target sm_75\n.address_size 64", *kernels]))
    peers.run(peers.cuda_13("ptxas"), "-arch=sm_75", "k.ptx", "-o", "k.cubin")
    listings = _KERNEL.findall(peers.nvdisasm("--print-code", "--no-dataflow", "k.cubin").stdout)
    folded = {int(index): value for index, listing in listings if (value := stored_constant(listing)) is not None}
    ours = [value for results in in_child(evaluate, cases, gpus="h100") for value in results]
    assert len(folded) >= least_folded
    assert [(*flat[index], ours[index], value) for index, value in folded.items() if ours[index] != value] == []
