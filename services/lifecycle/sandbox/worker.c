#include "services/lifecycle/sandbox/worker.h"

#include <string.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/worker.h"
#include "services/lifecycle/network/passage.h"
#include "services/lifecycle/serve/record.h"
#include "services/lifecycle/serve/step.h"

enum { OUTPUT_BYTES_DEFAULT = 1024 * 1024, RETRY_MS = 1000 };
#define NEVER_S INT64_C(253402300799) /* The end of the year 9999. */

struct worker {
    char token[TOKEN_TEXT_SIZE];
    struct passage *passage;
    bool spawning;
    int64_t retry_at_ms;
};

static ProtobufCBinaryData bytes_of(char *text)
{
    return (ProtobufCBinaryData){strlen(text), (uint8_t *)text};
}

/* The same text each time, so the node need not keep it anywhere. */
static int mint(const struct sandbox *sandbox, char ret_token[TOKEN_TEXT_SIZE],
                struct dsec_error *err)
{
    const Dsec__V1__Subject *subject = sandbox->slot.record->subject;
    const Dsec__V1__WorkerMaker *maker = sandbox->slot.record->plan->spec->worker->maker;
    struct token_claims claims = {.role = TOKEN_ROLE_WORKER,
                                  .grant_offset = maker ? maker->grant_offset : 0,
                                  .expires_s =
                                      maker && maker->expires_s ? maker->expires_s : NEVER_S};
    (void)text_put(claims.project, sizeof claims.project, "%s", subject->project);
    (void)text_put(claims.job, sizeof claims.job, "%s", subject->job);
    (void)text_put(claims.grant, sizeof claims.grant, "%s", maker ? maker->grant : "");
    (void)text_put(claims.job_id, sizeof claims.job_id, "%s", subject->job_id);
    (void)text_put(claims.episode_id, sizeof claims.episode_id, "%s", subject->episode_id);
    (void)text_put(claims.sandbox_id, sizeof claims.sandbox_id, "%s", sandbox->id);
    (void)text_put(claims.episode, sizeof claims.episode, "%s", subject->episode);
    struct token_key key;
    if (token_key_load(config_text(sandbox->node->service->config, "auth.secret_file"), &key, err) <
        0)
        return err->code;
    int status = token_issue(&key, &claims, ret_token, err);
    explicit_bzero(&key, sizeof key);
    return status;
}

int worker_open(struct sandbox *sandbox, struct dsec_error *err)
{
    if (sandbox->worker || !sandbox->slot.record->plan->spec->worker)
        return 0;
    const struct service *service = sandbox->node->service;
    SCOPED_MEMORY struct worker *worker = memory_new(1, sizeof *worker);
    SCOPED_FD namespace_fd = -1;
    if (mint(sandbox, worker->token, err) < 0 ||
        sandbox->ops->open_network(sandbox->box, &namespace_fd, err) < 0 ||
        passage_open(service->loop, service->config, namespace_fd, &worker->passage, err) < 0)
        return dsec_wrap(err, "lead the worker to the gateway");
    sandbox->worker = pointer_move(&worker);
    return 0;
}

void worker_close(struct sandbox *sandbox)
{
    SCOPED_MEMORY struct worker *worker = pointer_move(&sandbox->worker);
    if (worker)
        passage_close(worker->passage);
}

int worker_check_present(const struct node *node, const struct token_claims *claims,
                         struct dsec_error *err)
{
    if (claims->role != TOKEN_ROLE_WORKER)
        return 0;
    const struct sandbox *sandbox = sandbox_find(node, claims->sandbox_id);
    if (sandbox && slot_has_room(&sandbox->slot) && !sandbox->slot.record->ending)
        return 0;
    return dsec_fail(err, DSEC_DENIED, 0, "the worker has ended, or runs on another node");
}

int worker_check_not_ended(const struct node *node, const struct token_claims *claims,
                           struct dsec_error *err)
{
    const struct sandbox *sandbox =
        claims->role == TOKEN_ROLE_WORKER ? sandbox_find(node, claims->sandbox_id) : NULL;
    const Dsec__V1__Ending *ending = sandbox ? sandbox->slot.record->ending : NULL;
    /* After other endings, such as a start that failed, it may be running on another node. */
    if (ending && (ending->reason == DSEC__V1__END_REASON__END_FINISHED ||
                   ending->reason == DSEC__V1__END_REASON__END_STOPPED ||
                   ending->reason == DSEC__V1__END_REASON__END_TTL))
        return dsec_fail(err, DSEC_DENIED, 0, "the worker has ended");
    return 0;
}

static void list(struct buffer *into, const char *name, const char *value)
{
    buffer_format(into, "%s=%s", name, value);
    buffer_append(into, "", 1);
}

void worker_list_settings(const struct sandbox *sandbox, struct buffer *into)
{
    if (!sandbox->worker)
        return;
    list(into, "DSEC_GATEWAY_URL", "http://" PASSAGE_ADDRESS);
    list(into, "DSEC_CLIENT_PROJECT", sandbox->slot.record->subject->project);
    list(into, "DSEC_WORKER_NODE", sandbox->node->address);
}

void worker_list_secrets(const struct sandbox *sandbox, struct buffer *into)
{
    if (sandbox->worker)
        list(into, "DSEC_AUTH_TOKEN", sandbox->worker->token);
}

/* The step that a client repeats in order to wait for the result. */
static Dsec__V1__Step *describe_waiting(const struct sandbox *sandbox)
{
    Dsec__V1__ProcessWait wait = DSEC__V1__PROCESS_WAIT__INIT;
    wait.process = WORKER_PROCESS;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_WAIT;
    request.wait = &wait;
    Dsec__V1__SandboxCall call = DSEC__V1__SANDBOX_CALL__INIT;
    call.body_case = DSEC__V1__SANDBOX_CALL__BODY_REQUEST;
    call.request = &request;
    call.step = WORKER_STEP;
    return record_new(&call, sandbox->slot.record->subject);
}

static void on_spawned(void *context, const Dsec__V1__InitReply *reply)
{
    struct sandbox *sandbox = context;
    sandbox->worker->spawning = false;
    if (reply && !(reply->error && reply->error->kind == DSEC__V1__INIT_ERROR__KIND__LIMIT))
        step_begin_own(sandbox, describe_waiting(sandbox), reply->error ? reply : NULL);
}

/* Init starts a process of one name only once, so this may be repeated. */
static int spawn(struct sandbox *sandbox, struct dsec_error *err)
{
    const Dsec__V1__WorkerSpec *spec = sandbox->slot.record->plan->spec->worker;
    SCOPED_MEMORY ProtobufCBinaryData *argv = memory_new(spec->n_argv + 1, sizeof *argv);
    for (size_t i = 0; i < spec->n_argv; i++)
        argv[i] = bytes_of(spec->argv[i]);
    Dsec__V1__CommandSpec command = DSEC__V1__COMMAND_SPEC__INIT;
    command.argv = argv;
    command.n_argv = spec->n_argv;
    command.script = bytes_of(spec->script);
    command.cwd = bytes_of(spec->cwd);
    Dsec__V1__CommandSpawn body = DSEC__V1__COMMAND_SPAWN__INIT;
    body.process = WORKER_PROCESS;
    body.command = &command;
    body.timeout_ms = spec->timeout_ms;
    body.max_output_bytes = spec->max_output ? spec->max_output : OUTPUT_BYTES_DEFAULT;
    body.no_input = true;
    Dsec__V1__InitRequest request = DSEC__V1__INIT_REQUEST__INIT;
    request.call_case = DSEC__V1__INIT_REQUEST__CALL_SPAWN;
    request.spawn = &body;
    const struct link_call_handlers handlers = {.done = on_spawned};
    return link_call_start(sandbox->link, &request, &handlers, sandbox, NULL, err);
}

bool worker_awaits_start(const struct sandbox *sandbox)
{
    return sandbox->worker && !steps_have_key(sandbox, WORKER_STEP);
}

void worker_advance(struct sandbox *sandbox)
{
    struct worker *worker = sandbox->worker;
    if (!worker_awaits_start(sandbox) || worker->spawning || !sandbox->link ||
        !sandbox_is_up(sandbox) || secrets_are_missing(sandbox))
        return;
    SCOPED_MESSAGE Dsec__V1__Step *waiting = describe_waiting(sandbox);
    SCOPED_MESSAGE Dsec__V1__Step *ended = NULL;
    struct dsec_error ignored; /* A later turn tries again. */
    if (journal_find_step(sandbox->node->journal, waiting, &ended, &ignored) < 0)
        return;
    if (ended) {
        sandbox_doom_for(sandbox, DSEC__V1__END_REASON__END_FINISHED, "");
    } else if (clock_now_ms() >= worker->retry_at_ms) {
        worker->retry_at_ms = clock_now_ms() + RETRY_MS;
        worker->spawning = spawn(sandbox, &ignored) == 0;
    }
}

void worker_disconnect(struct sandbox *sandbox)
{
    if (sandbox->worker)
        sandbox->worker->spawning = false;
}
