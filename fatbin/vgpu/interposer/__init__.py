"""The interposer: a library that the dynamic linker loads into every process through LD_AUDIT. See rtld-audit(7).

It has two jobs that LD_LIBRARY_PATH and LD_PRELOAD cannot do, as programs open NVIDIA's libraries by their full paths
and look symbols up with dlsym:

- It puts our `libcudart` in the place of any shared one of CUDA 11, 12 or 13.
- It watches NVRTC, nvJitLink and ptxas, and writes a note of what each cubin was made from. It changes nothing that
  they return. `notes` reads those notes.
"""

from pathlib import Path

SONAME = "libfatbin-interposer.so"
SOURCES = Path(__file__).with_name("library")
