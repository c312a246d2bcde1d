/* Below the steward's first cgroup: steward, box/init and box/work. */
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "init/guest/guest.h"

#define CONTROLLERS "+cpu +memory +pids"

enum { PERIOD_US = 100000, QUOTA_MIN_US = 1000, FREEZE_MS_MAX = 60000, FILE_BYTES_MAX = 4096 };
enum { STEP_ASIDE_TRIES_MAX = 100, STEP_ASIDE_DELAY_US = 50000 };

static int open_own(int *ret_fd, struct dsec_error *err)
{
    SCOPED_BUFFER text = {0};
    if (file_read(AT_FDCWD, "/proc/self/cgroup", FILE_BYTES_MAX, &text, err) < 0)
        return dsec_error_code(err);
    const char *place = text.data ? text_after((char *)text.data, "0::") : NULL;
    if (!place)
        return dsec_fail(err, DSEC_INVALID, 0, "the guest's system does not use cgroup v2 alone");
    SCOPED_MEMORY char *path = text_format("/sys/fs/cgroup%.*s", (int)strcspn(place, "\n"), place);
    *ret_fd = open(path, O_PATH | O_CLOEXEC);
    return *ret_fd < 0 ? dsec_fail(err, DSEC_OS, errno, "open %s", path) : 0;
}

static int make(int at_fd, const char *name, struct dsec_error *err)
{
    if (mkdirat(at_fd, name, 0755) < 0 && errno != EEXIST)
        return dsec_fail(err, DSEC_OS, errno, "make the cgroup %s", name);
    return 0;
}

static int set_number(int at_fd, const char *file, uint64_t number, struct dsec_error *err)
{
    SCOPED_MEMORY char *text = text_format("%" PRIu64, number);
    return file_set(at_fd, file, text, err);
}

static int limit(int fd, const Dsec__V1__GuestStart *start, bool is_service, struct dsec_error *err)
{
    uint64_t quota_us = MAX((uint64_t)start->cpu_millis * PERIOD_US / 1000, QUOTA_MIN_US);
    bool has_fraction = start->cpu_millis < 1000 * sysconf(_SC_NPROCESSORS_ONLN);
    if (set_number(fd, "work/memory.max", start->memory_mb << 20, err) < 0 ||
        (set_number(fd, "work/memory.swap.max", 0, err) < 0 && err->os_errno != ENOENT) ||
        set_number(fd, "work/pids.max", start->pids, err) < 0 ||
        (has_fraction && set_number(fd, "work/cpu.max", quota_us, err) < 0))
        return dsec_error_code(err);
    /* No process can enter a cgroup that shares its memory out to children. */
    return is_service ? 0 : set_number(fd, "work/cgroup.max.descendants", 0, err);
}

/* Only a cgroup without processes hands controllers down, and the child that applied the last layer
 * stays in ours for a moment after it has closed its stream. */
static int step_aside(int own_fd, struct dsec_error *err)
{
    for (int tries = 1;; tries++) {
        if (file_set(own_fd, "steward/cgroup.procs", "0", err) == 0 &&
            file_set(own_fd, "cgroup.subtree_control", CONTROLLERS, err) == 0)
            return 0;
        if (err->os_errno != EBUSY || tries == STEP_ASIDE_TRIES_MAX)
            return dsec_error_code(err);
        (void)usleep(STEP_ASIDE_DELAY_US);
    }
}

int group_create(const Dsec__V1__GuestStart *start, bool is_service, int *ret_fd,
                 struct dsec_error *err)
{
    SCOPED_FD own_fd = -1;
    if (open_own(&own_fd, err) < 0 || make(own_fd, "steward", err) < 0 ||
        step_aside(own_fd, err) < 0 || make(own_fd, "box", err) < 0)
        return dsec_error_code(err);
    SCOPED_FD fd = openat(own_fd, "box", O_PATH | O_CLOEXEC);
    if (file_set(fd, "cgroup.subtree_control", CONTROLLERS, err) < 0 || make(fd, "init", err) < 0 ||
        make(fd, "work", err) < 0 || limit(fd, start, is_service, err) < 0)
        return dsec_error_code(err);
    *ret_fd = fd_move(&fd);
    return 0;
}

int group_enter(int group_fd, struct settings *settings, struct dsec_error *err)
{
    int join_fd = openat(group_fd, "work/cgroup.procs", O_WRONLY | O_CLOEXEC);
    settings->join_fds[settings->join_count++] = join_fd;
    settings->memory_events_fd = openat(group_fd, "work/memory.events", O_RDONLY | O_CLOEXEC);
    if (join_fd < 0 || settings->memory_events_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "open the workload's cgroup");
    return file_set(group_fd, "init/cgroup.procs", "0", err);
}

int group_freeze(int group_fd, bool frozen, struct dsec_error *err)
{
    if (set_number(group_fd, "cgroup.freeze", frozen, err) < 0)
        return dsec_error_code(err);
    if (!frozen)
        return 0;
    SCOPED_FD fd = openat(group_fd, "cgroup.events", O_RDONLY | O_CLOEXEC);
    int64_t deadline_ms = clock_now_ms() + FREEZE_MS_MAX;
    for (int64_t left_ms; (left_ms = deadline_ms - clock_now_ms()) > 0;) {
        char text[FILE_BYTES_MAX] = "";
        if (pread(fd, text, sizeof text - 1, 0) < 0)
            return dsec_fail(err, DSEC_OS, errno, "read cgroup.events");
        if (strstr(text, "frozen 1"))
            return 0;
        (void)poll(&(struct pollfd){.fd = fd, .events = POLLPRI}, 1, (int)left_ms);
    }
    return dsec_fail(err, DSEC_PLATFORM, 0, "the guest's processes do not freeze");
}
