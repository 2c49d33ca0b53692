/* The fatbins, kernels and variables that a program registers as it starts, through calls that its compiler writes.
   Registering only takes notes. A fatbin is loaded into a context when one of its symbols is first used there. */
#include "runtime.h"

#include <search.h>

typedef struct {
  const void *wrapper; /* This comes first, as the handle that programs get points at it. */
  struct Symbol *symbols;
} Fatbin;

/* A fatbin's module in one context. */
typedef struct Loaded {
  const Fatbin *fatbin;
  Handle context, module;
  uint64_t context_id;
  struct Loaded *next;
} Loaded;

typedef enum { KERNEL, VARIABLE, MANAGED_VARIABLE } SymbolKind;

typedef struct Symbol {
  /* Its address on the host. For a managed variable, that of the pointer through which host code reaches it. */
  const void *host;
  SymbolKind kind;
  const char *name;
  Fatbin *fatbin;
  struct Symbol *next, *next_managed;
} Symbol;

static pthread_mutex_t registry_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void *symbol_tree; /* By `host`. */
static Symbol *managed_variables;
static Loaded *loaded_modules;

static int compare_symbols(const void *a, const void *b) {
  const void *left = ((const Symbol *)a)->host, *right = ((const Symbol *)b)->host;
  return (left > right) - (left < right);
}

static Symbol *symbol_at(const void *host) {
  Symbol **found = tfind(&(Symbol){host}, &symbol_tree, compare_symbols);
  return found ? *found : NULL;
}

/* The linker merges a template's kernels from several files. The first to register one keeps it. */
static void add_symbol(Fatbin *fatbin, const void *host, SymbolKind kind, const char *name) {
  HOLD(&registry_lock);
  Symbol *symbol = allocate(sizeof *symbol);
  *symbol = (Symbol){host, kind, name, fatbin, fatbin->symbols};
  fatbin->symbols = symbol;
  tsearch(symbol, &symbol_tree, compare_symbols);
  if (kind == MANAGED_VARIABLE) {
    symbol->next_managed = managed_variables;
    managed_variables = symbol;
  }
}

static void remove_symbol(Symbol *symbol) {
  if (symbol_at(symbol->host) == symbol) tdelete(symbol, &symbol_tree, compare_symbols);
  if (symbol->kind == MANAGED_VARIABLE) {
    Symbol **link = &managed_variables;
    while (*link != symbol) link = &(*link)->next_managed;
    *link = symbol->next_managed;
  }
  free(symbol);
}

API(Fatbin *, __cudaRegisterFatBinary, const void *wrapper) {
  Fatbin *fatbin = allocate(sizeof *fatbin);
  fatbin->wrapper = wrapper;
  return fatbin;
}

API(void, __cudaRegisterFatBinaryEnd, Fatbin *fatbin) {}

API(void, __cudaRegisterFunction, Fatbin *fatbin, const void *host, char *device_name, const char *name,
    int thread_limit, void *tid, void *bid, Dim3 *block, Dim3 *grid, int *warp_size) {
  add_symbol(fatbin, host, KERNEL, name);
}

API(void, __cudaRegisterVar, Fatbin *fatbin, void *host, char *device_name, const char *name, int is_extern,
    size_t size, int is_constant, int is_global) {
  add_symbol(fatbin, host, VARIABLE, name);
}

API(void, __cudaRegisterManagedVar, Fatbin *fatbin, void **pointer, char *device_name, const char *name, int is_extern,
    size_t size, int is_constant, int is_global) {
  add_symbol(fatbin, pointer, MANAGED_VARIABLE, name);
}

/* A program of CUDA 11 that has textures can run until it binds one. */
API(void, __cudaRegisterTexture, void) {}
API(void, __cudaRegisterSurface, void) {}

/* Takes the record at `link` out of the list. */
static void remove_loaded(Loaded **link) {
  Loaded *loaded = *link;
  *link = loaded->next;
  free(loaded);
}

API(void, __cudaUnregisterFatBinary, Fatbin *fatbin) {
  HOLD(&registry_lock);
  for (Symbol *symbol = fatbin->symbols, *next; symbol; symbol = next) {
    next = symbol->next;
    remove_symbol(symbol);
  }
  for (Loaded **link = &loaded_modules; *link;) {
    if ((*link)->fatbin == fatbin) {
      ASK_DRIVER(cuModuleUnload, (*link)->module);
      remove_loaded(link);
    } else {
      link = &(*link)->next;
    }
  }
  free(fatbin);
}

/* Forgets the context's modules, other than those that were loaded under `live_id`. */
static void forget_stale_modules(Handle context, uint64_t live_id) {
  HOLD(&registry_lock);
  for (Loaded **link = &loaded_modules; *link;) {
    if ((*link)->context == context && (*link)->context_id != live_id) remove_loaded(link);
    else link = &(*link)->next;
  }
}

static void forget_modules(Handle context) {
  const uint64_t id_of_no_context = UINT64_MAX;
  forget_stale_modules(context, id_of_no_context);
}

static bool is_loaded_anywhere(const Fatbin *fatbin) {
  const Loaded *loaded = loaded_modules;
  while (loaded && loaded->fatbin != fatbin) loaded = loaded->next;
  return loaded;
}

/* A reset through the driver keeps a context's handle, and changes its id. Before CUDA 12 there are no ids. */
static Error identify_context(Handle *context, uint64_t *id) {
  TRY(DRIVER(cuCtxGetCurrent, context));
  *id = 0;
  Error error = ASK_DRIVER(cuCtxGetId, *context, id);
  return error == ERROR_CALL_REQUIRES_NEWER_DRIVER ? SUCCESS : fail(error);
}

static Error bind_managed_variables(const Fatbin *fatbin, Handle module) {
  for (const Symbol *symbol = managed_variables; symbol; symbol = symbol->next_managed)
    if (symbol->fatbin == fatbin) TRY(DRIVER(cuModuleGetGlobal_v2, (void **)symbol->host, NULL, module, symbol->name));
  return SUCCESS;
}

/* Each module has its own copy of a managed variable, and the host can point at only one. */
static Error check_managed_in_one_context(const Fatbin *fatbin) {
  const Symbol *symbol = managed_variables;
  while (symbol && symbol->fatbin != fatbin) symbol = symbol->next_managed;
  if (!symbol || !is_loaded_anywhere(fatbin)) return SUCCESS;
  report("using the managed variable %s on a second device is not supported", symbol->name);
  return fail(ERROR_NOT_SUPPORTED);
}

static Error module_of(const Fatbin *fatbin, Handle *module) {
  Handle context;
  uint64_t context_id;
  TRY(identify_context(&context, &context_id));
  Loaded *loaded = loaded_modules;
  while (loaded && (loaded->fatbin != fatbin || loaded->context != context)) loaded = loaded->next;
  if (loaded && loaded->context_id == context_id) {
    *module = loaded->module;
    return SUCCESS;
  }
  if (loaded) forget_stale_modules(context, context_id);
  TRY(check_managed_in_one_context(fatbin));
  TRY(DRIVER(cuModuleLoadFatBinary, module, fatbin->wrapper));
  loaded = allocate(sizeof *loaded);
  *loaded = (Loaded){fatbin, context, *module, context_id, loaded_modules};
  loaded_modules = loaded;
  return bind_managed_variables(fatbin, *module);
}

/* Host code calls this before it first touches a managed variable, and has no way to report a failure. */
API(char, __cudaInitModule, Fatbin *fatbin) {
  HOLD(&registry_lock);
  Handle module;
  Error error = enter();
  if (!error && !is_loaded_anywhere(fatbin)) error = module_of(fatbin, &module);
  if (error) report("the program's managed variables have no memory: %s", cudaGetErrorString(error));
  return !error;
}

static Error find_function(const void *kernel, Handle *function) {
  ENTER();
  HOLD(&registry_lock);
  const Symbol *symbol = symbol_at(kernel);
  if (!symbol) {
    int registers;
    *function = (Handle)kernel;
    Error error = ASK_DRIVER(cuFuncGetAttribute, &registers, FUNC_ATTRIBUTE_NUM_REGS, *function);
    return fail(error == ERROR_INVALID_RESOURCE_HANDLE ? ERROR_INVALID_DEVICE_FUNCTION : error);
  }
  Handle module;
  REQUIRE(symbol->kind == KERNEL, ERROR_INVALID_DEVICE_FUNCTION);
  TRY(module_of(symbol->fatbin, &module));
  return DRIVER(cuModuleGetFunction, function, module, symbol->name);
}

static Error find_variable(const void *variable, void **address, size_t *size) {
  ENTER();
  HOLD(&registry_lock);
  const Symbol *symbol = managed_variables;
  while (symbol && *(void **)symbol->host != variable) symbol = symbol->next_managed;
  if (!symbol) symbol = symbol_at(variable);
  Handle module;
  REQUIRE(variable && symbol && symbol->kind != KERNEL, ERROR_INVALID_SYMBOL);
  TRY(module_of(symbol->fatbin, &module));
  return DRIVER(cuModuleGetGlobal_v2, address, size, module, symbol->name);
}

API(Error, cudaGetSymbolAddress, void **address, const void *variable) {
  return find_variable(variable, address, NULL);
}
API(Error, cudaGetSymbolSize, size_t *size, const void *variable) { return find_variable(variable, NULL, size); }
