/* The cuMemcpy and cuMemset calls. Each checks its addresses at once, and submits a Copy to the stream. */
#include "vgpu.h"

typedef struct {
  Work work;
  uint64_t to, from; /* With no `from`, `bytes` is the source, or for a fill, one element. */
  size_t size;
  size_t element; /* The size of a fill's element, or 0 for a copy. */
  uint8_t bytes[];
} Copy;

static bool is_beyond_host(uint64_t address) { return (address >> 48) != 0; }

/* Returns the host's pointer for `address`, and cuts `size` to the end of its region. An address in no region is
   pageable host memory, or else it is device memory that has been freed, and the result is NULL. */
static uint8_t *piece_at(uint64_t address, size_t *size) {
  Region region;
  if (!find_region(address, &region)) return is_beyond_host(address) ? NULL : (uint8_t *)address;
  size_t available = region.start + region.size - address;
  if (*size > available) *size = available;
  return region.host + (address - region.start);
}

static bool is_pageable(uint64_t address) {
  Region region;
  return !find_region(address, &region);
}

/* Only mappings that follow one another in a reserved range count as one allocation. */
static bool is_allocated(uint64_t address, size_t size) {
  Region region;
  while (find_region(address, &region) && !region.no_access) {
    size_t available = region.start + region.size - address;
    if (size <= available) return true;
    if (region.placement != MAPPED) break;
    address += available;
    size -= available;
  }
  return false;
}

static void perform_copy(Context *context, Work *work) {
  Copy *copy = (Copy *)work;
  for (size_t done = 0, size; done < copy->size; done += size) {
    size = copy->size - done;
    uint8_t *to = piece_at(copy->to + done, &size);
    const uint8_t *from;
    if (copy->from) from = piece_at(copy->from + done, &size);
    else if (copy->element) from = copy->bytes;
    else from = copy->bytes + done;
    if (!to || !from) {
      context->sticky_error = explain(ERROR_ILLEGAL_ADDRESS, "memory was freed before a copy that uses it had run");
      return;
    }
    if (copy->element == 1) {
      memset(to, *from, size);
    } else if (copy->element) {
      for (size_t i = 0; i < size; i += copy->element) memcpy(to + i, from, copy->element);
    } else {
      memmove(to, from, size);
    }
  }
}

enum { TO_DEVICE = 1, FROM_DEVICE = 2 };

static bool is_valid_side(uint64_t address, size_t size, bool pageable, bool must_be_device) {
  if (!pageable) return is_allocated(address, size);
  return address && !is_beyond_host(address) && !must_be_device;
}

/* `sides` says which addresses must be device memory. Pageable host memory is used before the call returns. */
static CUresult copy_memory(Context *context, Stream *stream, uint64_t to, uint64_t from, size_t size, int sides) {
  if (!size) return SUCCESS;
  bool to_pageable = is_pageable(to);
  bool from_pageable = is_pageable(from);
  REQUIRE(is_valid_side(to, size, to_pageable, sides & TO_DEVICE), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_side(from, size, from_pageable, sides & FROM_DEVICE), ERROR_INVALID_VALUE);
  bool staged = is_non_blocking(stream) && from_pageable;
  Copy *copy = malloc(sizeof *copy + (staged ? size : 0));
  REQUIRE(copy, ERROR_OUT_OF_MEMORY);
  *copy = (Copy){.work = {perform_copy}, .to = to, .from = staged ? 0 : from, .size = size};
  if (staged) memcpy(copy->bytes, (void *)from, size);
  submit(context, stream, &copy->work);
  if (stream && to_pageable) run_until(stream, stream->submitted);
  return context->sticky_error;
}

/* These are the bodies of the calls below, whose parameters they use by name. */
#define COPY_ASYNC(sides) \
  ENTER_STREAM(handle);   \
  return copy_memory(context, stream, to, from, size, sides)
#define COPY_SYNC(sides) \
  ENTER_CONTEXT();       \
  return copy_memory(context, NULL, to, from, size, sides)

EXPORT(4000, cuMemcpy, uint64_t to, uint64_t from, size_t size) { COPY_SYNC(0); }
EXPORT(3020, cuMemcpyHtoD_v2, uint64_t to, uint64_t from, size_t size) { COPY_SYNC(TO_DEVICE); }
EXPORT(3020, cuMemcpyDtoH_v2, uint64_t to, uint64_t from, size_t size) { COPY_SYNC(FROM_DEVICE); }
EXPORT(3020, cuMemcpyDtoD_v2, uint64_t to, uint64_t from, size_t size) { COPY_SYNC(TO_DEVICE | FROM_DEVICE); }
EXPORT(4000, cuMemcpyAsync, uint64_t to, uint64_t from, size_t size, Stream *handle) { COPY_ASYNC(0); }
EXPORT(3020, cuMemcpyHtoDAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) { COPY_ASYNC(TO_DEVICE); }
EXPORT(3020, cuMemcpyDtoHAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) { COPY_ASYNC(FROM_DEVICE); }
EXPORT(3020, cuMemcpyDtoDAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) {
  COPY_ASYNC(TO_DEVICE | FROM_DEVICE);
}
EXPORT(4000, cuMemcpyPeer, uint64_t to, Context *to_context, uint64_t from, Context *from_context, size_t size) {
  COPY_SYNC(TO_DEVICE | FROM_DEVICE);
}
EXPORT(4000, cuMemcpyPeerAsync, uint64_t to, Context *to_context, uint64_t from, Context *from_context, size_t size,
       Stream *handle) {
  COPY_ASYNC(TO_DEVICE | FROM_DEVICE);
}

static CUresult fill_memory(Context *context, Stream *stream, uint64_t to, uint32_t value, size_t element,
                            size_t count) {
  if (!count) return SUCCESS;
  REQUIRE(to % element == 0 && count <= DEVICE_MEMORY && is_allocated(to, count * element), ERROR_INVALID_VALUE);
  Copy *copy = allocate(sizeof *copy + sizeof value);
  *copy = (Copy){.work = {perform_copy}, .to = to, .size = count * element, .element = element};
  memcpy(copy->bytes, &value, sizeof value);
  submit(context, stream, &copy->work);
  return SUCCESS;
}

#define FILL(handle)    \
  ENTER_STREAM(handle); \
  return fill_memory(context, stream, to, value, sizeof value, count)

EXPORT(3020, cuMemsetD8_v2, uint64_t to, uint8_t value, size_t count) { FILL(NULL); }
EXPORT(3020, cuMemsetD16_v2, uint64_t to, uint16_t value, size_t count) { FILL(NULL); }
EXPORT(3020, cuMemsetD32_v2, uint64_t to, uint32_t value, size_t count) { FILL(NULL); }
EXPORT(3020, cuMemsetD8Async, uint64_t to, uint8_t value, size_t count, Stream *handle) { FILL(handle); }
EXPORT(3020, cuMemsetD16Async, uint64_t to, uint16_t value, size_t count, Stream *handle) { FILL(handle); }
EXPORT(3020, cuMemsetD32Async, uint64_t to, uint32_t value, size_t count, Stream *handle) { FILL(handle); }
