/* The state of a running launch, which run.c, schedule.c, faults.c and provided.c share. */
#pragma once
#include "vgpu.h"

#include <setjmp.h>

typedef struct Freed {
  Region region;
  struct Freed *next;
} Freed;

/* One launch, as all the host threads that run it see it. It is handed out by clusters, which are single blocks unless
   the launch says otherwise. */
typedef struct {
  Context *context;
  const Launch *launch;
  uint64_t grid_id, grid_workspace;
  uint64_t next_cluster, cluster_count;
  uint64_t batch;    /* How many clusters a host thread takes at a time. */
  uint32_t resident; /* How many it runs in turns: one, or all those of a cooperative launch. */
  CUresult fault;    /* The first fault, which `message` describes. */
  char *message;
  Freed *freed; /* What the kernel has freed. It is released at the end, as other cores may have it in their sites. */
  bool printed;
} Run;

enum { BARRIER_COUNT = 16 };

typedef struct {
  uint32_t warps;         /* A mask of the warps that it has counted. */
  uint32_t expected;      /* How many threads it waits for, or 0 for all. */
  uint32_t voters, votes; /* For bar.red: how many threads have arrived, and how many with a true predicate. */
} Barrier;

typedef struct Block Block;

/* One host thread. */
typedef struct {
  Run *run;
  Block *blocks; /* Those that it runs in turns, cluster by cluster, in the order of their ranks. */
  uint32_t block_count;
  jmp_buf escape; /* Where `stop` jumps to. */
} Core;

struct Block {
  Worker worker;
  Core *core;
  void *memory; /* One allocation holds its threads, and their matrix words, local memory and shared memory. */
  Thread *threads;
  uint32_t thread_count;
  uint32_t live_warps;   /* A mask, which is 0 once the block has ended. */
  bool waits_on_cluster; /* Some thread may be AT_CLUSTER_BARRIER. */
  Barrier barriers[BARRIER_COUNT];
  uint32_t turns_waited[MAX_WARPS_PER_BLOCK];
  uint64_t peers[MAX_WARPS_PER_BLOCK][WARP_SIZE];
};

#define FOR_BLOCKS(block, core) for (Block *block = core->blocks; block < core->blocks + core->block_count; block++)
#define FOR_THREADS(t, block) for (Thread *t = block->threads; t < block->threads + block->thread_count; t++)

static inline Run *run_of(const Thread *t) { return t->block->core->run; }

/* Ends the launch, naming the kernel, the block, the thread and the line. */
static _Noreturn void stop(const Thread *t, CUresult result, int line, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
/* These are the callbacks of a Worker. */
__attribute__((noreturn)) static void fail(Thread *t, Fault fault, uint64_t address, uint32_t size, int line);
__attribute__((noreturn)) static void refuse(Thread *t, const char *what, int line);
static void *locate(Thread *t, Site *site, uint64_t address, uint32_t size, int line);
static void *locate_remote(Thread *t, uint32_t address, uint32_t size, int line);
static void provide(Thread *t, Provided which, const uint32_t *args, int line);
/* Runs the core's blocks to their ends. */
static void schedule_blocks(Core *core, const CompiledKernel *kernel);
