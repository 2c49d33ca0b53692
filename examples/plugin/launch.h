/* The core of an offload plugin: it loads an image on each device, and launches from it.
   It declares the few driver calls that it uses, so it builds and starts on a machine with no CUDA at all. */
#define FATBIN_LOADER_IMPLEMENTATION
#include "fatbin_loader.h"

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

static void *driver;

/* Calls a driver function by its exact symbol, and makes the caller return its error. */
#define CUDA(name, types, ...)                           \
  do {                                                   \
    int(*function) types;                                \
    *(void **)&function = dlsym(driver, #name);          \
    int status = function ? function(__VA_ARGS__) : 500; \
    if (status) {                                        \
      fprintf(stderr, #name " failed: %d\n", status);    \
      return status;                                     \
    }                                                    \
  } while (0)

enum { N = 256 };

static int saxpy(void *module, const char *name, float a, float x[N], float y[N]) {
  int n = N;
  uint64_t x_device, y_device;
  void *kernel, *arguments[] = {&n, &a, &x_device, &y_device};
  CUDA(cuModuleGetFunction, (void **, void *, const char *), &kernel, module, name);
  CUDA(cuMemAlloc_v2, (uint64_t *, size_t), &x_device, 2 * N * sizeof *x);
  y_device = x_device + N * sizeof *x;
  CUDA(cuMemcpyHtoD_v2, (uint64_t, const void *, size_t), x_device, x, N * sizeof *x);
  CUDA(cuMemcpyHtoD_v2, (uint64_t, const void *, size_t), y_device, y, N * sizeof *y);
  CUDA(cuLaunchKernel, (void *, int, int, int, int, int, int, int, void *, void **, void **),
       kernel, 1, 1, 1, N, 1, 1, 0, NULL, arguments, NULL);
  CUDA(cuMemcpyDtoH_v2, (void *, uint64_t, size_t), y, y_device, N * sizeof *y);
  CUDA(cuMemFree_v2, (uint64_t), x_device);
  return 0;
}

static int run_on(int device, const void *image, size_t size, const char *kernel) {
  fatbin_report report;
  void *context, *module;
  float x[N], y[N];
  for (int i = 0; i < N; i++) x[i] = (float)i, y[i] = 1;

  /* Asking first spares a context on a device that has no image. */
  int failed = fatbin_select_device(image, size, device, &report);
  if (failed) return fprintf(stderr, "%s\n", report.message), failed;

  CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, device);
  CUDA(cuCtxPushCurrent_v2, (void *), context);
  if ((failed = fatbin_load(image, size, &module, &report))) {
    fprintf(stderr, "%s\n", report.message);
  } else {
    failed = saxpy(module, kernel, 2, x, y);
    if (!failed) printf("device %d ran %s: y[100] = %g\n", device, report.target, y[100]);
    CUDA(cuModuleUnload, (void *), module);
  }
  CUDA(cuCtxPopCurrent_v2, (void **), &context);
  CUDA(cuDevicePrimaryCtxRelease, (int), device);
  return failed;
}

/* `kernel` is the symbol of a saxpy(n, a, x, y) in the image. Returns 0 if it ran on every device. */
static int run_on_each_device(const void *image, size_t size, const char *kernel) {
  int count, failed = 0;
  if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) return fprintf(stderr, "no NVIDIA driver: %s\n", dlerror()), 1;
  CUDA(cuInit, (unsigned), 0);
  CUDA(cuDeviceGetCount, (int *), &count);
  for (int device = 0; device < count; device++) failed |= run_on(device, image, size, kernel) != 0;
  return failed;
}
