/* Capturing the work of streams into a graph, and the rules for what a program may do meanwhile. A call that breaks
   one fails, says why, and spoils the capture. */
#include "vgpu.h"

enum { CAPTURE_MODE_GLOBAL, CAPTURE_MODE_THREAD_LOCAL, CAPTURE_MODE_RELAXED };
enum { CAPTURE_STATUS_NONE, CAPTURE_STATUS_ACTIVE, CAPTURE_STATUS_INVALIDATED };

/* It is never freed, since events point at it. */
struct Capture {
  int status, mode;
  uint64_t id;
  Graph *graph;
  Stream *origin;
  pthread_t thread;
  Capture *next;
};

static Capture *captures_under_way;
static __thread int thread_mode = CAPTURE_MODE_GLOBAL;

static CUresult invalidate(Capture *capture, CUresult result, const char *why) {
  if (capture->status == CAPTURE_STATUS_ACTIVE) capture->status = CAPTURE_STATUS_INVALIDATED;
  return explain(result, why);
}

static CUresult check_active(const Capture *capture) {
  return capture->status == CAPTURE_STATUS_ACTIVE ? SUCCESS : ERROR_STREAM_CAPTURE_INVALIDATED;
}

static CUresult check_unsafe_call(void) {
  if (thread_mode == CAPTURE_MODE_RELAXED) return SUCCESS;
  for (Capture *capture = captures_under_way; capture; capture = capture->next) {
    bool binds_own_thread = capture->thread == pthread_self() && capture->mode != CAPTURE_MODE_RELAXED;
    bool binds_all_threads = capture->mode == CAPTURE_MODE_GLOBAL && thread_mode == CAPTURE_MODE_GLOBAL;
    if (binds_own_thread || binds_all_threads)
      return invalidate(capture, ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        "the program allocated, freed or waited during a capture whose mode is not relaxed");
  }
  return SUCCESS;
}

static Capture *capture_of_blocking_stream(const Context *context) {
  if (!captures_under_way) return NULL;
  for (const Stream *stream = context->streams; stream; stream = stream->next)
    if (stream->capture && !is_non_blocking(stream)) return stream->capture;
  return NULL;
}

static CUresult check_legacy_stream(const Context *context) {
  Capture *capture = capture_of_blocking_stream(context);
  if (!capture) return SUCCESS;
  return invalidate(capture, ERROR_STREAM_CAPTURE_IMPLICIT,
                    "the program used the default stream while a blocking stream was being captured");
}

static CUresult check_context_wait(const Context *context) {
  for (Capture *capture = captures_under_way; capture; capture = capture->next)
    if (capture->graph->context == context)
      return invalidate(capture, ERROR_STREAM_CAPTURE_UNSUPPORTED,
                        "the program waited for the device during a capture");
  return SUCCESS;
}

/* Adds the nodes that `set` lacks. */
static void merge_nodes(NodeSet *set, const NodeSet *others) {
  for (size_t i = 0; i < others->count; i++) {
    size_t place = 0;
    while (place < set->count && set->items[place] != others->items[i]) place++;
    if (place == set->count) add_node(set, others->items[i]);
  }
}

static CUresult capture_work(Stream *stream, Work *work) {
  CUresult result = check_active(stream->capture);
  if (!result && work->type == NOT_A_NODE)
    result = invalidate(stream->capture, ERROR_STREAM_CAPTURE_UNSUPPORTED, "a stream's callback cannot be captured");
  if (result) {
    free(work);
    return result;
  }
  Node *node = allocate(sizeof *node);
  *node = (Node){NODE, work, stream->frontier};
  add_node(&stream->capture->graph->nodes, node);
  stream->frontier = (NodeSet){0};
  add_node(&stream->frontier, node);
  return SUCCESS;
}

static CUresult capture_record(Stream *stream, Event *event) {
  TRY(check_active(stream->capture));
  event->capture = stream->capture;
  event->frontier.count = 0;
  merge_nodes(&event->frontier, &stream->frontier);
  return SUCCESS;
}

/* A stream that waits for a captured event joins the capture. */
static CUresult capture_wait(Stream *stream, const Event *event) {
  Capture *capture = event->capture;
  if (!capture) {
    if (!event->recorded) return SUCCESS;
    return invalidate(stream->capture, ERROR_STREAM_CAPTURE_ISOLATION,
                      "a captured stream waited for an event from outside the capture");
  }
  REQUIRE(capture->status != CAPTURE_STATUS_NONE, ERROR_INVALID_VALUE);
  TRY(check_active(capture));
  if (!stream)
    return invalidate(capture, ERROR_STREAM_CAPTURE_IMPLICIT, "the default stream waited for a captured event");
  if (stream->capture && stream->capture != capture)
    return invalidate(stream->capture, ERROR_STREAM_CAPTURE_MERGE, "a stream waited for an event of another capture");
  stream->capture = capture;
  merge_nodes(&stream->frontier, &event->frontier);
  return SUCCESS;
}

EXPORT(10010, cuStreamBeginCapture_v2, Stream *handle, int mode) {
  static uint64_t last_id;
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(mode >= CAPTURE_MODE_GLOBAL && mode <= CAPTURE_MODE_RELAXED, ERROR_INVALID_VALUE);
  if (!stream) return explain(ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
  REQUIRE(!stream->capture, ERROR_ILLEGAL_STATE);
  Graph *graph = allocate(sizeof *graph);
  *graph = (Graph){GRAPH, context};
  Capture *capture = allocate(sizeof *capture);
  *capture = (Capture){CAPTURE_STATUS_ACTIVE, mode, ++last_id, graph, stream, pthread_self(), captures_under_way};
  stream->capture = captures_under_way = capture;
  return SUCCESS;
}

static void mark_joined(const NodeSet *set) {
  for (size_t i = 0; i < set->count; i++) set->items[i]->joined = true;
}

/* Whether the origin stream waits for all the work of the others. */
static bool is_joined(const Capture *capture) {
  const NodeSet *nodes = &capture->graph->nodes;
  mark_joined(&capture->origin->frontier);
  for (size_t i = nodes->count; i--;) {
    if (!nodes->items[i]->joined) return false;
    mark_joined(&nodes->items[i]->dependencies);
  }
  return true;
}

static void end_capture(Capture *capture) {
  for (Stream *stream = capture->graph->context->streams; stream; stream = stream->next)
    if (stream->capture == capture) {
      stream->capture = NULL;
      stream->frontier.count = 0;
    }
  Capture **link = &captures_under_way;
  while (*link != capture) link = &(*link)->next;
  *link = capture->next;
  capture->status = CAPTURE_STATUS_NONE;
}

static void end_captures_of(const Context *context) {
  for (Capture *capture = captures_under_way; capture; capture = capture->next)
    if (capture->graph->context == context) end_capture(capture);
}

EXPORT(10000, cuStreamEndCapture, Stream *handle, Graph **graph) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(graph, ERROR_INVALID_VALUE);
  *graph = NULL;
  REQUIRE(is_capturing(stream), ERROR_ILLEGAL_STATE);
  Capture *capture = stream->capture;
  if (capture->origin != stream)
    return invalidate(capture, ERROR_STREAM_CAPTURE_UNMATCHED, "a capture has to end in the stream where it began");
  bool is_right_thread = capture->mode == CAPTURE_MODE_RELAXED || capture->thread == pthread_self();
  REQUIRE(is_right_thread, ERROR_STREAM_CAPTURE_WRONG_THREAD);
  CUresult result = check_active(capture);
  if (!result && !is_joined(capture))
    result = explain(ERROR_STREAM_CAPTURE_UNJOINED, "a capture ended before its first stream had waited for the rest");
  end_capture(capture);
  if (result) destroy_graph(capture->graph);
  else *graph = capture->graph;
  return result;
}

/* No dependency has data of its own, so `edges` is only ever filled with zeros. */
EXPORT(12030, cuStreamGetCaptureInfo_v3, Stream *handle, int *status, uint64_t *id, Graph **graph,
       Node *const **dependencies, const uint64_t **edges, size_t *count) {
  static uint64_t *zeros;
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(status, ERROR_INVALID_VALUE);
  REQUIRE(stream || !capture_of_blocking_stream(context), ERROR_STREAM_CAPTURE_IMPLICIT); /* This spoils nothing. */
  *status = is_capturing(stream) ? stream->capture->status : CAPTURE_STATUS_NONE;
  if (*status != CAPTURE_STATUS_ACTIVE) return SUCCESS;
  if (id) *id = stream->capture->id;
  if (graph) *graph = stream->capture->graph;
  if (dependencies) *dependencies = stream->frontier.items;
  if (count) *count = stream->frontier.count;
  if (edges) {
    free(zeros);
    *edges = zeros = allocate(stream->frontier.count * sizeof *zeros);
  }
  return SUCCESS;
}

EXPORT(11030, cuStreamGetCaptureInfo_v2, Stream *handle, int *status, uint64_t *id, Graph **graph,
       Node *const **dependencies, size_t *count) {
  return cuStreamGetCaptureInfo_v3(handle, status, id, graph, dependencies, NULL, count);
}

EXPORT(10010, cuStreamGetCaptureInfo, Stream *handle, int *status, uint64_t *id) {
  return cuStreamGetCaptureInfo_v2(handle, status, id, NULL, NULL, NULL);
}

EXPORT(10000, cuStreamIsCapturing, Stream *handle, int *status) { return cuStreamGetCaptureInfo(handle, status, NULL); }

EXPORT(10010, cuThreadExchangeStreamCaptureMode, int *mode) {
  ENTER();
  REQUIRE(mode && *mode >= CAPTURE_MODE_GLOBAL && *mode <= CAPTURE_MODE_RELAXED, ERROR_INVALID_VALUE);
  int previous = thread_mode;
  thread_mode = *mode;
  *mode = previous;
  return SUCCESS;
}
