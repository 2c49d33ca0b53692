/* What every call passes through (the lock, the trace and injected failures), and the calls that need no device:
   the version and symbol lookup. */
#include "vgpu.h"

#include <dlfcn.h>
#include <fcntl.h>

/* A failure that `fatbin vgpu --fail` asks for. */
typedef struct {
  char function[64];
  int result;
  int times; /* How many more calls fail. A negative number means all of them. */
} InjectedFailure;

enum { MAX_INJECTED = 32 };
static InjectedFailure injected[MAX_INJECTED];
static int injected_count;
static int trace_file = -1;

/* As on a real driver, a child that is forked after cuInit cannot use CUDA. */
static void after_fork(void) {
  driver_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
  if (driver.initialized) driver.forked = true;
  driver.initialized = false;
  forget_service();
}

/* The list has commas between its entries. Each is FUNCTION=RESULT, or FUNCTION=RESULTxTIMES. */
static void read_injected_failures(const char *rest) {
  while (rest && *rest && injected_count < MAX_INJECTED) {
    if (*rest == ',') rest++;
    InjectedFailure *failure = &injected[injected_count];
    failure->times = -1;
    int fields = sscanf(rest, "%63[^=]=%dx%d", failure->function, &failure->result, &failure->times);
    if (fields >= 2) injected_count++;
    rest = strchr(rest, ',');
  }
}

__attribute__((constructor)) static void read_settings(void) {
  const char *trace = getenv("FATBIN_VGPU_TRACE");
  if (trace && *trace) trace_file = open(trace, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  read_injected_failures(getenv("FATBIN_VGPU_FAULTS"));
  pthread_atfork(NULL, NULL, after_fork);
}

/* Whether `symbol` is `name`, or a version of it such as name_v2. */
static bool is_version_of(const char *symbol, const char *name) {
  size_t length = strlen(name);
  if (strncmp(symbol, name, length)) return false;
  const char *suffix = symbol + length;
  return !*suffix || (starts_with(suffix, "_v") && strlen(suffix) == strlen("_v2"));
}

static CUresult begin_call(const char *function) {
  driver.call_count++;
  if (trace_file >= 0) dprintf(trace_file, "%s\n", function);
  for (int i = 0; i < injected_count; i++) {
    InjectedFailure *failure = &injected[i];
    if (!failure->times || !is_version_of(function, failure->function)) continue;
    if (failure->times > 0) failure->times--;
    return failure->result;
  }
  return SUCCESS;
}

static int driver_version(void) {
  static int version;
  if (!version && getenv("FATBIN_VGPU_CUDA")) version = atoi(getenv("FATBIN_VGPU_CUDA"));
  return version;
}

EXPORT(2020, cuDriverGetVersion, int *version) {
  ENTER_ANY_TIME();
  REQUIRE(version, ERROR_INVALID_VALUE);
  *version = driver_version();
  return SUCCESS;
}

enum { CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM = 2 };
enum { PROC_ADDRESS_SUCCESS, PROC_ADDRESS_SYMBOL_NOT_FOUND, PROC_ADDRESS_VERSION_NOT_SUFFICIENT };

extern const Export __start_vgpu_exports[], __stop_vgpu_exports[];
#define FOR_EXPORTS(export) for (const Export *export = __start_vgpu_exports; export < __stop_vgpu_exports; export++)

/* Returns the form of the call with the suffix _ptds or _ptsz, or else the call itself. */
static const Export *per_thread_form(const Export *call) {
  FOR_EXPORTS(export) {
    if (starts_with(export->symbol, call->symbol) && starts_with(export->symbol + strlen(call->symbol), "_pt"))
      return export;
  }
  return call;
}

/* Finds the newest form of the function that is not newer than `version`. */
EXPORT(12000, cuGetProcAddress_v2, const char *name, void **address, int version, uint64_t flags, int *status) {
  REQUIRE(name && address, ERROR_INVALID_VALUE);
  const Export *best = NULL;
  int outcome = PROC_ADDRESS_SYMBOL_NOT_FOUND;
  FOR_EXPORTS(export) {
    if (export->since > driver_version() || !is_version_of(export->symbol, name)) continue;
    outcome = PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    if (export->since <= version && (!best || export->since > best->since)) best = export;
  }
  if (version > driver_version()) best = NULL;
  if (best && flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) best = per_thread_form(best);
  *address = best ? best->address : NULL;
  if (status) *status = best ? PROC_ADDRESS_SUCCESS : outcome;
  return SUCCESS;
}

EXPORT(11030, cuGetProcAddress, const char *name, void **address, int version, uint64_t flags) {
  TRY(cuGetProcAddress_v2(name, address, version, flags, NULL));
  return *address ? SUCCESS : ERROR_NOT_FOUND;
}

/* NVIDIA's runtime starts by asking for the driver's private tables. Its shared library has been replaced by ours, so
   the caller has a copy of its own. NVIDIA's compilers ask too, but work without them. */
EXPORT(3000, cuGetExportTable, const void **table, const void *id) {
  static const void *last_caller;
  Dl_info caller = {.dli_fname = "this program"};
  dladdr(__builtin_return_address(0), &caller);
  const char *file = basename(caller.dli_fname);
  bool does_without = starts_with(file, "libnvrtc") || starts_with(file, "libnvJitLink");
  if (caller.dli_fbase != last_caller && !does_without)
    report("%s needs the private tables of NVIDIA's driver, as the static CUDA runtime and NVIDIA's libraries do. "
           "The virtual GPU has none. If you build it, link it with -cudart shared",
           caller.dli_fname);
  last_caller = caller.dli_fbase;
  return ERROR_NOT_SUPPORTED;
}

/* There is no profiler to tell. */
EXPORT(4000, cuProfilerStart, void) {
  ENTER_CONTEXT();
  return SUCCESS;
}
ALIAS(4000, cuProfilerStop, cuProfilerStart)

/* These names are the 32-bit interface. A client that binds one by mistake fails on a real driver too. */
FAILING(2000, cuDeviceTotalMem, ERROR_INVALID_CONTEXT)
FAILING(2000, cuCtxCreate, ERROR_INVALID_CONTEXT)
FAILING(2000, cuMemAlloc, ERROR_INVALID_CONTEXT)
FAILING(2000, cuMemFree, ERROR_INVALID_CONTEXT)
FAILING(2000, cuMemcpyHtoD, ERROR_INVALID_CONTEXT)
FAILING(2000, cuMemcpyDtoH, ERROR_INVALID_CONTEXT)
FAILING(2000, cuMemcpyDtoD, ERROR_INVALID_CONTEXT)
FAILING(2000, cuMemGetAddressRange, ERROR_INVALID_CONTEXT)
FAILING(2000, cuModuleGetGlobal, ERROR_INVALID_CONTEXT)
