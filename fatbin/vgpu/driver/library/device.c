/* Starting the driver, and what it says of its devices. */
#include "vgpu.h"

static bool is_set(const char *variable) { return getenv(variable) && atoi(getenv(variable)); }

/* As on a real machine, CUDA_VISIBLE_DEVICES ends at its first entry that names no device. */
static void choose_visible(const Device *all, int count) {
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  bool taken[64] = {false};
  driver.device_count = 0;
  for (int next = 0; list ? *list : next < count; next++) {
    long position = next;
    if (list) {
      char *end;
      position = strtol(list, &end, 10);
      if (end == list || position < 0 || position >= count || taken[position]) return;
      list = end + strspn(end, ", ");
    }
    taken[position] = true;
    driver.devices[driver.device_count++] = all[position];
  }
}

EXPORT(2000, cuInit, unsigned flags) {
  ENTER_ANY_TIME();
  REQUIRE(!flags, ERROR_INVALID_VALUE);
  REQUIRE(!driver.forked, ERROR_NOT_INITIALIZED);
  if (driver.started) return SUCCESS;
  Device all[64] = {0};
  int count = 0;
  for (const char *rest = getenv("FATBIN_VGPU_DEVICES"); rest && *rest && count < 64; rest = strchr(rest, ';')) {
    rest += *rest == ';';
    Device *device = &all[count];
    device->position = count;
    count += sscanf(rest, "%d %d %d %d %127[^;]", &device->sm, &device->shared_opt_in, &device->shared_per_sm,
                    &device->threads_per_sm, device->name) == 5;
  }
  choose_visible(all, count);
  REQUIRE(driver.device_count, ERROR_NO_DEVICE);
  driver.force_jit = is_set("CUDA_FORCE_PTX_JIT");
  driver.disable_jit = is_set("CUDA_DISABLE_PTX_JIT");
  driver.started = true;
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

/* By the numbers of CUdevice_attribute. A feature that is not listed is one that this device lacks. */
static int device_attribute(const Device *device, int attribute) {
  switch (attribute) {
    case 1: case 2: case 3: return 1024;            /* threads in a block, and in its x and y */
    case 4: return 64;                              /* and in its z */
    case 5: return INT32_MAX;                       /* blocks in a grid's x */
    case 6: case 7: return 65535;                   /* and in its y and z */
    case 8: return 48 << 10;                        /* shared memory of a block, without opting in */
    case 9: return 64 << 10;                        /* constant memory */
    case 10: return 32;                             /* warp size */
    case 11: return INT32_MAX;                      /* pitch */
    case 12: case 82: return 64 << 10;              /* registers of a block, and of a multiprocessor */
    case 13: case 36: return 1000000;               /* clocks, in kHz */
    case 14: return 512;                            /* texture alignment */
    case 16: return 8;                              /* multiprocessors */
    case 19: case 41: case 83: case 102: return 1;  /* mapped host memory, unified addresses, managed, reservation */
    case 33: return device->position + 1;           /* PCI bus */
    case 37: return 256;                            /* memory bus width */
    case 38: return 4 << 20;                        /* L2 cache */
    case 39: return device->threads_per_sm;
    case 40: return 1;                              /* copy engines */
    case 75: return device->sm / 10;
    case 76: return device->sm % 10;
    case 81: return device->shared_per_sm << 10;
    case 97: return device->shared_opt_in << 10;
    case 106: return 16;                            /* blocks of a multiprocessor */
    case 111: return device->sm >= 80 ? 1024 : 0;   /* shared memory that the driver keeps for each block */
    default: return 0;
  }
}

EXPORT(2000, cuDeviceGetAttribute, int *value, int attribute, int ordinal) {
  ENTER_DEVICE(ordinal, value && attribute > 0 && attribute < 256);
  *value = device_attribute(device, attribute);
  return SUCCESS;
}
