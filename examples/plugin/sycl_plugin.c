/* The same plugin for a DPC++ program, such as saxpy_sycl.cpp. Preloaded, it takes the SYCL runtime's place when the
   program registers its device images, launches the kernel from the one for NVIDIA, and ends the program:

     LD_PRELOAD=./libsycl_plugin.so ./saxpy_sycl */
#include "launch.h"

#include <stdlib.h>
#include <string.h>

/* The tables that DPC++ 2025 puts in a program. */
enum { IMAGE_VERSION = 2 };

typedef struct {
  void *address;
  const char *name;
  size_t size;
  int32_t flags, reserved;
} Kernel;

/* What --offload-new-driver writes in its place. */
enum { NEW_KERNEL_VERSION = 1, NEW_KERNEL_KIND = 8 };
typedef struct {
  uint64_t reserved;
  uint16_t version, kind;
  uint32_t flags;
  void *address;
  const char *name;
  uint64_t size, data, other_address;
} NewKernel;

typedef struct {
  uint16_t version;
  uint8_t kind, format;
  const char *target, *compile_options, *link_options, *manifest, *manifest_end;
  const unsigned char *start, *end;
  const void *kernels, *kernels_end;
  const void *properties, *properties_end;
} DeviceImage;

typedef struct {
  uint16_t version, count;
  const DeviceImage *images;
} Descriptor;

/* The symbol of a kernel whose name is `class saxpy`. */
static const char SAXPY[] = "_ZTS5saxpy";

static int has_saxpy(const DeviceImage *image) {
  for (const char *next = image->kernels; next != image->kernels_end;) {
    const NewKernel *kernel = (const NewKernel *)next;
    int is_new = kernel->version == NEW_KERNEL_VERSION && kernel->kind == NEW_KERNEL_KIND && !kernel->flags;
    if (!strcmp(is_new ? kernel->name : ((const Kernel *)next)->name, SAXPY)) return 1;
    next += is_new ? sizeof(NewKernel) : sizeof(Kernel);
  }
  return 0;
}

void __sycl_register_lib(const Descriptor *descriptor) {
  for (const DeviceImage *image = descriptor->images; image < descriptor->images + descriptor->count; image++) {
    if (image->version != IMAGE_VERSION) {
      fprintf(stderr, "this plugin reads device images of version %d, and not %d\n", IMAGE_VERSION, image->version);
      exit(1);
    }
    if (!strcmp(image->target, "nvptx64") && has_saxpy(image))
      exit(run_on_each_device(image->start, (size_t)(image->end - image->start), SAXPY));
  }
}

void __sycl_unregister_lib(const Descriptor *descriptor) { (void)descriptor; }
