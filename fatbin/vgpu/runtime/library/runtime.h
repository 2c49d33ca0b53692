/* What the files of our runtime library share.
 *
 * ../../libraries.py compiles every .c file in this folder as one translation unit, once for each CUDA_MAJOR. No header
 * of NVIDIA's is used. Every handle is the driver's, and so is every error code that both libraries have.
 *
 * To add a call, define it in the file for its subject, with the parameters of cuda_runtime_api.h:
 *
 *     API(Error, cudaStreamCreate, Handle *stream) {
 *       ENTER();
 *       return DRIVER(cuStreamCreate, stream, 0);
 *     }
 *
 * 1. Start the line with API or FORWARD, unindented: ../libcudart.py finds the symbols by those lines, and defines the
 *    rest of ../symbols.csv as UNSUPPORTED or as their per-thread forms.
 * 2. Declare the driver's call in driver_api.h. If the two have the same parameters, use FORWARD instead.
 * 3. Make each error with `fail`, REQUIRE or DRIVER, which also keep it for cudaGetLastError.
 * 4. Test it in fixtures/programs/. tests/fatbin/vgpu/test_interface.py checks its parameters against the headers.
 */
#pragma once
#include "../../cuda_types.h"
#include "../../per_thread.h"

/* The values of cudaError_t that this library makes or looks for. */
typedef enum {
  SUCCESS = 0,
  ERROR_INVALID_VALUE = 1,
  ERROR_INVALID_CONFIGURATION = 9,
  ERROR_INVALID_PITCH_VALUE = 12,
  ERROR_INVALID_SYMBOL = 13,
  ERROR_INVALID_MEMCPY_DIRECTION = 21,
  ERROR_INSUFFICIENT_DRIVER = 35,
  ERROR_CALL_REQUIRES_NEWER_DRIVER = 36,
  ERROR_MISSING_CONFIGURATION = 52,
  ERROR_INVALID_DEVICE_FUNCTION = 98,
  ERROR_INVALID_DEVICE = 101,
  ERROR_INVALID_RESOURCE_HANDLE = 400,
  ERROR_NOT_READY = 600,
  ERROR_NOT_SUPPORTED = 801,
} Error;

/* A context, module, function, stream, event or graph. */
typedef void *Handle;

typedef struct {
  uint32_t x, y, z;
} Dim3;

/* This has the layout of cudaPitchedPtr. `width` counts bytes. */
typedef struct {
  void *address;
  size_t pitch, width, height;
} PitchedPointer;

#include "driver_api.h"

/* ---- Failing. ---- */

/* Keeps an error as the thread's last, and returns it. */
static Error fail(Error error);

/* A real GPU would run a kernel that the virtual one refuses, so a correct program may not check that launch. Every
   wait, in any thread, then fails instead, until cudaGetLastError has returned that error. */
static Error fail_refused_launch(void);
static Error check_no_kernel_was_refused(void);
static void forget_refused_kernel(void);

#define TRY(expression)           \
  do {                            \
    Error failure = (expression); \
    if (failure) return failure;  \
  } while (0)
#define REQUIRE(condition, error) \
  if (!(condition)) return fail(error)

/* ---- Calling the driver. ---- */

/* Returns NULL if the driver lacks the symbol, or there is no driver. */
static void *driver_symbol(const char *name);

/* Calls the driver, and leaves the thread's last error alone. */
#define ASK_DRIVER(name, ...) CALL_AS(__typeof__(name), #name, __VA_ARGS__)
#define DRIVER(name, ...) fail(ASK_DRIVER(name, __VA_ARGS__))
#define CALL_AS(type, name, ...)                                               \
  ({                                                                           \
    static __typeof__(type) *entry_point;                                      \
    if (!entry_point) entry_point = driver_symbol(name);                       \
    entry_point ? entry_point(__VA_ARGS__) : ERROR_CALL_REQUIRES_NEWER_DRIVER; \
  })

/* The null stream is the thread's own in a call whose name ends in _ptds or _ptsz. */
static inline Handle real_stream(Handle stream) { return !stream && null_is_per_thread ? STREAM_PER_THREAD : stream; }

/* ---- Defining calls. ---- */

static Error start_driver(void);
/* Makes sure that the thread has a current context: its own, or else the primary one of device 0. */
static Error enter(void);
#define ENTER() TRY(enter())

#define API(type, name, ...) type name(__VA_ARGS__)
/* Defines a call that passes its arguments to a driver call with the same parameters. Both lists have parentheses. */
#define FORWARD(name, driver_name, parameters, arguments)                                \
  Error name parameters {                                                                \
    ENTER();                                                                             \
    return fail(CALL_AS(Error parameters, #driver_name, WITHOUT_PARENTHESES arguments)); \
  }
#define WITHOUT_PARENTHESES(...) __VA_ARGS__
#define UNSUPPORTED(name)             \
  Error name(void) {                  \
    REPORT_UNSUPPORTED();             \
    return fail(ERROR_NOT_SUPPORTED); \
  }

/* ---- What programs have registered. Both load the symbol's module into the current context, if need be. ---- */

/* `kernel` is a kernel's address on the host, or a handle of the driver's. */
static Error find_function(const void *kernel, Handle *function);
static Error find_variable(const void *variable, void **address, size_t *size);
/* Forgets the modules of a context that has been reset. They are loaded again when they are needed. */
static void forget_modules(Handle context);

/* ---- The tables that ../libcudart.py generates. Each ends with a row of zeros. ---- */

typedef struct {
  int code;
  const char *text;
} ErrorText;
extern const ErrorText error_names[];

/* A field of cudaDeviceProp that is a device attribute. */
typedef struct {
  int attribute;
  size_t offset;
} Property;
extern const Property properties_11[], properties_12[], properties_13[];
extern const size_t properties_size_11, properties_size_12, properties_size_13;
