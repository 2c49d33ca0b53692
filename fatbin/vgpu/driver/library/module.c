/* The cuModule calls. ../service.py checks an image and describes its kernels and variables, and this file builds a
   Module from that description. */
#include "vgpu.h"

enum { CU_SHAREDMEM_CARVEOUT_DEFAULT = -1 };

static unsigned larger(unsigned a, unsigned b) { return a > b ? a : b; }
static uint64_t next_number(char **line) { return strtoull(*line, line, 10); }

static void read_function(Module *module, char *name, char *line) {
  Function *function = &module->functions[module->function_count++];
  *function = (Function){FUNCTION, module, strdup(name)};
  function->registers = next_number(&line);
  function->static_shared = next_number(&line);
  function->local = next_number(&line);
  function->max_threads = next_number(&line);
  function->ptx_version = next_number(&line);
  function->binary_version = next_number(&line);
  for (int axis = 0; axis < 3; axis++) function->required_block[axis] = next_number(&line);
  for (int axis = 0; axis < 3; axis++) function->required_cluster[axis] = next_number(&line);
  function->needs_cluster = next_number(&line);
  function->max_cluster_size = next_number(&line);
  function->carveout = CU_SHAREDMEM_CARVEOUT_DEFAULT;
  function->max_dynamic_shared = MAX_SHARED_PER_BLOCK - function->static_shared;
  function->param_count = next_number(&line);
  function->params = allocate(function->param_count * sizeof *function->params);
  for (unsigned i = 0; i < function->param_count; i++) {
    Param *param = &function->params[i];
    param->offset = next_number(&line);
    param->size = next_number(&line);
    param->ptx_offset = next_number(&line);
    function->param_size = larger(function->param_size, param->offset + param->size);
    function->ptx_param_size = larger(function->ptx_param_size, param->ptx_offset + param->size);
  }
}

static Placement placement_of(const char *space) {
  if (!strcmp(space, "managed")) return MANAGED;
  if (!strcmp(space, "const")) return CONSTANT;
  return VARIABLE;
}

/* Writes addresses into variable `index`. `line` holds the fields of each Relocation of ../../ptx/data.py. */
static void relocate(Module *module, size_t index, char *line) {
  Region region;
  find_region(module->addresses[index], &region);
  while (*line) {
    uint64_t offset = next_number(&line);
    uint64_t first_byte = next_number(&line);
    uint64_t size = next_number(&line);
    uint64_t variable = next_number(&line);
    uint64_t addend = next_number(&line);
    uint64_t bytes = (module->addresses[variable] + addend) >> (8 * (first_byte & 7));
    memcpy(region.host + offset, &bytes, size);
  }
}

/* The reply is the module's name, and then a line and a blob for each kernel and each variable, kernels first.
   ../virtual_module.py writes it. */
static CUresult read_module(Module *module, Reply *reply) {
  size_t most = reply->count / 2;
  snprintf(module->id, sizeof module->id, "%s", reply->parts[0].data);
  module->functions = allocate(most * sizeof *module->functions);
  module->globals = allocate(most * sizeof *module->globals);
  module->addresses = allocate(most * sizeof *module->addresses);
  char **relocations = allocate(most * sizeof *relocations);
  CUresult result = SUCCESS;
  for (size_t i = 1; i < reply->count; i += 2) {
    char *line = reply->parts[i].data;
    char *kind = strsep(&line, " ");
    char *name = strsep(&line, " ");
    if (!strcmp(kind, "kernel")) {
      read_function(module, name, line);
      continue;
    }
    size_t size = next_number(&line);
    Region region;
    result = new_region(module->context, size ? size : 1, placement_of(kind), &region);
    if (result) break;
    Blob initial = reply->parts[i + 1];
    memcpy(region.host, initial.data, initial.size < size ? initial.size : size);
    size_t index = module->global_count++;
    module->addresses[index] = region.start;
    module->globals[index] = (Global){strdup(name), size};
    relocations[index] = line; /* They are the rest of the line. */
  }
  /* A variable may point at a later one, so relocation waits until every variable has its address. */
  if (!result)
    for (size_t i = 0; i < module->global_count; i++) relocate(module, i, relocations[i]);
  free(relocations);
  return result;
}

static CUresult load_module(Context *context, Blob image, const void *const *objects, JitOptions options,
                            Module **handle) {
  REQUIRE(handle, ERROR_INVALID_VALUE);
  size_t object_count = 0;
  while (objects && objects[object_count]) object_count++;
  Blob parts[2 + object_count];
  parts[0] = text_blob(options.flags);
  parts[1] = image;
  for (size_t i = 0; i < object_count; i++) parts[2 + i] = measure_image(objects[i]);
  Reply reply;
  CUresult result = call_service("load", context->device, parts, COUNT_OF(parts), &reply);
  write_log(&options, reply.log);
  if (!result) {
    Module *module = allocate(sizeof *module);
    *module = (Module){MODULE, context, context->modules};
    context->modules = module;
    result = read_module(module, &reply);
    if (result) unload_module(module);
    else *handle = module;
  }
  free_reply(&reply);
  return result;
}

static void unload_module(Module *module) {
  finish_context(module->context);
  Module **link = &module->context->modules;
  while (*link != module) link = &(*link)->next;
  *link = module->next;
  module->kind = DEAD;
  for (Function *function = module->functions; function < module->functions + module->function_count; function++) {
    function->kind = DEAD;
    free(function->name);
    free(function->params);
  }
  for (size_t i = 0; i < module->global_count; i++) {
    Region region;
    if (remove_region(module->addresses[i], &region)) release_region(region);
    free(module->globals[i].name);
  }
  free(module->globals);
  free(module->addresses);
  Reply reply;
  call_service("unload", module->context->device, (Blob[]){text_blob(module->id)}, 1, &reply);
  free_reply(&reply);
}

static CUresult find_function(Module *module, const char *name, Function **function) {
  REQUIRE(name && function, ERROR_INVALID_VALUE);
  for (size_t i = 0; i < module->function_count; i++)
    if (!strcmp(module->functions[i].name, name)) {
      *function = &module->functions[i];
      return SUCCESS;
    }
  return ERROR_NOT_FOUND;
}

static CUresult find_global(Module *module, const char *name, CUdeviceptr *address, size_t *size) {
  REQUIRE(name, ERROR_INVALID_VALUE);
  for (size_t i = 0; i < module->global_count; i++)
    if (!strcmp(module->globals[i].name, name)) {
      if (address) *address = module->addresses[i];
      if (size) *size = module->globals[i].size;
      return SUCCESS;
    }
  return ERROR_NOT_FOUND;
}

EXPORT(2000, cuModuleLoadData, Module **module, const void *image) {
  ENTER_CONTEXT();
  REQUIRE(image, ERROR_INVALID_VALUE);
  return load_module(context, measure_image(image), linked_objects(image), (JitOptions){0}, module);
}
ALIAS(2000, cuModuleLoadFatBinary, cuModuleLoadData)

EXPORT(2010, cuModuleLoadDataEx, Module **module, const void *image, unsigned count, const int *keys, void **values) {
  ENTER_CONTEXT();
  REQUIRE(image, ERROR_INVALID_VALUE);
  return load_module(context, measure_image(image), linked_objects(image), read_options(count, keys, values), module);
}

EXPORT(2000, cuModuleLoad, Module **module, const char *path) {
  ENTER_CONTEXT();
  Blob image;
  TRY(read_image(path, &image));
  CUresult result = load_module(context, image, NULL, (JitOptions){0}, module);
  free(image.data);
  return result;
}

EXPORT(2000, cuModuleUnload, Module *module) {
  ENTER();
  REQUIRE(IS(module, MODULE), ERROR_INVALID_HANDLE);
  TRY(check_unsafe_call());
  unload_module(module);
  return SUCCESS;
}

EXPORT(2000, cuModuleGetFunction, Function **function, Module *module, const char *name) {
  ENTER();
  REQUIRE(IS(module, MODULE), ERROR_INVALID_HANDLE);
  return find_function(module, name, function);
}

EXPORT(3020, cuModuleGetGlobal_v2, CUdeviceptr *address, size_t *size, Module *module, const char *name) {
  ENTER();
  REQUIRE(IS(module, MODULE), ERROR_INVALID_HANDLE);
  return find_global(module, name, address, size);
}

enum { CU_MODULE_EAGER_LOADING = 1 };

EXPORT(11070, cuModuleGetLoadingMode, int *mode) {
  ENTER();
  *mode = CU_MODULE_EAGER_LOADING;
  return SUCCESS;
}
