/* PTX's system calls, which the driver provides to kernels: vprintf, __assertfail, malloc and free. */
#include "run.h"

/* Reads from a generic address. A read that is out of bounds stops the launch. */
static void read_bytes(Thread *t, void *to, uint64_t address, size_t size, int line) {
  const Worker *w = &t->block->worker;
  uint64_t offset = (uint32_t)address;
  if (IN_WINDOW(address, SHARED_WINDOW)) offset = (uint32_t)(address - SHARED_BASE(w));
  if (IN_WINDOW(address, LOCAL_WINDOW) && offset + size <= w->local_size) memcpy(to, t->local + offset, size);
  else if (IN_WINDOW(address, SHARED_WINDOW) && offset + size <= w->shared_size) memcpy(to, w->shared + offset, size);
  else if (IN_WINDOW(address, PARAM_WINDOW) && offset + size <= w->param_size) memcpy(to, w->params + offset, size);
  else memcpy(to, locate(t, &(Site){0}, address, size, line), size);
}

#define STRING_LIMIT 4096

static char *read_string(Thread *t, char *to, uint64_t address, int line) {
  for (size_t i = 0; i < STRING_LIMIT - 1; i++) {
    read_bytes(t, to + i, address + i, 1, line);
    if (!to[i]) return to;
  }
  to[STRING_LIMIT - 1] = 0;
  return to;
}

/* The arguments of a printf, which lie in one buffer, each aligned to its own size. */
typedef struct {
  uint64_t address; /* Where the unread ones start. */
  int count;        /* How many have been read. */
} PrintArguments;

static uint64_t next_argument(Thread *t, PrintArguments *arguments, size_t size, int line) {
  uint64_t value = 0;
  uint64_t address = align_up(arguments->address, size);
  read_bytes(t, &value, address, size, line);
  arguments->address = address + size;
  arguments->count++;
  return value;
}

/* Hands each conversion to the host's snprintf. Returns the number of arguments, as CUDA's printf does. */
static int print(Thread *t, uint64_t format_address, uint64_t arguments_address, int line) {
  char format[STRING_LIMIT], string[STRING_LIMIT], text[4 * STRING_LIMIT];
  size_t used = 0;
  PrintArguments arguments = {.address = arguments_address};
#define APPEND(...) used += snprintf(text + used, sizeof text - used, __VA_ARGS__)
#define NEXT(size) next_argument(t, &arguments, size, line)
  if (!format_address) return -1;
  for (const char *rest = read_string(t, format, format_address, line); *rest && used < sizeof text; rest++) {
    if (*rest != '%') {
      text[used++] = *rest;
      continue;
    }
    rest++;
    if (*rest == '%') {
      text[used++] = '%';
      continue;
    }

    /* Copy the flags, the width and the precision, leaving room for the rest. An argument replaces each `*`. */
    char spec[64] = "%";
    char *end = spec + 1;
    for (; *rest && strchr("-+ #0123456789.*", *rest) && end < spec + 40; rest++) {
      if (*rest == '*') end += sprintf(end, "%d", (int)NEXT(4));
      else *end++ = *rest;
    }
    const char *modifier = rest;
    int modifier_size = strspn(modifier, "hlzjtL");
    rest += modifier_size;
    char conversion = *rest;
    if (!conversion) break;

    if (strchr("diouxX", conversion)) {
      bool is_64_bit = modifier_size > 0 && *modifier != 'h';
      if (is_64_bit) {
        sprintf(end, "ll%c", conversion);
        APPEND(spec, (long long)NEXT(8));
      } else {
        sprintf(end, "%.*s%c", modifier_size > 2 ? 2 : modifier_size, modifier, conversion);
        APPEND(spec, (int)NEXT(4));
      }
      continue;
    }
    sprintf(end, "%c", conversion);
    if (strchr("fFeEgGaA", conversion)) {
      uint64_t bits = NEXT(8);
      double value;
      memcpy(&value, &bits, sizeof value);
      APPEND(spec, value);
    } else if (conversion == 'c') {
      APPEND(spec, (int)NEXT(4));
    } else if (conversion == 'p') {
      APPEND(spec, (void *)NEXT(8));
    } else if (conversion == 's') {
      uint64_t address = NEXT(8);
      APPEND(spec, address ? read_string(t, string, address, line) : "(null)");
    } else {
      APPEND("%s", spec);
    }
  }
  fwrite(text, 1, used < sizeof text ? used : sizeof text - 1, stdout);
  run_of(t)->printed = true;
  return arguments.count;
}

static uint64_t heap_allocate(Context *context, uint64_t size) {
  size_t limit = context->limits[CU_LIMIT_MALLOC_HEAP_SIZE];
  if (!size || size > limit) return 0;
  size_t used = __atomic_add_fetch(&context->heap_used, size, __ATOMIC_RELAXED);
  Region region;
  if (used <= limit && new_region(context, size, HEAP, &region) == SUCCESS) return region.start;
  __atomic_sub_fetch(&context->heap_used, size, __ATOMIC_RELAXED);
  return 0;
}

static void heap_free(Thread *t, uint64_t address, int line) {
  Run *run = run_of(t);
  Region region;
  if (!find_region(address, &region) || region.placement != HEAP || !remove_region(address, &region))
    stop(t, ERROR_ILLEGAL_ADDRESS, line, "a free() of %p, which malloc() did not give,", (void *)address);
  Freed *freed = allocate(sizeof *freed);
  *freed = (Freed){region, __atomic_load_n(&run->freed, __ATOMIC_RELAXED)};
  while (!__atomic_compare_exchange_n(&run->freed, &freed->next, freed, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
  __atomic_sub_fetch(&run->context->heap_used, region.size, __ATOMIC_RELAXED);
}

/* `args` holds offsets into the thread's local memory: of the result, if there is one, and then of each argument. */
static void provide(Thread *t, Provided which, const uint32_t *args, int line) {
#define ARGUMENT(type, index) (*(type *)(t->local + args[index]))
  char condition[STRING_LIMIT], file[STRING_LIMIT];
  switch (which) {
    case PRINTF:
      ARGUMENT(int32_t, 0) = print(t, ARGUMENT(uint64_t, 1), ARGUMENT(uint64_t, 2), line);
      break;
    case MALLOC:
      ARGUMENT(uint64_t, 0) = heap_allocate(run_of(t)->context, ARGUMENT(uint64_t, 1));
      break;
    case FREE:
      if (ARGUMENT(uint64_t, 0)) heap_free(t, ARGUMENT(uint64_t, 0), line);
      break;
    case ASSERT:
      stop(t, ERROR_ASSERT, line, "%s:%u: assertion `%s` failed",
           read_string(t, file, ARGUMENT(uint64_t, 1), line), ARGUMENT(uint32_t, 2),
           read_string(t, condition, ARGUMENT(uint64_t, 0), line));
  }
}
