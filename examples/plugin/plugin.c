/* An offload plugin in small, for a bundle that is embedded in the program. */
#include "launch.h"

extern const unsigned char saxpy_bundle[];
extern const size_t saxpy_bundle_size;

int main(void) { return run_on_each_device(saxpy_bundle, saxpy_bundle_size, "saxpy"); }
