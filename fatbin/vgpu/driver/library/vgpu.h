/* The types, macros and declarations that the files of the virtual driver, libcuda.so.1, share.
 *
 * ../../libraries.py compiles every .c file in this folder as one translation unit, so shared functions are static, and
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
 *    driver version with the symbol, as in ../symbols.csv, and the name includes any suffix such as _v2.
 *    Only the symbols of that table are exported. libcuda.py defines the rest of them, as UNSUPPORTED or PER_THREAD.
 * 2. Open the body with one of the ENTER macros, unless it only forwards to another call.
 * 3. Check arguments with REQUIRE, and pass errors on with TRY. A new CUresult goes in RESULTS.
 * 4. Test it in tests/fatbin/vgpu/test_clients.py. The library is rebuilt whenever a source changes.
 */
#pragma once
#include "../../cuda_types.h"
#include "../../per_thread.h"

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
  X(ERROR_ILLEGAL_STATE, 401)                  \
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
  X(ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, 720)   \
  X(ERROR_NOT_SUPPORTED, 801)                  \
  X(ERROR_SYSTEM_NOT_READY, 802)               \
  X(ERROR_SYSTEM_DRIVER_MISMATCH, 803)         \
  X(ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE, 804) \
  X(ERROR_STREAM_CAPTURE_UNSUPPORTED, 900)     \
  X(ERROR_STREAM_CAPTURE_INVALIDATED, 901)     \
  X(ERROR_STREAM_CAPTURE_MERGE, 902)           \
  X(ERROR_STREAM_CAPTURE_UNMATCHED, 903)       \
  X(ERROR_STREAM_CAPTURE_UNJOINED, 904)        \
  X(ERROR_STREAM_CAPTURE_ISOLATION, 905)       \
  X(ERROR_STREAM_CAPTURE_IMPLICIT, 906)        \
  X(ERROR_CAPTURED_EVENT, 907)                 \
  X(ERROR_STREAM_CAPTURE_WRONG_THREAD, 908)    \
  X(ERROR_GRAPH_EXEC_UPDATE_FAILURE, 910)      \
  X(ERROR_INVALID_CLUSTER_SIZE, 912)           \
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
/* Exports a call that is not implemented. */
#define UNSUPPORTED(since, symbol) \
  EXPORT(since, symbol, void) {    \
    ENTER_ANY_TIME();              \
    REPORT_UNSUPPORTED();          \
    return ERROR_NOT_SUPPORTED;    \
  }
/* Exports the form of a call for which the null stream is the thread's own. */
#define PER_THREAD(since, symbol, original) \
  DEFINE_PER_THREAD(symbol, original)       \
  REGISTER(since, symbol);
/* Exports a call that always fails, as it would on a real machine like this one. */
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

static pthread_mutex_t driver_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static CUresult begin_call(const char *function);
/* Holds the driver's lock until the call returns, traces the call, and fails it if `fatbin vgpu --fail` says so. */
#define ENTER_ANY_TIME() \
  HOLD(&driver_lock);    \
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

/* Reports why a call fails, and returns `result`. cuGetErrorString then gives the same words for that result. */
static CUresult explain(CUresult result, const char *text);
/* `alignment` is a power of two. */
static inline uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

/* ---- Handles. Objects are never freed, only marked dead, so that a stale handle is an error and not a crash. ---- */

/* Every object starts with its Kind. The values are arbitrary, so that other memory is unlikely to pass for one. */
typedef enum {
  DEAD,
  CONTEXT = 0x76677001, MODULE, FUNCTION, LINK, LIBRARY, KERNEL, STREAM, EVENT, BACKING, GRAPH, NODE, EXECUTABLE_GRAPH,
} Kind;
#define HOST_PAGE_SIZE 4096
/* Whether `handle` is a live object of the wanted kind. NULL and other small integers are never dereferenced. */
#define IS(handle, wanted) ((uintptr_t)(handle) > HOST_PAGE_SIZE && *(Kind *)(handle) == (wanted))

/* ---- Devices and contexts. ---- */

/* These limits are the same on every virtual device. Those that differ come from ../../machines.csv. */
#define DEVICE_MEMORY (16ull << 30)
enum {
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
  MAX_PORTABLE_CLUSTER_SIZE = 8,
  MAX_CLUSTER_SIZE = 16,
};
/* The first capabilities with these features. */
enum { SM_WITH_COOPERATIVE_LAUNCH = 60, SM_WITH_PAGE_FAULTS = 60, SM_WITH_RESERVED_SHARED = 80, SM_WITH_CLUSTERS = 90 };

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
  Context *next; /* In the list of all contexts. */
};

static struct {
  bool initialized, forked, force_jit, disable_jit;
  uint64_t call_count;
  Context *contexts;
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
  char flags[32];  /* For ptxas. */
  unsigned target; /* The value of CU_JIT_TARGET, or 0. */
  char *log;       /* The client's buffer for errors. */
  size_t log_size;
  void **log_used; /* Where the client wants the length of the log. */
} JitOptions;

static Blob measure_image(const void *image);
/* Returns the fatbins that a device link joined, as a list that ends with NULL; or NULL for any other image. */
static const void *const *linked_objects(const void *image);
static Blob copy_blob(Blob blob);
static CUresult read_image(const char *path, Blob *image);
static JitOptions read_options(unsigned count, const int *keys, void **values);
static void write_log(const JitOptions *options, const char *text);

typedef struct Module Module;

typedef struct {
  unsigned offset, size; /* As the cubin has them, and so the client. */
  unsigned ptx_offset;   /* Where the translated kernel looks for it. */
} Param;

typedef struct {
  Kind kind;
  Module *module;
  char *name;
  int registers, static_shared, local, max_threads;
  int ptx_version, binary_version;
  int required_block[3], required_cluster[3]; /* From .reqntid and .reqnctapercluster, or zeros. */
  int needs_cluster, max_cluster_size;        /* From .explicitcluster, and from .maxclusterrank or 0. */
  int max_dynamic_shared, carveout, allows_large_clusters;
  unsigned param_count, param_size, ptx_param_size;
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

/* `objects` is as `linked_objects` returns it. */
static CUresult load_module(Context *context, Blob image, const void *const *objects, JitOptions options,
                            Module **module);
static void unload_module(Module *module);
static CUresult find_function(Module *module, const char *name, Function **function);
static CUresult find_global(Module *module, const char *name, CUdeviceptr *address, size_t *size);
/* Takes a CUfunction as it is, and finds the function of a library's CUkernel in the current context. */
static CUresult as_function(void *handle, Function **function);
/* How many blocks of the function fit on one multiprocessor. */
static unsigned resident_blocks(const Function *function, unsigned threads, size_t dynamic_shared);
static unsigned largest_cluster(const Function *function);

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
  uint64_t id; /* No other region of the process ever has it. */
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
/* The values of CUgraphNodeType. */
typedef enum { KERNEL_NODE, MEMCPY_NODE, MEMSET_NODE, HOST_NODE, NOT_A_NODE = -1 } NodeType;
struct Work {
  void (*perform)(Context *, Work *);
  NodeType type;
  size_t size; /* Of the whole struct, which a graph copies. */
  Work *next;
};

typedef struct Capture Capture;
typedef struct {
  size_t count;
  struct Node **items;
} NodeSet;

struct Stream {
  Kind kind;
  Context *context;
  Stream *next;
  unsigned flags;
  int priority;
  bool queried;                 /* A query has returned ERROR_NOT_READY since work was last submitted. */
  uint64_t submitted, finished; /* Counts of operations. */
  Work *first, **last;
  pthread_t owner;  /* Set only for a thread's own default stream. */
  Capture *capture; /* The capture that it is part of, if any. */
  NodeSet frontier; /* What its next captured operation will depend on. */
};

typedef struct {
  Kind kind;
  unsigned flags;
  Context *context;
  bool recorded;
  Stream *stream;
  uint64_t count; /* The event is complete once `stream` has finished this many operations. */
  uint64_t time;
  Capture *capture; /* The capture that it was last recorded in, if any, and the stream's frontier then. */
  NodeSet frontier;
} Event;

enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };

enum { CU_STREAM_NON_BLOCKING = 1 };
/* cuStreamCreate accepts no other flag. */
static inline bool is_non_blocking(const Stream *stream) { return stream && stream->flags; }

/* The legacy default stream is NULL. */
static CUresult find_stream(Stream *handle, Context *context, Stream **stream);
/* `work` is one allocation that starts with a Work, and is freed once it is done. This fails only in a capture. */
static CUresult submit(Context *context, Stream *stream, Work *work);
static Work *copy_work(const Work *work);
/* Tells a client that polls, once, that the stream has yet to finish `count` operations. Then it finishes them. */
static CUresult query(Stream *stream, uint64_t count);
static CUresult record_event(Context *context, Stream *stream, Event *event);
/* Performs pending work until the stream has finished `count` operations. */
static void run_until(Stream *stream, uint64_t count);
/* Performs the pending work of every stream, and returns the context's sticky error. */
static CUresult finish_context(Context *context);
/* Makes sure that deferred work gets done even if the client makes no further call. */
static void start_watchdog(void);
/* As ENTER_CONTEXT, and also declares `stream`. */
#define ENTER_STREAM(handle) \
  ENTER_CONTEXT();           \
  Stream *stream;            \
  TRY(find_stream(handle, context, &stream))
/* The same, for calls that need no current context, as a stream knows its own. */
#define ENTER_OWN_CONTEXT(handle)                                   \
  ENTER();                                                          \
  Context *context = IS(handle, STREAM) ? (handle)->context : NULL; \
  if (!context) TRY(current_context(&context));                     \
  Stream *stream;                                                   \
  TRY(find_stream(handle, context, &stream))

/* ---- Graphs, and capturing them. ---- */

typedef struct Node {
  Kind kind;
  Work *work;
  NodeSet dependencies;
  bool joined; /* For the end of a capture: the origin stream waits for it. */
} Node;

typedef struct {
  Kind kind;
  Context *context;
  NodeSet nodes; /* In the order of their capture, so each comes after those that it depends on. */
} Graph;

static void add_node(NodeSet *set, Node *node);
static void destroy_graph(Graph *graph);
static inline bool is_capturing(const Stream *stream) { return stream && stream->capture; }
static CUresult capture_work(Stream *stream, Work *work);
static CUresult capture_record(Stream *stream, Event *event);
static CUresult capture_wait(Stream *stream, const Event *event);
/* Spoils the capture, says why, and returns `result`. */
static CUresult invalidate(Capture *capture, CUresult result, const char *why);
/* Each of these fails, and spoils the capture, if one that is under way forbids the call. An unsafe call is one that
   a graph cannot replay, such as an allocation or a wait. */
static CUresult check_unsafe_call(void);
static CUresult check_legacy_stream(const Context *context);
static CUresult check_stream_wait(const Context *context, const Stream *stream);
static CUresult check_context_wait(const Context *context);
static void end_captures_of(const Context *context);

/* ---- Launches. ---- */

typedef struct {
  Work work;
  Function *function;
  uint32_t grid[3], block[3], dynamic_shared;
  uint32_t cluster[3]; /* Ones, unless `is_explicit_cluster`. */
  bool is_explicit_cluster, is_cooperative;
  _Alignas(16) uint8_t params[];
} Launch;

static void run_launch(Context *context, Work *launch);
static uint64_t nanoseconds(void);
static inline uint64_t volume(const uint32_t *sizes) { return (uint64_t)sizes[0] * sizes[1] * sizes[2]; }
