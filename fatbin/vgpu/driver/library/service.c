/* The line to service.py, which judges images and compiles PTX. Its docstring gives the protocol. */
#include "vgpu.h"

#include <errno.h>
#include <spawn.h>
#include <sys/socket.h>

static int channel = -1;

static void forget_service(void) {
  if (channel >= 0) close(channel);
  channel = -1;
}

/* The client's environment, less what was meant for the client's own process, such as a sanitizer. */
static char **service_environment(void) {
  size_t count = 0, kept = 0;
  while (environ[count]) count++;
  char **copy = allocate((count + 1) * sizeof *copy);
  for (size_t i = 0; i < count; i++)
    if (strncmp(environ[i], "LD_PRELOAD=", 11) && strncmp(environ[i], "PYTHONHOME=", 11)) copy[kept++] = environ[i];
  return copy;
}

static bool start_service(void) {
  char *python = getenv("FATBIN_VGPU_PYTHON"), *packages = getenv("FATBIN_VGPU_PACKAGES");
  char *program = "import sys; sys.path[0] = sys.argv[1]; from fatbin.vgpu.driver.service import main; main()";
  int ends[2];
  if (!python || !packages || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], 3);
  posix_spawn_file_actions_addopen(&actions, 0, "/dev/null", 0, 0);
  posix_spawn_file_actions_adddup2(&actions, 2, 1);
  char *arguments[] = {python, "-c", program, packages, NULL}, **environment = service_environment();
  pid_t child;
  bool started = !posix_spawn(&child, python, &actions, NULL, arguments, environment);
  posix_spawn_file_actions_destroy(&actions);
  free(environment);
  close(ends[1]);
  channel = ends[0];
  return started;
}

static bool transfer(void *data, size_t size, bool sending) {
  for (char *rest = data; size;) {
    ssize_t moved = sending ? send(channel, rest, size, MSG_NOSIGNAL) : recv(channel, rest, size, 0);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    rest += moved;
    size -= moved;
  }
  return true;
}

static bool send_blob(Blob blob) { return transfer(&blob.size, 8, true) && transfer(blob.data, blob.size, true); }

static bool receive_blob(Blob *blob) {
  if (!transfer(&blob->size, 8, false)) return false;
  blob->data = allocate(blob->size + 1);
  return transfer(blob->data, blob->size, false);
}

static void free_reply(Reply *reply) {
  for (size_t i = 0; i < reply->count; i++) free(reply->parts[i].data);
  free(reply->parts);
  free(reply->log);
  *reply = (Reply){0};
}

/* The caller frees the reply, whatever the result. */
static CUresult ask(const char *request, const Device *device, const Blob *parts, size_t count, Reply *reply) {
  char machine[64];
  snprintf(machine, sizeof machine, "%d %d %d %d", device->sm, driver_version(), driver.force_jit, driver.disable_jit);
  size_t total = count + 2;
  bool ok = (channel >= 0 || start_service()) && transfer(&total, 8, true) && send_blob(text_blob(request)) &&
            send_blob(text_blob(machine));
  for (size_t i = 0; ok && i < count; i++) ok = send_blob(parts[i]);

  Blob status = {0}, log = {0};
  ok = ok && transfer(&total, 8, false) && receive_blob(&status) && receive_blob(&log);
  *reply = (Reply){log.data ? log.data : allocate(1), ok ? total - 2 : 0};
  reply->parts = allocate(reply->count * sizeof(Blob));
  for (size_t i = 0; ok && i < reply->count; i++) ok = receive_blob(&reply->parts[i]);
  CUresult result = ok ? atoi(status.data) : ERROR_OPERATING_SYSTEM;
  free(status.data);
  if (!ok) {
    report("its Python process did not start, or has ended. Run the program under `fatbin vgpu`");
    forget_service();
  }
  return result;
}
