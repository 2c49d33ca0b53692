/* Copying and filling memory. */
#include "vgpu.h"

typedef struct {
  Work work;
  uint64_t to, from; /* With no `from`, `bytes` is the source, or for a fill, one element. */
  size_t size, element;
  uint8_t bytes[];
} Copy;

/* The host's pointer for `address`, and in `size`, how much of that is in one piece. Unknown addresses are the host's.
 */
static uint8_t *piece_at(uint64_t address, size_t *size) {
  Region region;
  if (!find_region(address, &region)) return address >> 48 ? NULL : (uint8_t *)address;
  if (*size > region.start + region.size - address) *size = region.start + region.size - address;
  return region.host + (address - region.start);
}

static bool is_known(uint64_t address) { return find_region(address, &(Region){0}); }

/* Only mappings that follow one another in a reserved range count as one allocation. */
static bool is_allocated(uint64_t address, size_t size) {
  for (Region region; find_region(address, &region) && !region.locked; address = region.start + region.size) {
    if (size <= region.start + region.size - address) return true;
    if (region.placement != MAPPED) break;
    size -= region.start + region.size - address;
  }
  return false;
}

static void perform_copy(Context *context, Work *work) {
  Copy *copy = (Copy *)work;
  for (size_t done = 0, size; done < copy->size; done += size) {
    size = copy->size - done;
    uint8_t *to = piece_at(copy->to + done, &size);
    const uint8_t *from = copy->from ? piece_at(copy->from + done, &size) : copy->bytes + (copy->element ? 0 : done);
    if (!to || !from) {
      context->fault = explain(ERROR_ILLEGAL_ADDRESS, "memory was freed before a copy that uses it had run");
      return;
    }
    if (copy->element == 1) memset(to, *from, size);
    else if (copy->element) for (size_t i = 0; i < size; i += copy->element) memcpy(to + i, from, copy->element);
    else memmove(to, from, size);
  }
}

enum { TO_DEVICE = 1, FROM_DEVICE = 2 };

/* `sides` says which addresses must be device memory. Pageable host memory is used before the call returns. */
static CUresult copy_memory(Context *context, Stream *stream, uint64_t to, uint64_t from, size_t size, int sides) {
  if (!size) return SUCCESS;
  bool to_known = is_known(to), from_known = is_known(from);
  REQUIRE(to_known ? is_allocated(to, size) : to && !(to >> 48) && !(sides & TO_DEVICE), ERROR_INVALID_VALUE);
  REQUIRE(from_known ? is_allocated(from, size) : from && !(from >> 48) && !(sides & FROM_DEVICE), ERROR_INVALID_VALUE);
  bool staged = stream && stream->flags && !from_known;
  Copy *copy = malloc(sizeof *copy + (staged ? size : 0));
  REQUIRE(copy, ERROR_OUT_OF_MEMORY);
  *copy = (Copy){{perform_copy}, to, staged ? 0 : from, size};
  if (staged) memcpy(copy->bytes, (void *)from, size);
  submit(context, stream, &copy->work);
  if (stream && !to_known) run_until(stream, stream->submitted);
  return context->fault;
}

#define COPY(sides)     \
  ENTER_STREAM(handle); \
  return copy_memory(context, stream, to, from, size, sides)
#define COPY_NOW(sides) \
  ENTER_CONTEXT();      \
  return copy_memory(context, NULL, to, from, size, sides)

EXPORT(4000, cuMemcpy, uint64_t to, uint64_t from, size_t size) { COPY_NOW(0); }
EXPORT(3020, cuMemcpyHtoD_v2, uint64_t to, uint64_t from, size_t size) { COPY_NOW(TO_DEVICE); }
EXPORT(3020, cuMemcpyDtoH_v2, uint64_t to, uint64_t from, size_t size) { COPY_NOW(FROM_DEVICE); }
EXPORT(3020, cuMemcpyDtoD_v2, uint64_t to, uint64_t from, size_t size) { COPY_NOW(TO_DEVICE | FROM_DEVICE); }
EXPORT(4000, cuMemcpyAsync, uint64_t to, uint64_t from, size_t size, Stream *handle) { COPY(0); }
EXPORT(3020, cuMemcpyHtoDAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) { COPY(TO_DEVICE); }
EXPORT(3020, cuMemcpyDtoHAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) { COPY(FROM_DEVICE); }
EXPORT(3020, cuMemcpyDtoDAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) {
  COPY(TO_DEVICE | FROM_DEVICE);
}
EXPORT(4000, cuMemcpyPeer, uint64_t to, Context *theirs, uint64_t from, Context *ours, size_t size) {
  COPY_NOW(TO_DEVICE | FROM_DEVICE);
}
EXPORT(4000, cuMemcpyPeerAsync, uint64_t to, Context *theirs, uint64_t from, Context *ours, size_t size,
       Stream *handle) {
  COPY(TO_DEVICE | FROM_DEVICE);
}

static CUresult fill_memory(Context *context, Stream *stream, uint64_t to, uint32_t value, size_t element,
                            size_t count) {
  if (!count) return SUCCESS;
  REQUIRE(to % element == 0 && count <= DEVICE_MEMORY && is_allocated(to, count * element), ERROR_INVALID_VALUE);
  Copy *copy = allocate(sizeof *copy + sizeof value);
  *copy = (Copy){{perform_copy}, to, 0, count * element, element};
  memcpy(copy->bytes, &value, sizeof value);
  submit(context, stream, &copy->work);
  return SUCCESS;
}

#define FILL(on)    \
  ENTER_STREAM(on); \
  return fill_memory(context, stream, to, value, sizeof value, count)

EXPORT(3020, cuMemsetD8_v2, uint64_t to, uint8_t value, size_t count) { FILL(NULL); }
EXPORT(3020, cuMemsetD16_v2, uint64_t to, uint16_t value, size_t count) { FILL(NULL); }
EXPORT(3020, cuMemsetD32_v2, uint64_t to, uint32_t value, size_t count) { FILL(NULL); }
EXPORT(3020, cuMemsetD8Async, uint64_t to, uint8_t value, size_t count, Stream *handle) { FILL(handle); }
EXPORT(3020, cuMemsetD16Async, uint64_t to, uint16_t value, size_t count, Stream *handle) { FILL(handle); }
EXPORT(3020, cuMemsetD32Async, uint64_t to, uint32_t value, size_t count, Stream *handle) { FILL(handle); }
