/* What the C libraries of the virtual GPU share: the driver, the runtime and the interposer. */
#pragma once
#define _GNU_SOURCE
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

__attribute__((format(printf, 1, 2))) static inline void report(const char *format, ...) {
  char *text;
  va_list arguments;
  va_start(arguments, format);
  if (vasprintf(&text, format, arguments) >= 0) {
    fprintf(stderr, "fatbin vgpu: %s\n", text);
    free(text);
  }
  va_end(arguments);
}

/* A client that is built with LeakSanitizer has this. Our records outlive their handles on purpose. */
__attribute__((weak)) void __lsan_ignore_object(const void *object);

/* These two are for our own small records, and abort if they fail. Memory that a client asks for is checked where it
   is allocated. */
static inline void *reallocate(void *memory, size_t size) {
  memory = realloc(memory, size ? size : 1);
  if (!memory) {
    report("out of host memory");
    abort();
  }
  if (__lsan_ignore_object) __lsan_ignore_object(memory);
  return memory;
}

/* The memory is zeroed. */
static inline void *allocate(size_t size) { return memset(reallocate(NULL, size), 0, size); }

static inline bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static inline pthread_mutex_t *lock_mutex(pthread_mutex_t *mutex) {
  pthread_mutex_lock(mutex);
  return mutex;
}
static inline void unlock_mutex(pthread_mutex_t **mutex) { pthread_mutex_unlock(*mutex); }
/* Holds the mutex until the end of the enclosing block. */
#define HOLD(mutex) pthread_mutex_t *held __attribute__((cleanup(unlock_mutex), unused)) = lock_mutex(mutex)

/* Says, once, that the enclosing function is not supported. */
#define REPORT_UNSUPPORTED()                          \
  static bool said;                                   \
  if (!said) report("%s is not supported", __func__); \
  said = true
