/* Mounts a sandbox's files in a namespace of the stage's own, and runs an OCI runtime there. */
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/isolation/furnish.h"
#include "services/lifecycle/container/spawner/stage.h"

enum { HOLDER_STACK_BYTES = 16384, COMPLAINT_BYTES = 320 };

static int hold_namespace(UNUSED void *unused)
{
    return 0;
}

/* The layers' mounts need a user namespace before the sandbox exists. A child makes one and exits;
 * until it is reaped, /proc still leads there. */
static int make_user_namespace(const struct stage *stage, int *ret_fd, struct dsec_error *err)
{
    _Alignas(16) char stack[HOLDER_STACK_BYTES];
    pid_t pid = clone(hold_namespace, stack + sizeof stack,
                      CLONE_NEWUSER | CLONE_VM | CLONE_VFORK | CLONE_FILES | SIGCHLD, NULL);
    if (pid < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a user namespace (see dsec doctor)");
    int status = stage_map_ids(stage, pid, ret_fd, err);
    (void)waitpid(pid, NULL, 0);
    return status;
}

static int mount_root(const struct stage *stage, struct dsec_error *err)
{
    const struct launch_request *request = stage->request;
    SCOPED_FD user_namespace_fd = -1;
    if (make_user_namespace(stage, &user_namespace_fd, err) < 0)
        return dsec_error_code(err);
    const struct root_plan plan = {request->first_id,
                                   user_namespace_fd,
                                   stage->mount_fds,
                                   request->layer_count,
                                   (const char *const *)stage->protect,
                                   request->protect_count};
    if (root_mount(&plan, err) < 0)
        return dsec_error_code(err);
    root_act_as(request->first_id);
    int status = furnish_dev(ROOT_FOLDER "/dev", request->memory_mb, err);
    root_act_as(0);
    return status;
}

static int stage_binds(const struct stage *stage, struct dsec_error *err)
{
    if (stage->request->bind_count == 0)
        return 0;
    (void)mkdir(LAUNCH_BINDS, 0755);
    if (mount("dsec", LAUNCH_BINDS, "tmpfs", 0, "mode=755") < 0)
        return dsec_fail(err, DSEC_OS, errno, "mount " LAUNCH_BINDS);
    for (size_t i = 0; i < stage->request->bind_count; i++) {
        SCOPED_MEMORY char *path = text_format(LAUNCH_BINDS "/%zu", i);
        SCOPED_FD fd = -1;
        if (root_take_bind(stage->binds[2 * i], &fd, err) < 0 ||
            root_attach_bind(fd, path, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

/* The runtime detaches, and leaves init to the spawner. It complains on init's standard error. */
static int run_runtime(const struct stage *stage, struct dsec_error *err)
{
    /* A start that lifecycle no longer awaits must not finish behind its successor's back. */
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    pid_t pid = fork();
    if (pid == 0) {
        (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (stage_arrange_fds(stage, &(int){stage->reply_fd}, err) == 0)
            (void)execvp(stage->arguments[0], stage->arguments);
        perror("cannot run it");
        _exit(EXIT_FAILURE);
    }
    int status = 0;
    if (pid < 0 || waitpid(pid, &status, 0) < 0)
        return dsec_fail(err, DSEC_OS, errno, "run %s", stage->arguments[0]);
    if (status == 0)
        return 0;
    char complaint[COMPLAINT_BYTES] = "";
    ssize_t size = pread(stage->inherited_fds[0], complaint, sizeof complaint - 1, 0);
    return dsec_fail(err, DSEC_PLATFORM, 0, "%s failed: %.*s", stage->arguments[0],
                     size > 0 ? (int)size - 1 : 0, complaint);
}

static int run_stage(const struct stage *stage, int host_view_fd, struct dsec_error *err)
{
    (void)close(LAUNCH_SOCKET_FD);
    (void)signal(SIGCHLD, SIG_DFL);
    if (setns(host_view_fd, CLONE_NEWNS) < 0 || unshare(CLONE_NEWNS) < 0 || chdir(LAUNCH_STAGE) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a mount namespace");
    if (stage_volunteer(getpid(), err) < 0 || mount_root(stage, err) < 0 ||
        stage_binds(stage, err) < 0)
        return dsec_error_code(err);
    return run_runtime(stage, err);
}

/* A process for each request: one that waits for a cold layer holds up no other. */
int runtime_start(const struct stage *stage, int host_view_fd, struct dsec_error *err)
{
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? dsec_fail(err, DSEC_OS, errno, "fork the spawner") : 0;
    stage_report(stage->reply_fd, run_stage(stage, host_view_fd, err) < 0 ? err : NULL);
    _exit(EXIT_SUCCESS);
}
