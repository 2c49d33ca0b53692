/* Integer instructions that take more than one expression. */
#pragma once

INLINE s64 clamp(s64 x, s64 low, s64 high) { return x < low ? low : x > high ? high : x; }
INLINE s128 clamp_wide(s128 x, s128 low, s128 high) { return x < low ? low : x > high ? high : x; }
INLINE s32 top_bit(u64 x) { return x ? 63 - __builtin_clzll(x) : -1; }
INLINE u64 low_bits(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

INLINE s64 extend(u64 x, int bits, bool is_signed) {
  return is_signed ? (s64)(x << (64 - bits)) >> (64 - bits) : (s64)(x & low_bits(bits));
}

INLINE s64 product24(u32 a, u32 b, bool is_signed) { return extend(a, 24, is_signed) * extend(b, 24, is_signed); }

/* The elements of `a`, of `width` bits, times the bytes of `b`. */
INLINE u32 dot(u32 a, bool a_signed, int width, u32 b, bool b_signed) {
  u32 sum = 0;
  for (int i = 0; i < 32 / width; i++) sum += extend(a >> i * width, width, a_signed) * extend(b >> i * 8, 8, b_signed);
  return sum;
}

/* `x` comes sign-extended if its type is signed. A field that runs off the top is filled from there. */
INLINE u64 extract_field(u64 x, u32 start, u32 length, int bits, bool is_signed) {
  if (bits == 32) start &= 255, length &= 255;
  if (!length) return 0;
  u64 shifted = is_signed ? (s64)x >> clamp(start, 0, 63) : start < 64 ? x >> start : 0;
  return extend(shifted, clamp(length, 1, 64), is_signed);
}

INLINE u64 insert_field(u64 field, u64 into, u32 start, u32 length, int bits) {
  if (bits == 32) start &= 255, length &= 255;
  if (start >= bits) return into;
  u64 mask = low_bits(length) << start;
  return (into & ~mask) | (field << start & mask);
}

/* The place of the `offset`th set bit of `mask`, counted from `base` up or down. */
OUTLINE u32 nth_set_bit(u32 mask, u32 base, s32 offset) {
  if (!offset) return base < 32 && mask >> base & 1 ? base : ~0u;
  for (int step = offset > 0 ? 1 : -1; base < 32; base += step)
    if (mask >> base & 1 && !(offset -= step)) return base;
  return ~0u;
}

INLINE u32 lookup3(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

/* Each digit of `selector` picks one of the eight bytes; its top bit asks for that byte's sign instead. */
INLINE u32 permute(u32 a, u32 b, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; i++, selector >>= 4) {
    s8 byte = ((u64)b << 32 | a) >> 8 * (selector & 7);
    result |= (u32)(u8)(selector & 8 ? byte >> 7 : byte) << 8 * i;
  }
  return result;
}
