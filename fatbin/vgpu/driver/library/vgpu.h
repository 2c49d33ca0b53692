/* The types, macros and declarations that the files of the virtual driver, libcuda.so.1, share.
 *
 * ../libcuda.py compiles every .c file in this folder as one translation unit, so shared functions are static, and
 * no two files may define the same name. No header of NVIDIA's is used: constants carry cuda.h's names and values.
 *
 * To add a driver call, define it in the file for its subject, with cuda.h's parameters:
 *
 *     EXPORT(7000, cuCtxGetFlags, unsigned *flags) {
 *       ENTER_CONTEXT();
 *       *flags = context->flags;
 *       return SUCCESS;
 *     }
 *
 * 1. Start the line with EXPORT, unindented: libcuda.py finds the symbols by those lines. The number is the first
 *    driver version with the symbol, as in cudaTypedefs.h, and the name includes any suffix such as _v2.
 * 2. Open the body with one of the ENTER macros, unless it only forwards to another call.
 * 3. Check arguments with REQUIRE, and pass errors on with TRY. A new CUresult goes in RESULTS.
 * 4. Test it in tests/fatbin/vgpu/test_clients.py. The library is rebuilt whenever a source changes.
 */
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

/* The values of CUresult, without the prefix CUDA_. */
#define RESULTS(X)                             \
  X(ERROR_INVALID_VALUE, 1)                    \
  X(ERROR_OUT_OF_MEMORY, 2)                    \
  X(ERROR_NOT_INITIALIZED, 3)                  \
  X(ERROR_DEINITIALIZED, 4)                    \
  X(ERROR_STUB_LIBRARY, 34)                    \
  X(ERROR_NO_DEVICE, 100)                      \
  X(ERROR_INVALID_DEVICE, 101)                 \
  X(ERROR_INVALID_IMAGE, 200)                  \
  X(ERROR_INVALID_CONTEXT, 201)                \
  X(ERROR_NO_BINARY_FOR_GPU, 209)              \
  X(ERROR_UNSUPPORTED_LIMIT, 215)              \
  X(ERROR_PEER_ACCESS_UNSUPPORTED, 217)        \
  X(ERROR_INVALID_PTX, 218)                    \
  X(ERROR_JIT_COMPILER_NOT_FOUND, 221)         \
  X(ERROR_UNSUPPORTED_PTX_VERSION, 222)        \
  X(ERROR_JIT_COMPILATION_DISABLED, 223)       \
  X(ERROR_INVALID_SOURCE, 300)                 \
  X(ERROR_FILE_NOT_FOUND, 301)                 \
  X(ERROR_OPERATING_SYSTEM, 304)               \
  X(ERROR_INVALID_HANDLE, 400)                 \
  X(ERROR_NOT_FOUND, 500)                      \
  X(ERROR_NOT_READY, 600)                      \
  X(ERROR_ILLEGAL_ADDRESS, 700)                \
  X(ERROR_LAUNCH_OUT_OF_RESOURCES, 701)        \
  X(ERROR_CONTEXT_IS_DESTROYED, 709)           \
  X(ERROR_ASSERT, 710)                         \
  X(ERROR_HOST_MEMORY_ALREADY_REGISTERED, 712) \
  X(ERROR_HOST_MEMORY_NOT_REGISTERED, 713)     \
  X(ERROR_ILLEGAL_INSTRUCTION, 715)            \
  X(ERROR_MISALIGNED_ADDRESS, 716)             \
  X(ERROR_LAUNCH_FAILED, 719)                  \
  X(ERROR_NOT_SUPPORTED, 801)                  \
  X(ERROR_SYSTEM_DRIVER_MISMATCH, 803)         \
  X(ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804) \
  X(ERROR_UNKNOWN, 999)
#define AS_ENUMERATOR(name, value) name = value,
typedef enum { SUCCESS, RESULTS(AS_ENUMERATOR) } CUresult;

typedef uint64_t CUdeviceptr;

/* ---- Exports. `since` is the first driver version with the symbol; ../libcuda.py reads these lines. ---- */

typedef struct {
  const char *symbol;
  long since;
  void *address;
} Export;

/* Adds the symbol to the table that cuGetProcAddress searches. */
#define REGISTER(since, symbol)       \
  static const Export export_##symbol \
      __attribute__((used, section("vgpu_exports"), aligned(8))) = {#symbol, since, (void *)symbol}
/* Begins the definition of a driver call. The remaining arguments are its parameters. */
#define EXPORT(since, symbol, ...) \
  CUresult symbol(__VA_ARGS__);    \
  REGISTER(since, symbol);         \
  CUresult symbol(__VA_ARGS__)
/* Exports a call that is defined above under a second name. */
#define ALIAS(since, symbol, original)                           \
  __typeof__(original) symbol __attribute__((alias(#original))); \
  REGISTER(since, symbol);
/* Exports a call that a real driver has, and that a client may need to find, but that always fails here. */
#define FAILING(since, symbol, result) \
  EXPORT(since, symbol, void) {        \
    ENTER_ANY_TIME();                  \
    return result;                     \
  }

/* ---- Entering a call, and failing. ---- */

/* TRY returns from the calling function if a CUresult is an error, and REQUIRE does if a condition is false. */
#define TRY(expression)              \
  do {                               \
    CUresult failure = (expression); \
    if (failure) return failure;     \
  } while (0)
#define REQUIRE(condition, result) \
  if (!(condition)) return result

static int lock_driver(void);
static void unlock_driver(int *);
static CUresult begin_call(const char *function);
/* Holds the driver's lock until the call returns, traces the call, and fails it if `fatbin vgpu --fail` says so. */
#define ENTER_ANY_TIME()                                                    \
  int held __attribute__((cleanup(unlock_driver), unused)) = lock_driver(); \
  TRY(begin_call(__func__))
/* Also requires that cuInit has succeeded. */
#define ENTER()     \
  ENTER_ANY_TIME(); \
  REQUIRE(driver.initialized, ERROR_NOT_INITIALIZED)
/* Also declares `context`, the thread's current one. */
#define ENTER_CONTEXT() \
  ENTER();              \
  Context *context;     \
  TRY(current_context(&context))
/* Also declares `device`. The call fails with ERROR_INVALID_VALUE unless `arguments_valid` holds. */
#define ENTER_DEVICE(ordinal, arguments_valid) \
  ENTER();                                     \
  Device *device;                              \
  TRY(find_device(ordinal, &device));          \
  REQUIRE(arguments_valid, ERROR_INVALID_VALUE)

static void report(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Reports why a call fails, and returns `result`. cuGetErrorString then gives the same words for that result. */
static CUresult explain(CUresult result, const char *text);
/* Returns zeroed memory, or aborts. */
static void *allocate(size_t size);
/* `alignment` is a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

/* ---- Handles. Objects are never freed, only marked dead, so that a stale handle is an error and not a crash. ---- */

/* Every object starts with its Kind. The values are arbitrary, so that other memory is unlikely to pass for one. */
typedef enum { DEAD, CONTEXT = 0x76677001, MODULE, FUNCTION, LINK, LIBRARY, KERNEL, STREAM, EVENT, BACKING } Kind;
#define HOST_PAGE_SIZE 4096
/* Whether `handle` is a live object of the wanted kind. NULL and other small integers are never dereferenced. */
#define IS(handle, wanted) ((uintptr_t)(handle) > HOST_PAGE_SIZE && *(Kind *)(handle) == (wanted))

/* ---- Devices and contexts. ---- */

/* These limits are the same on every virtual device. Those that differ come from ../../machines.csv. */
#define DEVICE_MEMORY (16ull << 30)
enum {
  MAX_DEVICES = 64,
  MULTIPROCESSOR_COUNT = 8,
  WARP_SIZE = 32,
  MAX_THREADS_PER_BLOCK = 1024,
  MAX_WARPS_PER_BLOCK = MAX_THREADS_PER_BLOCK / WARP_SIZE,
  MAX_BLOCK_DIM_XY = 1024,
  MAX_BLOCK_DIM_Z = 64,
  MAX_GRID_DIM_X = INT32_MAX,
  MAX_GRID_DIM_YZ = 65535,
  MAX_BLOCKS_PER_MULTIPROCESSOR = 16,
  MAX_REGISTERS = 65536,              /* For a block, and also for a multiprocessor. */
  MAX_SHARED_PER_BLOCK = 48 * 1024,   /* Unless the function opts in to more. */
  TEXTURE_ALIGNMENT = 512,
  DEFAULT_STACK_SIZE = 1024,
};

typedef struct Context Context;

typedef struct {
  int sm; /* The compute capability: 86 for 8.6. */
  int shared_opt_in_kib, shared_per_sm_kib, threads_per_sm;
  int position; /* Its place in the machine, whatever CUDA_VISIBLE_DEVICES says. */
  char name[128];
  Context *primary;
  int retain_count; /* Of the primary context. */
  size_t used;      /* Bytes of memory. */
} Device;

enum { CU_LIMIT_STACK_SIZE, CU_LIMIT_PRINTF_FIFO_SIZE, CU_LIMIT_MALLOC_HEAP_SIZE, LIMIT_COUNT };

struct Context {
  Kind kind;
  Device *device;
  unsigned long long id;
  unsigned flags;
  CUresult sticky_error; /* As on hardware, a kernel's fault fails every later call in its context. */
  size_t limits[LIMIT_COUNT], heap_used;
  struct Stream *streams;
  struct Module *modules;
};

static struct {
  bool initialized, forked, force_jit, disable_jit;
  int device_count;
  Device devices[MAX_DEVICES];
} driver;

static int driver_version(void);
static CUresult find_device(int ordinal, Device **device);
/* Returns the top of the thread's stack of contexts, unchecked, or NULL. */
static Context *top_context(void);
/* Fails if no context is current, if it has been destroyed, or if it has a sticky error. */
static CUresult current_context(Context **context);

/* ---- The Python service, ../service.py. ---- */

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

static CUresult call_service(const char *request, const Device *device, const Blob *parts, size_t count, Reply *reply);
static void free_reply(Reply *reply);
static void forget_service(void);
static inline Blob text_blob(const char *text) { return (Blob){strlen(text), (char *)text}; }

/* ---- Images and modules. ---- */

typedef struct {
  char flags[32]; /* For ptxas. */
  char *log;      /* The client's buffer for errors. */
  size_t log_size;
  void **log_used; /* Where the client wants the length of the log. */
} JitOptions;

static Blob measure_image(const void *image);
static Blob copy_blob(Blob blob);
static CUresult read_image(const char *path, Blob *image);
static JitOptions read_options(unsigned count, const int *keys, void **values);
static void write_log(const JitOptions *options, const char *text);

typedef struct Module Module;

typedef struct {
  unsigned offset, size;
} Param;

typedef struct {
  Kind kind;
  Module *module;
  char *name;
  int registers, static_shared, local, max_threads;
  int required_block[3]; /* From .reqntid, or zeros. */
  int max_dynamic_shared;
  unsigned param_count, param_size;
  Param *params;
  const CompiledKernel *compiled; /* NULL until the first launch. */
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
  uint64_t *addresses; /* One for each of `globals`. */
};

static CUresult load_module(Context *context, Blob image, JitOptions options, Module **module);
static void unload_module(Module *module);
static CUresult find_function(Module *module, const char *name, Function **function);
static CUresult find_global(Module *module, const char *name, CUdeviceptr *address, size_t *size);
/* Takes a CUfunction as it is, and finds the function of a library's CUkernel in the current context. */
static CUresult as_function(void *handle, Function **function);

/* ---- Memory. A device address is not the host's, so a client that reads through one crashes, as it would. ---- */

/* The order matters to the two functions that follow. */
typedef enum {
  ON_DEVICE,  /* From cuMemAlloc. */
  VARIABLE,   /* A module's .global variable. */
  CONSTANT,   /* A module's .const variable. */
  HEAP,       /* From a kernel's malloc(). */
  MAPPED,     /* From cuMemMap. */
  MANAGED,    /* From cuMemAllocManaged, or a module's managed variable. */
  PINNED,     /* From cuMemHostAlloc. */
  REGISTERED, /* From cuMemHostRegister. */
} Placement;

static inline bool is_host_accessible(Placement placement) { return placement >= MANAGED; }
static inline bool is_host_memory(Placement placement) { return placement >= PINNED; }

typedef struct {
  uint64_t start, size; /* `start` is the address that the client and its kernels use. */
  uint8_t *host;        /* Where the bytes really are. */
  Placement placement;
  Device *device;
  Context *context;
  bool no_access; /* It is mapped, but cuMemSetAccess has not granted access to it. */
  struct Backing *backing;
} Region;

static CUresult new_region(Context *context, size_t size, Placement placement, Region *region);
static void add_region(Region region);
/* Returns whether a region holds `address`. If none does, `region` is the nearest one below, or all zeros.
   Kernels look regions up, and may add them, from several threads. */
static bool find_region(uint64_t address, Region *region);
static bool remove_region(uint64_t start, Region *region);
static void release_region(Region region);
static void release_regions_of(Context *context);
static void *reserve_addresses(void *hint, size_t size);

/* ---- Streams. ---- */

typedef struct Stream Stream;
/* One operation in a stream, such as a copy or a launch. It is the first member of the operation's own struct. */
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
  bool queried;                 /* A query has returned ERROR_NOT_READY since work was last submitted. */
  uint64_t submitted, finished; /* Counts of operations. */
  Work *first, **last;
};

enum { CU_STREAM_NON_BLOCKING = 1 };
/* cuStreamCreate accepts no other flag. */
static inline bool is_non_blocking(const Stream *stream) { return stream && stream->flags; }

/* The null, legacy and per-thread handles give NULL: work on those is done at once. */
static CUresult find_stream(Stream *handle, Context *context, Stream **stream);
/* `work` is one allocation that starts with a Work, and is freed once it is done. */
static void submit(Context *context, Stream *stream, Work *work);
/* Performs pending work until the stream has finished `count` operations. */
static void run_until(Stream *stream, uint64_t count);
/* Performs the pending work of every stream, and returns the context's sticky error. */
static CUresult finish_context(Context *context);
/* As ENTER_CONTEXT, and also declares `stream`. */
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
