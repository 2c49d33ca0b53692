/* The names of errors, and the explanations that the driver gives of them: on stderr, in cuGetErrorString, and to the
   callbacks of its log. */
#include "vgpu.h"

typedef struct Listener {
  void (*callback)(void *argument, int level, char *message, size_t length);
  void *argument;
  struct Listener *next;
} Listener;

enum { CU_LOG_LEVEL_ERROR = 0 };

static Listener *listeners;
static CUresult explained;
static char *explanation;

static CUresult explain(CUresult result, const char *text) {
  report("%s", text);
  /* The previous text is not freed, because a client may still hold it. */
  if (!explanation || strcmp(explanation, text)) explanation = strdup(text);
  explained = result;
  for (const Listener *listener = listeners; listener; listener = listener->next)
    listener->callback(listener->argument, CU_LOG_LEVEL_ERROR, explanation, strlen(explanation));
  return result;
}

EXPORT(6000, cuGetErrorName, CUresult result, const char **name) {
#define AS_CASE(enumerator, value) \
  case value:                      \
    *name = "CUDA_" #enumerator;   \
    return SUCCESS;
  switch ((int)result) {
    AS_CASE(SUCCESS, 0)
    RESULTS(AS_CASE)
  }
  *name = NULL;
  return ERROR_INVALID_VALUE;
}

EXPORT(6000, cuGetErrorString, CUresult result, const char **text) {
  TRY(cuGetErrorName(result, text));
  if (result && result == explained) *text = explanation;
  return SUCCESS;
}

EXPORT(12090, cuLogsRegisterCallback, void *callback, void *argument, Listener **handle) {
  ENTER_ANY_TIME();
  REQUIRE(callback, ERROR_INVALID_VALUE);
  Listener *listener = allocate(sizeof *listener);
  *listener = (Listener){callback, argument, listeners};
  listeners = listener;
  if (handle) *handle = listener;
  return SUCCESS;
}

EXPORT(12090, cuLogsUnregisterCallback, Listener *listener) {
  ENTER_ANY_TIME();
  Listener **link = &listeners;
  while (*link && *link != listener) link = &(*link)->next;
  REQUIRE(*link, ERROR_INVALID_VALUE);
  *link = listener->next;
  free(listener);
  return SUCCESS;
}
