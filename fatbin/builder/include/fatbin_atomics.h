// nvcc's built-in __nv_atomic_ functions, which the headers of CUDA 12.8 and later expect, over clang's scoped atomics.
#pragma once
#pragma clang system_header

enum {
  __NV_ATOMIC_RELAXED = __ATOMIC_RELAXED,
  __NV_ATOMIC_CONSUME = __ATOMIC_CONSUME,
  __NV_ATOMIC_ACQUIRE = __ATOMIC_ACQUIRE,
  __NV_ATOMIC_RELEASE = __ATOMIC_RELEASE,
  __NV_ATOMIC_ACQ_REL = __ATOMIC_ACQ_REL,
  __NV_ATOMIC_SEQ_CST = __ATOMIC_SEQ_CST
};
enum {
  __NV_THREAD_SCOPE_THREAD,
  __NV_THREAD_SCOPE_BLOCK,
  __NV_THREAD_SCOPE_CLUSTER,
  __NV_THREAD_SCOPE_DEVICE,
  __NV_THREAD_SCOPE_SYSTEM
};

#if __clang_major__ >= 23
#define __CUDACC_DEVICE_ATOMIC_BUILTINS__ 1
#define FATBIN_ATOMIC __device__ inline __attribute__((always_inline))
#else
// An older back end ignores the scope, and so would give a wrong answer.
#define FATBIN_ATOMIC __device__ inline __attribute__((unavailable("it needs clang 23; leave out --clang")))
#endif

// A block is the narrowest scope that PTX has. Before Hopper, a cluster's is widened to the device's.
#if __CUDA_ARCH__ >= 900 && __clang_major__ >= 23
#define FATBIN_CLUSTER __MEMORY_SCOPE_CLUSTR
#else
#define FATBIN_CLUSTER __MEMORY_SCOPE_DEVICE
#endif
#define FATBIN_IN_SCOPE(builtin, ...)                                                            \
  (__scope <= __NV_THREAD_SCOPE_BLOCK     ? builtin(__VA_ARGS__, __MEMORY_SCOPE_WRKGRP)          \
   : __scope == __NV_THREAD_SCOPE_CLUSTER ? builtin(__VA_ARGS__, FATBIN_CLUSTER)                 \
   : __scope == __NV_THREAD_SCOPE_DEVICE  ? builtin(__VA_ARGS__, __MEMORY_SCOPE_DEVICE)          \
                                          : builtin(__VA_ARGS__, __MEMORY_SCOPE_SYSTEM))
#define FATBIN_ORDER_AND_SCOPE int __order, int __scope = __NV_THREAD_SCOPE_SYSTEM

FATBIN_ATOMIC void __nv_atomic_thread_fence(FATBIN_ORDER_AND_SCOPE) {
#if __clang_major__ >= 23
  FATBIN_IN_SCOPE(__scoped_atomic_thread_fence, __order);
#endif
}

// Before Volta, an instruction has no ordering of its own, and fences around it stand for one.
#if __CUDA_ARCH__ >= 700 || __clang_major__ < 23
#define FATBIN_ORDERED(builtin, ...) return FATBIN_IN_SCOPE(builtin, __VA_ARGS__, __order)
#else
struct __fatbin_fences {
  int __order, __scope;
  FATBIN_ATOMIC __fatbin_fences(int __order, int __scope) : __order(__order), __scope(__scope) {
    __nv_atomic_thread_fence(__order, __scope);
  }
  FATBIN_ATOMIC ~__fatbin_fences() { __nv_atomic_thread_fence(__order, __scope); }
};
#define FATBIN_ORDERED(builtin, ...)          \
  __fatbin_fences __fences(__order, __scope); \
  return FATBIN_IN_SCOPE(builtin, __VA_ARGS__, __ATOMIC_RELAXED)
#endif

// The pointer alone decides the type, and the other arguments convert to it.
template <class _T> using __fatbin_value = __remove_cv(_T);

template <class _T> FATBIN_ATOMIC __fatbin_value<_T> __nv_atomic_load_n(_T *__p, FATBIN_ORDER_AND_SCOPE) {
  FATBIN_ORDERED(__scoped_atomic_load_n, __p);
}
template <class _T> FATBIN_ATOMIC void __nv_atomic_load(_T *__p, __fatbin_value<_T> *__old, FATBIN_ORDER_AND_SCOPE) {
  FATBIN_ORDERED(__scoped_atomic_load, __p, __old);
}
template <class _T> FATBIN_ATOMIC void __nv_atomic_store_n(_T *__p, __fatbin_value<_T> __new, FATBIN_ORDER_AND_SCOPE) {
  FATBIN_ORDERED(__scoped_atomic_store_n, __p, __new);
}
template <class _T> FATBIN_ATOMIC void __nv_atomic_store(_T *__p, __fatbin_value<_T> *__new, FATBIN_ORDER_AND_SCOPE) {
  FATBIN_ORDERED(__scoped_atomic_store, __p, __new);
}
template <class _T>
FATBIN_ATOMIC __fatbin_value<_T> __nv_atomic_exchange_n(_T *__p, __fatbin_value<_T> __new, FATBIN_ORDER_AND_SCOPE) {
  FATBIN_ORDERED(__scoped_atomic_exchange_n, __p, __new);
}
template <class _T>
FATBIN_ATOMIC void __nv_atomic_exchange(_T *__p, __fatbin_value<_T> *__new, __fatbin_value<_T> *__old,
                                        FATBIN_ORDER_AND_SCOPE) {
  FATBIN_ORDERED(__scoped_atomic_exchange, __p, __new, __old);
}

// One instruction serves success and failure, so it takes the stronger of their orders.
#define FATBIN_COMPARE_EXCHANGE(pointer, expected, desired, order, scope) \
  __scoped_atomic_compare_exchange(pointer, expected, desired, false, order, __ATOMIC_RELAXED, scope)
template <class _T>
FATBIN_ATOMIC bool __nv_atomic_compare_exchange(_T *__p, __fatbin_value<_T> *__expected, __fatbin_value<_T> *__new,
                                                bool, int __success, int __failure,
                                                int __scope = __NV_THREAD_SCOPE_SYSTEM) {
  int __order = __success > __failure ? __success : __failure;
  if (__order == __ATOMIC_RELEASE && __failure != __ATOMIC_RELAXED)
    __order = __ATOMIC_ACQ_REL;
  FATBIN_ORDERED(FATBIN_COMPARE_EXCHANGE, __p, __expected, __new);
}
template <class _T>
FATBIN_ATOMIC bool __nv_atomic_compare_exchange_n(_T *__p, __fatbin_value<_T> *__expected, __fatbin_value<_T> __new,
                                                  bool __weak, int __success, int __failure,
                                                  int __scope = __NV_THREAD_SCOPE_SYSTEM) {
  return __nv_atomic_compare_exchange(__p, __expected, &__new, __weak, __success, __failure, __scope);
}

#define FATBIN_FETCH(operation)                                                                                      \
  template <class _T>                                                                                                \
  FATBIN_ATOMIC __fatbin_value<_T> __nv_atomic_fetch_##operation(_T *__p, __fatbin_value<_T> __value,                \
                                                                 FATBIN_ORDER_AND_SCOPE) {                           \
    FATBIN_ORDERED(__scoped_atomic_fetch_##operation, __p, __value);                                                 \
  }                                                                                                                  \
  template <class _T>                                                                                                \
  FATBIN_ATOMIC void __nv_atomic_##operation(_T *__p, __fatbin_value<_T> __value, FATBIN_ORDER_AND_SCOPE) {          \
    __nv_atomic_fetch_##operation(__p, __value, __order, __scope);                                                   \
  }
FATBIN_FETCH(add)
FATBIN_FETCH(sub)
FATBIN_FETCH(and)
FATBIN_FETCH(or)
FATBIN_FETCH(xor)
FATBIN_FETCH(min)
FATBIN_FETCH(max)

#undef FATBIN_FETCH
#undef FATBIN_COMPARE_EXCHANGE
#undef FATBIN_ORDERED
#undef FATBIN_ORDER_AND_SCOPE
#undef FATBIN_IN_SCOPE
#undef FATBIN_CLUSTER
#undef FATBIN_ATOMIC
