/* Streams, events and graphs, which are the driver's own. */
#include "runtime.h"

FORWARD(cudaStreamCreateWithFlags, cuStreamCreate, (Handle *stream, unsigned flags), (stream, flags))
API(Error, cudaStreamCreate, Handle *stream) { return cudaStreamCreateWithFlags(stream, 0); }
FORWARD(cudaStreamCreateWithPriority, cuStreamCreateWithPriority, (Handle *stream, unsigned flags, int priority),
        (stream, flags, priority))
FORWARD(cudaStreamDestroy, cuStreamDestroy_v2, (Handle stream), (stream))
API(Error, cudaStreamSynchronize, Handle stream) {
  ENTER();
  TRY(DRIVER(cuStreamSynchronize, real_stream(stream)));
  return check_no_kernel_was_refused();
}
API(Error, cudaStreamQuery, Handle stream) {
  ENTER();
  TRY(DRIVER(cuStreamQuery, real_stream(stream)));
  return check_no_kernel_was_refused();
}
FORWARD(cudaStreamWaitEvent, cuStreamWaitEvent, (Handle stream, Handle event, unsigned flags),
        (real_stream(stream), event, flags))
FORWARD(cudaStreamGetFlags, cuStreamGetFlags, (Handle stream, unsigned *flags), (real_stream(stream), flags))
FORWARD(cudaStreamGetPriority, cuStreamGetPriority, (Handle stream, int *priority), (real_stream(stream), priority))
FORWARD(cudaStreamGetId, cuStreamGetId, (Handle stream, uint64_t *id), (real_stream(stream), id))
FORWARD(cudaStreamGetDevice, cuStreamGetDevice, (Handle stream, int *device), (real_stream(stream), device))
FORWARD(cudaStreamSetAttribute, cuStreamSetAttribute, (Handle stream, int attribute, const void *value),
        (real_stream(stream), attribute, value))
FORWARD(cudaStreamAddCallback, cuStreamAddCallback, (Handle stream, void *callback, void *argument, unsigned flags),
        (real_stream(stream), callback, argument, flags))
FORWARD(cudaLaunchHostFunc, cuLaunchHostFunc, (Handle stream, void *callee, void *argument),
        (real_stream(stream), callee, argument))

/* ---- Events. ---- */

FORWARD(cudaEventCreateWithFlags, cuEventCreate, (Handle *event, unsigned flags), (event, flags))
API(Error, cudaEventCreate, Handle *event) { return cudaEventCreateWithFlags(event, 0); }
FORWARD(cudaEventDestroy, cuEventDestroy_v2, (Handle event), (event))
FORWARD(cudaEventRecord, cuEventRecord, (Handle event, Handle stream), (event, real_stream(stream)))
FORWARD(cudaEventRecordWithFlags, cuEventRecordWithFlags, (Handle event, Handle stream, unsigned flags),
        (event, real_stream(stream), flags))
API(Error, cudaEventQuery, Handle event) {
  ENTER();
  TRY(DRIVER(cuEventQuery, event));
  return check_no_kernel_was_refused();
}
API(Error, cudaEventSynchronize, Handle event) {
  ENTER();
  TRY(DRIVER(cuEventSynchronize, event));
  return check_no_kernel_was_refused();
}
FORWARD(cudaEventElapsedTime, cuEventElapsedTime, (float *time, Handle start, Handle end), (time, start, end))
API(Error, cudaEventElapsedTime_v2, float *time, Handle start, Handle end) {
  return cudaEventElapsedTime(time, start, end);
}

/* ---- Capturing. ---- */

FORWARD(cudaStreamBeginCapture, cuStreamBeginCapture_v2, (Handle stream, int mode), (real_stream(stream), mode))
FORWARD(cudaStreamEndCapture, cuStreamEndCapture, (Handle stream, Handle *graph), (real_stream(stream), graph))
FORWARD(cudaStreamIsCapturing, cuStreamIsCapturing, (Handle stream, int *status), (real_stream(stream), status))
FORWARD(cudaThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int *mode), (mode))

#define CAPTURE Handle stream, int *status, uint64_t *id
FORWARD(cudaStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2, (CAPTURE, Handle *graph, void *nodes, size_t *count),
        (real_stream(stream), status, id, graph, nodes, count))
FORWARD(cudaStreamGetCaptureInfo_v3, cuStreamGetCaptureInfo_v3,
        (CAPTURE, Handle *graph, void *nodes, void *edges, size_t *count),
        (real_stream(stream), status, id, graph, nodes, edges, count))
#if CUDA_MAJOR < 13
FORWARD(cudaStreamGetCaptureInfo, cuStreamGetCaptureInfo, (CAPTURE), (real_stream(stream), status, id))
#else
API(Error, cudaStreamGetCaptureInfo, CAPTURE, Handle *graph, void *nodes, void *edges, size_t *count) {
  return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, count);
}
#endif

/* ---- Graphs. ---- */

FORWARD(cudaGraphDestroy, cuGraphDestroy, (Handle graph), (graph))
FORWARD(cudaGraphGetNodes, cuGraphGetNodes, (Handle graph, Handle *nodes, size_t *count), (graph, nodes, count))
FORWARD(cudaGraphNodeGetType, cuGraphNodeGetType, (Handle node, int *type), (node, type))
FORWARD(cudaGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, (Handle *executable, Handle graph, uint64_t flags),
        (executable, graph, flags))
FORWARD(cudaGraphInstantiateWithParams, cuGraphInstantiateWithParams, (Handle *executable, Handle graph, void *options),
        (executable, graph, options))
FORWARD(cudaGraphUpload, cuGraphUpload, (Handle executable, Handle stream), (executable, real_stream(stream)))
FORWARD(cudaGraphLaunch, cuGraphLaunch, (Handle executable, Handle stream), (executable, real_stream(stream)))
FORWARD(cudaGraphExecDestroy, cuGraphExecDestroy, (Handle executable), (executable))
#if CUDA_MAJOR == 11
FORWARD(cudaGraphInstantiate, cuGraphInstantiate_v2,
        (Handle *executable, Handle graph, Handle *failed, char *log, size_t size),
        (executable, graph, failed, log, size))
FORWARD(cudaGraphExecUpdate, cuGraphExecUpdate, (Handle executable, Handle graph, Handle *failed, int *outcome),
        (executable, graph, failed, outcome))
#else
API(Error, cudaGraphInstantiate, Handle *executable, Handle graph, uint64_t flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}
FORWARD(cudaGraphExecUpdate, cuGraphExecUpdate_v2, (Handle executable, Handle graph, void *outcome),
        (executable, graph, outcome))
#endif
