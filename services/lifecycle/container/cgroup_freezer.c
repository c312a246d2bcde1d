/* Freezes a sandbox's processes, pushes their memory out, and kills them. */
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "services/lifecycle/container/cgroup_files.h"

enum { FREEZE_TIMEOUT_MS = 60000, FREEZE_STUCK_US = 2000000, RECLAIM_TIMEOUT_MS = 300000 };

static int set_frozen(const struct cgroup *cgroup, bool frozen, struct dsec_error *err)
{
    return cgroup_set_text(
        cgroup, CONTROLLER_FREEZER, cgroup_pick(cgroup, "freezer.state", "cgroup.freeze"),
        frozen ? cgroup_pick(cgroup, "FROZEN", "1") : cgroup_pick(cgroup, "THAWED", "0"), err);
}

bool cgroup_is_frozen(const struct cgroup *cgroup)
{
    if (cgroup->hierarchies->unified)
        return cgroup_get_number(cgroup, 0, "cgroup.freeze", "");
    return cgroup_get_number(cgroup, CONTROLLER_FREEZER, "freezer.self_freezing", "");
}

int cgroup_freeze(const struct cgroup *cgroup, struct dsec_error *err)
{
    int64_t since_us = clock_now_us();
    int64_t thawed_us = since_us;
    do {
        /* On v1 an exec cannot freeze while it waits for its process's frozen threads to die. */
        if (!cgroup->hierarchies->unified && clock_now_us() - thawed_us > FREEZE_STUCK_US) {
            (void)set_frozen(cgroup, false, err);
            (void)usleep(CGROUP_POLL_LAST_US);
            thawed_us = clock_now_us();
        }
        /* Asking again catches the processes that v1 missed while they forked. */
        if (set_frozen(cgroup, true, err) < 0)
            return dsec_error_code(err);
        SCOPED_MEMORY char *state = cgroup_get_text(
            cgroup, CONTROLLER_FREEZER, cgroup_pick(cgroup, "freezer.state", "cgroup.events"));
        if (strstr(state, cgroup_pick(cgroup, "FROZEN", "frozen 1")))
            return 0;
    } while (cgroup_wait_more(since_us, FREEZE_TIMEOUT_MS));
    (void)set_frozen(cgroup, false, err);
    return dsec_fail(err, DSEC_UNAVAILABLE, 0, "a process still waits in the kernel after %d s",
                     FREEZE_TIMEOUT_MS / 1000);
}

static void allow_swap(const struct cgroup *cgroup, bool allowed)
{
    struct dsec_error err;
    SCOPED_MEMORY char *joint_limit =
        cgroup_path_of(cgroup, CONTROLLER_MEMORY, "memory.memsw.failcnt");
    if (cgroup->hierarchies->unified)
        (void)cgroup_set_text(cgroup, 0, "work/memory.swap.max", allowed ? "max" : "0", &err);
    else if (allowed || access(joint_limit, F_OK) < 0)
        (void)cgroup_set_number(cgroup, CONTROLLER_MEMORY, "work/memory.swappiness",
                                allowed ? 60 : 0, &err);
}

int cgroup_thaw(const struct cgroup *cgroup, struct dsec_error *err)
{
    allow_swap(cgroup, false);
    return set_frozen(cgroup, false, err);
}

static uint64_t writeback_bytes(const struct cgroup *cgroup)
{
    return cgroup_get_number(cgroup, CONTROLLER_MEMORY, "memory.stat",
                             cgroup_pick(cgroup, "total_writeback ", "file_writeback "));
}

void cgroup_reclaim(const struct cgroup *cgroup, const atomic_bool *stop)
{
    allow_swap(cgroup, true);
    SCOPED_MEMORY char *path = cgroup_path_of(
        cgroup, CONTROLLER_MEMORY, cgroup_pick(cgroup, "memory.force_empty", "memory.reclaim"));
    SCOPED_FD fd = open(path, O_WRONLY | O_CLOEXEC);
    int64_t since_us = clock_now_us();
    /* The kernel gives up on pages that are on their way to a disk. They go in a later round. */
    for (bool more = fd >= 0; more && !*stop;) {
        uint64_t before = cgroup_resident_bytes(cgroup);
        uint64_t writing = writeback_bytes(cgroup);
        /* Not file_set, which would write again after the signal. */
        if (dprintf(fd, "%" PRIu64, before) < 0 && errno != EAGAIN && errno != EINTR)
            return;
        writing += writeback_bytes(cgroup);
        more = (writing > 0 || cgroup_resident_bytes(cgroup) < before) && !*stop &&
               cgroup_wait_more(since_us, RECLAIM_TIMEOUT_MS);
    }
}

void cgroup_kill(const struct cgroup *cgroup)
{
    struct dsec_error err;
    if (cgroup->hierarchies->unified) {
        (void)cgroup_set_text(cgroup, 0, "cgroup.kill", "1", &err);
        return;
    }
    SCOPED_MEMORY char *members = cgroup_get_text(cgroup, CONTROLLER_FREEZER, "cgroup.procs");
    for (char *rest = members, *line; (line = strsep(&rest, "\n"));) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1)
            (void)kill(pid, SIGKILL);
    }
    (void)set_frozen(cgroup, false, &err); /* On v1 the frozen do not die. */
}
