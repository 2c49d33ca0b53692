// clang's CUDA headers include this cuRAND header whether or not the source uses cuRAND.
// This empty one is searched last, so that cuRAND is fetched only for sources that need it.
