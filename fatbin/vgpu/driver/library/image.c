/* What clients hand to the loader and the linker: images without a length, files, and JIT options. */
#include "vgpu.h"

#include <elf.h>

static size_t elf_length(const char *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  size_t end = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  size_t segments = header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr);
  return segments > end ? segments : end; /* NVIDIA's tools put these two tables last. */
}

/* The driver's interface gives no length, so it comes from the image's own headers. */
static Blob measure_image(const void *pointer) {
  const char *image = pointer;
  if (!strncmp(image, "\xb1\x43\x62\x46", 4)) memcpy(&image, image + 8, sizeof image); /* A host program's wrapper. */
  uint64_t size;
  if (!strncmp(image, "\x50\xed\x55\xba", 4)) {
    memcpy(&size, image + 8, sizeof size);
    size += 16;
  } else {
    size = strncmp(image, ELFMAG, SELFMAG) ? strlen(image) : elf_length(image);
  }
  return (Blob){size, (char *)image};
}

static Blob copy_blob(Blob blob) { return (Blob){blob.size, memcpy(allocate(blob.size + 1), blob.data, blob.size)}; }

static CUresult read_image(const char *path, Blob *image) {
  REQUIRE(path, ERROR_INVALID_VALUE);
  FILE *file = fopen(path, "rbe");
  REQUIRE(file, ERROR_FILE_NOT_FOUND);
  *image = (Blob){0};
  FILE *copy = open_memstream(&image->data, &image->size);
  char block[1 << 14];
  for (size_t size; (size = fread(block, 1, sizeof block, file));) fwrite(block, 1, size, copy);
  fclose(copy);
  fclose(file);
  return SUCCESS;
}

static JitOptions read_options(unsigned count, const int *keys, void **values) {
  enum { MAX_REGISTERS = 0, INFO_LOG = 3, INFO_LOG_SIZE, ERROR_LOG, ERROR_LOG_SIZE };
  JitOptions options = {0};
  for (unsigned i = 0; i < count; i++) {
    unsigned number = (uintptr_t)values[i];
    if (keys[i] == MAX_REGISTERS) snprintf(options.flags, sizeof options.flags, "--maxrregcount=%u", number);
    if (keys[i] == INFO_LOG && values[i]) *(char *)values[i] = 0;
    if (keys[i] == ERROR_LOG) options.log = values[i];
    if (keys[i] == ERROR_LOG_SIZE) options.log_size = number, options.log_used = &values[i];
  }
  return options;
}

/* The log's size was passed by value, and is overwritten with the length used. */
static void write_log(const JitOptions *options, const char *text) {
  if (!options->log || !options->log_size) return;
  snprintf(options->log, options->log_size, "%s", text);
  *options->log_used = (void *)strlen(options->log);
}
