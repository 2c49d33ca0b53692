/* Copies and fills. The virtual driver does the work of a default stream at once, so each synchronous call is its
   asynchronous form on the null stream, unless that stream is being captured. */
#include "runtime.h"

/* The values of cudaMemcpyKind. */
typedef enum { HOST_TO_HOST, HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED } Direction;

static bool reads_device(Direction direction) { return direction == DEVICE_TO_HOST || direction == DEVICE_TO_DEVICE; }
static bool writes_device(Direction direction) { return direction == HOST_TO_DEVICE || direction == DEVICE_TO_DEVICE; }

/* A synchronous copy waits for the null stream. During that stream's capture, the wait fails and spoils the capture. */
static Error begin_synchronous_copy(void) {
  int is_capturing;
  ENTER();
  if (!null_is_per_thread) return SUCCESS; /* The legacy stream is never captured. */
  TRY(DRIVER(cuStreamIsCapturing, STREAM_PER_THREAD, &is_capturing));
  return is_capturing ? DRIVER(cuStreamSynchronize, STREAM_PER_THREAD) : SUCCESS;
}

API(Error, cudaMemcpyAsync, void *to, const void *from, size_t size, Direction direction, Handle stream) {
  ENTER();
  if (!writes_device(direction)) TRY(check_no_kernel_was_refused());
  stream = real_stream(stream);
  switch (direction) {
    case HOST_TO_DEVICE: return DRIVER(cuMemcpyHtoDAsync_v2, to, from, size, stream);
    case DEVICE_TO_HOST: return DRIVER(cuMemcpyDtoHAsync_v2, to, from, size, stream);
    case DEVICE_TO_DEVICE: return DRIVER(cuMemcpyDtoDAsync_v2, to, from, size, stream);
    case HOST_TO_HOST:
    case INFERRED: return DRIVER(cuMemcpyAsync, to, from, size, stream);
    default: return fail(ERROR_INVALID_MEMCPY_DIRECTION);
  }
}

API(Error, cudaMemcpy, void *to, const void *from, size_t size, Direction direction) {
  TRY(begin_synchronous_copy());
  return cudaMemcpyAsync(to, from, size, direction, NULL);
}

API(Error, cudaMemcpyPeerAsync, void *to, int to_device, const void *from, int from_device, size_t size,
    Handle stream) {
  return cudaMemcpyAsync(to, from, size, DEVICE_TO_DEVICE, stream);
}

API(Error, cudaMemcpyPeer, void *to, int to_device, const void *from, int from_device, size_t size) {
  return cudaMemcpy(to, from, size, DEVICE_TO_DEVICE);
}

/* ---- Variables. ---- */

static Error find_part_of_variable(const void *variable, size_t size, size_t offset, void **address) {
  size_t whole;
  TRY(find_variable(variable, address, &whole));
  REQUIRE(offset <= whole && size <= whole - offset, ERROR_INVALID_VALUE);
  *address = (char *)*address + offset;
  return SUCCESS;
}

API(Error, cudaMemcpyToSymbolAsync, const void *variable, const void *from, size_t size, size_t offset,
    Direction direction, Handle stream) {
  void *to;
  TRY(find_part_of_variable(variable, size, offset, &to));
  REQUIRE(writes_device(direction) || direction == INFERRED, ERROR_INVALID_MEMCPY_DIRECTION);
  return cudaMemcpyAsync(to, from, size, direction, stream);
}

API(Error, cudaMemcpyFromSymbolAsync, void *to, const void *variable, size_t size, size_t offset, Direction direction,
    Handle stream) {
  void *from;
  TRY(find_part_of_variable(variable, size, offset, &from));
  REQUIRE(reads_device(direction) || direction == INFERRED, ERROR_INVALID_MEMCPY_DIRECTION);
  return cudaMemcpyAsync(to, from, size, direction, stream);
}

API(Error, cudaMemcpyToSymbol, const void *variable, const void *from, size_t size, size_t offset,
    Direction direction) {
  TRY(begin_synchronous_copy());
  return cudaMemcpyToSymbolAsync(variable, from, size, offset, direction, NULL);
}

API(Error, cudaMemcpyFromSymbol, void *to, const void *variable, size_t size, size_t offset, Direction direction) {
  TRY(begin_synchronous_copy());
  return cudaMemcpyFromSymbolAsync(to, variable, size, offset, direction, NULL);
}

/* ---- Rows and slices. These have the layout of cudaMemcpy3DParms. ---- */

typedef struct {
  void *array;
  size_t x, y, z;
  PitchedPointer memory;
} Corner;

typedef struct {
  Corner from, to;
  Extent extent;
  Direction direction;
} Box;

static Place3D place_of(Corner corner, bool must_be_device) {
  int memory_type = must_be_device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_UNIFIED;
  return (Place3D){corner.x, corner.y, corner.z,
                   .memory_type = corner.array ? CU_MEMORYTYPE_ARRAY : memory_type,
                   .device = (uint64_t)corner.memory.address,
                   .pitch = corner.memory.pitch,
                   .height = corner.memory.height};
}

API(Error, cudaMemcpy3DAsync, const Box *box, Handle stream) {
  ENTER();
  REQUIRE(box, ERROR_INVALID_VALUE);
  REQUIRE((unsigned)box->direction <= INFERRED, ERROR_INVALID_MEMCPY_DIRECTION);
  if (!writes_device(box->direction)) TRY(check_no_kernel_was_refused());
  Extent extent = box->extent;
  bool rows_fit = extent.width <= box->from.memory.pitch && extent.width <= box->to.memory.pitch;
  REQUIRE(rows_fit || extent.height <= 1, ERROR_INVALID_PITCH_VALUE);
  Copy3D copy = {place_of(box->from, reads_device(box->direction)), place_of(box->to, writes_device(box->direction)),
                 extent.width, extent.height, extent.depth};
  return DRIVER(cuMemcpy3DAsync_v2, &copy, real_stream(stream));
}

API(Error, cudaMemcpy3D, const Box *box) {
  TRY(begin_synchronous_copy());
  return cudaMemcpy3DAsync(box, NULL);
}

API(Error, cudaMemcpy2DAsync, void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
    size_t height, Direction direction, Handle stream) {
  Box box = {{.memory = {(void *)from, from_pitch}}, {.memory = {to, to_pitch}}, {width, height, 1}, direction};
  return cudaMemcpy3DAsync(&box, stream);
}

API(Error, cudaMemcpy2D, void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t height,
    Direction direction) {
  TRY(begin_synchronous_copy());
  return cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, direction, NULL);
}

/* ---- Fills. ---- */

API(Error, cudaMemsetAsync, void *to, int value, size_t size, Handle stream) {
  ENTER();
  return DRIVER(cuMemsetD8Async, to, value, size, real_stream(stream));
}

API(Error, cudaMemset2DAsync, void *to, size_t pitch, int value, size_t width, size_t height, Handle stream) {
  ENTER();
  return DRIVER(cuMemsetD2D8Async, to, pitch, value, width, height, real_stream(stream));
}

API(Error, cudaMemset3DAsync, PitchedPointer to, int value, Extent extent, Handle stream) {
  for (size_t slice = 0; slice < extent.depth; slice++) {
    char *start = (char *)to.address + slice * to.height * to.pitch;
    TRY(cudaMemset2DAsync(start, to.pitch, value, extent.width, extent.height, stream));
  }
  return SUCCESS;
}

API(Error, cudaMemset, void *to, int value, size_t size) { return cudaMemsetAsync(to, value, size, NULL); }
API(Error, cudaMemset2D, void *to, size_t pitch, int value, size_t width, size_t height) {
  return cudaMemset2DAsync(to, pitch, value, width, height, NULL);
}
API(Error, cudaMemset3D, PitchedPointer to, int value, Extent extent) {
  return cudaMemset3DAsync(to, value, extent, NULL);
}
