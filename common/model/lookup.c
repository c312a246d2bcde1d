/* Questions about a model. */
#include "common/base/text.h"
#include "common/model/private.h"

void model_job_key(const char *project, const char *job, char ret_key[MODEL_KEY_SIZE])
{
    size_t length = strnlen(project, MODEL_KEY_SIZE - 2);
    memcpy(ret_key, project, length);
    ret_key[length++] = '/';
    text_put(ret_key + length, MODEL_KEY_SIZE - length, "%s", job);
}

struct model_job *model_job(const struct model *model, const char *id)
{
    struct model_job *job;
    HASH_FIND_STR(model->jobs, id, job);
    return job;
}

struct model_job *model_job_named(const struct model *model, const char *project, const char *name)
{
    char key[MODEL_KEY_SIZE];
    model_job_key(project, name, key);
    struct model_job *job;
    HASH_FIND(key_hh, model->jobs_by_key, key, strlen(key), job);
    return job;
}

struct model_episode *model_episode(const struct model *model, const char *id)
{
    struct model_episode *episode;
    HASH_FIND_STR(model->episodes, id, episode);
    return episode;
}

struct model_episode *model_episode_named(const struct model_job *job, const char *name)
{
    struct model_episode *episode;
    HASH_FIND(name_hh, job->episodes_by_name, name, strlen(name), episode);
    return episode;
}

struct model_sandbox *model_sandbox(const struct model *model, const char *id)
{
    struct model_sandbox *sandbox;
    HASH_FIND_STR(model->sandboxes, id, sandbox);
    return sandbox;
}

struct model_sandbox *model_sandbox_named(const struct model_episode *episode, const char *name)
{
    for (struct model_sandbox *sandbox = episode->sandboxes; sandbox; sandbox = sandbox->next)
        if (text_equal(sandbox->name, name) && !model_sandbox_void(sandbox))
            return sandbox;
    return NULL;
}

struct model_host *model_host(const struct model *model, const char *name, uint64_t incarnation)
{
    char key[MODEL_KEY_SIZE];
    size_t size = state_host_key(name, incarnation, key);
    struct model_host *host;
    HASH_FIND(hh, model->hosts, key, size, host);
    return host;
}

struct model_host *model_link_host(const struct model_episode *episode, const char *link)
{
    if (!*link)
        return NULL;
    for (struct model_sandbox *sandbox = episode->sandboxes; sandbox; sandbox = sandbox->next)
        if (sandbox->plan && sandbox->host && text_equal(sandbox->plan->message->spec->link, link))
            return sandbox->host;
    return NULL;
}

const Dsec__V1__Image *model_pinned(const struct model_job *job, const char *reference)
{
    struct model_pin *pin;
    HASH_FIND_STR(job->pins, reference, pin);
    return pin ? pin->image : NULL;
}

const uint64_t *model_step(const struct model_episode *episode, uint64_t step)
{
    for (size_t i = 0; i < episode->step_count; i++)
        if (episode->steps[2 * i] == step)
            return &episode->steps[2 * i + 1];
    return NULL;
}

const struct model_request *model_request(const struct model *model, int64_t offset)
{
    struct model_request *request;
    HASH_FIND(hh, model->requests, &offset, sizeof(offset), request);
    return request;
}

bool model_request_answered(const struct model *model, int64_t offset)
{
    const struct model_request *request = model_request(model, offset);
    return offset < model->requests_done || (request && request->answered);
}

bool model_request_recent(const struct model *model, const char *id)
{
    const struct model_recent *recent;
    HASH_FIND_STR(model->recent, id, recent);
    return recent != NULL;
}

bool model_sandbox_live(const struct model_sandbox *sandbox)
{
    return sandbox->plan != NULL;
}

bool model_sandbox_works(const struct model_sandbox *sandbox)
{
    return sandbox->worker && sandbox->state == DSEC__V1__SANDBOX_STATE__SANDBOX_RUNNING &&
           !sandbox->ending && !sandbox->expired;
}

bool model_sandbox_void(const struct model_sandbox *sandbox)
{
    return !model_sandbox_live(sandbox) &&
           (sandbox->grader ? !sandbox->verdict : !sandbox->started);
}

Dsec__V1__Want model_sandbox_want(const struct model_sandbox *sandbox)
{
    if (sandbox->ending)
        return DSEC__V1__WANT__WANT_DEAD;
    if (sandbox->episode->job->state == DSEC__V1__JOB_STATE__JOB_PREEMPTED)
        return DSEC__V1__WANT__WANT_PREEMPTED;
    return sandbox->pause_wanted ? DSEC__V1__WANT__WANT_PAUSED : DSEC__V1__WANT__WANT_RUNNING;
}

struct model_resources model_resources_of(const Dsec__V1__SandboxSpec *spec)
{
    /* A machine's overhead is at most its guest's kernel and services, and its monitor. */
    enum { CONTAINER_BASE_MB = 1, MACHINE_BASE_MB = 192, MACHINE_OVERHEAD_MB = 512 };
    bool is_machine = *spec->backend && strcmp(spec->backend, "container") != 0;
    return (struct model_resources){.cpu_millis = spec->cpu_millis,
                                    .memory_mb = (uint64_t)spec->memory_mb +
                                                 (is_machine ? MACHINE_OVERHEAD_MB : 0),
                                    .disk_mb = spec->disk_mb,
                                    .sandboxes = 1,
                                    .base_mb = is_machine ? MACHINE_BASE_MB : CONTAINER_BASE_MB};
}

uint64_t model_resources_expected_mb(const struct model_resources *fresh, uint64_t guess_mb)
{
    uint64_t expected_mb = fresh->base_mb + fresh->sandboxes * guess_mb;
    return expected_mb < fresh->memory_mb ? expected_mb : fresh->memory_mb;
}

void model_resources_add(struct model_resources *sum, const struct model_resources *part)
{
    sum->cpu_millis += part->cpu_millis;
    sum->memory_mb += part->memory_mb;
    sum->disk_mb += part->disk_mb;
    sum->sandboxes += part->sandboxes;
    sum->base_mb += part->base_mb;
}

static uint64_t less(uint64_t sum, uint64_t part)
{
    return sum > part ? sum - part : 0;
}

void model_resources_subtract(struct model_resources *sum, const struct model_resources *part)
{
    sum->cpu_millis = less(sum->cpu_millis, part->cpu_millis);
    sum->memory_mb = less(sum->memory_mb, part->memory_mb);
    sum->disk_mb = less(sum->disk_mb, part->disk_mb);
    sum->sandboxes = less(sum->sandboxes, part->sandboxes);
    sum->base_mb = less(sum->base_mb, part->base_mb);
}
