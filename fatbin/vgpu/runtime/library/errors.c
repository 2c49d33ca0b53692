/* Each thread's last error, and the names and descriptions of errors. */
#include "runtime.h"

static __thread Error last_error;
static __thread bool last_error_is_refused_launch;
static bool kernel_was_refused; /* This one is for the whole process. */

static Error fail(Error error) {
  if (error && error != ERROR_NOT_READY) {
    last_error = error;
    last_error_is_refused_launch = false;
  }
  return error;
}

static Error fail_refused_launch(void) {
  last_error = ERROR_NOT_SUPPORTED;
  last_error_is_refused_launch = true;
  kernel_was_refused = true;
  return last_error;
}

static Error check_no_kernel_was_refused(void) {
  if (!kernel_was_refused) return SUCCESS;
  static bool said;
  if (!said) report("the program waits for the results of a kernel that could not be run");
  said = true;
  return fail_refused_launch();
}

static void forget_refused_kernel(void) { kernel_was_refused = false; }

API(Error, cudaPeekAtLastError, void) { return last_error; }

API(Error, cudaGetLastError, void) {
  Error error = last_error;
  last_error = SUCCESS;
  if (last_error_is_refused_launch) forget_refused_kernel();
  last_error_is_refused_launch = false;
  return error;
}

/* People and scripts search logs for these, so they are worded as NVIDIA's runtime words them. Any other error is
   described by its name. */
static const ErrorText descriptions[] = {
    {0, "no error"},
    {1, "invalid argument"},
    {2, "out of memory"},
    {3, "initialization error"},
    {9, "invalid configuration argument"},
    {13, "invalid device symbol"},
    {35, "CUDA driver version is insufficient for CUDA runtime version"},
    {98, "invalid device function"},
    {100, "no CUDA-capable device is detected"},
    {101, "invalid device ordinal"},
    {209, "no kernel image is available for execution on the device"},
    {222, "the provided PTX was compiled with an unsupported toolchain."},
    {400, "invalid resource handle"},
    {500, "named symbol not found"},
    {600, "device not ready"},
    {700, "an illegal memory access was encountered"},
    {701, "too many resources requested for launch"},
    {710, "device-side assert triggered"},
    {716, "misaligned address"},
    {719, "unspecified launch failure"},
    {801, "operation not supported"},
    {0},
};

static const char *text_of(int code, const ErrorText *table, const char *otherwise) {
  while (table->text && table->code != code) table++;
  return table->text ? table->text : otherwise;
}

API(const char *, cudaGetErrorName, int code) { return text_of(code, error_names, "unrecognized error code"); }
API(const char *, cudaGetErrorString, int code) { return text_of(code, descriptions, cudaGetErrorName(code)); }
