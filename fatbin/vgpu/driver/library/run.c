/* Running a launch: its blocks are taken in order by one thread for each core, and a fault ends them all. */
#include "run.h"

#include <fenv.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>

static void stop(Worker *w, const Thread *t, CUresult result, int line, const char *format, ...) {
  Core *core = (Core *)w;
  CUresult none = SUCCESS;
  if (__atomic_compare_exchange_n(&core->run->fault, &none, result, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    char what[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    if (asprintf(&core->run->message, "%s in kernel %s, block (%u, %u, %u), thread (%u, %u, %u), PTX line %d", what,
                 core->run->launch->function->name, w->ctaid[0], w->ctaid[1], w->ctaid[2], t->tid[0], t->tid[1],
                 t->tid[2], line) < 0)
      core->run->message = NULL;
  }
  _longjmp(core->escape, 1);
}

__attribute__((noreturn)) static void fail(Worker *w, Thread *t, Fault fault, uint64_t address, uint32_t size,
                                           int line) {
  static const char *spaces[] = {"global", "shared", "local", "parameter"};
  if (fault == TRAP) stop(w, t, ERROR_LAUNCH_FAILED, line, "a trap");
  if (fault == STACK_OVERFLOW) stop(w, t, ERROR_ILLEGAL_ADDRESS, line, "a stack overflow");
  if (fault == BAD_CALL)
    stop(w, t, ERROR_ILLEGAL_INSTRUCTION, line, "a jump to %#" PRIx64 ", where no such code is,", address);
  if (address & (size - 1))
    stop(w, t, ERROR_MISALIGNED_ADDRESS, line, "a misaligned access to %u bytes of %s memory at %#" PRIx64, size,
         spaces[fault], address);
  char where[96] = "";
  Region below;
  find_region(address, &below);
  if (fault == BAD_SHARED) snprintf(where, sizeof where, " (the block has %u)", w->shared_size);
  if (fault == BAD_GLOBAL && below.size && address - below.start < below.size + 4096)
    snprintf(where, sizeof where, " (byte %" PRIu64 " of an allocation of %" PRIu64 "%s)", address - below.start,
             below.size,
             below.locked                                        ? " that has no access set"
             : below.device != ((Core *)w)->run->context->device ? " on another device"
                                                                 : "");
  stop(w, t, ERROR_ILLEGAL_ADDRESS, line, "an out-of-bounds access to %u bytes of %s memory at %#" PRIx64 "%s", size,
       spaces[fault], address, where);
}

__attribute__((noreturn)) static void refuse(Worker *w, Thread *t, const char *what, int line) {
  stop(w, t, ERROR_NOT_SUPPORTED, line, "a call that reaches %s, which the virtual GPU does not support,", what);
}

static void *locate(Worker *w, Thread *t, Site *site, uint64_t address, uint32_t size, int line) {
  Region region;
  if (address & (size - 1) || !find_region(address, &region) || address + size > region.start + region.size ||
      region.locked || (region.placement < MANAGED && region.device != ((Core *)w)->run->context->device))
    fail(w, t, BAD_GLOBAL, address, size, line);
  uint64_t start = (region.start + size - 1) & -(uint64_t)size;
  *site = (Site){start, (region.start + region.size - start) / size, (uint64_t)region.host - region.start};
  return (void *)(address + site->shift);
}

static bool is_constant(Worker *w, uint64_t address) {
  Region region;
  return find_region(address, &region) && region.placement == CONSTANT;
}

static void run_blocks(Core *core) {
  Run *run = core->run;
  Worker *w = &core->worker;
  const CompiledKernel *kernel = run->launch->function->compiled;
  for (uint64_t first; (first = __atomic_fetch_add(&run->next_block, run->chunk, __ATOMIC_RELAXED)) < run->block_count;)
    for (uint64_t block = first; block < first + run->chunk && block < run->block_count; block++) {
      if (__atomic_load_n(&run->fault, __ATOMIC_RELAXED)) return;
      w->ctaid[0] = block % w->nctaid[0];
      w->ctaid[1] = block / w->nctaid[0] % w->nctaid[1];
      w->ctaid[2] = block / w->nctaid[0] / w->nctaid[1];
      w->smid = block % 8;
      if (kernel->suspends) schedule_block(core, kernel);
      else kernel->run(w, core->threads, 1);
    }
}

static void *work(void *argument) {
  static uint64_t grids;
  Run *run = argument;
  const Launch *launch = run->launch;
  const CompiledKernel *kernel = launch->function->compiled;
  uint32_t threads = kernel->suspends ? launch->block[0] * launch->block[1] * launch->block[2] : 1;
  uint32_t shared = launch->dynamic_shared ? kernel->dynamic_offset + launch->dynamic_shared : kernel->static_shared;
  /* A larger stack limit gives recursion more room. The odd 64 keeps the threads' frames out of one cache set. */
  size_t limit = run->context->limits[STACK_LIMIT],
         local = kernel->local_size + (limit > 1024 ? 4 * (limit & 0x7ffc0) : 0);
  size_t stride = local | 64, fixed = sizeof(Core) + threads * sizeof(Thread) + kernel->site_count * sizeof(Site);
  char *memory = malloc(fixed + 128 + threads * stride + shared);
  if (!memory) return run->fault = ERROR_OUT_OF_MEMORY, NULL;

  Core *core = (Core *)memory;
  uint8_t *locals = (uint8_t *)(((uintptr_t)memory + fixed + 63) & ~(uintptr_t)63);
  core->run = run;
  core->threads = (Thread *)(core + 1);
  core->thread_count = threads;
  core->worker = (Worker){.shared_size = shared,
                          .dynamic_shared = launch->dynamic_shared,
                          .local_size = local,
                          .param_size = launch->function->param_size,
                          .grid_id = __atomic_add_fetch(&grids, 1, __ATOMIC_RELAXED),
                          .shared = memset(locals + threads * stride, 0xcd,
                                           shared), /* Not zeros, which would hide a read before a write. */
                          .params = (uint8_t *)launch->params,
                          .globals = launch->function->module->addresses,
                          .sites = memset(core->threads + threads, 0, kernel->site_count * sizeof(Site)),
                          .locate = locate,
                          .fail = fail,
                          .refuse = refuse,
                          .provide = provide,
                          .is_constant = is_constant,
                          .now = nanoseconds};
  memcpy(core->worker.ntid, launch->block, sizeof launch->block);
  memcpy(core->worker.nctaid, launch->grid, sizeof launch->grid);
  for (uint32_t i = 0, width = launch->block[0], height = launch->block[1]; i < threads; i++)
    core->threads[i] = (Thread){.tid = {i % width, i / width % height, i / width / height}, .index = i,
                                .peers = core->peers[i / 32], .local = locals + i * stride};
  if (!_setjmp(core->escape)) run_blocks(core);
  free(memory);
  return NULL;
}

static uint64_t core_count(void) {
  static int count;
  cpu_set_t cores;
  if (!count && getenv("FATBIN_VGPU_THREADS")) count = atoi(getenv("FATBIN_VGPU_THREADS"));
  if (count <= 0) count = sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
  return count > 1024 ? 1024 : count;
}

static void run_launch(Context *context, Work *submitted) {
  const Launch *launch = (Launch *)submitted;
  uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
  uint64_t cores = blocks < core_count() ? blocks : core_count(), started = 1;
  /* Blocks that may wait for one another have to start in order. */
  Run run = {context, launch, 0, blocks, launch->function->compiled->suspends ? 1 : blocks / (cores * 32) + 1};

  fenv_t theirs; /* The client may have changed the rounding mode, or be flushing denormals. Threads inherit ours. */
  fegetenv(&theirs);
  fesetenv(FE_DFL_ENV);
  pthread_t helpers[cores];
  while (started < cores && !pthread_create(&helpers[started], NULL, work, &run)) started++;
  work(&run);
  while (--started) pthread_join(helpers[started], NULL);
  fesetenv(&theirs);

  if (run.printed) fflush(stdout);
  for (Freed *next; run.freed; run.freed = next) {
    next = run.freed->next;
    release_region(run.freed->region);
    free(run.freed);
  }
  if (run.fault) context->fault = explain(run.fault, run.message ? run.message : "out of host memory");
  free(run.message);
}
