/* What the files of the container backend share. */
#pragma once

#include <jansson.h>
#include <sched.h>

#include "common/base/buffer.h"
#include "services/lifecycle/container/launcher.h"
#include "services/lifecycle/container/pool.h"
#include "services/lifecycle/container/reclaim.h"

/* In a sandbox's folder. */
#define BOX_SOCKET "init.socket"
#define BOX_LOG "log"
#define BOX_BIRTH_ID "birth-id" /* A symbolic link, if it was a spare. */
/* In the pool: the platform's layer, on top of every image. No id has a dot. */
#define PLATFORM_LAYER "platform.layer"

#define RUNTIME_DIRECT "direct"
#define SPARE_PREFIX "spare-"

/* Work of one kind cannot use up the threads of another. */
enum lane { LANE_START, LANE_CONTROL, LANE_DESTROY, LANE_RECLAIM, LANE_POOL, LANE_COUNT };

/* Workers only read this, but for `started`. */
struct backend {
    struct event_base *loop;
    const struct config *config;
    char *state;
    char *boxes_folder; /* It has a folder for each sandbox, made first and removed last. */
    struct hierarchies *hierarchies;
    struct pool *pool;
    struct launcher *launcher;
    struct spares *spares;
    int home_fd;            /* The node's mount namespace. */
    int init_fd, filter_fd; /* Sealed files that all sandboxes share. */
    cpu_set_t cpus;
    atomic_uint started, next_cpu;
    struct workers *lanes[LANE_COUNT];
    struct event *tend_timer;
    uint64_t oom_kills; /* Of inits in the node's memory cgroup. */
    int64_t oom_seen_at_ms;
    struct backend_box *boxes;
    bool closing;
};

/* While one of its tasks runs, the worker owns `cgroup`, all from `birth_id` to `pid_fd`, `reclaim`
 * and `audited`. */
struct backend_box {
    struct backend *backend;
    char id[BACKEND_MAX_ID_LENGTH + 1];
    struct cgroup cgroup;
    struct backend_observer observer;
    char *folder;
    /* Its id, or that of the spare that it was. The volume keeps this name, as do v2's cgroups. */
    char birth_id[BACKEND_MAX_ID_LENGTH + 1];
    char *upper;
    uint32_t first_id; /* The host's id for its root. Known while it starts. */
    pid_t pid;
    int pid_fd;
    struct event *death;
    struct reclaim *reclaim;
    json_t *audited; /* The paths that were reported, as keys. */
    bool silent;     /* It is being destroyed. */
    struct task *tasks;
    struct backend_box *prev, *next;
};

/* backend.c. Blocks. A sealed copy of a program that lies beside ours. */
int backend_load_program(const char *name, int *ret_fd, struct dsec_error *err);

/* box.c: the operations of struct backend_ops on one box. */
int box_new(struct backend *backend, const char *id, const struct backend_observer *observer,
            struct backend_box **ret, struct dsec_error *err);
void box_release(struct backend_box *box);
void box_start(struct backend_box *box, const struct backend_spec *spec, backend_done done,
               void *context);
void box_adopt(struct backend_box *box, bool *ret_paused, backend_done done, void *context);
void box_destroy(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
                 void *context);
void box_pause(struct backend_box *box, bool reclaim, backend_done done, void *context);
void box_resume(struct backend_box *box, backend_done done, void *context);
void box_usage(struct backend_box *box, struct backend_usage *ret_usage, backend_done done,
               void *context);
void box_export(struct backend_box *box, const char **ret_folder, backend_done done, void *context);
void box_audit(struct backend_box *box, backend_done done, void *context);
void box_make_spare(struct backend_box *box, backend_done done, void *context);

/* parts.c: what a box has on the host. */
void box_set_birth_id(struct backend_box *box, const char *id);
/* These block. The first is for a box that an earlier lifecycle may have made. */
void box_locate(struct backend_box *box);
void box_measure(const struct backend_box *box, struct backend_usage *ret_usage);
/* Kills and removes all. `ret_usage` may be NULL. */
int box_remove(struct backend_box *box, struct backend_usage *ret_usage, struct dsec_error *err);

/* start.c. The program of an OCI runtime, RUNTIME_DIRECT, or NULL if the table lacks the name. */
const char *start_find_runtime(const struct config *config, const char *name);
/* Blocks. Sets `pid`, and `pid_fd` if it is direct. `spare` may be NULL. After a failure the caller
 * removes what was made. */
int start_sandbox(struct backend_box *box, const struct backend_spec *spec,
                  struct backend_box *spare, struct dsec_error *err);

/* blank.c. Both block. */
int blank_make(struct backend_box *box, const struct backend_spec *spec, struct dsec_error *err);
int blank_fill(struct backend_box *box, const struct backend_spec *spec, struct dsec_error *err);

/* spares.c, on the loop. */
struct spares *spares_new(struct backend *backend);
/* Blocks. Destroys them, once no worker is left. Accepts NULL. */
void spares_free(struct spares *spares);
/* These enclose every start. The first lends a spare, if one is ready and fits. */
struct backend_box *spares_begin_start(struct spares *spares, const struct backend_spec *spec);
void spares_end_start(struct spares *spares, struct backend_box *spare);
/* On a worker. */
int spare_make(struct backend_box *spare, struct dsec_error *err);
int spare_hand_over(struct backend_box *spare, struct backend_box *box, struct dsec_error *err);

/* record.c: what a later lifecycle needs to know. It exists once the start has succeeded. */
int record_write(const struct backend_box *box, const struct backend_spec *spec,
                 struct dsec_error *err);
/* `ret_layers` is an array of paths. */
int record_read(const struct backend_box *box, pid_t *ret_pid, json_t **ret_layers,
                struct dsec_error *err);

/* audit.c. Blocks. Appends each path that it has not found before, with its NUL. */
int audit_system_binaries(struct backend_box *box, struct buffer *into, struct dsec_error *err);
