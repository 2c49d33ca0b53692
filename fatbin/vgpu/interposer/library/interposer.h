/* What the files of the interposer share. ../__init__.py says what it is for.

   The dynamic linker gives this library a namespace of its own, with its own copy of the C library. So memory that is
   allocated here is freed here, and nothing here may use the program's streams. */
#pragma once
#include "../../common.h"

#include <link.h>

/* One input or output of a compiler. It owns its data. */
typedef struct Piece {
  char *data;
  size_t size;
  int type; /* For an input of nvJitLink, its nvJitLinkInputType. */
  struct Piece *next;
} Piece;

/* Each adds a piece to the end of the list, and returns it. The second returns NULL if it cannot read the file. */
static Piece *add_piece(Piece **list, size_t size);
static Piece *add_file(Piece **list, const char *path);
static void free_pieces(Piece *list);
static void write_note(const void *cubin, size_t size, const Piece *inputs);

/* A function of a compiler's library. `hook`, if there is one, is what the program gets in its place. */
typedef struct {
  const char *name;
  void *hook, *real;
} Watched;

typedef struct {
  const char *prefix; /* Of the library's file name. */
  Watched *functions;
  size_t count;
  const struct link_map *library; /* The one copy that is watched. */
} WatchedLibrary;

/* Returns NULL if the library has none of this name. */
static void *exported_function(const struct link_map *library, const char *name);

static WatchedLibrary *nvrtc(void);
static WatchedLibrary *nvjitlink(void);

/* Calls the real function `which` of `table`, as a function with these parameters, which have parentheses. */
#define REAL(table, which, parameters) ((int(*) parameters)table[which].real)
