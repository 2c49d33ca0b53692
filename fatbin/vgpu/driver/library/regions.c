/* The table of every allocation, sorted by address, and the host memory behind each one. */
#include "vgpu.h"

#include <sys/mman.h>

static Region *regions;
static size_t region_count, region_capacity;
static pthread_rwlock_t regions_lock = PTHREAD_RWLOCK_INITIALIZER;

/* Returns the place of the first region that starts above `address`. */
static size_t region_after(uint64_t address) {
  size_t low = 0, high = region_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (regions[middle].start <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

static void add_region(Region region) {
  static uint64_t last_id;
  pthread_rwlock_wrlock(&regions_lock);
  if (!region.id) region.id = ++last_id;
  if (region_count == region_capacity) {
    region_capacity = 2 * region_capacity + 64;
    Region *grown = allocate(region_capacity * sizeof *grown);
    if (regions) memcpy(grown, regions, region_count * sizeof *grown);
    free(regions);
    regions = grown;
  }
  size_t place = region_after(region.start);
  memmove(regions + place + 1, regions + place, (region_count - place) * sizeof region);
  regions[place] = region;
  region_count++;
  pthread_rwlock_unlock(&regions_lock);
}

static bool find_region(uint64_t address, Region *region) {
  pthread_rwlock_rdlock(&regions_lock);
  size_t place = region_after(address);
  *region = place ? regions[place - 1] : (Region){0};
  pthread_rwlock_unlock(&regions_lock);
  return address - region->start < region->size;
}

static bool remove_region(uint64_t start, Region *region) {
  pthread_rwlock_wrlock(&regions_lock);
  size_t place = region_after(start);
  bool found = place && regions[place - 1].start == start;
  if (found) {
    *region = regions[place - 1];
    memmove(regions + place - 1, regions + place, (region_count - place) * sizeof *region);
    region_count--;
  }
  pthread_rwlock_unlock(&regions_lock);
  return found;
}

/* Reserves addresses that nothing else in the process will get, and that fault if the host touches them. */
static void *reserve_addresses(void *hint, size_t size) {
  void *start = mmap(hint, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? NULL : start;
}

/* Device addresses are handed out in order and never again, with a gap after each allocation, so that a use after
   free or an overrun cannot land in another. They start where no process has memory. */
static uint64_t new_device_address(size_t size) {
  static uint64_t next = 0xd000000000000ull;
  uint64_t pages = size / HOST_PAGE_SIZE + 2; /* The gap is more than a page. */
  return __atomic_fetch_add(&next, pages * HOST_PAGE_SIZE, __ATOMIC_RELAXED);
}

/* A region of this size or more gets its host memory from mmap. */
#define MMAP_THRESHOLD (256 << 10)

static CUresult new_region(Context *context, size_t size, Placement placement, Region *region) {
  REQUIRE(size, ERROR_INVALID_VALUE);
  REQUIRE(size <= DEVICE_MEMORY - context->device->used, ERROR_OUT_OF_MEMORY);
  void *host;
  if (size < MMAP_THRESHOLD) {
    size_t alignment = is_host_accessible(placement) ? HOST_PAGE_SIZE : 16;
    REQUIRE(!posix_memalign(&host, alignment, size), ERROR_OUT_OF_MEMORY);
    memset(host, 0, size);
  } else {
    host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(host != MAP_FAILED, ERROR_OUT_OF_MEMORY);
    madvise(host, size, MADV_HUGEPAGE);
  }
  uint64_t start = is_host_accessible(placement) ? (uint64_t)host : new_device_address(size);
  *region = (Region){start, size, host, placement, context->device, context};
  add_region(*region);
  __atomic_add_fetch(&context->device->used, size, __ATOMIC_RELAXED);
  return SUCCESS;
}

/* Frees the memory of a region that has already been removed from the table. */
static void release_region(Region region) {
  if (region.placement == REGISTERED) return;
  if (region.size < MMAP_THRESHOLD) free(region.host);
  else munmap(region.host, region.size);
  __atomic_sub_fetch(&region.device->used, region.size, __ATOMIC_RELAXED);
}

/* A mapping belongs to no context, and outlives them. */
static void release_regions_of(Context *context) {
  Region region;
  for (size_t place = region_count; place--;)
    if (regions[place].context == context && remove_region(regions[place].start, &region)) release_region(region);
  context->heap_used = 0;
}
