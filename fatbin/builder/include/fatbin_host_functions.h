// The functions that nvcc gives host code as well as device code, and clang gives only the latter.
#pragma once
#pragma clang system_header

#define FATBIN_HOST __host__ inline

#define FATBIN_MIN_MAX(result, left, right)                                                     \
  FATBIN_HOST result min(left __a, right __b) { return (result)__a < (result)__b ? __a : __b; } \
  FATBIN_HOST result max(left __a, right __b) { return (result)__a > (result)__b ? __a : __b; }
#define FATBIN_INTEGER_MIN_MAX(type)                 \
  FATBIN_MIN_MAX(type, type, type)                   \
  FATBIN_MIN_MAX(unsigned type, unsigned type, type) \
  FATBIN_MIN_MAX(unsigned type, type, unsigned type) \
  FATBIN_MIN_MAX(unsigned type, unsigned type, unsigned type)
FATBIN_INTEGER_MIN_MAX(int)
FATBIN_INTEGER_MIN_MAX(long)
FATBIN_INTEGER_MIN_MAX(long long)
#undef FATBIN_INTEGER_MIN_MAX
#undef FATBIN_MIN_MAX

// Of a number and a NaN, these give the number.
#define FATBIN_FLOAT_MIN_MAX(result, left, right)                                      \
  FATBIN_HOST result min(left __a, right __b) { return __builtin_fmin(__a, __b); } \
  FATBIN_HOST result max(left __a, right __b) { return __builtin_fmax(__a, __b); }
FATBIN_FLOAT_MIN_MAX(float, float, float)
FATBIN_FLOAT_MIN_MAX(double, float, double)
FATBIN_FLOAT_MIN_MAX(double, double, float)
FATBIN_FLOAT_MIN_MAX(double, double, double)
#undef FATBIN_FLOAT_MIN_MAX

#define FATBIN_NAMED_MIN_MAX(prefix, type)                                   \
  FATBIN_HOST type prefix##min(type __a, type __b) { return min(__a, __b); } \
  FATBIN_HOST type prefix##max(type __a, type __b) { return max(__a, __b); }
FATBIN_NAMED_MIN_MAX(u, unsigned)
FATBIN_NAMED_MIN_MAX(ll, long long)
FATBIN_NAMED_MIN_MAX(ull, unsigned long long)
#undef FATBIN_NAMED_MIN_MAX

// clang has the host's float overloads of the other special functions.
FATBIN_HOST float erfinv(float __a) { return erfinvf(__a); }

#undef FATBIN_HOST
