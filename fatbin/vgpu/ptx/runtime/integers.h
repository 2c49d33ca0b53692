/* Integer instructions that take more than one expression. kernel.h includes this, and the C that ../instructions/
   generates calls these functions by name. */
#pragma once

INLINE s64 clamp(s64 x, s64 low, s64 high) {
  if (x < low) return low;
  return x > high ? high : x;
}

INLINE s128 clamp_wide(s128 x, s128 low, s128 high) {
  if (x < low) return low;
  return x > high ? high : x;
}

INLINE bool has_bit(u32 mask, u32 place) { return (mask >> place) & 1; }
INLINE s32 top_bit(u64 x) { return x ? 63 - __builtin_clzll(x) : -1; }
INLINE u64 low_bits(u32 count) { return count < 64 ? (1ull << count) - 1 : ~0ull; }

INLINE s64 extend(u64 x, int bits, bool is_signed) {
  return is_signed ? (s64)(x << (64 - bits)) >> (64 - bits) : (s64)(x & low_bits(bits));
}

INLINE s64 product24(u32 a, u32 b, bool is_signed) { return extend(a, 24, is_signed) * extend(b, 24, is_signed); }

/* For dp4a and dp2a: sums the elements of `a`, of `width` bits, times the bytes of `b`. */
INLINE u32 dot(u32 a, bool a_signed, int width, u32 b, bool b_signed) {
  u32 sum = 0;
  for (int i = 0; i < 32 / width; i++)
    sum += extend(a >> (i * width), width, a_signed) * extend(b >> (i * 8), 8, b_signed);
  return sum;
}

/* For bfe. `x` comes sign-extended if its type is signed. A field that runs off the top is filled from there. */
INLINE u64 extract_field(u64 x, u32 start, u32 length, int bits, bool is_signed) {
  if (bits == 32) {
    start &= 0xff;
    length &= 0xff;
  }
  if (!length) return 0;
  u64 shifted = 0;
  if (is_signed) shifted = (s64)x >> clamp(start, 0, 63);
  else if (start < 64) shifted = x >> start;
  return extend(shifted, clamp(length, 1, 64), is_signed);
}

/* For bfi. */
INLINE u64 insert_field(u64 field, u64 into, u32 start, u32 length, int bits) {
  if (bits == 32) {
    start &= 0xff;
    length &= 0xff;
  }
  if (start >= bits) return into;
  u64 mask = low_bits(length) << start;
  return (into & ~mask) | ((field << start) & mask);
}

/* For fns: returns the place of the `offset`th set bit of `mask`, counted from `base` up or down. */
OUTLINE u32 nth_set_bit(u32 mask, u32 base, s32 offset) {
  const u32 not_found = ~0u;
  if (!offset) return (base < 32 && has_bit(mask, base)) ? base : not_found;
  int step = offset > 0 ? 1 : -1;
  for (u32 place = base; place < 32; place += step) { /* Going down, `place` wraps around after 0. */
    if (!has_bit(mask, place)) continue;
    offset -= step;
    if (!offset) return place;
  }
  return not_found;
}

/* For lop3: `table` is the truth table of a function of three bits. */
INLINE u32 lookup3(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; row++)
    if (has_bit(table, row)) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

/* For prmt. Each hex digit of `selector` picks one of the eight bytes; its top bit asks for that byte's sign. */
INLINE u32 permute(u32 a, u32 b, u32 selector) {
  u64 bytes = ((u64)b << 32) | a;
  u32 result = 0;
  for (int i = 0; i < 4; i++) {
    u32 digit = selector >> (4 * i);
    s8 byte = bytes >> (8 * (digit & 7));
    if (digit & 8) byte >>= 7;
    result |= (u32)(u8)byte << (8 * i);
  }
  return result;
}
