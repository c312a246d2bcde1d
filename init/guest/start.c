/* Starts init as a child of the steward. In a microVM it gets the root and the capabilities of a
 * container, but no seccomp filter and no user namespace: the kernel is the sandbox's own. As a
 * service it shares all with the system, and gives up nothing. */
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/isolation/furnish.h"
#include "common/isolation/policy.h"
#include "init/guest/guest.h"
#include "init/serve.h"

/* A microVM's workload has no path to it. In a full VM, only root can open it. */
#define SOCKET_FOLDER "/run/dsec-init"
#define SOCKET_PATH SOCKET_FOLDER "/socket"

static const struct sockaddr_un address = {AF_UNIX, SOCKET_PATH};

static int listen_for_steward(int *ret_fd, struct dsec_error *err)
{
    if (file_make_folders(AT_FDCWD, SOCKET_FOLDER, 0700, err) < 0)
        return dsec_error_code(err);
    (void)unlink(SOCKET_PATH);
    *ret_fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*ret_fd < 0 || bind(*ret_fd, (const struct sockaddr *)&address, sizeof address) < 0 ||
        listen(*ret_fd, SOMAXCONN) < 0)
        return dsec_fail(err, DSEC_OS, errno, "listen on " SOCKET_PATH);
    return 0;
}

int start_connect(void)
{
    SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    return connect(fd, (const struct sockaddr *)&address, sizeof address) < 0 ? -1 : fd_move(&fd);
}

static int prepare(const Dsec__V1__GuestStart *start, bool is_service, int group_fd,
                   struct settings *settings, struct dsec_error *err)
{
    (void)setsid();
    if (group_enter(group_fd, settings, err) < 0 ||
        listen_for_steward(&settings->listen_fd, err) < 0)
        return dsec_error_code(err);
    settings->has_machine = true;
    settings->capabilities = is_service ? UINT64_MAX : policy_workload_capabilities();
    if (is_service) {
        (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
        return 0;
    }
    if (chdir(GUEST_ROOT) < 0)
        return dsec_fail(err, DSEC_OS, errno, "enter the root");
    return furnish(start->memory_mb, "/dev", NULL, NULL, err) ?: furnish_enter(err);
}

/* The report is closed without a word once all is set up. */
static int become_init(const Dsec__V1__GuestStart *start, bool is_service, int group_fd,
                       int report_fd)
{
    struct settings settings = SETTINGS_NONE;
    struct dsec_error err;
    if (prepare(start, is_service, group_fd, &settings, &err) < 0 ||
        settings_complete(&settings, &err) < 0) {
        (void)!write(report_fd, &err, sizeof err);
        return EXIT_FAILURE;
    }
    (void)serve(&settings, &err);
    (void)fprintf(stderr, "%s: %s\n", INIT_PROGRAM, err.text);
    return EXIT_FAILURE;
}

int start_init(const Dsec__V1__GuestStart *start, bool is_service, struct started *ret,
               struct dsec_error *err)
{
    SCOPED_FD group_fd = -1;
    if ((start->network && boot_set_up_network(start->network, err) < 0) ||
        (!is_service && root_mount(start, err) < 0) ||
        group_create(start, is_service, &group_fd, err) < 0)
        return dsec_error_code(err);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a pipe");
    SCOPED_FD report_fd = ends[0];
    long namespaces = is_service ? 0 : CLONE_NEWPID | CLONE_NEWNS;
    pid_t pid = (pid_t)syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL);
    if (pid == 0)
        _exit(become_init(start, is_service, group_fd, ends[1]));
    fd_release(&ends[1]);
    if (pid < 0)
        return dsec_fail(err, DSEC_OS, errno, "start init");
    if (read(report_fd, err, sizeof *err) == sizeof *err) {
        (void)waitpid(pid, NULL, 0);
        return dsec_error_code(err);
    }
    if (start->reclaims_cold)
        boot_reclaim_cold_memory();
    *ret = (struct started){fd_move(&group_fd), pid};
    return 0;
}
