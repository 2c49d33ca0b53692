/* Contexts: the primary one of each device, those that clients create, and each thread's stack of them. */
#include "vgpu.h"

enum { MAX_CONTEXT_DEPTH = 64 };

static __thread Context *stack[MAX_CONTEXT_DEPTH];
static __thread int depth;

static Context *top_context(void) { return depth ? stack[depth - 1] : NULL; }

static CUresult current_context(Context **context) {
  *context = top_context();
  REQUIRE(*context, ERROR_INVALID_CONTEXT);
  REQUIRE(IS(*context, CONTEXT), ERROR_CONTEXT_IS_DESTROYED);
  return (*context)->sticky_error;
}

static unsigned long long last_context_id;

static Context *new_context(Device *device, unsigned flags) {
  Context *context = allocate(sizeof *context);
  *context = (Context){.device = device, .id = ++last_context_id, .flags = flags, .next = driver.contexts};
  driver.contexts = context;
  context->limits[CU_LIMIT_STACK_SIZE] = DEFAULT_STACK_SIZE;
  context->limits[CU_LIMIT_PRINTF_FIFO_SIZE] = 1 << 20;
  context->limits[CU_LIMIT_MALLOC_HEAP_SIZE] = 8 << 20;
  return context;
}

static void destroy_context(Context *context) {
  end_captures_of(context);
  finish_context(context);
  while (context->modules) unload_module(context->modules);
  release_regions_of(context);
  for (Stream *stream = context->streams; stream; stream = stream->next) stream->kind = DEAD;
  context->streams = NULL;
  context->sticky_error = SUCCESS;
  context->id = ++last_context_id; /* A primary context comes back under the same handle. */
  context->kind = DEAD;
}

static bool is_primary(const Context *context) {
  for (int i = 0; i < driver.device_count; i++)
    if (context && driver.devices[i].primary == context) return true;
  return false;
}

/* A primary context that is not active can still be made current. Any other handle dies with its context, and the real
   driver may crash on it. */
static CUresult check_handle(const Context *context) {
  if (IS(context, CONTEXT) || is_primary(context)) return SUCCESS;
  if (!context) return ERROR_INVALID_CONTEXT;
  return explain(ERROR_INVALID_CONTEXT, "the program used the handle of a context that has been destroyed");
}

/* Takes NULL for the current context. Unlike `current_context`, this passes over a sticky error. */
static CUresult find_context(Context **context) {
  if (*context) TRY(check_handle(*context));
  else *context = top_context();
  REQUIRE(*context, ERROR_INVALID_CONTEXT);
  return IS(*context, CONTEXT) ? SUCCESS : ERROR_CONTEXT_IS_DESTROYED;
}

static CUresult push_context(Context *context) {
  TRY(check_handle(context));
  REQUIRE(depth < MAX_CONTEXT_DEPTH, ERROR_OUT_OF_MEMORY);
  stack[depth++] = context;
  return SUCCESS;
}

static Context *primary_context(Device *device) {
  if (!device->primary) device->primary = new_context(device, 0);
  return device->primary;
}

EXPORT(7000, cuDevicePrimaryCtxRetain, Context **context, int ordinal) {
  ENTER_DEVICE(ordinal, context);
  *context = primary_context(device);
  (*context)->kind = CONTEXT;
  device->retain_count++;
  return SUCCESS;
}

EXPORT(11000, cuDevicePrimaryCtxRelease_v2, int ordinal) {
  ENTER_DEVICE(ordinal, true);
  REQUIRE(device->retain_count, ERROR_INVALID_CONTEXT);
  device->retain_count--;
  if (!device->retain_count) destroy_context(device->primary);
  return SUCCESS;
}
ALIAS(7000, cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease_v2)

/* The context keeps its retains, and stays destroyed until the next one. */
EXPORT(11000, cuDevicePrimaryCtxReset_v2, int ordinal) {
  ENTER_DEVICE(ordinal, true);
  destroy_context(primary_context(device));
  return SUCCESS;
}
ALIAS(7000, cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2)

EXPORT(11000, cuDevicePrimaryCtxSetFlags_v2, int ordinal, unsigned flags) {
  ENTER_DEVICE(ordinal, true);
  primary_context(device)->flags = flags;
  return SUCCESS;
}
ALIAS(7000, cuDevicePrimaryCtxSetFlags, cuDevicePrimaryCtxSetFlags_v2)

EXPORT(7000, cuDevicePrimaryCtxGetState, int ordinal, unsigned *flags, int *active) {
  ENTER_DEVICE(ordinal, flags && active);
  *flags = primary_context(device)->flags;
  *active = IS(device->primary, CONTEXT);
  return SUCCESS;
}

EXPORT(3020, cuCtxCreate_v2, Context **context, unsigned flags, int ordinal) {
  ENTER_DEVICE(ordinal, context);
  *context = new_context(device, flags);
  (*context)->kind = CONTEXT;
  return push_context(*context);
}

EXPORT(11040, cuCtxCreate_v3, Context **context, void *affinities, int count, unsigned flags, int ordinal) {
  return cuCtxCreate_v2(context, flags, ordinal);
}

EXPORT(12050, cuCtxCreate_v4, Context **context, void *parameters, unsigned flags, int ordinal) {
  return cuCtxCreate_v2(context, flags, ordinal);
}

EXPORT(4000, cuCtxDestroy_v2, Context *context) {
  ENTER();
  REQUIRE(IS(context, CONTEXT) && context != context->device->primary, ERROR_INVALID_CONTEXT);
  if (top_context() == context) depth--;
  destroy_context(context);
  return SUCCESS;
}
ALIAS(2000, cuCtxDestroy, cuCtxDestroy_v2)

EXPORT(2000, cuCtxDetach, Context *context) { return cuCtxDestroy_v2(context); }

EXPORT(12000, cuCtxGetId, Context *context, unsigned long long *id) {
  ENTER();
  TRY(find_context(&context));
  REQUIRE(id, ERROR_INVALID_VALUE);
  *id = context->id;
  return SUCCESS;
}

EXPORT(4000, cuCtxPushCurrent_v2, Context *context) {
  ENTER();
  return push_context(context);
}
ALIAS(2000, cuCtxPushCurrent, cuCtxPushCurrent_v2)

EXPORT(4000, cuCtxPopCurrent_v2, Context **context) {
  ENTER();
  REQUIRE(depth, ERROR_INVALID_CONTEXT);
  if (context) *context = top_context();
  depth--;
  return SUCCESS;
}
ALIAS(2000, cuCtxPopCurrent, cuCtxPopCurrent_v2)

EXPORT(4000, cuCtxSetCurrent, Context *context) {
  ENTER();
  if (context) TRY(check_handle(context));
  if (depth > 0) depth--; /* The new context replaces the top of the stack. */
  return context ? push_context(context) : SUCCESS;
}

EXPORT(4000, cuCtxGetCurrent, Context **context) {
  ENTER();
  REQUIRE(context, ERROR_INVALID_VALUE);
  *context = top_context();
  return SUCCESS;
}

EXPORT(13000, cuCtxGetDevice_v2, int *ordinal, Context *context) {
  ENTER();
  if (!context) context = top_context();
  if (!is_primary(context)) TRY(find_context(&context));
  REQUIRE(ordinal, ERROR_INVALID_VALUE);
  *ordinal = context->device - driver.devices;
  return SUCCESS;
}

EXPORT(2000, cuCtxGetDevice, int *ordinal) { return cuCtxGetDevice_v2(ordinal, NULL); }

EXPORT(7000, cuCtxGetFlags, unsigned *flags) {
  ENTER_CONTEXT();
  *flags = context->flags;
  return SUCCESS;
}

EXPORT(3020, cuCtxGetApiVersion, Context *context, unsigned *version) {
  ENTER();
  TRY(find_context(&context));
  *version = 3020;
  return SUCCESS;
}

EXPORT(13000, cuCtxSynchronize_v2, Context *context) {
  ENTER();
  TRY(find_context(&context));
  TRY(check_context_wait(context));
  return finish_context(context);
}

EXPORT(2000, cuCtxSynchronize, void) { return cuCtxSynchronize_v2(NULL); }

EXPORT(3010, cuCtxGetLimit, size_t *value, unsigned limit) {
  ENTER_CONTEXT();
  REQUIRE(limit < LIMIT_COUNT, ERROR_UNSUPPORTED_LIMIT);
  *value = context->limits[limit];
  return SUCCESS;
}

EXPORT(3010, cuCtxSetLimit, unsigned limit, size_t value) {
  ENTER_CONTEXT();
  REQUIRE(limit < LIMIT_COUNT, ERROR_UNSUPPORTED_LIMIT);
  context->limits[limit] = value;
  return SUCCESS;
}

/* There is no cache to configure, and no preference is ever in effect. */
EXPORT(3020, cuCtxSetCacheConfig, int preference) {
  ENTER_CONTEXT();
  return SUCCESS;
}
ALIAS(4020, cuCtxSetSharedMemConfig, cuCtxSetCacheConfig)

EXPORT(3020, cuCtxGetCacheConfig, int *preference) {
  ENTER_CONTEXT();
  REQUIRE(preference, ERROR_INVALID_VALUE);
  *preference = 0;
  return SUCCESS;
}
ALIAS(4020, cuCtxGetSharedMemConfig, cuCtxGetCacheConfig)

EXPORT(5050, cuCtxGetStreamPriorityRange, int *least, int *greatest) {
  ENTER_CONTEXT();
  if (least) *least = LEAST_PRIORITY;
  if (greatest) *greatest = GREATEST_PRIORITY;
  return SUCCESS;
}
