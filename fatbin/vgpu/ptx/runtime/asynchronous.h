/* cp.async and mbarrier, for the C that ../instructions/asynchronous.py generates. All the threads that can reach one
   block's shared memory run on one core, so nothing here has to be atomic. */
#pragma once
#include "kernel.h"

#include <stdlib.h>
#include <string.h>

/* ---- Copies. ---- */

enum { FIRST_QUEUE_CAPACITY = 16, BULK_UNIT = 16 };

/* Returns the thread's queue, with room for one more copy. */
OUTLINE CopyQueue *queue_with_room(Thread *t) {
  CopyQueue *queue = t->copies;
  if (queue && queue->count < queue->capacity) return queue;
  u32 capacity = queue ? 2 * queue->capacity : FIRST_QUEUE_CAPACITY;
  CopyQueue *grown = realloc(queue, sizeof *queue + capacity * sizeof *queue->items);
  if (!grown) abort();
  if (!queue) *grown = (CopyQueue){0};
  grown->capacity = capacity;
  return t->copies = grown;
}

/* Queues `size` bytes for `to`: the first `to_read` of them come from `from`, and the rest are zeros. */
OUTLINE void begin_copy(const Worker *w, Thread *t, void *to, Site *site, u64 from, u32 size, u32 to_read, int line) {
  CopyQueue *queue = queue_with_room(t);
  PendingCopy *copy = &queue->items[queue->count++];
  *copy = (PendingCopy){.to = to, .size = size, .group = queue->open_group};
  if (to_read >= size) {
    memcpy(copy->bytes, checked_global(w, t, site, from, size, line), size);
    return;
  }
  if (to_read && from % size) fail(BAD_GLOBAL, from, size, line);
  for (u32 i = 0; i < to_read; i++) copy->bytes[i] = *(u8 *)checked_global(w, t, &(Site){0}, from + i, 1, line);
}

OUTLINE void commit_copies(Thread *t) { queue_with_room(t)->open_group++; }

/* Writes the copies of all committed groups but the newest `left_pending`. */
OUTLINE void finish_copy_groups(Thread *t, u32 left_pending) {
  CopyQueue *queue = queue_with_room(t);
  u32 done = 0;
  for (; done < queue->count && queue->open_group - queue->items[done].group > left_pending; done++)
    memcpy(queue->items[done].to, queue->items[done].bytes, queue->items[done].size);
  queue->count -= done;
  memmove(queue->items, queue->items + done, queue->count * sizeof *queue->items);
}

/* The groups stay as they are numbered, only empty. */
OUTLINE void finish_all_copies(Thread *t) {
  CopyQueue *queue = queue_with_room(t);
  for (u32 i = 0; i < queue->count; i++) memcpy(queue->items[i].to, queue->items[i].bytes, queue->items[i].size);
  queue->count = 0;
}

OUTLINE void copy_in_bulk(const Worker *w, Thread *t, Site *to_site, u64 to, Site *from_site, u64 from, u32 size,
                          int line) {
  if (size % BULK_UNIT) fail(BAD_BULK_SIZE, 0, size, line);
  for (u32 done = 0; done < size; done += BULK_UNIT)
    memcpy(checked_generic(w, t, 0, to_site, to + done, BULK_UNIT, line),
           checked_generic(w, t, 0, from_site, from + done, BULK_UNIT, line), BULK_UNIT);
}

/* ---- Barriers. PTX leaves their 64 bits open, and those of the state that an arrival returns. ---- */

typedef struct {
  u64 expected : 20, pending : 20; /* Arrivals: in each phase, and still to come in this one. */
  s64 bytes : 23;                  /* What this phase still awaits from asynchronous operations. */
  u64 phase : 1;
} MemoryBarrier;

INLINE u32 phase_of(u64 state) { return state >> 32; }
INLINE u32 pending_of(u64 state) { return state; }

INLINE void initialize_barrier(MemoryBarrier *barrier, u32 count) {
  *barrier = (MemoryBarrier){.expected = count, .pending = count};
}

INLINE void end_phase_if_complete(MemoryBarrier *barrier) {
  if (barrier->pending || barrier->bytes) return;
  barrier->pending = barrier->expected;
  barrier->phase ^= 1;
}

/* A negative count says that so many bytes have arrived. */
OUTLINE void expect_bytes(MemoryBarrier *barrier, s32 count) {
  barrier->bytes += count;
  end_phase_if_complete(barrier);
}

/* Returns the state before the arrival. */
OUTLINE u64 arrive(const Worker *w, Thread *t, MemoryBarrier *barrier, u32 count, int line) {
  u64 state = (u64)barrier->phase << 32 | barrier->pending;
  if (count > barrier->pending) fail(TOO_MANY_ARRIVALS, 0, 0, line);
  barrier->pending -= count;
  if (count) end_phase_if_complete(barrier);
  return state;
}
