/* Floating-point instructions that C has no operator for. kernel.h includes this, and the C that ../instructions/
   generates calls these functions by name. */
#pragma once
#include <fenv.h>

enum { NEAREST = FE_TONEAREST, TO_ZERO = FE_TOWARDZERO, DOWN = FE_DOWNWARD, UP = FE_UPWARD, TIES_AWAY = -1 };
enum { ADD, MULTIPLY, DIVIDE, FUSED, ROOT };

/* Nearly every operand goes through one of these. As functions they would keep clang's inliner busy. */
#define as_f32(...) __builtin_bit_cast(f32, (u32)(__VA_ARGS__))
#define as_f64(...) __builtin_bit_cast(f64, (u64)(__VA_ARGS__))
#define bits_f32(...) __builtin_bit_cast(u32, (f32)(__VA_ARGS__))
#define bits_f64(...) __builtin_bit_cast(u64, (f64)(__VA_ARGS__))

/* Defines the helpers for one type. `f` is the suffix of its functions in math.h. `volatile` keeps an operation between
   the two changes of the rounding mode. */
#define DEFINE_FLOAT(type, f, least_normal)                                                                 \
  INLINE type flush_##type(type x) {                                                                        \
    return __builtin_fabs##f(x) < least_normal ? __builtin_copysign##f(0, x) : x;                           \
  }                                                                                                         \
  /* -0 is less than +0. A NaN is passed over, unless `keep_nan`. */                                        \
  INLINE type minimum##f(type a, type b, bool keep_nan) {                                                   \
    if (RARELY(__builtin_isnan(a) || __builtin_isnan(b))) {                                                 \
      if (keep_nan) return a + b;                                                                           \
      return __builtin_isnan(a) ? b : a;                                                                    \
    }                                                                                                       \
    if (a == b) return as_##type(bits_##type(a) | bits_##type(b));                                          \
    return a < b ? a : b;                                                                                   \
  }                                                                                                         \
  OUTLINE type rounded_##type(int mode, int operation, volatile type a, volatile type b, volatile type c) { \
    fesetround(mode);                                                                                       \
    volatile type result;                                                                                   \
    switch (operation) {                                                                                    \
      case ADD: result = a + b; break;                                                                      \
      case MULTIPLY: result = a * b; break;                                                                 \
      case DIVIDE: result = a / b; break;                                                                   \
      case FUSED: result = __builtin_fma##f(a, b, c); break;                                                \
      default: result = __builtin_sqrt##f(a);                                                               \
    }                                                                                                       \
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
DEFINE_FLOAT(f32, f, 0x1p-126f)
DEFINE_FLOAT(f64, , 0x1p-1022)

/* Clamps to the range from 0 to 1. A NaN gives 0. */
INLINE double saturate(double x) {
  if (!(x > 0)) return 0;
  return x < 1 ? x : 1;
}

/* This is .relu. A NaN stays a NaN. */
INLINE double rectify(double x) { return x <= 0 ? 0 : x; }

/* This is .xorsign. */
INLINE double with_xor_of_signs(double x, double a, double b) {
  return __builtin_copysign(x, as_f64(bits_f64(a) ^ bits_f64(b)));
}

/* div.approx multiplies by the reciprocal, which is zero for a divisor this large. */
INLINE f32 approximate_quotient(f32 a, f32 b) {
  return __builtin_fabsf(b) > 0x1p126f ? a * __builtin_copysignf(0, b) : a / b;
}

/* ---- Half precision. A format is named by its bits of fraction. ---- */

enum { F16 = 10, BF16 = 7 };

enum { HALF_SIGN = 0x8000, HALF_MAGNITUDE = 0x7fff, HALF_NAN = 0x7fff };
enum { F64_FRACTION_BITS = 52, F64_EXPONENT_MASK = 0x7ff, F64_BIAS = 1023, F64_MIN_EXPONENT = -1022 };

INLINE double power_of_two(int exponent) { return as_f64((u64)(exponent + F64_BIAS) << F64_FRACTION_BITS); }
INLINE int half_bias(int format) { return format == F16 ? 15 : 127; }
INLINE int half_infinity(int format) { return (2 * half_bias(format) + 1) << format; }

INLINE double from_half(u16 bits, int format, bool flush) {
  int bias = half_bias(format);
  int leading_one = 1 << format;
  int exponent = (bits & HALF_MAGNITUDE) >> format;
  int fraction = bits & (leading_one - 1);
  double magnitude;
  if (exponent == 2 * bias + 1) magnitude = fraction ? __builtin_nan("") : __builtin_inf();
  else if (exponent) magnitude = (fraction | leading_one) * power_of_two(exponent - bias - format);
  else magnitude = (flush ? 0 : fraction) * power_of_two(1 - bias - format);
  return (bits & HALF_SIGN) ? -magnitude : magnitude;
}

OUTLINE u16 to_half(double x, int format, int mode, bool flush) {
  if (__builtin_isnan(x)) return HALF_NAN;
  int bias = half_bias(format);
  int infinity = half_infinity(format);
  int sign = (bits_f64(x) >> 48) & HALF_SIGN;
  if (__builtin_isinf(x)) return sign | infinity;
  int exponent = ((bits_f64(x) >> F64_FRACTION_BITS) & F64_EXPONENT_MASK) - F64_BIAS;
  if (exponent < 1 - bias) exponent = 1 - bias;

  /* Measure x in units of the result's last place, and round that to a whole number. */
  int scale = format - exponent;
  if (scale < F64_MIN_EXPONENT) scale = F64_MIN_EXPONENT;
  double units = __builtin_fabs(x) * power_of_two(scale);
  bool away_from_zero = mode == (sign ? DOWN : UP);
  if (mode == NEAREST) units = __builtin_rint(units);
  else if (away_from_zero) units = __builtin_ceil(units);
  else units = __builtin_trunc(units);

  int bits = ((exponent + bias - 1) << format) + (int)units; /* The leading one carries into the exponent. */
  if (bits >= infinity) bits = (mode == NEAREST || away_from_zero) ? infinity : infinity - 1;
  bool is_subnormal = bits < (1 << format);
  if (flush && is_subnormal) bits = 0;
  return sign | bits;
}

/* This is .satfinite: it clamps to the format's finite values. */
INLINE double within_range(double x, int format) {
  double largest = from_half(half_infinity(format) - 1, format, false);
  if (x > largest) return largest;
  return x < -largest ? -largest : x;
}

/* Rounds to odd. An inexact result with its last bit set lies on the correct side of every tie of a narrower format,
   so it can be rounded a second time. */
INLINE double made_odd(double rounded, double error) {
  if (error == 0 || !__builtin_isfinite(rounded) || (bits_f64(rounded) & 1)) return rounded;
  bool exact_is_larger = (error > 0) == (rounded > 0); /* In magnitude. */
  return as_f64(bits_f64(rounded) + (exact_is_larger ? 1 : -1));
}

/* Rounds a + b to odd. Knuth's two-sum gives the error of the addition exactly. */
INLINE double odd_sum(double a, double b) {
  double sum = a + b;
  double from_b = sum - a;
  double error = (a - (sum - from_b)) + (b - from_b);
  return made_odd(sum, error);
}

INLINE double odd_double(long double exact) { return made_odd(exact, exact - (double)exact); }

/* ---- tf32, which is a float whose last 13 bits are zeros. ---- */

enum { TF32_UNIT = 1 << 13, TF32_NAN = 0x7fffe000 };

INLINE u32 to_tf32(f32 x, int mode, bool keep_finite) {
  if (__builtin_isnan(x)) return TF32_NAN;
  u32 bits = bits_f32(x);
  if (mode == TIES_AWAY) bits += TF32_UNIT / 2;
  if (mode == NEAREST) bits += TF32_UNIT / 2 - 1 + bits / TF32_UNIT % 2;
  bits -= bits % TF32_UNIT;
  return keep_finite && __builtin_isinf(as_f32(bits)) ? bits - TF32_UNIT : bits;
}

/* ---- Floats of 8 bits. E5M2 is the high byte of an F16. E4M3 has no infinity, and one NaN of each sign. ---- */

enum { E4M3 = 3, E5M2 = 2 }; /* A format's value is its count of fraction bits. */
enum { FP8_SIGN = 0x80, FP8_NAN = 0x7f, E4M3_BIAS = 7, E5M2_BIAS = 15, E4M3_MAX = 448, E5M2_MAX = 57344 };

INLINE double from_fp8(u8 bits, int format) {
  if (format == E5M2) return from_half(bits << 8, F16, false);
  u8 magnitude = bits & ~FP8_SIGN;
  if (magnitude == FP8_NAN) return __builtin_nan("");
  u16 half = (bits & FP8_SIGN) << 8 | magnitude << (F16 - E4M3); /* The same fields, under another bias. */
  return from_half(half, F16, false) * power_of_two(half_bias(F16) - E4M3_BIAS);
}

/* Rounds to the nearest finite value. */
OUTLINE u8 to_fp8(double x, int format) {
  if (__builtin_isnan(x)) return FP8_NAN;
  int bias = format == E4M3 ? E4M3_BIAS : E5M2_BIAS;
  double magnitude = __builtin_fmin(__builtin_fabs(x), format == E4M3 ? E4M3_MAX : E5M2_MAX);
  int exponent = (int)(bits_f64(magnitude) >> F64_FRACTION_BITS) - F64_BIAS;
  if (exponent < 1 - bias) exponent = 1 - bias;
  int units = __builtin_rint(magnitude * power_of_two(format - exponent));
  return (__builtin_signbit(x) ? FP8_SIGN : 0) | (((exponent + bias - 1) << format) + units);
}
