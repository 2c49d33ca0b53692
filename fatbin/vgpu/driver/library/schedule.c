/* The scheduler for a block whose threads wait for one another, at barriers and at warp instructions. It runs each
   warp until all its lanes wait, and then releases those whose wait is over. Wait, in abi.h, lists the states. */
#include "run.h"

enum { BARRIER_COUNT = 16 };

typedef struct {
  uint32_t warps;         /* A mask of the warps that it has counted. */
  uint32_t expected;      /* How many threads it waits for, or 0 for all. */
  uint32_t voters, votes; /* For bar.red: how many threads have arrived, and how many with a true predicate. */
} Barrier;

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
static bool complete(Core *core, Barrier *barriers, uint32_t live_warps) {
  bool completed = false;
  for (uint32_t id = 0; id < BARRIER_COUNT; id++) {
    Barrier *barrier = &barriers[id];
    if (!barrier->warps || !is_full(barrier, live_warps)) continue;
    for (Thread *t = core->threads; t < core->threads + core->thread_count; t++)
      if (t->wait == COUNTED && t->tag == id) {
        t->wait = RUNNABLE;
        t->value = barrier->votes;
        t->group = barrier->voters;
      }
    *barrier = (Barrier){0};
    completed = true;
  }
  return completed;
}

static _Noreturn void report_deadlock(Core *core) {
  const Thread *t = core->threads;
  while (t->wait == DONE) t++;
  if (t->wait == GATHERING)
    stop(&core->worker, t, ERROR_LAUNCH_FAILED, t->line, "a warp barrier that can never complete (mask %#x)", t->group);
  stop(&core->worker, t, ERROR_LAUNCH_FAILED, t->line, "a barrier that can never complete (number %u)", t->tag);
}

static void schedule_block(Core *core, const CompiledKernel *kernel) {
  Barrier barriers[BARRIER_COUNT] = {0};
  uint32_t warp_count = (core->thread_count + WARP_SIZE - 1) / WARP_SIZE;
  uint32_t live_warps = (1ull << warp_count) - 1;
  uint32_t turns_waited[MAX_WARPS_PER_BLOCK] = {0};
  for (uint32_t i = 0; i < core->thread_count; i++) {
    core->threads[i].wait = RUNNABLE;
    core->threads[i].resuming = false;
  }

  while (live_warps && !__atomic_load_n(&core->run->fault, __ATOMIC_RELAXED)) {
    bool moved = false;
    FOR_LANES(warp, live_warps) {
      Thread *lanes = core->threads + WARP_SIZE * warp;
      uint32_t remaining = core->thread_count - WARP_SIZE * warp;
      uint32_t count = remaining < WARP_SIZE ? remaining : WARP_SIZE;
      kernel->run(&core->worker, lanes, count);

      uint32_t in[DONE + 1] = {0}; /* A mask of the lanes in each state. */
      for (uint32_t lane = 0; lane < count; lane++) in[lanes[lane].wait] |= 1u << lane;
      uint32_t live = ((1ull << count) - 1) & ~in[DONE];
      uint32_t at_barrier = in[AT_BARRIER] | in[ARRIVING];

      bool released = in[GATHERING] && gather(lanes, in, live, core->peers[warp]);
      if (in[CONVERGING]) {
        bool others_may_come = released || in[YIELDING];
        if (others_may_come) turns_waited[warp]++;
        if (!others_may_come || turns_waited[warp] > MAX_CONVERGENCE_TURNS) {
          converge(lanes, in[CONVERGING], core->peers[warp]);
          released = true;
          turns_waited[warp] = 0;
        }
      }
      if (!live) live_warps &= ~(1u << warp);
      else if (live == at_barrier && arrive(lanes, live, barriers, warp)) released = true;
      if (released || in[YIELDING] || !live) moved = true;
      /* A barrier with a count must let its warps go before more arrive. */
      if (released && at_barrier && lanes[__builtin_ctz(live)].group) complete(core, barriers, live_warps);
    }
    if (!complete(core, barriers, live_warps) && !moved) report_deadlock(core);
  }
}
