/* Streams. Work on a non-blocking stream is deferred until something waits for it, so that a missing synchronisation
   shows here as it may on hardware. All other work is done at once, unless it is being captured. */
#include "vgpu.h"

#define STREAM_LEGACY ((Stream *)1)

static Stream *new_stream(Context *context, unsigned flags, int priority) {
  Stream *stream = allocate(sizeof *stream);
  *stream = (Stream){STREAM, context, context->streams, flags, priority, .last = &stream->first};
  return context->streams = stream;
}

static Stream *per_thread_stream(Context *context) {
  Stream *stream = context->streams;
  while (stream && stream->owner != pthread_self()) stream = stream->next;
  if (!stream) stream = new_stream(context, 0, 0);
  stream->owner = pthread_self();
  return stream;
}

static CUresult find_stream(Stream *handle, Context *context, Stream **stream) {
  if (!handle) handle = null_is_per_thread ? STREAM_PER_THREAD : STREAM_LEGACY;
  if (handle == STREAM_PER_THREAD) handle = per_thread_stream(context);
  if (handle == STREAM_LEGACY) {
    *stream = NULL;
    return SUCCESS;
  }
  *stream = handle;
  REQUIRE(IS(handle, STREAM), ERROR_INVALID_HANDLE);
  return handle->context->sticky_error;
}

static Work *copy_work(const Work *work) {
  Work *copy = memcpy(allocate(work->size), work, work->size);
  copy->next = NULL;
  return copy;
}

static void perform(Context *context, Work *work) {
  if (!context->sticky_error) work->perform(context, work);
  free(work);
}

static CUresult submit(Context *context, Stream *stream, Work *work) {
  if (is_capturing(stream)) return capture_work(stream, work);
  CUresult forbidden = stream ? SUCCESS : check_legacy_stream(context);
  if (forbidden) {
    free(work);
    return forbidden;
  }
  if (!is_non_blocking(stream)) {
    perform(context, work);
    return SUCCESS;
  }
  *stream->last = work;
  stream->last = &work->next;
  stream->submitted++;
  stream->queried = false;
  start_watchdog();
  return SUCCESS;
}

static void run_until(Stream *stream, uint64_t count) {
  while (stream && stream->finished < count) {
    Work *work = stream->first;
    stream->first = work->next;
    if (!stream->first) stream->last = &stream->first;
    stream->finished++;
    perform(stream->context, work);
  }
}

static CUresult finish_context(Context *context) {
  for (Stream **link = &context->streams; *link;) {
    run_until(*link, (*link)->submitted);
    if ((*link)->kind == DEAD && !(*link)->capture) *link = (*link)->next;
    else link = &(*link)->next;
  }
  return context->sticky_error;
}

static CUresult query(Stream *stream, uint64_t count) {
  if (stream && stream->finished < count && !stream->queried) {
    stream->queried = true;
    return ERROR_NOT_READY;
  }
  run_until(stream, count);
  return stream ? stream->context->sticky_error : SUCCESS;
}

EXPORT(5050, cuStreamCreateWithPriority, Stream **handle, unsigned flags, int priority) {
  ENTER_CONTEXT();
  REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING, ERROR_INVALID_VALUE);
  if (priority > LEAST_PRIORITY) priority = LEAST_PRIORITY;
  if (priority < GREATEST_PRIORITY) priority = GREATEST_PRIORITY;
  *handle = new_stream(context, flags, priority);
  return SUCCESS;
}

EXPORT(2000, cuStreamCreate, Stream **handle, unsigned flags) { return cuStreamCreateWithPriority(handle, flags, 0); }

/* Its work still gets done, when something waits for it. */
EXPORT(4000, cuStreamDestroy_v2, Stream *stream) {
  ENTER();
  REQUIRE(IS(stream, STREAM), ERROR_INVALID_HANDLE);
  stream->kind = DEAD;
  return SUCCESS;
}
ALIAS(2000, cuStreamDestroy, cuStreamDestroy_v2)

static CUresult check_stream_wait(const Context *context, const Stream *stream) {
  if (is_capturing(stream))
    return invalidate(stream->capture, ERROR_STREAM_CAPTURE_UNSUPPORTED, "the program waited for a captured stream");
  if (!stream) TRY(check_legacy_stream(context));
  return check_unsafe_call();
}

EXPORT(2000, cuStreamSynchronize, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  TRY(check_stream_wait(context, stream));
  run_until(stream, stream ? stream->submitted : 0);
  return context->sticky_error;
}

EXPORT(2000, cuStreamQuery, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  TRY(check_stream_wait(context, stream));
  return query(stream, stream ? stream->submitted : 0);
}

/* This is the body of the calls below, whose `handle` it uses by name. */
#define ANSWER_FOR_STREAM(output, answer) \
  ENTER_OWN_CONTEXT(handle);              \
  REQUIRE(output, ERROR_INVALID_VALUE);   \
  *output = answer;                       \
  return SUCCESS

EXPORT(5050, cuStreamGetFlags, Stream *handle, unsigned *flags) {
  ANSWER_FOR_STREAM(flags, stream ? stream->flags : 0);
}
EXPORT(5050, cuStreamGetPriority, Stream *handle, int *level) {
  ANSWER_FOR_STREAM(level, stream ? stream->priority : 0);
}
EXPORT(9020, cuStreamGetCtx, Stream *handle, Context **owner) { ANSWER_FOR_STREAM(owner, context); }
EXPORT(12000, cuStreamGetId, Stream *handle, uint64_t *id) { ANSWER_FOR_STREAM(id, (uintptr_t)stream); }
EXPORT(12080, cuStreamGetDevice, Stream *handle, int *ordinal) {
  ANSWER_FOR_STREAM(ordinal, context->device - driver.devices);
}
EXPORT(12040, cuStreamGetGreenCtx, Stream *handle, void **green) { ANSWER_FOR_STREAM(green, NULL); }

EXPORT(12050, cuStreamGetCtx_v2, Stream *handle, Context **owner, void **green) {
  if (green) *green = NULL;
  return cuStreamGetCtx(handle, owner);
}

/* A stream's attributes are hints about caches and scheduling. */
EXPORT(11000, cuStreamSetAttribute, Stream *handle, int attribute, const void *value) {
  ENTER_OWN_CONTEXT(handle);
  return value ? SUCCESS : ERROR_INVALID_VALUE;
}

/* One of the two functions is set. */
typedef struct {
  Work work;
  void (*function)(void *argument);
  void (*callback)(Stream *handle, CUresult status, void *argument);
  Stream *handle;
  void *argument;
} HostCall;

static void perform_call(Context *context, Work *work) {
  HostCall *call = (HostCall *)work;
  if (call->function) call->function(call->argument);
  else call->callback(call->handle, SUCCESS, call->argument);
}

EXPORT(10000, cuLaunchHostFunc, Stream *handle, void (*function)(void *), void *argument) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(function, ERROR_INVALID_VALUE);
  HostCall call = {{perform_call, HOST_NODE, sizeof call}, .function = function, .argument = argument};
  return submit(context, stream, copy_work(&call.work));
}

EXPORT(5000, cuStreamAddCallback, Stream *handle, void (*callback)(Stream *, CUresult, void *), void *argument,
       unsigned flags) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(callback && !flags, ERROR_INVALID_VALUE);
  HostCall call = {{perform_call, NOT_A_NODE, sizeof call}, NULL, callback, handle, argument};
  return submit(context, stream, copy_work(&call.work));
}
