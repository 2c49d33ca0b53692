/* The inputs of each link by nvJitLink are kept until it hands out its cubin. LTO IR has no PTX, so those inputs are
   linked a second time, with the option that stops at PTX. */
#include "interposer.h"

enum {
  CREATE, DESTROY, ADD_DATA, ADD_FILE, COMPLETE,
  GET_LINKED, GET_LINKED_SIZE, GET_LINKED_PTX, GET_LINKED_PTX_SIZE,
};
enum { INPUT_LTOIR = 3 };

static int create_link(void **handle, uint32_t count, const char **options);
static int destroy_link(void **handle);
static int add_data_to_link(void *handle, int type, const void *data, size_t size, const char *name);
static int add_file_to_link(void *handle, int type, const char *path);
static int get_linked_cubin(void *handle, void *cubin);

static Watched link_functions[] = {
    [CREATE] = {"nvJitLinkCreate", create_link},
    [DESTROY] = {"nvJitLinkDestroy", destroy_link},
    [ADD_DATA] = {"nvJitLinkAddData", add_data_to_link},
    [ADD_FILE] = {"nvJitLinkAddFile", add_file_to_link},
    [GET_LINKED] = {"nvJitLinkGetLinkedCubin", get_linked_cubin},
    [GET_LINKED_SIZE] = {"nvJitLinkGetLinkedCubinSize"},
    [COMPLETE] = {"nvJitLinkComplete"},
    [GET_LINKED_PTX] = {"nvJitLinkGetLinkedPtx"},
    [GET_LINKED_PTX_SIZE] = {"nvJitLinkGetLinkedPtxSize"},
};
#define REAL_CREATE REAL(link_functions, CREATE, (void **, uint32_t, const char **))
#define REAL_DESTROY REAL(link_functions, DESTROY, (void **))
#define REAL_ADD_DATA REAL(link_functions, ADD_DATA, (void *, int, const void *, size_t, const char *))
#define REAL_ADD_FILE REAL(link_functions, ADD_FILE, (void *, int, const char *))
#define REAL_COMPLETE REAL(link_functions, COMPLETE, (void *))
#define ASK_LINKER(which, handle, result) REAL(link_functions, which, (void *, void *))(handle, result)

static WatchedLibrary *nvjitlink(void) {
  static WatchedLibrary library = {"libnvJitLink", link_functions, COUNT_OF(link_functions)};
  return &library;
}

typedef struct Link {
  void *handle;
  Piece *options, *inputs;
  uint32_t option_count;
  struct Link *next;
} Link;

static pthread_mutex_t links_lock = PTHREAD_MUTEX_INITIALIZER;
static Link *links;

static Link *find_link(void *handle) {
  HOLD(&links_lock);
  Link *link = links;
  while (link && link->handle != handle) link = link->next;
  return link;
}

static Piece *add_copy(Piece **list, const void *data, size_t size) {
  Piece *piece = add_piece(list, size);
  memcpy(piece->data, data, size);
  return piece;
}

static int create_link(void **handle, uint32_t count, const char **options) {
  int error = REAL_CREATE(handle, count, options);
  if (error) return error;
  Link *link = allocate(sizeof *link);
  *link = (Link){*handle, .option_count = count};
  for (uint32_t i = 0; i < count; i++) add_copy(&link->options, options[i], strlen(options[i]));
  HOLD(&links_lock);
  link->next = links;
  links = link;
  return 0;
}

static void forget_link(Link *link) {
  HOLD(&links_lock);
  Link **place = &links;
  while (*place != link) place = &(*place)->next;
  *place = link->next;
  free_pieces(link->options);
  free_pieces(link->inputs);
  free(link);
}

static int destroy_link(void **handle) {
  Link *link = handle ? find_link(*handle) : NULL;
  if (link) forget_link(link);
  return REAL_DESTROY(handle);
}

static int add_data_to_link(void *handle, int type, const void *data, size_t size, const char *name) {
  int error = REAL_ADD_DATA(handle, type, data, size, name);
  Link *link = find_link(handle);
  if (!error && link) add_copy(&link->inputs, data, size)->type = type;
  return error;
}

static int add_file_to_link(void *handle, int type, const char *path) {
  int error = REAL_ADD_FILE(handle, type, path);
  Link *link = find_link(handle);
  if (error || !link) return error;
  Piece *input = add_file(&link->inputs, path);
  if (input) input->type = type;
  else forget_link(link);
  return 0;
}

/* Adds to `list` the PTX that the link's LTO IR makes. Returns whether that could be done. */
static bool add_ptx_of_ir(const Link *link, Piece **list) {
  const char *options[link->option_count + 1];
  uint32_t count = 0;
  for (const Piece *option = link->options; option; option = option->next) options[count++] = option->data;
  options[count++] = "-ptx";
  void *handle;
  size_t size;
  if (REAL_CREATE(&handle, count, options)) return false;
  int error = 0;
  for (const Piece *input = link->inputs; input && !error; input = input->next)
    if (input->type == INPUT_LTOIR) error = REAL_ADD_DATA(handle, input->type, input->data, input->size, "input");
  if (!error) error = REAL_COMPLETE(handle);
  if (!error) error = ASK_LINKER(GET_LINKED_PTX_SIZE, handle, &size);
  if (!error) error = ASK_LINKER(GET_LINKED_PTX, handle, add_piece(list, size)->data);
  REAL_DESTROY(&handle);
  return !error;
}

static int get_linked_cubin(void *handle, void *cubin) {
  size_t size;
  int error = ASK_LINKER(GET_LINKED, handle, cubin);
  Link *link = find_link(handle);
  if (error || !link || ASK_LINKER(GET_LINKED_SIZE, handle, &size)) return error;
  Piece *sources = NULL;
  bool has_ir = false;
  for (const Piece *input = link->inputs; input; input = input->next) {
    if (input->type == INPUT_LTOIR) has_ir = true;
    else add_copy(&sources, input->data, input->size);
  }
  if (!has_ir || add_ptx_of_ir(link, &sources)) write_note(cubin, size, sources);
  free_pieces(sources);
  return 0;
}
