/* A function's attributes, and checking and submitting a launch. */
#include "vgpu.h"

#include <dlfcn.h>

/* Also declares `function`. */
#define ENTER_FUNCTION(handle) \
  ENTER();                     \
  Function *function;          \
  TRY(as_function(handle, &function))

enum { DYNAMIC_SHARED_LIMIT = 8, SHARED_CARVEOUT = 9 };

/* By the numbers of CUfunction_attribute. */
EXPORT(2020, cuFuncGetAttribute, int *value, int attribute, void *handle) {
  ENTER_FUNCTION(handle);
  int sm = function->module->context->device->sm;
  int values[16] = {function->max_threads, function->static_shared, 0, function->local, function->registers, sm, sm, 0,
                    function->dynamic_limit, -1};
  REQUIRE(value && attribute >= 0 && attribute < 16, ERROR_INVALID_VALUE);
  *value = values[attribute];
  return SUCCESS;
}
ALIAS(12000, cuKernelGetAttribute, cuFuncGetAttribute)

EXPORT(9000, cuFuncSetAttribute, void *handle, int attribute, int value) {
  ENTER_FUNCTION(handle);
  if (attribute == SHARED_CARVEOUT) return SUCCESS;
  int most = (function->module->context->device->shared_opt_in << 10) - function->static_shared;
  REQUIRE(attribute == DYNAMIC_SHARED_LIMIT && value >= 0 && value <= most, ERROR_INVALID_VALUE);
  function->dynamic_limit = value;
  return SUCCESS;
}

EXPORT(12000, cuKernelSetAttribute, int attribute, int value, void *handle, int ordinal) {
  return cuFuncSetAttribute(handle, attribute, value);
}

EXPORT(3000, cuFuncSetCacheConfig, void *handle, int preference) {
  ENTER_FUNCTION(handle);
  return SUCCESS;
}

EXPORT(12030, cuFuncGetName, const char **name, void *handle) {
  ENTER_FUNCTION(handle);
  *name = function->name;
  return SUCCESS;
}
ALIAS(12030, cuKernelGetName, cuFuncGetName)

EXPORT(12040, cuFuncGetParamInfo, void *handle, size_t index, size_t *offset, size_t *size) {
  ENTER_FUNCTION(handle);
  REQUIRE(index < function->param_count && offset, ERROR_INVALID_VALUE);
  *offset = function->params[index][0];
  if (size) *size = function->params[index][1];
  return SUCCESS;
}
ALIAS(12040, cuKernelGetParamInfo, cuFuncGetParamInfo)

EXPORT(6050, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, void *handle, int threads, size_t dynamic) {
  ENTER_FUNCTION(handle);
  REQUIRE(blocks && threads > 0, ERROR_INVALID_VALUE);
  const Device *device = function->module->context->device;
  size_t warps = (threads + 31) / 32, shared = dynamic + function->static_shared;
  size_t limits[] = {threads <= function->max_threads ? 16 : 0, device->threads_per_sm / 32 / warps,
                     65536 / (warps * 32 * (function->registers / 8 + 1) * 8),
                     (device->shared_per_sm << 10) / (shared ? shared : 1)};
  *blocks = limits[0];
  for (int i = 1; i < 4; i++)
    if (limits[i] < (size_t)*blocks) *blocks = limits[i];
  return SUCCESS;
}

EXPORT(6050, cuOccupancyMaxPotentialBlockSize, int *grid, int *block, void *handle, void *sizer, size_t dynamic,
       int limit) {
  ENTER_FUNCTION(handle);
  REQUIRE(grid && block, ERROR_INVALID_VALUE);
  *block = limit > 0 && limit < function->max_threads ? limit : function->max_threads;
  TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(grid, handle, *block, dynamic));
  *grid *= 8;
  return SUCCESS;
}

/* A kernel is translated when it is first launched, so that one that we cannot run spoils no other. */
static CUresult compile(Function *function) {
  Reply reply;
  Blob parts[] = {text_blob(function->module->id), text_blob(function->name)};
  CUresult result = ask("compile", function->module->context->device, parts, 2, &reply);
  void *library = result ? NULL : dlopen(reply.parts[0].data, RTLD_NOW | RTLD_LOCAL);
  if (library) function->compiled = dlsym(library, "vgpu_kernel");
  else result = result ? explain(result, reply.log) : explain(ERROR_OPERATING_SYSTEM, dlerror());
  free_reply(&reply);
  return result;
}

static CUresult check_shape(const Function *function, const unsigned *grid, const unsigned *block, unsigned dynamic) {
  REQUIRE(grid[0] - 1 < INT32_MAX && grid[1] - 1 < 65535 && grid[2] - 1 < 65535, ERROR_INVALID_VALUE);
  REQUIRE(block[0] - 1 < 1024 && block[1] - 1 < 1024 && block[2] - 1 < 64, ERROR_INVALID_VALUE);
  unsigned threads = block[0] * block[1] * block[2];
  REQUIRE(threads <= 1024 && dynamic <= (unsigned)function->dynamic_limit, ERROR_INVALID_VALUE);
  REQUIRE(!function->required[0] || !memcmp(function->required, block, sizeof function->required), ERROR_INVALID_VALUE);
  if (threads <= (unsigned)function->max_threads) return SUCCESS;
  return function->registers * threads > 65536 ? ERROR_LAUNCH_OUT_OF_RESOURCES : ERROR_INVALID_VALUE;
}

/* Arguments come as an array of pointers, or in `extra` as one buffer. */
static CUresult gather_params(const Function *function, void **pointers, void **extra, uint8_t *params) {
  enum { END, BUFFER, SIZE };
  if (pointers) {
    REQUIRE(!extra, ERROR_INVALID_VALUE);
    for (unsigned i = 0; i < function->param_count; i++) {
      REQUIRE(pointers[i], ERROR_INVALID_VALUE);
      memcpy(params + function->params[i][0], pointers[i], function->params[i][1]);
    }
    return SUCCESS;
  }
  void *given[3] = {0};
  for (; extra && (uintptr_t)*extra != END; extra += 2) {
    REQUIRE((uintptr_t)*extra <= SIZE, ERROR_INVALID_VALUE);
    given[(uintptr_t)*extra] = extra[1];
  }
  if (!function->param_size) return SUCCESS;
  REQUIRE(given[BUFFER] && given[SIZE] && *(size_t *)given[SIZE] >= function->param_size, ERROR_INVALID_VALUE);
  memcpy(params, given[BUFFER], function->param_size);
  return SUCCESS;
}

EXPORT(4000, cuLaunchKernel, void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
       unsigned dynamic, Stream *handle, void **pointers, void **extra) {
  ENTER_STREAM(handle);
  Function *function;
  TRY(as_function(kernel, &function));
  REQUIRE(function->module->context == context && (!stream || stream->context == context), ERROR_INVALID_HANDLE);
  Launch shape = {{run_launch}, function, {gx, gy, gz}, {bx, by, bz}, dynamic};
  TRY(check_shape(function, shape.grid, shape.block, dynamic));
  if (!function->compiled) TRY(compile(function));
  Launch *launch = memcpy(allocate(sizeof shape + function->param_size), &shape, sizeof shape);
  CUresult result = gather_params(function, pointers, extra, launch->params);
  if (result) free(launch);
  else submit(context, stream, &launch->work);
  return result;
}

typedef struct {
  int id, padding, value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], dynamic;
  Stream *stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

EXPORT(11060, cuLaunchKernelEx, const LaunchConfig *c, void *kernel, void **pointers, void **extra) {
  enum { COOPERATIVE = 2, CLUSTER_SIZE = 4 };
  REQUIRE(c, ERROR_INVALID_VALUE);
  for (const LaunchAttribute *a = c->attributes; a < c->attributes + c->attribute_count; a++)
    if ((a->id == COOPERATIVE && a->value[0]) || (a->id == CLUSTER_SIZE && a->value[0] * a->value[1] * a->value[2] > 1))
      return explain(ERROR_NOT_SUPPORTED, "the virtual GPU supports neither cooperative launches nor clusters");
  return cuLaunchKernel(kernel, c->grid[0], c->grid[1], c->grid[2], c->block[0], c->block[1], c->block[2], c->dynamic,
                        c->stream, pointers, extra);
}
FAILING(9000, cuLaunchCooperativeKernel, ERROR_NOT_SUPPORTED)
