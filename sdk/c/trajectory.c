#include "sdk/c/trajectory.h"

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "dsec/v1/node.pb-c.h"
#include "sdk/c/blob.h"
#include "sdk/c/client.h"
#include "sdk/c/json.h"
#include "sdk/c/remote.h"
#include "sdk/c/views.h"
#include "sdk/c/worker.h"

enum { NODE_LIMIT_MS = 10000, SHOWN_OUTPUT_BYTES_MAX = 64 * 1024 * 1024 };

static uint64_t last_sequence(const struct dsec_call *call)
{
    const Dsec__V1__StepListReply *all = call->message;
    return all->n_steps ? all->steps[all->n_steps - 1]->sequence : 0;
}

/* Moves the new steps out of a page. Returns whether there were any. */
static bool gather(struct dsec_call *call, Dsec__V1__Step **steps, size_t count)
{
    Dsec__V1__StepListReply *all = call->message;
    size_t before = all->n_steps;
    all->steps = memory_resize((void *)all->steps, before + count + 1, sizeof *steps);
    for (size_t i = 0; i < count; i++)
        if (steps[i]->sequence > last_sequence(call))
            all->steps[all->n_steps++] = pointer_move((void *)&steps[i]);
    return all->n_steps > before;
}

/* A page from views that are behind the log may lack steps. The projector has waited before it
 * says so, which paces the retries. */
static void views_answered(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__StepPage *page = child->message;
    if (page->stale && clock_now_ms() >= *(int64_t *)call->state)
        call_fail(call, DSEC_UNAVAILABLE,
                  "the views may lack steps of sandbox %s, as they are behind the log (see `dsec "
                  "status`)",
                  call->target->sandbox_id);
    else if (page->stale || (gather(call, page->steps, page->n_steps) && page->more))
        call_then(call, views_steps(call->target, NULL, last_sequence(call)), views_answered);
    else
        call_succeed(call);
}

static void ask_node(struct dsec_call *call);

static void node_answered(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__StepListReply *page = child->message;
    if (child->error->code != DSEC_OK && worker_is_here(call->target->client))
        call_adopt(call, child);
    else if (child->error->code != DSEC_OK)
        call_then(call, views_steps(call->target, NULL, last_sequence(call)), views_answered);
    else if (gather(call, page->steps, page->n_steps))
        ask_node(call);
    else
        call_succeed(call);
}

static void ask_node(struct dsec_call *call)
{
    Dsec__V1__StepListCall request = DSEC__V1__STEP_LIST_CALL__INIT;
    request.sandbox_id = call->target->sandbox_id;
    request.after_sequence = last_sequence(call);
    const struct remote remote = {.to = TO_SANDBOX,
                                  .path = "/dsec.v1.Node/Steps",
                                  .request = &request,
                                  .reply_type = &dsec__v1__step_list_reply__descriptor,
                                  .limit_ms =
                                      worker_is_here(call->target->client) ? 0 : NODE_LIMIT_MS};
    call_try(call, remote_call(call->target, &remote), node_answered);
}

struct dsec_call *trajectory_fetch(struct target *sandbox)
{
    static const struct call_kind kind = {.state_size = sizeof(int64_t), .start = ask_node};
    struct dsec_call *call = call_new(sandbox, &kind);
    if (call->over)
        return call;
    *(int64_t *)call->state = clock_now_ms() + sandbox->client->retry_ms;
    call->message = protobuf_clone(&(Dsec__V1__StepListReply)DSEC__V1__STEP_LIST_REPLY__INIT);
    return call_submit(call);
}

/* Output that could not be fetched, as after `dsec job rm`, shows as null. */
static void outputs_fetched(struct dsec_call *call, UNUSED struct dsec_call *child)
{
    const Dsec__V1__StepListReply *all = call->message;
    json_t *rows = json_array();
    for (size_t i = 0; i < all->n_steps; i++)
        json_array_append_new(rows, json_of_step(all->steps[i]));
    call_succeed_json(call, rows);
}

static void steps_fetched(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__StepListReply *all = call->message = pointer_move(&child->message);
    Dsec__V1__Blob **blobs = call_own(call, memory_new(2 * all->n_steps + 1, sizeof *blobs));
    size_t count = 0;
    uint64_t total_bytes = 0;
    for (size_t i = 0; i < 2 * all->n_steps; i++) {
        const Dsec__V1__Result *result = all->steps[i / 2]->result;
        Dsec__V1__Blob *blob = !result ? NULL : i % 2 ? result->error_output : result->output;
        if (blob && total_bytes + blob->size_bytes <= SHOWN_OUTPUT_BYTES_MAX) {
            total_bytes += blob->size_bytes;
            blobs[count++] = blob;
        }
    }
    call_try(call, blobs_fetch(call->target, blobs, count), outputs_fetched);
}

struct dsec_call *dsec_sandbox_steps(struct dsec_sandbox *sandbox)
{
    struct dsec_call *call = call_new(target_of(sandbox), NULL);
    return call_submit_then(call, trajectory_fetch(call->target), steps_fetched);
}
