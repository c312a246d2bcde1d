/* What a VM backend does for the node as a whole, and its operations that return at once. */
#include <sys/statvfs.h>

#include "common/base/file.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "init/guest/machine.h"
#include "services/lifecycle/vm/tap.h"
#include "services/lifecycle/vm/vm.h"

#define FOLDER "%s/%ss"
#define BOXES "boxes"

enum { STARTING_THREADS = 16, OTHER_THREADS = 32, FULL_BELOW_BYTES = 64 << 20 };

void vm_close(struct backend *backend)
{
    backend->closing = true;
    for (const struct backend_box *box = backend->boxes; box; box = box->next)
        guest_link_interrupt(box->link);
    workers_free(backend->starters);
    workers_free(backend->workers);
    while (backend->boxes)
        vm_release(backend->boxes);
    hierarchies_free(backend->hierarchies);
    free(backend->boxes_folder);
    free(backend->folder);
    free(backend->kernel);
    free(backend);
}

DEFINE_CLEANUP(struct backend *, vm_close)

int vm_open(const struct vm_kind *kind, struct event_base *loop, const struct config *config,
            struct backend **ret, struct dsec_error *err)
{
    const char *accelerator = config_text(config, "vm.accelerator");
    if (!text_equal(accelerator, "auto") && !text_equal(accelerator, "kvm") &&
        !text_equal(accelerator, "emulation"))
        return dsec_fail(err, DSEC_INVALID, 0, "vm.accelerator must be auto, kvm or emulation");
    SCOPED_MEMORY char *state = realpath(config_text(config, "node.state"), NULL);
    if (!state)
        return dsec_fail(err, DSEC_OS, errno, "find node.state");
    SCOPED(vm_close) struct backend *backend = memory_new(1, sizeof *backend);
    *backend = (struct backend){
        .loop = loop,
        .config = config,
        .kind = kind,
        .monitor = &qemu_monitor,
        .kernel = text_format("%s/" GUEST_KERNEL_FILE, config_text(config, "stack.cache")),
        .folder = text_format(FOLDER, state, kind->name),
        .boxes_folder = text_format(FOLDER "/" BOXES, state, kind->name),
        .lock = PTHREAD_MUTEX_INITIALIZER};
    if (workers_new(loop, STARTING_THREADS, &backend->starters, err) < 0 ||
        workers_new(loop, OTHER_THREADS, &backend->workers, err) < 0)
        return dsec_error_code(err);
    *ret = pointer_move(&backend);
    return 0;
}

static int open_hierarchies(struct backend *backend, struct dsec_error *err)
{
    if (file_make_folders(AT_FDCWD, backend->boxes_folder, 0700, err) < 0)
        return dsec_error_code(err);
    return hierarchies_open(backend->config, false, &backend->hierarchies, err);
}

int vm_find_cgroups(struct backend_box *box, struct dsec_error *err)
{
    struct backend *backend = box->backend;
    (void)pthread_mutex_lock(&backend->lock);
    int status = backend->hierarchies ? 0 : open_hierarchies(backend, err);
    (void)pthread_mutex_unlock(&backend->lock);
    if (status == 0 && !box->cgroup.hierarchies) {
        box->cgroup.hierarchies = backend->hierarchies;
        cgroup_locate(&box->cgroup);
    }
    return status;
}

int vm_list(struct backend *backend, void (*visit)(void *context, const char *id), void *context,
            struct dsec_error *err)
{
    return backend_list_folders(backend->boxes_folder, visit, context, err);
}

static void release_network(void *boxes_folder, const char *id)
{
    SCOPED_MEMORY char *folder = text_format("%s/%s", (const char *)boxes_folder, id);
    tap_remove(folder);
}

int vm_teardown(const struct vm_kind *kind, const struct config *config, struct dsec_error *err)
{
    SCOPED_MEMORY char *folder = text_format(FOLDER, config_text(config, "node.state"), kind->name);
    SCOPED_MEMORY char *boxes = text_format("%s/" BOXES, folder);
    SCOPED_FD folder_fd = open(folder, O_PATH | O_CLOEXEC);
    if (folder_fd < 0)
        return errno == ENOENT ? 0 : dsec_fail(err, DSEC_OS, errno, "open %s", folder);
    /* The machines have ended with the node's cgroups, in the containers' teardown. */
    if (backend_list_folders(boxes, release_network, boxes, err) < 0)
        return dsec_error_code(err);
    return file_remove_tree(folder_fd, BOXES, err);
}

int vm_offer(const struct backend *backend, struct dsec_error *err)
{
    SCOPED_MEMORY char *program = NULL;
    if (backend->monitor->find(backend->config, &program, err) < 0)
        return dsec_error_code(err);
    return backend->kind->offer(backend->config, err);
}

int vm_connect(struct backend_box *box, int *ret_fd, struct dsec_error *err)
{
    return guest_link_connect(box->link, ret_fd, err);
}

int vm_open_network(struct backend_box *box, int *ret_fd, struct dsec_error *err)
{
    return tap_open_namespace(box->folder, ret_fd, err);
}

int vm_host_fault(struct backend_box *box, UNUSED uint64_t window_ms, struct dsec_error *err)
{
    struct statvfs disk;
    if (box->fault.code != DSEC_OK) {
        *err = box->fault;
        return dsec_error_code(err);
    }
    if (statvfs(box->backend->folder, &disk) == 0 &&
        (uint64_t)disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the node ran out of disk");
    return 0;
}
