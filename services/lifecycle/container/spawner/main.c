/* dsec-spawner: starts sandboxes for lifecycle, whose threads and size forbid it to clone. */
#include <mntent.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/isolation/furnish.h"
#include "common/keeper/keeper.h"
#include "services/lifecycle/container/spawner/stage.h"

#define KEPT_NETWORK "spawner/empty-network"
#define OWN_NETWORK "/proc/self/ns/net"

DEFINE_CLEANUP(FILE *, endmntent)

/* Every runtime starts in a copy of this namespace. Layers would make that slow, and be pinned. */
static int drop_mounts_below(const char *state, struct dsec_error *err)
{
    SCOPED(endmntent) FILE *table = setmntent("/proc/self/mounts", "re");
    if (!table)
        return dsec_fail(err, DSEC_OS, errno, "list mounts");
    SCOPED_BUFFER paths = {0};
    for (const struct mntent *entry; (entry = getmntent(table));) {
        const char *rest = text_after(entry->mnt_dir, state);
        if (rest && *rest == '/')
            buffer_append(&paths, entry->mnt_dir, strlen(entry->mnt_dir) + 1);
    }
    for (size_t at = 0; at < paths.size; at += strlen((char *)paths.data + at) + 1)
        (void)umount2((char *)paths.data + at, MNT_DETACH | UMOUNT_NOFOLLOW);
    return 0;
}

/* posix_spawn leaves glibc's own two signals ignored, and its sigaction refuses to touch them. */
static void reset_signals(void)
{
    const uint64_t default_action[4] = {0};
    for (int number = 1; number < SIGRTMIN; number++)
        (void)syscall(SYS_rt_sigaction, number, default_action, NULL, sizeof(uint64_t));
}

/* What OCI runtimes see: the host's files. */
static int make_host_view(const char *state, int *ret_fd, struct dsec_error *err)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        mount("dsec", LAUNCH_STAGE, "tmpfs", 0, "mode=755") < 0 || mkdir(LAUNCH_ROOT, 0755) < 0 ||
        (*ret_fd = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC)) < 0)
        return dsec_fail(err, DSEC_OS, errno, "set up the spawner's mount namespace");
    return drop_mounts_below(state, err);
}

/* It has only loopback, which the kernel removes from /sys once nobody holds the namespace. */
static int open_empty_network(const char *state, int *ret_fd, struct dsec_error *err)
{
    struct dsec_error ignored; /* Without a keeper, it lasts as long as this process. */
    if (keeper_get(state, KEPT_NETWORK, ret_fd, &ignored) == 0 && *ret_fd >= 0)
        return 0;
    if (unshare(CLONE_NEWNET) < 0 || (*ret_fd = open(OWN_NETWORK, O_RDONLY | O_CLOEXEC)) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make a network namespace");
    if (furnish_loopback(err) < 0)
        return dsec_error_code(err);
    (void)keeper_put(state, KEPT_NETWORK, *ret_fd, &ignored);
    return 0;
}

/* Sandboxes without a network share it. Each sysfs adds to the time that the kernel takes to remove
 * any network namespace, since it looks for each of loopback's files in all of them. */
static int mount_shared_sysfs(const char *state, struct dsec_error *err)
{
    SCOPED_FD home_fd = open(OWN_NETWORK, O_RDONLY | O_CLOEXEC);
    int empty_fd = -1; /* Stays open. */
    if (open_empty_network(state, &empty_fd, err) < 0)
        return dsec_error_code(err);
    if (setns(empty_fd, CLONE_NEWNET) < 0 ||
        mount("sysfs", "sys", "sysfs", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) < 0 ||
        setns(home_fd, CLONE_NEWNET) < 0)
        return dsec_fail(err, DSEC_OS, errno, "mount the sandboxes' /sys");
    return 0;
}

/* Each direct sandbox starts from a copy of the spawner's namespace, so that has only what it takes
 * to furnish one. A user namespace may mount /proc and /sys only where they are in full view. */
static int enter_bare_root(const char *state, struct dsec_error *err)
{
    const char *const folders[] = {"proc", "sys", "dev", BARE_DEVICES, BARE_EMPTY, ROOT_FOLDER};
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
        mount("dsec", LAUNCH_ROOT, "tmpfs", 0, "mode=755") < 0 || chdir(LAUNCH_ROOT) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make the bare root");
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        (void)mkdir(folders[i], 0755);
    if (mount("/dev", BARE_DEVICES, NULL, MS_BIND | MS_REC, NULL) < 0 ||
        mount("proc", "proc", "proc", 0, NULL) < 0 ||
        mount("tmpfs", BARE_EMPTY, "tmpfs", MS_RDONLY, NULL) < 0)
        return dsec_fail(err, DSEC_OS, errno, "fill the bare root");
    while (umount2(BARE_DEVICES "/shm", MNT_DETACH | UMOUNT_NOFOLLOW) == 0 ||
           umount2(BARE_DEVICES "/pts", MNT_DETACH | UMOUNT_NOFOLLOW) == 0)
        continue;
    return mount_shared_sysfs(state, err) ?: furnish_enter(err);
}

static int prepare(const char *state, int *ret_host_view_fd, struct dsec_error *err)
{
    reset_signals();
    (void)umask(022);
    (void)signal(SIGCHLD, SIG_IGN); /* With the next line, this reaps stages and inits. */
    (void)prctl(PR_SET_CHILD_SUBREAPER, 1);
    /* A core would go to the host's handler. */
    (void)setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    return make_host_view(state, ret_host_view_fd, err) ?: enter_bare_root(state, err);
}

static int start(struct launch_request *request, size_t size, const struct packet_fds *fds,
                 int host_view_fd, struct dsec_error *err)
{
    struct stage stage;
    if (stage_parse(request, size, fds, &stage, err) < 0)
        return dsec_error_code(err);
    return request->direct ? direct_start(&stage, err) : runtime_start(&stage, host_view_fd, err);
}

int main(int argc, char **argv)
{
    struct dsec_error err;
    int host_view_fd = -1;
    if (argc != 2) {
        log_error("dsec-lifecycle starts this program; it is of no use alone");
        return EXIT_FAILURE;
    }
    if (prepare(argv[1], &host_view_fd, &err) < 0) {
        log_error("%s", err.text);
        return EXIT_FAILURE;
    }
    for (;;) {
        struct launch_request request;
        size_t size = sizeof request;
        SCOPED_PACKET_FDS fds = {0};
        int status = packet_receive_some(LAUNCH_SOCKET_FD, &request,
                                         offsetof(struct launch_request, text), &size, &fds, &err);
        if (status < 0 && fds.count == 0)
            return EXIT_SUCCESS; /* Lifecycle is gone. */
        if (status < 0 || start(&request, size, &fds, host_view_fd, &err) < 0)
            stage_report(fds.fds[0], &err);
    }
}
