/* A program for the CUDA runtime library, laid out as nvcc lays one out, that any C compiler can build.
   It registers the container in the file "bundle", launches its saxpy, and prints one result. */
#include <stddef.h>
#include <stdio.h>

__asm__(".section .nv_fatbin,\"a\"\n.balign 8\nfatbinData: .incbin \"bundle\"\n"
        ".section .nvFatBinSegment,\"aw\"\n.balign 8\nwrapper: .long 0x466243b1, 1\n.quad fatbinData, 0\n"
        ".text\n");
extern char wrapper[] __attribute__((visibility("hidden")));

typedef struct { unsigned x, y, z; } dim3;
void **__cudaRegisterFatBinary(void *wrapper);
void __cudaRegisterFatBinaryEnd(void **handle);
void __cudaRegisterFunction(void **handle, const void *key, const char *symbol, const char *name, int limit,
                            void *, void *, void *, void *, void *);
int cudaMalloc(void *pointer, size_t size);
int cudaMemcpy(void *to, const void *from, size_t size, int kind);
int cudaLaunchKernel(const void *key, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream);

enum { TO_DEVICE = 1, TO_HOST = 2 };
static const char key = 0;

int main(void) {
  void **handle = __cudaRegisterFatBinary(wrapper);
  __cudaRegisterFunction(handle, &key, "saxpy", "saxpy", -1, NULL, NULL, NULL, NULL, NULL);
  __cudaRegisterFatBinaryEnd(handle);

  int n = 1, status;
  float a = 6, value = 6, *x;
  void *arguments[] = {&n, &a, &x, &x};
  dim3 one = {1, 1, 1};
  if ((status = cudaMalloc(&x, sizeof value))) return printf("no device: %d\n", status), 0;
  if ((status = cudaMemcpy(x, &value, sizeof value, TO_DEVICE)) ||
      (status = cudaLaunchKernel(&key, one, one, arguments, 0, NULL)) ||
      (status = cudaMemcpy(&value, x, sizeof value, TO_HOST)))
    return printf("error %d\n", status), 1;
  printf("%g\n", value);
}
