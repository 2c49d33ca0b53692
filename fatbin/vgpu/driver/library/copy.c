/* The cuMemcpy and cuMemset calls. Each checks its addresses at once, and submits a Copy or a Fill to the stream. */
#include "vgpu.h"

/* One end of a copy. Its rows are `pitch` bytes apart, and its slices `slice_pitch`. */
typedef struct {
  uint64_t address;
  size_t pitch, slice_pitch;
  bool must_be_device;
} Side;

typedef struct {
  Work work;
  Side to, from;
  Extent extent;
  bool is_staged; /* `staged` holds the source, and `from` addresses that. */
  uint8_t staged[];
} Copy;

typedef struct {
  Work work;
  Side to;
  Extent extent;
  uint32_t value;
  size_t element_size;
} Fill;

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

static uint64_t row_address(Side side, size_t row, size_t slice) {
  return side.address + row * side.pitch + slice * side.slice_pitch;
}

static void fail_on_freed_memory(Context *context) {
  context->sticky_error = explain(ERROR_ILLEGAL_ADDRESS, "memory was freed before a copy that uses it had run");
}

/* Returns false if some of the memory is gone. */
static bool copy_row(const Copy *copy, uint64_t to_address, uint64_t from_address) {
  for (size_t done = 0, size; done < copy->extent.width; done += size) {
    size = copy->extent.width - done;
    uint8_t *to = piece_at(to_address + done, &size);
    const uint8_t *from = copy->is_staged ? copy->staged + from_address + done : piece_at(from_address + done, &size);
    if (!to || !from) return false;
    memmove(to, from, size);
  }
  return true;
}

static void perform_copy(Context *context, Work *work) {
  const Copy *copy = (Copy *)work;
  for (size_t slice = 0; slice < copy->extent.depth; slice++)
    for (size_t row = 0; row < copy->extent.height; row++)
      if (!copy_row(copy, row_address(copy->to, row, slice), row_address(copy->from, row, slice))) {
        fail_on_freed_memory(context);
        return;
      }
}

static void perform_fill(Context *context, Work *work) {
  const Fill *fill = (Fill *)work;
  for (size_t row = 0; row < fill->extent.height; row++)
    for (size_t done = 0, size; done < fill->extent.width; done += size) {
      size = fill->extent.width - done;
      uint8_t *to = piece_at(row_address(fill->to, row, 0) + done, &size);
      if (!to) {
        fail_on_freed_memory(context);
        return;
      }
      if (fill->element_size == 1) {
        memset(to, fill->value, size);
      } else {
        for (size_t i = 0; i < size; i += fill->element_size) memcpy(to + i, &fill->value, fill->element_size);
      }
    }
}

static bool is_empty(Extent extent) { return !extent.width || !extent.height || !extent.depth; }

/* The bytes from the side's first to its last. */
static size_t span_of(Side side, Extent extent) {
  return row_address(side, extent.height - 1, extent.depth - 1) + extent.width - side.address;
}

static bool is_valid_side(Side side, Extent extent) {
  if (extent.height > DEVICE_MEMORY || extent.depth > DEVICE_MEMORY) return false;
  if (extent.height > 1 && side.pitch < extent.width) return false;
  if (!is_pageable(side.address)) return is_allocated(side.address, span_of(side, extent));
  return side.address && !is_beyond_host(side.address) && !side.must_be_device;
}

/* Pageable host memory is used before the call returns, unless the copy is captured. */
static CUresult copy_memory(Context *context, Stream *stream, Side to, Side from, Extent extent) {
  if (is_empty(extent)) return SUCCESS;
  REQUIRE(is_valid_side(to, extent) && is_valid_side(from, extent), ERROR_INVALID_VALUE);
  bool is_deferred = is_non_blocking(stream) && !is_capturing(stream);
  size_t staged = is_deferred && is_pageable(from.address) ? span_of(from, extent) : 0;
  Copy *copy = malloc(sizeof *copy + staged);
  REQUIRE(copy, ERROR_OUT_OF_MEMORY);
  *copy = (Copy){{perform_copy, MEMCPY_NODE, sizeof *copy + staged}, to, from, extent, .is_staged = staged != 0};
  if (staged) {
    memcpy(copy->staged, (void *)from.address, staged);
    copy->from.address = 0;
  }
  TRY(submit(context, stream, &copy->work));
  if (is_deferred && is_pageable(to.address)) run_until(stream, stream->submitted);
  return context->sticky_error;
}

static Side anywhere(uint64_t address) { return (Side){address}; }
static Side on_device(uint64_t address) { return (Side){address, .must_be_device = true}; }
static Extent one_row(size_t size) { return (Extent){size, 1, 1}; }

/* As ENTER_STREAM for the null stream, for which a synchronous copy waits. So that stream must not be captured. */
#define ENTER_SYNCHRONOUS() \
  ENTER_STREAM(NULL);       \
  if (is_capturing(stream)) return check_stream_wait(context, stream)

EXPORT(4000, cuMemcpy, uint64_t to, uint64_t from, size_t size) {
  ENTER_SYNCHRONOUS();
  return copy_memory(context, stream, anywhere(to), anywhere(from), one_row(size));
}

EXPORT(4000, cuMemcpyAsync, uint64_t to, uint64_t from, size_t size, Stream *handle) {
  ENTER_STREAM(handle);
  return copy_memory(context, stream, anywhere(to), anywhere(from), one_row(size));
}

EXPORT(3020, cuMemcpyHtoD_v2, uint64_t to, uint64_t from, size_t size) {
  ENTER_SYNCHRONOUS();
  return copy_memory(context, stream, on_device(to), anywhere(from), one_row(size));
}

EXPORT(3020, cuMemcpyHtoDAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) {
  ENTER_STREAM(handle);
  return copy_memory(context, stream, on_device(to), anywhere(from), one_row(size));
}

EXPORT(3020, cuMemcpyDtoH_v2, uint64_t to, uint64_t from, size_t size) {
  ENTER_SYNCHRONOUS();
  return copy_memory(context, stream, anywhere(to), on_device(from), one_row(size));
}

EXPORT(3020, cuMemcpyDtoHAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) {
  ENTER_STREAM(handle);
  return copy_memory(context, stream, anywhere(to), on_device(from), one_row(size));
}

EXPORT(3020, cuMemcpyDtoD_v2, uint64_t to, uint64_t from, size_t size) {
  ENTER_SYNCHRONOUS();
  return copy_memory(context, stream, on_device(to), on_device(from), one_row(size));
}

EXPORT(3020, cuMemcpyDtoDAsync_v2, uint64_t to, uint64_t from, size_t size, Stream *handle) {
  ENTER_STREAM(handle);
  return copy_memory(context, stream, on_device(to), on_device(from), one_row(size));
}

EXPORT(4000, cuMemcpyPeer, uint64_t to, Context *to_context, uint64_t from, Context *from_context, size_t size) {
  ENTER_SYNCHRONOUS();
  return copy_memory(context, stream, on_device(to), on_device(from), one_row(size));
}

EXPORT(4000, cuMemcpyPeerAsync, uint64_t to, Context *to_context, uint64_t from, Context *from_context, size_t size,
       Stream *handle) {
  ENTER_STREAM(handle);
  return copy_memory(context, stream, on_device(to), on_device(from), one_row(size));
}

/* A row has to lie within the pitch, and the rows of a slice within its height. Otherwise they would overlap. */
static CUresult read_side(Place3D place, Extent extent, Side *side) {
  if (place.memory_type == CU_MEMORYTYPE_ARRAY) return explain(ERROR_NOT_SUPPORTED, "CUDA arrays are not supported");
  bool uses_height = extent.depth > 1 || place.z > 0;
  bool uses_pitch = uses_height || extent.height > 1 || place.y > 0;
  REQUIRE(!uses_pitch || place.x + extent.width <= place.pitch, ERROR_INVALID_VALUE);
  REQUIRE(!uses_height || place.y + extent.height <= place.height, ERROR_INVALID_VALUE);
  uint64_t base = place.memory_type == CU_MEMORYTYPE_HOST ? (uint64_t)place.host : place.device;
  *side = (Side){base + place.x, place.pitch, place.pitch * place.height, place.memory_type == CU_MEMORYTYPE_DEVICE};
  side->address = row_address(*side, place.y, place.z);
  return SUCCESS;
}

static CUresult copy_box(Context *context, Stream *stream, const Copy3D *box) {
  Side to, from;
  REQUIRE(box, ERROR_INVALID_VALUE);
  Extent extent = {box->width, box->height, box->depth};
  if (is_empty(extent)) return SUCCESS;
  TRY(read_side(box->to, extent, &to));
  TRY(read_side(box->from, extent, &from));
  return copy_memory(context, stream, to, from, extent);
}

EXPORT(3020, cuMemcpy3D_v2, const Copy3D *box) {
  ENTER_SYNCHRONOUS();
  return copy_box(context, stream, box);
}

EXPORT(3020, cuMemcpy3DAsync_v2, const Copy3D *box, Stream *handle) {
  ENTER_STREAM(handle);
  return copy_box(context, stream, box);
}

/* These have the layout of CUDA_MEMCPY2D. */
typedef struct {
  size_t x, y;
  int memory_type;
  const void *host;
  uint64_t device;
  void *array;
  size_t pitch;
} Place2D;

typedef struct {
  Place2D from, to;
  size_t width, height;
} Copy2D;

static Place3D in_first_slice(Place2D place) {
  return (Place3D){place.x, place.y, 0, 0, place.memory_type, place.host, place.device, .pitch = place.pitch};
}

static CUresult copy_rows(Context *context, Stream *stream, const Copy2D *copy) {
  REQUIRE(copy, ERROR_INVALID_VALUE);
  Copy3D box = {in_first_slice(copy->from), in_first_slice(copy->to), copy->width, copy->height, 1};
  return copy_box(context, stream, &box);
}

EXPORT(3020, cuMemcpy2D_v2, const Copy2D *copy) {
  ENTER_SYNCHRONOUS();
  return copy_rows(context, stream, copy);
}
ALIAS(3020, cuMemcpy2DUnaligned_v2, cuMemcpy2D_v2)

EXPORT(3020, cuMemcpy2DAsync_v2, const Copy2D *copy, Stream *handle) {
  ENTER_STREAM(handle);
  return copy_rows(context, stream, copy);
}

/* `width` counts elements. */
static CUresult fill_memory(Context *context, Stream *stream, Side to, uint32_t value, size_t element, size_t width,
                            size_t height) {
  Extent extent = {width * element, height, 1};
  if (!width || !height) return SUCCESS;
  REQUIRE(to.address % element == 0 && width <= DEVICE_MEMORY && is_valid_side(to, extent), ERROR_INVALID_VALUE);
  Fill fill = {{perform_fill, MEMSET_NODE, sizeof fill}, to, extent, value, element};
  return submit(context, stream, copy_work(&fill.work));
}

/* This is the body of the calls below, whose `to`, `value` and `width` it uses by name. */
#define FILL(handle, pitch, height) \
  ENTER_STREAM(handle);             \
  return fill_memory(context, stream, (Side){to, pitch, .must_be_device = true}, value, sizeof value, width, height)

EXPORT(3020, cuMemsetD8_v2, uint64_t to, uint8_t value, size_t width) { FILL(NULL, 0, 1); }
EXPORT(3020, cuMemsetD16_v2, uint64_t to, uint16_t value, size_t width) { FILL(NULL, 0, 1); }
EXPORT(3020, cuMemsetD32_v2, uint64_t to, uint32_t value, size_t width) { FILL(NULL, 0, 1); }
EXPORT(3020, cuMemsetD8Async, uint64_t to, uint8_t value, size_t width, Stream *handle) { FILL(handle, 0, 1); }
EXPORT(3020, cuMemsetD16Async, uint64_t to, uint16_t value, size_t width, Stream *handle) { FILL(handle, 0, 1); }
EXPORT(3020, cuMemsetD32Async, uint64_t to, uint32_t value, size_t width, Stream *handle) { FILL(handle, 0, 1); }

#define ROWS(type) uint64_t to, size_t pitch, type value, size_t width, size_t height
EXPORT(3020, cuMemsetD2D8_v2, ROWS(uint8_t)) { FILL(NULL, pitch, height); }
EXPORT(3020, cuMemsetD2D16_v2, ROWS(uint16_t)) { FILL(NULL, pitch, height); }
EXPORT(3020, cuMemsetD2D32_v2, ROWS(uint32_t)) { FILL(NULL, pitch, height); }
EXPORT(3020, cuMemsetD2D8Async, ROWS(uint8_t), Stream *handle) { FILL(handle, pitch, height); }
EXPORT(3020, cuMemsetD2D16Async, ROWS(uint16_t), Stream *handle) { FILL(handle, pitch, height); }
EXPORT(3020, cuMemsetD2D32Async, ROWS(uint32_t), Stream *handle) { FILL(handle, pitch, height); }
