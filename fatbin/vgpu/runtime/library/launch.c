/* Launches, and what a program can ask about a kernel. */
#include "runtime.h"

/* This has the layout of cudaLaunchConfig_t. */
typedef struct {
  Dim3 grid, block;
  size_t shared;
  Handle stream;
  const LaunchAttribute *attributes;
  unsigned attribute_count;
} Configuration;

/* <<<...>>> pushes its configuration, evaluates the arguments, which may launch too, and then pops it. */
enum { MAX_NESTED_LAUNCHES = 64 };
static __thread Configuration pushed[MAX_NESTED_LAUNCHES];
static __thread int pushed_count;

API(unsigned, __cudaPushCallConfiguration, Dim3 grid, Dim3 block, size_t shared, Handle stream) {
  REQUIRE(pushed_count < MAX_NESTED_LAUNCHES, ERROR_INVALID_CONFIGURATION);
  pushed[pushed_count++] = (Configuration){grid, block, shared, stream};
  return SUCCESS;
}

API(Error, __cudaPopCallConfiguration, Dim3 *grid, Dim3 *block, size_t *shared, Handle *stream) {
  REQUIRE(pushed_count, ERROR_MISSING_CONFIGURATION);
  Configuration top = pushed[--pushed_count];
  *grid = top.grid;
  *block = top.block;
  *shared = top.shared;
  *stream = top.stream;
  return SUCCESS;
}

static bool fits(Dim3 sizes, int first_limit, int device) {
  const uint32_t *along = &sizes.x;
  for (int axis = 0; axis < 3; axis++) {
    int most = 0;
    ASK_DRIVER(cuDeviceGetAttribute, &most, first_limit + axis, device);
    if (!along[axis] || along[axis] > (uint32_t)most) return false;
  }
  return true;
}

/* The driver calls a shape that no kernel could have an invalid value. The runtime has an error of its own for it. */
static Error launch_result(Error error, Dim3 grid, Dim3 block) {
  int device, most_threads;
  if (error == ERROR_NOT_SUPPORTED) return fail_refused_launch();
  if (error != ERROR_INVALID_VALUE) return fail(error);
  TRY(cudaGetDevice(&device));
  TRY(DRIVER(cuDeviceGetAttribute, &most_threads, ATTRIBUTE_MAX_THREADS_PER_BLOCK, device));
  bool is_possible = fits(grid, ATTRIBUTE_MAX_GRID_DIM_X, device) && fits(block, ATTRIBUTE_MAX_BLOCK_DIM_X, device) &&
                     block.x * block.y * block.z <= (uint32_t)most_threads;
  return fail(is_possible ? ERROR_INVALID_VALUE : ERROR_INVALID_CONFIGURATION);
}

/* The driver takes this size in 32 bits. */
static unsigned narrowed(size_t shared) { return shared < UINT32_MAX ? shared : UINT32_MAX; }

API(Error, cudaLaunchKernel, const void *kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared,
    Handle stream) {
  Handle function;
  Error error = find_function(kernel, &function);
  if (!error)
    error = ASK_DRIVER(cuLaunchKernel, function, grid.x, grid.y, grid.z, block.x, block.y, block.z, narrowed(shared),
                       real_stream(stream), arguments, NULL);
  return launch_result(error, grid, block);
}

API(Error, cudaLaunchCooperativeKernel, const void *kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared,
    Handle stream) {
  Handle function;
  Error error = find_function(kernel, &function);
  if (!error)
    error = ASK_DRIVER(cuLaunchCooperativeKernel, function, grid.x, grid.y, grid.z, block.x, block.y, block.z,
                       narrowed(shared), real_stream(stream), arguments);
  return launch_result(error, grid, block);
}

/* A kernel's stub asks for this handle once, and then launches with it in any context. Its host address will do. */
API(Error, __cudaGetKernel, const void **handle, const void *kernel) {
  *handle = kernel;
  return SUCCESS;
}

API(Error, __cudaLaunchKernel, const void *kernel, Dim3 grid, Dim3 block, void **arguments, size_t shared,
    Handle stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

/* The attributes have the same layout and numbers in both libraries. */
static Error prepare(const void *kernel, const Configuration *given, Handle *function, LaunchConfig *config) {
  REQUIRE(given, ERROR_INVALID_VALUE);
  *config = (LaunchConfig){.dynamic_shared = narrowed(given->shared),
                           .stream = real_stream(given->stream),
                           .attributes = given->attributes,
                           .attribute_count = given->attribute_count};
  memcpy(config->grid, &given->grid, sizeof config->grid);
  memcpy(config->block, &given->block, sizeof config->block);
  return find_function(kernel, function);
}

API(Error, cudaLaunchKernelExC, const Configuration *given, const void *kernel, void **arguments) {
  Handle function;
  LaunchConfig config;
  REQUIRE(given, ERROR_INVALID_VALUE);
  Error error = prepare(kernel, given, &function, &config);
  if (!error) error = ASK_DRIVER(cuLaunchKernelEx, &config, function, arguments, NULL);
  return launch_result(error, given->grid, given->block);
}

API(Error, cudaOccupancyMaxActiveClusters, int *count, const void *kernel, const Configuration *given) {
  Handle function;
  LaunchConfig config;
  TRY(prepare(kernel, given, &function, &config));
  return DRIVER(cuOccupancyMaxActiveClusters, count, function, &config);
}

API(Error, cudaOccupancyMaxPotentialClusterSize, int *size, const void *kernel, const Configuration *given) {
  Handle function;
  LaunchConfig config;
  TRY(prepare(kernel, given, &function, &config));
  return DRIVER(cuOccupancyMaxPotentialClusterSize, size, function, &config);
}

/* ---- A kernel's attributes. ---- */

API(Error, cudaGetFuncBySymbol, Handle *function, const void *kernel) {
  REQUIRE(function, ERROR_INVALID_VALUE);
  return find_function(kernel, function);
}
API(Error, cudaGetKernel, Handle *function, const void *kernel) { return cudaGetFuncBySymbol(function, kernel); }

API(Error, cudaFuncSetAttribute, const void *kernel, int attribute, int value) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuFuncSetAttribute, function, attribute, value);
}

API(Error, cudaKernelSetAttributeForDevice, const void *kernel, int attribute, int value, int device) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuKernelSetAttribute, attribute, value, function, device);
}

API(Error, cudaFuncSetCacheConfig, const void *kernel, int preference) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuFuncSetCacheConfig, function, preference);
}

API(Error, cudaFuncSetSharedMemConfig, const void *kernel, int preference) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuFuncSetSharedMemConfig, function, preference);
}

API(Error, cudaFuncGetName, const char **name, const void *kernel) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuFuncGetName, name, function);
}

API(Error, cudaFuncGetParamInfo, const void *kernel, size_t index, size_t *offset, size_t *size) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuFuncGetParamInfo, function, index, offset, size);
}

API(Error, cudaOccupancyMaxActiveBlocksPerMultiprocessor, int *blocks, const void *kernel, int threads, size_t shared) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, blocks, function, threads, shared);
}

API(Error, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, int *blocks, const void *kernel, int threads,
    size_t shared, unsigned flags) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared);
}

API(Error, cudaOccupancyAvailableDynamicSMemPerBlock, size_t *shared, const void *kernel, int blocks, int threads) {
  Handle function;
  TRY(find_function(kernel, &function));
  return DRIVER(cuOccupancyAvailableDynamicSMemPerBlock, shared, function, blocks, threads);
}

/* This has the layout of cudaFuncAttributes. */
typedef struct {
  size_t shared, constant, local;
  int max_threads, registers, ptx_version, binary_version, cache_mode, max_dynamic_shared, carveout;
#if CUDA_MAJOR >= 12
  int needs_cluster, cluster_width, cluster_height, cluster_depth, cluster_policy, allows_large_clusters;
  int reserved[16];
#endif
} FunctionAttributes;

API(Error, cudaFuncGetAttributes, FunctionAttributes *attributes, const void *kernel) {
  Handle function;
  int values[FUNC_ATTRIBUTE_MAX];
  REQUIRE(attributes, ERROR_INVALID_VALUE);
  TRY(find_function(kernel, &function));
  for (int i = 0; i < FUNC_ATTRIBUTE_MAX; i++) TRY(DRIVER(cuFuncGetAttribute, &values[i], i, function));
  *attributes = (FunctionAttributes){
      .shared = values[FUNC_ATTRIBUTE_SHARED_SIZE_BYTES],
      .local = values[FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES],
      .max_threads = values[FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK],
      .registers = values[FUNC_ATTRIBUTE_NUM_REGS],
      .ptx_version = values[FUNC_ATTRIBUTE_PTX_VERSION],
      .binary_version = values[FUNC_ATTRIBUTE_BINARY_VERSION],
      .max_dynamic_shared = values[FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES],
      .carveout = values[FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT],
#if CUDA_MAJOR >= 12
      .needs_cluster = values[FUNC_ATTRIBUTE_CLUSTER_SIZE_MUST_BE_SET],
      .cluster_width = values[FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH],
      .cluster_height = values[FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT],
      .cluster_depth = values[FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH],
      .allows_large_clusters = values[FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED],
#endif
  };
  return SUCCESS;
}
