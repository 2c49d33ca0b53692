import random
from fractions import Fraction

import numpy as np
import pytest

from fatbin.vgpu.ptx.syntax import type_bits
from tests.support.instructions import as_float, evaluate


def signed(value, bits=32):
    value %= 1 << bits
    return value - (value >> bits - 1 << bits)


def halves(word):
    return [as_float(word & 0xFFFF, "f16"), as_float(word >> 16, "f16")]


def half_bits(value):
    """Rounded once, from the exact value: the nearer of the two halves around it, and the even one at a tie."""
    with np.errstate(all="ignore"):
        guess = np.float16(float(value))
        near = [np.nextafter(guess, np.float16(-np.inf)), guess, np.nextafter(guess, np.float16(np.inf))]
    if isinstance(value, Fraction) and value and np.isfinite(near).all():
        guess = min(near, key=lambda half: (abs(Fraction(float(half)) - value), int(half.view(np.uint16)) & 1))
    return int(guess.view(np.uint16))


def pair(values):
    low, high = map(half_bits, values)
    return low | high << 16


def lanewise(function):
    return lambda *words: pair(map(function, *map(halves, words)))


def packed(function):
    return lambda a, b: sum(function(signed(a >> at, 16), signed(b >> at, 16)) % 65536 << at for at in (0, 16))


def saturated(word, kind):
    bits = int(kind[1:])
    low = -(2**bits) // 2 if kind[0] == "s" else 0
    return min(max(signed(word), low), low + 2**bits - 1) % 2**bits


def select(condition):
    return f".reg .pred p, q; {condition} selp.u32 d, 1, 0, p; @q add.u32 d, d, 2;"


SPLIT = ".reg .b32 a0, a1, b0, b1, c0, c1, x, y; mov.b64 {a0, a1}, a; mov.b64 {b0, b1}, b;"

# The families that the H200's results lack. Each has its types, and Python's own arithmetic as the reference.
FAMILIES = {
    SPLIT + "add.cc.u32 x, a0, b0; addc.u32 y, a1, b1; mov.b64 d, {x, y};": ("u64 u64 u64", lambda a, b: a + b),
    SPLIT + "sub.cc.u32 x, a0, b0; subc.u32 y, a1, b1; mov.b64 d, {x, y};": ("u64 u64 u64", lambda a, b: a - b),
    SPLIT + "mad.lo.cc.u32 x, a0, a1, b0; madc.hi.u32 y, a0, a1, b1; mov.b64 d, {x, y};": (
        "u64 u64 u64",
        lambda a, b: (a >> 32) * (a % 2**32) + b,
    ),
    "add.cc.u64 d, a, b; addc.cc.u64 d, c, c; addc.u64 d, d, 0;": (
        "u64 u64 u64 u64",
        lambda a, b, c: (total := 2 * c + (a + b >> 64)) + (total >> 64),
    ),
    "mad.wide.s32": ("s64 s32 s32 s64", lambda a, b, c: signed(a) * signed(b) + c),
    "lop3.b32 d, a, b, c, (0xF0 & 0xCC) | ~0xAA & 0xFF;": ("u32 u32 u32 u32", lambda a, b, c: a & b | ~c),
    "not.b16": ("u16 u16", lambda a: ~a),
    "cnot.b32": ("u32 u32", lambda a: a == 0),
    "shl.b16": ("u16 u16 u32", lambda a, b: a << b if b < 16 else 0),
    "bmsk.wrap.b32": ("u32 u32 u32", lambda a, b: (1 << b % 32) - 1 << a % 32),
    "szext.wrap.s32": ("u32 u32 u32", lambda a, b: signed(a, b % 32) if b % 32 else 0),
    "fns.b32 d, a, 0, 3;": ("u32 u32", lambda a: [*(i for i in range(32) if a >> i & 1), -1, -1, -1][2]),
    "add.s16x2": ("u32 u32 u32", packed(lambda a, b: a + b)),
    "max.s16x2.relu": ("u32 u32 u32", packed(lambda a, b: max(a, b, 0))),
    "cvt.s32.s8": ("s32 u32", lambda a: signed(a, 8)),
    "cvt.u64.s16": ("u64 u16", lambda a: signed(a, 16)),
    "cvt.sat.u8.s32": ("u32 s32", lambda a: min(max(signed(a), 0), 255)),
    "slct.u32.s32": ("u32 u32 u32 s32", lambda a, b, c: a if signed(c) >= 0 else b),
    select("setp.lt.s64 p|q, a, b;"): ("u32 s64 s64", lambda a, b: 1 if signed(a, 64) < signed(b, 64) else 2),
    select("setp.eq.u32 q, c, 0; setp.hs.and.u32 p, a, b, !q;"): (
        "u32 u32 u32 u32",
        lambda a, b, c: (a >= b and c != 0) + 2 * (c == 0),
    ),
    select("testp.subnormal.f32 p, a; testp.finite.f32 q, a;"): (
        "u32 u32",
        lambda a: (0 < a % 2**31 < 2**23) + 2 * (a % 2**31 < 0x7F800000),
    ),
    select("setp.gt.f16x2 p|q, a, b;"): (
        "u32 f16x2 f16x2",
        lambda a, b: np.dot(np.greater(halves(a), halves(b)), [1, 2]),
    ),
    "mul.f16x2": ("f16x2 f16x2 f16x2", lanewise(lambda a, b: a * b)),
    "fma.rn.f16x2": (
        "f16x2 f16x2 f16x2 f16x2",
        lanewise(lambda a, b, c: Fraction(a) * Fraction(b) + Fraction(c) or a * b + c),
    ),
    "add.sat.f16x2": ("f16x2 f16x2 f16x2", lanewise(lambda a, b: min(a + b, 1) if a + b > 0 else 0)),
    "neg.f16x2": ("f16x2 f16x2", lambda a: a ^ 0x80008000),
    "cvt.rn.f16x2.f32": ("f16x2 f32 f32", lambda a, b: pair([as_float(b, "f32"), as_float(a, "f32")])),
    "cvt.rn.f16.s32": ("f16 s32", lambda a: half_bits(Fraction(signed(a)))),
    "cvt.rzi.s32.f16": ("s32 f16", lambda a: int(as_float(a, "f16"))),
    "cvt.pack.sat.s16.s32": ("u32 s32 s32", lambda a, b: saturated(a, "s16") << 16 | saturated(b, "s16")),
    "cvt.pack.sat.u8.s32.b32": (
        "u32 s32 s32 u32",
        lambda a, b, c: c << 16 | saturated(a, "u8") << 8 | saturated(b, "u8"),
    ),
    "cvt.pack.sat.s4.s32.b32": (
        "u32 s32 s32 u32",
        lambda a, b, c: c << 8 | saturated(a, "s4") << 4 | saturated(b, "s4"),
    ),
    "cvt.rna.tf32.f32": ("u32 f32", lambda a: a + 0x1000 & ~0x1FFF),
    "cvt.rn.tf32.f32": ("u32 f32", lambda a: round(Fraction(a, 0x2000)) * 0x2000),
    "max.xorsign.abs.f32": ("f32 f32 f32", lambda a, b: max(a % 2**31, b % 2**31) | (a ^ b) & 2**31),
    "vshr.u32.u32.u32.clamp.add": ("u32 u32 u32 u32", lambda a, b, c: (a >> min(b, 32)) + c),
    "vshl.u32.u32.u32.wrap.add": ("u32 u32 u32 u32", lambda a, b, c: (a << b % 32) + c),
    "vabsdiff.s32.s32.u32.sat": ("s32 s32 u32", lambda a, b: min(abs(signed(a) - b), 2**31 - 1)),
}


def operand(generator, kind):
    """Edges and random bits. Floats are finite, since NaNs have no one right answer."""
    bits = type_bits(kind)
    if kind == "f16x2":
        return operand(generator, "f16") | operand(generator, "f16") << 16
    value = generator.choice(
        [0, 1, (1 << bits) - 1, 1 << bits - 1, generator.randrange(40), *[generator.getrandbits(bits)] * 5]
    )
    return operand(generator, kind) if "f" in kind and not np.isfinite(as_float(value, kind)) else value


@pytest.mark.vgpu("h100")
def test_other_families_against_pythons_arithmetic():
    generator = random.Random(5)
    forms = [
        (code, types.split(), [[operand(generator, kind) for kind in types.split()[1:]] for _ in range(300)])
        for code, (types, _) in FAMILIES.items()
    ]
    for (code, types, rows), results in zip(forms, evaluate(forms), strict=True):
        assert results == [int(FAMILIES[code][1](*row)) % (1 << type_bits(types[0])) for row in rows], code
