#include "services/lifecycle/container/hierarchy.h"

#include <libgen.h>
#include <linux/magic.h>
#include <mntent.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "common/base/cleanup.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/config/config.h"

#define DELEGATION "+cpu +memory +pids"
/* In the format of /proc/self/cgroup: the parents of the node's cgroups. */
#define NOTE "cgroup-parents.v1"
#define NOTE_FOLDER "%s/containers"

enum { LIST_MAX_BYTES = 65536 };

static const char *const controller_names[CONTROLLER_COUNT] = {"memory", "pids", "cpu", "cpuacct",
                                                               "freezer"};

DEFINE_CLEANUP(FILE *, endmntent)

/* `names` is a hierarchy's controllers, and empty for v2. */
static void add_hierarchy(struct hierarchies *hierarchies, const char *names, const char *path)
{
    SCOPED_MEMORY char *first = text_format("%.*s", (int)strcspn(names, ","), names);
    SCOPED(endmntent) FILE *table = setmntent("/proc/self/mounts", "re");
    char line[1024];
    struct mntent entry;
    while (table && getmntent_r(table, &entry, line, sizeof line)) {
        if (!text_after(entry.mnt_dir, HIERARCHIES_ROOT) || hierarchies->count == HIERARCHIES_MAX ||
            !text_equal(entry.mnt_type, *names ? "cgroup" : "cgroup2") ||
            (*names && !hasmntopt(&entry, first)))
            continue;
        /* In a container without a cgroup namespace, the mount's root is our own cgroup. */
        SCOPED_MEMORY char *parent = text_format("%s%s", entry.mnt_dir, path);
        struct hierarchy *hierarchy = &hierarchies->all[hierarchies->count++];
        hierarchy->folder = text_format(
            "%s%s", entry.mnt_dir, access(dirname(parent), F_OK) == 0 ? path : strrchr(path, '/'));
        for (int i = 0; i < CONTROLLER_COUNT; i++)
            if (hierarchies->unified || hasmntopt(&entry, controller_names[i])) {
                hierarchy->controllers |= 1U << i;
                hierarchies->folders[i] = hierarchy->folder;
            }
        return;
    }
}

static struct hierarchies *parse_one(const struct buffer *parents, const char *name, bool unified)
{
    struct hierarchies *hierarchies = memory_new(1, sizeof *hierarchies);
    hierarchies->unified = unified;
    SCOPED_MEMORY char *text = text_copy((char *)parents->data);
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        (void)strsep(&line, ":");
        const char *names = strsep(&line, ":");
        if (!line || (unified && *names))
            continue;
        SCOPED_MEMORY char *path = text_format("%s/%s", text_equal(line, "/") ? "" : line, name);
        add_hierarchy(hierarchies, names, path);
        /* On v1 the parents differ between hierarchies, which only a relative path can say. */
        if (!hierarchies->runtime_path)
            hierarchies->runtime_path = text_copy(unified ? path : name);
    }
    return hierarchies;
}

static struct hierarchies *parse(const struct buffer *parents, const char *name, bool unified)
{
    SCOPED_MEMORY char *idle_name = text_format("%s-idle", name);
    struct hierarchies *hierarchies = parse_one(parents, name, unified);
    hierarchies->idle = parse_one(parents, idle_name, unified);
    return hierarchies;
}

static bool delegates(const char *cgroup)
{
    struct dsec_error err;
    SCOPED_MEMORY char *path = text_format(HIERARCHIES_ROOT "%s/cgroup.subtree_control", cgroup);
    return file_set(AT_FDCWD, path, DELEGATION, &err) == 0;
}

/* On v2 a cgroup with processes cannot hand controllers down, so take the nearest that can. */
static int choose_unified_parent(const char *wanted, struct buffer *parents, struct dsec_error *err)
{
    const char *own = parents->data ? strstr((char *)parents->data, "0::/") : NULL;
    own = own ? own + strlen("0::") : "/";
    SCOPED_MEMORY char *path =
        *wanted ? text_copy(wanted) : text_format("%.*s", (int)strcspn(own, "\n"), own);
    if (path[0] != '/')
        return dsec_fail(err, DSEC_INVALID, 0, "container.cgroup must begin with '/'");
    while (!delegates(path)) {
        if (*wanted || text_equal(path, "/"))
            return dsec_fail(err, DSEC_PLATFORM, 0,
                             "cgroup %s cannot hand down \"" DELEGATION "\": set container.cgroup "
                             "to one that has these controllers and no processes",
                             path);
        char *slash = strrchr(path, '/');
        slash[slash == path] = '\0';
    }
    buffer_clear(parents);
    buffer_format(parents, "0::%s\n", path);
    return 0;
}

static int make_one(const struct hierarchies *hierarchies, struct dsec_error *err)
{
    for (int i = 0; i < CONTROLLER_COUNT; i++) {
        if (!hierarchies->folders[i])
            return dsec_fail(err, DSEC_PLATFORM, 0, "the %s cgroup controller is not mounted",
                             controller_names[i]);
        if (mkdir(hierarchies->folders[i], 0755) < 0 && errno != EEXIST)
            return dsec_fail(err, DSEC_OS, errno, "make cgroup %s", hierarchies->folders[i]);
    }
    SCOPED_MEMORY char *control = text_format("%s/cgroup.subtree_control", hierarchies->folders[0]);
    return hierarchies->unified ? file_set(AT_FDCWD, control, DELEGATION, err) : 0;
}

int hierarchies_lend_cpu(const struct hierarchies *hierarchies, bool lent, struct dsec_error *err)
{
    SCOPED_FD fd = open(hierarchies->idle->folders[CONTROLLER_CPU], O_PATH | O_CLOEXEC);
    if (file_set(fd, "cpu.idle", lent ? "0" : "1", err) < 0)
        return dsec_wrap(err, "set the priority of best-effort sandboxes");
    if (!lent)
        return 0;
    return hierarchies->unified ? file_set(fd, "cpu.weight", "10", err)
                                : file_set(fd, "cpu.shares", "102", err);
}

static int make_folders(const struct hierarchies *hierarchies, struct dsec_error *err)
{
    if (make_one(hierarchies, err) < 0 || make_one(hierarchies->idle, err) < 0)
        return dsec_error_code(err);
    return hierarchies_lend_cpu(hierarchies, false, err);
}

int hierarchies_open(const struct config *config, bool create, struct hierarchies **ret,
                     struct dsec_error *err)
{
    const char *parent = config_text(config, "container.cgroup");
    SCOPED_MEMORY char *path = text_format(NOTE_FOLDER, config_text(config, "node.state"));
    SCOPED_FD folder_fd = open(path, O_PATH | O_CLOEXEC);
    if (folder_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "open %s", path);
    struct statfs root;
    struct stat folder;
    if (statfs(HIERARCHIES_ROOT, &root) < 0 || fstat(folder_fd, &folder) < 0)
        return dsec_fail(err, DSEC_OS, errno, "look at " HIERARCHIES_ROOT);
    bool unified = root.f_type == CGROUP2_SUPER_MAGIC;
    SCOPED_MEMORY char *name =
        text_format("dsec-%jx-%jx", (uintmax_t)folder.st_dev, (uintmax_t)folder.st_ino);
    SCOPED_BUFFER noted = {0};
    SCOPED_BUFFER parents = {0};
    if (file_read(AT_FDCWD, "/proc/self/cgroup", LIST_MAX_BYTES, &parents, err) < 0)
        return dsec_error_code(err);

    if (file_read(folder_fd, NOTE, LIST_MAX_BYTES, &noted, err) == 0) {
        SCOPED(hierarchies_free) struct hierarchies *earlier = parse(&noted, name, unified);
        if (earlier->folders[0] && access(earlier->folders[0], F_OK) == 0) {
            earlier->moved = !text_equal((char *)noted.data, (char *)parents.data);
            if (create && make_folders(earlier, err) < 0)
                return dsec_error_code(err);
            *ret = pointer_move(&earlier);
            return 0;
        }
    }
    if (create && unified && choose_unified_parent(parent, &parents, err) < 0)
        return dsec_error_code(err);
    SCOPED(hierarchies_free) struct hierarchies *chosen = parse(&parents, name, unified);
    if (create && (file_replace(folder_fd, NOTE, parents.data, parents.size, 0600, err) < 0 ||
                   make_folders(chosen, err) < 0))
        return dsec_error_code(err);
    *ret = pointer_move(&chosen);
    return 0;
}

void hierarchies_free(struct hierarchies *hierarchies)
{
    if (!hierarchies)
        return;
    for (size_t i = 0; i < hierarchies->count; i++)
        free(hierarchies->all[i].folder);
    hierarchies_free(hierarchies->idle);
    free(hierarchies->runtime_path);
    free(hierarchies);
}

int hierarchies_host_runtime(const struct hierarchies *hierarchies, pid_t pid,
                             struct dsec_error *err)
{
    SCOPED_MEMORY char *number = text_format("%d", pid);
    for (size_t i = 0; i < hierarchies->count && hierarchies->moved && !hierarchies->unified; i++) {
        SCOPED_MEMORY char *folder = text_copy(hierarchies->all[i].folder);
        SCOPED_MEMORY char *members = text_format("%s/cgroup.procs", dirname(folder));
        if (file_set(AT_FDCWD, members, number, err) < 0 && hierarchies->all[i].controllers)
            return dsec_error_code(err);
    }
    return 0;
}
