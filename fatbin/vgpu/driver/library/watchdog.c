/* A client may wait for deferred work without calling the driver: for a callback, or for a flag in pinned memory. So a
   thread does that work once the client has made no call for a while. */
#include "vgpu.h"

#include <signal.h>

/* This is long enough that a missing synchronisation still shows. */
enum { QUIET_SECONDS = 2 };

static bool client_is_exiting;

/* The work might use what the client's destructors are about to free. */
static void note_exit(void) { __atomic_store_n(&client_is_exiting, true, __ATOMIC_RELAXED); }

static void *watch(void *unused) {
  uint64_t calls_seen = 0;
  while (true) {
    sleep(QUIET_SECONDS);
    if (__atomic_load_n(&client_is_exiting, __ATOMIC_RELAXED)) return NULL;
    if (pthread_mutex_trylock(&driver_lock)) continue;
    if (driver.call_count == calls_seen)
      for (Context *context = driver.contexts; context; context = context->next) finish_context(context);
    calls_seen = driver.call_count;
    pthread_mutex_unlock(&driver_lock);
  }
}

static void start_watchdog(void) {
  static bool started;
  if (started) return;
  sigset_t all, before; /* The client's signals are for its own threads. */
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  started = !pthread_create(&thread, NULL, watch, NULL);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!started) return;
  pthread_detach(thread);
  atexit(note_exit);
}
