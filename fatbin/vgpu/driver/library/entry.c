/* What every call passes through (the lock, the trace and injected failures), and the calls that need no device:
   the version, error names and symbol lookup. */
#include "vgpu.h"

#include <fcntl.h>
#include <stdarg.h>

static pthread_mutex_t driver_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static int lock_driver(void) { return pthread_mutex_lock(&driver_lock); }
static void unlock_driver(int *held) { pthread_mutex_unlock(&driver_lock); }

static void report(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&text, format, arguments) >= 0) {
    fprintf(stderr, "fatbin vgpu: %s\n", text);
    free(text);
  }
  va_end(arguments);
}

/* This is for the driver's own small records. Memory that a client asks for is checked where it is allocated. */
static void *allocate(size_t size) {
  void *memory = calloc(1, size ? size : 1);
  if (!memory) {
    report("out of host memory");
    abort();
  }
  return memory;
}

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
  return !strncmp(symbol, name, length) && (!symbol[length] || !strncmp(symbol + length, "_v", 2));
}

static CUresult begin_call(const char *function) {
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

EXPORT(6000, cuGetErrorName, CUresult result, const char **name) {
#define AS_CASE(enumerator, value) \
  case value:                      \
    *name = "CUDA_" #enumerator;   \
    return SUCCESS;
  switch ((int)result) {
    AS_CASE(SUCCESS, 0)
    RESULTS(AS_CASE)
  }
  *name = NULL;
  return ERROR_INVALID_VALUE;
}

static CUresult explained;
static const char *explanation;

static CUresult explain(CUresult result, const char *text) {
  report("%s", text);
  /* The previous text is not freed, because a client may still hold it. */
  if (!explanation || strcmp(explanation, text)) explanation = strdup(text);
  explained = result;
  return result;
}

EXPORT(6000, cuGetErrorString, CUresult result, const char **text) {
  TRY(cuGetErrorName(result, text));
  if (result && result == explained) *text = explanation;
  return SUCCESS;
}

static CUresult not_supported(void) { return ERROR_NOT_SUPPORTED; }

enum { CU_GET_PROC_ADDRESS_SUCCESS = 0, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND = 1 };

/* Finds the newest form of the function that is not newer than `version`. A client asks for the version that
   introduced a function, so a real driver of that version or later has it. A function that this library does not
   implement is therefore found too, and fails when it is called. */
EXPORT(12000, cuGetProcAddress_v2, const char *name, void **address, int version, uint64_t flags, int *status) {
  extern const Export __start_vgpu_exports[], __stop_vgpu_exports[];
  REQUIRE(name && address, ERROR_INVALID_VALUE);
  const Export *best = NULL;
  bool known = false;
  for (const Export *export = __start_vgpu_exports; export < __stop_vgpu_exports; export++)
    if (is_version_of(export->symbol, name)) {
      known = true;
      if (export->since <= version && (!best || export->since > best->since)) best = export;
    }
  if (version > driver_version()) *address = NULL;
  else if (best) *address = best->address;
  else if (known) *address = NULL;
  else *address = (void *)not_supported;
  if (status) *status = *address ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  return SUCCESS;
}

EXPORT(11030, cuGetProcAddress, const char *name, void **address, int version, uint64_t flags) {
  TRY(cuGetProcAddress_v2(name, address, version, flags, NULL));
  return *address ? SUCCESS : ERROR_NOT_FOUND;
}

/* The CUDA runtime library starts by asking for the driver's private tables. */
EXPORT(3000, cuGetExportTable, const void **table, const void *id) {
  static bool said;
  if (!said) report("this program uses the CUDA runtime library, and only the driver API works on the virtual GPU");
  said = true;
  return ERROR_NOT_SUPPORTED;
}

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
