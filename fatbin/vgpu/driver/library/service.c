/* The connection to ../service.py, a child process that checks images and compiles PTX. Its docstring gives the
   protocol. */
#include "vgpu.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>

enum { SERVICE_CHANNEL_FD = 3 }; /* Where the service expects its end of the socket. */
/* A request starts with its name and the machine, and a reply with a status and a log. */
enum { LEADING_PARTS = 2 };

static int channel = -1;

static void forget_service(void) {
  if (channel >= 0) close(channel);
  channel = -1;
}

/* Returns the client's environment, less what was meant for the client's own process, such as a sanitizer. */
static char **service_environment(void) {
  size_t count = 0, kept = 0;
  while (environ[count]) count++;
  char **copy = allocate((count + 1) * sizeof *copy);
  for (size_t i = 0; i < count; i++) {
    bool is_clients = starts_with(environ[i], "LD_PRELOAD=") || starts_with(environ[i], "LD_AUDIT=") ||
                      starts_with(environ[i], "PYTHONHOME=") || starts_with(environ[i], "PYTHONPATH=");
    if (!is_clients) copy[kept++] = environ[i];
  }
  return copy;
}

static bool start_service(void) {
  char *python = getenv("FATBIN_VGPU_PYTHON"), *packages = getenv("FATBIN_VGPU_PACKAGES");
  char *program = "import json, sys; sys.path[:1] = json.loads(sys.argv[1]);"
                  "from fatbin.vgpu.driver.service import main; main()";
  int ends[2];
  if (!python || !packages || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return false;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], SERVICE_CHANNEL_FD);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
  char *arguments[] = {python, "-c", program, packages, NULL};
  char **environment = service_environment();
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

static bool send_bytes(void *data, size_t size) { return transfer(data, size, true); }
static bool receive_bytes(void *data, size_t size) { return transfer(data, size, false); }

static bool send_blob(Blob blob) {
  return send_bytes(&blob.size, sizeof blob.size) && send_bytes(blob.data, blob.size);
}

static bool receive_blob(Blob *blob) {
  if (!receive_bytes(&blob->size, sizeof blob->size)) return false;
  blob->data = allocate(blob->size + 1);
  return receive_bytes(blob->data, blob->size);
}

static void free_reply(Reply *reply) {
  for (size_t i = 0; i < reply->count; i++) free(reply->parts[i].data);
  free(reply->parts);
  free(reply->log);
  *reply = (Reply){0};
}

/* Calls the method of the service that `request` names. The caller frees the reply, whatever the result. */
static CUresult call_service(const char *request, const Device *device, const Blob *parts, size_t count, Reply *reply) {
  char machine[64];
  snprintf(machine, sizeof machine, "%d %d %d %d", device->sm, driver_version(), driver.force_jit, driver.disable_jit);
  size_t total = LEADING_PARTS + count;
  bool ok = channel >= 0 || start_service();
  ok = ok && send_bytes(&total, sizeof total) && send_blob(text_blob(request)) && send_blob(text_blob(machine));
  for (size_t i = 0; ok && i < count; i++) ok = send_blob(parts[i]);

  Blob status = {0}, log = {0};
  ok = ok && receive_bytes(&total, sizeof total) && receive_blob(&status) && receive_blob(&log);
  reply->log = log.data ? log.data : allocate(1);
  reply->count = ok ? total - LEADING_PARTS : 0;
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
