/* The cuLink calls. ../service.py checks each input as it is added, and links them all in cuLinkComplete. */
#include "vgpu.h"

typedef struct {
  Kind kind;
  Device *device;
  JitOptions options;
  Blob *inputs, output; /* The first inputs are the flags and the target, as the service wants them. */
  size_t count;
} Link;

enum { OPTION_INPUTS = 2 };

EXPORT(6050, cuLinkCreate_v2, unsigned count, const int *keys, void **values, Link **handle) {
  ENTER_CONTEXT();
  REQUIRE(handle, ERROR_INVALID_VALUE);
  Link *link = allocate(sizeof *link);
  *link = (Link){.kind = LINK, .device = context->device, .options = read_options(count, keys, values)};
  char target[16];
  snprintf(target, sizeof target, "%u", link->options.target);
  link->inputs = allocate(OPTION_INPUTS * sizeof(Blob));
  link->inputs[0] = copy_blob(text_blob(link->options.flags));
  link->inputs[1] = copy_blob(text_blob(target));
  link->count = OPTION_INPUTS;
  *handle = link;
  return SUCCESS;
}
ALIAS(5050, cuLinkCreate, cuLinkCreate_v2)

static CUresult add_input(Link *link, Blob input) {
  REQUIRE(IS(link, LINK), ERROR_INVALID_HANDLE);
  Reply reply;
  Blob parts[] = {link->inputs[0], link->inputs[1], input};
  CUresult result = call_service("admit", link->device, parts, COUNT_OF(parts), &reply);
  write_log(&link->options, reply.log);
  free_reply(&reply);
  TRY(result);
  Blob *grown = allocate((link->count + 1) * sizeof *grown);
  memcpy(grown, link->inputs, link->count * sizeof *grown);
  free(link->inputs);
  link->inputs = grown;
  link->inputs[link->count++] = copy_blob(input);
  return SUCCESS;
}

EXPORT(6050, cuLinkAddData_v2, Link *link, int type, void *data, size_t size, const char *name, unsigned count,
       const int *keys, void **values) {
  ENTER();
  REQUIRE(data && size, ERROR_INVALID_VALUE);
  return add_input(link, (Blob){size, data});
}
ALIAS(5050, cuLinkAddData, cuLinkAddData_v2)

EXPORT(6050, cuLinkAddFile_v2, Link *link, int type, const char *path, unsigned count, const int *keys, void **values) {
  ENTER();
  Blob input;
  TRY(read_image(path, &input));
  CUresult result = add_input(link, input);
  free(input.data);
  return result;
}
ALIAS(5050, cuLinkAddFile, cuLinkAddFile_v2)

EXPORT(5050, cuLinkComplete, Link *link, void **cubin, size_t *size) {
  ENTER();
  REQUIRE(IS(link, LINK), ERROR_INVALID_HANDLE);
  REQUIRE(link->count > OPTION_INPUTS, ERROR_INVALID_VALUE);
  Reply reply;
  CUresult result = call_service("link", link->device, link->inputs, link->count, &reply);
  write_log(&link->options, reply.log);
  if (!result) {
    free(link->output.data);
    link->output = copy_blob(reply.parts[0]);
    if (cubin) *cubin = link->output.data;
    if (size) *size = link->output.size;
  }
  free_reply(&reply);
  return result;
}

/* The cubin is wiped, so that a client which forgot to copy it finds out. */
EXPORT(5050, cuLinkDestroy, Link *link) {
  ENTER();
  REQUIRE(IS(link, LINK), ERROR_INVALID_HANDLE);
  for (size_t i = 0; i < link->count; i++) free(link->inputs[i].data);
  free(link->inputs);
  if (link->output.data) explicit_bzero(link->output.data, link->output.size);
  free(link->output.data);
  link->kind = DEAD;
  return SUCCESS;
}
