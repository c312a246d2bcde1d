/* Runs a trajectory again in a fresh sandbox. The steps keep their keys, so a trainer can go on
 * in the new sandbox as it would have in the old, and a replay that is repeated runs nothing. */
#include <inttypes.h>
#include <string.h>

#include "common/base/memory.h"
#include "common/base/text.h"
#include "dsec/v1/images.pb-c.h"
#include "sdk/c/ask.h"
#include "sdk/c/blob.h"
#include "sdk/c/client.h"
#include "sdk/c/create.h"
#include "sdk/c/file.h"
#include "sdk/c/image.h"
#include "sdk/c/json.h"
#include "sdk/c/node.h"
#include "sdk/c/options.h"
#include "sdk/c/result.h"
#include "sdk/c/trajectory.h"
#include "sdk/c/views.h"

enum { SHOWN_BYTES_MAX = 4096, KEY_SIZE = 64 };

struct replay {
    struct target *into; /* An episode, or the client. */
    const char *name;
    const char **secrets;
    bool keep_going;
    Dsec__V1__SandboxRecord *record;
    Dsec__V1__StepListReply *trajectory;
    struct target *fresh; /* The call's handle. */
    size_t next, ran;
    json_t *difference;
};

static void note(struct replay *replay, const char *field, json_t *recorded, json_t *replayed)
{
    const Dsec__V1__Step *step = replay->trajectory->steps[replay->next];
    json_t *difference = json_pack("{sI so ss so so}", "sequence", (json_int_t)step->sequence,
                                   "summary", json_lenient_text(step->summary), "field", field,
                                   "recorded", recorded, "replayed", replayed);
    if (replay->difference)
        json_decref(difference);
    else
        replay->difference = difference;
}

static void compare_number(struct replay *replay, const char *field, int recorded, int replayed)
{
    if (recorded != replayed)
        note(replay, field, json_integer(recorded), json_integer(replayed));
}

static json_t *excerpt(const void *data, size_t size, size_t from)
{
    size -= from;
    return json_lenient(size ? (const char *)data + from : "",
                        size < SHOWN_BYTES_MAX ? size : SHOWN_BYTES_MAX);
}

static void compare_output(struct replay *replay, const char *field, const Dsec__V1__Blob *blob,
                           struct dsec_bytes replayed)
{
    ProtobufCBinaryData recorded = blob ? blob->data : bytes_of("");
    size_t same = 0;
    while (same < recorded.len && same < replayed.size &&
           recorded.data[same] == (uint8_t)replayed.data[same])
        same++;
    if (same == recorded.len && same == replayed.size)
        return;
    size_t from = same > SHOWN_BYTES_MAX / 2 ? same - SHOWN_BYTES_MAX / 2 : 0;
    note(replay, field, excerpt(recorded.data, recorded.len, from),
         excerpt(replayed.data, replayed.size, from));
}

static void compare(struct replay *replay, const Dsec__V1__Step *step, const struct dsec_call *ran)
{
    const Dsec__V1__InitError *error = step->reply ? step->reply->error : NULL;
    if (!error != (ran->error->code == DSEC_OK) ||
        (error && error->os_errno != ran->error->os_errno))
        note(replay, "error", error ? json_lenient_text(error->text) : json_null(),
             ran->error->code ? json_lenient_text(ran->error->text) : json_null());
    const Dsec__V1__Result *result = step->result;
    if (!result)
        return;
    const char *outcome = result_outcome_name(result->outcome);
    if (!text_equal(outcome, ran->result.outcome))
        note(replay, "outcome", json_string(outcome), json_string(ran->result.outcome));
    compare_number(replay, "exit_code", result->exit_code, ran->result.exit_code);
    compare_output(replay, "stdout", result->output, ran->result.out);
    compare_output(replay, "stderr", result->error_output, ran->result.err);
}

static void begin_step(struct dsec_call *call);

static void step_ran(struct dsec_call *call, struct dsec_call *child)
{
    struct replay *replay = call->state;
    const Dsec__V1__SandboxReply *reply = child->message;
    if (child->error->code != DSEC_OK &&
        (!reply || reply->error || child->error->code == DSEC_PLATFORM)) {
        call_end_like(call, child);
        return;
    }
    compare(replay, replay->trajectory->steps[replay->next], child);
    protobuf_free(pointer_move((void *)&replay->trajectory->steps[replay->next]));
    replay->next++;
    replay->ran++;
    begin_step(call);
}

/* Where the request carries the step's input. NULL if that is streamed, or there is none. */
static ProtobufCBinaryData *input_of(Dsec__V1__InitRequest *request)
{
    switch (request->call_case) {
    case DSEC__V1__INIT_REQUEST__CALL_RUN:
        return &request->run->stdin_data;
    case DSEC__V1__INIT_REQUEST__CALL_SHELL_RUN:
        return &request->shell_run->stdin_data;
    case DSEC__V1__INIT_REQUEST__CALL_INPUT:
        return &request->input->data;
    case DSEC__V1__INIT_REQUEST__CALL_WRITE:
        return request->write->streamed ? NULL : &request->write->data;
    default:
        return NULL;
    }
}

static void run_step(struct dsec_call *call, UNUSED struct dsec_call *child)
{
    struct replay *replay = call->state;
    Dsec__V1__Step *step = replay->trajectory->steps[replay->next];
    const Dsec__V1__Blob *stored = step->stored_request;
    char key[KEY_SIZE];
    (void)text_put(key, sizeof key, "replay of %s/%" PRIu64, call->target->sandbox_id,
                   step->sequence);
    const char *chosen = *step->key ? step->key : key;
    if (step->machine) {
        call_try(call, node_input(replay->fresh, step->machine, chosen), step_ran);
        return;
    }
    if (!step->request)
        step->request = protobuf_unpack(&dsec__v1__init_request__descriptor, stored->data.data,
                                        stored->data.len);
    ProtobufCBinaryData input = step->input ? step->input->data : bytes_of("");
    if (!step->request || (step->input && input.len < step->input->size_bytes)) {
        call_fail(call, DSEC_INVALID,
                  "step %" PRIu64 " (%s) cannot be replayed: its input was too long to record",
                  step->sequence, step->summary);
        return;
    }
    if (step->has_secrets) {
        call_fail(call, DSEC_INVALID,
                  "step %" PRIu64 " (%s) cannot be replayed: its own secrets were not recorded",
                  step->sequence, step->summary);
        return;
    }
    ProtobufCBinaryData *slot = input_of(step->request);
    if (slot && step->input) {
        step->input->data = *slot;
        *slot = input;
    }
    bool streamed = !slot && (step->request->call_case == DSEC__V1__INIT_REQUEST__CALL_WRITE ||
                              step->request->call_case == DSEC__V1__INIT_REQUEST__CALL_UPLOAD);
    call_try(call,
             streamed ? file_send(replay->fresh, step->request, chosen, &source_memory,
                                  (struct dsec_bytes){(const char *)input.data, input.len}, 0)
                      : node_request(replay->fresh, step->request, chosen),
             step_ran);
}

static void begin_step(struct dsec_call *call)
{
    struct replay *replay = call->state;
    const Dsec__V1__StepListReply *trajectory = replay->trajectory;
    for (; replay->next < trajectory->n_steps && (replay->keep_going || !replay->difference);
         replay->next++) {
        const Dsec__V1__Step *step = trajectory->steps[replay->next];
        /* A pack changes nothing in the sandbox, and a step that the platform failed has no result.
         */
        if (step->error || (!step->request && !step->stored_request && !step->machine))
            continue;
        Dsec__V1__Blob *blobs[] = {step->stored_request, step->input,
                                   step->result ? step->result->output : NULL,
                                   step->result ? step->result->error_output : NULL};
        call_then(call, blobs_fetch(call->target, blobs, COUNT_OF(blobs)), run_step);
        return;
    }
    call_succeed_json(call, json_pack("{sI sO?}", "steps", (json_int_t)replay->ran, "difference",
                                      replay->difference));
}

static void created(struct dsec_call *call, struct dsec_call *child)
{
    struct replay *replay = call->state;
    replay->fresh = target_of(dsec_call_take_sandbox(child));
    call_yield(call, HANDLE_SANDBOX, replay->fresh);
    begin_step(call);
}

static char *pinned(struct dsec_call *call, const Dsec__V1__Image *image)
{
    return call_own(call, text_format("%s@%" PRIu32, image->name, image->version));
}

static void create(struct dsec_call *call, Dsec__V1__Image *const *images, size_t count)
{
    struct replay *replay = call->state;
    Dsec__V1__SandboxSpec spec = *replay->record->plan->spec;
    spec.image = pinned(call, images[0]);
    spec.n_layers = count - 1;
    spec.layers = call_own(call, memory_new(count, sizeof(char *)));
    for (size_t i = 1; i < count; i++)
        spec.layers[i - 1] = pinned(call, images[i]);
    Dsec__V1__CreateSandbox body = DSEC__V1__CREATE_SANDBOX__INIT;
    body.spec = &spec;
    REQUEST(request, CREATE, create, &body);
    call_then(call, create_sandbox(replay->into, replay->name, &request, replay->secrets, 0),
              created);
}

static void registered(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__ImageResult *result = ((Dsec__V1__ImageProgress *)child->message)->result;
    if (result && result->image)
        create(call, &result->image, 1);
    else
        call_fail(call, DSEC_PLATFORM, "the node registered no image for the fork's layers");
}

/* A fork's set-up is a layer that no image names, so its whole stack becomes an image. */
static struct dsec_call *register_layers(struct dsec_call *call, const Dsec__V1__Plan *plan)
{
    Dsec__V1__ImageRegisterRequest request = DSEC__V1__IMAGE_REGISTER_REQUEST__INIT;
    request.project = (char *)call->target->client->project;
    request.name = call_own(call, text_format("fork-of-%s", plan->parent_id));
    request.config = plan->config;
    request.layers = call_own(call, memory_new(plan->n_layers + 1, sizeof(char *)));
    for (; request.n_layers < plan->n_layers; request.n_layers++)
        request.layers[request.n_layers] =
            call_own(call, image_layer_reference(plan->layers[request.n_layers]));
    return remote_call(call->target,
                       &(struct remote){.to = TO_ANY_NODE,
                                        .path = "/dsec.v1.Images/Register",
                                        .request = &request,
                                        .reply_type = &dsec__v1__image_progress__descriptor});
}

static void record_fetched(struct dsec_call *call, struct dsec_call *child)
{
    struct replay *replay = call->state;
    replay->record = pointer_move(&child->message);
    const Dsec__V1__Plan *plan = replay->record->plan;
    if (!plan || !plan->spec || plan->n_images == 0 || plan->grading || plan->spec->worker)
        call_fail(call, DSEC_INVALID, "sandbox %s is a grader or a worker, or has no recorded plan",
                  call->target->sandbox_id);
    else if (plan->spec->n_secret_names != list_count(replay->secrets))
        call_fail(call, DSEC_INVALID,
                  "sandbox %s had %zu secrets, which are not recorded: pass the same to replay it",
                  call->target->sandbox_id, plan->spec->n_secret_names);
    else if (*plan->parent_id)
        call_then(call, register_layers(call, plan), registered);
    else
        create(call, plan->images, plan->n_images);
}

static void trajectory_fetched(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__StepListReply *trajectory = child->message;
    for (size_t i = 0; i < trajectory->n_steps; i++) {
        if (trajectory->steps[i]->sequence != i + 1) {
            call_fail(call, DSEC_PLATFORM, "step %zu of sandbox %s never reached the log", i + 1,
                      call->target->sandbox_id);
            return;
        }
    }
    ((struct replay *)call->state)->trajectory = pointer_move(&child->message);
    call_then(call, views_sandbox(call->target), record_fetched);
}

static void destroy(struct dsec_call *call)
{
    struct replay *replay = call->state;
    target_release(replay->into);
    protobuf_free(replay->record);
    protobuf_free(replay->trajectory);
    json_decref(replay->difference);
}

struct dsec_call *dsec_sandbox_replay(struct dsec_sandbox *sandbox,
                                      const struct dsec_replay_options *options)
{
    static const struct call_kind kind = {.state_size = sizeof(struct replay), .destroy = destroy};
    struct dsec_replay_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 ||
        options_variables("secrets", ours.secrets, &err) < 0)
        return call_refused(&err);
    struct dsec_call *call = call_new(target_of(sandbox), &kind);
    if (call->over)
        return call;
    struct target *into = ours.into ? target_of(ours.into) : target_of(call->target->client);
    if (into->client != call->target->client) {
        call_fail(call, DSEC_INVALID, "the episode is another client's");
        return call;
    }
    struct replay *replay = call->state;
    replay->into = target_hold(into);
    replay->name = call_own(call, text_copy(ours.name ? ours.name : "replay"));
    replay->keep_going = ours.keep_going != 0;
    replay->secrets = call_own(call, list_copy(ours.secrets));
    return call_submit_then(call, trajectory_fetch(call->target), trajectory_fetched);
}
