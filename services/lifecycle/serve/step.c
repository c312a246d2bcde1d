/* A step under way. */
#include "services/lifecycle/serve/step.h"

#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/bus/topics.h"
#include "common/model/worker.h"
#include "services/lifecycle/machine.h"
#include "services/lifecycle/results.h"
#include "services/lifecycle/sandbox/capture.h"
#include "services/lifecycle/sandbox/worker.h"
#include "services/lifecycle/serve/machine.h"
#include "services/lifecycle/serve/record.h"

enum { STEPS_PER_SANDBOX_MAX = 1000000, RECORD_RETRY_MS = 2000 };

/* Takes the record. */
static struct step *step_new(struct sandbox *sandbox, Dsec__V1__Step *record)
{
    struct step *step = memory_new(1, sizeof(*step));
    step->sandbox = sandbox;
    step->record = record;
    DL_APPEND(sandbox->steps, step);
    sandbox_use(sandbox);
    return step;
}

static void step_free(struct step *step)
{
    char unused[DIGEST_TEXT_BYTES];
    if (step->input_digest)
        digest_end(step->input_digest, unused);
    DL_DELETE(step->sandbox->steps, step);
    slot_touch(&step->sandbox->slot, clock_now_ms());
    sandbox_unuse(step->sandbox);
    capture_free(step->capture);
    buffer_clear(&step->input);
    buffer_clear(&step->secrets);
    protobuf_free(step->record);
    protobuf_free(step->ended);
    protobuf_free(step->reply);
    free(step);
}

static struct call *next_waiter(const struct step *step)
{
    struct call *call;
    DL_SEARCH_SCALAR(step->sandbox->calls, call, step, step);
    return call;
}

static void fail_waiters(const struct step *step, const struct dsec_error *err)
{
    for (struct call *call; (call = next_waiter(step));)
        call_fail(call, err);
}

/* For a step that did nothing. Calls that still wait for it start anew. */
static void forget(struct step *step)
{
    struct node *node = step->sandbox->node;
    if (step->id[0]) {
        /* If the row stays, a restart asks init again, and gets the same answer. */
        journal_drop_pending(node->journal, step->id);
        (void)node_commit(node, NULL);
    }
    for (struct call *call; (call = next_waiter(step));)
        call_ask_to_retry(call, "the step did not reach the sandbox");
    step_free(step);
}

/* Ending */

/* The outcome could not be recorded. Init keeps it, so it is asked again later. */
static void postpone(struct step *step, const struct dsec_error *failure)
{
    struct dsec_error err = *failure;
    err.code = DSEC_PLATFORM;
    dsec_error_prefix(&err, "record the step's outcome");
    fail_waiters(step, &err);
    if (!step->id[0]) {
        step_free(step);
        return;
    }
    protobuf_free(pointer_move(&step->ended));
    protobuf_free(pointer_move(&step->reply));
    step->join_at_ms = clock_now_ms() + RECORD_RETRY_MS;
    /* One that is ending has its alarm set, and would try again at once. */
    if (!step->sandbox->slot.record->ending)
        sandbox_changed(step->sandbox);
}

static void count(struct node *node, const Dsec__V1__Step *ended)
{
    int64_t took_us = (clock_wall_ms() - ended->time_ms) * 1000;
    node->counters.steps++;
    histogram_add(&node->counters.step_time, took_us);
    if (ended->result && (text_equal(ended->kind, "run") || text_equal(ended->kind, "shell_run")))
        histogram_add(&node->counters.command_overhead,
                      took_us - (int64_t)ended->result->duration_us);
}

static void commit(struct step *step, const Dsec__V1__InitReply *reply)
{
    struct sandbox *sandbox = step->sandbox;
    struct node *node = sandbox->node;
    Dsec__V1__Usage *usage = sandbox->slot.record->usage;
    struct dsec_error err;
    step->ended->sequence = usage->steps + 1;
    if (step->id[0])
        journal_drop_pending(node->journal, step->id);
    journal_put_step(node->journal, step->ended);
    journal_put_letter(node->journal, BUS_STEPS, BUS_PARTITION_BY_KEY, sandbox->id, step->ended);
    if (node_commit(node, &err) < 0) {
        postpone(step, &err);
        return;
    }
    usage->steps++;
    count(node, step->ended);
    outbox_send_soon(node->outbox);
    if (step->id[0] && sandbox->link)
        link_acknowledge(sandbox->link, step->id);
    for (struct call *call; (call = next_waiter(step));)
        step_answer(call, step->ended, reply);
    step_free(step);
}

static int store_outcome(void *context, struct dsec_error *err)
{
    const struct step *step = context;
    return record_store(step->sandbox->node->store, step->ended, err);
}

static void on_outcome_stored(void *context, const struct dsec_error *failure)
{
    struct step *step = context;
    if (step->sandbox->node->stopping)
        return;
    if (failure)
        postpone(step, failure);
    else
        commit(step, step->reply);
}

static void end_with_error(struct step *step, Dsec__V1__Error error)
{
    step->ended = protobuf_clone(step->record);
    step->ended->error = protobuf_clone(&error);
    commit(step, NULL);
}

static void end_with_reply(struct step *step, const Dsec__V1__InitReply *reply)
{
    const Dsec__V1__CommandResult *result = reply->result;
    if (step->record->has_secrets && step->secrets.size == 0 && result &&
        result->stdout_data.len + result->stderr_data.len > 0) {
        struct dsec_error err;
        dsec_error_set(&err, DSEC_PLATFORM, 0,
                       "the node restarted, and cannot find the command's secrets in its output");
        end_with_error(step, results_error(&err));
        return;
    }
    step->ended = protobuf_clone(step->record);
    if (step->input_bytes > 0 && !step->ended->input) {
        step->ended->input =
            results_blob((ProtobufCBinaryData){step->input.size, step->input.data});
        step->ended->input->size_bytes = step->input_bytes;
    }
    SCOPED_BUFFER secrets = {0};
    buffer_append(&secrets, step->sandbox->secrets.data, step->sandbox->secrets.size);
    buffer_append(&secrets, step->secrets.data, step->secrets.size);
    worker_list_secrets(step->sandbox, &secrets);
    record_set_reply(step->ended, reply, &secrets);
    if (record_is_large(step->ended)) {
        step->reply = protobuf_clone(reply);
        workers_run(step->sandbox->node->workers, store_outcome, on_outcome_stored, step);
    } else {
        commit(step, reply);
    }
}

static void on_init_done(void *context, const Dsec__V1__InitReply *reply)
{
    struct step *step = context;
    struct dsec_error err;
    step->link_call = NULL;
    step->feeder = NULL;
    if (!reply)
        return;
    Dsec__V1__InitError__Kind refusal =
        reply->error ? reply->error->kind : DSEC__V1__INIT_ERROR__KIND__KIND_UNSPECIFIED;
    if (refusal == DSEC__V1__INIT_ERROR__KIND__LIMIT) {
        /* Nothing was done and it may work later, so the key stays free. */
        for (struct call *call; (call = next_waiter(step));) {
            Dsec__V1__SandboxReply answer = DSEC__V1__SANDBOX_REPLY__INIT;
            answer.reply = (Dsec__V1__InitReply *)reply;
            call_answer(call, &answer);
        }
    } else if (refusal != DSEC__V1__INIT_ERROR__KIND__NOT_FOUND || !step->is_join) {
        int status = sandbox_vet(step->sandbox, reply, step->record->time_ms, false, &err);
        if (status == 0)
            end_with_reply(step, reply);
        else if (status != DSEC_SANDBOX_ENDED)
            end_with_error(step, results_error(&err));
        return;
    }
    link_acknowledge(step->sandbox->link, step->id);
    forget(step);
}

static void on_packed(void *context, const Dsec__V1__PackedLayer *packed,
                      const struct dsec_error *failure)
{
    struct step *step = context;
    if (packed) {
        step->ended = protobuf_clone(step->record);
        step->ended->packed = protobuf_clone(packed);
        commit(step, NULL);
        return;
    }
    for (struct call *call; failure->code == DSEC_SANDBOX_ENDED && (call = next_waiter(step));)
        call_fail_as_ended(call);
    fail_waiters(step, failure);
    forget(step);
}

static void on_input_sent(void *context, UNUSED struct machine_answer *answer,
                          const struct dsec_error *failure)
{
    struct step *step = context;
    step->with_machine = false;
    if (!failure) {
        step->ended = protobuf_clone(step->record);
        commit(step, NULL);
    } else if (failure->code == DSEC_INVALID) {
        fail_waiters(step, failure);
        forget(step);
    } else if (failure->code == DSEC_SANDBOX_ENDED || step->sandbox->slot.record->ending) {
        /* The sandbox's ending will end it. */
        step->join_at_ms = clock_now_ms() + RECORD_RETRY_MS;
        sandbox_changed(step->sandbox);
    } else {
        end_with_error(step, results_error(failure));
    }
}

/* Streamed input */

static void on_init_writable(void *context)
{
    const struct step *step = context;
    if (step->feeder)
        rpc_resume(step->feeder->stream);
}

bool step_feed(struct step *step, const struct call *call, const Dsec__V1__Chunk *chunk)
{
    if (step->feeder != call)
        return true;
    step->input_bytes += chunk->data.len;
    if (step->input_bytes > RECORD_STREAM_BYTES_MAX)
        buffer_clear(&step->input);
    else if (chunk->data.len > 0)
        buffer_append(&step->input, chunk->data.data, chunk->data.len);
    if (step->input_digest)
        digest_add(step->input_digest, chunk->data.data, chunk->data.len);
    if (chunk->end)
        step->feeder = NULL;
    if (chunk->end && step->input_digest) {
        char digest[DIGEST_TEXT_BYTES];
        digest_end(pointer_move(&step->input_digest), digest);
        step->record->input_digest = text_copy(digest);
    }
    return link_call_send(step->link_call, chunk) || chunk->end;
}

void step_undo_unfed(struct call *call)
{
    struct step *step = call->step;
    if (!step || step->feeder != call)
        return;
    /* Others may have joined, and cannot be ended from inside a walk over the sandbox's calls: they
     * hear of it when init is next asked about the step. */
    link_call_cancel(pointer_move(&step->link_call));
    step->feeder = NULL;
    call->step = NULL;
    if (!next_waiter(step))
        forget(step);
}

void step_leave(struct step *step, const struct call *call)
{
    if (step->feeder == call)
        step->feeder = NULL;
}

/* Beginning */

static int ask_init(struct step *step, const Dsec__V1__InitRequest *request, struct dsec_error *err)
{
    static const struct link_call_handlers handlers = {.done = on_init_done,
                                                       .writable = on_init_writable};
    Dsec__V1__InitRequest named = *request;
    named.id = step->id;
    step->is_join = request->call_case == DSEC__V1__INIT_REQUEST__CALL_JOIN;
    return link_call_start(step->sandbox->link, &named, &handlers, step, &step->link_call, err);
}

static int check_secrets(const struct sandbox *sandbox, struct dsec_error *err)
{
    if (secrets_are_missing(sandbox))
        return dsec_fail(err, DSEC_CONFLICT, 0,
                         "the sandbox has not been given its secrets: attach to it with secrets=");
    return 0;
}

static int note_pending(struct step *step, struct dsec_error *err)
{
    struct node *node = step->sandbox->node;
    random_hex(step->id, sizeof(step->id));
    journal_put_pending(node->journal, step->id, step->record);
    return node_commit(node, err);
}

static int dispatch(struct step *step, struct call *call, struct dsec_error *err)
{
    if (check_secrets(step->sandbox, err) < 0)
        return err->code;
    if (!step->record->machine)
        record_list_secrets(call->message->request, &step->secrets);
    if (note_pending(step, err) < 0)
        return err->code;
    if (step->record->machine) {
        step->with_machine = true;
        step->sandbox->ops->machine->input(step->sandbox->box, step->record->machine, on_input_sent,
                                           step);
        return 0;
    }
    if (ask_init(step, call->message->request, err) < 0)
        return err->code;
    if (record_takes_stream(call->message)) {
        step->feeder = call;
        step->input_digest = step->record->key[0] ? digest_begin() : NULL;
    }
    /* It may be large, and the step long. */
    protobuf_free(pointer_move(&call->message->request));
    call->message->body_case = DSEC__V1__SANDBOX_CALL__BODY__NOT_SET;
    return 0;
}

static void begin_pack(struct step *step, const Dsec__V1__PackCall *pack)
{
    const Dsec__V1__SlotRecord *record = step->sandbox->slot.record;
    Dsec__V1__LayerPackRequest request = DSEC__V1__LAYER_PACK_REQUEST__INIT;
    request.exclude = pack->exclude;
    request.n_exclude = pack->n_exclude;
    request.scrub_git = pack->scrub_git;
    request.n_scrub_git = pack->n_scrub_git;
    request.project = record->subject->project;
    request.name = pack->name;
    SCOPED_MEMORY char *source = text_format("pack_diff:%s", step->sandbox->id);
    request.source = source;
    request.with_lowers = pack->with_lowers;
    if (pack->with_lowers && record->plan)
        request.config = record->plan->config;
    step->capture = capture_new(step->sandbox, &request, on_packed, step);
    if (pack->memory)
        capture_add_memory(step->capture);
}

void step_begin(struct call *call)
{
    struct sandbox *sandbox = call->sandbox;
    Dsec__V1__SandboxCall__BodyCase kind = call->message->body_case;
    struct dsec_error err;
    if (sandbox->slot.record->usage->steps >= STEPS_PER_SANDBOX_MAX) {
        dsec_error_set(&err, DSEC_QUOTA, 0, "a sandbox takes at most %d steps",
                       STEPS_PER_SANDBOX_MAX);
        call_fail(call, &err);
        return;
    }
    if ((kind == DSEC__V1__SANDBOX_CALL__BODY_REQUEST && !call_reach_init(call)) ||
        (kind == DSEC__V1__SANDBOX_CALL__BODY_MACHINE && !machine_reach(call)))
        return;
    /* Only the node begins this one. Clients join it. */
    if (sandbox->worker && text_equal(call->record->key, WORKER_STEP)) {
        if (check_secrets(sandbox, &err) < 0)
            call_fail(call, &err);
        else
            call_ask_to_retry(call, "the worker's command has not started yet");
        return;
    }

    struct step *step = step_new(sandbox, pointer_move(&call->record));
    call->step = step;
    if (kind == DSEC__V1__SANDBOX_CALL__BODY_PACK) {
        begin_pack(step, call->message->pack);
    } else if (dispatch(step, call, &err) < 0) {
        fail_waiters(step, &err);
        forget(step);
    }
}

void step_begin_own(struct sandbox *sandbox, Dsec__V1__Step *record,
                    const Dsec__V1__InitReply *refusal)
{
    struct step *step = step_new(sandbox, record);
    struct dsec_error err;
    if (note_pending(step, &err) < 0 || (!refusal && ask_init(step, record->request, &err) < 0))
        forget(step);
    else if (refusal)
        on_init_done(step, refusal);
}

/* A sandbox's steps */

static bool restore(void *context, const char *id, void *message)
{
    Dsec__V1__Step *record = message;
    struct sandbox *sandbox = sandbox_find(context, record->subject->sandbox_id);
    if (sandbox)
        (void)text_put(step_new(sandbox, record)->id, STEP_ID_SIZE, "%s", id);
    else
        protobuf_free(record);
    return true;
}

int steps_restore(struct node *node, struct dsec_error *err)
{
    return journal_list_pending(node->journal, restore, node, err);
}

static bool is_adrift(const struct step *step)
{
    return step->id[0] && !step->link_call && !step->with_machine && !step->ended;
}

bool steps_are_adrift(const struct sandbox *sandbox)
{
    const struct step *step;
    DL_FOREACH(sandbox->steps, step) {
        if (is_adrift(step))
            return true;
    }
    return false;
}

void steps_join(struct sandbox *sandbox)
{
    Dsec__V1__InitJoin join = DSEC__V1__INIT_JOIN__INIT;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_JOIN;
    request.join = &join;
    /* Unlike init, a machine cannot say what became of a step, so none is sent to it twice. */
    static const struct dsec_error cut_short = {
        DSEC_PLATFORM, 0, "the node lost track of this input: some or all of it may have arrived"};
    struct step *step, *next;
    DL_FOREACH_SAFE(sandbox->steps, step, next) {
        struct dsec_error err;
        if (!is_adrift(step) || clock_now_ms() < step->join_at_ms)
            continue;
        if (step->record->machine)
            end_with_error(step, results_error(&cut_short));
        else if (sandbox->link)
            (void)ask_init(step, &request, &err); /* The next tick tries again. */
    }
}

void steps_disconnect(struct sandbox *sandbox)
{
    const Dsec__V1__Ending *ending = sandbox->slot.record->ending;
    struct step *step, *next;
    DL_FOREACH_SAFE(sandbox->steps, step, next) {
        struct dsec_error text;
        step->link_call = NULL;
        step->feeder = NULL;
        if (ending && is_adrift(step))
            end_with_error(step, results_ended(ending, &text));
    }
}

bool steps_include(const struct sandbox *sandbox, const char *id)
{
    const struct step *step;
    DL_FOREACH(sandbox->steps, step) {
        if (text_equal(step->id, id))
            return true;
    }
    return false;
}

bool steps_have_key(const struct sandbox *sandbox, const char *key)
{
    const struct step *step;
    DL_FOREACH(sandbox->steps, step) {
        if (text_equal(step->record->key, key))
            return true;
    }
    return false;
}

void steps_drop(struct sandbox *sandbox)
{
    struct step *step, *next;
    DL_FOREACH_SAFE(sandbox->steps, step, next) {
        step_free(step);
    }
}
