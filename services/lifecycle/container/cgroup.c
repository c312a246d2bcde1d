#include "services/lifecycle/container/cgroup.h"

#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "init/launch.h"

enum {
    PERIOD_US = 100000,
    QUOTA_MIN_US = 1000,
    FILE_MAX_BYTES = 4 << 20,
    FREEZE_TIMEOUT_MS = 60000,
    FREEZE_STUCK_US = 2000000,
    REMOVE_TIMEOUT_MS = 60000,
    POLL_FIRST_US = 100,
    POLL_LAST_US = 50000,
    RECLAIM_TIMEOUT_MS = 300000,
    LIMITING = 1U << CONTROLLER_MEMORY | 1U << CONTROLLER_PIDS | 1U << CONTROLLER_CPU,
};

/* The name of something on this host's version. */
static const char *pick(const struct cgroup *cgroup, const char *v1, const char *v2)
{
    return cgroup->hierarchies->unified ? v2 : v1;
}

/* Whether this is v1's memory hierarchy, in which a sandbox has only the workload's cgroup. */
static bool is_flat(const struct hierarchies *hierarchies, const char *node)
{
    for (int i = 0; i < CONTROLLER_COUNT; i++)
        if ((hierarchies->folders[i] == node) != (i == CONTROLLER_MEMORY))
            return false;
    return true;
}

static char *path_in(const struct cgroup *cgroup, const char *node, const char *file)
{
    const char *rest = is_flat(cgroup->hierarchies, node) ? text_after(file, "work/") : NULL;
    return text_format("%s/%s/%s", node, cgroup->id, rest ? rest : file);
}

static char *path_of(const struct cgroup *cgroup, enum controller controller, const char *file)
{
    return path_in(cgroup, cgroup->hierarchies->folders[controller], file);
}

static bool inits_share_memory(const struct hierarchies *hierarchies)
{
    return is_flat(hierarchies, hierarchies->folders[CONTROLLER_MEMORY]);
}

static int set_text(const struct cgroup *cgroup, enum controller controller, const char *file,
                    const char *text, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = path_of(cgroup, controller, file);
    return file_set(AT_FDCWD, path, text, err);
}

static int set_number(const struct cgroup *cgroup, enum controller controller, const char *file,
                      uint64_t number, struct dsec_error *err)
{
    SCOPED_MEMORY char *text = text_format("%" PRIu64, number);
    return set_text(cgroup, controller, file, text, err);
}

/* "" if it cannot be read. */
static char *get_text(const struct cgroup *cgroup, enum controller controller, const char *file)
{
    struct dsec_error err;
    SCOPED_BUFFER text = {0};
    SCOPED_MEMORY char *path = path_of(cgroup, controller, file);
    (void)file_read(AT_FDCWD, path, FILE_MAX_BYTES, &text, &err);
    return text_copy((char *)text.data);
}

/* The number that follows `key`. */
static uint64_t get_number(const struct cgroup *cgroup, enum controller controller,
                           const char *file, const char *key)
{
    SCOPED_MEMORY char *text = get_text(cgroup, controller, file);
    const char *found = strstr(text, key);
    return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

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
    if (set_number(cgroup, CONTROLLER_MEMORY, "work/memory.limit_in_bytes", bytes, err) < 0 ||
        (set_number(cgroup, CONTROLLER_MEMORY, "work/memory.memsw.limit_in_bytes", bytes, err) <
             0 &&
         set_number(cgroup, CONTROLLER_MEMORY, "work/memory.swappiness", 0, err) < 0))
        return dsec_error_code(err);
    /* EINVAL: the node's own quota is lower, and holds the sandbox too. */
    if (set_number(cgroup, CONTROLLER_CPU, "work/cpu.cfs_quota_us", quota_us, err) < 0 &&
        err->os_errno != EINVAL)
        return dsec_error_code(err);
    return set_number(cgroup, CONTROLLER_CPU, "cpu.shares", MAX(spec->cpu_millis, 2), err);
}

static int limit_v2(const struct cgroup *cgroup, const struct backend_spec *spec, uint64_t quota_us,
                    struct dsec_error *err)
{
    if (set_number(cgroup, 0, "work/memory.max", spec->memory_mb << 20, err) < 0 ||
        (set_number(cgroup, 0, "work/memory.swap.max", 0, err) < 0 && err->os_errno != ENOENT) ||
        set_number(cgroup, 0, "work/cpu.max", quota_us, err) < 0)
        return dsec_error_code(err);
    return set_number(cgroup, 0, "cpu.weight", MIN(spec->cpu_millis / 10 + 1, 10000), err);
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
            (each->controllers & LIMITING && !is_flat(hierarchies, each->folder) &&
             make_folder(each->folder, cgroup->id, "work", err) < 0))
            return dsec_error_code(err);
    if (hierarchies->unified &&
        (set_text(cgroup, 0, "cgroup.subtree_control", "+cpu +memory +pids", err) < 0 ||
         make_folder(hierarchies->folders[0], cgroup->id, "init", err) < 0))
        return dsec_error_code(err);
    return 0;
}

int cgroup_yield(const struct cgroup *cgroup, struct dsec_error *err)
{
    return set_text(cgroup, CONTROLLER_CPU, pick(cgroup, "cpu.shares", "cpu.weight"),
                    pick(cgroup, "100", "10"), err);
}

int cgroup_limit(const struct cgroup *cgroup, const struct backend_spec *spec,
                 struct dsec_error *err)
{
    const struct hierarchies *hierarchies = cgroup->hierarchies;
    uint64_t quota_us = MAX((uint64_t)spec->cpu_millis * PERIOD_US / 1000, QUOTA_MIN_US);
    if ((hierarchies->unified ? limit_v2 : limit_v1)(cgroup, spec, quota_us, err) < 0)
        return dsec_error_code(err);
    return set_number(cgroup, CONTROLLER_PIDS, "work/pids.max", spec->pids, err);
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
                       pick(cgroup, "", "/init"));
}

static int open_into(const char *node, const struct cgroup *cgroup, const char *file, int flags,
                     struct packet_fds *into, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = path_in(cgroup, node, file);
    if (!packet_fds_add(into, open(path, flags | O_CLOEXEC)))
        return dsec_fail(err, DSEC_OS, errno, "open %s", path);
    return 0;
}

/* In each hierarchy that has one of these controllers. */
static int open_each(const struct cgroup *cgroup, unsigned controllers, const char *file, int flags,
                     struct packet_fds *into, struct dsec_error *err)
{
    for (size_t i = 0; i < cgroup->hierarchies->count; i++) {
        const struct hierarchy *hierarchy = &cgroup->hierarchies->all[i];
        if (hierarchy->controllers & controllers &&
            open_into(hierarchy->folder, cgroup, file, flags, into, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

int cgroup_open_entries(const struct cgroup *cgroup, struct packet_fds *into,
                        struct dsec_error *err)
{
    return open_each(cgroup, ~0U, pick(cgroup, "tasks", "init"),
                     cgroup->hierarchies->unified ? O_DIRECTORY : O_WRONLY, into, err);
}

int cgroup_open_workload(const struct cgroup *cgroup, struct packet_fds *into,
                         struct dsec_error *err)
{
    for (size_t i = 0; i < cgroup->hierarchies->count; i++) {
        const struct hierarchy *each = &cgroup->hierarchies->all[i];
        const char *file = each->controllers & LIMITING ? "work/tasks" : "tasks";
        if (each->controllers &&
            open_into(each->folder, cgroup, pick(cgroup, file, "work/cgroup.procs"), O_WRONLY, into,
                      err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

static int watch_oom(const struct cgroup *cgroup, const char *child, struct packet_fds *into,
                     struct dsec_error *err)
{
    SCOPED_MEMORY char *path = path_of(cgroup, CONTROLLER_MEMORY, child);
    SCOPED_FD folder_fd = open(path, O_PATH | O_CLOEXEC);
    SCOPED_FD control_fd = openat(folder_fd, "memory.oom_control", O_RDONLY | O_CLOEXEC);
    if (control_fd < 0 || !packet_fds_add(into, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)))
        return dsec_fail(err, DSEC_OS, errno, "watch %s", path);
    SCOPED_MEMORY char *pair = text_format("%d %d", into->fds[into->count - 1], control_fd);
    return file_set(folder_fd, "cgroup.event_control", pair, err);
}

int cgroup_open_for_init(const struct cgroup *cgroup, struct packet_fds *into, const char **options,
                         struct dsec_error *err)
{
    size_t next = into->count;
    if (open_each(cgroup, LIMITING, pick(cgroup, "work/tasks", "work/cgroup.procs"), O_WRONLY, into,
                  err) < 0)
        return dsec_error_code(err);
    while (next < into->count)
        options[next++] = INIT_OPTION_JOIN;
    options[next++] = INIT_OPTION_MEMORY_EVENTS;
    if (open_each(cgroup, 1U << CONTROLLER_MEMORY,
                  pick(cgroup, "work/memory.oom_control", "work/memory.events"), O_RDONLY, into,
                  err) < 0)
        return dsec_error_code(err);
    if (cgroup->hierarchies->unified)
        return 0;
    bool is_shared = inits_share_memory(cgroup->hierarchies);
    options[next++] = INIT_OPTION_OOM_EVENTFD;
    options[next++] = INIT_OPTION_OUTER_OOM_EVENTFD;
    if (watch_oom(cgroup, "work/", into, err) < 0 ||
        watch_oom(cgroup, is_shared ? ".." : "", into, err) < 0)
        return dsec_error_code(err);
    if (!is_shared)
        return 0;
    options[next] = INIT_OPTION_ENTER;
    return open_each(cgroup, 1U << CONTROLLER_MEMORY, "../tasks", O_WRONLY, into, err);
}

int cgroup_open_controls(const struct cgroup *cgroup, struct packet_fds *into,
                         struct dsec_error *err)
{
    const char *const *folders = cgroup->hierarchies->folders;
    const char *memory = folders[CONTROLLER_MEMORY];
    if (open_into(cgroup->hierarchies->unified ? memory : folders[CONTROLLER_CPUACCT], cgroup,
                  pick(cgroup, "cpuacct.usage", "cpu.stat"), O_RDONLY, into, err) < 0 ||
        open_into(memory, cgroup, pick(cgroup, "work/memory.limit_in_bytes", "work/memory.max"),
                  O_WRONLY, into, err) < 0 ||
        (open_into(memory, cgroup, "work/memory.memsw.limit_in_bytes", O_WRONLY, into, err) < 0 &&
         err->os_errno != ENOENT))
        return dsec_error_code(err);
    return 0;
}

bool cgroup_holds_init(const struct cgroup *cgroup, pid_t pid)
{
    SCOPED_MEMORY char *members =
        get_text(cgroup, CONTROLLER_PIDS, pick(cgroup, "cgroup.procs", "init/cgroup.procs"));
    for (char *rest = members, *line; (line = strsep(&rest, "\n"));)
        if (*line && strtol(line, NULL, 10) == pid)
            return true;
    return false;
}

/* Sleeps a little longer each time. Returns false when the time is up. */
static bool wait_more(int64_t since_us, int64_t timeout_ms)
{
    int64_t waited_us = clock_now_us() - since_us;
    (void)usleep(MIN(MAX(waited_us / 2, POLL_FIRST_US), POLL_LAST_US));
    return waited_us < timeout_ms * 1000;
}

static int set_frozen(const struct cgroup *cgroup, bool frozen, struct dsec_error *err)
{
    return set_text(cgroup, CONTROLLER_FREEZER, pick(cgroup, "freezer.state", "cgroup.freeze"),
                    frozen ? pick(cgroup, "FROZEN", "1") : pick(cgroup, "THAWED", "0"), err);
}

bool cgroup_is_frozen(const struct cgroup *cgroup)
{
    if (cgroup->hierarchies->unified)
        return get_number(cgroup, 0, "cgroup.freeze", "");
    return get_number(cgroup, CONTROLLER_FREEZER, "freezer.self_freezing", "");
}

int cgroup_freeze(const struct cgroup *cgroup, struct dsec_error *err)
{
    int64_t since_us = clock_now_us();
    int64_t thawed_us = since_us;
    do {
        /* On v1 an exec cannot freeze while it waits for its process's frozen threads to die. */
        if (!cgroup->hierarchies->unified && clock_now_us() - thawed_us > FREEZE_STUCK_US) {
            (void)set_frozen(cgroup, false, err);
            (void)usleep(POLL_LAST_US);
            thawed_us = clock_now_us();
        }
        /* Asking again catches the processes that v1 missed while they forked. */
        if (set_frozen(cgroup, true, err) < 0)
            return dsec_error_code(err);
        SCOPED_MEMORY char *state =
            get_text(cgroup, CONTROLLER_FREEZER, pick(cgroup, "freezer.state", "cgroup.events"));
        if (strstr(state, pick(cgroup, "FROZEN", "frozen 1")))
            return 0;
    } while (wait_more(since_us, FREEZE_TIMEOUT_MS));
    (void)set_frozen(cgroup, false, err);
    return dsec_fail(err, DSEC_UNAVAILABLE, 0, "a process still waits in the kernel after %d s",
                     FREEZE_TIMEOUT_MS / 1000);
}

static void allow_swap(const struct cgroup *cgroup, bool allowed)
{
    struct dsec_error err;
    SCOPED_MEMORY char *joint_limit = path_of(cgroup, CONTROLLER_MEMORY, "memory.memsw.failcnt");
    if (cgroup->hierarchies->unified)
        (void)set_text(cgroup, 0, "work/memory.swap.max", allowed ? "max" : "0", &err);
    else if (allowed || access(joint_limit, F_OK) < 0)
        (void)set_number(cgroup, CONTROLLER_MEMORY, "work/memory.swappiness", allowed ? 60 : 0,
                         &err);
}

int cgroup_thaw(const struct cgroup *cgroup, struct dsec_error *err)
{
    allow_swap(cgroup, false);
    return set_frozen(cgroup, false, err);
}

static uint64_t resident_bytes(const struct cgroup *cgroup)
{
    return get_number(cgroup, CONTROLLER_MEMORY,
                      pick(cgroup, "memory.usage_in_bytes", "memory.current"), "");
}

static uint64_t writeback_bytes(const struct cgroup *cgroup)
{
    return get_number(cgroup, CONTROLLER_MEMORY, "memory.stat",
                      pick(cgroup, "total_writeback ", "file_writeback "));
}

void cgroup_reclaim(const struct cgroup *cgroup, const atomic_bool *stop)
{
    allow_swap(cgroup, true);
    SCOPED_MEMORY char *path =
        path_of(cgroup, CONTROLLER_MEMORY, pick(cgroup, "memory.force_empty", "memory.reclaim"));
    SCOPED_FD fd = open(path, O_WRONLY | O_CLOEXEC);
    int64_t since_us = clock_now_us();
    /* The kernel gives up on pages that are on their way to a disk. They go in a later round. */
    for (bool more = fd >= 0; more && !*stop;) {
        uint64_t before = resident_bytes(cgroup);
        uint64_t writing = writeback_bytes(cgroup);
        /* Not file_set, which would write again after the signal. */
        if (dprintf(fd, "%" PRIu64, before) < 0 && errno != EAGAIN && errno != EINTR)
            return;
        writing += writeback_bytes(cgroup);
        more = (writing > 0 || resident_bytes(cgroup) < before) && !*stop &&
               wait_more(since_us, RECLAIM_TIMEOUT_MS);
    }
}

void cgroup_kill(const struct cgroup *cgroup)
{
    struct dsec_error err;
    if (cgroup->hierarchies->unified) {
        (void)set_text(cgroup, 0, "cgroup.kill", "1", &err);
        return;
    }
    SCOPED_MEMORY char *members = get_text(cgroup, CONTROLLER_FREEZER, "cgroup.procs");
    for (char *rest = members, *line; (line = strsep(&rest, "\n"));) {
        pid_t pid = (pid_t)strtol(line, NULL, 10);
        if (pid > 1)
            (void)kill(pid, SIGKILL);
    }
    (void)set_frozen(cgroup, false, &err); /* On v1 the frozen do not die. */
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
                if (failure != EBUSY || !wait_more(since_us, REMOVE_TIMEOUT_MS))
                    return dsec_fail(err, DSEC_OS, failure, "remove cgroup %s/%s", each->folder,
                                     cgroup->id);
            }
        }
    return 0;
}

void cgroup_usage(const struct cgroup *cgroup, struct backend_usage *usage)
{
    usage->cpu_us = cgroup->hierarchies->unified
                        ? get_number(cgroup, 0, "cpu.stat", "usage_usec ")
                        : get_number(cgroup, CONTROLLER_CPUACCT, "cpuacct.usage", "") / 1000;
    usage->memory_bytes = resident_bytes(cgroup);
    usage->memory_peak_bytes = get_number(
        cgroup, CONTROLLER_MEMORY, pick(cgroup, "memory.max_usage_in_bytes", "memory.peak"), "");
    usage->processes = get_number(cgroup, CONTROLLER_PIDS, "work/pids.current", "");
}

uint64_t cgroup_shared_oom_kills(const struct hierarchies *hierarchies)
{
    uint64_t kills = 0;
    /* On v1 a cgroup does not count the kills in its children. */
    for (; hierarchies && inits_share_memory(hierarchies); hierarchies = hierarchies->idle)
        kills += get_number(&(struct cgroup){.hierarchies = hierarchies}, CONTROLLER_MEMORY,
                            "memory.oom_control", "oom_kill ");
    return kills;
}

uint64_t cgroup_init_oom_kills(const struct cgroup *cgroup)
{
    if (inits_share_memory(cgroup->hierarchies))
        return 0;
    return get_number(cgroup, CONTROLLER_MEMORY,
                      pick(cgroup, "memory.oom_control", "init/memory.events"), "oom_kill ");
}
