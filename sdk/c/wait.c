/* A call as its owner sees it, from any thread. */
#include <time.h>

#include "common/base/clock.h"
#include "sdk/c/call.h"
#include "sdk/c/client.h"
#include "sdk/c/queue.h"

/* Longer waits than this have no limit, which keeps the arithmetic in range. */
static const int64_t WAIT_MS_MAX = INT64_C(1) << 40;

/* After a fork() the call's lock may be held by a thread that no longer exists. */
static bool is_usable(const struct dsec_call *call)
{
    return call && call->pid == getpid();
}

static bool wait_until_finished(struct dsec_call *call, int64_t timeout_ms)
{
    pthread_mutex_lock(&call->lock);
    if (!call->finished && timeout_ms > 0) {
        int64_t end_us =
            clock_now_us() + (timeout_ms < WAIT_MS_MAX ? timeout_ms : WAIT_MS_MAX) * 1000;
        const struct timespec end = {end_us / 1000000, end_us % 1000000 * 1000};
        int status = 0;
        while (!call->finished && status == 0)
            status = pthread_cond_clockwait(&call->changed, &call->lock, CLOCK_MONOTONIC, &end);
    }
    bool finished = call->finished;
    pthread_mutex_unlock(&call->lock);
    return finished;
}

int dsec_call_wait(struct dsec_call *call, int64_t timeout_ms, struct dsec_error *err)
{
    struct dsec_error ignored;
    if (!err)
        err = &ignored;
    if (!is_usable(call))
        return dsec_fail(err, DSEC_INVALID, 0, "%s", call ? CLIENT_FORKED : "the call is NULL");
    if (!wait_until_finished(call, timeout_ms))
        return DSEC_PENDING;
    if (call->error->code != DSEC_OK)
        *err = *call->error;
    return call->error->code;
}

const struct dsec_result *dsec_call_result(struct dsec_call *call)
{
    return is_usable(call) && wait_until_finished(call, 0) ? &call->result : NULL;
}

void dsec_call_progress(struct dsec_call *call, uint64_t *ret_done, uint64_t *ret_total)
{
    *ret_done = call ? call->done_bytes : 0;
    *ret_total = call ? call->total_bytes : 0;
}

void dsec_call_cancel(struct dsec_call *call)
{
    if (!is_usable(call) || wait_until_finished(call, 0))
        return;
    call->cancel_wanted = true;
    client_post(call->target->client, call);
}

void dsec_call_free(struct dsec_call *call)
{
    if (!is_usable(call))
        return;
    pthread_mutex_lock(&call->lock);
    notice_free(pointer_move(&call->notice));
    pthread_mutex_unlock(&call->lock);
    dsec_call_cancel(call);
    call_release(call);
}

void dsec_queue_watch(struct dsec_queue *queue, struct dsec_call *call, uint64_t tag)
{
    if (!is_usable(call))
        return;
    pthread_mutex_lock(&call->lock);
    notice_free(call->notice);
    call->notice = notice_new(queue, tag);
    if (call->notice && call->finished)
        notice_announce(call->notice);
    pthread_mutex_unlock(&call->lock);
}

static void *take(struct dsec_call *call, enum handle_kind kind)
{
    if (dsec_call_wait(call, 0, NULL) != 0 || call->handle_kind != kind)
        return NULL;
    size_t index = call->handles_taken++;
    return index < call->handle_count ? call->handles[index] : NULL;
}

struct dsec_job *dsec_call_take_job(struct dsec_call *call)
{
    return take(call, HANDLE_JOB);
}

struct dsec_episode *dsec_call_take_episode(struct dsec_call *call)
{
    return take(call, HANDLE_EPISODE);
}

struct dsec_sandbox *dsec_call_take_sandbox(struct dsec_call *call)
{
    return take(call, HANDLE_SANDBOX);
}

struct dsec_process *dsec_call_take_process(struct dsec_call *call)
{
    return take(call, HANDLE_PROCESS);
}

struct dsec_stream *dsec_call_take_stream(struct dsec_call *call)
{
    return take(call, HANDLE_STREAM);
}
