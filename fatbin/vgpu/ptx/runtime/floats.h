/* Floating-point instructions that C has no operator for. */
#pragma once
#include <fenv.h>

enum { NEAREST = FE_TONEAREST, TO_ZERO = FE_TOWARDZERO, DOWN = FE_DOWNWARD, UP = FE_UPWARD };
enum { ADD, MULTIPLY, DIVIDE, FUSED, ROOT };

/* `volatile` keeps an operation between the two changes of the rounding mode. */
#define DEFINE_FLOAT(type, word, f, least_normal)                                                           \
  INLINE type as_##type(word bits) { return ((union { word bits; type value; }){.bits = bits}).value; }     \
  INLINE word bits_##type(type value) { return ((union { word bits; type value; }){.value = value}).bits; } \
  INLINE type flush_##type(type x) { return __builtin_fabs##f(x) < least_normal ? __builtin_copysign##f(0, x) : x; } \
  /* -0 is less than +0. A NaN is passed over, unless `keep_nan`. */                                        \
  INLINE type minimum##f(type a, type b, bool keep_nan) {                                                   \
    if (RARELY(a != a || b != b)) return keep_nan ? a + b : a != a ? b : a;                                 \
    return a == b ? as_##type(bits_##type(a) | bits_##type(b)) : a < b ? a : b;                             \
  }                                                                                                         \
  OUTLINE type rounded_##type(int mode, int operation, volatile type a, volatile type b, volatile type c) { \
    fesetround(mode);                                                                                       \
    volatile type result = operation == ADD        ? a + b                                                  \
                           : operation == MULTIPLY ? a * b                                                  \
                           : operation == DIVIDE   ? a / b                                                  \
                           : operation == FUSED    ? __builtin_fma##f(a, b, c)                              \
                                                   : __builtin_sqrt##f(a);                                  \
    fesetround(NEAREST);                                                                                    \
    return result;                                                                                          \
  }                                                                                                         \
  /* A long double holds any 64-bit integer exactly. */                                                     \
  OUTLINE type convert_##type(int mode, volatile long double exact) {                                       \
    fesetround(mode);                                                                                       \
    volatile type result = exact;                                                                           \
    fesetround(NEAREST);                                                                                    \
    return result;                                                                                          \
  }
DEFINE_FLOAT(f32, u32, f, 0x1p-126f)
DEFINE_FLOAT(f64, u64, , 0x1p-1022)

INLINE double saturate(double x) { return x > 0 ? x < 1 ? x : 1 : 0; }
INLINE double rectify(double x) { return x <= 0 ? 0 : x; }

/* div.approx multiplies by the reciprocal, which is zero for a divisor this large. */
INLINE f32 approximate_quotient(f32 a, f32 b) {
  return __builtin_fabsf(b) > 0x1p126f ? a * __builtin_copysignf(0, b) : a / b;
}

/* ---- Half precision. A format is named by its bits of fraction. ---- */

enum { F16 = 10, BF16 = 7 };

INLINE double power_of_two(int exponent) { return as_f64((u64)(exponent + 1023) << 52); }
INLINE int half_bias(int format) { return format == F16 ? 15 : 127; }

INLINE double from_half(u16 bits, int format, bool flush) {
  int bias = half_bias(format), exponent = (bits & 0x7fff) >> format, fraction = bits & ((1 << format) - 1);
  double size = exponent == 2 * bias + 1 ? fraction ? __builtin_nan("") : __builtin_inf()
                : exponent               ? (fraction | 1 << format) * power_of_two(exponent - bias - format)
                                         : (flush ? 0 : fraction) * power_of_two(1 - bias - format);
  return bits & 0x8000 ? -size : size;
}

OUTLINE u16 to_half(double x, int format, int mode, bool flush) {
  if (x != x) return 0x7fff;
  int bias = half_bias(format), infinity = (2 * bias + 1) << format, sign = bits_f64(x) >> 48 & 0x8000;
  if (__builtin_isinf(x)) return sign | infinity;
  int exponent = (bits_f64(x) >> 52 & 0x7ff) - 1023;
  exponent = exponent < 1 - bias ? 1 - bias : exponent;
  bool away = mode == (sign ? DOWN : UP);
  double units = __builtin_fabs(x) * power_of_two(format - exponent > -1022 ? format - exponent : -1022);
  units = mode == NEAREST ? __builtin_rint(units) : away ? __builtin_ceil(units) : __builtin_trunc(units);
  int bits = ((exponent + bias - 1) << format) + (int)units; /* The leading one carries into the exponent. */
  if (bits >= infinity) bits = infinity - !(mode == NEAREST || away);
  return sign | (flush && bits < 1 << format ? 0 : bits);
}

INLINE double within_range(double x, int format) {
  double largest = from_half(((2 * half_bias(format) + 1) << format) - 1, format, false);
  return x > largest ? largest : x < -largest ? -largest : x;
}

/* An inexact result with its last bit set lies on the right side of every tie of a narrower format. */
INLINE double made_odd(double rounded, double error) {
  if (error == 0 || !__builtin_isfinite(rounded) || bits_f64(rounded) & 1) return rounded;
  return as_f64(bits_f64(rounded) + ((error > 0) == (rounded > 0) ? 1 : -1));
}

INLINE double odd_sum(double a, double b) {
  double sum = a + b, from_b = sum - a;
  return made_odd(sum, (a - (sum - from_b)) + (b - from_b));
}

INLINE double odd_double(long double exact) { return made_odd(exact, exact - (double)exact); }
