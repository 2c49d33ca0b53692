/* NVRTC keeps the PTX that it assembled, so it is asked for that whenever it hands out a cubin. */
#include "interposer.h"

enum { GET_CUBIN, GET_CUBIN_SIZE, GET_PTX, GET_PTX_SIZE };

static int get_cubin(void *program, char *cubin);

static Watched nvrtc_functions[] = {
    [GET_CUBIN] = {"nvrtcGetCUBIN", get_cubin},
    [GET_CUBIN_SIZE] = {"nvrtcGetCUBINSize"},
    [GET_PTX] = {"nvrtcGetPTX"},
    [GET_PTX_SIZE] = {"nvrtcGetPTXSize"},
};
#define ASK_NVRTC(which, program, result) REAL(nvrtc_functions, which, (void *, void *))(program, result)

static WatchedLibrary *nvrtc(void) {
  static WatchedLibrary library = {"libnvrtc", nvrtc_functions, COUNT_OF(nvrtc_functions)};
  return &library;
}

static int get_cubin(void *program, char *cubin) {
  size_t cubin_size, ptx_size;
  int error = ASK_NVRTC(GET_CUBIN, program, cubin);
  if (error || ASK_NVRTC(GET_CUBIN_SIZE, program, &cubin_size) || ASK_NVRTC(GET_PTX_SIZE, program, &ptx_size))
    return error;
  Piece *ptx = NULL;
  add_piece(&ptx, ptx_size);
  if (!ASK_NVRTC(GET_PTX, program, ptx->data)) write_note(cubin, cubin_size, ptx);
  free_pieces(ptx);
  return 0;
}
