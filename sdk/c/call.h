/* The life of a call, which is the library's one unit of work.
 *
 * Any thread makes a call, fills in its state and submits it. From then on only the client's loop
 * touches it, until it has finished. Most calls do nothing but wait for one child call after
 * another, and those children are often public operations. A call that finishes cancels its child,
 * and stays valid until the loop's present callback returns. */
#pragma once

#include <jansson.h>
#include <pthread.h>

#include "common/base/error.h"
#include "common/base/protobuf.h"
#include "sdk/c/target.h"

typedef void call_step(struct dsec_call *call);
/* `child` has finished, and is freed on return. */
typedef void call_continuation(struct dsec_call *call, struct dsec_call *child);

struct call_kind {
    size_t state_size;
    call_step *start;   /* On the loop. Not for a call that is submitted with a child. */
    call_step *stop;    /* On the loop, as a call that has started finishes. May be NULL. */
    call_step *destroy; /* On any thread: frees what the state holds. May be NULL. */
};

enum handle_kind { HANDLE_JOB = 1, HANDLE_EPISODE, HANDLE_SANDBOX, HANDLE_PROCESS, HANDLE_STREAM };

struct dsec_call {
    atomic_uint references;
    pid_t pid;
    const struct call_kind *kind;
    struct target *target; /* NULL if the call was refused at once. */
    void *state;

    /* What it yields. */
    const struct dsec_error *error; /* Never NULL. Apart, since its text would double a call. */
    struct dsec_result result;
    void *message; /* A protobuf message, for a parent to read. */
    struct kept *kept;
    enum handle_kind handle_kind;
    void **handles;
    size_t handle_count;
    atomic_size_t handles_taken;
    _Atomic uint64_t done_bytes, total_bytes;

    /* Under `lock`. */
    pthread_mutex_t lock;
    pthread_cond_t changed;
    bool finished;
    struct notice *notice;

    /* Under the client's lock. */
    bool posted;
    struct dsec_call *inbox_next;
    atomic_bool cancel_wanted;

    /* The loop's. */
    bool started, over, catches;
    struct dsec_call *parent, *child;
    call_continuation *then;
    struct dsec_call *prev, *next;
};

/* Any thread. A NULL target, or one from before a fork(), makes a call that has failed already; it
 * can be filled in and submitted all the same. A NULL kind has no state and no steps. */
struct dsec_call *call_new(struct target *target, const struct call_kind *kind);
struct dsec_call *call_submit(struct dsec_call *call);
/* For a call that will touch `owner`, which may be NULL. If that has not started, this must be the
 * child that it is submitted with, and starts only with it. */
struct dsec_call *call_submit_for(struct dsec_call *call, const struct dsec_call *owner);
/* Submits a call that begins by waiting for `child`, as call_then() and call_try() do. */
struct dsec_call *call_submit_then(struct dsec_call *call, struct dsec_call *child,
                                   call_continuation *then);
struct dsec_call *call_submit_try(struct dsec_call *call, struct dsec_call *child,
                                  call_continuation *then);
/* A call that has failed, for bad arguments. */
struct dsec_call *call_refused(const struct dsec_error *err);
__attribute__((format(printf, 1, 2))) struct dsec_call *call_invalid(const char *format, ...);
struct dsec_call *call_hold(struct dsec_call *call);
/* Lets go of a call without cancelling it. */
void call_release(struct dsec_call *call);

/* The rest belongs to the loop. */

/* Takes over `child`, and calls `then` when it has succeeded. Its failure becomes the call's. */
void call_then(struct dsec_call *call, struct dsec_call *child, call_continuation *then);
/* The same, but `then` gets a failure too. */
void call_try(struct dsec_call *call, struct dsec_call *child, call_continuation *then);
/* A continuation: finishes the call with all that the child yields, or with its failure. */
void call_adopt(struct dsec_call *call, struct dsec_call *child);
/* Runs `work`, which may block, on another thread; and then `done`, unless the call has finished
 * meanwhile. The call's state stays valid throughout. */
typedef int call_blocking(struct dsec_call *call, struct dsec_error *err);
typedef void call_unblocked(struct dsec_call *call, const struct dsec_error *error);
void call_work(struct dsec_call *call, call_blocking *work, call_unblocked *done);
/* The same on other threads than those for local files. */
struct workers;
void call_work_on(struct dsec_call *call, struct workers *workers, call_blocking *work,
                  call_unblocked *done);
/* Cancels a call at once and frees it. Accepts NULL. */
void call_drop(struct dsec_call *call);

/* Each finishes the call, unless it has finished. */
void call_succeed(struct dsec_call *call);
void call_fail_with(struct dsec_call *call, const struct dsec_error *err);
__attribute__((format(printf, 3, 4))) void call_fail(struct dsec_call *call, enum dsec_code code,
                                                     const char *format, ...);
/* With the failure that another call has, or else with success. */
void call_end_like(struct dsec_call *call, const struct dsec_call *other);
/* Takes over `value`, which becomes the result's `json`. */
void call_succeed_json(struct dsec_call *call, json_t *value);

/* Sets the result's `json`, and finishes nothing. False for NULL. */
bool call_set_json(struct dsec_call *call, const json_t *value);

/* Memory that lives as long as the call. The first takes over a block from malloc(). */
void *call_own(struct dsec_call *call, void *memory);
struct dsec_bytes call_keep(struct dsec_call *call, const void *data, size_t size);
/* Takes over a handle, for dsec_call_take_*(). All of a call's handles are of one kind. */
void call_yield(struct dsec_call *call, enum handle_kind kind, void *handle);

/* For the client: does whatever the call was posted for. */
void call_advance(struct dsec_call *call);
