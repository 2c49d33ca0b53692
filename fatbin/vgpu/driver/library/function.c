/* A function's attributes, and its occupancy. */
#include "vgpu.h"

/* Also declares `function`. */
#define ENTER_FUNCTION(handle) \
  ENTER();                     \
  Function *function;          \
  TRY(as_function(handle, &function))

/* An attribute that is not listed is 0. */
EXPORT(2020, cuFuncGetAttribute, int *value, int attribute, void *handle) {
  ENTER_FUNCTION(handle);
  int values[FUNC_ATTRIBUTE_MAX] = {
      [FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK] = function->max_threads,
      [FUNC_ATTRIBUTE_SHARED_SIZE_BYTES] = function->static_shared,
      [FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES] = function->local,
      [FUNC_ATTRIBUTE_NUM_REGS] = function->registers,
      [FUNC_ATTRIBUTE_PTX_VERSION] = function->ptx_version,
      [FUNC_ATTRIBUTE_BINARY_VERSION] = function->binary_version,
      [FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES] = function->max_dynamic_shared,
      [FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT] = function->carveout,
      [FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET] = function->needs_cluster,
      [FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH] = function->required_cluster[0],
      [FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT] = function->required_cluster[1],
      [FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH] = function->required_cluster[2],
      [FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = function->allows_large_clusters,
  };
  REQUIRE(value && attribute >= 0 && attribute < FUNC_ATTRIBUTE_MAX, ERROR_INVALID_VALUE);
  *value = values[attribute];
  return SUCCESS;
}

/* A library's kernel is found in the current context, so it can answer for no other device. */
static CUresult check_is_current(int ordinal) {
  Context *context;
  Device *device;
  TRY(find_device(ordinal, &device));
  TRY(current_context(&context));
  if (device == context->device) return SUCCESS;
  return explain(ERROR_NOT_SUPPORTED, "a kernel's attributes are supported only for the current device");
}

EXPORT(12000, cuKernelGetAttribute, int *value, int attribute, void *handle, int ordinal) {
  ENTER();
  TRY(check_is_current(ordinal));
  return cuFuncGetAttribute(value, attribute, handle);
}

EXPORT(9000, cuFuncSetAttribute, void *handle, int attribute, int value) {
  ENTER_FUNCTION(handle);
  int most_dynamic_shared = function->module->context->device->shared_opt_in_kib * 1024 - function->static_shared;
  switch (attribute) {
    case FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      REQUIRE(value >= 0 && value <= most_dynamic_shared, ERROR_INVALID_VALUE);
      function->max_dynamic_shared = value;
      return SUCCESS;
    case FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
      function->carveout = value;
      return SUCCESS;
    case FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH:
    case FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT:
    case FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH:
      REQUIRE(value >= 0, ERROR_INVALID_VALUE);
      function->required_cluster[attribute - FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH] = value;
      return SUCCESS;
    case FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
      function->allows_large_clusters = value != 0;
      return SUCCESS;
    case FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE: return SUCCESS;
    default: return ERROR_INVALID_VALUE;
  }
}

EXPORT(12000, cuKernelSetAttribute, int attribute, int value, void *handle, int ordinal) {
  ENTER();
  TRY(check_is_current(ordinal));
  return cuFuncSetAttribute(handle, attribute, value);
}

/* There is no cache to configure. */
EXPORT(3000, cuFuncSetCacheConfig, void *handle, int preference) {
  ENTER_FUNCTION(handle);
  return SUCCESS;
}
ALIAS(4020, cuFuncSetSharedMemConfig, cuFuncSetCacheConfig)

/* Only cuLaunchGrid, which is not supported, would use these sizes. PyCUDA sets them and then launches without it. */
EXPORT(2000, cuFuncSetBlockShape, void *handle, int x, int y, int z) {
  ENTER_FUNCTION(handle);
  return SUCCESS;
}
EXPORT(2000, cuFuncSetSharedSize, void *handle, unsigned size) {
  ENTER_FUNCTION(handle);
  return SUCCESS;
}

EXPORT(12030, cuFuncGetName, const char **name, void *handle) {
  ENTER_FUNCTION(handle);
  *name = function->name;
  return SUCCESS;
}
ALIAS(12030, cuKernelGetName, cuFuncGetName)

EXPORT(11000, cuFuncGetModule, Module **module, void *handle) {
  ENTER_FUNCTION(handle);
  *module = function->module;
  return SUCCESS;
}

EXPORT(12040, cuFuncGetParamInfo, void *handle, size_t index, size_t *offset, size_t *size) {
  ENTER_FUNCTION(handle);
  REQUIRE(index < function->param_count && offset, ERROR_INVALID_VALUE);
  *offset = function->params[index].offset;
  if (size) *size = function->params[index].size;
  return SUCCESS;
}
ALIAS(12040, cuKernelGetParamInfo, cuFuncGetParamInfo)

enum { REGISTER_UNIT = 8 };

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static unsigned resident_blocks(const Function *function, unsigned threads, size_t dynamic_shared) {
  const Device *device = function->module->context->device;
  if (threads > (unsigned)function->max_threads) return 0;
  size_t whole_threads = align_up(threads, WARP_SIZE);
  size_t registers = whole_threads * align_up(function->registers, REGISTER_UNIT);
  size_t shared = dynamic_shared + function->static_shared;
  size_t most = smaller(MAX_BLOCKS_PER_MULTIPROCESSOR, device->threads_per_sm / whole_threads);
  if (registers) most = smaller(most, MAX_REGISTERS / registers);
  if (shared) most = smaller(most, device->shared_per_sm_kib * 1024 / shared);
  return most;
}

static unsigned largest_cluster(const Function *function) {
  unsigned most = function->allows_large_clusters ? MAX_CLUSTER_SIZE : MAX_PORTABLE_CLUSTER_SIZE;
  return function->max_cluster_size ? smaller(most, function->max_cluster_size) : most;
}

EXPORT(6050, cuOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, void *handle, int threads,
       size_t dynamic_shared) {
  ENTER_FUNCTION(handle);
  REQUIRE(blocks && threads > 0, ERROR_INVALID_VALUE);
  *blocks = resident_blocks(function, threads, dynamic_shared);
  return SUCCESS;
}

EXPORT(7000, cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int *blocks, void *handle, int threads,
       size_t dynamic_shared, unsigned flags) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, handle, threads, dynamic_shared);
}

/* Takes the largest of the block sizes that keep the most threads resident. */
EXPORT(6050, cuOccupancyMaxPotentialBlockSize, int *grid, int *block, void *handle, size_t (*shared_for)(int threads),
       size_t dynamic_shared, int limit) {
  ENTER_FUNCTION(handle);
  REQUIRE(grid && block, ERROR_INVALID_VALUE);
  *grid = *block = 0;
  int most_threads = 0;
  int threads = limit > 0 ? smaller(limit, function->max_threads) : function->max_threads;
  for (; threads > 0; threads = align_up(threads, WARP_SIZE) - WARP_SIZE) {
    int blocks = resident_blocks(function, threads, shared_for ? shared_for(threads) : dynamic_shared);
    if (blocks * threads <= most_threads) continue;
    most_threads = blocks * threads;
    *grid = blocks * MULTIPROCESSOR_COUNT;
    *block = threads;
  }
  return SUCCESS;
}

EXPORT(7000, cuOccupancyMaxPotentialBlockSizeWithFlags, int *grid, int *block, void *handle,
       size_t (*shared_for)(int threads), size_t dynamic_shared, int limit, unsigned flags) {
  return cuOccupancyMaxPotentialBlockSize(grid, block, handle, shared_for, dynamic_shared, limit);
}

EXPORT(10020, cuOccupancyAvailableDynamicSMemPerBlock, size_t *available, void *handle, int blocks, int threads) {
  ENTER_FUNCTION(handle);
  REQUIRE(available && blocks > 0 && threads > 0, ERROR_INVALID_VALUE);
  REQUIRE((unsigned)blocks <= resident_blocks(function, threads, 0), ERROR_INVALID_VALUE);
  size_t share = function->module->context->device->shared_per_sm_kib * 1024 / blocks;
  *available = smaller(share - function->static_shared, function->max_dynamic_shared);
  return SUCCESS;
}
