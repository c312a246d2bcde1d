/* Every creation yields one, so it is written without a tree of values. */
#include "sdk/c/description.h"

#include <string.h>

#include "common/base/json.h"
#include "common/model/model.h"

static void add(struct buffer *text, const char *piece)
{
    buffer_append(text, piece, strlen(piece));
}

static int add_piece(const char *piece, size_t size, void *text)
{
    buffer_append(text, piece, size);
    return 0;
}

/* Takes `value`, which is NULL for a number that JSON cannot hold. */
static void add_value(struct buffer *text, const char *lead, json_t *value)
{
    add(text, lead);
    (void)json_dump_callback(value ? value : json_null(), add_piece, text, JSON_ENCODE_ANY);
    json_decref(value);
}

static void add_text(struct buffer *text, const char *lead, const char *value)
{
    const unsigned char *at = (const unsigned char *)value;
    while (*at >= ' ' && *at < 0x7f && *at != '"' && *at != '\\')
        at++;
    if (*at) {
        add_value(text, lead, json_lenient_text(value));
        return;
    }
    add(text, lead);
    add(text, "\"");
    add(text, value);
    add(text, "\"");
}

static void add_text_or_null(struct buffer *text, const char *lead, const char *value)
{
    if (*value) {
        add_text(text, lead, value);
        return;
    }
    add(text, lead);
    add(text, "null");
}

static void add_sandbox(struct buffer *text, const struct target *target,
                        const Dsec__V1__Answer *answer)
{
    const Dsec__V1__SandboxInfo *sandbox = answer->sandbox;
    const Dsec__V1__Ending *ending = sandbox->ending;
    add_text(text, "\"id\":", sandbox->id);
    add_text(text, ",\"name\":", sandbox->name);
    add_text(text, ",\"job\":", answer->job ? answer->job->name : target->job);
    add_text(text, ",\"episode\":", answer->episode ? answer->episode->name : target->episode);
    add_text(text, ",\"state\":", model_sandbox_state_name(sandbox->state));
    add_text_or_null(text, ",\"node\":", sandbox->node);
    add_text_or_null(text, ",\"reason\":", ending ? model_reason_name(ending->reason) : "");
    add(text, ",\"agent_caused\":");
    add(text, ending && ending->agent_caused ? "true" : "false");
}

static void add_episode(struct buffer *text, const Dsec__V1__EpisodeInfo *episode)
{
    add_text(text, "\"id\":", episode->id);
    add_text(text, ",\"name\":", episode->name);
    add_text(text, ",\"state\":", model_episode_state_name(episode->state));
    if (episode->reward)
        add_value(text, ",\"reward\":", json_real(episode->reward->value));
    else
        add(text, ",\"reward\":null");
    add_text_or_null(text, ",\"reason\":", model_reason_name(episode->reason));
}

static void add_job(struct buffer *text, const Dsec__V1__JobInfo *job)
{
    add_text(text, "\"id\":", job->id);
    add_text(text, ",\"name\":", job->name);
    add_text(text, ",\"state\":", model_job_state_name(job->state));
    add_value(text, ",\"attempt\":", json_integer(job->attempt));
}

void description_write(struct buffer *text, const struct target *target,
                       const Dsec__V1__Answer *answer)
{
    add(text, "{");
    if (answer->sandbox && (*target->sandbox || *target->sandbox_id))
        add_sandbox(text, target, answer);
    else if (answer->episode && *target->episode)
        add_episode(text, answer->episode);
    else if (answer->job)
        add_job(text, answer->job);
    add(text, "}");
}
