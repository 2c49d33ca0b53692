/* Running a launch: its blocks are taken in order by one thread for each core, and a fault ends them all. */
#include "run.h"

#include <fenv.h>
#include <inttypes.h>
#include <sched.h>
#include <stdarg.h>

enum { CACHE_LINE = 64, MAX_CORES = 1024 };
/* Shared memory starts as this byte, because zeros would hide a read before a write. */
enum { UNINITIALIZED_BYTE = 0xcd };

static bool is_misaligned(uint64_t address, uint32_t size) { return (address & (size - 1)) != 0; }
static const Device *device_of(const Worker *w) { return ((const Core *)w)->run->context->device; }

static void stop(Worker *w, const Thread *t, CUresult result, int line, const char *format, ...) {
  Core *core = (Core *)w;
  CUresult none = SUCCESS;
  bool is_first =
      __atomic_compare_exchange_n(&core->run->fault, &none, result, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  if (is_first) {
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
  static const char *spaces[] = {
      [BAD_GLOBAL] = "global", [BAD_SHARED] = "shared", [BAD_LOCAL] = "local", [BAD_PARAM] = "parameter"};
  if (fault == TRAP) stop(w, t, ERROR_LAUNCH_FAILED, line, "a trap");
  if (fault == STACK_OVERFLOW) stop(w, t, ERROR_ILLEGAL_ADDRESS, line, "a stack overflow");
  if (fault == BAD_CALL)
    stop(w, t, ERROR_ILLEGAL_INSTRUCTION, line, "a jump to %#" PRIx64 ", where no such code is,", address);
  if (is_misaligned(address, size))
    stop(w, t, ERROR_MISALIGNED_ADDRESS, line, "a misaligned access to %u bytes of %s memory at %#" PRIx64, size,
         spaces[fault], address);
  char where[96] = "";
  Region below;
  find_region(address, &below);
  if (fault == BAD_SHARED) snprintf(where, sizeof where, " (the block has %u)", w->shared_size);
  bool near_allocation = below.size && address - below.start < below.size + HOST_PAGE_SIZE;
  if (fault == BAD_GLOBAL && near_allocation) {
    const char *remark = "";
    if (below.no_access) remark = " that has no access set";
    else if (below.device != device_of(w)) remark = " on another device";
    snprintf(where, sizeof where, " (byte %" PRIu64 " of an allocation of %" PRIu64 "%s)", address - below.start,
             below.size, remark);
  }
  stop(w, t, ERROR_ILLEGAL_ADDRESS, line, "an out-of-bounds access to %u bytes of %s memory at %#" PRIx64 "%s", size,
       spaces[fault], address, where);
}

__attribute__((noreturn)) static void refuse(Worker *w, Thread *t, const char *what, int line) {
  stop(w, t, ERROR_NOT_SUPPORTED, line, "a call that reaches %s, which the virtual GPU does not support,", what);
}

static void *locate(Worker *w, Thread *t, Site *site, uint64_t address, uint32_t size, int line) {
  Region region;
  if (is_misaligned(address, size) || !find_region(address, &region)) fail(w, t, BAD_GLOBAL, address, size, line);
  bool overruns = address + size > region.start + region.size;
  bool on_another_device = !is_host_accessible(region.placement) && region.device != device_of(w);
  if (overruns || region.no_access || on_another_device) fail(w, t, BAD_GLOBAL, address, size, line);
  uint64_t start = align_up(region.start, size);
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
  for (;;) {
    uint64_t first = __atomic_fetch_add(&run->next_block, run->chunk, __ATOMIC_RELAXED);
    if (first >= run->block_count) return;
    for (uint64_t block = first; block < first + run->chunk && block < run->block_count; block++) {
      if (__atomic_load_n(&run->fault, __ATOMIC_RELAXED)) return;
      w->ctaid[0] = block % w->nctaid[0];
      w->ctaid[1] = block / w->nctaid[0] % w->nctaid[1];
      w->ctaid[2] = block / w->nctaid[0] / w->nctaid[1];
      w->smid = block % MULTIPROCESSOR_COUNT;
      if (kernel->suspends) schedule_block(core, kernel);
      else kernel->run(w, core->threads, 1);
    }
  }
}

/* A stack limit above the default gives recursion more room. Each byte of it counts four times. */
static size_t extra_stack(const Context *context) {
  size_t limit = context->limits[CU_LIMIT_STACK_SIZE];
  if (limit <= DEFAULT_STACK_SIZE) return 0;
  return 4 * (limit & 0x7ffc0); /* The mask keeps whole cache lines, below 512 KiB. */
}

/* The body of each host thread. One allocation holds its Core, Threads, Sites, local memory and shared memory. */
static void *run_core(void *argument) {
  static uint64_t grids;
  Run *run = argument;
  const Launch *launch = run->launch;
  const CompiledKernel *kernel = launch->function->compiled;
  uint32_t threads = kernel->suspends ? launch->block[0] * launch->block[1] * launch->block[2] : 1;
  uint32_t shared = launch->dynamic_shared ? kernel->dynamic_offset + launch->dynamic_shared : kernel->static_shared;
  size_t local = kernel->local_size + extra_stack(run->context);
  size_t stride = local | CACHE_LINE; /* An odd number of lines keeps the threads' frames out of one cache set. */
  size_t sites_size = kernel->site_count * sizeof(Site);
  size_t records_size = sizeof(Core) + threads * sizeof(Thread) + sites_size;
  char *memory = malloc(records_size + 2 * CACHE_LINE + threads * stride + shared);
  if (!memory) {
    run->fault = ERROR_OUT_OF_MEMORY;
    return NULL;
  }

  Core *core = (Core *)memory;
  core->run = run;
  core->threads = (Thread *)(core + 1);
  core->thread_count = threads;
  Site *sites = (Site *)(core->threads + threads);
  uint8_t *locals = (uint8_t *)align_up((uintptr_t)memory + records_size, CACHE_LINE);
  uint8_t *shared_memory = locals + threads * stride;
  memset(sites, 0, sites_size);
  memset(shared_memory, UNINITIALIZED_BYTE, shared);
  core->worker = (Worker){.shared_size = shared,
                          .dynamic_shared = launch->dynamic_shared,
                          .local_size = local,
                          .param_size = launch->function->param_size,
                          .grid_id = __atomic_add_fetch(&grids, 1, __ATOMIC_RELAXED),
                          .shared = shared_memory,
                          .params = (uint8_t *)launch->params,
                          .globals = launch->function->module->addresses,
                          .sites = sites,
                          .locate = locate,
                          .fail = fail,
                          .refuse = refuse,
                          .provide = provide,
                          .is_constant = is_constant,
                          .now = nanoseconds};
  memcpy(core->worker.ntid, launch->block, sizeof launch->block);
  memcpy(core->worker.nctaid, launch->grid, sizeof launch->grid);
  uint32_t width = launch->block[0], height = launch->block[1];
  for (uint32_t i = 0; i < threads; i++)
    core->threads[i] = (Thread){.tid = {i % width, i / width % height, i / width / height},
                                .index = i,
                                .peers = core->peers[i / WARP_SIZE],
                                .local = locals + i * stride};
  if (!_setjmp(core->escape)) run_blocks(core);
  free(memory);
  return NULL;
}

static uint64_t core_count(void) {
  static int count;
  cpu_set_t cores;
  if (!count && getenv("FATBIN_VGPU_THREADS")) count = atoi(getenv("FATBIN_VGPU_THREADS"));
  if (count <= 0) count = sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
  return count > MAX_CORES ? MAX_CORES : count;
}

static void run_launch(Context *context, Work *submitted) {
  const Launch *launch = (Launch *)submitted;
  uint64_t blocks = (uint64_t)launch->grid[0] * launch->grid[1] * launch->grid[2];
  uint64_t cores = blocks < core_count() ? blocks : core_count();
  /* Blocks that may wait for one another have to start in order. Otherwise each core takes about 32 chunks. */
  uint64_t chunk = launch->function->compiled->suspends ? 1 : blocks / (cores * 32) + 1;
  Run run = {.context = context, .launch = launch, .block_count = blocks, .chunk = chunk};

  /* The client may have changed the rounding mode, or be flushing denormals. New threads inherit what is set here. */
  fenv_t client_environment;
  fegetenv(&client_environment);
  fesetenv(FE_DFL_ENV);
  pthread_t helpers[cores];
  uint64_t started = 1; /* The calling thread is the first. */
  while (started < cores && !pthread_create(&helpers[started], NULL, run_core, &run)) started++;
  run_core(&run);
  for (uint64_t i = started - 1; i > 0; i--) pthread_join(helpers[i], NULL);
  fesetenv(&client_environment);

  if (run.printed) fflush(stdout);
  while (run.freed) {
    Freed *freed = run.freed;
    run.freed = freed->next;
    release_region(freed->region);
    free(freed);
  }
  if (run.fault) context->sticky_error = explain(run.fault, run.message ? run.message : "out of host memory");
  free(run.message);
}
