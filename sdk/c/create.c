#include "sdk/c/create.h"

#include <math.h>
#include <string.h>

#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "sdk/c/ask.h"
#include "sdk/c/client.h"
#include "sdk/c/image.h"
#include "sdk/c/job.h"
#include "sdk/c/node.h"
#include "sdk/c/options.h"

enum { EPISODE_SUFFIX_SIZE = 13, CPUS_MAX = 1000000, LOSSES_MAX = 3 };

struct creation {
    const char *name;
    Dsec__V1__Request *request;
    const char **secrets;
    int64_t extra_ms;
    struct target *sandbox; /* By name. */
    unsigned imports;
    unsigned losses;           /* Of nodes, each before the sandbox had started there. */
    struct dsec_call *refusal; /* Kept while the throw-away job is looked at. */
    struct dsec_call *created; /* Kept while the secrets go out. */
};

static void start(struct dsec_call *call);
static void answered(struct dsec_call *call, struct dsec_call *child);

static void send_request(struct dsec_call *call, UNUSED struct dsec_call *child)
{
    struct creation *creation = call->state;
    uint64_t timeout_ms = creation->request->timeout_ms;
    int64_t patience_ms = (int64_t)(timeout_ms ? timeout_ms : DEFAULT_TIMEOUT_MS) +
                          creation->extra_ms + call->target->client->retry_ms;
    call_try(call, ask(creation->sandbox, creation->request, patience_ms), answered);
}

static struct dsec_call *send_secrets(struct target *sandbox, const char *const *secrets)
{
    Dsec__V1__SecretsCall body = DSEC__V1__SECRETS_CALL__INIT;
    SCOPED_MEMORY ProtobufCBinaryData *values = bytes_of_list(secrets);
    body.env = values;
    body.n_env = list_count(secrets);
    Dsec__V1__SandboxCall message = DSEC__V1__SANDBOX_CALL__INIT;
    message.body_case = DSEC__V1__SANDBOX_CALL__BODY_SECRETS;
    message.secrets = &body;
    return node_call(sandbox, &message, NULL, NULL, NULL);
}

static void secrets_sent(struct dsec_call *call, struct dsec_call *child)
{
    /* A sandbox that has ended needs none, and can still replay its steps. */
    bool needed = child->error->code != DSEC_OK && !*child->result.reason;
    call_adopt(call, needed ? child : ((struct creation *)call->state)->created);
}

/* The throw-away job ends when its lease runs out, as when this process was stopped for a while. */
static void job_inspected(struct dsec_call *call, struct dsec_call *child)
{
    struct creation *creation = call->state;
    const Dsec__V1__Answer *answer = child->message;
    if (!answer || (answer->job && answer->job->state == DSEC__V1__JOB_STATE__JOB_RUNNING)) {
        call_adopt(call, creation->refusal);
        return;
    }
    job_forget_temporary(creation->sandbox);
    start(call);
}

static void refused(struct dsec_call *call, struct dsec_call *child)
{
    struct creation *creation = call->state;
    const Dsec__V1__Answer *answer = child->message;
    const char *missing = answer && answer->error ? answer->error->missing_image : "";
    enum dsec_code code = child->error->code;
    bool maybe_gone = code == DSEC_PREEMPTED || code == DSEC_SANDBOX_ENDED ||
                      (code == DSEC_NOT_FOUND && !*missing);
    if (image_names_registry(missing) && creation->imports++ <= CHECK_IMAGES_MAX) {
        call_then(call, image_pull(call->target, missing), send_request);
    } else if (code == DSEC_SANDBOX_LOST &&
               creation->request->body_case == DSEC__V1__REQUEST__BODY_CREATE &&
               creation->losses++ < LOSSES_MAX) {
        /* It never ran, so its name is free. The new one has an id of its own, and cannot be
         * confused with what the lost node may yet report. */
        send_request(call, NULL);
    } else if (maybe_gone && creation->sandbox->temporary && !creation->refusal) {
        creation->refusal = call_hold(child);
        SCOPED(target_release) struct target *job = target_episode(creation->sandbox, "");
        call_try(call, ask_inspect(job, 0), job_inspected);
    } else {
        call_adopt(call, child);
    }
}

static void answered(struct dsec_call *call, struct dsec_call *child)
{
    struct creation *creation = call->state;
    if (child->error->code != DSEC_OK) {
        refused(call, child);
        return;
    }
    const Dsec__V1__Answer *answer = child->message;
    struct target *sandbox = target_answered(creation->sandbox, answer);
    sandbox->secrets = list_copy(creation->secrets);
    call_yield(call, HANDLE_SANDBOX, sandbox);
    if (!answer->sandbox) {
        call_fail(call, DSEC_PLATFORM, "the answer to a create has no sandbox");
    } else if (creation->secrets[0] && !answer->sandbox->ending) {
        creation->created = call_hold(child);
        call_try(call, send_secrets(sandbox, creation->secrets), secrets_sent);
    } else {
        /* Its many parts are cheapest to free here and now. */
        if (creation->request->body_case == DSEC__V1__REQUEST__BODY_CREATE)
            protobuf_free(pointer_move(&child->message));
        call_adopt(call, child);
    }
}

static void job_opened(struct dsec_call *call, UNUSED struct dsec_call *child)
{
    start(call);
}

static void start(struct dsec_call *call)
{
    struct creation *creation = call->state;
    struct dsec_client *client = call->target->client;
    bool temporary = !*call->target->job;
    if (temporary && !client->temporary_job) {
        call_then(call, job_open_temporary(client), job_opened);
        return;
    }
    target_release(creation->sandbox);
    creation->sandbox =
        target_sandbox(temporary ? client->temporary_job : call->target, creation->name);
    creation->sandbox->temporary = temporary;
    if (temporary) {
        char suffix[EPISODE_SUFFIX_SIZE];
        random_hex(suffix, sizeof suffix);
        target_set(&creation->sandbox->episode, suffix);
    }
    send_request(call, NULL);
}

/* Nobody will get the handle of a throw-away sandbox whose creation failed or was cancelled. */
static void stop(struct dsec_call *call)
{
    struct target *sandbox = ((struct creation *)call->state)->sandbox;
    if (call->error->code != DSEC_OK && sandbox && sandbox->temporary)
        create_discard(sandbox);
}

void create_discard(const struct target *sandbox)
{
    SCOPED(target_release) struct target *episode = target_sandbox(sandbox, "");
    call_release(dsec_episode_end((struct dsec_episode *)episode, NULL));
}

static void destroy(struct dsec_call *call)
{
    struct creation *creation = call->state;
    protobuf_free(creation->request);
    target_release(creation->sandbox);
    dsec_call_free(creation->refusal);
    dsec_call_free(creation->created);
}

struct dsec_call *create_sandbox(struct target *where, const char *name,
                                 const Dsec__V1__Request *request, const char *const *secrets,
                                 int64_t extra_ms)
{
    static const struct call_kind kind = {sizeof(struct creation), start, stop, destroy};
    struct dsec_error err;
    if (check_name(NAME_SANDBOX, name, &err) < 0)
        return call_refused(&err);
    struct dsec_call *call = call_new(where, &kind);
    *(struct creation *)call->state =
        (struct creation){.name = call_own(call, text_copy(name)),
                          .request = protobuf_clone(request),
                          .secrets = call_own(call, list_copy(secrets)),
                          .extra_ms = extra_ms};
    return call_submit(call);
}

static int check_options(const struct dsec_sandbox_options *options, struct dsec_error *err)
{
    if (!(options->cpus == 0 || (options->cpus >= 0.001 && options->cpus <= CPUS_MAX)))
        return dsec_fail(err, DSEC_INVALID, 0, "cpus is %g, which is no number of processors",
                         options->cpus);
    if (options_range("memory_mb", options->memory_mb, UINT32_MAX, err) < 0 ||
        options_range("disk_mb", options->disk_mb, UINT32_MAX, err) < 0 ||
        options_range("pids", options->pids, UINT32_MAX, err) < 0 ||
        options_variables("env", options->env, err) < 0 ||
        options_variables("secrets", options->secrets, err) < 0 ||
        options_time("idle_timeout", options->idle_timeout_ms, err) < 0 ||
        options_time("pause_after", options->pause_after_ms, err) < 0 ||
        options_time("sample_every", options->sample_every_ms, err) < 0 ||
        options_time("ttl", options->ttl_ms, err) < 0)
        return err->code;
    return options_time("create_timeout", options->create_timeout_ms, err);
}

/* Borrows from the options, and leaves the network and the secrets' names to the caller. */
static Dsec__V1__SandboxSpec spec_of(const char *image, const struct dsec_sandbox_options *options)
{
    Dsec__V1__SandboxSpec spec = DSEC__V1__SANDBOX_SPEC__INIT;
    spec.image = (char *)image;
    SET_LIST(spec, layers, options->layers);
    spec.backend = (char *)options->backend;
    spec.runtime = (char *)options->runtime;
    spec.cpu_millis = (uint32_t)lround(options->cpus * 1000);
    spec.memory_mb = (uint32_t)options->memory_mb;
    spec.disk_mb = (uint32_t)options->disk_mb;
    spec.pids = (uint32_t)options->pids;
    SET_LIST(spec, env, options->env);
    spec.user = (char *)options->user;
    spec.start = options->start != 0;
    spec.link = (char *)options->link;
    SET_LIST(spec, protect, options->protect);
    SET_LIST(spec, devices, options->devices);
    SET_LIST(spec, node_labels, options->node_labels);
    spec.exclusive_devices = options->exclusive_devices != 0;
    spec.ends_episode = options->ends_episode != 0;
    spec.qos = (char *)options->qos;
    spec.idle_timeout_ms = options_ms(options->idle_timeout_ms, 0, 0);
    spec.pause_after_ms = options_ms(options->pause_after_ms, 0, 0);
    spec.ttl_ms = options_ms(options->ttl_ms, 0, OPTIONS_MS_MAX);
    spec.metadata = (char *)options->metadata;
    spec.pause_at_ttl = options->pause_at_ttl != 0;
    spec.stay_paused = options->stay_paused != 0;
    spec.unpinned = options->unpinned != 0;
    spec.start_at_home = options->start_at_home != 0;
    spec.sample_every_ms = options_ms(options->sample_every_ms, 0, 0);
    return spec;
}

struct dsec_call *create_from_options(struct target *where, const char *image,
                                      const struct dsec_sandbox_options *options,
                                      Dsec__V1__WorkerSpec *worker)
{
    struct dsec_sandbox_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 || check_options(&ours, &err) < 0)
        return call_refused(&err);
    Dsec__V1__SandboxSpec borrowed = spec_of(image, &ours);
    Dsec__V1__NetworkPolicy network = DSEC__V1__NETWORK_POLICY__INIT;
    SET_LIST(network, allow, ours.network);
    borrowed.worker = worker;
    borrowed.network = network.n_allow ? &network : NULL;
    SET_LIST(borrowed, secret_names, ours.secrets);
    SCOPED_MESSAGE Dsec__V1__SandboxSpec *spec = protobuf_clone(&borrowed);
    for (size_t i = 0; i < spec->n_secret_names; i++)
        *strchrnul(spec->secret_names[i], '=') = '\0';
    if (check_spec(spec, &err) < 0)
        return call_refused(&err);

    Dsec__V1__CreateSandbox body = DSEC__V1__CREATE_SANDBOX__INIT;
    body.spec = spec;
    REQUEST(request, CREATE, create, &body);
    request.timeout_ms = options_ms(ours.create_timeout_ms, 0, OPTIONS_MS_MAX);
    return create_sandbox(where, ours.name ? ours.name : "main", &request, ours.secrets, 0);
}

struct dsec_call *dsec_sandbox_open(struct dsec_episode *episode, const char *image,
                                    const struct dsec_sandbox_options *options)
{
    return create_from_options(target_of(episode), image, options, NULL);
}

struct dsec_call *dsec_sandbox_temporary(struct dsec_client *client, const char *image,
                                         const struct dsec_sandbox_options *options)
{
    return create_from_options(target_of(client), image, options, NULL);
}
