/* Running a launch: its clusters are taken in order by one host thread for each core, and a fault ends them all.
   Blocks that must run at the same time, those of a cluster or of a cooperative launch, take turns on one core. */
#include "run.h"

#include <fenv.h>
#include <sched.h>

enum { CACHE_LINE = 64, MAX_CORES = 1024, BATCHES_PER_CORE = 32 };
/* Shared memory starts as this byte, because zeros would hide a read before a write. */
enum { UNINITIALIZED_BYTE = 0xcd };
/* Cooperative groups keep a size and a barrier in the workspace, and expect zeros. */
enum { GRID_WORKSPACE_SIZE = 64 };

static bool is_constant(uint64_t address) {
  Region region;
  return find_region(address, &region) && region.placement == CONSTANT;
}

/* A stack limit above the default gives recursion more room. Each byte of it counts four times. */
static size_t extra_stack(const Context *context) {
  size_t limit = context->limits[CU_LIMIT_STACK_SIZE];
  if (limit <= DEFAULT_STACK_SIZE) return 0;
  return 4 * (limit & 0x7ffc0); /* The mask keeps whole cache lines, below 512 KiB. */
}

static Worker new_worker(const Run *run, Site *sites) {
  const Launch *launch = run->launch;
  const CompiledKernel *kernel = launch->function->compiled;
  Worker worker = {
      .cluster_size = volume(launch->cluster),
      .is_explicit_cluster = launch->is_explicit_cluster,
      .shared_size = launch->dynamic_shared ? kernel->dynamic_offset + launch->dynamic_shared : kernel->static_shared,
      .dynamic_shared = launch->dynamic_shared,
      .local_size = kernel->local_size + extra_stack(run->context),
      .param_size = launch->function->ptx_param_size,
      .grid_id = run->grid_id,
      .grid_workspace = run->grid_workspace,
      .params = (uint8_t *)launch->params,
      .globals = launch->function->module->addresses,
      .sites = sites,
      .locate = locate,
      .locate_remote = locate_remote,
      .fail = fail,
      .refuse = refuse,
      .provide = provide,
      .is_constant = is_constant,
      .now = nanoseconds,
  };
  memcpy(worker.ntid, launch->block, sizeof worker.ntid);
  memcpy(worker.nctaid, launch->grid, sizeof worker.nctaid);
  memcpy(worker.cluster_nctaid, launch->cluster, sizeof worker.cluster_nctaid);
  return worker;
}

/* Writes the coordinates of the element at `index` of a box, in which x varies fastest. */
static void coordinates_of(uint64_t index, const uint32_t *box, uint32_t *coordinates) {
  coordinates[0] = index % box[0];
  coordinates[1] = index / box[0] % box[1];
  coordinates[2] = index / box[0] / box[1];
}

/* Gives a block, whose worker is set, its threads and memory. Returns false if the host has too little. */
static bool allocate_block(Block *block, bool suspends) {
  Worker *w = &block->worker;
  uint32_t count = suspends ? volume(w->ntid) : 1;
  size_t stride = w->local_size | CACHE_LINE; /* An odd number of lines keeps the frames out of one cache set. */
  size_t records_size = count * (sizeof(Thread) + sizeof *w->matrix_words);
  block->memory = malloc(records_size + CACHE_LINE + count * stride + w->shared_size);
  if (!block->memory) return false;
  block->threads = block->memory;
  block->thread_count = count;
  w->matrix_words = (void *)(block->threads + count);
  uint8_t *locals = (uint8_t *)align_up((uintptr_t)block->memory + records_size, CACHE_LINE);
  w->shared = memset(locals + count * stride, UNINITIALIZED_BYTE, w->shared_size);
  for (uint32_t i = 0; i < count; i++) {
    Thread *t = &block->threads[i];
    *t = (Thread){.peers = block->peers[i / WARP_SIZE], .local = locals + i * stride, .block = block};
    coordinates_of(i, w->ntid, t->tid);
    t->row_start = i - t->tid[0];
  }
  return true;
}

static void free_block(Block *block) {
  for (uint32_t i = 0; i < block->thread_count; i++) free(block->threads[i].copies);
  free(block->memory);
}

static void place_block(Worker *w, uint64_t cluster) {
  w->smid = (cluster * w->cluster_size + w->cluster_rank) % MULTIPROCESSOR_COUNT;
  if (w->cluster_size == 1) {
    coordinates_of(cluster, w->nctaid, w->ctaid);
    return;
  }
  uint32_t clusters[3], cluster_id[3], within[3];
  for (int axis = 0; axis < 3; axis++) clusters[axis] = w->nctaid[axis] / w->cluster_nctaid[axis];
  coordinates_of(cluster, clusters, cluster_id);
  coordinates_of(w->cluster_rank, w->cluster_nctaid, within);
  for (int axis = 0; axis < 3; axis++) w->ctaid[axis] = cluster_id[axis] * w->cluster_nctaid[axis] + within[axis];
}

static void run_clusters(Core *core) {
  Run *run = core->run;
  for (;;) {
    uint64_t first = __atomic_fetch_add(&run->next_cluster, run->batch, __ATOMIC_RELAXED);
    uint64_t end = first + run->batch < run->cluster_count ? first + run->batch : run->cluster_count;
    if (first >= end) return;
    for (uint64_t cluster = first; cluster < end; cluster += run->resident) {
      if (__atomic_load_n(&run->fault, __ATOMIC_RELAXED)) return;
      for (uint32_t i = 0; i < core->block_count; i++) {
        Worker *w = &core->blocks[i].worker;
        place_block(w, cluster + i / w->cluster_size);
      }
      schedule_blocks(core, run->launch->function->compiled);
    }
  }
}

/* The body of each host thread. */
static void *run_core(void *argument) {
  Run *run = argument;
  const CompiledKernel *kernel = run->launch->function->compiled;
  Site *sites = allocate(kernel->site_count * sizeof *sites);
  Worker worker = new_worker(run, sites);
  Core core = {.run = run, .block_count = run->resident * worker.cluster_size};
  core.blocks = allocate(core.block_count * sizeof *core.blocks);
  for (uint32_t i = 0; i < core.block_count; i++) {
    Block *block = &core.blocks[i];
    block->core = &core;
    block->worker = worker;
    block->worker.cluster_rank = i % worker.cluster_size;
    if (!allocate_block(block, kernel->suspends)) run->fault = ERROR_OUT_OF_MEMORY;
  }
  if (!_setjmp(core.escape)) run_clusters(&core);
  for (uint32_t i = 0; i < core.block_count; i++) free_block(&core.blocks[i]);
  free(core.blocks);
  free(sites);
  return NULL;
}

static uint64_t core_count(void) {
  static int count;
  cpu_set_t cores;
  if (!count && getenv("FATBIN_VGPU_THREADS")) count = atoi(getenv("FATBIN_VGPU_THREADS"));
  if (count <= 0) count = sched_getaffinity(0, sizeof cores, &cores) ? 1 : CPU_COUNT(&cores);
  return count > MAX_CORES ? MAX_CORES : count;
}

static void run_on_cores(Run *run, uint64_t cores) {
  /* The client may have changed the rounding mode, or be flushing denormals. New threads inherit what is set here. */
  fenv_t client_environment;
  fegetenv(&client_environment);
  fesetenv(FE_DFL_ENV);
  pthread_t helpers[cores];
  uint64_t started = 1; /* The calling thread is the first. */
  while (started < cores && !pthread_create(&helpers[started], NULL, run_core, run)) started++;
  run_core(run);
  for (uint64_t i = started - 1; i > 0; i--) pthread_join(helpers[i], NULL);
  fesetenv(&client_environment);
}

static void run_cooperatively(Run *run) {
  Region workspace;
  run->fault = new_region(run->context, GRID_WORKSPACE_SIZE, VARIABLE, &workspace);
  if (run->fault) return;
  run->grid_workspace = workspace.start;
  run->batch = run->resident = run->cluster_count;
  run_on_cores(run, 1);
  remove_region(workspace.start, &workspace);
  release_region(workspace);
}

static void run_independently(Run *run) {
  uint64_t cores = run->cluster_count < core_count() ? run->cluster_count : core_count();
  /* Blocks that may wait for one another have to start in order. */
  run->batch = run->launch->function->compiled->suspends ? 1 : run->cluster_count / (cores * BATCHES_PER_CORE) + 1;
  run->resident = 1;
  run_on_cores(run, cores);
}

static void run_launch(Context *context, Work *submitted) {
  static uint64_t last_grid_id;
  const Launch *launch = (Launch *)submitted;
  if (!IS(launch->function, FUNCTION)) {
    context->sticky_error = explain(ERROR_ILLEGAL_INSTRUCTION, "a graph launches a kernel whose module was unloaded");
    return;
  }
  Run run = {.context = context, .launch = launch, .grid_id = ++last_grid_id};
  run.cluster_count = volume(launch->grid) / volume(launch->cluster);
  if (launch->is_cooperative) run_cooperatively(&run);
  else run_independently(&run);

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
