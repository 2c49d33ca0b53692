// Device functions that the CUDA headers leave to nvcc's front end, and that clang does not define.
#pragma once
#pragma clang system_header

#define FATBIN_INLINE __device__ inline __attribute__((always_inline))

// The tag can only choose among NaNs, which a GPU does not keep apart.
static FATBIN_INLINE double nan(const char *) { return __builtin_nan(""); }
static FATBIN_INLINE float nanf(const char *) { return __builtin_nanf(""); }

// C++11 and nvcc compute these in double. clang multiplies over and over, which loses accuracy.
static FATBIN_INLINE double pow(float x, int n) FATBIN_PREFERRED { return __nv_pow(x, n); }
static FATBIN_INLINE double pow(double x, int n) FATBIN_PREFERRED { return __nv_pow(x, n); }
namespace std {
using ::pow;
}

extern "C" FATBIN_INLINE float __fatbin_fast_tanhf(float x) {
#if __CUDA_ARCH__ >= 750
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return tanhf(x);
#endif
}
#if CUDA_VERSION >= 12080
static FATBIN_INLINE float __tanhf(float x) { return __fatbin_fast_tanhf(x); }
#endif

#if __CUDA_ARCH__ >= 700
// clang's own is a loop over the whole word.
static FATBIN_INLINE unsigned short atomicCAS(unsigned short *address, unsigned short expected, unsigned short value)
    FATBIN_PREFERRED {
  if (__nvvm_isspacep_global(address)) { // The back end nearly always knows the answer.
    size_t global = __cvta_generic_to_global(address);
    asm volatile("atom.global.cas.b16 %0, [%1], %2, %0;" : "+h"(value) : "l"(global), "h"(expected) : "memory");
  } else {
    asm volatile("atom.cas.b16 %0, [%1], %2, %0;" : "+h"(value) : "l"(address), "h"(expected) : "memory");
  }
  return value;
}
#endif

#if __CUDA_ARCH__ >= 900
// Atomics on vectors work in global memory alone. clang's own leave the address generic, which is slower.
#define FATBIN_VECTOR_ADD(name, scope)                                               \
  static FATBIN_INLINE float2 name(float2 *address, float2 v) FATBIN_PREFERRED {     \
    asm volatile("atom.global" scope ".add.v2.f32 {%0, %1}, [%2], {%0, %1};"         \
                 : "+f"(v.x), "+f"(v.y)                                              \
                 : "l"(__cvta_generic_to_global(address)) : "memory");               \
    return v;                                                                        \
  }                                                                                  \
  static FATBIN_INLINE float4 name(float4 *address, float4 v) FATBIN_PREFERRED {     \
    asm volatile("atom.global" scope ".add.v4.f32 {%0, %1, %2, %3}, [%4], {%0, %1, %2, %3};" \
                 : "+f"(v.x), "+f"(v.y), "+f"(v.z), "+f"(v.w)                        \
                 : "l"(__cvta_generic_to_global(address)) : "memory");               \
    return v;                                                                        \
  }
FATBIN_VECTOR_ADD(atomicAdd, "")
FATBIN_VECTOR_ADD(atomicAdd_block, ".cta")
FATBIN_VECTOR_ADD(atomicAdd_system, ".sys")
#undef FATBIN_VECTOR_ADD
#endif

extern "C" {
FATBIN_INLINE unsigned short __nv_bswap16_impl(unsigned short x) { return __builtin_bswap16(x); }
FATBIN_INLINE unsigned __nv_bswap32_impl(unsigned x) { return __builtin_bswap32(x); }
FATBIN_INLINE unsigned long long __nv_bswap64_impl(unsigned long long x) { return __builtin_bswap64(x); }

FATBIN_INLINE unsigned __nv_isGridConstant_impl(const void *address) {
  unsigned result;
  asm("{ .reg .pred p; isspacep.param p, %1; selp.u32 %0, 1, 0, p; }" : "=r"(result) : "l"(address));
  return result;
}

FATBIN_INLINE size_t __nv_cvta_generic_to_param_impl(const void *address) {
  size_t result;
  asm("cvta.to.param.u64 %0, %1;" : "=l"(result) : "l"(address));
  return result;
}

FATBIN_INLINE void *__nv_cvta_param_to_generic_impl(size_t address) {
  void *result;
  asm("cvta.param.u64 %0, %1;" : "=l"(result) : "l"(address));
  return result;
}

#define FATBIN_DOT(name, type, instruction)                                         \
  FATBIN_INLINE type __nv_##name##_impl(type a, type b, type c) {                   \
    asm(instruction " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));                 \
    return c;                                                                       \
  }
FATBIN_DOT(idp4a_s_s, int, "dp4a.s32.s32")
FATBIN_DOT(idp4a_u_u, unsigned, "dp4a.u32.u32")
FATBIN_DOT(idp2a_lo_s_s, int, "dp2a.lo.s32.s32")
FATBIN_DOT(idp2a_lo_u_u, unsigned, "dp2a.lo.u32.u32")
FATBIN_DOT(idp2a_hi_s_s, int, "dp2a.hi.s32.s32")
FATBIN_DOT(idp2a_hi_u_u, unsigned, "dp2a.hi.u32.u32")
#undef FATBIN_DOT
}

#undef FATBIN_INLINE
