/* Rows from `events`. States come from the fold, and what the fold forgets from the event that won.
 */
#include <inttypes.h>
#include <string.h>

#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/describe.h"
#include "services/projector/rows.h"

struct reading {
    struct batch *batch;
    int32_t partition;
    const Dsec__V1__Event *event;
    int64_t offset;
};

static void row_created(struct row *row, const struct reading *reading)
{
    row->is_new = true;
    row_number(row, "created_offset", reading->offset);
    row_number(row, "created_ms", reading->event->time_ms);
}

static void row_job(struct row *row, const struct model_job *job)
{
    row_name(row, "project", job->project);
    row_name(row, "job", job->name);
    row_name(row, "job_id", job->id);
}

static void job_changed(void *context, const struct model_job *job)
{
    const struct reading *reading = context;
    struct row *row = batch_row(reading->batch, TABLE_JOBS, "%s", job->id);
    row_name(row, "id", job->id);
    row_name(row, "state", model_job_state_name(job->state));
    row_name(row, "reason", model_reason_name(job->reason));
    row_count(row, "attempt", job->attempt);
    row_count(row, "epoch", job->epoch);
    row_count(row, "lease_ms", job->options->lease_ms);
    row_count(row, "grace_ms", job->options->grace_ms);
    row_flag(row, "throw_away", job->options->throw_away);
    if (reading->event->body_case == DSEC__V1__EVENT__BODY_JOB_CREATED) {
        row_name(row, "project", job->project);
        row_name(row, "name", job->name);
        row_number(row, "partition", reading->partition);
        row_created(row, reading);
    }
    if (job->state == DSEC__V1__JOB_STATE__JOB_ENDED)
        row_number(row, "ended_ms", reading->event->time_ms);
}

static void episode_changed(void *context, const struct model_episode *episode)
{
    const struct reading *reading = context;
    const Dsec__V1__Event *event = reading->event;
    struct row *row = batch_row(reading->batch, TABLE_EPISODES, "%s", episode->id);
    row_name(row, "id", episode->id);
    row_name(row, "state", model_episode_state_name(episode->state));
    row_name(row, "reason", model_reason_name(episode->reason));
    if (episode->reward)
        row_real(row, "reward", episode->reward->value);
    if (episode->saved) {
        row_name(row, "saved_digest", episode->saved->digest);
        row_count(row, "saved_bytes", episode->saved->size_bytes);
    }
    if (event->body_case == DSEC__V1__EVENT__BODY_EPISODE_OPENED) {
        row_job(row, episode->job);
        row_name(row, "name", episode->name);
        row_count(row, "attempt", episode->attempt);
        row_created(row, reading);
    }
    if (event->body_case == DSEC__V1__EVENT__BODY_EPISODE_ENDED &&
        event->episode_ended->info.len > 0) {
        ProtobufCBinaryData info = event->episode_ended->info;
        row_string(row, "info", info.data, info.len, ROW_TEXT_BYTES_MAX);
    }
    if (episode->state == DSEC__V1__EPISODE_STATE__EPISODE_ENDED)
        row_number(row, "ended_ms", event->time_ms);
}

static void row_network(struct row *row, const Dsec__V1__NetworkPolicy *network)
{
    row_names(row, "network", network ? network->allow : NULL, network ? network->n_allow : 0);
}

static void row_expiry(struct row *row, const Dsec__V1__Event *event, uint64_t ttl_left_ms)
{
    row_count(row, "expires_ms", (uint64_t)event->time_ms + ttl_left_ms);
}

static void row_plan(struct row *row, const Dsec__V1__Plan *plan)
{
    row_name(row, "image", plan->spec->image);
    row_name(row, "image_digest", plan->n_images > 0 ? plan->images[0]->digest : "");
    row_names(row, "layers", plan->spec->layers, plan->spec->n_layers);
    row_name(row, "backend", plan->spec->backend);
    row_name(row, "runtime", plan->spec->runtime);
    row_count(row, "cpu_millis", plan->spec->cpu_millis);
    row_count(row, "memory_mb", plan->spec->memory_mb);
    row_count(row, "disk_mb", plan->spec->disk_mb);
    row_count(row, "devices", plan->spec->n_devices);
    row_name(row, "parent_id", plan->parent_id);
    row_flag(row, "grader", plan->grading != NULL);
    row_text(row, "metadata", plan->spec->metadata);
    row_network(row, plan->spec->network);
    row_flag(row, "pause_at_ttl", plan->spec->pause_at_ttl);
    row_flag(row, "stay_paused", plan->spec->stay_paused);
    row_message(row, "plan", &plan->base);
}

static void row_usage(struct row *row, const Dsec__V1__Usage *usage)
{
    if (!usage)
        return;
    row_count(row, "cpu_us", usage->cpu_us);
    row_count(row, "peak_memory_bytes", usage->peak_memory_bytes);
    row_count(row, "disk_bytes", usage->disk_bytes);
    row_count(row, "running_ms", usage->running_ms);
    row_count(row, "paused_ms", usage->paused_ms);
    row_count(row, "steps", usage->steps);
}

static struct row *report_row(const struct reading *reading, enum table table,
                              const struct model_sandbox *sandbox)
{
    struct row *row = batch_row(reading->batch, table, "%s %" PRId64, sandbox->id, reading->offset);
    if (!row)
        return NULL;
    Dsec__V1__Subject subject = describe_subject((struct model_parts){.sandbox = sandbox});
    row_subject(row, &subject);
    row_number(row, "time_ms", reading->event->time_ms);
    row_number(row, "event_offset", reading->offset);
    return row;
}

static void row_violation(struct row *row, const Dsec__V1__Violation *violation)
{
    if (!row)
        return;
    row_name(row, "kind", violation->kind);
    row_text(row, "detail", violation->detail);
    row_count(row, "count", violation->count);
}

static void append_name(json_t *array, const char *name)
{
    list_add(array, name, ROW_TEXT_BYTES_MAX);
}

/* Lowest first, as the grader stacks them. */
static json_t *grader_layers(const Dsec__V1__Plan *plan)
{
    json_t *digests = json_array();
    for (size_t i = 0; i < plan->n_layers; i++)
        append_name(digests, plan->layers[i]->digest);
    if (plan->grading->kept)
        append_name(digests, plan->grading->kept->digest);
    for (size_t i = 0; i < plan->grading->n_images; i++)
        for (size_t j = 0; j < plan->grading->images[i]->n_layers; j++)
            append_name(digests, plan->grading->images[i]->layers[j]->digest);
    return digests;
}

static void row_verdict(struct row *row, const Dsec__V1__Verdict *verdict)
{
    if (!row)
        return;
    row_result(row, verdict->result);
    json_t *files = json_array();
    for (size_t i = 0; i < verdict->n_files; i++)
        append_name(files, verdict->files[i]->path);
    row_list(row, "files", files);
    row_count(row, "violations", verdict->n_violations);
    const Dsec__V1__Plan *plan = verdict->inputs ? verdict->inputs->plan : NULL;
    if (plan && plan->grading) {
        row_name(row, "subject_id", plan->grading->subject_id);
        row_list(row, "layer_digests", grader_layers(plan));
    }
    row_message(row, "record", &verdict->base);
}

static void row_sandbox_state(struct row *row, const struct model_sandbox *sandbox)
{
    Dsec__V1__SandboxInfo info = describe_sandbox(sandbox);
    row_name(row, "id", sandbox->id);
    row_name(row, "state", model_sandbox_state_name(sandbox->state));
    /* Empty and not NULL, because a sandbox that a node declines goes back to having none. */
    row_string(row, "node", info.node, strlen(info.node), ROW_NAME_BYTES_MAX);
    row_string(row, "address", info.address, strlen(info.address), ROW_NAME_BYTES_MAX);
    row_message(row, "record", &info.base);
    if (!sandbox->ending)
        return;
    row_name(row, "reason", model_reason_name(sandbox->ending->reason));
    row_string(row, "detail", sandbox->ending->detail, strlen(sandbox->ending->detail),
               ROW_TEXT_BYTES_MAX);
    row_flag(row, "agent_caused", sandbox->ending->agent_caused);
}

/* These change only what a node must do. A preemption does that to every sandbox of its job. */
static bool changes_no_column(const Dsec__V1__Event *event, const struct model_sandbox *sandbox)
{
    switch (event->body_case) {
    case DSEC__V1__EVENT__BODY_ATTACHED:
        return !sandbox->ending;
    case DSEC__V1__EVENT__BODY_PREEMPTED:
    case DSEC__V1__EVENT__BODY_PAUSE:
    case DSEC__V1__EVENT__BODY_RESUME:
    case DSEC__V1__EVENT__BODY_EXPIRED:
        return true;
    default:
        return false;
    }
}

static void sandbox_changed(void *context, const struct model_sandbox *sandbox)
{
    const struct reading *reading = context;
    const Dsec__V1__Event *event = reading->event;
    if (changes_no_column(event, sandbox))
        return;
    struct row *row = batch_row(reading->batch, TABLE_SANDBOXES, "%s", sandbox->id);
    row_sandbox_state(row, sandbox);
    /* The death of one with `ends_episode` condemns the others, whose ends are yet to come. */
    if (!text_equal(event->subject->sandbox_id, sandbox->id))
        return;
    switch (event->body_case) {
    case DSEC__V1__EVENT__BODY_CREATE:
        row_job(row, sandbox->episode->job);
        row_name(row, "episode", sandbox->episode->name);
        row_name(row, "episode_id", sandbox->episode->id);
        row_name(row, "name", sandbox->name);
        row_plan(row, event->create->plan);
        row_created(row, reading);
        break;
    case DSEC__V1__EVENT__BODY_STARTED:
        row_number(row, "started_ms", event->time_ms);
        row_expiry(row, event, event->started->ttl_left_ms);
        break;
    case DSEC__V1__EVENT__BODY_RESUMED:
        row_expiry(row, event, event->resumed->ttl_left_ms);
        break;
    case DSEC__V1__EVENT__BODY_NETWORK_SET:
        row_network(row, event->network_set);
        break;
    case DSEC__V1__EVENT__BODY_REAPED:
        row_number(row, "ended_ms", event->time_ms);
        row_usage(row, event->reaped->usage);
        break;
    case DSEC__V1__EVENT__BODY_VIOLATION:
        row_violation(report_row(reading, TABLE_VIOLATIONS, sandbox), event->violation);
        break;
    case DSEC__V1__EVENT__BODY_VERDICT:
        row_verdict(report_row(reading, TABLE_VERDICTS, sandbox), event->verdict);
        break;
    default:
        break;
    }
}

bool rows_of_event(struct batch *batch, struct model *model, const void *data, size_t size,
                   int64_t offset)
{
    static const struct model_observer observer = {
        .job_changed = job_changed,
        .episode_changed = episode_changed,
        .sandbox_changed = sandbox_changed,
    };
    SCOPED_ARENA(arena);
    const Dsec__V1__Event *event =
        protobuf_unpack_in(&arena, &dsec__v1__event__descriptor, data, size);
    struct reading reading = {batch, model->partition, event, offset};
    uint64_t skipped = model->skipped;
    model_observe(model, &observer, &reading);
    (void)model_apply(model, event, offset);
    model_observe(model, NULL, NULL);
    return model->skipped == skipped;
}
