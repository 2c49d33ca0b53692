/* Streams and events. Work on a non-blocking stream is put off until something waits for it, so that a missing
   synchronisation shows here as it may on hardware. All other work is done at once. */
#include "vgpu.h"

#include <time.h>

enum { CU_EVENT_DISABLE_TIMING = 2 };
enum { CU_STREAM_PER_THREAD = 2 }; /* The highest of the special handles, after NULL and CU_STREAM_LEGACY. */
enum { CU_STREAM_CAPTURE_STATUS_NONE = 0 };

typedef struct {
  Kind kind;
  unsigned flags;
  bool recorded;
  Stream *stream;
  uint64_t count; /* The event is complete once `stream` has finished this many operations. */
  uint64_t time;
} Event;

static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static CUresult find_stream(Stream *handle, Context *context, Stream **stream) {
  if ((uintptr_t)handle <= CU_STREAM_PER_THREAD) {
    *stream = NULL;
    return SUCCESS;
  }
  *stream = handle;
  REQUIRE(IS(handle, STREAM), ERROR_INVALID_HANDLE);
  return handle->context->sticky_error;
}

static void perform(Context *context, Work *work) {
  if (!context->sticky_error) work->perform(context, work);
  free(work);
}

static void submit(Context *context, Stream *stream, Work *work) {
  if (!is_non_blocking(stream)) {
    perform(context, work);
    return;
  }
  *stream->last = work;
  stream->last = &work->next;
  stream->submitted++;
  stream->queried = false;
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
    if ((*link)->kind == DEAD) *link = (*link)->next;
    else link = &(*link)->next;
  }
  return context->sticky_error;
}

/* A client that polls is told once that the work is not done, and then it is. */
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
  Stream *stream = allocate(sizeof *stream);
  *stream = (Stream){STREAM, context, context->streams, flags, priority, .last = &stream->first};
  context->streams = stream;
  *handle = stream;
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

/* A stream knows its own context, so these need none to be current. Also declares `context` and `stream`. */
#define ENTER_OWN_CONTEXT(handle)                                   \
  ENTER();                                                          \
  Context *context = IS(handle, STREAM) ? (handle)->context : NULL; \
  if (!context) TRY(current_context(&context));                     \
  Stream *stream;                                                   \
  TRY(find_stream(handle, context, &stream))

EXPORT(2000, cuStreamSynchronize, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  run_until(stream, stream ? stream->submitted : 0);
  return context->sticky_error;
}

EXPORT(2000, cuStreamQuery, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  return query(stream, stream ? stream->submitted : 0);
}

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
EXPORT(10000, cuStreamIsCapturing, Stream *handle, int *status) {
  ANSWER_FOR_STREAM(status, CU_STREAM_CAPTURE_STATUS_NONE);
}
EXPORT(12000, cuStreamGetId, Stream *handle, uint64_t *id) { ANSWER_FOR_STREAM(id, (uintptr_t)stream); }
EXPORT(12080, cuStreamGetDevice, Stream *handle, int *ordinal) {
  ANSWER_FOR_STREAM(ordinal, context->device - driver.devices);
}
EXPORT(12040, cuStreamGetGreenCtx, Stream *handle, void **green) { ANSWER_FOR_STREAM(green, NULL); }

EXPORT(12050, cuStreamGetCtx_v2, Stream *handle, Context **owner, void **green) {
  if (green) *green = NULL;
  return cuStreamGetCtx(handle, owner);
}

/* The operations of a stream that are neither copies nor launches. */
typedef struct {
  Work work;
  union {
    struct { /* A host function to call. */
      void (*function)(void *);
      void *argument;
    };
    struct { /* A point in another stream to wait for. */
      Stream *stream;
      uint64_t count;
    };
    Event *event; /* An event to record. */
  };
} Step;

static CUresult submit_step(Context *context, Stream *stream, Step step) {
  Step *copy = allocate(sizeof step);
  *copy = step;
  submit(context, stream, &copy->work);
  return SUCCESS;
}

static void perform_call(Context *context, Work *work) {
  Step *step = (Step *)work;
  step->function(step->argument);
}

static void perform_wait(Context *context, Work *work) {
  Step *step = (Step *)work;
  run_until(step->stream, step->count);
}

static void perform_record(Context *context, Work *work) {
  Step *step = (Step *)work;
  step->event->time = nanoseconds();
}

EXPORT(10000, cuLaunchHostFunc, Stream *handle, void (*function)(void *), void *argument) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(function, ERROR_INVALID_VALUE);
  return submit_step(context, stream, (Step){{perform_call}, .function = function, .argument = argument});
}

EXPORT(2000, cuEventCreate, Event **event, unsigned flags) {
  ENTER_CONTEXT();
  REQUIRE(event, ERROR_INVALID_VALUE);
  *event = allocate(sizeof **event);
  **event = (Event){EVENT, flags};
  return SUCCESS;
}

EXPORT(4000, cuEventDestroy_v2, Event *event) {
  ENTER();
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  event->kind = DEAD;
  return SUCCESS;
}
ALIAS(2000, cuEventDestroy, cuEventDestroy_v2)

EXPORT(2000, cuEventRecord, Event *event, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  submit_step(context, stream, (Step){{perform_record}, .event = event});
  event->recorded = true;
  event->stream = stream;
  event->count = stream ? stream->submitted : 0;
  return SUCCESS;
}

EXPORT(11010, cuEventRecordWithFlags, Event *event, Stream *handle, unsigned flags) {
  return cuEventRecord(event, handle);
}

EXPORT(3020, cuStreamWaitEvent, Stream *handle, Event *event, unsigned flags) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  return submit_step(context, stream, (Step){{perform_wait}, .stream = event->stream, .count = event->count});
}

EXPORT(2000, cuEventSynchronize, Event *event) {
  ENTER();
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  run_until(event->stream, event->count);
  Context *context = event->stream ? event->stream->context : top_context();
  return context ? context->sticky_error : SUCCESS;
}

EXPORT(2000, cuEventQuery, Event *event) {
  ENTER();
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  return query(event->stream, event->count);
}

EXPORT(12080, cuEventElapsedTime_v2, float *milliseconds, Event *start, Event *end) {
  ENTER();
  REQUIRE(milliseconds, ERROR_INVALID_VALUE);
  Event *events[] = {start, end};
  for (int i = 0; i < 2; i++) {
    const Event *event = events[i];
    REQUIRE(IS(event, EVENT) && event->recorded && !(event->flags & CU_EVENT_DISABLE_TIMING), ERROR_INVALID_HANDLE);
    REQUIRE(!event->stream || event->stream->finished >= event->count, ERROR_NOT_READY);
  }
  *milliseconds = (int64_t)(end->time - start->time) / 1e6;
  return SUCCESS;
}
ALIAS(2000, cuEventElapsedTime, cuEventElapsedTime_v2)
