/* A function's attributes and occupancy, and the calls that check a launch and submit it. run.c runs it. */
#include "vgpu.h"

#include <dlfcn.h>

/* Also declares `function`. */
#define ENTER_FUNCTION(handle) \
  ENTER();                     \
  Function *function;          \
  TRY(as_function(handle, &function))

enum {
  CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK = 0,
  CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1,
  CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES = 3,
  CU_FUNC_ATTRIBUTE_NUM_REGS = 4,
  CU_FUNC_ATTRIBUTE_PTX_VERSION = 5,
  CU_FUNC_ATTRIBUTE_BINARY_VERSION = 6,
  CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
  CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT = 9,
  CU_FUNC_ATTRIBUTE_MAX = 16,
};
enum { CU_SHAREDMEM_CARVEOUT_DEFAULT = -1 };

/* An attribute that is not listed is 0. */
EXPORT(2020, cuFuncGetAttribute, int *value, int attribute, void *handle) {
  ENTER_FUNCTION(handle);
  int sm = function->module->context->device->sm;
  int values[CU_FUNC_ATTRIBUTE_MAX] = {
      [CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = function->max_threads,
      [CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = function->static_shared,
      [CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = function->local,
      [CU_FUNC_ATTRIBUTE_NUM_REGS] = function->registers,
      [CU_FUNC_ATTRIBUTE_PTX_VERSION] = sm,
      [CU_FUNC_ATTRIBUTE_BINARY_VERSION] = sm,
      [CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = function->max_dynamic_shared,
      [CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = CU_SHAREDMEM_CARVEOUT_DEFAULT,
  };
  REQUIRE(value && attribute >= 0 && attribute < CU_FUNC_ATTRIBUTE_MAX, ERROR_INVALID_VALUE);
  *value = values[attribute];
  return SUCCESS;
}
ALIAS(12000, cuKernelGetAttribute, cuFuncGetAttribute)

EXPORT(9000, cuFuncSetAttribute, void *handle, int attribute, int value) {
  ENTER_FUNCTION(handle);
  if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return SUCCESS;
  REQUIRE(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, ERROR_INVALID_VALUE);
  int most = function->module->context->device->shared_opt_in_kib * 1024 - function->static_shared;
  REQUIRE(value >= 0 && value <= most, ERROR_INVALID_VALUE);
  function->max_dynamic_shared = value;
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
  *offset = function->params[index].offset;
  if (size) *size = function->params[index].size;
  return SUCCESS;
}
ALIAS(12040, cuKernelGetParamInfo, cuFuncGetParamInfo)

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

EXPORT(6050, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, void *handle, int threads,
       size_t dynamic_shared) {
  ENTER_FUNCTION(handle);
  REQUIRE(blocks && threads > 0, ERROR_INVALID_VALUE);
  const Device *device = function->module->context->device;
  size_t warps = (threads + WARP_SIZE - 1) / WARP_SIZE;
  size_t registers_per_thread = (function->registers / 8 + 1) * 8;
  size_t shared = dynamic_shared + function->static_shared;
  size_t most = threads <= function->max_threads ? MAX_BLOCKS_PER_MULTIPROCESSOR : 0;
  most = smaller(most, device->threads_per_sm / WARP_SIZE / warps);
  most = smaller(most, MAX_REGISTERS / (warps * WARP_SIZE * registers_per_thread));
  most = smaller(most, device->shared_per_sm_kib * 1024 / (shared ? shared : 1));
  *blocks = most;
  return SUCCESS;
}

EXPORT(6050, cuOccupancyMaxPotentialBlockSize, int *grid, int *block, void *handle, void *block_size_to_shared,
       size_t dynamic_shared, int limit) {
  ENTER_FUNCTION(handle);
  REQUIRE(grid && block, ERROR_INVALID_VALUE);
  *block = limit > 0 && limit < function->max_threads ? limit : function->max_threads;
  TRY(cuOccupancyMaxActiveBlocksPerMultiprocessor(grid, handle, *block, dynamic_shared));
  *grid *= MULTIPROCESSOR_COUNT;
  return SUCCESS;
}

/* A kernel is translated when it is first launched, so that an unsupported one does not fail its whole module. */
static CUresult compile(Function *function) {
  Reply reply;
  Blob parts[] = {text_blob(function->module->id), text_blob(function->name)};
  CUresult result = call_service("compile", function->module->context->device, parts, 2, &reply);
  if (result) {
    explain(result, reply.log);
  } else {
    void *library = dlopen(reply.parts[0].data, RTLD_NOW | RTLD_LOCAL);
    if (library) function->compiled = dlsym(library, "vgpu_kernel");
    else result = explain(ERROR_OPERATING_SYSTEM, dlerror());
  }
  free_reply(&reply);
  return result;
}

static bool is_valid_dimension(unsigned size, unsigned most) { return size >= 1 && size <= most; }

static CUresult check_dimensions(const Function *function, const unsigned *grid, const unsigned *block,
                                 unsigned dynamic_shared) {
  REQUIRE(is_valid_dimension(grid[0], MAX_GRID_DIM_X), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(grid[1], MAX_GRID_DIM_YZ), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(grid[2], MAX_GRID_DIM_YZ), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(block[0], MAX_BLOCK_DIM_XY), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(block[1], MAX_BLOCK_DIM_XY), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(block[2], MAX_BLOCK_DIM_Z), ERROR_INVALID_VALUE);
  unsigned threads = block[0] * block[1] * block[2];
  REQUIRE(threads <= MAX_THREADS_PER_BLOCK, ERROR_INVALID_VALUE);
  REQUIRE(dynamic_shared <= (unsigned)function->max_dynamic_shared, ERROR_INVALID_VALUE);
  if (function->required_block[0]) {
    REQUIRE(!memcmp(function->required_block, block, sizeof function->required_block), ERROR_INVALID_VALUE);
  }
  if (threads <= (unsigned)function->max_threads) return SUCCESS;
  return function->registers * threads > MAX_REGISTERS ? ERROR_LAUNCH_OUT_OF_RESOURCES : ERROR_INVALID_VALUE;
}

enum { CU_LAUNCH_PARAM_END, CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE };

/* Arguments come as an array of pointers, or as one buffer that `extra`, a list of keys and values, describes. */
static CUresult gather_params(const Function *function, void **pointers, void **extra, uint8_t *params) {
  if (pointers) {
    REQUIRE(!extra, ERROR_INVALID_VALUE);
    for (unsigned i = 0; i < function->param_count; i++) {
      REQUIRE(pointers[i], ERROR_INVALID_VALUE);
      memcpy(params + function->params[i].offset, pointers[i], function->params[i].size);
    }
    return SUCCESS;
  }
  const void *buffer = NULL;
  const size_t *buffer_size = NULL;
  for (; extra && (uintptr_t)extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    uintptr_t key = (uintptr_t)extra[0];
    if (key == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    else if (key == CU_LAUNCH_PARAM_BUFFER_SIZE) buffer_size = extra[1];
    else return ERROR_INVALID_VALUE;
  }
  if (!function->param_size) return SUCCESS;
  REQUIRE(buffer && buffer_size && *buffer_size >= function->param_size, ERROR_INVALID_VALUE);
  memcpy(params, buffer, function->param_size);
  return SUCCESS;
}

EXPORT(4000, cuLaunchKernel, void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
       unsigned dynamic_shared, Stream *handle, void **pointers, void **extra) {
  ENTER_STREAM(handle);
  Function *function;
  TRY(as_function(kernel, &function));
  REQUIRE(function->module->context == context && (!stream || stream->context == context), ERROR_INVALID_HANDLE);
  Launch header = {{run_launch}, function, {gx, gy, gz}, {bx, by, bz}, dynamic_shared};
  TRY(check_dimensions(function, header.grid, header.block, dynamic_shared));
  if (!function->compiled) TRY(compile(function));
  Launch *launch = allocate(sizeof header + function->param_size);
  memcpy(launch, &header, sizeof header);
  CUresult result = gather_params(function, pointers, extra, launch->params);
  if (result) free(launch);
  else submit(context, stream, &launch->work);
  return result;
}

/* These have the layouts of CUlaunchAttribute and CUlaunchConfig. */
typedef struct {
  int id, padding, value[16];
} LaunchAttribute;

typedef struct {
  unsigned grid[3], block[3], dynamic_shared;
  Stream *stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} LaunchConfig;

enum { CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2, CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4 };

EXPORT(11060, cuLaunchKernelEx, const LaunchConfig *config, void *kernel, void **pointers, void **extra) {
  REQUIRE(config, ERROR_INVALID_VALUE);
  for (unsigned i = 0; i < config->attribute_count; i++) {
    int id = config->attributes[i].id;
    const int *value = config->attributes[i].value;
    bool cooperative = id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && value[0];
    bool clustered = id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && value[0] * value[1] * value[2] > 1;
    if (cooperative || clustered)
      return explain(ERROR_NOT_SUPPORTED, "the virtual GPU supports neither cooperative launches nor clusters");
  }
  const unsigned *grid = config->grid, *block = config->block;
  return cuLaunchKernel(kernel, grid[0], grid[1], grid[2], block[0], block[1], block[2], config->dynamic_shared,
                        config->stream, pointers, extra);
}
FAILING(9000, cuLaunchCooperativeKernel, ERROR_NOT_SUPPORTED)
