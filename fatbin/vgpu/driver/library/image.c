/* Reading what clients hand to the loader and the linker: images without a length, files, and JIT options. */
#include "vgpu.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A host program's wrapper holds a pointer to its fatbin. A fatbin's header holds the length of what follows it. */
#define WRAPPER_MAGIC "\xb1\x43\x62\x46"
#define FATBIN_MAGIC "\x50\xed\x55\xba"
enum { MAGIC_SIZE = 4, WRAPPER_POINTER_OFFSET = 8, FATBIN_LENGTH_OFFSET = 8, FATBIN_HEADER_SIZE = 16 };

enum {
  CU_JIT_MAX_REGISTERS = 0,
  CU_JIT_INFO_LOG_BUFFER = 3,
  CU_JIT_ERROR_LOG_BUFFER = 5,
  CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6,
  CU_JIT_TARGET = 9,
};

static size_t elf_length(const char *image) {
  Elf64_Ehdr header;
  memcpy(&header, image, sizeof header);
  size_t sections_end = header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  size_t segments_end = header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr);
  return segments_end > sections_end ? segments_end : sections_end; /* NVIDIA's tools put these two tables last. */
}

/* PTX may follow a cubin (formats/device/ptx_trailer.py). So may the end of the memory, and the kernel then refuses to
   copy the header where reading it here would crash. A sanitizer would object to write(), and not to syscall(). */
static size_t length_with_trailer(const char *cubin, size_t size) {
  struct {
    char magic[8];
    uint32_t version, size;
  } header;
  size_t start = (size + 7) / 8 * 8;
  int ends[2];
  if (pipe2(ends, O_CLOEXEC)) return size;
  bool is_read = syscall(SYS_write, ends[1], cubin + start, sizeof header) == sizeof header &&
                 read(ends[0], &header, sizeof header) == sizeof header;
  close(ends[0]);
  close(ends[1]);
  return is_read && !memcmp(header.magic, "FATBINPX", sizeof header.magic) ? start + sizeof header + header.size : size;
}

/* The driver's interface gives no length, so it comes from the image's own headers. */
static Blob measure_image(const void *pointer) {
  const char *image = pointer;
  if (!strncmp(image, WRAPPER_MAGIC, MAGIC_SIZE)) memcpy(&image, image + WRAPPER_POINTER_OFFSET, sizeof image);
  uint64_t size;
  if (!strncmp(image, FATBIN_MAGIC, MAGIC_SIZE)) {
    memcpy(&size, image + FATBIN_LENGTH_OFFSET, sizeof size);
    size += FATBIN_HEADER_SIZE;
  } else if (!strncmp(image, ELFMAG, SELFMAG)) {
    size = length_with_trailer(image, elf_length(image));
  } else {
    size = strlen(image); /* PTX. */
  }
  return (Blob){size, (char *)image};
}

/* The wrapper of a device link has a version of its own, and a second pointer. */
enum { LINKED_WRAPPER_VERSION = 2 };

static const void *const *linked_objects(const void *image) {
  const struct {
    int magic, version;
    const void *fatbin, *const *objects;
  } *wrapper = image;
  bool is_linked = !strncmp(image, WRAPPER_MAGIC, MAGIC_SIZE) && wrapper->version == LINKED_WRAPPER_VERSION;
  return is_linked ? wrapper->objects : NULL;
}

/* The copy has a NUL after it. */
static Blob copy_blob(Blob blob) {
  char *data = allocate(blob.size + 1);
  memcpy(data, blob.data, blob.size);
  return (Blob){blob.size, data};
}

static CUresult read_image(const char *path, Blob *image) {
  REQUIRE(path, ERROR_INVALID_VALUE);
  FILE *file = fopen(path, "rbe");
  REQUIRE(file, ERROR_FILE_NOT_FOUND);
  *image = (Blob){0};
  FILE *copy = open_memstream(&image->data, &image->size);
  char block[1 << 14];
  for (;;) {
    size_t size = fread(block, 1, sizeof block, file);
    if (!size) break;
    fwrite(block, 1, size, copy);
  }
  fclose(copy);
  fclose(file);
  return SUCCESS;
}

static JitOptions read_options(unsigned count, const int *keys, void **values) {
  JitOptions options = {0};
  for (unsigned i = 0; i < count; i++) {
    unsigned number = (uintptr_t)values[i];
    switch (keys[i]) {
      case CU_JIT_MAX_REGISTERS:
        snprintf(options.flags, sizeof options.flags, "--maxrregcount=%u", number);
        break;
      case CU_JIT_INFO_LOG_BUFFER:
        if (values[i]) *(char *)values[i] = 0;
        break;
      case CU_JIT_ERROR_LOG_BUFFER:
        options.log = values[i];
        break;
      case CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES:
        options.log_size = number;
        options.log_used = &values[i];
        break;
      case CU_JIT_TARGET:
        options.target = number;
        break;
    }
  }
  return options;
}

/* The log's size was passed by value, and is overwritten with the length used. */
static void write_log(const JitOptions *options, const char *text) {
  if (!options->log || !options->log_size) return;
  snprintf(options->log, options->log_size, "%s", text);
  *options->log_used = (void *)strlen(options->log);
}
