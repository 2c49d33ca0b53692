/* What every translated kernel includes: its types, its checked memory accesses, and how it is run.
 *
 * The macros use names from the C that ../routine.py and ../translate.py generate: `w` is the Worker, `t` is the
 * Thread, `fp` is the frame's offset in local memory, and VISIBLE is how much of the frame PTX can address. */
#pragma once
#include "abi.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline, unused))
#define RARELY(condition) __builtin_expect(!!(condition), 0)

#include "floats.h"
#include "integers.h"

#define INDEX_IN_BLOCK (t->row_start + t->tid[0])
#define LANE (INDEX_IN_BLOCK & 31)
#define fail(...) w->fail(t, __VA_ARGS__)

/* ---- Memory. A size is always a power of two, and an access has to be aligned to it. ---- */

/* The rotation moves the low bits of a misaligned offset to the top, so one comparison finds both faults. */
INLINE bool misses(const Site *site, u64 address, u32 size) {
  return __builtin_rotateright64(address - site->start, __builtin_ctz(size)) >= site->count;
}

#ifdef LONG_KERNEL /* Thousands of copies would take seconds to compile. */
OUTLINE
#else
INLINE
#endif
void *checked_global(const Worker *w, Thread *t, Site *site, u64 address, u32 size, int line) {
  if (RARELY(misses(site, address, size))) return w->locate(t, site, address, size, line);
  return site->host + (address - site->start);
}

INLINE void *checked(const Worker *w, Thread *t, u8 *memory, u32 limit, Fault fault, u32 offset, u32 size, int line) {
  if (RARELY(__builtin_rotateright32(offset, __builtin_ctz(size)) >= limit / size)) fail(fault, offset, size, line);
  return memory + offset;
}

INLINE void *checked_shared(const Worker *w, Thread *t, u32 address, u32 size, int line) {
  return checked(w, t, w->shared, w->shared_size, BAD_SHARED, address - SHARED_BASE(w), size, line);
}

INLINE void *checked_cluster(const Worker *w, Thread *t, u32 address, u32 size, int line) {
  if (RANK_OF(address) != w->cluster_rank) return w->locate_remote(t, address, size, line);
  return checked_shared(w, t, address, size, line);
}

/* `top` is how much of the thread's local memory may be reached. */
OUTLINE void *checked_generic(const Worker *w, Thread *t, u32 top, Site *site, u64 address, u32 size, int line) {
  if (IN_WINDOW(address, LOCAL_WINDOW)) return checked(w, t, t->local, top, BAD_LOCAL, address, size, line);
  if (IN_WINDOW(address, SHARED_WINDOW)) return checked_cluster(w, t, address, size, line);
  if (IN_WINDOW(address, PARAM_WINDOW)) return checked(w, t, w->params, w->param_size, BAD_PARAM, address, size, line);
  return checked_global(w, t, site, address, size, line);
}

#define global_bytes(...) checked_global(w, t, __VA_ARGS__)
/* This stands for global_bytes in the fast path. See ../fast_path.py. */
#define cached_global_bytes(slow_step, site, address, size, line) \
  ({                                                              \
    const Site *copy = &cached_sites[(site) - w->sites];          \
    if (RARELY(misses(copy, address, size))) {                    \
      *missed = true;                                             \
      goto slow_step;                                             \
    }                                                             \
    (void *)(copy->host + ((address) - copy->start));             \
  })
#define generic_bytes(...) checked_generic(w, t, fp + VISIBLE, __VA_ARGS__)
#define shared_bytes(...) checked_shared(w, t, __VA_ARGS__)
#define cluster_bytes(...) checked_cluster(w, t, __VA_ARGS__)
#define local_bytes(...) checked(w, t, t->local, fp + VISIBLE, BAD_LOCAL, __VA_ARGS__)
/* This is for a parameter that is named, at an offset that the translator has checked. */
#define param_bytes(address) (void *)((IN_WINDOW(address, PARAM_WINDOW) ? (u8 *)args : t->local) + (u32)(address))

/* For mapa: returns the address of the same place in the shared memory of the cluster's block `rank`. */
INLINE u64 in_block(u64 address, u32 rank) {
  u64 rank_mask = 0xffull << RANK_SHIFT, rank_bits = (u64)clamp(rank, 0, 0xff) << RANK_SHIFT;
  return (address & ~rank_mask) | rank_bits;
}

/* Atomically replaces `old`, the value at `pointer`, with `value`. */
#define UPDATE(pointer, value)                                                                         \
  do {                                                                                                 \
    __typeof__(old) next;                                                                              \
    __atomic_load(pointer, &old, __ATOMIC_RELAXED);                                                    \
    do next = (value);                                                                                 \
    while (!__atomic_compare_exchange(pointer, &old, &next, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)); \
  } while (0)

/* ---- Warps. ---- */

enum { SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX };

/* Returns the lane to read from, or -1 if it is outside this lane's segment. `b` and `c` are shfl's operands. */
INLINE int shuffle_source(int mode, int lane, u32 b, u32 c) {
  int step = b & 31;
  int segment = (c >> 8) & 31;
  int bound = (lane & segment) | (c & 31 & ~segment);
  if (mode == SHUFFLE_UP) return lane - step >= bound ? lane - step : -1;
  int from;
  if (mode == SHUFFLE_DOWN) from = lane + step;
  else if (mode == SHUFFLE_BFLY) from = lane ^ step;
  else from = (lane & segment) | (step & ~segment);
  return from <= bound ? from : -1;
}

/* Returns a mask of the lanes in the thread's group that contributed `value`. */
OUTLINE u32 lanes_with(const Thread *t, u64 value) {
  u32 found = 0;
  FOR_LANES(lane, t->group) found |= LANE_BIT_IF(t->peers[lane] == value, lane);
  return found;
}

/* ---- Running. ---- */

/* Nothing changes a Worker while a block runs. Saying so lets clang keep its fields out of the loop over threads. */
#define WORKER const Worker w[static restrict 1]
#define ROUTINE(name) static Outcome name(WORKER, Thread *restrict t, u32 fp, const u32 *args)
#define CHUNK(name, routine) \
  static Outcome name(WORKER, Thread *restrict t, u32 fp, const u32 *args, struct routine *restrict state)
typedef Outcome Routine(const Worker *, Thread *, u32 fp, const u32 *args);

/* Runs the kernel for one thread. `args` points at its parameters. */
#define ENTRY INLINE Outcome entry(const Worker *w, Thread *t, const u32 *args, const Site *cached_sites, bool *missed)
ENTRY;

INLINE void resume_threads(const Worker *w, Thread *t, u32 count) {
  for (; count--; t++)
    if (t->wait <= YIELDING) {
      t->resuming = entry(w, t, (u32 *)w->params, 0, 0) == SUSPENDED;
      if (!t->resuming) t->wait = DONE;
    }
}

/* Runs a row of the block from thread `x`, until one misses a site. Returns the thread to go on from. */
static u32 run_row(const Worker *w, Thread *t, u32 x);

/* Takes one Thread through the whole block. */
INLINE void run_threads(const Worker *w, Thread *t) {
  u32 width = w->ntid[0];
  t->row_start = 0;
  for (t->tid[2] = 0; t->tid[2] < w->ntid[2]; t->tid[2]++)
    for (t->tid[1] = 0; t->tid[1] < w->ntid[1]; t->tid[1]++, t->row_start += width)
      for (u32 x = 0; x < width;) x = run_row(w, t, x);
}

/* Defines the CompiledKernel that the driver looks up. Private copies of the parameters and the sites cannot alias
   what the kernel writes. Those that `entry` does not read cost nothing. */
#define KERNEL(suspends, param_size, local_size, static_shared, site_count)            \
  OUTLINE u32 run_row(WORKER, Thread *restrict t, u32 x) {                             \
    _Alignas(16) u8 params[param_size + 1];                                            \
    Site cached_sites[site_count + 1];                                                 \
    __builtin_memcpy(params, w->params, param_size);                                   \
    __builtin_memcpy(cached_sites, w->sites, site_count * sizeof *cached_sites);       \
    for (bool missed = false; !missed && x < w->ntid[0]; x++) {                        \
      t->tid[0] = x;                                                                   \
      entry(w, t, (u32 *)params, cached_sites, &missed);                               \
    }                                                                                  \
    return x;                                                                          \
  }                                                                                    \
  static void run(WORKER, Thread *restrict t, u32 count) {                             \
    if (suspends) resume_threads(w, t, count);                                         \
    else run_threads(w, t);                                                            \
  }                                                                                    \
  const CompiledKernel vgpu_kernel = {run, suspends, local_size, static_shared, DYNAMIC_SHARED, site_count};
