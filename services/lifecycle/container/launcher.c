#include "services/lifecycle/container/launcher.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "common/base/cleanup.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/process.h"

enum { LAUNCH_TIMEOUT_MS = 300000 };

struct launcher {
    const char *state;
    const struct hierarchies *hierarchies;
    pthread_mutex_t lock;
    pid_t pid;
    int fd;
};

static int make_pair(int *ret_ours, int *ret_theirs, struct dsec_error *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a socket pair");
    *ret_ours = pair[0];
    *ret_theirs = pair[1];
    return 0;
}

static void stop_spawner(struct launcher *launcher)
{
    fd_release(&launcher->fd);
    if (launcher->pid > 0 && waitpid(launcher->pid, NULL, WNOHANG) == 0) {
        (void)kill(launcher->pid, SIGKILL);
        (void)TEMP_FAILURE_RETRY(waitpid(launcher->pid, NULL, 0));
    }
    launcher->pid = 0;
}

static int start_spawner(struct launcher *launcher, struct dsec_error *err)
{
    stop_spawner(launcher);
    SCOPED_FD ours = -1;
    SCOPED_FD theirs = -1;
    if (make_pair(&ours, &theirs, err) < 0)
        return dsec_error_code(err);
    SCOPED_MEMORY char *program = process_sibling("dsec-spawner");
    const int fds[] = {-1, -1, STDERR_FILENO, [LAUNCH_SOCKET_FD] = theirs};
    const struct process_options options = {
        .arguments = (const char *const[]){program, launcher->state, NULL},
        .fds = fds,
        .fd_count = COUNT_OF(fds),
    };
    if (process_start(&options, &launcher->pid, err) < 0 ||
        hierarchies_host_runtime(launcher->hierarchies, launcher->pid, err) < 0)
        return dsec_error_code(err);
    launcher->fd = fd_move(&ours);
    return 0;
}

int launcher_new(const char *state, const struct hierarchies *hierarchies, struct launcher **ret,
                 struct dsec_error *err)
{
    struct launcher *launcher = memory_new(1, sizeof *launcher);
    *launcher = (struct launcher){.state = state, .hierarchies = hierarchies, .fd = -1};
    pthread_mutex_init(&launcher->lock, NULL);
    if (start_spawner(launcher, err) < 0) {
        launcher_free(launcher);
        return dsec_error_code(err);
    }
    *ret = launcher;
    return 0;
}

void launcher_free(struct launcher *launcher)
{
    if (!launcher)
        return;
    stop_spawner(launcher);
    free(launcher);
}

static int send_request(struct launcher *launcher, const struct launch_request *request,
                        const int *fds, size_t count, struct dsec_error *err)
{
    size_t size = offsetof(struct launch_request, text) + request->text_bytes;
    pthread_mutex_lock(&launcher->lock);
    int status = packet_send(launcher->fd, request, size, fds, count, err);
    if (status == DSEC_UNAVAILABLE || launcher->fd < 0) {
        log_warning("the spawner is gone; starting another");
        status = start_spawner(launcher, err);
        if (status == 0)
            status = packet_send(launcher->fd, request, size, fds, count, err);
    }
    pthread_mutex_unlock(&launcher->lock);
    return status;
}

static int take_reply(int fd, pid_t *ret_pid, struct packet_fds *into, struct dsec_error *err)
{
    struct launch_reply reply;
    if (packet_receive(fd, &reply, sizeof reply, into, err) < 0)
        return dsec_wrap(err, "await the spawner");
    if (reply.error.code < 0)
        *err = reply.error;
    *ret_pid = reply.pid;
    return reply.error.code;
}

int launcher_launch(struct launcher *launcher, const struct launch_request *request,
                    const struct packet_fds *fds, pid_t *ret_pid, int *ret_pid_fd,
                    struct dsec_error *err)
{
    SCOPED_FD ours = -1;
    SCOPED_FD theirs = -1;
    if (make_pair(&ours, &theirs, err) < 0)
        return dsec_error_code(err);
    int sent[PACKET_MAX_FDS + 1] = {theirs};
    memcpy(sent + 1, fds->fds, fds->count * sizeof(int));
    if (send_request(launcher, request, sent, fds->count + 1, err) < 0)
        return dsec_wrap(err, "ask the spawner");
    fd_release(&theirs);

    /* One wake-up: the other end closes when all is said. */
    if (TEMP_FAILURE_RETRY(poll(&(struct pollfd){ours, POLLRDHUP, 0}, 1, LAUNCH_TIMEOUT_MS)) != 1)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the spawner gave no answer in %d s",
                         LAUNCH_TIMEOUT_MS / 1000);
    pid_t pid = 0;
    SCOPED_PACKET_FDS received = {0};
    if (take_reply(ours, &pid, &received, err) < 0)
        return dsec_error_code(err);
    if (!request->direct)
        return 0;
    *ret_pid = pid;
    *ret_pid_fd = received.count > 0 ? received.fds[--received.count] : -1;
    return recv(ours, &(char){0}, 1, MSG_PEEK) == 0 ? 0 : take_reply(ours, &pid, &received, err);
}
