/* Libraries: images that belong to no context, and become a module in each one that uses them. */
#include "vgpu.h"

typedef struct Instance {
  Module *module;
  struct Instance *next;
} Instance;

typedef struct {
  Kind kind;
  Blob image;
  Instance *instances;
  struct Kernel *kernels;
} Library;

typedef struct Kernel {
  Kind kind;
  Library *library;
  char *name;
  struct Kernel *next;
} Kernel;

static CUresult module_of(Library *library, Module **module) {
  Context *context;
  REQUIRE(IS(library, LIBRARY), ERROR_INVALID_HANDLE);
  TRY(current_context(&context));
  for (Instance *instance = library->instances; instance; instance = instance->next)
    if (IS(instance->module, MODULE) && instance->module->context == context)
      return *module = instance->module, SUCCESS;
  TRY(load_module(context, library->image, (JitOptions){0}, module));
  Instance *instance = allocate(sizeof *instance);
  *instance = (Instance){*module, library->instances};
  library->instances = instance;
  return SUCCESS;
}

static CUresult as_function(void *handle, Function **function) {
  if (IS(handle, FUNCTION)) return *function = handle, SUCCESS;
  REQUIRE(IS(handle, KERNEL), ERROR_INVALID_HANDLE);
  Module *module;
  TRY(module_of(((Kernel *)handle)->library, &module));
  return find_function(module, ((Kernel *)handle)->name, function);
}

static CUresult new_library(Library **library, Blob image) {
  *library = allocate(sizeof **library);
  **library = (Library){LIBRARY, image};
  return SUCCESS;
}

EXPORT(12000, cuLibraryLoadData, Library **library,
       const void *image) { /* Options follow, which change nothing here. */
  ENTER();
  REQUIRE(library && image, ERROR_INVALID_VALUE);
  return new_library(library, copy_blob(measure_image(image)));
}

EXPORT(12000, cuLibraryLoadFromFile, Library **library, const char *path) {
  ENTER();
  Blob image;
  REQUIRE(library, ERROR_INVALID_VALUE);
  TRY(read_image(path, &image));
  return new_library(library, image);
}

EXPORT(12000, cuLibraryUnload, Library *library) {
  ENTER();
  REQUIRE(IS(library, LIBRARY), ERROR_INVALID_HANDLE);
  for (Instance *instance = library->instances; instance; instance = instance->next)
    if (IS(instance->module, MODULE)) unload_module(instance->module);
  free(library->image.data);
  library->kind = DEAD;
  return SUCCESS;
}

/* With no context to load into, a wrong name shows only when the kernel is used. */
EXPORT(12000, cuLibraryGetKernel, Kernel **handle, Library *library, const char *name) {
  ENTER();
  REQUIRE(IS(library, LIBRARY), ERROR_INVALID_HANDLE);
  REQUIRE(handle && name, ERROR_INVALID_VALUE);
  Kernel *kernel = library->kernels, wanted = {KERNEL, library, (char *)name, library->kernels};
  while (kernel && strcmp(kernel->name, name)) kernel = kernel->next;
  if (!kernel) {
    if (top_context()) TRY(as_function(&wanted, &(Function *){0}));
    wanted.name = strdup(name);
    library->kernels = kernel = memcpy(allocate(sizeof wanted), &wanted, sizeof wanted);
  }
  *handle = kernel;
  return SUCCESS;
}

EXPORT(12000, cuLibraryGetModule, Module **module, Library *library) {
  ENTER();
  REQUIRE(module, ERROR_INVALID_VALUE);
  return module_of(library, module);
}

EXPORT(12000, cuLibraryGetGlobal, CUdeviceptr *address, size_t *size, Library *library, const char *name) {
  ENTER();
  Module *module;
  TRY(module_of(library, &module));
  return find_global(module, name, address, size);
}
ALIAS(12000, cuLibraryGetManaged, cuLibraryGetGlobal)

EXPORT(12000, cuKernelGetFunction, Function **function, Kernel *kernel) {
  ENTER();
  REQUIRE(function, ERROR_INVALID_VALUE);
  return as_function(kernel, function);
}

EXPORT(12050, cuKernelGetLibrary, Library **library, Kernel *kernel) {
  ENTER();
  REQUIRE(IS(kernel, KERNEL), ERROR_INVALID_HANDLE);
  *library = kernel->library;
  return SUCCESS;
}
