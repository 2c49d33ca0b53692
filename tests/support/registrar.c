/* Preloaded in front of the CUDA runtime: saves each container that the program really registers, as N.fatbin, and
   those that a device-linked one was linked from, as N.M.part. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

typedef struct { uint64_t magic, size; } Container;
typedef struct { int magic, version; const Container *container, **parts; } Wrapper;

static void save(const Container *container, const char *pattern, int number, int part) {
  char name[32];
  snprintf(name, sizeof name, pattern, number, part);
  FILE *file = fopen(name, "wb");
  fwrite(container, 1, sizeof *container + container->size, file);
  fclose(file);
}

void *__cudaRegisterFatBinary(const Wrapper *wrapper) {
  static int count;
  save(wrapper->container, "%d.fatbin", ++count, 0);
  for (int n = 0; wrapper->version == 2 && wrapper->parts[n]; n++) save(wrapper->parts[n], "%d.%d.part", count, n);
  void *(*real)(const Wrapper *) = dlsym(dlopen("libcudart.so.13", RTLD_NOW), "__cudaRegisterFatBinary");
  return real(wrapper);
}
