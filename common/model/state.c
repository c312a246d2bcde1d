/* Makes, links and frees the model's parts, and keeps its counts. */
#include <assert.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/private.h"

struct model *model_new(int32_t partition)
{
    struct model *model = memory_new(1, sizeof(*model));
    model->partition = partition;
    return model;
}

static void remove_oldest_recent(struct model *model)
{
    struct model_recent *oldest = model->recent;
    assert(oldest && !oldest->hh.prev);
    HASH_DEL(model->recent, oldest);
    free(oldest);
}

void model_free(struct model *model)
{
    if (!model)
        return;
    struct model_job *job, *next;
    HASH_ITER(hh, model->jobs, job, next)
        state_remove_job(model, job);
    state_forget_requests(model, INT64_MAX);
    while (model->recent)
        remove_oldest_recent(model);
    amounts_clear(&model->used);
    amounts_clear(&model->allowed);
    free(model);
}

void model_observe(struct model *model, const struct model_observer *observer, void *context)
{
    model->observer = observer;
    model->observer_context = context;
}

struct model_job *state_add_job(struct model *model, const char *id, const char *project,
                                const char *name)
{
    struct model_job *job = memory_new(1, sizeof(*job));
    char key[MODEL_KEY_SIZE];
    model_job_key(project, name, key);
    text_put(job->id, sizeof(job->id), "%s", id);
    job->project = text_copy(project);
    job->name = text_copy(name);
    job->key = text_copy(key);
    HASH_ADD_STR(model->jobs, id, job);
    HASH_ADD_KEYPTR(key_hh, model->jobs_by_key, job->key, strlen(job->key), job);
    return job;
}

struct model_episode *state_add_episode(struct model *model, struct model_job *job, const char *id,
                                        const char *name, uint32_t attempt)
{
    struct model_episode *episode = memory_new(1, sizeof(*episode) + strlen(name) + 1);
    text_put(episode->id, sizeof(episode->id), "%s", id);
    episode->name = memcpy(episode + 1, name, strlen(name) + 1);
    episode->job = job;
    episode->attempt = attempt;
    DL_APPEND(job->episodes, episode);
    HASH_ADD_STR(model->episodes, id, episode);
    if (attempt == job->attempt)
        HASH_ADD_KEYPTR(name_hh, job->episodes_by_name, episode->name, strlen(name), episode);
    return episode;
}

struct model_sandbox *state_add_sandbox(struct model *model, struct model_episode *episode,
                                        const char *id, const char *name)
{
    struct model_sandbox *sandbox = memory_new(1, sizeof(*sandbox) + strlen(name) + 1);
    text_put(sandbox->id, sizeof(sandbox->id), "%s", id);
    sandbox->name = memcpy(sandbox + 1, name, strlen(name) + 1);
    sandbox->episode = episode;
    DL_APPEND(episode->sandboxes, sandbox);
    episode->sandbox_count++;
    HASH_ADD_STR(model->sandboxes, id, sandbox);
    return sandbox;
}

void state_add_pin(struct model_job *job, const char *reference, const Dsec__V1__Image *image)
{
    struct model_pin *pin = memory_new(1, sizeof(*pin));
    pin->reference = text_copy(reference);
    pin->image = protobuf_clone(image);
    HASH_ADD_KEYPTR(hh, job->pins, pin->reference, strlen(reference), pin);
}

void state_add_step(struct model_episode *episode, uint64_t step, uint64_t arguments)
{
    episode->steps = memory_resize(episode->steps, episode->step_count + 1, 2 * sizeof(uint64_t));
    episode->steps[2 * episode->step_count] = step;
    episode->steps[2 * episode->step_count++ + 1] = arguments;
}

void state_add_recent(struct model *model, const char *id)
{
    size_t length = strlen(id);
    struct model_recent *recent = memory_new(1, sizeof(*recent) + length + 1);
    memcpy(recent->id, id, length + 1);
    HASH_ADD_KEYPTR(hh, model->recent, recent->id, length, recent);
    if (HASH_COUNT(model->recent) > MODEL_RECENT_MAX)
        remove_oldest_recent(model);
}

struct model_request *state_request(struct model *model, int64_t offset)
{
    struct model_request *request;
    HASH_FIND(hh, model->requests, &offset, sizeof(offset), request);
    if (!request) {
        request = memory_new(1, sizeof(*request));
        request->offset = offset;
        HASH_ADD(hh, model->requests, offset, sizeof(offset), request);
    }
    return request;
}

static void remove_request(struct model *model, struct model_request *request)
{
    HASH_DEL(model->requests, request);
    free(request);
}

void state_forget_requests(struct model *model, int64_t below)
{
    struct model_request *request, *next;
    /* Whichever is shorter: the offsets that are passed over, or the table. */
    if ((uint64_t)(below - model->requests_done) < HASH_COUNT(model->requests)) {
        for (int64_t offset = model->requests_done; offset < below; offset++) {
            HASH_FIND(hh, model->requests, &offset, sizeof(offset), request);
            if (request)
                remove_request(model, request);
        }
    } else {
        HASH_ITER(hh, model->requests, request, next)
            if (request->offset < below)
                remove_request(model, request);
    }
    model->requests_done = below;
}

struct model_plan *state_find_plan(const struct model_job *job, const Dsec__V1__Plan *message)
{
    ProtobufCBinaryData packed = protobuf_pack(message);
    struct model_plan *plan;
    HASH_FIND(hh, job->plans, packed.data, packed.len, plan);
    free(packed.data);
    return plan;
}

struct model_plan *state_plan(struct model_job *job, const Dsec__V1__Plan *message)
{
    struct model_plan *plan = state_find_plan(job, message);
    if (plan)
        return plan;
    ProtobufCBinaryData packed = protobuf_pack(message);
    plan = memory_new(1, sizeof(*plan));
    plan->packed = packed.data;
    plan->message = protobuf_clone(message);
    HASH_ADD_KEYPTR(hh, job->plans, plan->packed, packed.len, plan);
    return plan;
}

static void remove_plan(struct model_job *job, struct model_plan *plan)
{
    HASH_DEL(job->plans, plan);
    protobuf_free(plan->message);
    free(plan->packed);
    free(plan);
}

void state_set_options(struct model_job *job, const Dsec__V1__JobOptions *options)
{
    static const Dsec__V1__JobOptions none = DSEC__V1__JOB_OPTIONS__INIT;
    protobuf_free(job->options);
    job->options = protobuf_clone(options ? options : &none);
    if (job->options->grace_ms == 0)
        job->options->grace_ms = DEFAULT_GRACE_MS;
}

void state_set_settling(struct model_sandbox *sandbox, bool settling)
{
    sandbox->episode->job->settling_count += (size_t)settling - (size_t)sandbox->settling;
    sandbox->settling = settling;
}

void state_enliven(struct model_sandbox *sandbox, struct model_plan *plan)
{
    sandbox->plan = plan;
    plan->users++;
    sandbox->episode->live_count++;
    sandbox->episode->job->live_count++;
}

void state_replan(struct model_sandbox *sandbox, const Dsec__V1__Plan *message)
{
    struct model_plan *before = sandbox->plan;
    sandbox->plan = state_plan(sandbox->episode->job, message);
    sandbox->plan->users++;
    if (--before->users == 0)
        remove_plan(sandbox->episode->job, before);
}

static void leave_host(struct model *model, struct model_sandbox *sandbox)
{
    state_discharge(model, sandbox);
    struct model_resources resources = model_resources_of(sandbox->plan->message->spec);
    model_resources_subtract(&sandbox->host->reserved, &resources);
    DL_DELETE2(sandbox->host->sandboxes, sandbox, host_prev, host_next);
}

void state_retire(struct model *model, struct model_sandbox *sandbox)
{
    struct model_job *job = sandbox->episode->job;
    if (sandbox->host)
        leave_host(model, sandbox);
    if (--sandbox->plan->users == 0)
        remove_plan(job, sandbox->plan);
    sandbox->plan = NULL;
    state_set_settling(sandbox, false);
    sandbox->episode->live_count--;
    job->live_count--;
}

size_t state_host_key(const char *name, uint64_t incarnation, char ret_key[MODEL_KEY_SIZE])
{
    size_t length = strnlen(name, MODEL_KEY_SIZE - sizeof(incarnation));
    memcpy(ret_key, &incarnation, sizeof(incarnation));
    memcpy(ret_key + sizeof(incarnation), name, length);
    return sizeof(incarnation) + length;
}

void state_place(struct model *model, struct model_sandbox *sandbox, const char *node,
                 uint64_t incarnation, const char *address)
{
    struct model_host *host = model_host(model, node, incarnation);
    if (!host) {
        host = memory_new(1, sizeof(*host));
        host->name = text_copy(node);
        host->incarnation = incarnation;
        char key[MODEL_KEY_SIZE];
        size_t size = state_host_key(node, incarnation, key);
        host->key = memory_copy(key, size);
        HASH_ADD_KEYPTR(hh, model->hosts, host->key, size, host);
    }
    if (!host->address || !text_equal(host->address, address)) {
        free(host->address);
        host->address = text_copy(address);
    }
    host->users++;
    sandbox->host = host;
    if (sandbox->plan) {
        struct model_resources resources = model_resources_of(sandbox->plan->message->spec);
        model_resources_add(&host->reserved, &resources);
        DL_APPEND2(host->sandboxes, sandbox, host_prev, host_next);
        state_charge(model, sandbox);
    }
}

void state_unplace(struct model *model, struct model_sandbox *sandbox)
{
    struct model_host *host = sandbox->host;
    if (sandbox->plan)
        leave_host(model, sandbox);
    sandbox->host = NULL;
    if (--host->users > 0)
        return;
    HASH_DEL(model->hosts, host);
    free(host->name);
    free(host->address);
    free(host->key);
    free(host);
}

static void remove_sandbox(struct model *model, struct model_sandbox *sandbox)
{
    if (sandbox->host)
        state_unplace(model, sandbox);
    HASH_DEL(model->sandboxes, sandbox);
    protobuf_free(sandbox->ending);
    protobuf_free(sandbox->verdict);
    free(sandbox->offence);
    free(sandbox->request_id);
    free(sandbox);
}

static void remove_episode(struct model *model, struct model_episode *episode)
{
    struct model_sandbox *sandbox, *next;
    DL_FOREACH_SAFE(episode->sandboxes, sandbox, next)
        remove_sandbox(model, sandbox);
    HASH_DEL(model->episodes, episode);
    protobuf_free(episode->reward);
    protobuf_free(episode->saved);
    free(episode->steps);
    free(episode);
}

void state_remove_job(struct model *model, struct model_job *job)
{
    HASH_CLEAR(name_hh, job->episodes_by_name);
    struct model_episode *episode, *next_episode;
    DL_FOREACH_SAFE(job->episodes, episode, next_episode)
        remove_episode(model, episode);
    struct model_plan *plan, *next_plan;
    HASH_ITER(hh, job->plans, plan, next_plan)
        remove_plan(job, plan);
    struct model_pin *pin, *next_pin;
    HASH_ITER(hh, job->pins, pin, next_pin) {
        HASH_DEL(job->pins, pin);
        protobuf_free(pin->image);
        free(pin->reference);
        free(pin);
    }
    HASH_DELETE(key_hh, model->jobs_by_key, job);
    HASH_DEL(model->jobs, job);
    protobuf_free(job->options);
    free(job->project);
    free(job->name);
    free(job->key);
    free(job);
}
