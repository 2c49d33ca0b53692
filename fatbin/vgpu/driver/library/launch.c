/* The calls that check a launch and submit it. run.c runs it. */
#include "vgpu.h"

#include <dlfcn.h>

/* The other attributes are hints. */
enum {
  CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2,
  CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4,
  CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT = 7,
  CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT = 12,
};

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

/* Returns the launch that `config` asks for, unchecked and without its parameters. */
static Launch describe_launch(Function *function, const LaunchConfig *config) {
  Launch launch = {{run_launch, KERNEL_NODE, sizeof launch + function->ptx_param_size}, function};
  memcpy(launch.grid, config->grid, sizeof launch.grid);
  memcpy(launch.block, config->block, sizeof launch.block);
  memcpy(launch.cluster, function->required_cluster, sizeof launch.cluster);
  launch.dynamic_shared = config->dynamic_shared;
  for (unsigned i = 0; i < config->attribute_count; i++) {
    const LaunchAttribute *attribute = &config->attributes[i];
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) launch.is_cooperative = attribute->flag;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION && volume(attribute->sizes))
      memcpy(launch.cluster, attribute->sizes, sizeof launch.cluster);
  }
  launch.is_explicit_cluster = volume(launch.cluster) != 0;
  if (!launch.is_explicit_cluster) launch.cluster[0] = launch.cluster[1] = launch.cluster[2] = 1;
  return launch;
}

static bool is_valid_dimension(unsigned size, unsigned most) { return size >= 1 && size <= most; }

static CUresult check_dimensions(const Launch *launch) {
  const Function *function = launch->function;
  REQUIRE(is_valid_dimension(launch->grid[0], MAX_GRID_DIM_X), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(launch->grid[1], MAX_GRID_DIM_YZ), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(launch->grid[2], MAX_GRID_DIM_YZ), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(launch->block[0], MAX_BLOCK_DIM_XY), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(launch->block[1], MAX_BLOCK_DIM_XY), ERROR_INVALID_VALUE);
  REQUIRE(is_valid_dimension(launch->block[2], MAX_BLOCK_DIM_Z), ERROR_INVALID_VALUE);
  unsigned threads = volume(launch->block);
  REQUIRE(threads <= MAX_THREADS_PER_BLOCK, ERROR_INVALID_VALUE);
  REQUIRE(launch->dynamic_shared <= (unsigned)function->max_dynamic_shared, ERROR_INVALID_VALUE);
  if (function->required_block[0]) {
    REQUIRE(!memcmp(function->required_block, launch->block, sizeof launch->block), ERROR_INVALID_VALUE);
  }
  if (threads <= (unsigned)function->max_threads) return SUCCESS;
  return function->registers * threads > MAX_REGISTERS ? ERROR_LAUNCH_OUT_OF_RESOURCES : ERROR_INVALID_VALUE;
}

static CUresult check_cluster(const Launch *launch) {
  const Function *function = launch->function;
  if (!launch->is_explicit_cluster) return function->needs_cluster ? ERROR_INVALID_CLUSTER_SIZE : SUCCESS;
  bool has_clusters = function->module->context->device->sm >= SM_WITH_CLUSTERS;
  unsigned largest = has_clusters ? largest_cluster(function) : 1;
  for (int axis = 0; axis < 3; axis++) {
    unsigned size = launch->cluster[axis], required = function->required_cluster[axis];
    REQUIRE(size <= largest && launch->grid[axis] % size == 0, ERROR_INVALID_CLUSTER_SIZE);
    REQUIRE(!required || size == required, ERROR_INVALID_CLUSTER_SIZE);
  }
  return volume(launch->cluster) <= largest ? SUCCESS : ERROR_INVALID_CLUSTER_SIZE;
}

static unsigned resident_on_device(const Launch *launch) {
  return MULTIPROCESSOR_COUNT * resident_blocks(launch->function, volume(launch->block), launch->dynamic_shared);
}

static CUresult check_cooperative(const Launch *launch) {
  REQUIRE(launch->function->module->context->device->sm >= SM_WITH_COOPERATIVE_LAUNCH, ERROR_NOT_SUPPORTED);
  if (volume(launch->grid) <= resident_on_device(launch)) return SUCCESS;
  char why[256];
  snprintf(why, sizeof why, "this cooperative launch can have at most %u blocks, as the virtual GPU has %d SMs",
           resident_on_device(launch), MULTIPROCESSOR_COUNT);
  return explain(ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, why);
}

enum { CU_LAUNCH_PARAM_END, CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE };

/* `extra` is a list of keys and values that describes one buffer with all the arguments. */
static CUresult find_argument_buffer(const Function *function, void **extra, const uint8_t **buffer) {
  const size_t *size = NULL;
  for (; extra && (uintptr_t)extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    uintptr_t key = (uintptr_t)extra[0];
    if (key == CU_LAUNCH_PARAM_BUFFER_POINTER) *buffer = extra[1];
    else if (key == CU_LAUNCH_PARAM_BUFFER_SIZE) size = extra[1];
    else return ERROR_INVALID_VALUE;
  }
  bool is_enough = *buffer && size && *size >= function->param_size;
  return is_enough || !function->param_count ? SUCCESS : ERROR_INVALID_VALUE;
}

static CUresult gather_params(const Function *function, void **pointers, void **extra, uint8_t *params) {
  const uint8_t *buffer = NULL;
  REQUIRE(!pointers || !extra, ERROR_INVALID_VALUE);
  if (!pointers) TRY(find_argument_buffer(function, extra, &buffer));
  for (unsigned i = 0; i < function->param_count; i++) {
    const Param *param = &function->params[i];
    const void *argument = pointers ? pointers[i] : buffer + param->offset;
    REQUIRE(argument, ERROR_INVALID_VALUE);
    memcpy(params + param->ptx_offset, argument, param->size);
  }
  return SUCCESS;
}

static CUresult launch_kernel(const LaunchConfig *config, void *kernel, void **pointers, void **extra) {
  /* A stream knows its context. LLVM's OpenMP plugin relies on that: it launches with another one current, or none. */
  Stream *stream = config->stream;
  Context *context = IS(stream, STREAM) ? stream->context : NULL;
  Function *function;
  if (!context) TRY(current_context(&context));
  TRY(find_stream(config->stream, context, &stream));
  TRY(as_function(kernel, &function));
  REQUIRE(function->module->context == context && (!stream || stream->context == context), ERROR_INVALID_HANDLE);
  Launch header = describe_launch(function, config);
  TRY(check_dimensions(&header));
  TRY(check_cluster(&header));
  if (header.is_cooperative) TRY(check_cooperative(&header));
  if (!function->compiled) TRY(compile(function));
  Launch *launch = memcpy(allocate(header.work.size), &header, sizeof header);
  CUresult result = gather_params(function, pointers, extra, launch->params);
  if (result) {
    free(launch);
    return result;
  }
  TRY(submit(context, stream, &launch->work));
  for (unsigned i = 0; i < config->attribute_count; i++) {
    int id = config->attributes[i].id;
    if (id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_EVENT || id == CU_LAUNCH_ATTRIBUTE_LAUNCH_COMPLETION_EVENT)
      TRY(record_event(context, stream, config->attributes[i].event));
  }
  return SUCCESS;
}

EXPORT(4000, cuLaunchKernel, void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
       unsigned dynamic_shared, Stream *handle, void **pointers, void **extra) {
  ENTER();
  return launch_kernel(&(LaunchConfig){{gx, gy, gz}, {bx, by, bz}, dynamic_shared, handle}, kernel, pointers, extra);
}

EXPORT(9000, cuLaunchCooperativeKernel, void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
       unsigned bz, unsigned dynamic_shared, Stream *handle, void **pointers) {
  ENTER();
  LaunchAttribute cooperative = {CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .flag = true};
  LaunchConfig config = {{gx, gy, gz}, {bx, by, bz}, dynamic_shared, handle, &cooperative, 1};
  return launch_kernel(&config, kernel, pointers, NULL);
}

EXPORT(11060, cuLaunchKernelEx, const LaunchConfig *config, void *kernel, void **pointers, void **extra) {
  ENTER();
  REQUIRE(config, ERROR_INVALID_VALUE);
  return launch_kernel(config, kernel, pointers, extra);
}

static CUresult describe_for_occupancy(void *kernel, const LaunchConfig *config, Launch *launch) {
  Function *function;
  REQUIRE(config && volume(config->block), ERROR_INVALID_VALUE);
  TRY(as_function(kernel, &function));
  REQUIRE(function->module->context->device->sm >= SM_WITH_CLUSTERS, ERROR_NOT_SUPPORTED);
  *launch = describe_launch(function, config);
  return SUCCESS;
}

EXPORT(11070, cuOccupancyMaxActiveClusters, int *count, void *kernel, const LaunchConfig *config) {
  ENTER();
  Launch launch;
  TRY(describe_for_occupancy(kernel, config, &launch));
  TRY(check_cluster(&launch));
  *count = resident_on_device(&launch) / volume(launch.cluster);
  return SUCCESS;
}

EXPORT(11070, cuOccupancyMaxPotentialClusterSize, int *size, void *kernel, const LaunchConfig *config) {
  ENTER();
  Launch launch;
  TRY(describe_for_occupancy(kernel, config, &launch));
  *size = launch.function->required_cluster[0] ? volume(launch.cluster) : largest_cluster(launch.function);
  return SUCCESS;
}
