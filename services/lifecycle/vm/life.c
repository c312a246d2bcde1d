/* The work of each of a box's operations, from its start to its end. */
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "common/base/file.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "services/lifecycle/vm/tap.h"
#include "services/lifecycle/vm/vm.h"

enum {
    /* What the monitor may take beside its guest: itself, translated code, and files' pages. */
    MONITOR_MEMORY_MB = 512,
    MONITOR_THREADS = 256,
    PATIENCE_FACTOR_MAX = 10,
    EXPLANATION_MS = 1000,
};

uint32_t vm_patience_ms(const struct backend_box *box)
{
    uint32_t factor = MIN(howmany(1000, box->spec.cpu_millis), PATIENCE_FACTOR_MAX);
    return factor * (uint32_t)config_ms(box->backend->config, "vm.boot_timeout");
}

int vm_attach(struct backend_box *box, struct guest_state *ret_state, struct dsec_error *err)
{
    int fd = -1;
    if (!vm_describe(box).has_init)
        return 0;
    if (packet_connect(box->folder_fd, MACHINE_INIT_SOCKET, SOCK_STREAM, &fd, err) < 0)
        return dsec_wrap(err, "reach the guest");
    return guest_attach(box->link, fd, vm_patience_ms(box), ret_state, err);
}

int vm_wake(struct backend_box *box, struct guest_state *ret_state, struct dsec_error *err)
{
    return box->backend->monitor->proceed(box->folder_fd, err) ?: vm_attach(box, ret_state, err);
}

int vm_freeze(struct backend_box *box, bool frozen, struct dsec_error *err)
{
    const struct monitor_ops *monitor = box->backend->monitor;
    if (!vm_describe(box).has_init)
        return (frozen ? monitor->stop : monitor->proceed)(box->folder_fd, err);
    if (guest_freeze(box->link, frozen, vm_patience_ms(box), err) == 0)
        return 0;
    /* On a disk the agent is the guest's root, and a refusal is as much its doing as silence. */
    if (box->spec.disk.is_present && err->code == DSEC_PLATFORM)
        err->code = DSEC_TIMEOUT;
    return dsec_error_code(err);
}

/* Starting */

static int open_folder(struct backend_box *box, struct dsec_error *err)
{
    if (box->folder_fd < 0)
        box->folder_fd = open(box->folder, O_PATH | O_CLOEXEC);
    return box->folder_fd < 0 ? dsec_fail(err, DSEC_OS, errno, "open %s", box->folder) : 0;
}

static int make_surroundings(struct backend_box *box, struct dsec_error *err)
{
    struct backend_spec limits = box->spec;
    limits.memory_mb = vm_describe(box).memory_mb + MONITOR_MEMORY_MB;
    limits.pids = MONITOR_THREADS;
    return cgroup_make(&box->cgroup, limits.best_effort, err) ?: cgroup_limit(&box->cgroup, &limits, err) ?: tap_create(box->folder, err);
}

static bool has_layer(const struct backend_spec *spec, const char *path)
{
    for (size_t i = 0; i < spec->layer_count; i++)
        if (text_equal(spec->layers[i], path))
            return true;
    return false;
}

/* It becomes the machine that its parent was. Its own spec has those layers, and more. */
static int start_as_fork(struct backend_box *box, struct dsec_error *err)
{
    if (backend_check_id(box->spec.parent_id, err) < 0 ||
        backend_check_id(box->spec.snapshot, err) < 0)
        return dsec_error_code(err);
    SCOPED_MEMORY char *path = text_format("%s/%s/" VM_SNAPSHOTS "/%s", box->backend->boxes_folder,
                                           box->spec.parent_id, box->spec.snapshot);
    SCOPED_FD snapshot_fd = open(path, O_PATH | O_CLOEXEC);
    if (snapshot_fd < 0)
        return dsec_fail(err, DSEC_PLATFORM, 0,
                         "its parent's memory is gone: the parent has ended, or has been forked "
                         "too often since");
    __attribute__((cleanup(backend_spec_clear))) struct backend_spec own =
        backend_spec_copy(&box->spec);
    if (vm_record_read(box, snapshot_fd, err) < 0)
        return dsec_error_code(err);
    (void)json_array_clear(box->inherited);
    for (size_t i = 0; i < own.layer_count; i++)
        if (!has_layer(&box->spec, own.layers[i]))
            (void)json_array_append_new(box->inherited, json_string(own.layers[i]));
    return make_surroundings(box, err) ?: snapshot_clone(box, snapshot_fd, err);
}

static int start_anew(struct backend_box *box, struct dsec_error *err)
{
    box->dax = config_flag(box->backend->config, "vm.dax");
    if (make_surroundings(box, err) < 0 || trial_choose_accelerator(box, err) < 0)
        return dsec_error_code(err);
    return box->backend->kind->start(box, err);
}

int life_start(struct backend_box *box, struct dsec_error *err)
{
    if (mkdir(box->folder, 0700) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make %s", box->folder);
    if (open_folder(box, err) == 0 &&
        (*box->spec.snapshot ? start_as_fork : start_anew)(box, err) == 0 &&
        vm_record_write(box, box->folder_fd, err) == 0)
        return 0;
    if (err->code != DSEC_INVALID && box->pid_fd >= 0 && !vm_is_alive(box, EXPLANATION_MS)) {
        (void)vm_explain_end(box, err);
        dsec_error_prefix(err, "it did not boot");
    } else {
        vm_quote_console(box, err);
    }
    struct dsec_error later;
    if (life_destroy(box, &(struct backend_usage){0}, &later) < 0)
        log_warning("clean up after a failed start: %s", later.text);
    return dsec_error_code(err);
}

int life_adopt(struct backend_box *box, bool *ret_paused, struct dsec_error *err)
{
    if (open_folder(box, err) < 0 || vm_record_read(box, box->folder_fd, err) < 0)
        return dsec_error_code(err);
    vm_find_process(box);
    *ret_paused = faccessat(box->folder_fd, VM_STATE, F_OK, 0) == 0;
    if (*ret_paused)
        return vm_end_process(box, err);
    if (box->pid_fd < 0) {
        (void)vm_explain_end(box, err);
        return dsec_error_code(err);
    }
    struct guest_state state = {0};
    int status = vm_wake(box, &state, err);
    *ret_paused = state.frozen;
    return status;
}

/* Pausing */

static void drop_cached_pages(const struct backend_box *box, const char *name)
{
    SCOPED_FD fd = openat(box->folder_fd, name, O_RDONLY | O_CLOEXEC);
    (void)sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
}

static int save(struct backend_box *box, struct dsec_error *err)
{
    if (snapshot_save_state(box, box->folder_fd, err) < 0 || vm_end_process(box, err) < 0)
        return dsec_error_code(err);
    drop_cached_pages(box, VM_STATE);
    drop_cached_pages(box, VM_DISK);
    return 0;
}

/* The state goes before the guest runs, since that changes the disk. */
static int restore(struct backend_box *box, struct dsec_error *err)
{
    SCOPED_FD state_fd = openat(box->folder_fd, VM_STATE, O_RDONLY | O_CLOEXEC);
    if (state_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "open its saved state");
    if (vm_launch(box, state_fd, err) < 0)
        return dsec_error_code(err);
    if (unlinkat(box->folder_fd, VM_STATE, 0) < 0)
        return dsec_fail(err, DSEC_OS, errno, "remove its saved state");
    return vm_wake(box, &(struct guest_state){0}, err);
}

int life_audit(struct backend_box *box, struct buffer *findings, struct dsec_error *err)
{
    /* One that is saved was audited just before, and a disk has no layers to compare with. */
    if (!vm_is_alive(box, 0) || box->spec.disk.is_present || box->was_silent)
        return 0;
    int status = guest_audit(box->link, vm_patience_ms(box), findings, err);
    box->was_silent = status == DSEC_TIMEOUT;
    return status;
}

int life_pause(struct backend_box *box, bool saves, struct buffer *findings, struct dsec_error *err)
{
    if (box->pid_fd < 0)
        return 0;
    if (vm_freeze(box, true, err) < 0)
        return dsec_error_code(err);
    if (!saves)
        return 0;
    (void)life_audit(box, findings, err);
    return save(box, err);
}

int life_resume(struct backend_box *box, struct dsec_error *err)
{
    box->has_exported = false;
    if (file_remove_tree(AT_FDCWD, box->changes, err) < 0 ||
        (box->pid_fd < 0 && restore(box, err) < 0))
        return dsec_error_code(err);
    return vm_freeze(box, false, err);
}

/* Only the guest reads its disk, so one that is saved runs meanwhile, with its workload frozen. */
int life_export_paths(struct backend_box *box, const Dsec__V1__GuestPaths *paths,
                      const char *folder, struct dsec_error *err)
{
    bool was_saved = box->pid_fd < 0;
    if (was_saved && restore(box, err) < 0)
        return dsec_error_code(err);
    int status = paths ? guest_select(box->link, paths, vm_patience_ms(box), err) : 0;
    status = status ?: guest_export(box->link, folder, box->spec.disk_mb, vm_patience_ms(box), err);
    struct dsec_error later;
    if (was_saved && save(box, &later) < 0) {
        *err = later;
        return dsec_error_code(err);
    }
    return status;
}

int life_export(struct backend_box *box, struct dsec_error *err)
{
    if (box->has_exported)
        return 0;
    if (life_export_paths(box, NULL, box->changes, err) < 0)
        return dsec_error_code(err);
    for (size_t i = 0; i < json_array_size(box->inherited); i++)
        if (inherited_mark_deletions(json_string_value(json_array_get(box->inherited, i)),
                                     box->changes, err) < 0)
            return dsec_error_code(err);
    box->has_exported = true;
    return 0;
}

/* Ending */

void life_measure(const struct backend_box *box, struct backend_usage *ret_usage)
{
    struct stat disk = {0};
    (void)fstatat(box->folder_fd, VM_DISK, &disk, 0);
    cgroup_usage(&box->cgroup, ret_usage);
    ret_usage->disk_bytes = (uint64_t)disk.st_blocks * S_BLKSIZE;
}

int life_destroy(struct backend_box *box, struct backend_usage *ret_usage, struct dsec_error *err)
{
    if (open_folder(box, err) == 0)
        vm_find_process(box);
    if (vm_end_process(box, err) < 0)
        return dsec_error_code(err);
    life_measure(box, ret_usage);
    tap_remove(box->folder);
    return cgroup_remove(&box->cgroup, err) ?: file_remove_tree(AT_FDCWD, box->folder, err);
}
