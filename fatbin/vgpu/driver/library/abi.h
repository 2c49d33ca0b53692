/* The interface between the driver library and a translated kernel. The C that ../../ptx/ generates uses these
   names, so renaming one means changing the translator too. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* Generic addresses of shared memory, local memory and a kernel's parameters. No process has addresses up here. */
#define SHARED_WINDOW 0xfe00000100000000ull
#define LOCAL_WINDOW 0xfe00000200000000ull
#define PARAM_WINDOW 0xfe00000300000000ull
#define IN_WINDOW(address, window) (((address) >> 32) == ((window) >> 32))

/* The top byte of a shared address is the rank in the cluster of the block that owns the memory. So an address means
   the same in every block. Outside a cluster the rank is 0. */
#define RANK_SHIFT 24
#define RANK_OF(address) ((uint32_t)(address) >> RANK_SHIFT)
#define SHARED_BASE(worker) ((worker)->cluster_rank << RANK_SHIFT)

/* Runs the next statement for each set bit of `mask`, lowest first, with the bit's number in `lane`. */
#define FOR_LANES(lane, mask) \
  for (uint32_t left = (mask), lane; left && (lane = __builtin_ctz(left), 1); left &= left - 1)
/* The lane's bit of a mask if `condition` holds, or else 0, without a branch. */
#define LANE_BIT_IF(condition, lane) ((uint32_t)(bool)(condition) << (lane))

/* What a thread is waiting for. It can run in the first two states. */
typedef enum {
  RUNNABLE,
  YIELDING,   /* It could go on, but may be waiting for another thread. */
  GATHERING,  /* It waits for the lanes in `group` to reach an instruction with the same `tag`. */
  CONVERGING, /* It waits for whichever lanes reach this instruction. */
  AT_BARRIER, /* It waits at barrier `tag` for `group` threads, or for all if that is 0. */
  ARRIVING,   /* As AT_BARRIER, but it goes on once its warp has been counted. */
  COUNTED,    /* It waits at a barrier that has counted its warp. */
  AT_CLUSTER_BARRIER, /* It waits until every live thread of the cluster has arrived as often as it has. */
  DONE,
} Wait;

/* A cp.async that has been read, and is yet to be written. */
typedef struct {
  void *to;
  uint32_t size, group;
  uint8_t bytes[16];
} PendingCopy;

/* The kernel allocates this on a thread's first cp.async, and the driver frees it. */
typedef struct {
  uint32_t count, capacity;
  uint32_t open_group; /* The number of the group that the next copy joins. */
  PendingCopy items[];
} CopyQueue;

typedef struct {
  Wait wait;
  bool resuming;
  uint32_t tid[3], row_start; /* `row_start + tid[0]` is its linear place in the block. */
  uint32_t line;              /* The line of PTX at which it waits. */
  uint32_t tag, group;        /* See Wait. */
  uint32_t cluster_arrivals;
  uint64_t value;         /* What it contributes to a warp instruction or to a barrier's vote. */
  const uint64_t *peers;  /* What each lane of its warp contributed. */
  uint8_t *local;
  CopyQueue *copies;
  struct Block *block; /* The driver's own record. */
} Thread;

/* The allocation that was last touched by the accesses which share this record. It has room for `count` aligned
   accesses from `start`, and its bytes are at `host`. */
typedef struct {
  uint64_t start, count;
  uint8_t *host;
} Site;

typedef enum {
  BAD_GLOBAL, BAD_SHARED, BAD_LOCAL, BAD_PARAM,
  BAD_CALL, BAD_BULK_SIZE, PARTIAL_WARP, STACK_OVERFLOW, TOO_MANY_ARRIVALS, TRAP,
} Fault;
/* PTX's system calls, which provided.c implements. */
typedef enum { PRINTF, ASSERT, MALLOC, FREE } Provided;
/* Only a chunk of a routine gives JUMPED, to go on in another. */
typedef enum { RETURNED, SUSPENDED, EXITED, JUMPED } Outcome;

enum { MATRIX_WORD_COUNT = 32 };

/* What a kernel knows of the block that it is running. */
typedef struct {
  uint32_t ctaid[3], ntid[3], nctaid[3], smid;
  uint32_t cluster_nctaid[3], cluster_rank, cluster_size;
  bool is_explicit_cluster;
  uint32_t shared_size, dynamic_shared, local_size, param_size;
  uint64_t grid_id;
  uint64_t grid_workspace; /* The address of a cooperative launch's barrier, or 0. */
  uint32_t (*matrix_words)[MATRIX_WORD_COUNT]; /* For each thread, its fragments in a matrix instruction. */
  uint8_t *shared, *params;
  const uint64_t *globals;
  Site *sites;
  /* The driver's callbacks. `locate` handles an access that misses its site: it refills the site, or faults. */
  void *(*locate)(Thread *, Site *, uint64_t address, uint32_t size, int line);
  void *(*locate_remote)(Thread *, uint32_t address, uint32_t size, int line);
  __attribute__((noreturn)) void (*fail)(Thread *, Fault, uint64_t address, uint32_t size, int line);
  __attribute__((noreturn)) void (*refuse)(Thread *, const char *what, int line);
  void (*provide)(Thread *, Provided, const uint32_t *args, int line);
  bool (*is_constant)(uint64_t address);
  uint64_t (*now)(void);
} Worker;

/* What a kernel's library exports, as `vgpu_kernel`. */
typedef struct {
  /* Runs those of `count` threads that can, each until it waits or ends. A kernel that never waits gets one thread,
     which it takes through the whole block. */
  void (*run)(const Worker *, Thread *, uint32_t count);
  bool suspends;
  uint32_t local_size, static_shared, dynamic_offset, site_count;
} CompiledKernel;
