/* Graphs, which capture.c makes. An executable graph is a copy of one, and a launch submits its nodes in order. */
#include "vgpu.h"

static void add_node(NodeSet *set, Node *node) {
  set->items = reallocate(set->items, (set->count + 1) * sizeof *set->items);
  set->items[set->count++] = node;
}

static void destroy_nodes(NodeSet *nodes) {
  for (size_t i = 0; i < nodes->count; i++) {
    Node *node = nodes->items[i];
    free(node->work);
    free(node->dependencies.items);
    node->kind = DEAD;
  }
  free(nodes->items);
  *nodes = (NodeSet){0};
}

static void destroy_graph(Graph *graph) {
  destroy_nodes(&graph->nodes);
  graph->kind = DEAD;
}

static void copy_nodes(Graph *executable, const Graph *graph) {
  for (size_t i = 0; i < graph->nodes.count; i++) {
    Node *node = allocate(sizeof *node);
    node->work = copy_work(graph->nodes.items[i]->work);
    add_node(&executable->nodes, node);
  }
}

EXPORT(10000, cuGraphDestroy, Graph *graph) {
  ENTER();
  REQUIRE(IS(graph, GRAPH), ERROR_INVALID_VALUE);
  destroy_graph(graph);
  return SUCCESS;
}

EXPORT(10000, cuGraphGetNodes, Graph *graph, Node **nodes, size_t *count) {
  ENTER();
  REQUIRE(IS(graph, GRAPH) && count, ERROR_INVALID_VALUE);
  for (size_t i = 0; nodes && i < *count; i++) nodes[i] = i < graph->nodes.count ? graph->nodes.items[i] : NULL;
  if (!nodes || *count > graph->nodes.count) *count = graph->nodes.count;
  return SUCCESS;
}

EXPORT(10000, cuGraphNodeGetType, Node *node, int *type) {
  ENTER();
  REQUIRE(IS(node, NODE) && type, ERROR_INVALID_VALUE);
  *type = node->work->type;
  return SUCCESS;
}

/* The flags concern memory nodes, priorities and launches from the device, none of which a graph here can have. */
EXPORT(11040, cuGraphInstantiateWithFlags, Graph **executable, Graph *graph, uint64_t flags) {
  ENTER();
  REQUIRE(executable && IS(graph, GRAPH), ERROR_INVALID_VALUE);
  *executable = allocate(sizeof **executable);
  **executable = (Graph){EXECUTABLE_GRAPH, graph->context};
  copy_nodes(*executable, graph);
  return SUCCESS;
}

EXPORT(11000, cuGraphInstantiate_v2, Graph **executable, Graph *graph, Node **failed, char *log, size_t log_size) {
  if (failed) *failed = NULL;
  if (log && log_size) *log = 0;
  return cuGraphInstantiateWithFlags(executable, graph, 0);
}
ALIAS(10000, cuGraphInstantiate, cuGraphInstantiate_v2)

/* This has the layout of CUDA_GRAPH_INSTANTIATE_PARAMS. */
typedef struct {
  uint64_t flags;
  Stream *upload_stream;
  Node *failed;
  int result;
} Instantiation;

EXPORT(12000, cuGraphInstantiateWithParams, Graph **executable, Graph *graph, Instantiation *instantiation) {
  REQUIRE(instantiation, ERROR_INVALID_VALUE);
  CUresult result = cuGraphInstantiate_v2(executable, graph, &instantiation->failed, NULL, 0);
  instantiation->result = result != SUCCESS;
  return result;
}

enum { GRAPH_EXEC_UPDATE_SUCCESS = 0, GRAPH_EXEC_UPDATE_TOPOLOGY_CHANGED = 2, GRAPH_EXEC_UPDATE_NODE_TYPE_CHANGED = 3 };

static int compare_shapes(const NodeSet *old, const NodeSet *new) {
  if (old->count != new->count) return GRAPH_EXEC_UPDATE_TOPOLOGY_CHANGED;
  for (size_t i = 0; i < old->count; i++)
    if (old->items[i]->work->type != new->items[i]->work->type) return GRAPH_EXEC_UPDATE_NODE_TYPE_CHANGED;
  return GRAPH_EXEC_UPDATE_SUCCESS;
}

EXPORT(10020, cuGraphExecUpdate, Graph *executable, Graph *graph, Node **failed, int *outcome) {
  ENTER();
  REQUIRE(IS(executable, EXECUTABLE_GRAPH) && IS(graph, GRAPH) && outcome, ERROR_INVALID_VALUE);
  if (failed) *failed = NULL;
  *outcome = compare_shapes(&executable->nodes, &graph->nodes);
  REQUIRE(*outcome == GRAPH_EXEC_UPDATE_SUCCESS, ERROR_GRAPH_EXEC_UPDATE_FAILURE);
  destroy_nodes(&executable->nodes);
  copy_nodes(executable, graph);
  return SUCCESS;
}

/* This has the layout of CUgraphExecUpdateResultInfo. */
typedef struct {
  int outcome;
  Node *failed, *failed_from;
} UpdateReport;

EXPORT(12000, cuGraphExecUpdate_v2, Graph *executable, Graph *graph, UpdateReport *report) {
  REQUIRE(report, ERROR_INVALID_VALUE);
  report->failed_from = NULL;
  return cuGraphExecUpdate(executable, graph, &report->failed, &report->outcome);
}

EXPORT(11010, cuGraphUpload, Graph *executable, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  return IS(executable, EXECUTABLE_GRAPH) ? SUCCESS : ERROR_INVALID_VALUE;
}

EXPORT(10000, cuGraphLaunch, Graph *executable, Stream *handle) {
  ENTER_OWN_CONTEXT(handle);
  REQUIRE(IS(executable, EXECUTABLE_GRAPH) && executable->context == context, ERROR_INVALID_VALUE);
  if (is_capturing(stream))
    return invalidate(stream->capture, ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph's launch cannot be captured");
  const NodeSet *nodes = &executable->nodes;
  for (size_t i = 0; i < nodes->count; i++) TRY(submit(context, stream, copy_work(nodes->items[i]->work)));
  return SUCCESS;
}

EXPORT(10000, cuGraphExecDestroy, Graph *executable) {
  ENTER();
  REQUIRE(IS(executable, EXECUTABLE_GRAPH), ERROR_INVALID_VALUE);
  destroy_graph(executable);
  return SUCCESS;
}
