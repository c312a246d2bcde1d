#include "sdk/c/call.h"

#include <stdarg.h>
#include <string.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "sdk/c/client.h"
#include "sdk/c/queue.h"

struct kept {
    void *memory;
    struct kept *next;
};

struct errand {
    struct dsec_call *call;
    call_blocking *work;
    call_unblocked *done;
};

static const struct call_kind plain_kind = {0};
static const struct dsec_error no_error = {.code = DSEC_OK};

static struct dsec_call *allocate(const struct call_kind *kind)
{
    struct dsec_call *call = memory_new(1, sizeof *call + kind->state_size);
    atomic_init(&call->references, 1);
    call->pid = getpid();
    call->kind = kind;
    call->state = call + 1;
    call->error = &no_error;
    const struct dsec_bytes empty = {"", 0};
    call->result = (struct dsec_result){
        .outcome = "", .out = empty, .err = empty, .data = empty, .json = empty, .reason = ""};
    pthread_mutex_init(&call->lock, NULL);
    pthread_cond_init(&call->changed, NULL);
    return call;
}

struct dsec_call *call_new(struct target *target, const struct call_kind *kind)
{
    struct dsec_call *call = allocate(kind ? kind : &plain_kind);
    if (!target)
        call_fail(call, DSEC_INVALID, "the handle is NULL");
    else if (target->client->pid != call->pid)
        call_fail(call, DSEC_INVALID, CLIENT_FORKED);
    else
        call->target = target_hold(target);
    return call;
}

struct dsec_call *call_refused(const struct dsec_error *err)
{
    struct dsec_call *call = allocate(&plain_kind);
    call_fail_with(call, err);
    return call;
}

struct dsec_call *call_invalid(const char *format, ...)
{
    struct dsec_error err = {.code = DSEC_INVALID};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(err.text, sizeof err.text, format, arguments);
    va_end(arguments);
    return call_refused(&err);
}

struct dsec_call *call_submit(struct dsec_call *call)
{
    if (!call->over && !client_admit(call->target->client, call))
        call_fail(call, DSEC_INVALID, "the client is closed");
    if (!call->target)
        dsec_call_free(pointer_move(&call->child));
    return call;
}

struct dsec_call *call_submit_for(struct dsec_call *call, const struct dsec_call *owner)
{
    return owner && !owner->started ? call : call_submit(call);
}

struct dsec_call *call_submit_then(struct dsec_call *call, struct dsec_call *child,
                                   call_continuation *then)
{
    call->child = child;
    call->then = then;
    return call_submit(call);
}

struct dsec_call *call_submit_try(struct dsec_call *call, struct dsec_call *child,
                                  call_continuation *then)
{
    call->catches = true;
    return call_submit_then(call, child, then);
}

struct dsec_call *call_hold(struct dsec_call *call)
{
    atomic_fetch_add(&call->references, 1);
    return call;
}

static void free_handle(enum handle_kind kind, void *handle)
{
    if (kind == HANDLE_PROCESS)
        dsec_process_free(handle);
    else if (kind == HANDLE_STREAM)
        dsec_stream_free(handle);
    else
        target_release(handle);
}

void call_release(struct dsec_call *call)
{
    if (atomic_fetch_sub(&call->references, 1) > 1)
        return;
    if (call->kind->destroy)
        call->kind->destroy(call);
    for (size_t i = call->handles_taken; i < call->handle_count; i++)
        free_handle(call->handle_kind, call->handles[i]);
    while (call->kept) {
        SCOPED_MEMORY struct kept *kept = call->kept;
        call->kept = kept->next;
        free(kept->memory);
    }
    if (call->error != &no_error)
        free((void *)call->error);
    free((void *)call->handles);
    protobuf_free(call->message);
    target_release(call->target);
    pthread_cond_destroy(&call->changed);
    pthread_mutex_destroy(&call->lock);
    free(call);
}

static void resume(struct dsec_call *call)
{
    struct dsec_call *child = pointer_move(&call->child);
    child->parent = NULL;
    if (child->error->code != DSEC_OK && !call->catches)
        call_adopt(call, child);
    else
        call->then(call, child);
    call_release(child);
}

void call_advance(struct dsec_call *call)
{
    if (call->over)
        return;
    if (call->cancel_wanted) {
        call_fail(call, DSEC_CANCELLED, "the call was cancelled");
        return;
    }
    if (!call->started) {
        call->started = true;
        call_hold(call);
        DL_APPEND(call->target->client->running, call);
        if (!call->child) {
            call->kind->start(call);
            return;
        }
        call->child->parent = call;
        if (!call->child->started && !call->child->over) {
            call_advance(call->child);
            return;
        }
    }
    if (call->child && call->child->over)
        resume(call);
}

static void await(struct dsec_call *call, struct dsec_call *child, call_continuation *then,
                  bool catches)
{
    call->child = child;
    call->then = then;
    call->catches = catches;
    child->parent = call;
    if (child->over)
        client_post(call->target->client, call);
}

void call_then(struct dsec_call *call, struct dsec_call *child, call_continuation *then)
{
    await(call, child, then, false);
}

void call_try(struct dsec_call *call, struct dsec_call *child, call_continuation *then)
{
    await(call, child, then, true);
}

void call_adopt(struct dsec_call *call, struct dsec_call *child)
{
    call->result = child->result;
    LL_CONCAT(call->kept, child->kept);
    child->kept = NULL;
    protobuf_free(call->message);
    call->message = pointer_move(&child->message);
    while (child->handles_taken < child->handle_count)
        call_yield(call, child->handle_kind, child->handles[child->handles_taken++]);
    call_fail_with(call, child->error);
}

static int run_errand(void *context, struct dsec_error *err)
{
    const struct errand *errand = context;
    return errand->work(errand->call, err);
}

static void end_errand(void *context, const struct dsec_error *error)
{
    SCOPED_MEMORY struct errand *errand = context;
    if (!errand->call->over)
        errand->done(errand->call, error);
    call_release(errand->call);
}

void call_work_on(struct dsec_call *call, struct workers *workers, call_blocking *work,
                  call_unblocked *done)
{
    const struct errand errand = {call_hold(call), work, done};
    workers_run(workers, run_errand, end_errand, memory_copy(&errand, sizeof errand));
}

void call_work(struct dsec_call *call, call_blocking *work, call_unblocked *done)
{
    call_work_on(call, call->target->client->workers, work, done);
}

void call_drop(struct dsec_call *call)
{
    if (!call)
        return;
    call->parent = NULL;
    call_fail(call, DSEC_CANCELLED, "the call was cancelled");
    call_release(call);
}

void call_fail_with(struct dsec_call *call, const struct dsec_error *err)
{
    if (call->over)
        return;
    call->over = true;
    if (err->code != DSEC_OK)
        call->error = memory_copy(err, sizeof *err);
    if (call->started) {
        call_drop(pointer_move(&call->child));
        if (call->kind->stop)
            call->kind->stop(call);
        client_retire(call->target->client, call);
    } else {
        /* This may be the submitting thread, which must leave the child to the loop. */
        dsec_call_free(pointer_move(&call->child));
    }
    struct dsec_call *parent = call->parent;
    pthread_mutex_lock(&call->lock);
    call->finished = true;
    if (call->notice)
        notice_announce(call->notice);
    pthread_mutex_unlock(&call->lock);
    pthread_cond_broadcast(&call->changed);
    if (parent)
        resume(parent);
}

void call_succeed(struct dsec_call *call)
{
    call_fail_with(call, &no_error);
}

void call_fail(struct dsec_call *call, enum dsec_code code, const char *format, ...)
{
    struct dsec_error err = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(err.text, sizeof err.text, format, arguments);
    va_end(arguments);
    call_fail_with(call, &err);
}

void call_end_like(struct dsec_call *call, const struct dsec_call *other)
{
    call->result.reason = other->result.reason;
    call->result.agent_caused = other->result.agent_caused;
    call_fail_with(call, other->error);
}

bool call_set_json(struct dsec_call *call, const json_t *value)
{
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    if (text)
        call->result.json = (struct dsec_bytes){call_own(call, text), strlen(text)};
    return text != NULL;
}

void call_succeed_json(struct dsec_call *call, json_t *value)
{
    json_auto_t *owned = value;
    if (call_set_json(call, owned))
        call_succeed(call);
    else
        call_fail(call, DSEC_PLATFORM, "the answer cannot be written as JSON");
}

void *call_own(struct dsec_call *call, void *memory)
{
    struct kept *kept = memory_new(1, sizeof *kept);
    kept->memory = memory;
    LL_PREPEND(call->kept, kept);
    return memory;
}

struct dsec_bytes call_keep(struct dsec_call *call, const void *data, size_t size)
{
    return (struct dsec_bytes){size ? call_own(call, memory_copy(data, size)) : "", size};
}

void call_yield(struct dsec_call *call, enum handle_kind kind, void *handle)
{
    call->handle_kind = kind;
    call->handles = memory_resize((void *)call->handles, call->handle_count + 1, sizeof(void *));
    call->handles[call->handle_count++] = handle;
}
