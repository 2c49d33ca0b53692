/* Writing the notes that ../notes.py reads. A note that cannot be written is left out: the launch then says that the
   cubin has no PTX. */
#include "interposer.h"

#include <limits.h>
#include <sys/stat.h>

static Piece *add_piece(Piece **list, size_t size) {
  while (*list) list = &(*list)->next;
  *list = allocate(sizeof **list);
  **list = (Piece){allocate(size + 1), size};
  return *list;
}

static Piece *add_file(Piece **list, const char *path) {
  struct stat status;
  FILE *file = !stat(path, &status) && S_ISREG(status.st_mode) ? fopen(path, "rbe") : NULL;
  if (!file) return NULL;
  Piece *piece = add_piece(list, status.st_size);
  piece->size = fread(piece->data, 1, piece->size, file);
  fclose(file);
  return piece;
}

static void free_pieces(Piece *list) {
  for (Piece *next; list; list = next) {
    next = list->next;
    free(list->data);
    free(list);
  }
}

static void write_part(FILE *file, const void *data, uint64_t size) {
  fwrite(&size, sizeof size, 1, file);
  fwrite(data, 1, size, file);
}

static void write_note(const void *cubin, size_t size, const Piece *inputs) {
  const char *folder = getenv("FATBIN_VGPU_NOTES");
  if (!folder || !inputs) return;
  char partial[PATH_MAX], whole[PATH_MAX + sizeof ".note"];
  mkdir(folder, 0777);
  snprintf(partial, sizeof partial, "%s/XXXXXX", folder);
  FILE *file = fdopen(mkstemp(partial), "wb");
  if (!file) return;
  write_part(file, cubin, size);
  for (; inputs; inputs = inputs->next) write_part(file, inputs->data, inputs->size);
  bool failed = ferror(file);
  snprintf(whole, sizeof whole, "%s.note", partial);
  if (fclose(file) || failed || rename(partial, whole)) unlink(partial);
}
