/* The libraries that a program loads for itself, which are the driver's own. */
#include "runtime.h"

#define OPTION_ARGUMENTS jit_keys, jit_values, jit_count, keys, values, count
FORWARD(cudaLibraryLoadData, cuLibraryLoadData, (Handle *library, const void *image, LIBRARY_OPTIONS),
        (library, image, OPTION_ARGUMENTS))
FORWARD(cudaLibraryLoadFromFile, cuLibraryLoadFromFile, (Handle *library, const char *path, LIBRARY_OPTIONS),
        (library, path, OPTION_ARGUMENTS))
FORWARD(cudaLibraryUnload, cuLibraryUnload, (Handle library), (library))
FORWARD(cudaLibraryGetKernel, cuLibraryGetKernel, (Handle *kernel, Handle library, const char *name),
        (kernel, library, name))
FORWARD(cudaLibraryGetGlobal, cuLibraryGetGlobal, (void **address, size_t *size, Handle library, const char *name),
        (address, size, library, name))
FORWARD(cudaLibraryGetManaged, cuLibraryGetManaged, (void **address, size_t *size, Handle library, const char *name),
        (address, size, library, name))
