#include "sdk/c/ask.h"

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/model.h"
#include "sdk/c/client.h"
#include "sdk/c/description.h"
#include "sdk/c/transport.h"
#include "sdk/c/views.h"
#include "sdk/c/worker.h"

enum { REQUEST_ID_SIZE = 25 };

static void note_ending(struct dsec_call *call, const Dsec__V1__Ending *ending)
{
    if (!ending)
        return;
    call->result.reason = model_reason_name(ending->reason);
    call->result.agent_caused = ending->agent_caused;
}

void answer_refuse(struct dsec_call *call, const Dsec__V1__Error *error)
{
    static const enum dsec_code codes[] = {
        [DSEC__V1__ERROR_CODE__ERROR_NONE] = DSEC_PLATFORM,
        [DSEC__V1__ERROR_CODE__ERROR_INVALID] = DSEC_INVALID,
        [DSEC__V1__ERROR_CODE__ERROR_NOT_FOUND] = DSEC_NOT_FOUND,
        [DSEC__V1__ERROR_CODE__ERROR_CONFLICT] = DSEC_CONFLICT,
        [DSEC__V1__ERROR_CODE__ERROR_DENIED] = DSEC_DENIED,
        [DSEC__V1__ERROR_CODE__ERROR_QUOTA] = DSEC_QUOTA,
        [DSEC__V1__ERROR_CODE__ERROR_PREEMPTED] = DSEC_PREEMPTED,
        [DSEC__V1__ERROR_CODE__ERROR_SANDBOX_ENDED] = DSEC_SANDBOX_ENDED,
        [DSEC__V1__ERROR_CODE__ERROR_PLATFORM] = DSEC_PLATFORM,
        [DSEC__V1__ERROR_CODE__ERROR_UNAVAILABLE] = DSEC_UNAVAILABLE,
        [DSEC__V1__ERROR_CODE__ERROR_SANDBOX_LOST] = DSEC_SANDBOX_LOST,
    };
    unsigned code = error->code;
    note_ending(call, error->ending);
    call_fail(call, code < COUNT_OF(codes) ? codes[code] : DSEC_PLATFORM, "%s", error->message);
}

void answer_ended(struct dsec_call *call, const Dsec__V1__Ending *ending)
{
    enum dsec_code code = DSEC_SANDBOX_ENDED;
    switch (ending ? ending->reason : DSEC__V1__END_REASON__END_NONE) {
    case DSEC__V1__END_REASON__END_NODE_LOST:
        code = DSEC_SANDBOX_LOST;
        break;
    case DSEC__V1__END_REASON__END_NO_ROOM:
    case DSEC__V1__END_REASON__END_START_FAILED:
    case DSEC__V1__END_REASON__END_PLATFORM:
        code = DSEC_PLATFORM;
        break;
    default:
        break;
    }
    note_ending(call, ending);
    const char *detail = ending ? ending->detail : "";
    call_fail(call, code, "sandbox %s has ended: %s%s%s", call->target->sandbox_id,
              call->result.reason, *detail ? ": " : "", detail);
}

void answer_conclude(struct dsec_call *call)
{
    const Dsec__V1__Answer *answer = call->message;
    client_note_nodes(call->target->client, answer->node_addresses, answer->n_node_addresses);
    if (answer->error) {
        answer_refuse(call, answer->error);
        return;
    }
    struct buffer text = {0};
    description_write(&text, call->target, answer);
    call->result.json = (struct dsec_bytes){call_own(call, text.data), text.size};
    call_succeed(call);
}

static void answered(struct dsec_call *call, struct dsec_call *child)
{
    bool replayable = *(bool *)call->state;
    call->result.replayed = replayable && child->result.replayed;
    call->message = pointer_move(&child->message);
    answer_conclude(call);
}

static struct dsec_call *send_request(struct target *target, Dsec__V1__Request *request,
                                      bool fenced, int64_t patience_ms)
{
    static const struct call_kind kind = {.state_size = sizeof(bool)};
    struct dsec_call *call = call_new(target, &kind);
    if (call->over)
        return call;
    struct dsec_client *client = target->client;
    char id[REQUEST_ID_SIZE];
    random_hex(id, sizeof id);
    Dsec__V1__Request whole = *request;
    whole.version = MODEL_VERSION;
    whole.id = id;
    whole.time_ms = clock_wall_ms();
    whole.project = (char *)client->project;
    whole.worker = client->claims.sandbox_id;
    whole.job = target->job;
    whole.job_id = target->job_id;
    whole.epoch = fenced ? target->epoch : 0;
    whole.sandbox_id = target->sandbox_id;
    if (!*target->sandbox_id) {
        whole.episode = target->episode;
        whole.sandbox = target->sandbox;
    }
    struct dsec_error err;
    SCOPED_MESSAGE Dsec__V1__Request *copy = protobuf_clone(&whole);
    if (check_request(copy, &err) < 0) {
        call_fail_with(call, &err);
        return call;
    }
    *(bool *)call->state = *copy->step || copy->body_case == DSEC__V1__REQUEST__BODY_GRADE;
    return call_submit_then(
        call,
        (worker_is_here(client) ? worker_ask : client->operations->ask)(
            target, pointer_move(&copy), patience_ms ? patience_ms : client->retry_ms),
        answered);
}

struct dsec_call *ask(struct target *target, Dsec__V1__Request *request, int64_t patience_ms)
{
    return send_request(target, request, true, patience_ms);
}

struct dsec_call *ask_inspect(struct target *target, int64_t patience_ms)
{
    REQUEST(request, INSPECT, inspect, &(Dsec__V1__Inspect)DSEC__V1__INSPECT__INIT);
    return send_request(target, &request, false, patience_ms);
}

static void recall_if_ended(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__Answer *answer = child->message;
    const char *episode_id = call->target->episode_id;
    /* A higher attempt leaves the episode's name free, or gives it to another. */
    bool gone = child->error->code == DSEC_NOT_FOUND && answer && (!answer->job || *episode_id);
    bool replaced = child->error->code == DSEC_OK && answer->episode && *episode_id &&
                    !text_equal(answer->episode->id, episode_id);
    if ((gone || replaced) && !worker_is_here(call->target->client))
        call_then(call, views_find(call->target), call_adopt);
    else
        call_adopt(call, child);
}

struct dsec_call *ask_or_recall(struct target *target, struct dsec_call *asked)
{
    return call_submit_try(call_new(target, NULL), asked, recall_if_ended);
}

struct dsec_call *ask_state(struct target *target)
{
    return ask_or_recall(target, ask_inspect(target, 0));
}

static void make_handle(struct dsec_call *call, struct dsec_call *child)
{
    call_yield(call, *(enum handle_kind *)call->state,
               target_answered(call->target, child->message));
    protobuf_free(pointer_move(&child->message));
    call_adopt(call, child);
}

struct dsec_call *ask_for_handle(struct target *target, struct dsec_call *asked,
                                 enum handle_kind kind)
{
    static const struct call_kind call_kind = {.state_size = sizeof kind};
    struct dsec_call *call = call_new(target, &call_kind);
    *(enum handle_kind *)call->state = kind;
    return call_submit_then(call, asked, make_handle);
}
