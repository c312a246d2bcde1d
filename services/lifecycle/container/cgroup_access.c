/* Descriptors of a sandbox's cgroups, for the processes that enter or watch them. */
#include <sys/eventfd.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/text.h"
#include "init/launch.h"
#include "services/lifecycle/container/cgroup_files.h"

static int open_into(const char *node, const struct cgroup *cgroup, const char *file, int flags,
                     struct packet_fds *into, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = cgroup_path_in(cgroup, node, file);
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
    return open_each(cgroup, ~0U, cgroup_pick(cgroup, "tasks", "init"),
                     cgroup->hierarchies->unified ? O_DIRECTORY : O_WRONLY, into, err);
}

int cgroup_open_workload(const struct cgroup *cgroup, struct packet_fds *into,
                         struct dsec_error *err)
{
    for (size_t i = 0; i < cgroup->hierarchies->count; i++) {
        const struct hierarchy *each = &cgroup->hierarchies->all[i];
        const char *file = each->controllers & CGROUP_LIMITING ? "work/tasks" : "tasks";
        if (each->controllers &&
            open_into(each->folder, cgroup, cgroup_pick(cgroup, file, "work/cgroup.procs"),
                      O_WRONLY, into, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

static int watch_oom(const struct cgroup *cgroup, const char *child, struct packet_fds *into,
                     struct dsec_error *err)
{
    SCOPED_MEMORY char *path = cgroup_path_of(cgroup, CONTROLLER_MEMORY, child);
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
    if (open_each(cgroup, CGROUP_LIMITING, cgroup_pick(cgroup, "work/tasks", "work/cgroup.procs"),
                  O_WRONLY, into, err) < 0)
        return dsec_error_code(err);
    while (next < into->count)
        options[next++] = INIT_OPTION_JOIN;
    options[next++] = INIT_OPTION_MEMORY_EVENTS;
    if (open_each(cgroup, 1U << CONTROLLER_MEMORY,
                  cgroup_pick(cgroup, "work/memory.oom_control", "work/memory.events"), O_RDONLY,
                  into, err) < 0)
        return dsec_error_code(err);
    if (cgroup->hierarchies->unified)
        return 0;
    bool is_shared = cgroup_inits_share_memory(cgroup->hierarchies);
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
                  cgroup_pick(cgroup, "cpuacct.usage", "cpu.stat"), O_RDONLY, into, err) < 0 ||
        open_into(memory, cgroup,
                  cgroup_pick(cgroup, "work/memory.limit_in_bytes", "work/memory.max"), O_WRONLY,
                  into, err) < 0 ||
        (open_into(memory, cgroup, "work/memory.memsw.limit_in_bytes", O_WRONLY, into, err) < 0 &&
         err->os_errno != ENOENT))
        return dsec_error_code(err);
    return 0;
}
