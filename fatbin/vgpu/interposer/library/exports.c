/* Finding a function among a library's exports. dlsym cannot be used inside the linker's hooks: it crashes on a library
   that was loaded as the dependency of another. */
#include "interposer.h"

/* The linker may or may not have added the library's base to the addresses in its dynamic section. */
static const void *dynamic_table(const struct link_map *library, Elf64_Sxword tag) {
  for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++) {
    if (entry->d_tag != tag) continue;
    uintptr_t address = entry->d_un.d_ptr;
    return (const void *)(address < library->l_addr ? library->l_addr + address : address);
  }
  return NULL;
}

typedef struct {
  uint32_t bucket_count, first_symbol, filter_words, filter_shift;
  uint64_t filter[];
} GnuHash;

/* Only a hash table says how many symbols there are. In GNU's, the last chain ends at the last symbol. */
static uint32_t symbol_count(const struct link_map *library) {
  const uint32_t *classic = dynamic_table(library, DT_HASH);
  if (classic) return classic[1];
  const GnuHash *table = dynamic_table(library, DT_GNU_HASH);
  if (!table) return 0;
  const uint32_t *buckets = (const uint32_t *)(table->filter + table->filter_words);
  const uint32_t *chains = buckets + table->bucket_count;
  uint32_t last = 0;
  for (uint32_t i = 0; i < table->bucket_count; i++)
    if (buckets[i] > last) last = buckets[i];
  if (last < table->first_symbol) return 0;
  while (!(chains[last - table->first_symbol] & 1)) last++;
  return last + 1;
}

static void *exported_function(const struct link_map *library, const char *name) {
  const Elf64_Sym *symbols = dynamic_table(library, DT_SYMTAB);
  const char *names = dynamic_table(library, DT_STRTAB);
  for (uint32_t i = symbol_count(library); i--;)
    if (symbols[i].st_shndx != SHN_UNDEF && !strcmp(names + symbols[i].st_name, name))
      return (void *)(library->l_addr + symbols[i].st_value);
  return NULL;
}
