/* Finding and starting the driver, and the calls about versions. Nothing here runs before a program needs CUDA. */
#include "runtime.h"

#include <dlfcn.h>

/* The last minor release of this major that the tables know. */
#define NEWEST_VERSION (CUDA_MAJOR == 11 ? 11080 : CUDA_MAJOR == 12 ? 12090 : 13050)

static void *driver_symbol(const char *name) {
  static void *library;
  if (!library) library = dlopen("libcuda.so.1", RTLD_NOW);
  return library ? dlsym(library, name) : NULL;
}

/* It is 0 if there is no driver. */
static int driver_version(void) {
  static int version;
  if (!version) ASK_DRIVER(cuDriverGetVersion, &version);
  return version;
}

/* A runtime works on any driver of its own major version, or of a later one. */
static Error start_driver(void) {
  static bool started;
  if (started) return SUCCESS;
  REQUIRE(driver_version() / 1000 >= CUDA_MAJOR, ERROR_INSUFFICIENT_DRIVER);
  TRY(DRIVER(cuInit, 0));
  started = true;
  return SUCCESS;
}

API(Error, cudaDriverGetVersion, int *version) {
  REQUIRE(version, ERROR_INVALID_VALUE);
  *version = driver_version();
  return SUCCESS;
}

/* One library stands for all the minor releases. It gives the newest whose features the driver has. */
static int runtime_version(void) {
  bool is_drivers_major = driver_version() / 1000 == CUDA_MAJOR;
  return is_drivers_major && driver_version() < NEWEST_VERSION ? driver_version() : NEWEST_VERSION;
}

API(Error, cudaRuntimeGetVersion, int *version) {
  REQUIRE(version, ERROR_INVALID_VALUE);
  *version = runtime_version();
  return SUCCESS;
}

enum { ENABLE_DEFAULT = 0, ENABLE_PER_THREAD_DEFAULT_STREAM = 2 };

static uint64_t lookup_flags(uint64_t flags) {
  return flags == ENABLE_DEFAULT && null_is_per_thread ? ENABLE_PER_THREAD_DEFAULT_STREAM : flags;
}

#if CUDA_MAJOR == 11
API(Error, cudaGetDriverEntryPoint, const char *name, void **address, uint64_t flags) {
  TRY(start_driver());
  return DRIVER(cuGetProcAddress, name, address, runtime_version(), lookup_flags(flags));
}
#else
API(Error, cudaGetDriverEntryPointByVersion, const char *name, void **address, unsigned version, uint64_t flags,
    int *status) {
  TRY(start_driver());
  return DRIVER(cuGetProcAddress_v2, name, address, version, lookup_flags(flags), status);
}

API(Error, cudaGetDriverEntryPoint, const char *name, void **address, uint64_t flags, int *status) {
  return cudaGetDriverEntryPointByVersion(name, address, runtime_version(), flags, status);
}
#endif

FORWARD(cudaProfilerStart, cuProfilerStart, (void), ())
FORWARD(cudaProfilerStop, cuProfilerStop, (void), ())
