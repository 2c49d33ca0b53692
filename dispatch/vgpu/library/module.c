/* Modules and their functions. */
#include "vgpu.h"

typedef struct {
  Kind kind;
  Context *context;
  Reply kernels;
} Module;

static CUresult load_module(Context *context, Blob image, JitOptions options, Module **handle) {
  REQUIRE(handle, ERROR_INVALID_VALUE);
  Reply reply;
  CUresult result = ask("load", context->device, (Blob[]){text_blob(options.flags), image}, 2, &reply);
  write_log(&options, reply.log);
  if (result) {
    free_reply(&reply);
    return result;
  }
  *handle = allocate(sizeof **handle);
  **handle = (Module){MODULE, context, reply};
  return SUCCESS;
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
  free_reply(&module->kernels);
  module->kind = DEAD;
  return SUCCESS;
}

EXPORT(2000, cuModuleGetFunction, Blob **function, Module *module, const char *name) {
  ENTER();
  REQUIRE(IS(module, MODULE), ERROR_INVALID_HANDLE);
  for (size_t i = 0; i < module->kernels.count; i++) {
    *function = &module->kernels.parts[i];
    if (!strncmp((*function)->data, name, strlen(name)) && (*function)->data[strlen(name)] == ' ') return SUCCESS;
  }
  return ERROR_NOT_FOUND;
}
