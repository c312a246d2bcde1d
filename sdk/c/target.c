#include "sdk/c/target.h"

#include "common/base/memory.h"
#include "common/base/text.h"
#include "sdk/c/client.h"

/* Most names of most targets are empty, and share this. */
static const char no_name[] = "";

static char *copy_name(const char *name)
{
    return name && *name ? text_copy(name) : (char *)no_name;
}

static void free_name(char *name)
{
    if (name != no_name)
        free(name);
}

static void fill(struct target *target, const struct target *from)
{
    atomic_init(&target->references, 1);
    target->client = from->client;
    target->job = copy_name(from->job);
    target->job_id = copy_name(from->job_id);
    target->epoch = from->epoch;
    target->episode = copy_name(from->episode);
    target->episode_id = copy_name(from->episode_id);
    target->sandbox = copy_name(from->sandbox);
    target->sandbox_id = copy_name(from->sandbox_id);
    target->temporary = from->temporary;
    target->address = copy_name(NULL);
}

void target_init(struct target *target, struct dsec_client *client)
{
    fill(target, &(struct target){.client = client});
}

struct target *target_derive(const struct target *parent)
{
    struct target *target = memory_new(1, sizeof *target);
    fill(target, parent);
    target_hold(target_of(target->client));
    return target;
}

struct target *target_answered(const struct target *parent, const Dsec__V1__Answer *answer)
{
    struct target *target = target_derive(parent);
    if (answer->job) {
        target_set(&target->job, answer->job->name);
        target_set(&target->job_id, answer->job->id);
    }
    if (answer->episode) {
        target_set(&target->episode, answer->episode->name);
        target_set(&target->episode_id, answer->episode->id);
    }
    if (answer->sandbox) {
        target_set(&target->sandbox, answer->sandbox->name);
        target_set(&target->sandbox_id, answer->sandbox->id);
        target_set(&target->address, answer->sandbox->address);
    }
    return target;
}

struct target *target_job(const struct target *parent, const char *name)
{
    if (!parent)
        return NULL;
    struct target *target = target_derive(target_of(parent->client));
    target_set(&target->job, name);
    return target;
}

struct target *target_episode(const struct target *parent, const char *name)
{
    struct target *target = target_sandbox(parent, "");
    if (target) {
        target_set(&target->episode, name);
        target_set(&target->episode_id, "");
    }
    return target;
}

struct target *target_sandbox(const struct target *parent, const char *name)
{
    if (!parent)
        return NULL;
    struct target *target = target_derive(parent);
    target_set(&target->sandbox, name);
    target_set(&target->sandbox_id, "");
    return target;
}

void target_set(char **member, const char *text)
{
    if (*member && text_equal(*member, text))
        return;
    char *copy = copy_name(text);
    free_name(*member);
    *member = copy;
}

struct target *target_hold(struct target *target)
{
    atomic_fetch_add(&target->references, 1);
    return target;
}

static bool let_go(struct target *target)
{
    if (atomic_fetch_sub(&target->references, 1) > 1)
        return false;
    free_name(target->job);
    free_name(target->job_id);
    free_name(target->episode);
    free_name(target->episode_id);
    free_name(target->sandbox);
    free_name(target->sandbox_id);
    free((void *)target->secrets);
    free_name(target->address);
    return true;
}

void target_release(struct target *target)
{
    if (!target)
        return;
    struct dsec_client *client = target->client;
    if (target != target_of(client)) {
        if (!let_go(target))
            return;
        free(target);
    }
    if (let_go(target_of(client)))
        client_destroy(client);
}

const char *dsec_job_name(const struct dsec_job *job)
{
    return target_of(job)->job;
}

const char *dsec_job_id(const struct dsec_job *job)
{
    return target_of(job)->job_id;
}

const char *dsec_episode_name(const struct dsec_episode *episode)
{
    return target_of(episode)->episode;
}

const char *dsec_sandbox_id(const struct dsec_sandbox *sandbox)
{
    return target_of(sandbox)->sandbox_id;
}

const char *dsec_sandbox_name(const struct dsec_sandbox *sandbox)
{
    return target_of(sandbox)->sandbox;
}

void dsec_job_free(struct dsec_job *job)
{
    target_release(target_of(job));
}

void dsec_episode_free(struct dsec_episode *episode)
{
    target_release(target_of(episode));
}

void dsec_sandbox_free(struct dsec_sandbox *sandbox)
{
    target_release(target_of(sandbox));
}
