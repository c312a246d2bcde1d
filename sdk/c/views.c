#include "sdk/c/views.h"

#include <string.h>

#include "common/base/buffer.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/model.h"
#include "sdk/c/ask.h"
#include "sdk/c/client.h"
#include "sdk/c/options.h"
#include "sdk/c/remote.h"
#include "sdk/c/transport.h"

enum { WORD_VALUES_MAX = 64 };

struct listing {
    const char *view;
    bool live_only;
    const char **columns;
    int64_t limit_ms;
    struct buffer rows;
};

static Dsec__V1__ViewFilter filter_of(const struct target *target)
{
    Dsec__V1__ViewFilter filter = DSEC__V1__VIEW_FILTER__INIT;
    filter.project = (char *)target->client->project;
    filter.job_id = target->job_id;
    filter.sandbox_id = target->sandbox_id;
    if (!*target->job_id)
        filter.job = target->job;
    filter.episode = target->episode;
    filter.episode_id = target->episode_id;
    filter.sandbox = target->sandbox;
    return filter;
}

static struct dsec_call *query(struct target *target, const char *path, void *request,
                               const ProtobufCMessageDescriptor *reply_type, int64_t limit_ms)
{
    return remote_call(target, &(struct remote){.to = TO_PROJECTOR,
                                                .path = path,
                                                .request = request,
                                                .reply_type = reply_type,
                                                .limit_ms = limit_ms});
}

static void page_fetched(struct dsec_call *call, struct dsec_call *child);

static void fetch_page(struct dsec_call *call, char *page)
{
    const struct listing *listing = call->state;
    Dsec__V1__ViewFilter filter = filter_of(call->target);
    filter.live_only = listing->live_only;
    Dsec__V1__ViewRequest request = DSEC__V1__VIEW_REQUEST__INIT;
    request.view = (char *)listing->view;
    request.filter = &filter;
    request.page = page;
    SET_LIST(request, columns, listing->columns);
    call_then(call,
              query(call->target, "/dsec.v1.Query/List", &request,
                    &dsec__v1__view_reply__descriptor, listing->limit_ms),
              page_fetched);
}

static void page_fetched(struct dsec_call *call, struct dsec_call *child)
{
    struct buffer *rows = &((struct listing *)call->state)->rows;
    const Dsec__V1__ViewReply *reply = child->message;
    for (size_t i = 0; i < reply->n_rows; i++) {
        buffer_append(rows, ",", rows->size > 1);
        buffer_append(rows, reply->rows[i], strlen(reply->rows[i]));
    }
    if (*reply->next_page) {
        fetch_page(call, reply->next_page);
        return;
    }
    buffer_format(rows, "]");
    call->result.json = (struct dsec_bytes){call_own(call, rows->data), rows->size};
    *rows = (struct buffer){0};
    call_succeed(call);
}

static void start_listing(struct dsec_call *call)
{
    buffer_format(&((struct listing *)call->state)->rows, "[");
    fetch_page(call, NULL);
}

static void destroy_listing(struct dsec_call *call)
{
    buffer_clear(&((struct listing *)call->state)->rows);
}

static struct dsec_call *list(struct target *target, const char *view, bool live_only,
                              const char *const *columns, int64_t limit_ms)
{
    static const struct call_kind kind = {sizeof(struct listing), start_listing, NULL,
                                          destroy_listing};
    struct dsec_call *call = call_new(target, &kind);
    *(struct listing *)call->state = (struct listing){.view = call_own(call, text_copy(view)),
                                                      .live_only = live_only,
                                                      .columns = call_own(call, list_copy(columns)),
                                                      .limit_ms = limit_ms};
    return call_submit(call);
}

struct dsec_call *dsec_list(struct dsec_client *client, const char *view,
                            const struct dsec_list_options *options)
{
    struct dsec_list_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 || options_text("view's name", view, &err) < 0)
        return call_refused(&err);
    SCOPED(target_release) struct target *target = target_job(target_of(client), ours.job);
    if (target) {
        target_set(&target->episode, ours.episode);
        target_set(&target->sandbox_id, ours.sandbox);
    }
    return list(target, view, ours.live_only != 0, ours.columns, 0);
}

static json_t *rows_of(const struct dsec_call *listing)
{
    return json_loadb(listing->result.json.data, listing->result.json.size,
                      JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
}

static char *text_in(const json_t *row, const char *column)
{
    const char *text = json_string_value(json_object_get(row, column));
    return (char *)(text ? text : "");
}

static void nodes_listed(struct dsec_call *call, struct dsec_call *child)
{
    json_auto_t *rows = rows_of(child);
    size_t count = json_array_size(rows);
    char **addresses = call_own(call, memory_new(count + 1, sizeof(char *)));
    size_t found = 0;
    /* Overflow nodes only if there is no other, and cordoned ones last of all. */
    for (int reluctance = 0; found == 0 && reluctance <= 2; reluctance++) {
        for (size_t i = 0; i < count; i++) {
            const json_t *row = json_array_get(rows, i);
            if (reluctance == (json_is_true(json_object_get(row, "cordoned"))
                                   ? 2
                                   : json_is_true(json_object_get(row, "overflow"))))
                addresses[found++] = text_in(row, "address");
        }
    }
    client_note_nodes(call->target->client, addresses, found);
    call_succeed(call);
}

struct dsec_call *views_nodes(struct target *target, int64_t limit_ms)
{
    struct target *client = target_of(target->client);
    return call_submit_then(call_new(client, NULL), list(client, "nodes", true, NULL, limit_ms),
                            nodes_listed);
}

struct dsec_call *views_sandbox(struct target *sandbox)
{
    Dsec__V1__ViewFilter filter = filter_of(sandbox);
    Dsec__V1__SandboxQuery request = DSEC__V1__SANDBOX_QUERY__INIT;
    request.filter = &filter;
    return query(sandbox, "/dsec.v1.Query/Sandbox", &request, &dsec__v1__sandbox_record__descriptor,
                 0);
}

struct dsec_call *views_verdict(struct target *grader)
{
    Dsec__V1__ViewFilter filter = filter_of(grader);
    Dsec__V1__VerdictQuery request = DSEC__V1__VERDICT_QUERY__INIT;
    request.filter = &filter;
    return query(grader, "/dsec.v1.Query/Verdict", &request, &dsec__v1__verdict_record__descriptor,
                 0);
}

struct dsec_call *views_steps(struct target *sandbox, const char *key, uint64_t after_sequence)
{
    Dsec__V1__StepQuery request = DSEC__V1__STEP_QUERY__INIT;
    request.project = (char *)sandbox->client->project;
    request.sandbox_id = sandbox->sandbox_id;
    request.key = (char *)key;
    request.after_sequence = after_sequence;
    return query(sandbox, "/dsec.v1.Query/Steps", &request, &dsec__v1__step_page__descriptor, 0);
}

struct dsec_call *views_export(struct target *job, const Dsec__V1__ExportPage *last)
{
    Dsec__V1__ViewFilter filter = filter_of(job);
    filter.job = job->job;
    Dsec__V1__ExportQuery request = DSEC__V1__EXPORT_QUERY__INIT;
    request.filter = &filter;
    if (last) {
        filter.job_id = last->job_id;
        request.after = last->last;
    }
    return query(job, "/dsec.v1.Query/Export", &request, &dsec__v1__export_page__descriptor, 0);
}

/* The value that `name_of` spells as `word`, or 0. */
static unsigned value_of(const char *(*name_of)(unsigned), const char *word)
{
    unsigned value = WORD_VALUES_MAX;
    while (value > 0 && !text_equal(name_of(value), word))
        value--;
    return value;
}

static void conclude(struct dsec_call *call, Dsec__V1__JobInfo *job, Dsec__V1__EpisodeInfo *episode,
                     Dsec__V1__SandboxInfo *sandbox)
{
    Dsec__V1__Answer answer = DSEC__V1__ANSWER__INIT;
    answer.job = job;
    answer.episode = episode;
    answer.sandbox = sandbox;
    call->message = protobuf_clone(&answer);
    answer_conclude(call);
}

static void sandbox_found(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__SandboxRecord *record = child->message;
    if (!record->subject || !record->info) {
        call_fail(call, DSEC_PLATFORM, "the projector's record of the sandbox is incomplete");
        return;
    }
    Dsec__V1__JobInfo job = DSEC__V1__JOB_INFO__INIT;
    job.id = record->subject->job_id;
    job.name = record->subject->job;
    Dsec__V1__EpisodeInfo episode = DSEC__V1__EPISODE_INFO__INIT;
    episode.id = record->subject->episode_id;
    episode.name = record->subject->episode;
    conclude(call, &job, &episode, record->info);
}

static void episode_found(struct dsec_call *call, const json_t *row)
{
    Dsec__V1__Reward reward = DSEC__V1__REWARD__INIT;
    reward.value = json_number_value(json_object_get(row, "reward"));
    Dsec__V1__Blob saved = DSEC__V1__BLOB__INIT;
    saved.digest = text_in(row, "saved_digest");
    Dsec__V1__EpisodeInfo episode = DSEC__V1__EPISODE_INFO__INIT;
    episode.id = text_in(row, "id");
    episode.name = text_in(row, "name");
    episode.state = value_of(model_episode_state_name, text_in(row, "state"));
    episode.reason = value_of(model_reason_name, text_in(row, "reason"));
    episode.reward = json_is_number(json_object_get(row, "reward")) ? &reward : NULL;
    episode.saved = *saved.digest ? &saved : NULL;
    conclude(call, NULL, &episode, NULL);
}

static void job_found(struct dsec_call *call, const json_t *row)
{
    Dsec__V1__JobInfo job = DSEC__V1__JOB_INFO__INIT;
    job.id = text_in(row, "id");
    job.name = text_in(row, "name");
    job.state = value_of(model_job_state_name, text_in(row, "state"));
    job.attempt = (uint32_t)json_number_value(json_object_get(row, "attempt"));
    conclude(call, &job, NULL, NULL);
}

static void rows_found(struct dsec_call *call, struct dsec_call *child)
{
    const struct target *target = call->target;
    json_auto_t *rows = rows_of(child);
    const json_t *latest = json_array_get(rows, json_array_size(rows) - 1);
    if (latest)
        (*target->episode ? episode_found : job_found)(call, latest);
    else if (*target->episode)
        call_fail(call, DSEC_NOT_FOUND, "job %s has no episode %s", target->job, target->episode);
    else
        call_fail(call, DSEC_NOT_FOUND, "there is no job %s", target->job);
}

struct dsec_call *views_find(struct target *target)
{
    struct dsec_call *call = call_new(target, NULL);
    if (*target->sandbox || *target->sandbox_id)
        return call_submit_then(call, views_sandbox(target), sandbox_found);
    return call_submit_then(
        call, list(target, *target->episode ? "episodes" : "jobs", false, NULL, 0), rows_found);
}

static void rebuilt(struct dsec_call *call, struct dsec_call *child)
{
    const Dsec__V1__RebuildReply *reply = child->message;
    call_succeed_json(call, json_pack("{sI sI}", "records", (json_int_t)reply->records,
                                      "duration_ms", (json_int_t)reply->duration_ms));
}

struct dsec_call *dsec_views_rebuild(struct dsec_client *client)
{
    Dsec__V1__RebuildRequest request = DSEC__V1__REBUILD_REQUEST__INIT;
    struct dsec_call *call = call_new(target_of(client), NULL);
    return call_submit_then(call,
                            query(call->target, "/dsec.v1.Query/Rebuild", &request,
                                  &dsec__v1__rebuild_reply__descriptor, 0),
                            rebuilt);
}

struct dsec_call *dsec_events(struct dsec_client *client, const struct dsec_events_options *options)
{
    struct dsec_events_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 ||
        (ours.job && check_name(NAME_JOB, ours.job, &err) < 0))
        return call_refused(&err);
    if (!client)
        return call_new(NULL, NULL);
    SCOPED(target_release) struct target *job = target_job(target_of(client), ours.job);
    return client->operations->events(job, ours.follow != 0);
}
