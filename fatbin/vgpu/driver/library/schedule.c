/* The scheduler for blocks whose threads wait for one another, at barriers and at warp instructions. It runs each
   warp until all its lanes wait, and then releases those whose wait is over. Wait, in abi.h, lists the states. */
#include "run.h"

/* How many turns lanes at a converging instruction wait for others that only yield, and may never come. */
#define MAX_CONVERGENCE_TURNS 256

/* Lets the lanes of `group` go on, each with the values of the others in `peers`. */
static void release(Thread *lanes, uint32_t group, uint64_t *peers) {
  FOR_LANES(lane, group) {
    peers[lane] = lanes[lane].value;
    lanes[lane].group = group;
    lanes[lane].wait = RUNNABLE;
  }
}

/* Releases each group whose live members have all arrived. `in` has a mask of the lanes in each state. */
static bool gather(Thread *lanes, const uint32_t *in, uint32_t live, uint64_t *peers) {
  bool released = false;
  for (uint32_t waiting = in[GATHERING]; waiting;) {
    const Thread *first = &lanes[__builtin_ctz(waiting)];
    uint32_t arrived = 0;
    FOR_LANES(lane, waiting) {
      bool same_group = lanes[lane].group == first->group && lanes[lane].tag == first->tag;
      arrived |= LANE_BIT_IF(same_group, lane);
    }
    if (arrived == (first->group & live)) {
      release(lanes, arrived, peers);
      released = true;
    }
    waiting &= ~arrived;
  }
  return released;
}

/* The lanes that are furthest behind go first, so that they can catch up with the others. */
static void converge(Thread *lanes, uint32_t waiting, uint64_t *peers) {
  uint32_t earliest = UINT32_MAX, group = 0;
  FOR_LANES(lane, waiting) {
    if (lanes[lane].tag < earliest) earliest = lanes[lane].tag;
  }
  FOR_LANES(lane, waiting) group |= LANE_BIT_IF(lanes[lane].tag == earliest, lane);
  release(lanes, group, peers);
}

/* A barrier counts whole warps, once all their live lanes are there. */
static bool arrive(Thread *lanes, uint32_t live, Barrier *barriers, uint32_t warp) {
  const Thread *first = &lanes[__builtin_ctz(live)];
  Barrier *barrier = &barriers[first->tag];
  uint32_t votes = 0;
  FOR_LANES(lane, live) {
    if (lanes[lane].tag != first->tag) return false;
    votes += lanes[lane].value;
  }
  if (barrier->warps & (1u << warp)) return false; /* It has arrived before, and the barrier is yet to complete. */
  barrier->warps |= 1u << warp;
  barrier->expected = first->group;
  barrier->voters += __builtin_popcount(live);
  barrier->votes += votes;
  FOR_LANES(lane, live) lanes[lane].wait = lanes[lane].wait == ARRIVING ? RUNNABLE : COUNTED;
  return true;
}

static bool is_full(const Barrier *barrier, uint32_t live_warps) {
  if (!barrier->expected) return !(live_warps & ~barrier->warps);
  uint32_t counted = WARP_SIZE * __builtin_popcount(barrier->warps);
  return counted >= barrier->expected;
}

/* Releases the threads at each barrier that is full. Returns whether there was one. */
static bool complete(Block *block) {
  bool completed = false;
  for (uint32_t id = 0; id < BARRIER_COUNT; id++) {
    Barrier *barrier = &block->barriers[id];
    if (!barrier->warps || !is_full(barrier, block->live_warps)) continue;
    FOR_THREADS(t, block) {
      if (t->wait != COUNTED || t->tag != id) continue;
      t->wait = RUNNABLE;
      t->value = barrier->votes;
      t->group = barrier->voters;
    }
    *barrier = (Barrier){0};
    completed = true;
  }
  return completed;
}

/* Releases the threads at the barrier of the cluster that starts at `first`, if all have arrived. A thread that has
   ended counts as arrived. Returns whether any was released. */
static bool complete_cluster(Block *first) {
  Block *end = first + first->worker.cluster_size;
  bool is_awaited = false;
  for (Block *block = first; block < end; block++) is_awaited |= block->waits_on_cluster;
  if (!is_awaited) return false;
  uint32_t fewest_arrivals = UINT32_MAX;
  for (Block *block = first; block < end; block++)
    FOR_THREADS(t, block) {
      if (t->wait != DONE && t->cluster_arrivals < fewest_arrivals) fewest_arrivals = t->cluster_arrivals;
    }
  bool released = false;
  for (Block *block = first; block < end; block++) {
    block->waits_on_cluster = false;
    FOR_THREADS(t, block) {
      if (t->wait != AT_CLUSTER_BARRIER || t->cluster_arrivals > fewest_arrivals) continue;
      t->wait = RUNNABLE;
      released = true;
    }
  }
  return released;
}

static _Noreturn void report_deadlock(const Block *block) {
  while (!block->live_warps) block++;
  const Thread *t = block->threads;
  while (t->wait == DONE) t++;
  if (t->wait == GATHERING)
    stop(t, ERROR_LAUNCH_FAILED, t->line, "a warp barrier that can never complete (mask %#x)", t->group);
  if (t->wait == AT_CLUSTER_BARRIER) stop(t, ERROR_LAUNCH_FAILED, t->line, "a cluster barrier that can never complete");
  stop(t, ERROR_LAUNCH_FAILED, t->line, "a barrier that can never complete (number %u)", t->tag);
}

static void start_block(Block *block) {
  uint32_t warp_count = (block->thread_count + WARP_SIZE - 1) / WARP_SIZE;
  block->live_warps = (1ull << warp_count) - 1;
  memset(block->barriers, 0, sizeof block->barriers);
  memset(block->turns_waited, 0, sizeof block->turns_waited);
  FOR_THREADS(t, block) {
    t->wait = RUNNABLE;
    t->resuming = false;
    t->cluster_arrivals = 0;
    if (t->copies) t->copies->count = 0;
  }
}

/* Gives the warp one turn. Returns whether it may be able to go on, or has ended. */
static bool run_warp(Block *block, uint32_t warp, const CompiledKernel *kernel) {
  Thread *lanes = block->threads + WARP_SIZE * warp;
  uint32_t remaining = block->thread_count - WARP_SIZE * warp;
  uint32_t count = remaining < WARP_SIZE ? remaining : WARP_SIZE;
  kernel->run(&block->worker, lanes, count);

  uint32_t in[DONE + 1] = {0}; /* A mask of the lanes in each state. */
  for (uint32_t lane = 0; lane < count; lane++) in[lanes[lane].wait] |= 1u << lane;
  uint32_t live = ((1ull << count) - 1) & ~in[DONE];
  uint32_t at_barrier = in[AT_BARRIER] | in[ARRIVING];
  if (in[AT_CLUSTER_BARRIER]) block->waits_on_cluster = true;

  bool released = in[GATHERING] && gather(lanes, in, live, block->peers[warp]);
  if (in[CONVERGING]) {
    bool others_may_come = released || in[YIELDING];
    if (others_may_come) block->turns_waited[warp]++;
    if (!others_may_come || block->turns_waited[warp] > MAX_CONVERGENCE_TURNS) {
      converge(lanes, in[CONVERGING], block->peers[warp]);
      released = true;
      block->turns_waited[warp] = 0;
    }
  }
  if (!live) block->live_warps &= ~(1u << warp);
  else if (live == at_barrier && arrive(lanes, live, block->barriers, warp)) released = true;
  /* A barrier with a count must let its warps go before more arrive. */
  bool barrier_has_count = at_barrier && lanes[__builtin_ctz(live)].group;
  if (released && barrier_has_count) complete(block);
  return released || in[YIELDING] || !live;
}

static void run_without_waits(Core *core, const CompiledKernel *kernel) {
  FOR_BLOCKS(block, core) block->live_warps = 1;
  FOR_BLOCKS(block, core) {
    kernel->run(&block->worker, block->threads, 1);
    if (block->threads->copies) block->threads->copies->count = 0;
    block->live_warps = 0;
  }
}

static void schedule_blocks(Core *core, const CompiledKernel *kernel) {
  if (!kernel->suspends) {
    run_without_waits(core, kernel);
    return;
  }
  FOR_BLOCKS(block, core) start_block(block);
  while (!__atomic_load_n(&core->run->fault, __ATOMIC_RELAXED)) {
    bool moved = false, any_live = false;
    FOR_BLOCKS(block, core) {
      FOR_LANES(warp, block->live_warps) moved |= run_warp(block, warp, kernel);
      moved |= complete(block);
      any_live |= block->live_warps != 0;
    }
    if (!any_live) return;
    FOR_BLOCKS(block, core) {
      if (block->worker.cluster_rank == 0) moved |= complete_cluster(block);
    }
    if (!moved) report_deadlock(core->blocks);
  }
}
