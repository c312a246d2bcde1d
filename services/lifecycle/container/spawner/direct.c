/* The direct launcher: what an OCI runtime does with bundle.c's configuration, but for the root. */
#include <grp.h>
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/isolation/furnish.h"
#include "common/isolation/policy.h"
#include "services/lifecycle/container/spawner/stage.h"

enum {
    CAPABILITIES_MAX = 64,
    /* The stage makes the other namespaces itself, so that they are charged to the sandbox, and the
     * spawner does not wait for them. */
    AT_BIRTH = CLONE_NEWUSER | CLONE_NEWPID,
};

/* Root regains its bounding set at exec, so that is all there is to cut. */
static int drop_capabilities(struct dsec_error *err)
{
    uint64_t kept = policy_mask(policy_capabilities);
    for (int i = 0; i < CAPABILITIES_MAX; i++)
        if (!(kept >> i & 1) && prctl(PR_CAPBSET_DROP, i) < 0)
            return errno == EINVAL ? 0 : dsec_fail(err, DSEC_OS, errno, "drop capability %d", i);
    return 0;
}

static int enter_namespaces(const struct stage *stage, int mapped_fd, struct dsec_error *err)
{
    for (uint32_t i = 0; i < stage->request->entry_count && !stage->request->unified; i++)
        if (write(stage->entry_fds[i], "0", 1) < 0)
            return dsec_fail(err, DSEC_OS, errno, "enter init's cgroup");
    char byte = 0;
    if (read(mapped_fd, &byte, 1) != 1)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the spawner gave it no ids");
    if (setgroups(0, NULL) < 0 || setresgid(0, 0, 0) < 0 || setresuid(0, 0, 0) < 0)
        return dsec_fail(err, DSEC_OS, errno, "become the sandbox's root");
    if (unshare((int)policy_mask(policy_namespaces) & ~AT_BIRTH) < 0 || setsid() < 0)
        return dsec_fail(err, DSEC_OS, errno, "make the namespaces");
    return 0;
}

/* Runs as PID 1 of the new namespaces, with every capability in them and none outside. */
static int become_init(const struct stage *stage, int mapped_fd, int *reply_fd,
                       struct dsec_error *err)
{
    (void)close(LAUNCH_SOCKET_FD);
    (void)signal(SIGCHLD, SIG_DFL);
    if (enter_namespaces(stage, mapped_fd, err) < 0 ||
        furnish(stage->request->memory_mb, BARE_DEVICES, BARE_EMPTY,
                stage->request->own_sysfs ? NULL : "/sys", err) < 0 ||
        drop_capabilities(err) < 0 || stage_arrange_fds(stage, reply_fd, err) < 0)
        return dsec_error_code(err);
    (void)fexecve(LAUNCH_PROGRAM_FD, stage->arguments, (char *const[]){NULL});
    return dsec_fail(err, DSEC_OS, errno, "run init");
}

/* On cgroup v2, being born in a cgroup takes microseconds, and moving there milliseconds. */
static pid_t fork_stage(const struct stage *stage, int *ret_pid_fd)
{
    if (!stage->request->unified)
        return (pid_t)syscall(SYS_clone, AT_BIRTH | CLONE_PIDFD | SIGCHLD, NULL, ret_pid_fd, NULL,
                              NULL);
    struct clone_args arguments = {.flags = AT_BIRTH | CLONE_PIDFD | CLONE_INTO_CGROUP,
                                   .pidfd = (uintptr_t)ret_pid_fd,
                                   .exit_signal = SIGCHLD,
                                   .cgroup = stage->entry_fds[0]};
    return (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
}

int direct_start(const struct stage *stage, struct dsec_error *err)
{
    int mapped[2];
    if (pipe2(mapped, O_CLOEXEC) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a pipe");
    SCOPED_FD theirs = mapped[0];
    SCOPED_FD ours = mapped[1];
    SCOPED_FD pid_fd = -1;
    const struct launch_reply reply = {.pid = fork_stage(stage, &pid_fd)};
    if (reply.pid < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a user namespace (see dsec doctor)");
    if (reply.pid == 0) {
        int reply_fd = stage->reply_fd;
        fd_release(&ours);
        (void)become_init(stage, theirs, &reply_fd, err);
        stage_report(reply_fd, err);
        _exit(EXIT_FAILURE);
    }
    if (packet_send(stage->reply_fd, &reply, sizeof reply, &pid_fd, 1, err) == 0 &&
        stage_map_ids(stage, reply.pid, NULL, err) == 0 && stage_volunteer(reply.pid, err) == 0)
        return file_write_fd(ours, "", 1, err);
    stage_report(stage->reply_fd, err); /* Before the stage's own, which says less. */
    return 0;
}
