/* The container backend's table, and what it does for the node as a whole. */
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/process.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/isolation/furnish.h"
#include "common/isolation/policy.h"
#include "init/launch.h"
#include "services/lifecycle/container/container.h"
#include "services/lifecycle/container/syscalls.h"

#define FOLDER "%s/containers"
#define BOXES "boxes"

enum {
    TEND_INTERVAL_MS = 200,
    INIT_MAX_BYTES = 64 << 20,
    MEMFD_EXECUTABLE = 0x10, /* MFD_EXEC, of Linux 6.3. */
    BLOCKING_THREADS = 16,
    RECLAIM_THREADS = 2,
};

static int make_platform_layer(const struct pool *pool, struct dsec_error *err)
{
    SCOPED_MEMORY char *layer = pool_path(pool, PLATFORM_LAYER);
    return furnish_platform_layer(layer, POLICY_RESOLVER, err);
}

/* A sealed copy has no path on the host, and no sandbox can change it. */
static int seal(const char *name, const struct buffer *bytes, int *ret_fd, struct dsec_error *err)
{
    *ret_fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MEMFD_EXECUTABLE);
    if (*ret_fd < 0 && errno == EINVAL)
        *ret_fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*ret_fd < 0 || file_write_fd(*ret_fd, bytes->data, bytes->size, err) < 0 ||
        fcntl(*ret_fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return dsec_fail(err, DSEC_OS, errno, "hold %s in memory", name);
    return 0;
}

int backend_load_program(const char *name, int *ret_fd, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = process_sibling(name);
    SCOPED_BUFFER program = {0};
    if (file_read(AT_FDCWD, path, INIT_MAX_BYTES, &program, err) < 0)
        return dsec_error_code(err);
    return seal(name, &program, ret_fd, err);
}

static int load_shared_files(struct backend *backend, struct dsec_error *err)
{
    SCOPED_BUFFER filter = {0};
    if (backend_load_program(INIT_PROGRAM, &backend->init_fd, err) < 0 ||
        syscalls_compile(&filter, err) < 0)
        return dsec_error_code(err);
    return seal("seccomp", &filter, &backend->filter_fd, err);
}

static int tend(void *context, UNUSED struct dsec_error *err)
{
    pool_tend(((struct backend *)context)->pool);
    return 0;
}

static void tend_later(void *context, UNUSED const struct dsec_error *err)
{
    struct backend *backend = context;
    (void)evtimer_add(backend->tend_timer, &(struct timeval){.tv_usec = TEND_INTERVAL_MS * 1000});
}

static void note_oom_kills(struct backend *backend)
{
    uint64_t kills = cgroup_shared_oom_kills(backend->hierarchies);
    if (kills > backend->oom_kills) {
        backend->oom_kills = kills;
        backend->oom_seen_at_ms = clock_now_ms();
    }
}

static void on_tend_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    note_oom_kills(context);
    workers_run(((struct backend *)context)->lanes[LANE_POOL], tend, tend_later, context);
}

static int start_lanes(struct backend *backend, struct dsec_error *err)
{
    if (sched_getaffinity(0, sizeof backend->cpus, &backend->cpus) < 0)
        return dsec_fail(err, DSEC_OS, errno, "count the node's CPUs");
    const unsigned threads[LANE_COUNT] = {
        [LANE_START] = 4 + 2 * CPU_COUNT(&backend->cpus),
        [LANE_CONTROL] = BLOCKING_THREADS,
        [LANE_DESTROY] = BLOCKING_THREADS,
        [LANE_RECLAIM] = RECLAIM_THREADS,
        [LANE_POOL] = 1,
    };
    for (int i = 0; i < LANE_COUNT; i++)
        if (workers_new(backend->loop, threads[i], &backend->lanes[i], err) < 0)
            return dsec_error_code(err);
    backend->tend_timer = evtimer_new(backend->loop, on_tend_timer, backend);
    if (!backend->tend_timer)
        abort();
    backend->oom_kills = cgroup_shared_oom_kills(backend->hierarchies);
    tend_later(backend, NULL);
    return 0;
}

static void close_backend(struct backend *backend)
{
    if (!backend)
        return;
    backend->closing = true;
    struct backend_box *box;
    DL_FOREACH(backend->boxes, box)
        reclaim_stop(box->reclaim);
    for (int i = 0; i < LANE_COUNT; i++)
        workers_free(backend->lanes[i]);
    spares_free(backend->spares);
    while (backend->boxes)
        box_release(backend->boxes);
    if (backend->tend_timer)
        event_free(backend->tend_timer);
    launcher_free(backend->launcher);
    pool_free(backend->pool);
    hierarchies_free(backend->hierarchies);
    fd_release(&backend->home_fd);
    fd_release(&backend->init_fd);
    fd_release(&backend->filter_fd);
    free(backend->boxes_folder);
    free(backend->state);
    free(backend);
}

DEFINE_CLEANUP(struct backend *, close_backend)

static int open_backend(struct event_base *loop, const struct config *config, struct backend **ret,
                        struct dsec_error *err)
{
    if (!start_find_runtime(config, NULL))
        return dsec_fail(err, DSEC_INVALID, 0, "container.runtime names no entry of [runtimes]");
    SCOPED(close_backend) struct backend *backend = memory_new(1, sizeof *backend);
    backend->loop = loop;
    backend->config = config;
    backend->init_fd = backend->filter_fd = -1;
    backend->home_fd = open("/proc/thread-self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (backend->home_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "open the node's mount namespace");
    backend->spares = spares_new(backend);
    backend->state = realpath(config_text(config, "node.state"), NULL);
    if (!backend->state)
        return dsec_fail(err, DSEC_OS, errno, "find node.state");
    /* Nodes on one host, and a node's runs, should not all begin with the same ids and CPU. */
    uint16_t turn = 0;
    random_bytes(&turn, sizeof turn);
    backend->started = backend->next_cpu = turn;

    SCOPED_MEMORY char *folder = text_format(FOLDER, backend->state);
    backend->boxes_folder = text_format("%s/" BOXES, folder);
    if (file_make_folders(AT_FDCWD, backend->boxes_folder, 0700, err) < 0)
        return dsec_error_code(err);
    if (hierarchies_open(config, true, &backend->hierarchies, err) < 0 ||
        launcher_new(backend->state, backend->hierarchies, &backend->launcher, err) < 0 ||
        load_shared_files(backend, err) < 0 || pool_open(folder, config, &backend->pool, err) < 0 ||
        make_platform_layer(backend->pool, err) < 0 || start_lanes(backend, err) < 0)
        return dsec_wrap(err, "set up containers");
    *ret = pointer_move(&backend);
    return 0;
}

static int list(struct backend *backend, void (*visit)(void *context, const char *id),
                void *context, struct dsec_error *err)
{
    return backend_list_folders(backend->boxes_folder, visit, context, err);
}

static int teardown(const struct config *config, struct dsec_error *err)
{
    SCOPED_MEMORY char *folder = text_format(FOLDER, config_text(config, "node.state"));
    SCOPED_FD folder_fd = open(folder, O_PATH | O_CLOEXEC);
    if (folder_fd < 0)
        return errno == ENOENT ? 0 : dsec_fail(err, DSEC_OS, errno, "open %s", folder);
    if (cgroup_remove_all(config, err) < 0 || pool_remove(folder, err) < 0)
        return dsec_error_code(err);
    /* The folder itself stays: the operator may have mounted a disk there. */
    return file_remove_tree(folder_fd, BOXES, err);
}

static bool has_runtime(const struct backend *backend, const char *runtime)
{
    return start_find_runtime(backend->config, runtime) != NULL;
}

static int admit(struct backend *backend, struct dsec_error *err)
{
    return pool_admit(backend->pool, err);
}

static int connect_to_init(struct backend_box *box, int *ret_fd, struct dsec_error *err)
{
    SCOPED_FD folder_fd = open(box->folder, O_PATH | O_CLOEXEC);
    if (folder_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "open %s", box->folder);
    if (packet_connect(folder_fd, BOX_SOCKET, SOCK_STREAM | SOCK_NONBLOCK, ret_fd, err) < 0)
        return dsec_wrap(err, "reach init of %s", box->id);
    return 0;
}

static int open_network(struct backend_box *box, int *ret_fd, struct dsec_error *err)
{
    SCOPED_MEMORY char *path = text_format("/proc/%d/ns/net", box->pid);
    SCOPED_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    /* If init still lives, its id was not reused meanwhile. */
    if (fd < 0 || syscall(SYS_pidfd_send_signal, box->pid_fd, 0, NULL, 0) < 0)
        return dsec_fail(err, DSEC_OS, errno, "open the network of %s", box->id);
    *ret_fd = fd_move(&fd);
    return 0;
}

static int open_controls(struct backend_box *box, struct packet_fds *into, struct dsec_error *err)
{
    return cgroup_open_controls(&box->cgroup, into, err);
}

/* In the node's cgroup the kernel counts the kills of inits without naming the victims. */
static bool was_killed_by_host(const struct backend_box *box, uint64_t window_ms)
{
    struct backend *backend = box->backend;
    if (cgroup_init_oom_kills(&box->cgroup) > 0)
        return true;
    if (poll(&(struct pollfd){.fd = box->pid_fd, .events = POLLIN}, 1, 0) != 1)
        return false;
    note_oom_kills(backend);
    return backend->oom_seen_at_ms > 0 &&
           (uint64_t)(clock_now_ms() - backend->oom_seen_at_ms) <= window_ms;
}

static int host_fault(struct backend_box *box, uint64_t window_ms, struct dsec_error *err)
{
    if (was_killed_by_host(box, window_ms))
        return dsec_fail(err, DSEC_PLATFORM, 0, "the node ran out of memory");
    return pool_fault(box->backend->pool, window_ms, err);
}

const struct backend_ops container_backend = {
    .name = "container",
    .open = open_backend,
    .close = close_backend,
    .list = list,
    .teardown = teardown,
    .has_runtime = has_runtime,
    .admit = admit,
    .syscall_name = syscalls_name,
    .box_new = box_new,
    .release = box_release,
    .start = box_start,
    .adopt = box_adopt,
    .destroy = box_destroy,
    .pause = box_pause,
    .resume = box_resume,
    .usage = box_usage,
    .export_changes = box_export,
    .audit = box_audit,
    .connect = connect_to_init,
    .open_network = open_network,
    .open_controls = open_controls,
    .host_fault = host_fault,
};
