/* Virtual memory management: reserving addresses and mapping memory into them, by the real driver's rules. */
#include "vgpu.h"

#include <sys/mman.h>

#define GRANULARITY (2u << 20)

/* The physical memory behind a CUmemGenericAllocationHandle. */
typedef struct Backing {
  Kind kind;
  Device *device;
  uint8_t *host;
  size_t size, users; /* The handle is one user, and each mapping another. */
} Backing;

typedef struct Reservation {
  uint64_t start, size;
  struct Reservation *next;
} Reservation;

/* These are the first fields of CUmemAllocationProp, and the fields of CUmemAccessDesc. */
typedef struct {
  int type, handle_types, location_type, ordinal;
} Properties;
typedef struct {
  int location_type, ordinal, flags;
} Access;
enum { CU_MEM_ALLOCATION_TYPE_PINNED = 1, CU_MEM_LOCATION_TYPE_DEVICE = 1 };

static Reservation *reservations;

static bool is_granular(uint64_t start, size_t size) {
  return size && start % GRANULARITY == 0 && size % GRANULARITY == 0;
}

static bool is_unmapped(uint64_t start, size_t size) {
  Region last;
  find_region(start + size - 1, &last);
  return last.start + last.size <= start;
}

/* Whether the range is whole mappings, one after another. */
static bool is_mapped(uint64_t start, size_t size) {
  Region region;
  uint64_t address = start;
  while (address < start + size && find_region(address, &region) && region.start == address && region.backing)
    address += region.size;
  return size && address == start + size;
}

static void release_backing(Backing *backing) {
  backing->users--;
  if (backing->users) return;
  munmap(backing->host, backing->size);
  backing->device->used -= backing->size;
}

EXPORT(10020, cuMemGetAllocationGranularity, size_t *granularity, const Properties *properties, int option) {
  ENTER_DEVICE(properties ? properties->ordinal : 0, granularity && properties);
  *granularity = GRANULARITY;
  return SUCCESS;
}

/* The address is a hint: if it is taken, the range lies elsewhere. */
EXPORT(10020, cuMemAddressReserve, CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
       uint64_t flags) {
  ENTER();
  bool zero_or_power_of_two = (alignment & (alignment - 1)) == 0;
  REQUIRE(start && is_granular(hint, size) && zero_or_power_of_two && !flags, ERROR_INVALID_VALUE);
  if (alignment < GRANULARITY) alignment = GRANULARITY;
  char *range = hint ? reserve_addresses((void *)hint, size) : NULL;
  if (!range || (uint64_t)range % alignment) {
    if (range) munmap(range, size);
    /* Reserve more than is needed, and give back what lies on either side of an aligned range. */
    char *wider = reserve_addresses(NULL, size + alignment);
    REQUIRE(wider, ERROR_OUT_OF_MEMORY);
    range = (char *)align_up((uint64_t)wider, alignment);
    if (range > wider) munmap(wider, range - wider);
    munmap(range + size, wider + alignment - range);
  }
  Reservation *reservation = allocate(sizeof *reservation);
  *reservation = (Reservation){(uint64_t)range, size, reservations};
  reservations = reservation;
  *start = reservation->start;
  return SUCCESS;
}

EXPORT(10020, cuMemAddressFree, CUdeviceptr start, size_t size) {
  ENTER();
  Reservation **link = &reservations;
  while (*link && ((*link)->start != start || (*link)->size != size)) link = &(*link)->next;
  REQUIRE(*link && is_unmapped(start, size), ERROR_INVALID_VALUE);
  Reservation *freed = *link;
  *link = freed->next;
  free(freed);
  munmap((void *)start, size);
  return SUCCESS;
}

EXPORT(10020, cuMemCreate, Backing **handle, size_t size, const Properties *properties, uint64_t flags) {
  ENTER_DEVICE(properties ? properties->ordinal : 0, handle && properties && is_granular(0, size) && !flags);
  REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, ERROR_INVALID_VALUE);
  REQUIRE(properties->location_type == CU_MEM_LOCATION_TYPE_DEVICE, ERROR_INVALID_VALUE);
  REQUIRE(size <= DEVICE_MEMORY - device->used, ERROR_OUT_OF_MEMORY);
  void *host = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(host != MAP_FAILED, ERROR_OUT_OF_MEMORY);
  *handle = allocate(sizeof **handle);
  **handle = (Backing){.kind = BACKING, .device = device, .host = host, .size = size, .users = 1};
  device->used += size;
  return SUCCESS;
}

EXPORT(10020, cuMemRelease, Backing *backing) {
  ENTER();
  REQUIRE(IS(backing, BACKING), ERROR_INVALID_VALUE);
  backing->kind = DEAD;
  release_backing(backing);
  return SUCCESS;
}

EXPORT(10020, cuMemMap, CUdeviceptr start, size_t size, size_t offset, Backing *backing, uint64_t flags) {
  ENTER();
  REQUIRE(IS(backing, BACKING) && is_granular(start, size) && !flags, ERROR_INVALID_VALUE);
  REQUIRE(!offset && size == backing->size, ERROR_NOT_SUPPORTED);
  Reservation *within = reservations;
  while (within && (start < within->start || start + size > within->start + within->size)) within = within->next;
  REQUIRE(within && is_unmapped(start, size), ERROR_INVALID_VALUE);
  backing->users++;
  add_region((Region){.start = start,
                      .size = size,
                      .host = backing->host,
                      .placement = MAPPED,
                      .device = backing->device,
                      .no_access = true,
                      .backing = backing});
  return SUCCESS;
}

EXPORT(10020, cuMemSetAccess, CUdeviceptr start, size_t size, const Access *access, size_t count) {
  ENTER();
  REQUIRE(access && count && is_mapped(start, size), ERROR_INVALID_VALUE);
  Region region;
  find_region(start, &region);
  for (size_t i = 0; i < count; i++) {
    REQUIRE(access[i].location_type == CU_MEM_LOCATION_TYPE_DEVICE, ERROR_INVALID_VALUE);
    REQUIRE(access[i].ordinal == region.device - driver.devices, ERROR_INVALID_DEVICE); /* There are no peers. */
  }
  for (uint64_t address = start; address < start + size && remove_region(address, &region); address += region.size) {
    region.no_access = !access[count - 1].flags;
    add_region(region);
  }
  return SUCCESS;
}

/* Unlike cuMemFree, this does not wait for work that is pending. */
EXPORT(10020, cuMemUnmap, CUdeviceptr start, size_t size) {
  ENTER();
  REQUIRE(is_mapped(start, size), ERROR_INVALID_VALUE);
  Region region;
  for (uint64_t address = start; address < start + size && remove_region(address, &region); address += region.size)
    release_backing(region.backing);
  return SUCCESS;
}
