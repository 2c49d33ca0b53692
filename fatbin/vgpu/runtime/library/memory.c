/* Allocating memory, and asking about it. Unlike the driver, the runtime gives NULL for a size of 0. */
#include "runtime.h"

static Error begin_allocation(void **address) {
  ENTER();
  REQUIRE(address, ERROR_INVALID_VALUE);
  *address = NULL;
  return SUCCESS;
}

API(Error, cudaMalloc, void **address, size_t size) {
  TRY(begin_allocation(address));
  return size ? DRIVER(cuMemAlloc_v2, address, size) : SUCCESS;
}

API(Error, cudaMallocAsync, void **address, size_t size, Handle stream) {
  TRY(begin_allocation(address));
  return size ? DRIVER(cuMemAllocAsync, address, size, real_stream(stream)) : SUCCESS;
}

API(Error, cudaMallocManaged, void **address, size_t size, unsigned flags) {
  TRY(begin_allocation(address));
  return size ? DRIVER(cuMemAllocManaged, address, size, flags) : SUCCESS;
}

API(Error, cudaHostAlloc, void **address, size_t size, unsigned flags) {
  TRY(begin_allocation(address));
  return size ? DRIVER(cuMemHostAlloc, address, size, flags) : SUCCESS;
}
API(Error, cudaMallocHost, void **address, size_t size) { return cudaHostAlloc(address, size, 0); }

enum { WIDEST_ELEMENT = 16 };

API(Error, cudaMallocPitch, void **address, size_t *pitch, size_t width, size_t height) {
  REQUIRE(pitch, ERROR_INVALID_VALUE);
  *pitch = 0;
  TRY(begin_allocation(address));
  return width && height ? DRIVER(cuMemAllocPitch_v2, address, pitch, width, height, WIDEST_ELEMENT) : SUCCESS;
}

API(Error, cudaMalloc3D, PitchedPointer *pitched, Extent extent) {
  REQUIRE(pitched, ERROR_INVALID_VALUE);
  *pitched = (PitchedPointer){.width = extent.width, .height = extent.height};
  return cudaMallocPitch(&pitched->address, &pitched->pitch, extent.width, extent.height * extent.depth);
}

API(Error, cudaFreeAsync, void *address, Handle stream) {
  ENTER();
  return address ? DRIVER(cuMemFreeAsync, address, real_stream(stream)) : SUCCESS;
}

FORWARD(cudaFree, cuMemFree_v2, (void *address), (address))
FORWARD(cudaFreeHost, cuMemFreeHost, (void *address), (address))
FORWARD(cudaHostRegister, cuMemHostRegister_v2, (void *address, size_t size, unsigned flags), (address, size, flags))
FORWARD(cudaHostUnregister, cuMemHostUnregister, (void *address), (address))
FORWARD(cudaHostGetDevicePointer, cuMemHostGetDevicePointer_v2, (void **device, void *host, unsigned flags),
        (device, host, flags))
FORWARD(cudaMemGetInfo, cuMemGetInfo_v2, (size_t *available, size_t *total), (available, total))

/* ---- Placing managed memory. CUDA 13 gave the old names to the second forms. ---- */

#define RANGE const void *address, size_t size
FORWARD(cudaMemAdvise_v2, cuMemAdvise_v2, (RANGE, int advice, Location location), (address, size, advice, location))
FORWARD(cudaMemPrefetchAsync_v2, cuMemPrefetchAsync_v2, (RANGE, Location location, unsigned flags, Handle stream),
        (address, size, location, flags, real_stream(stream)))
#if CUDA_MAJOR < 13
FORWARD(cudaMemAdvise, cuMemAdvise, (RANGE, int advice, int device), (address, size, advice, device))
FORWARD(cudaMemPrefetchAsync, cuMemPrefetchAsync, (RANGE, int device, Handle stream),
        (address, size, device, real_stream(stream)))
#else
API(Error, cudaMemAdvise, RANGE, int advice, Location location) {
  return cudaMemAdvise_v2(address, size, advice, location);
}
API(Error, cudaMemPrefetchAsync, RANGE, Location location, unsigned flags, Handle stream) {
  return cudaMemPrefetchAsync_v2(address, size, location, flags, stream);
}
#endif
FORWARD(cudaStreamAttachMemAsync, cuStreamAttachMemAsync, (Handle stream, RANGE, unsigned flags),
        (real_stream(stream), address, size, flags))

/* This is how cudaPointerAttributes starts. MEMORY_HOST and MEMORY_DEVICE have the driver's numbers. */
typedef struct {
  enum { MEMORY_UNREGISTERED, MEMORY_HOST, MEMORY_DEVICE, MEMORY_MANAGED } type;
  int device;
  const void *on_device, *on_host;
} PointerAttributes;

API(Error, cudaPointerGetAttributes, PointerAttributes *found, const void *address) {
  ENTER();
  REQUIRE(found, ERROR_INVALID_VALUE);
  unsigned is_managed;
  int asked[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                 CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_HOST_POINTER,
                 CU_POINTER_ATTRIBUTE_IS_MANAGED};
  void *answers[] = {&found->type, &found->device, &found->on_device, &found->on_host, &is_managed};
  TRY(DRIVER(cuPointerGetAttributes, COUNT_OF(asked), asked, answers, address));
  if (is_managed) found->type = MEMORY_MANAGED;
  if (found->type == MEMORY_UNREGISTERED) found->on_host = address;
  return SUCCESS;
}

/* This has the layout of cudaChannelFormatDesc. Textures are not supported, but this call has no way to say so. */
typedef struct {
  int x, y, z, w, kind;
} ChannelFormat;

API(ChannelFormat, cudaCreateChannelDesc, int x, int y, int z, int w, int kind) {
  return (ChannelFormat){x, y, z, w, kind};
}
