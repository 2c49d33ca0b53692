/* Allocating device, managed and pinned memory, and asking about a pointer. */
#include "vgpu.h"

static CUresult allocate_in(Context *context, size_t size, Placement placement, void *address) {
  REQUIRE(address, ERROR_INVALID_VALUE);
  Region region;
  TRY(new_region(context, size, placement, &region));
  memcpy(address, &region.start, sizeof region.start);
  return SUCCESS;
}

/* Frees memory that has one of two placements. As on hardware, this waits for the work that may still use it. */
static CUresult free_as(uint64_t address, Placement one, Placement other) {
  Region region;
  REQUIRE(find_region(address, &region) && region.start == address, ERROR_INVALID_VALUE);
  REQUIRE(region.placement == one || region.placement == other, ERROR_INVALID_VALUE);
  TRY(check_unsafe_call());
  CUresult sticky_error = finish_context(region.context);
  remove_region(address, &region);
  release_region(region);
  return sticky_error;
}

EXPORT(3020, cuMemAlloc_v2, CUdeviceptr *address, size_t size) {
  ENTER_CONTEXT();
  TRY(check_unsafe_call());
  return allocate_in(context, size, ON_DEVICE, address);
}

EXPORT(3020, cuMemAllocPitch_v2, CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
  REQUIRE(pitch, ERROR_INVALID_VALUE);
  *pitch = align_up(width, TEXTURE_ALIGNMENT);
  return cuMemAlloc_v2(address, *pitch * height);
}

EXPORT(6000, cuMemAllocManaged, CUdeviceptr *address, size_t size, unsigned flags) {
  ENTER_CONTEXT();
  TRY(check_unsafe_call());
  return allocate_in(context, size, MANAGED, address);
}

EXPORT(3020, cuMemFree_v2, CUdeviceptr address) {
  ENTER();
  return address ? free_as(address, ON_DEVICE, MANAGED) : SUCCESS;
}

static CUresult refuse_memory_node(Stream *stream) {
  return invalidate(stream->capture, ERROR_NOT_SUPPORTED, "allocating and freeing inside a graph are not supported");
}

EXPORT(11020, cuMemAllocAsync, CUdeviceptr *address, size_t size, Stream *handle) {
  ENTER_STREAM(handle);
  if (is_capturing(stream)) return refuse_memory_node(stream);
  return allocate_in(context, size, ON_DEVICE, address);
}

typedef struct {
  Work work;
  CUdeviceptr address;
} AsyncFree;

static void perform_free(Context *context, Work *work) {
  Region region;
  if (remove_region(((AsyncFree *)work)->address, &region)) release_region(region);
}

EXPORT(11020, cuMemFreeAsync, CUdeviceptr address, Stream *handle) {
  ENTER_STREAM(handle);
  Region region;
  REQUIRE(find_region(address, &region) && region.start == address && region.placement == ON_DEVICE,
          ERROR_INVALID_VALUE);
  if (is_capturing(stream)) return refuse_memory_node(stream);
  AsyncFree pending = {{perform_free, NOT_A_NODE, sizeof pending}, address};
  return submit(context, stream, copy_work(&pending.work));
}

/* Managed memory never moves, so the calls that place it only check that the range is managed. */
static CUresult check_managed(CUdeviceptr address, size_t size) {
  Region region;
  REQUIRE(find_region(address, &region) && region.placement == MANAGED, ERROR_INVALID_VALUE);
  return size <= region.start + region.size - address ? SUCCESS : ERROR_INVALID_VALUE;
}

EXPORT(8000, cuMemAdvise, CUdeviceptr address, size_t size, int advice, int ordinal) {
  ENTER_CONTEXT();
  return check_managed(address, size);
}

EXPORT(12020, cuMemAdvise_v2, CUdeviceptr address, size_t size, int advice, Location location) {
  return cuMemAdvise(address, size, advice, location.id);
}

EXPORT(8000, cuMemPrefetchAsync, CUdeviceptr address, size_t size, int ordinal, Stream *handle) {
  ENTER_STREAM(handle);
  REQUIRE(context->device->sm >= SM_WITH_PAGE_FAULTS, ERROR_INVALID_DEVICE);
  return check_managed(address, size);
}

EXPORT(12020, cuMemPrefetchAsync_v2, CUdeviceptr address, size_t size, Location location, unsigned flags,
       Stream *handle) {
  return cuMemPrefetchAsync(address, size, location.id, handle);
}

EXPORT(6000, cuStreamAttachMemAsync, Stream *handle, CUdeviceptr address, size_t size, unsigned flags) {
  ENTER_STREAM(handle);
  return check_managed(address, size);
}

EXPORT(2020, cuMemHostAlloc, void **pointer, size_t size, unsigned flags) {
  ENTER_CONTEXT();
  TRY(check_unsafe_call());
  return allocate_in(context, size, PINNED, pointer);
}

EXPORT(3020, cuMemAllocHost_v2, void **pointer, size_t size) { return cuMemHostAlloc(pointer, size, 0); }

EXPORT(2000, cuMemFreeHost, void *pointer) {
  ENTER();
  return pointer ? free_as((uint64_t)pointer, PINNED, PINNED) : SUCCESS;
}

EXPORT(6050, cuMemHostRegister_v2, void *pointer, size_t size, unsigned flags) {
  ENTER_CONTEXT();
  Region last;
  REQUIRE(pointer && size, ERROR_INVALID_VALUE);
  find_region((uint64_t)pointer + size - 1, &last);
  REQUIRE(last.start + last.size <= (uint64_t)pointer, ERROR_HOST_MEMORY_ALREADY_REGISTERED);
  add_region((Region){(uint64_t)pointer, size, pointer, REGISTERED, context->device, context});
  return SUCCESS;
}

EXPORT(4000, cuMemHostUnregister, void *pointer) {
  ENTER();
  CUresult result = free_as((uint64_t)pointer, REGISTERED, REGISTERED);
  return result == ERROR_INVALID_VALUE ? ERROR_HOST_MEMORY_NOT_REGISTERED : result;
}

EXPORT(3020, cuMemHostGetDevicePointer_v2, CUdeviceptr *address, void *pointer, unsigned flags) {
  ENTER_CONTEXT();
  Region region;
  REQUIRE(address && find_region((uint64_t)pointer, &region) && is_host_memory(region.placement), ERROR_INVALID_VALUE);
  *address = (uint64_t)pointer;
  return SUCCESS;
}

EXPORT(3020, cuMemGetInfo_v2, size_t *available, size_t *total) {
  ENTER_CONTEXT();
  if (available) *available = DEVICE_MEMORY - context->device->used;
  if (total) *total = DEVICE_MEMORY;
  return SUCCESS;
}

EXPORT(3020, cuMemGetAddressRange_v2, CUdeviceptr *start, size_t *size, CUdeviceptr address) {
  ENTER_CONTEXT();
  Region region;
  REQUIRE(find_region(address, &region), ERROR_NOT_FOUND);
  if (start) *start = region.start;
  if (size) *size = region.size;
  return SUCCESS;
}

enum { CU_DEVICE_INVALID = -2 };

static unsigned memory_type(Region region) {
  if (!region.size) return 0;
  return is_host_memory(region.placement) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
}

/* An unknown address has a region of all zeros. */
static CUresult pointer_attribute(void *value, int attribute, CUdeviceptr address, Region region) {
#define ANSWER(type, answer)       \
  *(type *)value = (type)(answer); \
  return SUCCESS
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: ANSWER(Context *, region.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: ANSWER(unsigned, memory_type(region));
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: ANSWER(CUdeviceptr, region.size ? address : 0);
    case CU_POINTER_ATTRIBUTE_HOST_POINTER: ANSWER(uint64_t, is_host_accessible(region.placement) ? address : 0);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: ANSWER(uint64_t, region.id);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED: ANSWER(unsigned, region.placement == MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      ANSWER(int, region.size ? region.device - driver.devices : CU_DEVICE_INVALID);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: ANSWER(uint64_t, region.start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: ANSWER(size_t, region.size);
    default: return ERROR_NOT_SUPPORTED;
  }
}

EXPORT(4000, cuPointerGetAttribute, void *value, int attribute, CUdeviceptr address) {
  ENTER();
  Region region;
  REQUIRE(value && find_region(address, &region), ERROR_INVALID_VALUE);
  return pointer_attribute(value, attribute, address, region);
}

EXPORT(7000, cuPointerGetAttributes, unsigned count, const int *attributes, void **values, CUdeviceptr address) {
  ENTER();
  Region region;
  if (!find_region(address, &region)) region = (Region){0};
  for (unsigned i = 0; i < count; i++) TRY(pointer_attribute(values[i], attributes[i], address, region));
  return SUCCESS;
}
