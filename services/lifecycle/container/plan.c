#include "services/lifecycle/container/plan.h"

#include <inttypes.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/text.h"
#include "common/isolation/policy.h"
#include "init/launch.h"

void plan_clear(struct plan *plan)
{
    fd_release(&plan->folder_fd);
    packet_fds_close(&plan->fds);
}

int plan_add_texts(struct plan *plan, const char *const *texts, size_t text_count, uint32_t *count,
                   struct dsec_error *err)
{
    struct launch_request *request = &plan->request;
    for (size_t i = 0; i < text_count; i++) {
        if (!text_put(request->text + request->text_bytes, LAUNCH_TEXT_BYTES - request->text_bytes,
                      "%s", texts[i]))
            return dsec_fail(err, DSEC_INVALID, 0,
                             "the paths of `protect` and of devices are too long: %d KiB in all",
                             LAUNCH_TEXT_BYTES / 1024);
        request->text_bytes += strlen(texts[i]) + 1;
        ++*count;
    }
    return 0;
}

int plan_add_arguments(struct plan *plan, const char *const *arguments, struct dsec_error *err)
{
    size_t count = 0;
    while (arguments[count])
        count++;
    return plan_add_texts(plan, arguments, count, &plan->request.argument_count, err);
}

static bool add_duplicate(struct plan *plan, int fd)
{
    return packet_fds_add(&plan->fds, fcntl(fd, F_DUPFD_CLOEXEC, 0));
}

/* Init's descriptors, and the arguments that name them. */
static int plan_init(struct plan *plan, const char *program, struct dsec_error *err)
{
    const struct backend *backend = plan->box->backend;
    const char *options[PACKET_MAX_FDS] = {0};
    size_t first = plan->fds.count;
    int log_flags = O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC;
    SCOPED_FD other_fd = -1;
    if (program && backend_load_program(program, &other_fd, err) < 0)
        return dsec_error_code(err);
    if (!packet_fds_add(&plan->fds, openat(plan->folder_fd, BOX_LOG, log_flags, 0600)) ||
        !add_duplicate(plan, other_fd >= 0 ? other_fd : backend->init_fd) ||
        !add_duplicate(plan, backend->filter_fd))
        return dsec_fail(err, DSEC_OS, errno, "open init's files");
    options[plan->fds.count - 1] = INIT_OPTION_SECCOMP;
    int listen_fd = -1;
    if (packet_listen(plan->folder_fd, BOX_SOCKET, SOCK_STREAM, &listen_fd, err) < 0)
        return dsec_error_code(err);
    options[plan->fds.count] = INIT_OPTION_LISTEN;
    (void)packet_fds_add(&plan->fds, listen_fd);
    if (cgroup_open_for_init(&plan->box->cgroup, &plan->fds, options, err) < 0)
        return dsec_error_code(err);
    plan->request.inherited_count = plan->fds.count - first;
    options[plan->fds.count] = INIT_OPTION_READY;

    const char **next = plan->init_arguments;
    _Static_assert(LAUNCH_PROGRAM_FD == 3, "the path below names it");
    *next++ = "/proc/self/fd/3";
    (void)text_put(plan->capabilities, PLAN_NUMBER_BYTES, "%" PRIx64,
                   policy_workload_capabilities());
    *next++ = INIT_OPTION_CAPABILITIES;
    *next++ = plan->capabilities;
    for (size_t i = 0; i <= plan->request.inherited_count; i++)
        if (options[first + i]) {
            (void)text_put(plan->numbers[i], PLAN_NUMBER_BYTES, "%zu",
                           LAUNCH_FIRST_INHERITED_FD + i);
            *next++ = options[first + i];
            *next++ = plan->numbers[i];
        }
    return 0;
}

static int make_volume(const struct backend_box *box, struct dsec_error *err)
{
    SCOPED_FD fd = -1;
    if (pool_create_volume(box->backend->pool, box->birth_id, &fd, err) < 0)
        return dsec_error_code(err);
    if (mkdirat(fd, ROOT_UPPER, 0) < 0 || fchmodat(fd, ROOT_UPPER, 0755, 0) < 0 ||
        mkdirat(fd, ROOT_WORK, 0700) < 0)
        return dsec_fail(err, DSEC_OS, errno, "fill its volume");
    return 0;
}

/* The kernel rations pipes and more by user, so sandboxes take ranges of ids in turn. Files on
 * disk do not carry them, and two sandboxes with one range are still apart. */
static uint32_t next_first_id(struct backend *backend)
{
    uint64_t range = backend->started++ % config_number(backend->config, "container.id_ranges");
    return config_number(backend->config, "container.first_id") + range * POLICY_IDS;
}

int plan_begin(struct plan *plan, struct backend_box *box, const struct backend_spec *spec,
               bool direct, struct dsec_error *err)
{
    memset(plan, 0, offsetof(struct plan, request.text));
    plan->box = box;
    plan->request.version = LAUNCH_VERSION;
    plan->request.first_id = box->first_id = next_first_id(box->backend);
    plan->request.direct = direct;
    plan->request.own_sysfs = spec->has_network;
    plan->request.unified = box->backend->hierarchies->unified;
    plan->folder_fd = mkdir(box->folder, 0700) < 0 ? -1 : open(box->folder, O_PATH | O_CLOEXEC);
    if (plan->folder_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "make %s", box->folder);
    if (cgroup_make(&box->cgroup, spec->best_effort, err) < 0 || make_volume(box, err) < 0 ||
        (direct && cgroup_open_entries(&box->cgroup, &plan->fds, err) < 0))
        return dsec_error_code(err);
    /* Otherwise the blanks of a burst would outweigh the sandboxes that have commands to run. */
    if (direct && cgroup_yield(&box->cgroup, err) < 0)
        return dsec_error_code(err);
    plan->request.entry_count = plan->fds.count;
    return plan_init(plan, spec->program, err);
}

static int add_mount(struct packet_fds *into, const char *folder, struct dsec_error *err)
{
    if (!packet_fds_add(into, open_tree(AT_FDCWD, folder, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC)))
        return dsec_fail(err, DSEC_OS, errno, "take hold of %s", folder);
    return 0;
}

int plan_take_mounts(struct backend_box *box, const struct backend_spec *spec,
                     struct packet_fds *into, struct dsec_error *err)
{
    const struct pool *pool = box->backend->pool;
    SCOPED_MEMORY char *volume = pool_path(pool, box->birth_id);
    SCOPED_MEMORY char *platform = pool_path(pool, PLATFORM_LAYER);
    if (pool_limit_volume(pool, box->birth_id, spec->disk_mb, err) < 0 ||
        add_mount(into, volume, err) < 0)
        return dsec_error_code(err);
    for (size_t i = 0; i < spec->layer_count; i++)
        if (add_mount(into, spec->layers[i], err) < 0)
            return dsec_error_code(err);
    return add_mount(into, platform, err);
}
