/* The dynamic linker's hooks, which rtld-audit(7) describes. */
#include "interposer.h"

#include <limits.h>

/* The first version of the interface has all that is needed, and every linker has it. */
unsigned la_version(unsigned version) { return 1; }

/* ---- The runtime library. ---- */

/* Returns the end of our runtime's name for a file such as libcudart.so.12.9.79 or libcudart-9335f6a2.so.12. */
static const char *our_version_of(const char *path) {
  static const char *versions[] = {"11.0", "12", "13"};
  const char *suffix = strstr(basename(path), ".so.");
  for (size_t i = 0; suffix && i < COUNT_OF(versions); i++)
    if (atoi(suffix + strlen(".so.")) == atoi(versions[i])) return versions[i];
  return NULL;
}

static bool is_named_as_runtime(const char *path) {
  return starts_with(basename(path), "libcudart.") || starts_with(basename(path), "libcudart-");
}

/* This sees each name that is asked for, and then each path that is tried for it. Only a file that exists is
   replaced. If none does, the search ends in the folder of our own libraries. */
char *la_objsearch(const char *name, uintptr_t *cookie, unsigned origin) {
  static char ours[PATH_MAX];
  char file[PATH_MAX];
  const char *folder = getenv("FATBIN_VGPU_LIBRARIES");
  if (!folder || !is_named_as_runtime(name) || !strchr(name, '/') || !realpath(name, file)) return (char *)name;
  const char *version = our_version_of(name) ?: our_version_of(file);
  if (!version) return (char *)name;
  snprintf(ours, sizeof ours, "%s/libcudart.so.%s", folder, version);
  return ours;
}

/* ---- The compilers. ---- */

/* Each object's cookie starts as the address of its link_map. */
static const struct link_map *library_of(const uintptr_t *cookie) { return (const struct link_map *)*cookie; }

static WatchedLibrary *watched_kind(const struct link_map *library) {
  WatchedLibrary *all[] = {nvrtc(), nvjitlink()};
  for (size_t i = 0; i < COUNT_OF(all); i++)
    if (starts_with(basename(library->l_name), all[i]->prefix)) return all[i];
  return NULL;
}

unsigned la_objopen(struct link_map *library, Lmid_t space, uintptr_t *cookie) {
  return watched_kind(library) ? LA_FLG_BINDTO : LA_FLG_BINDFROM;
}

unsigned la_objclose(uintptr_t *cookie) {
  WatchedLibrary *watched = watched_kind(library_of(cookie));
  if (watched && watched->library == library_of(cookie)) watched->library = NULL;
  return 0;
}

/* Returns the function that `symbol` names. nvJitLink also has each under names such as __nvJitLinkCreate_12_4, and
   `version` gets the end of such a name. */
static Watched *function_named(const WatchedLibrary *watched, const char *symbol, const char **version) {
  symbol += strspn(symbol, "_");
  for (Watched *function = watched->functions; function < watched->functions + watched->count; function++) {
    if (!starts_with(symbol, function->name)) continue;
    *version = symbol + strlen(function->name);
    if (!**version || **version == '_') return function;
  }
  return NULL;
}

static bool find_real_functions(WatchedLibrary *watched, const struct link_map *library, const char *version) {
  for (Watched *function = watched->functions; function < watched->functions + watched->count; function++) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", *version ? "__" : "", function->name, version);
    function->real = exported_function(library, symbol);
    if (!function->real) return false;
  }
  return true;
}

/* This sees each lookup by dlsym, and each binding of a call. */
uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *user, uintptr_t *definer, unsigned *flags,
                       const char *name) {
  *flags |= LA_SYMB_NOPLTENTER | LA_SYMB_NOPLTEXIT;
  const struct link_map *library = library_of(definer);
  WatchedLibrary *watched = watched_kind(library);
  const char *version;
  Watched *function = watched ? function_named(watched, name, &version) : NULL;
  if (!function || !function->hook) return symbol->st_value;
  if (!watched->library && find_real_functions(watched, library, version)) watched->library = library;
  return watched->library == library ? (uintptr_t)function->hook : symbol->st_value;
}
