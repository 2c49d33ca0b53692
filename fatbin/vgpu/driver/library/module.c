/* Modules: their functions and their variables. */
#include "vgpu.h"

static uint64_t next_number(char **line) { return strtoull(*line, line, 10); }

static void read_function(Module *module, char *name, char *line) {
  Function *function = &module->functions[module->function_count++];
  *function = (Function){FUNCTION, module, strdup(name)};
  int *figures[] = {&function->registers,   &function->static_shared, &function->local,      &function->max_threads,
                    &function->required[0], &function->required[1],   &function->required[2]};
  for (size_t i = 0; i < sizeof figures / sizeof *figures; i++) *figures[i] = next_number(&line);
  function->dynamic_limit = (48 << 10) - function->static_shared;
  function->params = allocate((function->param_count = next_number(&line)) * sizeof *function->params);
  for (unsigned i = 0; i < function->param_count; i++) {
    function->params[i][0] = next_number(&line);
    function->params[i][1] = next_number(&line);
    if (function->param_size < function->params[i][0] + function->params[i][1])
      function->param_size = function->params[i][0] + function->params[i][1];
  }
}

/* modules.py describes a module as a line and a blob for each kernel and variable. */
static CUresult read_module(Module *module, Reply *reply) {
  size_t most = reply->count / 2;
  snprintf(module->id, sizeof module->id, "%s", reply->parts[0].data);
  module->functions = allocate(most * sizeof *module->functions);
  module->globals = allocate(most * sizeof *module->globals);
  module->addresses = allocate(most * sizeof *module->addresses);
  for (Blob *part = reply->parts + 1; part < reply->parts + reply->count; part += 2) {
    char *line = part->data, *kind = strsep(&line, " "), *name = strsep(&line, " ");
    if (!strcmp(kind, "kernel")) {
      read_function(module, name, line);
      continue;
    }
    size_t size = next_number(&line);
    Placement placement = !strcmp(kind, "managed") ? MANAGED : !strcmp(kind, "const") ? CONSTANT : VARIABLE;
    Region region;
    TRY(new_region(module->context, size ? size : 1, placement, &region));
    memcpy(region.host, part[1].data, part[1].size < size ? part[1].size : size);
    module->addresses[module->global_count] = region.start;
    module->globals[module->global_count++] = (Global){strdup(name), size};
    part[1].size = line - part->data; /* What is left of the line is its relocations. */
  }
  /* Now that every variable has its address, fill in those that point at others. */
  for (size_t i = 0; i < module->global_count; i++) {
    Blob *part = reply->parts + 1 + 2 * (module->function_count + i);
    Region region;
    find_region(module->addresses[i], &region);
    for (char *line = part->data + part[1].size; *line;) {
      uint64_t offset = next_number(&line), first = next_number(&line), count = next_number(&line);
      uint64_t address = module->addresses[next_number(&line)];
      address = (address + next_number(&line)) >> 8 * (first & 7);
      memcpy(region.host + offset, &address, count);
    }
  }
  return SUCCESS;
}

static CUresult load_module(Context *context, Blob image, JitOptions options, Module **handle) {
  REQUIRE(handle, ERROR_INVALID_VALUE);
  Reply reply;
  CUresult result = ask("load", context->device, (Blob[]){text_blob(options.flags), image}, 2, &reply);
  write_log(&options, reply.log);
  if (!result) {
    Module *module = allocate(sizeof *module);
    *module = (Module){MODULE, context, context->modules};
    context->modules = module;
    if ((result = read_module(module, &reply))) unload_module(module);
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
  ask("unload", module->context->device, (Blob[]){text_blob(module->id)}, 1, &reply);
  free_reply(&reply);
}

static CUresult find_function(Module *module, const char *name, Function **function) {
  REQUIRE(name && function, ERROR_INVALID_VALUE);
  for (size_t i = 0; i < module->function_count; i++)
    if (!strcmp(module->functions[i].name, name)) return *function = &module->functions[i], SUCCESS;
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
  return load_module(context, measure_image(image), (JitOptions){0}, module);
}
ALIAS(2000, cuModuleLoadFatBinary, cuModuleLoadData)

EXPORT(2010, cuModuleLoadDataEx, Module **module, const void *image, unsigned count, const int *keys, void **values) {
  ENTER_CONTEXT();
  REQUIRE(image, ERROR_INVALID_VALUE);
  return load_module(context, measure_image(image), read_options(count, keys, values), module);
}

EXPORT(2000, cuModuleLoad, Module **module, const char *path) {
  ENTER_CONTEXT();
  Blob image;
  TRY(read_image(path, &image));
  CUresult result = load_module(context, image, (JitOptions){0}, module);
  free(image.data);
  return result;
}

EXPORT(2000, cuModuleUnload, Module *module) {
  ENTER();
  REQUIRE(IS(module, MODULE), ERROR_INVALID_HANDLE);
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

EXPORT(11070, cuModuleGetLoadingMode, int *mode) {
  ENTER();
  *mode = 1; /* Eager. */
  return SUCCESS;
}
