/* The state of a running launch, which run.c, schedule.c and provided.c share. */
#pragma once
#include "vgpu.h"

#include <setjmp.h>

typedef struct Freed {
  Region region;
  struct Freed *next;
} Freed;

/* One launch, as all the host threads that run it see it. */
typedef struct {
  Context *context;
  const Launch *launch;
  uint64_t next_block, block_count;
  uint64_t chunk; /* How many blocks a host thread takes at a time. */
  CUresult fault; /* The first fault, which `message` describes. */
  char *message;
  Freed *freed; /* What the kernel has freed. It is released at the end, as other cores may have it in their sites. */
  bool printed;
} Run;

/* One host thread. `worker` comes first, so that a callback can cast its Worker to a Core. */
typedef struct {
  Worker worker;
  Run *run;
  Thread *threads;
  uint32_t thread_count;
  uint64_t peers[MAX_WARPS_PER_BLOCK][WARP_SIZE];
  jmp_buf escape; /* Where `stop` jumps to. */
} Core;

/* Ends the launch, naming the kernel, the block, the thread and the line. */
static _Noreturn void stop(Worker *w, const Thread *t, CUresult result, int line, const char *format, ...)
    __attribute__((format(printf, 5, 6)));
static void *locate(Worker *w, Thread *t, Site *site, uint64_t address, uint32_t size, int line);
static void provide(Worker *w, Thread *t, Provided which, const uint32_t *args, int line);
static void schedule_block(Core *core, const CompiledKernel *kernel);
