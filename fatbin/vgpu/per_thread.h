/* The calls whose names end in _ptds or _ptsz, for which the null stream is the calling thread's own. Each sets a flag,
   and runs the call without the suffix. */
#pragma once
#include "common.h"

#define STREAM_PER_THREAD ((void *)2)
static __thread bool null_is_per_thread;

/* No such call takes a float, or more than sixteen words. So passing sixteen on forwards any of them, on x86-64 and on
   AArch64, where a callee ignores the arguments that it does not have. */
#define SIXTEEN_PARAMETERS                                        \
  long a, long b, long c, long d, long e, long f, long g, long h, \
  long i, long j, long k, long l, long m, long n, long o, long p
#define SIXTEEN_ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p

__attribute__((noinline, unused)) static int call_per_thread(SIXTEEN_PARAMETERS, void *address) {
  int (*call)(SIXTEEN_PARAMETERS) = address;
  null_is_per_thread = true;
  int result = call(SIXTEEN_ARGUMENTS);
  null_is_per_thread = false;
  return result;
}

#define DEFINE_PER_THREAD(symbol, original) \
  int symbol(SIXTEEN_PARAMETERS) { return call_per_thread(SIXTEEN_ARGUMENTS, (void *)original); }
