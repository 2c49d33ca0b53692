/* What the driver library and a translated kernel agree on. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Generic addresses of shared memory, local memory and a kernel's parameters. No process has addresses up here. */
#define SHARED_WINDOW 0xfe00000100000000ull
#define LOCAL_WINDOW 0xfe00000200000000ull
#define PARAM_WINDOW 0xfe00000300000000ull
#define IN_WINDOW(address, window) ((address) >> 32 == (window) >> 32)

#define FOR_LANES(lane, mask) \
  for (uint32_t left = (mask), lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)

typedef enum {
  RUNNABLE,
  YIELDING,   /* It could go on, but may be waiting for another thread. */
  GATHERING,  /* For the lanes in `group` to reach an instruction with the same `tag`. */
  CONVERGING, /* For whichever lanes reach this instruction. */
  AT_BARRIER, /* At barrier `tag`, for `group` threads, or for all if that is 0. */
  ARRIVING,   /* The same, but it goes on once its warp has been counted. */
  COUNTED,    /* At a barrier that has counted its warp. */
  DONE,
} Wait;

typedef struct {
  Wait wait;
  bool resuming;
  uint32_t tid[3], index, line, tag, group;
  uint64_t value;
  const uint64_t *peers;
  uint8_t *local;
} Thread;

/* The allocation that one instruction last touched: `host = address + shift` for `count` aligned accesses from `start`.
 */
typedef struct {
  uint64_t start, count, shift;
} Site;

typedef enum { BAD_GLOBAL, BAD_SHARED, BAD_LOCAL, BAD_PARAM, BAD_CALL, STACK_OVERFLOW, TRAP } Fault;
typedef enum { PRINTF, ASSERT, MALLOC, FREE } Provided;
typedef enum { RETURNED, SUSPENDED, EXITED } Outcome;

/* One core's share of a launch, and the block that it is running. */
typedef struct Worker Worker;
struct Worker {
  uint32_t ctaid[3], ntid[3], nctaid[3], smid;
  uint32_t shared_size, dynamic_shared, local_size, param_size;
  uint64_t grid_id;
  uint8_t *shared, *params;
  const uint64_t *globals;
  Site *sites;
  void *(*locate)(Worker *, Thread *, Site *, uint64_t address, uint32_t size, int line);
  __attribute__((noreturn)) void (*fail)(Worker *, Thread *, Fault, uint64_t address, uint32_t size, int line);
  __attribute__((noreturn)) void (*refuse)(Worker *, Thread *, const char *what, int line);
  void (*provide)(Worker *, Thread *, Provided, const uint32_t *args, int line);
  bool (*is_constant)(Worker *, uint64_t address);
  uint64_t (*now)(void);
};

/* What a kernel's library exports, as `vgpu_kernel`. */
typedef struct {
  /* Runs those of `count` threads that can, each until it waits or ends. A kernel that never waits gets one thread,
     which it takes through the whole block. */
  void (*run)(Worker *, Thread *, uint32_t count);
  bool suspends;
  uint32_t local_size, static_shared, dynamic_offset, site_count;
} CompiledKernel;
