/* Events. One marks a point in a stream, or in the graph that the stream is capturing. */
#include "vgpu.h"

#include <time.h>

enum { CU_EVENT_DISABLE_TIMING = 2 };

static uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

typedef struct {
  Work work;
  Event *event;
} EventRecord;

static void perform_record(Context *context, Work *work) { ((EventRecord *)work)->event->time = nanoseconds(); }

typedef struct {
  Work work;
  Stream *stream;
  uint64_t count;
} EventWait;

static void perform_wait(Context *context, Work *work) {
  EventWait *wait = (EventWait *)work;
  run_until(wait->stream, wait->count);
}

EXPORT(2000, cuEventCreate, Event **event, unsigned flags) {
  ENTER_CONTEXT();
  REQUIRE(event, ERROR_INVALID_VALUE);
  *event = allocate(sizeof **event);
  **event = (Event){EVENT, flags, context};
  return SUCCESS;
}

EXPORT(4000, cuEventDestroy_v2, Event *event) {
  ENTER();
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  free(event->frontier.items);
  event->kind = DEAD;
  return SUCCESS;
}
ALIAS(2000, cuEventDestroy, cuEventDestroy_v2)

static CUresult record_event(Context *context, Stream *stream, Event *event) {
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  if (event->context != context)
    return explain(ERROR_INVALID_HANDLE, "an event is recorded in another context's stream");
  if (is_capturing(stream)) return capture_record(stream, event);
  EventRecord record = {{perform_record, NOT_A_NODE, sizeof record}, event};
  TRY(submit(context, stream, copy_work(&record.work)));
  event->recorded = true;
  event->capture = NULL;
  event->stream = stream;
  event->count = stream ? stream->submitted : 0;
  return SUCCESS;
}

EXPORT(2000, cuEventRecord, Event *event, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  return record_event(context, stream, event);
}

/* The one flag, of this call and of cuStreamWaitEvent, makes a node of a graph that meets an event outside it. */
static CUresult refuse_external_event(Stream *stream) {
  return invalidate(stream->capture, ERROR_NOT_SUPPORTED, "external events in a graph are not supported");
}

EXPORT(11010, cuEventRecordWithFlags, Event *event, Stream *handle, unsigned flags) {
  ENTER_OWN_CONTEXT(handle);
  if (flags && is_capturing(stream)) return refuse_external_event(stream);
  return record_event(context, stream, event);
}

EXPORT(3020, cuStreamWaitEvent, Stream *handle, Event *event, unsigned flags) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  if (flags && is_capturing(stream)) return refuse_external_event(stream);
  if (event->capture || is_capturing(stream)) return capture_wait(stream, event);
  EventWait wait = {{perform_wait, NOT_A_NODE, sizeof wait}, event->stream, event->count};
  return submit(context, stream, copy_work(&wait.work));
}

static CUresult check_event_wait(const Event *event) {
  REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
  if (event->capture)
    return invalidate(event->capture, ERROR_CAPTURED_EVENT, "the program waited for an event recorded in a capture");
  return check_unsafe_call();
}

EXPORT(2000, cuEventSynchronize, Event *event) {
  ENTER();
  TRY(check_event_wait(event));
  run_until(event->stream, event->count);
  Context *context = event->stream ? event->stream->context : top_context();
  return context ? context->sticky_error : SUCCESS;
}

EXPORT(2000, cuEventQuery, Event *event) {
  ENTER();
  TRY(check_event_wait(event));
  return query(event->stream, event->count);
}

EXPORT(12080, cuEventElapsedTime_v2, float *milliseconds, Event *start, Event *end) {
  ENTER();
  REQUIRE(milliseconds, ERROR_INVALID_VALUE);
  Event *events[] = {start, end};
  for (int i = 0; i < 2; i++) {
    const Event *event = events[i];
    REQUIRE(IS(event, EVENT), ERROR_INVALID_HANDLE);
    REQUIRE(!event->capture, ERROR_CAPTURED_EVENT);
    REQUIRE(event->recorded && !(event->flags & CU_EVENT_DISABLE_TIMING), ERROR_INVALID_HANDLE);
    REQUIRE(!event->stream || event->stream->finished >= event->count, ERROR_NOT_READY);
  }
  *milliseconds = (int64_t)(end->time - start->time) / 1e6;
  return SUCCESS;
}
ALIAS(2000, cuEventElapsedTime, cuEventElapsedTime_v2)
