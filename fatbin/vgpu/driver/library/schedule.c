/* Taking turns among the threads of a block that wait for one another. */
#include "run.h"

typedef struct {
  uint32_t warps, expected; /* The warps that it has counted, and the threads that it waits for: 0 is all. */
  uint32_t voters, votes;
} Barrier;

/* How many turns lanes at a converging instruction wait for others that only yield, and may never come. */
#define PATIENCE 256

static void release(Thread *lanes, uint32_t group, uint64_t *peers) {
  FOR_LANES(lane, group) {
    peers[lane] = lanes[lane].value;
    lanes[lane].group = group;
    lanes[lane].wait = RUNNABLE;
  }
}

/* Release each group whose live members have all arrived. `in` has the lanes in each state. */
static bool gather(Thread *lanes, const uint32_t *in, uint32_t live, uint64_t *peers) {
  bool released = false;
  for (uint32_t waiting = in[GATHERING]; waiting;) {
    const Thread *first = &lanes[__builtin_ctz(waiting)];
    uint32_t arrived = 0;
    FOR_LANES(lane, waiting)
    arrived |= (uint32_t)(lanes[lane].group == first->group && lanes[lane].tag == first->tag) << lane;
    if (arrived == (first->group & live)) release(lanes, arrived, peers), released = true;
    waiting &= ~arrived;
  }
  return released;
}

/* The lanes that are furthest behind go first, so that they can catch up with the others. */
static void converge(Thread *lanes, uint32_t waiting, uint64_t *peers) {
  uint32_t earliest = UINT32_MAX, group = 0;
  FOR_LANES(lane, waiting) if (lanes[lane].tag < earliest) earliest = lanes[lane].tag;
  FOR_LANES(lane, waiting) group |= (uint32_t)(lanes[lane].tag == earliest) << lane;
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
  if (barrier->warps >> warp & 1) return false; /* It has arrived before, and the barrier is yet to complete. */
  *barrier = (Barrier){barrier->warps | 1u << warp, first->group, barrier->voters + __builtin_popcount(live),
                       barrier->votes + votes};
  FOR_LANES(lane, live) lanes[lane].wait = lanes[lane].wait == ARRIVING ? RUNNABLE : COUNTED;
  return true;
}

static bool complete(Core *core, Barrier *barriers, uint32_t live_warps) {
  bool completed = false;
  for (uint32_t id = 0; id < 16; id++) {
    Barrier *barrier = &barriers[id];
    bool full = barrier->expected ? 32u * __builtin_popcount(barrier->warps) >= barrier->expected
                                  : !(live_warps & ~barrier->warps);
    if (!barrier->warps || !full) continue;
    for (Thread *t = core->threads; t < core->threads + core->thread_count; t++)
      if (t->wait == COUNTED && t->tag == id) t->wait = RUNNABLE, t->value = barrier->votes, t->group = barrier->voters;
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
  Barrier barriers[16] = {0};
  uint32_t warp_count = (core->thread_count + 31) / 32, live_warps = (1ull << warp_count) - 1, waited[32] = {0};
  for (uint32_t i = 0; i < core->thread_count; i++) core->threads[i].wait = RUNNABLE, core->threads[i].resuming = false;

  while (live_warps && !__atomic_load_n(&core->run->fault, __ATOMIC_RELAXED)) {
    bool moved = false;
    FOR_LANES(warp, live_warps) {
      Thread *lanes = core->threads + 32 * warp;
      uint32_t count = core->thread_count - 32 * warp < 32 ? core->thread_count - 32 * warp : 32, in[DONE + 1] = {0};
      kernel->run(&core->worker, lanes, count);
      for (uint32_t lane = 0; lane < count; lane++) in[lanes[lane].wait] |= 1u << lane;
      uint32_t live = ((1ull << count) - 1) & ~in[DONE];
      bool released = in[GATHERING] && gather(lanes, in, live, core->peers[warp]);
      if (in[CONVERGING] && ((!released && !in[YIELDING]) || ++waited[warp] > PATIENCE)) {
        converge(lanes, in[CONVERGING], core->peers[warp]);
        released = true;
        waited[warp] = 0;
      }
      if (!live) live_warps &= ~(1u << warp);
      else if (live == (in[AT_BARRIER] | in[ARRIVING])) released |= arrive(lanes, live, barriers, warp);
      moved |= released || in[YIELDING] || !live;
      /* A barrier with a count must let its warps go before more arrive. */
      if (released && (in[AT_BARRIER] | in[ARRIVING]) && lanes[__builtin_ctz(live)].group)
        complete(core, barriers, live_warps);
    }
    if (!complete(core, barriers, live_warps) && !moved) report_deadlock(core);
  }
}
