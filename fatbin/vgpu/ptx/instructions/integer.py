"""Integer arithmetic, logic and bit operations.

`translate_step` sends here every instruction that has no handler of its own and whose type is not a float. To add
one, add a row to `_FORMS`. The C functions that the rows call are in `../runtime/integers.h`.
"""

from __future__ import annotations

from fatbin.vgpu.ptx.instructions.floating import pack_halves
from fatbin.vgpu.ptx.step import CARRY, Step, c_type
from fatbin.vgpu.ptx.syntax import element_type, is_packed, is_signed, type_bits

# Each key is an opcode with its modifiers, other than types. Each value is a signature and a C expression.
#
# The signature has a letter for the type of the destination, and then one for each source:
#   T is the instruction's type, W is twice as wide, and U is u32.
# The expression may use:
#   {a}, {b}, {c}, {d}  the sources, in order
#   {T}, {W}            the C types for T and W
#   {bits}              the width of T
#   {signed}            1 if T is signed, or else 0
#   {a_signed}          the same for the first type of an instruction that has two
_FORMS = {
    "add": ("TTT", "{a} + {b}"),
    "sub": ("TTT", "{a} - {b}"),
    "add.sat": ("TTT", "clamp((s64){a} + {b}, INT32_MIN, INT32_MAX)"),
    "sub.sat": ("TTT", "clamp((s64){a} - {b}, INT32_MIN, INT32_MAX)"),
    "mul.lo": ("TTT", "{a} * {b}"),
    "mul.hi": ("TTT", "({W}){a} * {b} >> {bits}"),
    "mul.wide": ("WTT", "({W}){a} * {b}"),
    "mad.lo": ("TTTT", "{a} * {b} + {c}"),
    "mad.hi": ("TTTT", "(({W}){a} * {b} >> {bits}) + {c}"),
    "mad.hi.sat": ("TTTT", "clamp(((s64){a} * {b} >> 32) + {c}, INT32_MIN, INT32_MAX)"),
    "mad.wide": ("WTTW", "({W}){a} * {b} + {c}"),
    "mul24.lo": ("TTT", "product24({a}, {b}, {signed})"),
    "mul24.hi": ("TTT", "product24({a}, {b}, {signed}) >> 16"),
    "mad24.lo": ("TTTT", "product24({a}, {b}, {signed}) + {c}"),
    "mad24.hi": ("TTTT", "(product24({a}, {b}, {signed}) >> 16) + {c}"),
    "mad24.hi.sat": ("TTTT", "clamp((product24({a}, {b}, 1) >> 16) + {c}, INT32_MIN, INT32_MAX)"),
    "sad": ("TTTT", "({a} < {b} ? {b} - {a} : {a} - {b}) + {c}"),
    # C leaves division by zero undefined, and the processor traps on the most negative value divided by -1.
    "div": ("TTT", "{b} == 0 ? -1 : {signed} && {b} == ({T})-1 ? -{a} : {a} / {b}"),
    "rem": ("TTT", "{b} == 0 ? -1 : {signed} && {b} == ({T})-1 ? 0 : {a} % {b}"),
    "abs": ("TT", "{a} < 0 ? -{a} : {a}"),
    "neg": ("TT", "-{a}"),
    "min": ("TTT", "{a} < {b} ? {a} : {b}"),
    "max": ("TTT", "{a} > {b} ? {a} : {b}"),
    "min.relu": ("TTT", "clamp({a} < {b} ? {a} : {b}, 0, INT32_MAX)"),
    "max.relu": ("TTT", "clamp({a} > {b} ? {a} : {b}, 0, INT32_MAX)"),
    "and": ("TTT", "{a} & {b}"),
    "or": ("TTT", "{a} | {b}"),
    "xor": ("TTT", "{a} ^ {b}"),
    "not": ("TT", "{bits} == 1 ? !{a} : ~(u64){a}"),
    "cnot": ("TT", "!{a}"),
    "lop3": ("TTTTU", "lookup3({a}, {b}, {c}, {d})"),
    "shl": ("TTU", "{b} < {bits} ? {a} << {b} : 0"),
    "shr": ("TTU", "{b} < {bits} ? {a} >> {b} : {signed} ? {a} >> ({bits} - 1) : 0"),
    "shf.l.wrap": ("TTTU", "((u64){b} << 32 | {a}) << ({c} & 31) >> 32"),
    "shf.r.wrap": ("TTTU", "((u64){b} << 32 | {a}) >> ({c} & 31)"),
    "shf.l.clamp": ("TTTU", "((u64){b} << 32 | {a}) << clamp({c}, 0, 32) >> 32"),
    "shf.r.clamp": ("TTTU", "((u64){b} << 32 | {a}) >> clamp({c}, 0, 32)"),
    "popc": ("UT", "__builtin_popcountll({a})"),
    "clz": ("UT", "{a} ? __builtin_clzll({a}) - (64 - {bits}) : {bits}"),
    "brev": ("TT", "__builtin_bitreverse{bits}({a})"),
    "bfind": ("UT", "top_bit({a} < 0 ? ~{a} : {a})"),
    "bfind.shiftamt": ("UT", "({a} < 0 ? ~{a} : {a}) ? {bits} - 1 - top_bit({a} < 0 ? ~{a} : {a}) : -1"),
    "bfe": ("TTUU", "extract_field({a}, {b}, {c}, {bits}, {signed})"),
    "bfi": ("TTTUU", "insert_field({a}, {b}, {c}, {d}, {bits})"),
    "fns": ("TTUU", "nth_set_bit({a}, {b}, {c})"),
    "bmsk.clamp": ("TUU", "insert_field(~0u, 0, clamp({a}, 0, 32), clamp({b}, 0, 32), 32)"),
    "bmsk.wrap": ("TUU", "insert_field(~0u, 0, {a} & 31, {b} & 31, 32)"),
    "szext.clamp": ("TTU", "extract_field({a}, 0, clamp({b}, 0, 32), 32, {signed})"),
    "szext.wrap": ("TTU", "extract_field({a}, 0, {b} & 31, 32, {signed})"),
    "prmt": ("TTTT", "permute({a}, {b}, {c})"),
    # Each mode is four ordinary selectors, of which the low two bits of c choose one.
    "prmt.f4e": ("TTTT", "permute({a}, {b}, 0x6543543243213210 >> 16 * ({c} & 3))"),
    "prmt.b4e": ("TTTT", "permute({a}, {b}, 0x0123701267015670 >> 16 * ({c} & 3))"),
    "prmt.rc8": ("TTTT", "permute({a}, {b}, 0x3333222211110000 >> 16 * ({c} & 3))"),
    "prmt.ecl": ("TTTT", "permute({a}, {b}, 0x3333322232113210 >> 16 * ({c} & 3))"),
    "prmt.ecr": ("TTTT", "permute({a}, {b}, 0x3210221011100000 >> 16 * ({c} & 3))"),
    "prmt.rc16": ("TTTT", "permute({a}, {b}, 0x3232101032321010 >> 16 * ({c} & 3))"),
    "dp4a": ("UUUU", "dot({a}, {a_signed}, 8, {b}, {signed}) + {c}"),
    "dp2a.lo": ("UUUU", "dot({a}, {a_signed}, 16, {b}, {signed}) + {c}"),
    "dp2a.hi": ("UUUU", "dot({a}, {a_signed}, 16, {b} >> 16, {signed}) + {c}"),
}

#: The opcodes that take a carry in, and the operation that each performs.
_WITH_CARRY_IN = {"addc": "add", "subc": "sub", "madc": "mad"}


def translate(step: Step) -> None:
    opcode = step.instruction.opcode
    ptx_type = step.type
    carry_out = step.accept("cc")
    if carry_out or opcode in _WITH_CARRY_IN:
        _extended_precision(step, carry_out=carry_out)
        return
    form = ".".join((opcode, *step.remaining_modifiers))
    if form not in _FORMS:
        raise step.unsupported()
    signature, template = _FORMS[form]
    if len(step.operands) != len(signature):
        raise step.unsupported()
    step.remaining_modifiers = []

    element = element_type(ptx_type)
    bits = type_bits(element) or 0
    signed = is_signed(element)
    wide_type = f"s{2 * bits}" if signed else f"u{2 * bits}"
    type_of_letter = {"T": ptx_type, "W": wide_type, "U": "u32"}
    result_type, *source_types = [type_of_letter[letter] for letter in signature]
    sources = [step.read(index, source_type) for index, source_type in enumerate(source_types, start=1)]
    placeholders = {
        "T": c_type(element),
        "W": wide_type,
        "bits": bits,
        "signed": int(signed),
        "a_signed": int(is_signed(step.types[0])),
    }

    def expression(values: list[str]) -> str:
        named_values = dict(zip("abcd", values, strict=False))
        return template.format(**named_values, **placeholders)

    if is_packed(ptx_type):
        low = expression([f"(({element})({source} >> 0))" for source in sources])
        high = expression([f"(({element})({source} >> 16))" for source in sources])
        step.write(0, ptx_type, pack_halves([low, high]))
    else:
        step.write(0, result_type, expression(sources))


def _extended_precision(step: Step, *, carry_out: bool) -> None:
    """Translate arithmetic that reads or sets the carry flag. The carry is the bit above the unsigned result.

    As ptxas folds it, a - b is a + ~b + 1. So a subtraction sets the flag when it does not borrow, which shows when
    additions and subtractions share one chain.
    """
    opcode = step.instruction.opcode
    operation = _WITH_CARRY_IN.get(opcode, opcode)
    ptx_type = step.type
    bits = type_bits(ptx_type)
    unsigned_type = f"u{bits}"
    left = step.read(1, unsigned_type)
    right = step.read(2, unsigned_type)
    if operation == "mad":
        product_type = f"{ptx_type[0]}128"
        product = f"({product_type}){step.read(1, ptx_type)} * {step.read(2, ptx_type)}"
        shift = bits if step.take("hi", "lo") == "hi" else 0
        left = f"({unsigned_type})({product} >> {shift})"
        right = step.read(3, unsigned_type)
    elif operation not in ("add", "sub"):
        raise step.unsupported()
    carry_in = "0"
    if operation == "sub":
        right = f"({unsigned_type})~{right}"
        carry_in = "1"
    if opcode in _WITH_CARRY_IN:
        carry_in = step.read(CARRY, "pred")
    step.code.append(f"u128 sum = (u128){left} + {right} + {carry_in};")
    step.write(0, ptx_type, "sum")
    if carry_out:
        step.write(CARRY, "pred", f"sum >> {bits} & 1")
