/* Makes, limits, measures and removes a sandbox's cgroups. */
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "services/lifecycle/container/cgroup_files.h"

enum { PERIOD_US = 100000, QUOTA_MIN_US = 1000, REMOVE_TIMEOUT_MS = 60000 };

static int make_folder(const char *node, const char *id, const char *child, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = text_format("%s/%s/%s", node, id, child);
    return mkdir(path, 0755) < 0 ? dsec_fail(err, DSEC_OS, errno, "make cgroup %s", path) : 0;
}

/* Swap is only for paused sandboxes: a running one that passes its limit must meet it. */
static int limit_v1(const struct cgroup *cgroup, const struct backend_spec *spec, uint64_t quota_us,
                    struct dsec_error *err)
{
    uint64_t bytes = spec->memory_mb << 20;
    if (cgroup_set_number(cgroup, CONTROLLER_MEMORY, "work/memory.limit_in_bytes", bytes, err) <
            0 ||
        (cgroup_set_number(cgroup, CONTROLLER_MEMORY, "work/memory.memsw.limit_in_bytes", bytes,
                           err) < 0 &&
         cgroup_set_number(cgroup, CONTROLLER_MEMORY, "work/memory.swappiness", 0, err) < 0))
        return dsec_error_code(err);
    /* EINVAL: the node's own quota is lower, and holds the sandbox too. */
    if (cgroup_set_number(cgroup, CONTROLLER_CPU, "work/cpu.cfs_quota_us", quota_us, err) < 0 &&
        err->os_errno != EINVAL)
        return dsec_error_code(err);
    return cgroup_set_number(cgroup, CONTROLLER_CPU, "cpu.shares", MAX(spec->cpu_millis, 2), err);
}

static int limit_v2(const struct cgroup *cgroup, const struct backend_spec *spec, uint64_t quota_us,
                    struct dsec_error *err)
{
    if (cgroup_set_number(cgroup, 0, "work/memory.max", spec->memory_mb << 20, err) < 0 ||
        (cgroup_set_number(cgroup, 0, "work/memory.swap.max", 0, err) < 0 &&
         err->os_errno != ENOENT) ||
        cgroup_set_number(cgroup, 0, "work/cpu.max", quota_us, err) < 0)
        return dsec_error_code(err);
    return cgroup_set_number(cgroup, 0, "cpu.weight", MIN(spec->cpu_millis / 10 + 1, 10000), err);
}

void cgroup_locate(struct cgroup *cgroup)
{
    const struct hierarchies *idle = cgroup->hierarchies->idle;
    for (size_t i = 0; idle && i < idle->count; i++) {
        SCOPED_MEMORY char *path = text_format("%s/%s", idle->all[i].folder, cgroup->id);
        if (access(path, F_OK) == 0)
            cgroup->hierarchies = idle;
    }
}

int cgroup_make(struct cgroup *cgroup, bool best_effort, struct dsec_error *err)
{
    if (best_effort && cgroup->hierarchies->idle)
        cgroup->hierarchies = cgroup->hierarchies->idle;
    const struct hierarchies *hierarchies = cgroup->hierarchies;
    for (const struct hierarchy *each = hierarchies->all;
         each < hierarchies->all + hierarchies->count; each++)
        if ((each->controllers && make_folder(each->folder, cgroup->id, "", err) < 0) ||
            (each->controllers & CGROUP_LIMITING && !cgroup_is_flat(hierarchies, each->folder) &&
             make_folder(each->folder, cgroup->id, "work", err) < 0))
            return dsec_error_code(err);
    if (hierarchies->unified &&
        (cgroup_set_text(cgroup, 0, "cgroup.subtree_control", "+cpu +memory +pids", err) < 0 ||
         make_folder(hierarchies->folders[0], cgroup->id, "init", err) < 0))
        return dsec_error_code(err);
    return 0;
}

int cgroup_yield(const struct cgroup *cgroup, struct dsec_error *err)
{
    return cgroup_set_text(cgroup, CONTROLLER_CPU, cgroup_pick(cgroup, "cpu.shares", "cpu.weight"),
                           cgroup_pick(cgroup, "100", "10"), err);
}

int cgroup_limit(const struct cgroup *cgroup, const struct backend_spec *spec,
                 struct dsec_error *err)
{
    const struct hierarchies *hierarchies = cgroup->hierarchies;
    uint64_t quota_us = MAX((uint64_t)spec->cpu_millis * PERIOD_US / 1000, QUOTA_MIN_US);
    if ((hierarchies->unified ? limit_v2 : limit_v1)(cgroup, spec, quota_us, err) < 0)
        return dsec_error_code(err);
    return cgroup_set_number(cgroup, CONTROLLER_PIDS, "work/pids.max", spec->pids, err);
}

/* The freezer's goes last, so that the old name leads to the processes while any is left. */
int cgroup_rename(const struct cgroup *old, const struct cgroup *cgroup, struct dsec_error *err)
{
    for (unsigned freezer = 0; freezer <= 1 && !text_equal(old->id, cgroup->id); freezer++)
        for (size_t i = 0; i < cgroup->hierarchies->count; i++) {
            const struct hierarchy *each = &cgroup->hierarchies->all[i];
            if (!each->controllers || (each->controllers >> CONTROLLER_FREEZER & 1) != freezer)
                continue;
            SCOPED_MEMORY char *from = text_format("%s/%s", each->folder, old->id);
            SCOPED_MEMORY char *to = text_format("%s/%s", each->folder, cgroup->id);
            if (rename(from, to) < 0)
                return dsec_fail(err, DSEC_OS, errno, "rename cgroup %s", from);
        }
    return 0;
}

char *cgroup_runtime_path(const struct cgroup *cgroup)
{
    return text_format("%s/%s%s", cgroup->hierarchies->runtime_path, cgroup->id,
                       cgroup_pick(cgroup, "", "/init"));
}

bool cgroup_holds_init(const struct cgroup *cgroup, pid_t pid)
{
    SCOPED_MEMORY char *members = cgroup_get_text(
        cgroup, CONTROLLER_PIDS, cgroup_pick(cgroup, "cgroup.procs", "init/cgroup.procs"));
    for (char *rest = members, *line; (line = strsep(&rest, "\n"));)
        if (*line && strtol(line, NULL, 10) == pid)
            return true;
    return false;
}

/* Returns 0 or an errno. */
static int remove_from(const char *node, const char *id)
{
    const char *const children[] = {"work", "init", ""};
    for (size_t i = *id ? 0 : 2; i < 3; i++) {
        SCOPED_MEMORY char *path = text_format("%s/%s/%s", node, id, children[i]);
        if (rmdir(path) < 0 && errno != ENOENT && errno != EROFS)
            return errno;
    }
    return 0;
}

int cgroup_remove(const struct cgroup *cgroup, struct dsec_error *err)
{
    int64_t since_us = clock_now_us();
    /* The freezer's goes last, since cgroup_kill finds the processes there. */
    for (unsigned freezer = 0; freezer <= 1; freezer++)
        for (size_t i = 0; i < cgroup->hierarchies->count; i++) {
            const struct hierarchy *each = &cgroup->hierarchies->all[i];
            if ((each->controllers >> CONTROLLER_FREEZER & 1) != freezer)
                continue;
            for (int failure; (failure = remove_from(each->folder, cgroup->id)) != 0;) {
                cgroup_kill(cgroup);
                if (failure != EBUSY || !cgroup_wait_more(since_us, REMOVE_TIMEOUT_MS))
                    return dsec_fail(err, DSEC_OS, failure, "remove cgroup %s/%s", each->folder,
                                     cgroup->id);
            }
        }
    return 0;
}

void cgroup_usage(const struct cgroup *cgroup, struct backend_usage *usage)
{
    usage->cpu_us = cgroup->hierarchies->unified
                        ? cgroup_get_number(cgroup, 0, "cpu.stat", "usage_usec ")
                        : cgroup_get_number(cgroup, CONTROLLER_CPUACCT, "cpuacct.usage", "") / 1000;
    usage->memory_bytes = cgroup_resident_bytes(cgroup);
    usage->memory_peak_bytes =
        cgroup_get_number(cgroup, CONTROLLER_MEMORY,
                          cgroup_pick(cgroup, "memory.max_usage_in_bytes", "memory.peak"), "");
    usage->processes = cgroup_get_number(cgroup, CONTROLLER_PIDS, "work/pids.current", "");
}

uint64_t cgroup_shared_oom_kills(const struct hierarchies *hierarchies)
{
    uint64_t kills = 0;
    /* On v1 a cgroup does not count the kills in its children. */
    for (; hierarchies && cgroup_inits_share_memory(hierarchies); hierarchies = hierarchies->idle)
        kills += cgroup_get_number(&(struct cgroup){.hierarchies = hierarchies}, CONTROLLER_MEMORY,
                                   "memory.oom_control", "oom_kill ");
    return kills;
}

uint64_t cgroup_init_oom_kills(const struct cgroup *cgroup)
{
    if (cgroup_inits_share_memory(cgroup->hierarchies))
        return 0;
    return cgroup_get_number(cgroup, CONTROLLER_MEMORY,
                             cgroup_pick(cgroup, "memory.oom_control", "init/memory.events"),
                             "oom_kill ");
}
