/* The cuLibrary calls. A library is an image that belongs to no context, and becomes a module in each context that
   uses it. */
#include "vgpu.h"

/* A library's module in one context. */
typedef struct Instance {
  Module *module;
  struct Instance *next;
} Instance;

typedef struct {
  Kind kind;
  Blob image;
  const void **objects; /* Copies of those that `linked_objects` found, or NULL. */
  Instance *instances;
  struct Kernel *kernels;
} Library;

typedef struct Kernel {
  Kind kind;
  Library *library;
  char *name;
  struct Kernel *next;
} Kernel;

/* Finds the library's module in the current context, and loads it on first use. */
static CUresult module_of(Library *library, Module **module) {
  Context *context;
  REQUIRE(IS(library, LIBRARY), ERROR_INVALID_HANDLE);
  TRY(current_context(&context));
  for (Instance *instance = library->instances; instance; instance = instance->next)
    if (IS(instance->module, MODULE) && instance->module->context == context) {
      *module = instance->module;
      return SUCCESS;
    }
  TRY(load_module(context, library->image, library->objects, (JitOptions){0}, module));
  Instance *instance = allocate(sizeof *instance);
  *instance = (Instance){*module, library->instances};
  library->instances = instance;
  return SUCCESS;
}

static CUresult as_function(void *handle, Function **function) {
  if (IS(handle, FUNCTION)) {
    *function = handle;
    return SUCCESS;
  }
  REQUIRE(IS(handle, KERNEL), ERROR_INVALID_HANDLE);
  Kernel *kernel = handle;
  Module *module;
  TRY(module_of(kernel->library, &module));
  return find_function(module, kernel->name, function);
}

static CUresult new_library(Library **library, Blob image, const void **objects) {
  *library = allocate(sizeof **library);
  **library = (Library){LIBRARY, image, objects};
  return SUCCESS;
}

static const void **copy_objects(const void *const *objects) {
  if (!objects) return NULL;
  size_t count = 0;
  while (objects[count]) count++;
  const void **copies = allocate((count + 1) * sizeof *copies);
  for (size_t i = 0; i < count; i++) copies[i] = copy_blob(measure_image(objects[i])).data;
  return copies;
}

/* The options change nothing here. */
EXPORT(12000, cuLibraryLoadData, Library **library, const void *image, LIBRARY_OPTIONS) {
  ENTER();
  REQUIRE(library && image, ERROR_INVALID_VALUE);
  return new_library(library, copy_blob(measure_image(image)), copy_objects(linked_objects(image)));
}

EXPORT(12000, cuLibraryLoadFromFile, Library **library, const char *path, LIBRARY_OPTIONS) {
  ENTER();
  Blob image;
  REQUIRE(library, ERROR_INVALID_VALUE);
  TRY(read_image(path, &image));
  return new_library(library, image, NULL);
}

EXPORT(12000, cuLibraryUnload, Library *library) {
  ENTER();
  REQUIRE(IS(library, LIBRARY), ERROR_INVALID_HANDLE);
  for (Instance *instance = library->instances; instance; instance = instance->next)
    if (IS(instance->module, MODULE)) unload_module(instance->module);
  free(library->image.data);
  for (const void **object = library->objects; object && *object; object++) free((void *)*object);
  free(library->objects);
  library->kind = DEAD;
  return SUCCESS;
}

/* With no context to load into, a wrong name shows only when the kernel is used. */
EXPORT(12000, cuLibraryGetKernel, Kernel **handle, Library *library, const char *name) {
  ENTER();
  REQUIRE(IS(library, LIBRARY), ERROR_INVALID_HANDLE);
  REQUIRE(handle && name, ERROR_INVALID_VALUE);
  Kernel *kernel = library->kernels;
  while (kernel && strcmp(kernel->name, name)) kernel = kernel->next;
  if (!kernel) {
    if (top_context()) {
      Module *module;
      Function *function;
      TRY(module_of(library, &module));
      TRY(find_function(module, name, &function));
    }
    kernel = allocate(sizeof *kernel);
    *kernel = (Kernel){KERNEL, library, strdup(name), library->kernels};
    library->kernels = kernel;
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
