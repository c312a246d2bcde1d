/* What the backends that run virtual machines share: the table's operations, a box's process, and
 * its saved state. A backend adds a `struct vm_kind`.
 *
 * A box's folder holds all of it: record, disk, sockets, console, network namespace, saved state.
 */
#pragma once

#include <event2/event.h>
#include <pthread.h>

#include "common/base/buffer.h"
#include "common/service/workers.h"
#include "services/lifecycle/container/cgroup.h"
#include "services/lifecycle/container/syscalls.h"
#include "services/lifecycle/vm/guest/guest.h"
#include "services/lifecycle/vm/monitor.h"

#define VM_DISK "disk"
#define VM_STATE                                                                                   \
    "state" /* While it exists, the machine is saved, whatever process there may be.               \
             */
#define VM_SNAPSHOTS "snapshots"
/* All that the guest's serial port and the monitor have said. Offsets are stable, and all but the
 * last WARDEN_CONSOLE_KEPT_BYTES may have become a hole. */
#define VM_CONSOLE "console"
#define VM_STATUS "status" /* See warden.h. */

/* These run on a worker, and may block. */
struct vm_kind {
    const char *name;
    /* Fails, with the cause, if this node cannot run it. Cheap. The monitor is looked for anyway.
     */
    int (*offer)(const struct config *config, struct dsec_error *err);
    /* From box->spec, for every launch. `kvm`, `cpus` and `memory_mb` are filled in already.
     * It allocates nothing. */
    void (*describe)(const struct backend_box *box, struct machine *machine);
    /* Folder, cgroup and network namespace exist. Refuses what it cannot do with DSEC_INVALID,
     * makes the disk, calls vm_launch and vm_attach, and returns once `connect` would work. The
     * caller cleans up after a failure, and adds the end of the console to it. */
    int (*start)(struct backend_box *box, struct dsec_error *err);
};

/* Workers only read this, but for `hierarchies`. */
struct backend {
    struct event_base *loop;
    const struct config *config;
    const struct vm_kind *kind;
    const struct monitor_ops *monitor;
    char *kernel; /* Of direct boots. */
    char *folder;
    char *boxes_folder; /* It has a folder for each sandbox, made first and removed last. */
    pthread_mutex_t lock;
    struct hierarchies *hierarchies;    /* Opened at first use, under `lock`. */
    struct workers *starters, *workers; /* Boots cannot use up the threads that others need. */
    struct backend_box *boxes;
    atomic_bool closing;
};

struct backend_box {
    struct backend *backend;
    struct cgroup cgroup; /* Has its id. */
    char *folder;
    char *changes; /* The folder that export_changes fills. */
    struct guest_link *link;
    atomic_bool is_doomed; /* `destroy` waits, so long work should give up. */

    /* The loop's. */
    struct backend_observer observer;
    struct vm_task *tasks;
    struct event *death;
    bool is_up;              /* It was started or adopted, and its owner has heard of no end. */
    struct dsec_error fault; /* If its end was the host's doing. */
    struct backend_box *prev, *next;

    /* While one of its tasks runs, the worker's. The record keeps the first four. */
    struct backend_spec spec;
    bool kvm, dax;
    json_t *inherited; /* Paths of layers that it does not have, since its disk holds the same. */
    int folder_fd;
    pid_t warden; /* Of the last launch. */
    int pid_fd;   /* -1 while it has no process: before its start, and while it is saved. */
    bool has_exported;
    bool was_silent; /* In an audit. Further ones would only hold up its end. */
};

/* backend.c. A backend's table is `{.name = ..., .open = ..., .teardown = ..., VM_OPERATIONS}`. */
int vm_open(const struct vm_kind *kind, struct event_base *loop, const struct config *config,
            struct backend **ret, struct dsec_error *err);
int vm_teardown(const struct vm_kind *kind, const struct config *config, struct dsec_error *err);
void vm_close(struct backend *backend);
int vm_list(struct backend *backend, void (*visit)(void *context, const char *id), void *context,
            struct dsec_error *err);
int vm_offer(const struct backend *backend, struct dsec_error *err);
int vm_connect(struct backend_box *box, int *ret_fd, struct dsec_error *err);
int vm_open_network(struct backend_box *box, int *ret_fd, struct dsec_error *err);
int vm_host_fault(struct backend_box *box, uint64_t window_ms, struct dsec_error *err);
/* Blocks. Sets the box's `cgroup.hierarchies`. */
int vm_find_cgroups(struct backend_box *box, struct dsec_error *err);

/* box.c */
int vm_box_new(struct backend *backend, const char *id, const struct backend_observer *observer,
               struct backend_box **ret, struct dsec_error *err);
void vm_release(struct backend_box *box);
void vm_start(struct backend_box *box, const struct backend_spec *spec, backend_done done,
              void *context);
void vm_adopt(struct backend_box *box, bool *ret_paused, backend_done done, void *context);
void vm_destroy(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
                void *context);
void vm_pause(struct backend_box *box, bool reclaim, backend_done done, void *context);
void vm_resume(struct backend_box *box, backend_done done, void *context);
void vm_usage(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
              void *context);
void vm_export(struct backend_box *box, const char **ret_folder, backend_done done, void *context);
void vm_snapshot(struct backend_box *box, const char *name, backend_done done, void *context);
void vm_audit(struct backend_box *box, backend_done done, void *context);

#define VM_OPERATIONS                                                                              \
    .has_own_kernel = true, .close = vm_close, .list = vm_list, .offer = vm_offer,                 \
    .syscall_name = syscalls_name, .box_new = vm_box_new, .release = vm_release,                   \
    .start = vm_start, .adopt = vm_adopt, .destroy = vm_destroy, .pause = vm_pause,                \
    .resume = vm_resume, .usage = vm_usage, .export_changes = vm_export, .snapshot = vm_snapshot,  \
    .audit = vm_audit, .connect = vm_connect, .open_network = vm_open_network,                     \
    .host_fault = vm_host_fault

/* Queues work behind the box's other operations. `work` runs on a worker, and then `done` on the
 * loop, both with `context`. `dispose` comes last, even if closing has dropped the others. */
typedef int vm_work(struct backend_box *box, void *context, struct dsec_error *err);
void vm_submit(struct backend_box *box, const char *verb, vm_work *work, backend_done done,
               void (*dispose)(void *context), void *context);

/* All that follows blocks, and is for a box's worker. */

/* process.c */

struct machine vm_describe(const struct backend_box *box);
/* Starts the monitor: for a boot, or with `state_fd` not -1 for a restore, after which the guest is
 * stopped. */
int vm_launch(struct backend_box *box, int state_fd, struct dsec_error *err);
/* Only starts the process, for any machine. */
int vm_spawn(struct backend_box *box, const struct machine *machine, bool restoring,
             struct dsec_error *err);
/* Sets `pid_fd`, if a process that an earlier lifecycle started still lives. */
void vm_find_process(struct backend_box *box);
/* Whether it has a process that has not ended, after waiting up to `wait_ms` for that. */
bool vm_is_alive(const struct backend_box *box, int wait_ms);
/* Ends the process, if there is one, and waits for that. */
int vm_end_process(struct backend_box *box, struct dsec_error *err);

/* console.c. Any thread may call these. */

/* Appends up to `max_bytes` of the console's end. */
void vm_console_tail(const struct backend_box *box, size_t max_bytes, struct buffer *into);
/* Adds the console's last words to the error. */
void vm_quote_console(const struct backend_box *box, struct dsec_error *err);
/* Says how the process ended. Returns whether that was the guest's own doing. */
bool vm_explain_end(const struct backend_box *box, struct dsec_error *ret_why);

/* life.c: the work of the table's operations. Those that audit append to `findings`. */

/* How long its guest may take to boot, or to answer. */
uint32_t vm_patience_ms(const struct backend_box *box);
/* Links up with the guest, which must run. Does nothing for one without init. */
int vm_attach(struct backend_box *box, struct guest_state *ret_state, struct dsec_error *err);
/* Lets a stopped guest run, and links up with it. */
int vm_wake(struct backend_box *box, struct guest_state *ret_state, struct dsec_error *err);
/* Freezes or thaws the workload; without init, the whole guest. */
int vm_freeze(struct backend_box *box, bool frozen, struct dsec_error *err);
int life_start(struct backend_box *box, struct dsec_error *err);
int life_adopt(struct backend_box *box, bool *ret_paused, struct dsec_error *err);
int life_pause(struct backend_box *box, bool saves, struct buffer *findings,
               struct dsec_error *err);
int life_resume(struct backend_box *box, struct dsec_error *err);
int life_audit(struct backend_box *box, struct buffer *findings, struct dsec_error *err);
int life_export(struct backend_box *box, struct dsec_error *err);
/* Without `paths`, the guest's changes. */
int life_export_paths(struct backend_box *box, const Dsec__V1__GuestPaths *paths,
                      const char *folder, struct dsec_error *err);
void life_measure(const struct backend_box *box, struct backend_usage *ret_usage);
int life_destroy(struct backend_box *box, struct backend_usage *ret_usage, struct dsec_error *err);

/* snapshot.c. A snapshot is a folder with a frozen machine's record, state and disk. */

/* Writes the state of a frozen guest to VM_STATE in the folder. Leaves it stopped and detached. */
int snapshot_save_state(struct backend_box *box, int folder_fd, struct dsec_error *err);
/* Makes `folder`/`name` at once, and removes the least recently used beyond `count_max`. */
int snapshot_take(struct backend_box *box, const char *folder, const char *name, size_t count_max,
                  struct dsec_error *err);
/* Gives the box a copy of the disk and a process that goes on from there, thawed. */
int snapshot_clone(struct backend_box *box, int snapshot_fd, struct dsec_error *err);

/* record.c. A box's own exists once its start has succeeded. */
json_t *vm_record_of(const struct backend_box *box);
int vm_record_write(const struct backend_box *box, int folder_fd, struct dsec_error *err);
int vm_record_read(struct backend_box *box, int folder_fd, struct dsec_error *err);

/* inherited.c. Adds a whiteout to `changes` for all that the layer has and that is gone since. */
int inherited_mark_deletions(const char *layer, const char *changes, struct dsec_error *err);

/* trial.c. Sets `kvm`, by a trial in the box's cgroup unless the answer is known. */
int trial_choose_accelerator(struct backend_box *box, struct dsec_error *err);

/* microvm.c: a direct boot on layers, for any kind. Templates are kept by kind. */
int microvm_offer(const struct config *config, struct dsec_error *err);
void microvm_describe(const struct backend_box *box, struct machine *machine);
int microvm_start(struct backend_box *box, struct dsec_error *err);
