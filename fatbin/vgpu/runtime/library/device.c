/* Devices: choosing one, its primary context, and its properties. A thread's device is that of its current context. */
#include "runtime.h"

/* The runtime holds one retain of each primary context that it has used. After a reset it takes a new one. */
static Error primary_context(int device, Handle *context) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static Handle retained[MAX_DEVICES];
  TRY(start_driver());
  REQUIRE(device >= 0 && device < MAX_DEVICES, ERROR_INVALID_DEVICE);
  HOLD(&lock);
  unsigned flags;
  int is_active;
  TRY(DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &is_active));
  if (retained[device] && !is_active) {
    TRY(DRIVER(cuDevicePrimaryCtxRelease_v2, device));
    retained[device] = NULL;
  }
  if (!retained[device]) TRY(DRIVER(cuDevicePrimaryCtxRetain, &retained[device], device));
  *context = retained[device];
  return SUCCESS;
}

API(Error, cudaSetDevice, int device) {
  Handle context;
  TRY(primary_context(device, &context));
  return DRIVER(cuCtxSetCurrent, context);
}

static Error current_context(Handle *context) {
  TRY(start_driver());
  return DRIVER(cuCtxGetCurrent, context);
}

API(Error, cudaGetDevice, int *device) {
  Handle context;
  REQUIRE(device, ERROR_INVALID_VALUE);
  TRY(current_context(&context));
  *device = 0;
  return context ? DRIVER(cuCtxGetDevice, device) : SUCCESS;
}

static Error enter(void) {
  Handle context;
  TRY(current_context(&context));
  unsigned version;
  if (context && !ASK_DRIVER(cuCtxGetApiVersion, context, &version)) return SUCCESS;
  int device; /* The thread has no context yet, or its primary one has been reset. */
  TRY(cudaGetDevice(&device));
  return cudaSetDevice(device);
}

API(Error, cudaGetDeviceCount, int *count) {
  REQUIRE(count, ERROR_INVALID_VALUE);
  *count = 0;
  TRY(start_driver());
  return DRIVER(cuDeviceGetCount, count);
}

API(Error, cudaDeviceReset, void) {
  int device;
  Handle context;
  TRY(cudaGetDevice(&device));
  TRY(primary_context(device, &context));
  TRY(DRIVER(cuDevicePrimaryCtxReset_v2, device));
  forget_modules(context);
  forget_refused_kernel();
  return SUCCESS;
}
API(Error, cudaThreadExit, void) { return cudaDeviceReset(); }

API(Error, cudaSetDeviceFlags, unsigned flags) {
  int device;
  TRY(cudaGetDevice(&device));
  return DRIVER(cuDevicePrimaryCtxSetFlags_v2, device, flags);
}

enum { DEVICE_MAP_HOST = 8, INIT_DEVICE_FLAGS_ARE_VALID = 1 };

API(Error, cudaGetDeviceFlags, unsigned *flags) {
  int device, active;
  TRY(cudaGetDevice(&device));
  TRY(DRIVER(cuDevicePrimaryCtxGetState, device, flags, &active));
  *flags |= DEVICE_MAP_HOST;
  return SUCCESS;
}

API(Error, cudaInitDevice, int device, unsigned device_flags, unsigned flags) {
  Handle context;
  TRY(primary_context(device, &context));
  return flags & INIT_DEVICE_FLAGS_ARE_VALID ? DRIVER(cuDevicePrimaryCtxSetFlags_v2, device, device_flags) : SUCCESS;
}

API(Error, cudaDeviceSynchronize, void) {
  ENTER();
  TRY(DRIVER(cuCtxSynchronize));
  return check_no_kernel_was_refused();
}
API(Error, cudaThreadSynchronize, void) { return cudaDeviceSynchronize(); }

FORWARD(cudaDeviceGetLimit, cuCtxGetLimit, (size_t *value, int limit), (value, limit))
FORWARD(cudaDeviceSetLimit, cuCtxSetLimit, (int limit, size_t value), (limit, value))
FORWARD(cudaDeviceGetCacheConfig, cuCtxGetCacheConfig, (int *preference), (preference))
FORWARD(cudaDeviceSetCacheConfig, cuCtxSetCacheConfig, (int preference), (preference))
FORWARD(cudaDeviceGetSharedMemConfig, cuCtxGetSharedMemConfig, (int *preference), (preference))
FORWARD(cudaDeviceSetSharedMemConfig, cuCtxSetSharedMemConfig, (int preference), (preference))
FORWARD(cudaDeviceGetStreamPriorityRange, cuCtxGetStreamPriorityRange, (int *least, int *greatest), (least, greatest))

API(Error, cudaDeviceEnablePeerAccess, int peer, unsigned flags) {
  Handle context;
  ENTER();
  TRY(primary_context(peer, &context));
  return DRIVER(cuCtxEnablePeerAccess, context, flags);
}

/* ---- These need no context. ---- */

API(Error, cudaDeviceCanAccessPeer, int *can, int device, int peer) {
  TRY(start_driver());
  return DRIVER(cuDeviceCanAccessPeer, can, device, peer);
}

API(Error, cudaDeviceGetAttribute, int *value, int attribute, int device) {
  TRY(start_driver());
  return DRIVER(cuDeviceGetAttribute, value, attribute, device);
}

API(Error, cudaDeviceGetPCIBusId, char *id, int size, int device) {
  TRY(start_driver());
  return DRIVER(cuDeviceGetPCIBusId, id, size, device);
}

API(Error, cudaDeviceGetByPCIBusId, int *device, const char *id) {
  TRY(start_driver());
  return DRIVER(cuDeviceGetByPCIBusId, device, id);
}

/* Every layout of cudaDeviceProp starts so. */
typedef struct {
  char name[256], uuid[16], luid[8];
  unsigned luid_mask;
  size_t total_memory;
} Properties;

/* A field of type size_t gets its low half, which comes first. */
static Error fill_properties(Properties *properties, int device, const Property *fields, size_t size) {
  REQUIRE(properties, ERROR_INVALID_VALUE);
  TRY(start_driver());
  memset(properties, 0, size);
  TRY(DRIVER(cuDeviceGetName, properties->name, sizeof properties->name, device));
  TRY(DRIVER(cuDeviceGetUuid, properties->uuid, device));
  TRY(DRIVER(cuDeviceTotalMem_v2, &properties->total_memory, device));
  for (const Property *field = fields; field->attribute; field++)
    TRY(DRIVER(cuDeviceGetAttribute, (int *)((char *)properties + field->offset), field->attribute, device));
  return SUCCESS;
}

API(Error, cudaGetDeviceProperties, Properties *properties, int device) {
  if (CUDA_MAJOR >= 13) return fill_properties(properties, device, properties_13, properties_size_13);
  return fill_properties(properties, device, properties_11, properties_size_11);
}

API(Error, cudaGetDeviceProperties_v2, Properties *properties, int device) {
  return fill_properties(properties, device, properties_12, properties_size_12);
}
