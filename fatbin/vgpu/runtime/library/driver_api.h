/* The driver calls that the runtime makes other than through FORWARD. Only their types are used: DRIVER looks each one
   up in libcuda.so.1 when it is first needed. A device address is a pointer here, as in the runtime's own calls. */
#pragma once

Error cuInit(unsigned flags);
Error cuDriverGetVersion(int *version);
Error cuGetProcAddress(const char *name, void **address, int version, uint64_t flags);
Error cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags, int *status);

Error cuDeviceGetCount(int *count);
Error cuDeviceGetAttribute(int *value, int attribute, int device);
Error cuDeviceGetName(char *name, int size, int device);
Error cuDeviceGetUuid(char *uuid, int device);
Error cuDeviceGetPCIBusId(char *id, int size, int device);
Error cuDeviceGetByPCIBusId(int *device, const char *id);
Error cuDeviceTotalMem_v2(size_t *size, int device);
Error cuDeviceCanAccessPeer(int *can, int device, int peer);

Error cuDevicePrimaryCtxRetain(Handle *context, int device);
Error cuDevicePrimaryCtxRelease_v2(int device);
Error cuCtxGetApiVersion(Handle context, unsigned *version);
Error cuDevicePrimaryCtxReset_v2(int device);
Error cuDevicePrimaryCtxSetFlags_v2(int device, unsigned flags);
Error cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active);
Error cuCtxGetCurrent(Handle *context);
Error cuCtxSetCurrent(Handle context);
Error cuCtxGetId(Handle context, uint64_t *id);
Error cuCtxGetDevice(int *device);
Error cuCtxEnablePeerAccess(Handle peer, unsigned flags);
Error cuCtxSynchronize(void);
Error cuStreamSynchronize(Handle stream);
Error cuStreamQuery(Handle stream);
Error cuEventSynchronize(Handle event);
Error cuEventQuery(Handle event);
Error cuStreamIsCapturing(Handle stream, int *status);

Error cuModuleLoadFatBinary(Handle *module, const void *wrapper);
Error cuModuleUnload(Handle module);
Error cuModuleGetFunction(Handle *function, Handle module, const char *name);
Error cuModuleGetGlobal_v2(void **address, size_t *size, Handle module, const char *name);

Error cuFuncGetAttribute(int *value, int attribute, Handle function);
Error cuFuncSetAttribute(Handle function, int attribute, int value);
Error cuKernelSetAttribute(int attribute, int value, Handle kernel, int device);
Error cuFuncSetCacheConfig(Handle function, int preference);
Error cuFuncSetSharedMemConfig(Handle function, int preference);
Error cuFuncGetName(const char **name, Handle function);
Error cuFuncGetParamInfo(Handle function, size_t index, size_t *offset, size_t *size);
Error cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, Handle function, int threads, size_t shared);
Error cuOccupancyAvailableDynamicSMemPerBlock(size_t *shared, Handle function, int blocks, int threads);
Error cuOccupancyMaxActiveClusters(int *count, Handle function, const LaunchConfig *config);
Error cuOccupancyMaxPotentialClusterSize(int *size, Handle function, const LaunchConfig *config);
Error cuLaunchKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                     unsigned shared, Handle stream, void **arguments, void **extra);
Error cuLaunchCooperativeKernel(Handle function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                                unsigned bz, unsigned shared, Handle stream, void **arguments);
Error cuLaunchKernelEx(const LaunchConfig *config, Handle function, void **arguments, void **extra);

Error cuMemAlloc_v2(void **address, size_t size);
Error cuMemAllocPitch_v2(void **address, size_t *pitch, size_t width, size_t height, unsigned element);
Error cuMemAllocManaged(void **address, size_t size, unsigned flags);
Error cuMemAllocAsync(void **address, size_t size, Handle stream);
Error cuMemFreeAsync(void *address, Handle stream);
Error cuMemHostAlloc(void **address, size_t size, unsigned flags);
Error cuPointerGetAttributes(unsigned count, const int *attributes, void **values, const void *address);

Error cuMemcpyAsync(void *to, const void *from, size_t size, Handle stream);
Error cuMemcpyHtoDAsync_v2(void *to, const void *from, size_t size, Handle stream);
Error cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, Handle stream);
Error cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t size, Handle stream);
Error cuMemcpy3DAsync_v2(const Copy3D *copy, Handle stream);
Error cuMemsetD8Async(void *to, uint8_t value, size_t size, Handle stream);
Error cuMemsetD2D8Async(void *to, size_t pitch, uint8_t value, size_t width, size_t height, Handle stream);
