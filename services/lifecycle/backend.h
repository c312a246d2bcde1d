/* What lifecycle asks of a way to run sandboxes. A new backend is one folder and one table.
 *
 * Everything here is called on the loop thread, and every callback runs there. A call that takes
 * `done` never blocks and calls it exactly once, never before the call has returned. Such calls
 * on one box run one after the other, in the order in which they were made. Arguments are copied,
 * except `ret_` pointers, which must stay valid until `done`.
 *
 * DSEC_INVALID means that the spec is at fault, and no other node would do better. Any other
 * failure is the platform's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"

struct config;
struct event_base;
struct machine_ops;
struct packet_fds;

enum {
    BACKEND_MAX_ID_LENGTH = 64, /* Of letters, digits, '-' and '_'. */
    BACKEND_MAX_LAYERS = 200,
    BACKEND_MAX_PROTECTED_PATHS = 64,
    BACKEND_MAX_BINDS = 200,
};

struct backend;     /* One per node and table. */
struct backend_box; /* One sandbox. */

/* For an image that is a bootable disk, as model.proto's Disk. The lowest layer holds it, and the
 * others are copied onto it. */
struct backend_disk {
    bool is_present, has_init, uefi, generic_hardware;
    /* A grader's: the paths that the layer with this number replaces, less these patterns. */
    size_t kept_layer;
    const char *const *keep, *const *exclude;
    size_t keep_count, exclude_count;
};

struct backend_spec {
    const char *runtime;       /* An entry of the operator's table; NULL or "" for the default. */
    const char *const *layers; /* Mounted folders, lowest first. Keep them mounted until destroy. */
    const char *const *layer_files; /* The EROFS file behind each. Containers need none. */
    size_t layer_count;
    uint32_t cpu_millis; /* 1000 is one CPU. No limit may be zero: the caller applies defaults. */
    uint64_t memory_mb;
    uint64_t disk_mb;
    uint32_t pids;
    bool has_network;           /* It gets an interface at its start. Any may get one later. */
    bool best_effort;           /* Runs only on CPU time that others leave. */
    bool latency;               /* Shares no core with others, where the kernel can see to that. */
    const char *const *protect; /* Absolute paths in the image that nobody inside can change. */
    size_t protect_count;
    /* Pairs of absolute paths: a device or file of the host, and where it appears, read-only. */
    const char *const *binds;
    size_t bind_count;
    /* A literal: the program beside ours that is PID 1 instead of init. NULL for init. Such a box
     * starts the fastest way, whatever `runtime` is, and may use any of the node's CPUs. */
    const char *program;
    /* If `snapshot` is set, the box goes on from that snapshot of this parent, on the same node. */
    const char *parent_id, *snapshot;
    bool is_unique; /* No other box will have these layers, so nothing is worth keeping for one. */
    struct backend_disk disk;
};

struct backend_usage {
    uint64_t cpu_us;
    uint64_t memory_bytes; /* Resident now, page cache included. */
    uint64_t memory_peak_bytes;
    uint64_t disk_bytes; /* May lag by the file system's commit interval. */
    uint32_t processes;
};

enum backend_evidence {
    BACKEND_EVIDENCE_SYSTEM_BINARY, /* The detail is the path, once for each. Any bytes but NUL. */
};

/* `failure` is NULL on success, and is valid only during the call. */
typedef void (*backend_done)(void *context, const struct dsec_error *failure);

/* What a box tells its owner unasked. Never called once `destroy` or `release` was called. */
struct backend_observer {
    /* Init is gone, and with it every process. Called at most once, after a start or adopt that
     * succeeded. The box still needs `destroy`. */
    void (*died)(void *context, const char *why);
    void (*evidence)(void *context, enum backend_evidence kind, const char *detail);
    void *context;
};

struct backend_ops {
    const char *name;
    const struct machine_ops *machine; /* NULL if its boxes have no screen, keys or console. */
    /* Its sandboxes share no kernel with the host, so what fails init there is the agent's doing.
     */
    bool has_own_kernel;

    /* These block, and are for start-up and shut-down. The process must have joined the keeper's
     * namespace, and `config` must outlive the backend. `close` waits for work in flight, drops its
     * callbacks, frees every box, and leaves the sandboxes running. */
    int (*open)(struct event_base *loop, const struct config *config, struct backend **ret,
                struct dsec_error *err);
    void (*close)(struct backend *backend);
    /* Names each sandbox of which anything is left, dead or half started ones too. The caller
     * adopts or destroys each; `visit` may do so. */
    int (*list)(struct backend *backend, void (*visit)(void *context, const char *id),
                void *context, struct dsec_error *err);
    /* Without `open`: removes every sandbox, cgroup, mount and loop device of the node. */
    int (*teardown)(const struct config *config, struct dsec_error *err);

    /* Whether the node has what the backend needs. Cheap. NULL: always. */
    int (*offer)(const struct backend *backend, struct dsec_error *err);
    /* Whether `start` knows this runtime. NULL: it knows none. */
    bool (*has_runtime)(const struct backend *backend, const char *runtime);
    /* Fails, with the cause, while the node should take no new sandbox (its disk is nearly full).
     * NULL: never. */
    int (*admit)(struct backend *backend, struct dsec_error *err);
    /* Names a refused system call that init reported by number. */
    void (*syscall_name)(uint32_t architecture, uint32_t number, char *ret_name, size_t size);

    /* A handle, with nothing behind it yet: follow with `start`, `adopt` or `destroy`. At most one
     * handle for an id. Fails only for a malformed id. */
    int (*box_new)(struct backend *backend, const char *id, const struct backend_observer *observer,
                   struct backend_box **ret, struct dsec_error *err);
    /* Frees the handle and leaves the sandbox as it is. No `done` may be outstanding, but the last
     * one may call this. Accepts NULL. */
    void (*release)(struct backend_box *box);

    /* After success, `connect` works. After a failure nothing is left, and `destroy` is harmless.
     */
    void (*start)(struct backend_box *box, const struct backend_spec *spec, backend_done done,
                  void *context);
    /* Takes over what an earlier lifecycle started. Fails if it is dead or was half started. */
    void (*adopt)(struct backend_box *box, bool *ret_paused, backend_done done, void *context);
    /* Done when every process is dead and all is removed, from any state; succeeds if it is gone
     * already. May be repeated after a failure. `ret_usage` (or NULL) gets the final figures. */
    void (*destroy)(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
                    void *context);
    /* Done when all processes, init too, are frozen. With `reclaim`, memory is then given back in
     * the background, until the next resume. Both may be repeated. */
    void (*pause)(struct backend_box *box, bool reclaim, backend_done done, void *context);
    void (*resume)(struct backend_box *box, backend_done done, void *context);
    void (*usage)(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
                  void *context);
    /* Yields a folder with the sandbox's changes as an overlay layer: owners as seen inside,
     * whiteouts as 0:0 devices, and trusted.overlay.opaque (drop other trusted.overlay.* names).
     * Pause first. The path lives as long as the handle, and the contents hold still until the next
     * resume. Only read it, and follow no link in it: the agent made them. */
    void (*export_changes)(struct backend_box *box, const char **ret_folder, backend_done done,
                           void *context);
    /* Keeps its memory, processes and disk under a name that is like an id, for
     * backend_spec.snapshot. Pause first. It lasts until `destroy`, or until newer ones push it
     * out. NULL if unsupported. */
    void (*snapshot)(struct backend_box *box, const char *name, backend_done done, void *context);
    /* Looks for changed system binaries and reports new ones as evidence before `done`. Cheap: call
     * it before grading, before destroy, and now and then. After `adopt` it reports old ones again.
     */
    void (*audit)(struct backend_box *box, backend_done done, void *context);

    /* The rest return at once, and need a box that was started or adopted. */

    /* A new non-blocking byte stream to init, which the caller closes. */
    int (*connect)(struct backend_box *box, int *ret_fd, struct dsec_error *err);
    /* The sandbox's network namespace, with only loopback up; the caller closes it. Inside,
     * /etc/resolv.conf names 127.0.0.11, where nothing listens unless the caller does. A
     * machine's has a tap too: see network/filter.h. */
    int (*open_network)(struct backend_box *box, int *ret_fd, struct dsec_error *err);
    /* Adds the files of the box's CPU time (to read), and of its workload's memory limit and, where
     * there is one, joint limit with swap (to write). Only containers have this. */
    int (*open_controls)(struct backend_box *box, struct packet_fds *into, struct dsec_error *err);
    /* Fails, with the cause, if the host let this sandbox down in the last `window_ms`: the node's
     * disk ran out or broke, or the host's lack of memory killed init or a helper of init.
     * Ask after a command that failed (window: its duration) and in `died`. */
    int (*host_fault)(struct backend_box *box, uint64_t window_ms, struct dsec_error *err);
};

/* Link dsec_container. */
extern const struct backend_ops container_backend;
/* Link dsec_vm. */
extern const struct backend_ops microvm_backend, full_vm_backend;

/* For backends. Link dsec_backend. */

struct backend_spec backend_spec_copy(const struct backend_spec *spec);
/* Frees a copy. Accepts a zeroed one. */
void backend_spec_clear(struct backend_spec *spec);
int backend_check_id(const char *id, struct dsec_error *err);
/* Visits the folders in a folder, which need not exist. */
int backend_list_folders(const char *folder, void (*visit)(void *context, const char *id),
                         void *context, struct dsec_error *err);
