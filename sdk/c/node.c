#include "sdk/c/node.h"

#include <string.h>

#include "common/base/random.h"
#include "common/base/text.h"
#include "sdk/c/ask.h"
#include "sdk/c/result.h"
#include "sdk/c/views.h"
#include "sdk/c/worker.h"

enum { CALL_ID_SIZE = 25, STEP_KEY_BYTES_MAX = 200 };

struct sending {
    Dsec__V1__SandboxCall *message;
    const struct flow *flow;
    struct dsec_call *owner;
    struct dsec_call *failure; /* What to report if the views have no such step. */
};

static struct dsec_call *send_to(struct dsec_call *call, enum destination to)
{
    const struct sending *sending = call->state;
    return remote_call(call->target,
                       &(struct remote){.to = to,
                                        .path = "/dsec.v1.Node/Call",
                                        .request = sending->message,
                                        .lent = true,
                                        .reply_type = &dsec__v1__sandbox_reply__descriptor,
                                        .flow = sending->flow,
                                        .owner = sending->owner});
}

static void fail_as_init_did(struct dsec_call *call, const Dsec__V1__InitError *error)
{
    struct dsec_error err = {.code = DSEC_PLATFORM};
    if (error->kind == DSEC__V1__INIT_ERROR__KIND__INVALID)
        err.code = DSEC_INVALID;
    else if (error->kind == DSEC__V1__INIT_ERROR__KIND__NOT_FOUND)
        err.code = DSEC_NOT_FOUND;
    else if (error->kind == DSEC__V1__INIT_ERROR__KIND__LIMIT)
        err.code = DSEC_QUOTA;
    else if (error->kind == DSEC__V1__INIT_ERROR__KIND__OS)
        err.code = DSEC_FILE;
    err.os_errno = error->os_errno;
    (void)text_put(err.text, sizeof err.text, "%s", error->text);
    call_fail_with(call, &err);
}

static void conclude(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__SandboxReply *reply = call->message = pointer_move(&child->message);
    call->result.replayed = reply->replayed;
    if (reply->error) {
        answer_refuse(call, reply->error);
    } else if (reply->reply && reply->reply->error) {
        fail_as_init_did(call, reply->reply->error);
    } else {
        if (reply->reply)
            result_from_reply(call, reply->reply);
        if (reply->machine) {
            call->result.data =
                call_keep(call, reply->machine->data.data, reply->machine->data.len);
            call->result.offset = reply->machine->offset;
        }
        call_succeed(call);
    }
}

static void state_known(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__SandboxInfo *sandbox = ((Dsec__V1__Answer *)child->message)->sandbox;
    if (sandbox && sandbox->ending)
        answer_ended(call, sandbox->ending);
    else
        call_fail(call, DSEC_SANDBOX_LOST, "the node of sandbox %s no longer has it",
                  call->target->sandbox_id);
}

static void report_ending(struct dsec_call *call)
{
    struct sending *sending = call->state;
    if (sending->failure)
        call_adopt(call, sending->failure);
    else
        call_then(call, ask_state(call->target), state_known);
}

static void record_fetched(struct dsec_call *call, struct dsec_call *child)
{
    Dsec__V1__StepPage *found = child->message;
    if (found->n_steps == 0) {
        report_ending(call);
        return;
    }
    ((struct sending *)call->state)->message->recorded = pointer_move((void *)&found->steps[0]);
    call_then(call, send_to(call, TO_ANY_NODE), conclude);
}

static void replied(struct dsec_call *call, struct dsec_call *child)
{
    struct sending *sending = call->state;
    const Dsec__V1__SandboxReply *reply = child->message;
    bool ended = *child->result.reason != '\0';
    bool forgotten = child->error->code == DSEC_OK && reply->error &&
                     reply->error->code == DSEC__V1__ERROR_CODE__ERROR_NOT_FOUND;
    if (!ended && !forgotten) {
        (child->error->code == DSEC_OK ? conclude : call_adopt)(call, child);
        return;
    }
    if (ended)
        sending->failure = call_hold(child);
    if (*sending->message->step && !worker_is_here(call->target->client))
        call_then(call, views_steps(call->target, sending->message->step, 0), record_fetched);
    else
        report_ending(call);
}

static void start(struct dsec_call *call)
{
    call_try(call, send_to(call, TO_SANDBOX), replied);
}

static void destroy(struct dsec_call *call)
{
    struct sending *sending = call->state;
    protobuf_free(sending->message);
    dsec_call_free(sending->failure);
}

struct dsec_call *node_call(struct target *sandbox, const Dsec__V1__SandboxCall *message,
                            const char *step, const struct flow *flow, struct dsec_call *owner)
{
    static const struct call_kind kind = {sizeof(struct sending), start, NULL, destroy};
    if (step && (!*step || strlen(step) > STEP_KEY_BYTES_MAX || !text_is_utf8(step, strlen(step))))
        return call_invalid("a step key is 1 to %d bytes of UTF-8", STEP_KEY_BYTES_MAX);
    struct dsec_call *call = call_new(sandbox, &kind);
    if (call->over)
        return call;
    char id[CALL_ID_SIZE];
    random_hex(id, sizeof id);
    Dsec__V1__SandboxCall whole = *message;
    whole.sandbox_id = sandbox->sandbox_id;
    whole.epoch = sandbox->epoch;
    whole.call_id = id;
    whole.step = (char *)step;
    *(struct sending *)call->state =
        (struct sending){.message = protobuf_clone(&whole), .flow = flow, .owner = owner};
    return call_submit_for(call, owner);
}

struct dsec_call *node_stream(struct target *sandbox, const Dsec__V1__InitRequest *request,
                              const char *step, const struct flow *flow, struct dsec_call *owner)
{
    Dsec__V1__SandboxCall message = DSEC__V1__SANDBOX_CALL__INIT;
    message.body_case = DSEC__V1__SANDBOX_CALL__BODY_REQUEST;
    message.request = (Dsec__V1__InitRequest *)request;
    return node_call(sandbox, &message, step, flow, owner);
}

struct dsec_call *node_request(struct target *sandbox, const Dsec__V1__InitRequest *request,
                               const char *step)
{
    return node_stream(sandbox, request, step, NULL, NULL);
}
