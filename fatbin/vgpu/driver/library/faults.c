/* Checking the addresses that a kernel uses, and ending the launch with a message when it faults. */
#include "run.h"

#include <inttypes.h>

static bool is_misaligned(uint64_t address, uint32_t size) { return (address & (size - 1)) != 0; }
static const Device *device_of(const Thread *t) { return run_of(t)->context->device; }

static void stop(const Thread *t, CUresult result, int line, const char *format, ...) {
  Run *run = run_of(t);
  CUresult none = SUCCESS;
  bool is_first = __atomic_compare_exchange_n(&run->fault, &none, result, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  if (is_first) {
    char what[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    const uint32_t *ctaid = t->block->worker.ctaid;
    if (asprintf(&run->message, "%s in kernel %s, block (%u, %u, %u), thread (%u, %u, %u), PTX line %d", what,
                 run->launch->function->name, ctaid[0], ctaid[1], ctaid[2], t->tid[0], t->tid[1], t->tid[2], line) < 0)
      run->message = NULL;
  }
  _longjmp(t->block->core->escape, 1);
}

static _Noreturn void fail_access(Thread *t, Fault fault, uint64_t address, uint32_t size, int line) {
  static const char *spaces[] = {
      [BAD_GLOBAL] = "global", [BAD_SHARED] = "shared", [BAD_LOCAL] = "local", [BAD_PARAM] = "parameter"};
  if (is_misaligned(address, size))
    stop(t, ERROR_MISALIGNED_ADDRESS, line, "a misaligned access to %u bytes of %s memory at %#" PRIx64, size,
         spaces[fault], address);
  char where[96] = "";
  Region below;
  find_region(address, &below);
  if (fault == BAD_SHARED) snprintf(where, sizeof where, " (the block has %u)", t->block->worker.shared_size);
  bool near_allocation = below.size && address - below.start < below.size + HOST_PAGE_SIZE;
  if (fault == BAD_GLOBAL && near_allocation) {
    const char *remark = "";
    if (below.no_access) remark = " that has no access set";
    else if (below.device != device_of(t)) remark = " on another device";
    snprintf(where, sizeof where, " (byte %" PRIu64 " of an allocation of %" PRIu64 "%s)", address - below.start,
             below.size, remark);
  }
  stop(t, ERROR_ILLEGAL_ADDRESS, line, "an out-of-bounds access to %u bytes of %s memory at %#" PRIx64 "%s", size,
       spaces[fault], address, where);
}

static void fail(Thread *t, Fault fault, uint64_t address, uint32_t size, int line) {
  switch (fault) {
    case TRAP: stop(t, ERROR_LAUNCH_FAILED, line, "a trap");
    case STACK_OVERFLOW: stop(t, ERROR_ILLEGAL_ADDRESS, line, "a stack overflow");
    case BAD_CALL: stop(t, ERROR_ILLEGAL_INSTRUCTION, line, "a jump to %#" PRIx64 ", where no such code is,", address);
    case BAD_BULK_SIZE:
      stop(t, ERROR_ILLEGAL_INSTRUCTION, line, "a bulk copy of %u bytes, not a multiple of 16,", size);
    case PARTIAL_WARP:
      stop(t, ERROR_ILLEGAL_INSTRUCTION, line, "a matrix instruction in only part of a warp (lanes %#" PRIx64 ")",
           address);
    case TOO_MANY_ARRIVALS: stop(t, ERROR_LAUNCH_FAILED, line, "more arrivals than an mbarrier expects");
    default: fail_access(t, fault, address, size, line);
  }
}

static void refuse(Thread *t, const char *what, int line) {
  stop(t, ERROR_NOT_SUPPORTED, line, "a call that reaches %s, which the virtual GPU does not support,", what);
}

static void *locate(Thread *t, Site *site, uint64_t address, uint32_t size, int line) {
  Region region;
  if (is_misaligned(address, size) || !find_region(address, &region)) fail(t, BAD_GLOBAL, address, size, line);
  bool overruns = address + size > region.start + region.size;
  bool on_another_device = !is_host_accessible(region.placement) && region.device != device_of(t);
  if (overruns || region.no_access || on_another_device) fail(t, BAD_GLOBAL, address, size, line);
  uint64_t start = align_up(region.start, size);
  *site = (Site){start, (region.start + region.size - start) / size, region.host + (start - region.start)};
  return region.host + (address - region.start);
}

static void *locate_remote(Thread *t, uint32_t address, uint32_t size, int line) {
  const Worker *own = &t->block->worker;
  uint32_t rank = RANK_OF(address), offset = address - (rank << RANK_SHIFT);
  if (rank >= own->cluster_size)
    stop(t, ERROR_ILLEGAL_ADDRESS, line,
         "an out-of-bounds access to shared memory at %#x (block %u of a cluster of %u)", offset, rank,
         own->cluster_size);
  const Block *other = t->block - own->cluster_rank + rank;
  if (!other->live_warps)
    stop(t, ERROR_ILLEGAL_ADDRESS, line, "an access to the shared memory of the cluster's block %u, which has ended,",
         rank);
  if (is_misaligned(offset, size) || offset + size > own->shared_size) fail(t, BAD_SHARED, offset, size, line);
  return other->worker.shared + offset;
}
