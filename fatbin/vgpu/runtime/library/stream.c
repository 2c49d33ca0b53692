/* Streams, events and graphs, which are the driver's own. */
#include "runtime.h"

#define STREAM real_stream(stream)

FORWARD(cudaStreamCreateWithFlags, cuStreamCreate, (Handle *stream, unsigned flags), (stream, flags))
API(Error, cudaStreamCreate, Handle *stream) { return cudaStreamCreateWithFlags(stream, 0); }
FORWARD(cudaStreamCreateWithPriority, cuStreamCreateWithPriority, (Handle *stream, unsigned flags, int priority),
        (stream, flags, priority))
FORWARD(cudaStreamDestroy, cuStreamDestroy_v2, (Handle stream), (stream))
API(Error, cudaStreamSynchronize, Handle stream) {
  ENTER();
  TRY(DRIVER(cuStreamSynchronize, STREAM));
  return check_no_kernel_was_refused();
}
FORWARD(cudaStreamQuery, cuStreamQuery, (Handle stream), (STREAM))
FORWARD(cudaStreamWaitEvent, cuStreamWaitEvent, (Handle stream, Handle event, unsigned flags), (STREAM, event, flags))
FORWARD(cudaStreamGetFlags, cuStreamGetFlags, (Handle stream, unsigned *flags), (STREAM, flags))
FORWARD(cudaStreamGetPriority, cuStreamGetPriority, (Handle stream, int *priority), (STREAM, priority))
FORWARD(cudaStreamGetId, cuStreamGetId, (Handle stream, uint64_t *id), (STREAM, id))
FORWARD(cudaStreamGetDevice, cuStreamGetDevice, (Handle stream, int *device), (STREAM, device))
FORWARD(cudaStreamSetAttribute, cuStreamSetAttribute, (Handle stream, int attribute, const void *value),
        (STREAM, attribute, value))
FORWARD(cudaStreamAddCallback, cuStreamAddCallback, (Handle stream, void *callback, void *argument, unsigned flags),
        (STREAM, callback, argument, flags))
FORWARD(cudaLaunchHostFunc, cuLaunchHostFunc, (Handle stream, void *callee, void *argument), (STREAM, callee, argument))

/* ---- Events. ---- */

FORWARD(cudaEventCreateWithFlags, cuEventCreate, (Handle *event, unsigned flags), (event, flags))
API(Error, cudaEventCreate, Handle *event) { return cudaEventCreateWithFlags(event, 0); }
FORWARD(cudaEventDestroy, cuEventDestroy_v2, (Handle event), (event))
FORWARD(cudaEventRecord, cuEventRecord, (Handle event, Handle stream), (event, STREAM))
FORWARD(cudaEventRecordWithFlags, cuEventRecordWithFlags, (Handle event, Handle stream, unsigned flags),
        (event, STREAM, flags))
FORWARD(cudaEventQuery, cuEventQuery, (Handle event), (event))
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

FORWARD(cudaStreamBeginCapture, cuStreamBeginCapture_v2, (Handle stream, int mode), (STREAM, mode))
FORWARD(cudaStreamEndCapture, cuStreamEndCapture, (Handle stream, Handle *graph), (STREAM, graph))
FORWARD(cudaStreamIsCapturing, cuStreamIsCapturing, (Handle stream, int *status), (STREAM, status))
FORWARD(cudaThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, (int *mode), (mode))

#define CAPTURE Handle stream, int *status, uint64_t *id
FORWARD(cudaStreamGetCaptureInfo_v2, cuStreamGetCaptureInfo_v2, (CAPTURE, Handle *graph, void *nodes, size_t *count),
        (STREAM, status, id, graph, nodes, count))
FORWARD(cudaStreamGetCaptureInfo_v3, cuStreamGetCaptureInfo_v3,
        (CAPTURE, Handle *graph, void *nodes, void *edges, size_t *count),
        (STREAM, status, id, graph, nodes, edges, count))
#if CUDA_MAJOR < 13
FORWARD(cudaStreamGetCaptureInfo, cuStreamGetCaptureInfo, (CAPTURE), (STREAM, status, id))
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
FORWARD(cudaGraphUpload, cuGraphUpload, (Handle executable, Handle stream), (executable, STREAM))
FORWARD(cudaGraphLaunch, cuGraphLaunch, (Handle executable, Handle stream), (executable, STREAM))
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
