"""Running single PTX instructions on rows of operands, and what an H200 computed for 371 of them."""

import json
import re

import numpy as np

import dispatch
from fatbin.vgpu.ptx.syntax import type_bits
from tests.support.making import FIXTURES


def evaluate(forms):
    """Each form is PTX, the types of its registers d, a, b, c, e, and rows of bit patterns for all but d.

    A bare opcode stands for `opcode d, a, b...`. Returns each form's d for each row, from one launch.
    """
    width = max(len(rows) for _, _, rows in forms)
    table = np.zeros((len(forms), width, 4), np.uint64)
    body = []
    for index, (code, types, rows) in enumerate(forms):
        table[index, : len(rows), : len(types) - 1] = rows
        sizes, at = dict(zip("dabce", map(type_bits, types), strict=False)), index * width * 32
        declared = " ".join(f".reg .b{bits} {name};" for name, bits in sizes.items())
        loads = " ".join(
            f"ld.global.b{sizes[name]} {name}, [%row + {at + 8 * i}];" for i, name in enumerate([*sizes][1:])
        )
        code = code if ";" in code else f"{code} {', '.join(sizes)};"
        store = f"st.global.b64 [%row + {at}], 0; st.global.b{sizes['d']} [%row + {at}], d;"
        body.append(f"{{ {declared} {loads} {code} {store} }}")
    start = """.reg .b64 %row; .reg .b32 %i; ld.param.u64 %row, [table];
        mov.u32 %i, %ctaid.x; mad.wide.u32 %row, %i, 32, %row;"""
    head = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 table) {"
    memory = dispatch.to_device(table)
    dispatch.load("\n".join([head, start, *body, "}"]).encode()).kernel("k").launch(memory, grid=width, block=1)
    return [results[: len(rows), 0].tolist() for results, (_, _, rows) in zip(memory.to_host(), forms, strict=True)]


def as_float(bits, kind):
    if kind == "bf16":
        bits, kind = bits << 16, "f32"
    return float(np.array(bits, f"u{type_bits(kind) // 8}").view(f"f{type_bits(kind) // 8}"))


def left_open(instruction, kind, row, ours, theirs):
    """Whether the PTX manual allows both results."""
    if "f" not in kind:
        return bool(re.match(r"(div|rem)\.", instruction)) and row[1] == 0
    a, b = as_float(ours, kind), as_float(theirs, kind)
    if np.isnan(a) and np.isnan(b):
        return True
    if not re.search(r"\.approx|\.full", instruction):
        return False
    if instruction.startswith(("sin", "cos")):  # An absolute error is promised, and only within 100 pi.
        return abs(as_float(row[0], kind)) > 314 or abs(a - b) < 1e-4
    return (
        a == b or abs(a - b) <= 1e-3 * abs(b)
        if "tanh" in instruction
        else abs(a - b) <= 1e-6 * abs(b) + (3e-7 if "lg2" in instruction else 1e-44)
    )


def differences_from_the_h200():
    recorded = json.loads((FIXTURES / "ptx-results.json").read_text())
    rows = {
        name: [[int(word, 16) for word in row.split()] for row in listed]
        for name, listed in recorded["operands"].items()
    }
    cases = recorded["cases"]
    forms = [
        (case["instruction"], [case["result_type"], *case["operands"].split()], rows[case["operands"]])
        for case in cases
    ]
    compared, differences = 0, []
    for case, results in zip(cases, evaluate(forms), strict=True):
        for row, ours, word in zip(rows[case["operands"]], results, case["results"].split(), strict=True):
            compared += 1
            if ours != int(word, 16) and not left_open(
                case["instruction"], case["result_type"], row, ours, int(word, 16)
            ):
                differences.append(
                    f"{case['instruction']} {' '.join(f'{value:x}' for value in row)}: {ours:x}, not {word}"
                )
    assert compared == 31596
    return differences
