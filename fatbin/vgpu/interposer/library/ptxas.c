/* Triton runs ptxas, and PyCUDA runs nvcc, which does. In that process, a note is written on the way out. */
#include "interposer.h"

#include <sys/stat.h>

static const char *output_path;
static struct stat output_before;
static Piece *ptx_files;

static bool ends_with(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

/* Returns the value of the option `name` if that is the argument at `index`, as `name value` or as `name=value`. */
static const char *option_value(char **arguments, int index, const char *name) {
  if (!starts_with(arguments[index], name)) return NULL;
  const char *rest = arguments[index] + strlen(name);
  if (*rest == '=') return rest + 1;
  return *rest ? NULL : arguments[index + 1];
}

/* The C library passes the program's arguments to constructors. */
__attribute__((constructor)) static void watch_ptxas(int count, char **arguments) {
  if (count < 1 || !starts_with(basename(arguments[0]), "ptxas")) return;
  for (int i = 1; i < count; i++) {
    output_path = option_value(arguments, i, "-o") ?: option_value(arguments, i, "--output-file") ?: output_path;
    if (ends_with(arguments[i], ".ptx")) add_file(&ptx_files, arguments[i]);
  }
  if (output_path) stat(output_path, &output_before);
}

/* If ptxas has failed, the output may be one from an earlier run. */
__attribute__((destructor)) static void note_ptxas_output(void) {
  struct stat after;
  if (!output_path || stat(output_path, &after)) return;
  if (!memcmp(&after.st_ctim, &output_before.st_ctim, sizeof after.st_ctim) && after.st_size == output_before.st_size)
    return;
  Piece *cubin = NULL;
  if (add_file(&cubin, output_path)) write_note(cubin->data, cubin->size, ptx_files);
}
