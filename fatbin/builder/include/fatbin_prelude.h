// Included before every CUDA source: clang's own CUDA headers, then what nvcc provides unasked and clang does not.
#pragma once
#pragma clang system_header

// The builder leaves out the parts that a source cannot be using: see prelude.py. A header whose guard is defined
// is not read.
#ifdef FATBIN_WITHOUT_TEXTURES
#define __CLANG_CUDA_TEXTURE_INTRINSICS_H__
extern "C" __attribute__((device)) void __fatbin_textures_needed();
#define __nv_tex_surf_handler(...) __fatbin_textures_needed()
#endif
#ifdef FATBIN_WITHOUT_SPECIAL_FUNCTIONS
#define _GLIBCXX_BITS_SPECFUN_H
#endif
#ifdef FATBIN_WITHOUT_INTRINSICS
#define __CLANG_CUDA_INTRINSICS_H__
// After Turing, only intrinsics differ from one target to the next. So this text is the same for all those targets.
#pragma push_macro("__CUDA_ARCH__")
#if __CUDA_ARCH__ > 750
#undef __CUDA_ARCH__
#define __CUDA_ARCH__ 750
#endif
#endif

#if __has_include(<bits/c++config.h>) // It declares std::terminate, which has to stay a host function.
#include <bits/c++config.h>
#endif

// std::invoke and std::is_invocable have to see device functions, as they do under nvcc.
#pragma clang force_cuda_host_device begin
#include <type_traits>
#if __has_include(<bits/move.h>) // It defines the std::swap that libstdc++ has just declared.
#include <bits/move.h>
#endif
#pragma clang force_cuda_host_device end

// Under fast math, clang itself takes the approximate sinf, cosf, sincosf, logf and log2f. nvcc takes these too.
#ifdef __CLANG_GPU_APPROX_TRANSCENDENTALS__
#define __nv_expf __nv_fast_expf
#define __nv_exp10f __nv_fast_exp10f
#define __nv_log10f __nv_fast_log10f
#define __nv_powf __nv_fast_powf
#define __nv_tanf __nv_fast_tanf
#if __CUDA_ARCH__ >= 750
#define __nv_tanhf __fatbin_fast_tanhf
#endif
#endif

// clang reads CUDA's __vimax3_u32 and its kin before these overloads, and so would have them compare as signed.
static inline __attribute__((device)) unsigned min(unsigned, unsigned);
static inline __attribute__((device)) unsigned max(unsigned, unsigned);

// On the host side, clang takes any call of this function for a launch from a kernel. CUDA 11's Thrust has one, unused.
#ifndef __CUDA_ARCH__
#define cudaLaunchDevice __fatbin_cudaLaunchDevice
#endif

#pragma push_macro("__USE_FAST_MATH__")
#pragma push_macro("__CUDA_PREC_DIV")
#include <__clang_cuda_runtime_wrapper.h>
// clang's header leaves these defined as 0, which `#ifdef` takes for yes.
#pragma pop_macro("__CUDA_PREC_DIV")
#pragma pop_macro("__USE_FAST_MATH__")
#if defined(__CLANG_GPU_APPROX_TRANSCENDENTALS__) && !defined(__USE_FAST_MATH__)
#define __USE_FAST_MATH__ 1
#endif

#include <assert.h>
#include <math.h>
#include <new>

// Our headers replace some of clang's functions. Of two overloads that are otherwise alike, it chooses the one with this.
#define FATBIN_PREFERRED __attribute__((enable_if(true, "")))
#include "fatbin_intrinsics.h"
#if __CUDA_ARCH__ >= 500 && !defined(FATBIN_WITHOUT_INTRINSICS)
#include "fatbin_simd.h"
#endif
#undef FATBIN_PREFERRED
#if CUDA_VERSION >= 12080 && !defined(FATBIN_WITHOUT_INTRINSICS)
#include "fatbin_atomics.h"
#endif

#ifdef FATBIN_WITHOUT_INTRINSICS
#pragma pop_macro("__CUDA_ARCH__")
#endif

// The builder defines it again, as the list of all targets.
#undef __CUDA_ARCH_LIST__

#define __CUDACC_VER_MAJOR__ (CUDA_VERSION / 1000)
#define __CUDACC_VER_MINOR__ (CUDA_VERSION % 1000 / 10)
#ifdef FATBIN_NVCC_BUILD
#define __CUDACC_VER_BUILD__ FATBIN_NVCC_BUILD
#else
#define __CUDACC_VER_BUILD__ 0
#endif

// To a whole program and its build system, this is nvcc. CUDA's own libraries have to know it for clang, so the headers
// in which they look for the compiler are read first.
#if defined(FATBIN_NVCC_BUILD) && !defined(FATBIN_WITHOUT_NVCC_MACRO)
#if __has_include(<nv/target>)
#include <nv/target>
#endif
#if __has_include(<cuda/std/__cccl/compiler.h>)
#include <cuda/std/__cccl/compiler.h>
#elif __has_include(<cuda/std/detail/__config>)
#include <cuda/std/detail/__config>
#endif
#define __NVCC__ 1
#endif

// clang does unasked what nvcc's flags for these turn on.
#define __CUDACC_EXTENDED_LAMBDA__ 1
#define __CUDACC_RELAXED_CONSTEXPR__ 1

// To clang, every lambda is an extended one, and its return type is known on both sides.
#define __nv_is_extended_device_lambda_closure_type(...) (__fatbin_is_closure<__VA_ARGS__>())
#define __nv_is_extended_host_device_lambda_closure_type(...) (__fatbin_is_closure<__VA_ARGS__>())
#define __nv_is_extended_device_lambda_with_preserved_return_type(...) (__fatbin_is_closure<__VA_ARGS__>())
template <class _T> constexpr bool __fatbin_is_closure() {
  return __is_class(_T) && __builtin_strncmp(__builtin_strchr(__PRETTY_FUNCTION__, '='), "= (lambda at ", 13) == 0;
}

// Little or nothing of these attributes reaches clang's IR. The builder's passes act on the annotations.
#undef __constant__
#undef __managed__
#undef __maxnreg__
#undef __cluster_dims__
#undef __inline_hint__
#undef __nv_pure__
#undef __block_size__
#define __constant__ __attribute__((constant, annotate("fatbin.__constant__")))
#ifdef __CUDA_ARCH__
#define __managed__ __attribute__((device, annotate("fatbin.__managed__")))
#else // The host side has to know an `extern` one too, and a declaration keeps its section but no annotation.
#define __managed__ __attribute__((device, section("__nv_managed_data__")))
#endif
#define __maxnreg__(count) __attribute__((annotate("fatbin.__maxnreg__", count)))
#define __cluster_dims__(...) __attribute__((annotate("fatbin.__cluster_dims__", ##__VA_ARGS__)))
#define __inline_hint__
#define __nv_pure__ __attribute__((pure))
#define __block_size__(...) _Pragma("GCC error \"clang cannot compile __block_size__; use __launch_bounds__\"")

#if CUDA_VERSION < 12000
// CUDA 11's CUB names this device function in a host function's dead branch.
__host__ cudaError_t __cudaDeviceSynchronizeDeprecationAvoidance();
#endif

#include "fatbin_host_functions.h"

// Room for a __shared__ variable whose constructor must not run. See source_patches.py.
template <class _T> union __fatbin_unconstructed {
  _T __value;
  __device__ __fatbin_unconstructed() {}
  __device__ ~__fatbin_unconstructed() {}
};
