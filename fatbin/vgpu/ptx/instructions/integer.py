"""Integer arithmetic, logic and bit operations."""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import paired
from fatbin.vgpu.ptx.step import CARRY, Step, c_type
from fatbin.vgpu.ptx.syntax import type_bits

# For each opcode and its modifiers: the types of the destination and the sources, and the C.
# T is the instruction's type, W twice as wide, U is u32. In the C, {n} is T's width and {s} whether it is signed.
_FORMS = {
    "add": ("TTT", "{a} + {b}"),
    "sub": ("TTT", "{a} - {b}"),
    "add.sat": ("TTT", "clamp((s64){a} + {b}, INT32_MIN, INT32_MAX)"),
    "sub.sat": ("TTT", "clamp((s64){a} - {b}, INT32_MIN, INT32_MAX)"),
    "mul.lo": ("TTT", "{a} * {b}"),
    "mul.hi": ("TTT", "({W}){a} * {b} >> {n}"),
    "mul.wide": ("WTT", "({W}){a} * {b}"),
    "mad.lo": ("TTTT", "{a} * {b} + {c}"),
    "mad.hi": ("TTTT", "(({W}){a} * {b} >> {n}) + {c}"),
    "mad.hi.sat": ("TTTT", "clamp(((s64){a} * {b} >> 32) + {c}, INT32_MIN, INT32_MAX)"),
    "mad.wide": ("WTTW", "({W}){a} * {b} + {c}"),
    "mul24.lo": ("TTT", "product24({a}, {b}, {s})"),
    "mul24.hi": ("TTT", "product24({a}, {b}, {s}) >> 16"),
    "mad24.lo": ("TTTT", "product24({a}, {b}, {s}) + {c}"),
    "mad24.hi": ("TTTT", "(product24({a}, {b}, {s}) >> 16) + {c}"),
    "mad24.hi.sat": ("TTTT", "clamp((product24({a}, {b}, 1) >> 16) + {c}, INT32_MIN, INT32_MAX)"),
    "sad": ("TTTT", "({a} < {b} ? {b} - {a} : {a} - {b}) + {c}"),
    # C leaves division by zero undefined, and the processor traps on the least value over -1.
    "div": ("TTT", "{b} == 0 ? -1 : {s} && {b} == ({T})-1 ? -{a} : {a} / {b}"),
    "rem": ("TTT", "{b} == 0 ? -1 : {s} && {b} == ({T})-1 ? 0 : {a} % {b}"),
    "abs": ("TT", "{a} < 0 ? -{a} : {a}"),
    "neg": ("TT", "-{a}"),
    "min": ("TTT", "{a} < {b} ? {a} : {b}"),
    "max": ("TTT", "{a} > {b} ? {a} : {b}"),
    "min.relu": ("TTT", "clamp({a} < {b} ? {a} : {b}, 0, INT32_MAX)"),
    "max.relu": ("TTT", "clamp({a} > {b} ? {a} : {b}, 0, INT32_MAX)"),
    "and": ("TTT", "{a} & {b}"),
    "or": ("TTT", "{a} | {b}"),
    "xor": ("TTT", "{a} ^ {b}"),
    "not": ("TT", "{n} == 1 ? !{a} : ~(u64){a}"),
    "cnot": ("TT", "!{a}"),
    "lop3": ("TTTTU", "lookup3({a}, {b}, {c}, {d})"),
    "shl": ("TTU", "{b} < {n} ? {a} << {b} : 0"),
    "shr": ("TTU", "{b} < {n} ? {a} >> {b} : {s} ? {a} >> ({n} - 1) : 0"),
    "shf.l.wrap": ("TTTU", "((u64){b} << 32 | {a}) << ({c} & 31) >> 32"),
    "shf.r.wrap": ("TTTU", "((u64){b} << 32 | {a}) >> ({c} & 31)"),
    "shf.l.clamp": ("TTTU", "((u64){b} << 32 | {a}) << clamp({c}, 0, 32) >> 32"),
    "shf.r.clamp": ("TTTU", "((u64){b} << 32 | {a}) >> clamp({c}, 0, 32)"),
    "popc": ("UT", "__builtin_popcountll({a})"),
    "clz": ("UT", "{a} ? __builtin_clzll({a}) - (64 - {n}) : {n}"),
    "brev": ("TT", "__builtin_bitreverse{n}({a})"),
    "bfind": ("UT", "top_bit({a} < 0 ? ~{a} : {a})"),
    "bfind.shiftamt": ("UT", "({a} < 0 ? ~{a} : {a}) ? {n} - 1 - top_bit({a} < 0 ? ~{a} : {a}) : -1"),
    "bfe": ("TTUU", "extract_field({a}, {b}, {c}, {n}, {s})"),
    "bfi": ("TTTUU", "insert_field({a}, {b}, {c}, {d}, {n})"),
    "fns": ("TTUU", "nth_set_bit({a}, {b}, {c})"),
    "bmsk.clamp": ("TUU", "insert_field(~0u, 0, clamp({a}, 0, 32), clamp({b}, 0, 32), 32)"),
    "bmsk.wrap": ("TUU", "insert_field(~0u, 0, {a} & 31, {b} & 31, 32)"),
    "szext.clamp": ("TTU", "extract_field({a}, 0, clamp({b}, 0, 32), 32, {s})"),
    "szext.wrap": ("TTU", "extract_field({a}, 0, {b} & 31, 32, {s})"),
    "prmt": ("TTTT", "permute({a}, {b}, {c})"),
    # Each mode is four ordinary selectors, of which the low two bits of c choose one.
    "prmt.f4e": ("TTTT", "permute({a}, {b}, 0x6543543243213210 >> 16 * ({c} & 3))"),
    "prmt.b4e": ("TTTT", "permute({a}, {b}, 0x0123701267015670 >> 16 * ({c} & 3))"),
    "prmt.rc8": ("TTTT", "permute({a}, {b}, 0x3333222211110000 >> 16 * ({c} & 3))"),
    "prmt.ecl": ("TTTT", "permute({a}, {b}, 0x3333322232113210 >> 16 * ({c} & 3))"),
    "prmt.ecr": ("TTTT", "permute({a}, {b}, 0x3210221011100000 >> 16 * ({c} & 3))"),
    "prmt.rc16": ("TTTT", "permute({a}, {b}, 0x3232101032321010 >> 16 * ({c} & 3))"),
    "dp4a": ("UUUU", "dot({a}, {first_signed}, 8, {b}, {s}) + {c}"),
    "dp2a.lo": ("UUUU", "dot({a}, {first_signed}, 16, {b}, {s}) + {c}"),
    "dp2a.hi": ("UUUU", "dot({a}, {first_signed}, 16, {b} >> 16, {s}) + {c}"),
}

#: Those that take a carry in, and what each computes besides.
_WITH_CARRY = {"addc": "add", "subc": "sub", "madc": "mad"}


def translate(step: Step) -> None:
    opcode, kind = step.instruction.opcode, step.type
    if step.has("cc") or opcode in _WITH_CARRY:
        _extended(step, kind, carry_out="cc" in step.instruction.modifiers)
        return
    signature, template = _FORMS.get(".".join((opcode, *step.modifiers)), ("", ""))
    if not signature or len(step.operands) != len(signature):
        raise step.unsupported()
    step.modifiers = []
    element = kind.removesuffix("x2")
    bits = type_bits(element) or 0
    wide = f"{'s' if element[0] == 's' else 'u'}{bits * 2}"
    kinds = [{"T": kind, "W": wide, "U": "u32"}[letter] for letter in signature]
    sources = [step.read(index, kinds[index]) for index in range(1, len(kinds))]
    facts = {
        "n": bits,
        "s": int(kind[0] == "s"),
        "T": c_type(element),
        "W": wide,
        "first_signed": int(step.types[0][0] == "s"),
    }

    def compute(values: list[str]) -> str:
        return template.format(**dict(zip("abcd", values, strict=False)), **facts)

    if element == kind:
        step.write(0, kinds[0], compute(sources))
    else:
        pair = [compute([f"(({element})({source} >> {shift}))" for source in sources]) for shift in (0, 16)]
        step.write(0, kind, paired(pair))


def _extended(step: Step, kind: str, *, carry_out: bool) -> None:
    """Multi-word arithmetic. The carry is the bit above the unsigned result."""
    opcode, bits = step.instruction.opcode, type_bits(kind)
    operation, unsigned = _WITH_CARRY.get(opcode, opcode), f"u{bits}"
    first, second = step.read(1, unsigned), step.read(2, unsigned)
    if operation == "mad":
        product = f"({kind[0]}128){step.read(1, kind)} * {step.read(2, kind)}"
        first = f"({unsigned})({product} >> {bits if step.pick('hi', 'lo') == 'hi' else 0})"
        second = step.read(3, unsigned)
    elif operation not in ("add", "sub"):
        raise step.unsupported()
    sign = "-" if operation == "sub" else "+"
    carry = step.read(CARRY, "pred") if opcode in _WITH_CARRY else "0"
    step.code.append(f"u128 sum = (u128){first} {sign} {second} {sign} {carry};")
    step.write(0, kind, "sum")
    if carry_out:
        step.write(CARRY, "pred", f"sum >> {bits} & 1")
