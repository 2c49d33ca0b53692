// Included before every CUDA source: clang's own CUDA headers, then what nvcc provides unasked and clang does not.
#pragma once
#pragma clang system_header

#include <__clang_cuda_runtime_wrapper.h>
#include <assert.h>
#include <math.h>
#include <new>

#include "fatbin_intrinsics.h"

#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#define __CUDACC_VER_BUILD__ 0

// clang drops these attributes, some without a word. The builder's passes turn the annotations into PTX directives.
#undef __managed__
#undef __maxnreg__
#undef __cluster_dims__
#undef __inline_hint__
#undef __nv_pure__
#undef __block_size__
#define __managed__ __attribute__((device, annotate("fatbin.managed")))
#define __maxnreg__(count) __attribute__((annotate("fatbin.maxnreg", count)))
#define __cluster_dims__(...) __attribute__((annotate("fatbin.cluster", ##__VA_ARGS__)))
#define __inline_hint__
#define __nv_pure__ __attribute__((pure))
#define __block_size__(...) _Pragma("GCC error \"clang cannot compile __block_size__; use __launch_bounds__\"")

#if CUDA_VERSION < 12000
// CUDA 11's CUB names this device function in a host function's dead branch.
__host__ cudaError_t __cudaDeviceSynchronizeDeprecationAvoidance();
#endif

// Host code is parsed but never compiled, so declarations are enough for nvcc's host-side functions.
#define FATBIN_MIN_MAX(result, left, right) \
  __host__ result min(left, right);         \
  __host__ result max(left, right);
#define FATBIN_INTEGER_MIN_MAX(type)                 \
  FATBIN_MIN_MAX(type, type, type)                   \
  FATBIN_MIN_MAX(unsigned type, unsigned type, type) \
  FATBIN_MIN_MAX(unsigned type, type, unsigned type) \
  FATBIN_MIN_MAX(unsigned type, unsigned type, unsigned type)
FATBIN_INTEGER_MIN_MAX(int)
FATBIN_INTEGER_MIN_MAX(long)
FATBIN_INTEGER_MIN_MAX(long long)
FATBIN_MIN_MAX(float, float, float)
FATBIN_MIN_MAX(double, float, double)
FATBIN_MIN_MAX(double, double, float)
FATBIN_MIN_MAX(double, double, double)
#undef FATBIN_INTEGER_MIN_MAX
#undef FATBIN_MIN_MAX

__host__ unsigned umin(unsigned, unsigned), umax(unsigned, unsigned);
__host__ long long llmin(long long, long long), llmax(long long, long long);
__host__ unsigned long long ullmin(unsigned long long, unsigned long long);
__host__ unsigned long long ullmax(unsigned long long, unsigned long long);

// From 2.41 on, glibc declares some of these itself.
#define FATBIN_HOST_MATH(name) \
  __host__ double name(double); \
  __host__ float name##f(float);
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 241
FATBIN_HOST_MATH(sinpi)
FATBIN_HOST_MATH(cospi)
#endif
#if !defined(__GLIBC__) || __GLIBC__ * 100 + __GLIBC_MINOR__ < 242
FATBIN_HOST_MATH(rsqrt)
#endif
FATBIN_HOST_MATH(rcbrt)
FATBIN_HOST_MATH(erfinv)
FATBIN_HOST_MATH(erfcinv)
FATBIN_HOST_MATH(erfcx)
FATBIN_HOST_MATH(normcdf)
FATBIN_HOST_MATH(normcdfinv)
#undef FATBIN_HOST_MATH

// Room for a __shared__ variable whose constructor must not run. See source_patches.py.
template <class T> struct __fatbin_unconstructed {
  alignas(T) unsigned char bytes[sizeof(T)];
  __device__ __forceinline__ T &get() { return *(T *)bytes; }
};
