#include "init/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base/memory.h"
#include "common/base/text.h"

#define SINGLE_FDS 6

static int *find_slot(struct settings *settings, const char *option)
{
    const struct {
        const char *option;
        int *slot;
    } slots[] = {
        {INIT_OPTION_LISTEN, &settings->listen_fd},
        {INIT_OPTION_SECCOMP, &settings->seccomp_fd},
        {INIT_OPTION_READY, &settings->ready_fd},
        {INIT_OPTION_MEMORY_EVENTS, &settings->memory_events_fd},
        {INIT_OPTION_OOM_EVENTFD, &settings->oom_fd},
        {INIT_OPTION_OUTER_OOM_EVENTFD, &settings->outer_oom_fd},
    };
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        if (text_equal(option, slots[i].option))
            return slots[i].slot;
    if (text_equal(option, INIT_OPTION_JOIN) && settings->join_count < INIT_JOINS_MAX)
        return &settings->join_fds[settings->join_count++];
    return NULL;
}

static int compare_fds(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

int settings_complete(struct settings *settings, struct dsec_error *err)
{
    (void)getrlimit(RLIMIT_NOFILE, &settings->open_files);
    int kept[SINGLE_FDS + INIT_JOINS_MAX] = {settings->listen_fd,        settings->seccomp_fd,
                                             settings->memory_events_fd, settings->oom_fd,
                                             settings->outer_oom_fd,     settings->ready_fd};
    size_t count = SINGLE_FDS;
    for (size_t i = 0; i < settings->join_count; i++)
        kept[count++] = settings->join_fds[i];
    qsort(kept, count, sizeof *kept, compare_fds);
    int first = STDERR_FILENO + 1;
    for (size_t i = 0; i <= count; i++) {
        if (i < count && kept[i] < 0)
            continue;
        int last = i < count ? kept[i] - 1 : INT_MAX;
        if (first <= last && close_range(first, last, 0) < 0)
            return dsec_fail(err, DSEC_OS, errno, "close_range, which needs Linux 5.9");
        first = i < count ? kept[i] + 1 : first;
    }
    return 0;
}

int settings_parse(int count, char **arguments, struct settings *ret, struct dsec_error *err)
{
    *ret = SETTINGS_NONE;
    int enter_fd = -1;
    for (int i = 1; i < count; i += 2) {
        const char *value = i + 1 < count ? arguments[i + 1] : "";
        if (text_equal(arguments[i], INIT_OPTION_CAPABILITIES)) {
            char *end = NULL;
            ret->capabilities = strtoull(value, &end, 16);
            if (end == value || *end)
                return dsec_fail(err, DSEC_INVALID, 0, "'%s' is no mask of capabilities", value);
            continue;
        }
        int *slot =
            text_equal(arguments[i], INIT_OPTION_ENTER) ? &enter_fd : find_slot(ret, arguments[i]);
        if (!slot)
            return dsec_fail(err, DSEC_INVALID, 0, "unexpected option %s", arguments[i]);
        uint64_t fd = 0;
        if (!text_parse_number(value, &fd) || fd <= STDERR_FILENO || fd >= INT_MAX ||
            fcntl((int)fd, F_SETFD, FD_CLOEXEC) < 0)
            return dsec_fail(err, DSEC_INVALID, 0, "%s: '%s' is no open descriptor above 2",
                             arguments[i], value);
        *slot = (int)fd;
    }
    if (ret->listen_fd < 0)
        return dsec_fail(err, DSEC_INVALID, 0, "%s is missing", INIT_OPTION_LISTEN);
    if (enter_fd >= 0 && write(enter_fd, "0", 1) < 0)
        return dsec_fail(err, DSEC_OS, errno, "leave the workload's cgroup");
    return settings_complete(ret, err);
}
