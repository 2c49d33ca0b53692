/* What the threads of the host that run one launch share. */
#pragma once
#include "vgpu.h"

#include <setjmp.h>

typedef struct Freed {
  Region region;
  struct Freed *next;
} Freed;

typedef struct {
  Context *context;
  const Launch *launch;
  uint64_t next_block, block_count, chunk;
  CUresult fault; /* The first, with its `message`. */
  char *message;
  Freed *freed; /* By the kernel's own free(). Other cores may still have it in their sites. */
  bool printed;
} Run;

typedef struct {
  Worker worker;
  Run *run;
  Thread *threads;
  uint32_t thread_count;
  uint64_t peers[32][32];
  jmp_buf escape;
} Core;

/* End the launch, naming the kernel, the block, the thread and the line. */
static _Noreturn void stop(Worker *w, const Thread *t, CUresult result, int line, const char *format, ...)
    __attribute__((format(printf, 5, 6)));
static void *locate(Worker *w, Thread *t, Site *site, uint64_t address, uint32_t size, int line);
static void provide(Worker *w, Thread *t, Provided which, const uint32_t *args, int line);
static void schedule_block(Core *core, const CompiledKernel *kernel);
