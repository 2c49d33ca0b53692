/* What the files of the virtual driver share. They are compiled as one unit, with no header of NVIDIA's. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "abi.h"

#define RESULTS(X)                                                                                                 \
  X(ERROR_INVALID_VALUE, 1) X(ERROR_OUT_OF_MEMORY, 2) X(ERROR_NOT_INITIALIZED, 3) X(ERROR_DEINITIALIZED, 4)        \
  X(ERROR_STUB_LIBRARY, 34) X(ERROR_NO_DEVICE, 100) X(ERROR_INVALID_DEVICE, 101) X(ERROR_INVALID_IMAGE, 200)       \
  X(ERROR_INVALID_CONTEXT, 201) X(ERROR_NO_BINARY_FOR_GPU, 209) X(ERROR_UNSUPPORTED_LIMIT, 215)                    \
  X(ERROR_PEER_ACCESS_UNSUPPORTED, 217) X(ERROR_INVALID_PTX, 218) X(ERROR_JIT_COMPILER_NOT_FOUND, 221)             \
  X(ERROR_UNSUPPORTED_PTX_VERSION, 222) X(ERROR_JIT_COMPILATION_DISABLED, 223) X(ERROR_INVALID_SOURCE, 300)        \
  X(ERROR_FILE_NOT_FOUND, 301) X(ERROR_OPERATING_SYSTEM, 304) X(ERROR_INVALID_HANDLE, 400) X(ERROR_NOT_FOUND, 500) \
  X(ERROR_NOT_READY, 600) X(ERROR_ILLEGAL_ADDRESS, 700) X(ERROR_LAUNCH_OUT_OF_RESOURCES, 701)                      \
  X(ERROR_CONTEXT_IS_DESTROYED, 709) X(ERROR_ASSERT, 710) X(ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712)             \
  X(ERROR_HOST_MEMORY_NOT_REGISTERED, 713) X(ERROR_ILLEGAL_INSTRUCTION, 715) X(ERROR_MISALIGNED_ADDRESS, 716)      \
  X(ERROR_LAUNCH_FAILED, 719) X(ERROR_NOT_SUPPORTED, 801) X(ERROR_SYSTEM_DRIVER_MISMATCH, 803)                     \
  X(ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804) X(ERROR_UNKNOWN, 999)
#define AS_ENUMERATOR(name, value) name = value,
typedef enum { SUCCESS, RESULTS(AS_ENUMERATOR) } CUresult;

typedef uint64_t CUdeviceptr;

/* ---- Exports. `since` is the first driver version with the symbol; driver_build.py reads these lines. ---- */

typedef struct {
  const char *symbol;
  long since;
  void *address;
} Export;

#define REGISTER(since, symbol)       \
  static const Export export_##symbol \
      __attribute__((used, section("vgpu_exports"), aligned(8))) = {#symbol, since, (void *)symbol}
#define EXPORT(since, symbol, ...) \
  CUresult symbol(__VA_ARGS__);    \
  REGISTER(since, symbol);         \
  CUresult symbol(__VA_ARGS__)
#define ALIAS(since, symbol, original)                          \
  __typeof__(original) symbol __attribute__((alias(#original))); \
  REGISTER(since, symbol);
/* A function that a real driver has, and that a client may need to find, but that only ever fails here. */
#define FAILING(since, symbol, result) \
  EXPORT(since, symbol, void) {        \
    ENTER_ANY_TIME();                  \
    return result;                     \
  }

#define TRY(expression)              \
  do {                               \
    CUresult failure = (expression); \
    if (failure) return failure;     \
  } while (0)
#define REQUIRE(condition, result) \
  if (!(condition)) return result

/* Every call holds one lock until it returns, is traced, and fails if --fail says so. */
static int lock_driver(void);
static void unlock_driver(int *);
static CUresult begin_call(const char *function);
#define ENTER_ANY_TIME()                                                      \
  int held __attribute__((cleanup(unlock_driver), unused)) = lock_driver(); \
  TRY(begin_call(__func__))
#define ENTER()     \
  ENTER_ANY_TIME(); \
  REQUIRE(driver.started, ERROR_NOT_INITIALIZED)
/* Also declares `context`, the thread's current one. */
#define ENTER_CONTEXT() \
  ENTER();              \
  Context *context;     \
  TRY(current_context(&context))
/* Also declares `device`. `output` is the pointer that the call writes through. */
#define ENTER_DEVICE(ordinal, output)     \
  ENTER();                                \
  Device *device;                         \
  TRY(find_device(ordinal, &device));     \
  REQUIRE(output, ERROR_INVALID_VALUE)

static void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Report why a call fails. cuGetErrorString then gives the same words for that result. */
static CUresult explain(CUresult result, const char *text);
static void *allocate(size_t size);

/* ---- Handles. Objects are never freed, only marked dead, so that a stale handle is an error and not a crash. ---- */

typedef enum { DEAD, CONTEXT = 0x76677001, MODULE, FUNCTION, LINK, LIBRARY, KERNEL, STREAM, EVENT, BACKING } Kind;
#define IS(handle, wanted) ((uintptr_t)(handle) > 4096 && *(Kind *)(handle) == (wanted))

typedef struct Context Context;
#define DEVICE_MEMORY (16ull << 30)

typedef struct {
  int sm, shared_opt_in, shared_per_sm, threads_per_sm, position;
  char name[128];
  Context *primary;
  int retains;
  size_t used;
} Device;

struct Context {
  Kind kind;
  Device *device;
  unsigned long long id;
  unsigned flags;
  CUresult fault; /* As on hardware, a kernel's fault fails every later call in its context. */
  size_t limits[3], heap_used;
  struct Stream *streams;
  struct Module *modules;
};
enum { STACK_LIMIT, PRINTF_LIMIT, HEAP_LIMIT };

static struct {
  bool started, forked, force_jit, disable_jit;
  int device_count;
  Device devices[64];
} driver;

static int driver_version(void);
static CUresult find_device(int ordinal, Device **device);
static Context *top_context(void);
static CUresult current_context(Context **context);

/* ---- The Python service. ---- */

typedef struct {
  size_t size;
  char *data;
} Blob;

/* Each part has a NUL after it. `parts` and `count` leave out the status and the log. */
typedef struct {
  char *log;
  size_t count;
  Blob *parts;
} Reply;

static CUresult ask(const char *request, const Device *device, const Blob *parts, size_t count, Reply *reply);
static void free_reply(Reply *reply);
static void forget_service(void);
static inline Blob text_blob(const char *text) { return (Blob){strlen(text), (char *)text}; }

/* ---- Images and modules. ---- */

typedef struct {
  char flags[32], *log;
  size_t log_size;
  void **log_used;
} JitOptions;

static Blob measure_image(const void *image);
static Blob copy_blob(Blob blob);
static CUresult read_image(const char *path, Blob *image);
static JitOptions read_options(unsigned count, const int *keys, void **values);
static void write_log(const JitOptions *options, const char *text);

typedef struct Module Module;

typedef struct {
  Kind kind;
  Module *module;
  char *name;
  int registers, static_shared, local, max_threads, required[3], dynamic_limit;
  unsigned param_count, param_size, (*params)[2]; /* The offset and the size of each. */
  const CompiledKernel *compiled;
} Function;

typedef struct {
  char *name;
  size_t size;
} Global;

struct Module {
  Kind kind;
  Context *context;
  Module *next;
  char id[24]; /* The service's name for it. */
  size_t function_count, global_count;
  Function *functions;
  Global *globals;
  uint64_t *addresses;
};

static CUresult load_module(Context *context, Blob image, JitOptions options, Module **module);
static void unload_module(Module *module);
static CUresult find_function(Module *module, const char *name, Function **function);
static CUresult find_global(Module *module, const char *name, CUdeviceptr *address, size_t *size);
/* A CUfunction, or a library's CUkernel, as a function of the current context. */
static CUresult as_function(void *handle, Function **function);

/* ---- Memory. A device address is not the host's, so a client that reads through one crashes, as it would. ---- */

typedef enum { ON_DEVICE, VARIABLE, CONSTANT, HEAP, MAPPED, MANAGED, PINNED, REGISTERED } Placement;

typedef struct {
  uint64_t start, size;
  uint8_t *host;
  Placement placement;
  Device *device;
  Context *context;
  bool locked; /* Mapped, and not yet opened by cuMemSetAccess. */
  struct Backing *backing;
} Region;

static CUresult new_region(Context *context, size_t size, Placement placement, Region *region);
static void add_region(Region region);
/* The region that holds `address`. Kernels look regions up, and may add them, from several threads. */
static bool find_region(uint64_t address, Region *region);
static bool remove_region(uint64_t start, Region *region);
static void release_region(Region region);
static void release_regions_of(Context *context);
static void *reserve_addresses(void *hint, size_t size);

/* ---- Streams. ---- */

typedef struct Stream Stream;
typedef struct Work Work;
struct Work {
  void (*perform)(Context *, Work *);
  Work *next;
};

struct Stream {
  Kind kind;
  Context *context;
  Stream *next;
  unsigned flags;
  int priority;
  bool queried;
  uint64_t submitted, finished;
  Work *first, **last;
};

/* The null, legacy and per-thread handles give NULL: work on those is done at once. */
static CUresult find_stream(Stream *handle, Context *context, Stream **stream);
/* `work` is one allocation that starts with a Work, and is freed once it is done. */
static void submit(Context *context, Stream *stream, Work *work);
static void run_until(Stream *stream, uint64_t count);
static CUresult finish_context(Context *context);
#define ENTER_STREAM(handle) \
  ENTER_CONTEXT();           \
  Stream *stream;            \
  TRY(find_stream(handle, context, &stream))

/* ---- Launches. ---- */

typedef struct {
  Work work;
  Function *function;
  uint32_t grid[3], block[3], dynamic_shared;
  _Alignas(16) uint8_t params[];
} Launch;

static void run_launch(Context *context, Work *launch);
static uint64_t nanoseconds(void);
