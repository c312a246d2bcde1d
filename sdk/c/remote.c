#include "sdk/c/remote.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/bus/bus.h"
#include "common/tls/session.h"
#include "sdk/c/ask.h"
#include "sdk/c/client.h"
#include "sdk/c/transport.h"
#include "sdk/c/views.h"
#include "sdk/c/worker.h"

enum {
    PAUSE_MS_MIN = 10,
    PAUSE_MS_MAX = 500,
    /* While a node is away, the log or the views are asked about it this often, and this long. */
    INQUIRY_INTERVAL_MS = 2000,
    INQUIRY_MS = 2000,
    /* An attempt that lasted this long was served, so its failure begins a new outage. */
    SERVED_MS = 5000,
    OUTAGES_MAX = 32,
};

struct attempts {
    struct remote remote;
    uint32_t choice; /* Of a node. */
    struct rpc_stream *stream;
    struct event *timer;
    int64_t attempt_ms, outage_ms, inquiry_ms; /* When the last of each began. */
    int64_t pause_ms;
    unsigned outages, mismatches;
    bool maybe_done;
};

static const struct flow no_flow = {0};

static void attempt(struct dsec_call *call);

static bool is_node(enum destination to)
{
    return to != TO_PROJECTOR && to != TO_GATEWAY;
}

static const char *name_of(enum destination to)
{
    return is_node(to) ? "the node" : to == TO_GATEWAY ? "the gateway" : "the projector";
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    attempt(context);
}

static void pause_and_retry(struct dsec_call *call)
{
    struct attempts *attempts = call->state;
    if (!attempts->timer)
        attempts->timer = client_timer(call->target->client, on_timer, call);
    timer_start(attempts->timer, attempts->pause_ms);
    attempts->pause_ms =
        attempts->pause_ms * 2 < PAUSE_MS_MAX ? attempts->pause_ms * 2 : PAUSE_MS_MAX;
}

static void sandbox_inspected(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__Answer *answer = child->message;
    const Dsec__V1__SandboxInfo *sandbox = answer ? answer->sandbox : NULL;
    if (child->error->code == DSEC_NOT_FOUND) {
        Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
        ending.reason = DSEC__V1__END_REASON__END_JOB_ENDED;
        answer_ended(call, &ending);
    } else if (sandbox && sandbox->state >= DSEC__V1__SANDBOX_STATE__SANDBOX_ENDED) {
        answer_ended(call, sandbox->ending);
    } else {
        if (sandbox && *sandbox->address)
            target_set(&call->target->address, sandbox->address);
        pause_and_retry(call);
    }
}

static void nodes_listed(struct dsec_call *call, struct dsec_call *child)
{
    if (child->error->code == DSEC_DENIED || child->error->code == DSEC_INVALID)
        call_adopt(call, child);
    else
        pause_and_retry(call);
}

/* `known` says whether there was an address to try. */
static void recover(struct dsec_call *call, const struct dsec_error *error, bool known)
{
    struct attempts *attempts = call->state;
    const struct remote *remote = &attempts->remote;
    int64_t now_ms = clock_now_ms();
    if (attempts->outages == 0 || (now_ms - attempts->attempt_ms > SERVED_MS &&
                                   error->code == DSEC_UNKNOWN && !remote->limit_ms)) {
        attempts->outages++;
        attempts->outage_ms = remote->limit_ms ? attempts->attempt_ms : now_ms;
        attempts->inquiry_ms = attempts->attempt_ms;
        attempts->pause_ms = PAUSE_MS_MIN;
    }
    attempts->maybe_done |= error->code == DSEC_UNKNOWN;
    attempts->choice++;
    int64_t patience_ms = remote->limit_ms ? remote->limit_ms : call->target->client->retry_ms;
    /* Another node may be in order, and a call that is under way is worth the wait for a repair. */
    if (error->os_errno == TLS_ERRNO_MISMATCH && !attempts->maybe_done &&
        (remote->to != TO_ANY_NODE || ++attempts->mismatches >= call->target->client->node_count)) {
        call_fail(call, DSEC_UNAVAILABLE, "%s (see `dsec doctor`)", error->text);
    } else if (now_ms - attempts->outage_ms >= patience_ms || attempts->outages > OUTAGES_MAX) {
        call_fail(call, attempts->maybe_done ? DSEC_UNKNOWN : DSEC_UNAVAILABLE,
                  "%s%s did not answer within %g s (see `dsec status`): %s", name_of(remote->to),
                  remote->to == TO_GATEWAY ? "" : call->target->client->operations->way,
                  (double)patience_ms / 1000, error->text);
    } else if (!is_node(remote->to) || remote->to == TO_ADDRESS ||
               (remote->to == TO_ANY_NODE && worker_is_here(call->target->client)) ||
               (known && now_ms - attempts->inquiry_ms < INQUIRY_INTERVAL_MS)) {
        pause_and_retry(call);
    } else {
        attempts->inquiry_ms = now_ms + INQUIRY_MS;
        if (remote->to == TO_SANDBOX)
            call_try(call, ask_inspect(call->target, INQUIRY_MS), sandbox_inspected);
        else
            call_try(call, views_nodes(call->target, INQUIRY_MS), nodes_listed);
    }
}

static void on_message(void *context, const ProtobufCMessage *message)
{
    struct dsec_call *call = context;
    const struct remote *remote = call->state;
    if (remote->flow->on_message && remote->flow->on_message(remote->owner, message))
        return;
    protobuf_free(call->message);
    call->message = protobuf_clone(message);
}

static void on_bytes(void *context, const void *data, size_t size)
{
    const struct remote *remote = ((struct dsec_call *)context)->state;
    if (remote->flow->on_bytes)
        remote->flow->on_bytes(remote->owner, data, size);
}

static void on_drained(void *context)
{
    const struct remote *remote = ((struct dsec_call *)context)->state;
    if (remote->flow->on_drained)
        remote->flow->on_drained(remote->owner);
}

static void on_end(void *context, const struct dsec_error *error)
{
    struct dsec_call *call = context;
    struct attempts *attempts = call->state;
    attempts->stream = NULL;
    if (attempts->remote.flow->on_stream)
        attempts->remote.flow->on_stream(attempts->remote.owner, NULL);
    if (call->over)
        return;
    if (!error && call->message)
        call_succeed(call);
    else if (!error)
        call_fail(call, DSEC_PLATFORM, "%s ended without a reply", attempts->remote.path);
    else if (error->code == DSEC_UNAVAILABLE || error->code == DSEC_UNKNOWN)
        recover(call, error, true);
    else
        call_fail_with(call, error);
}

/* NULL where the call is for no node, and "" is none. */
static const char *address_of(const struct dsec_call *call)
{
    const struct attempts *attempts = call->state;
    const struct dsec_client *client = call->target->client;
    if (!is_node(attempts->remote.to))
        return NULL;
    if (attempts->remote.to != TO_ANY_NODE)
        return call->target->address;
    if (worker_is_here(client))
        return config_text(client->config, "worker.node");
    return client->node_count ? client->nodes[attempts->choice % client->node_count] : "";
}

static void attempt(struct dsec_call *call)
{
    struct attempts *attempts = call->state;
    const struct remote *remote = &attempts->remote;
    struct dsec_client *client = call->target->client;
    attempts->attempt_ms = clock_now_ms();
    protobuf_free(pointer_move(&call->message));
    const char *address = address_of(call);
    if (address && !*address) {
        recover(call, &(struct dsec_error){DSEC_UNAVAILABLE, 0, "no node is known to run"}, false);
        return;
    }
    const struct rpc_opening opening = {.path = remote->path,
                                        .request = remote->request,
                                        .timeout_ms = (uint32_t)remote->limit_ms,
                                        .node = address};
    struct rpc_channel *channel = NULL;
    struct dsec_error err;
    if (client->operations->channel(client->transport, &opening, &channel, &err) < 0) {
        call_fail_with(call, &err);
        return;
    }
    if (remote->flow->on_attempt)
        remote->flow->on_attempt(remote->owner, remote->request);
    if (call->over)
        return;
    const struct rpc_handlers handlers = {remote->reply_type, on_message, on_bytes, on_drained,
                                          on_end};
    attempts->stream = rpc_open_with(channel, &opening, &handlers, call);
    if (remote->flow->on_stream)
        remote->flow->on_stream(remote->owner, attempts->stream);
}

static void stop(struct dsec_call *call)
{
    struct attempts *attempts = call->state;
    rpc_cancel(attempts->stream);
    if (attempts->timer)
        event_free(attempts->timer);
}

static void destroy(struct dsec_call *call)
{
    struct remote *remote = call->state;
    if (!remote->lent)
        protobuf_free(remote->request);
}

struct dsec_call *remote_call(struct target *target, const struct remote *remote)
{
    static const struct call_kind kind = {sizeof(struct attempts), attempt, stop, destroy};
    struct dsec_call *call = call_new(target, &kind);
    struct attempts *attempts = call->state;
    attempts->remote = *remote;
    if (!remote->lent)
        attempts->remote.request = protobuf_clone(remote->request);
    if (!remote->flow)
        attempts->remote.flow = &no_flow;
    if (remote->choice)
        attempts->choice = remote->choice;
    else if (remote->affinity)
        attempts->choice = (uint32_t)bus_partition_of(remote->affinity, INT32_MAX);
    else if (remote->to == TO_ANY_NODE)
        random_bytes(&attempts->choice, sizeof attempts->choice);
    return call_submit_for(call, remote->owner);
}

void remote_lift_limit(struct dsec_call *remote)
{
    rpc_drop_deadline(((struct attempts *)remote->state)->stream);
}
