/* cuInit, which reads the machine's devices from the environment, and the calls that describe a device. */
#include "vgpu.h"

static bool is_set(const char *variable) { return getenv(variable) && atoi(getenv(variable)); }

/* ../../launcher.py lists the devices with semicolons between them. Returns how many were read. */
static int read_devices(Device *all) {
  int count = 0;
  const char *rest = getenv("FATBIN_VGPU_DEVICES");
  while (rest && *rest && count < MAX_DEVICES) {
    if (*rest == ';') rest++;
    Device *device = &all[count];
    device->position = count;
    int fields = sscanf(rest, "%d %d %d %d %127[^;]", &device->sm, &device->shared_opt_in_kib,
                        &device->shared_per_sm_kib, &device->threads_per_sm, device->name);
    if (fields == 5) count++;
    rest = strchr(rest, ';');
  }
  return count;
}

/* As on a real machine, CUDA_VISIBLE_DEVICES ends at its first entry that names no device. */
static void choose_visible(const Device *all, int count) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  driver.device_count = 0;
  if (!list) {
    for (int i = 0; i < count; i++) driver.devices[driver.device_count++] = all[i];
    return;
  }
  bool taken[MAX_DEVICES] = {false};
  while (*list) {
    char *end;
    long position = strtol(list, &end, 10);
    if (end == list || position < 0 || position >= count || taken[position]) return;
    taken[position] = true;
    driver.devices[driver.device_count++] = all[position];
    list = end + strspn(end, ", ");
  }
}

EXPORT(2000, cuInit, unsigned flags) {
  ENTER_ANY_TIME();
  REQUIRE(!flags, ERROR_INVALID_VALUE);
  REQUIRE(!driver.forked, ERROR_NOT_INITIALIZED);
  if (driver.initialized) return SUCCESS;
  Device all[MAX_DEVICES] = {0};
  int count = read_devices(all);
  choose_visible(all, count);
  REQUIRE(driver.device_count, ERROR_NO_DEVICE);
  driver.force_jit = is_set("CUDA_FORCE_PTX_JIT");
  driver.disable_jit = is_set("CUDA_DISABLE_PTX_JIT");
  driver.initialized = true;
  return SUCCESS;
}

static CUresult find_device(int ordinal, Device **device) {
  REQUIRE(ordinal >= 0 && ordinal < driver.device_count, ERROR_INVALID_DEVICE);
  *device = &driver.devices[ordinal];
  return SUCCESS;
}

EXPORT(2000, cuDeviceGetCount, int *count) {
  ENTER_DEVICE(0, count);
  *count = driver.device_count;
  return SUCCESS;
}

EXPORT(2000, cuDeviceGet, int *handle, int ordinal) {
  ENTER_DEVICE(ordinal, handle);
  *handle = ordinal;
  return SUCCESS;
}

EXPORT(2000, cuDeviceGetName, char *name, int size, int ordinal) {
  ENTER_DEVICE(ordinal, name && size > 0);
  strncpy(name, device->name, size);
  name[size - 1] = 0;
  return SUCCESS;
}

EXPORT(9020, cuDeviceGetUuid, char *uuid, int ordinal) {
  ENTER_DEVICE(ordinal, uuid);
  memcpy(uuid, "fatbin vgpu\0\0\0\0", 16);
  uuid[14] = device->sm;
  uuid[15] = device->position;
  return SUCCESS;
}
ALIAS(11040, cuDeviceGetUuid_v2, cuDeviceGetUuid)

EXPORT(4010, cuDeviceGetPCIBusId, char *id, int size, int ordinal) {
  ENTER_DEVICE(ordinal, id && size > 0);
  snprintf(id, size, "0000:%02X:00.0", device->position + 1);
  return SUCCESS;
}

EXPORT(4010, cuDeviceGetByPCIBusId, int *handle, const char *id) {
  ENTER();
  unsigned bus;
  REQUIRE(handle && id, ERROR_INVALID_VALUE);
  REQUIRE(sscanf(id, "%*x:%x:", &bus) == 1, ERROR_INVALID_VALUE);
  for (*handle = 0; *handle < driver.device_count; ++*handle)
    if (driver.devices[*handle].position + 1 == bus) return SUCCESS;
  return ERROR_INVALID_DEVICE;
}

EXPORT(3020, cuDeviceTotalMem_v2, size_t *size, int ordinal) {
  ENTER_DEVICE(ordinal, size);
  *size = DEVICE_MEMORY;
  return SUCCESS;
}

EXPORT(2000, cuDeviceComputeCapability, int *major, int *minor, int ordinal) {
  ENTER_DEVICE(ordinal, major && minor);
  *major = device->sm / 10;
  *minor = device->sm % 10;
  return SUCCESS;
}

EXPORT(4000, cuDeviceCanAccessPeer, int *can, int ordinal, int peer) {
  ENTER_DEVICE(ordinal, can);
  *can = 0;
  return find_device(peer, &device);
}
FAILING(4000, cuCtxEnablePeerAccess, ERROR_PEER_ACCESS_UNSUPPORTED)

/* A feature that is not listed is one that this device lacks. */
static int device_attribute(const Device *device, int attribute) {
  switch (attribute) {
    case ATTRIBUTE_MAX_THREADS_PER_BLOCK: return MAX_THREADS_PER_BLOCK;
    case ATTRIBUTE_MAX_BLOCK_DIM_X: return MAX_BLOCK_DIM_XY;
    case ATTRIBUTE_MAX_BLOCK_DIM_Y: return MAX_BLOCK_DIM_XY;
    case ATTRIBUTE_MAX_BLOCK_DIM_Z: return MAX_BLOCK_DIM_Z;
    case ATTRIBUTE_MAX_GRID_DIM_X: return MAX_GRID_DIM_X;
    case ATTRIBUTE_MAX_GRID_DIM_Y: return MAX_GRID_DIM_YZ;
    case ATTRIBUTE_MAX_GRID_DIM_Z: return MAX_GRID_DIM_YZ;
    case ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK: return MAX_SHARED_PER_BLOCK;
    case ATTRIBUTE_TOTAL_CONSTANT_MEMORY: return 64 * 1024;
    case ATTRIBUTE_WARP_SIZE: return WARP_SIZE;
    case ATTRIBUTE_MAX_PITCH: return INT32_MAX;
    case ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: return MAX_REGISTERS;
    case ATTRIBUTE_CLOCK_RATE: return 1000000; /* kHz */
    case ATTRIBUTE_TEXTURE_ALIGNMENT: return TEXTURE_ALIGNMENT;
    case ATTRIBUTE_MULTIPROCESSOR_COUNT: return MULTIPROCESSOR_COUNT;
    case ATTRIBUTE_CAN_MAP_HOST_MEMORY: return true;
    case ATTRIBUTE_PCI_BUS_ID: return device->position + 1;
    case ATTRIBUTE_MEMORY_CLOCK_RATE: return 1000000; /* kHz */
    case ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 256;
    case ATTRIBUTE_L2_CACHE_SIZE: return 4 << 20;
    case ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return device->threads_per_sm;
    case ATTRIBUTE_ASYNC_ENGINE_COUNT: return 1;
    case ATTRIBUTE_UNIFIED_ADDRESSING: return true;
    case ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return device->sm / 10;
    case ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return device->sm % 10;
    case ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return device->shared_per_sm_kib * 1024;
    case ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return MAX_REGISTERS;
    case ATTRIBUTE_MANAGED_MEMORY: return true;
    case ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return device->shared_opt_in_kib * 1024;
    case ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return true;
    case ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR: return MAX_BLOCKS_PER_MULTIPROCESSOR;
    case ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK: return device->sm >= SM_WITH_RESERVED_SHARED ? 1024 : 0;
    case ATTRIBUTE_GPU_OVERLAP: return true;
    case ATTRIBUTE_CONCURRENT_KERNELS: return true;
    case ATTRIBUTE_TEXTURE_PITCH_ALIGNMENT: return 32;
    case ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED: return true;
    case ATTRIBUTE_CONCURRENT_MANAGED_ACCESS: return device->sm >= SM_WITH_PAGE_FAULTS;
    case ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM: return true;
    case ATTRIBUTE_COOPERATIVE_LAUNCH: return device->sm >= SM_WITH_COOPERATIVE_LAUNCH;
    case ATTRIBUTE_HOST_REGISTER_SUPPORTED: return true;
    case ATTRIBUTE_CLUSTER_LAUNCH: return device->sm >= SM_WITH_CLUSTERS;
    default: return 0;
  }
}

EXPORT(2000, cuDeviceGetAttribute, int *value, int attribute, int ordinal) {
  ENTER_DEVICE(ordinal, value && attribute > 0 && attribute < 256);
  *value = device_attribute(device, attribute);
  return SUCCESS;
}
