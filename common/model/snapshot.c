/* Bytes as a model again. */
#include "common/model/snapshot.h"

#include <inttypes.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/private.h"
#include "dsec/v1/snapshot.pb-c.h"

static bool load_sandbox(struct model_loading *loading, struct model_episode *episode,
                         const Dsec__V1__SnapshotSandbox *saved, struct model_plan *plan)
{
    struct model *model = loading->model;
    const Dsec__V1__SandboxInfo *info = saved->info;
    struct dsec_error ignored;
    if (!info || !check_is_id(info->id) || model_sandbox(model, info->id) ||
        (!plan && !info->ending) ||
        (*info->node && check_name(NAME_NODE, info->node, &ignored) < 0))
        return false;
    struct model_sandbox *sandbox = state_add_sandbox(model, episode, info->id, info->name);
    if (plan)
        state_enliven(sandbox, plan);
    if (*info->node)
        state_place(model, sandbox, info->node, saved->incarnation, info->address);
    state_set_settling(sandbox, saved->settling);
    sandbox->state = info->state;
    sandbox->ending = protobuf_clone(info->ending);
    sandbox->fingerprint = saved->fingerprint;
    sandbox->deadline_ms = saved->deadline_ms;
    sandbox->request_id = *saved->request_id ? text_copy(saved->request_id) : NULL;
    sandbox->request_offset = saved->request_offset;
    sandbox->attempt = saved->attempt;
    sandbox->placed_offset = saved->placed_offset;
    sandbox->order_offset = saved->order_offset;
    sandbox->ttl_offset = saved->ttl_offset;
    sandbox->sequence = saved->sequence;
    sandbox->confirmed = saved->confirmed;
    sandbox->started = saved->started;
    sandbox->pause_wanted = saved->pause_wanted;
    sandbox->grader = saved->grader;
    sandbox->worker = saved->worker;
    sandbox->expired = saved->expired;
    sandbox->offence = *saved->offence ? text_copy(saved->offence) : NULL;
    sandbox->verdict = protobuf_clone(saved->verdict);
    if (saved->rides)
        buffer_append(&loading->riders, &sandbox, sizeof(void *));
    return true;
}

static bool load_episode(struct model_loading *loading, struct model_job *job,
                         const Dsec__V1__SnapshotEpisode *saved, struct model_plan *const *plans,
                         size_t plan_count)
{
    struct model *model = loading->model;
    const Dsec__V1__EpisodeInfo *info = saved->info;
    if (!info || !check_is_id(info->id) || model_episode(model, info->id))
        return false;
    struct model_episode *episode =
        state_add_episode(model, job, info->id, info->name, info->attempt);
    episode->state = info->state;
    episode->reason = info->reason;
    episode->reward = protobuf_clone(info->reward);
    episode->saved = protobuf_clone(info->saved);
    for (size_t i = 0; i + 1 < saved->n_steps; i += 2)
        state_add_step(episode, saved->steps[i], saved->steps[i + 1]);
    for (size_t i = 0; i < saved->n_sandboxes; i++)
        if (saved->sandboxes[i]->plan > plan_count ||
            !load_sandbox(loading, episode, saved->sandboxes[i], plans[saved->sandboxes[i]->plan]))
            return false;
    return true;
}

static struct model_job *begin_job(struct model *model, const Dsec__V1__SnapshotJob *saved)
{
    const Dsec__V1__JobInfo *info = saved->info;
    if (!check_is_id(info->id) || model_job(model, info->id))
        return NULL;
    struct model_job *job = state_add_job(model, info->id, info->project, info->name);
    job->state = info->state;
    job->attempt = info->attempt;
    job->epoch = info->epoch;
    job->reason = saved->reason;
    job->attach_offset = saved->attach_offset;
    job->preempted_ms = saved->preempted_ms;
    state_set_options(job, info->options);
    for (size_t i = 0; i < saved->n_pins; i++)
        state_add_pin(job, saved->pins[i]->reference, saved->pins[i]->image);
    return job;
}

static bool load_job(struct model_loading *loading, const Dsec__V1__SnapshotJob *saved)
{
    if (!saved->info)
        return false;
    struct model_job *job = saved->continued ? model_job(loading->model, saved->info->id)
                                             : begin_job(loading->model, saved);
    if (!job)
        return false;
    SCOPED_MEMORY struct model_plan **plans = memory_new(saved->n_plans + 1, sizeof(void *));
    struct dsec_error ignored;
    for (size_t i = 0; i < saved->n_plans; i++) {
        if (check_plan(saved->plans[i], &ignored) < 0)
            return false;
        plans[i + 1] = state_plan(job, saved->plans[i]);
    }
    for (size_t i = 0; i < saved->n_episodes; i++)
        if (!load_episode(loading, job, saved->episodes[i], plans, saved->n_plans))
            return false;
    return true;
}

static bool load_partition(struct model *model, const Dsec__V1__Snapshot *snapshot)
{
    if (snapshot->next_offset < 0 || snapshot->requests_done < 0 ||
        !state_allow(model, snapshot->allowed, snapshot->n_allowed))
        return false;
    model->allowance_serial = snapshot->allowance_serial;
    model->terms = snapshot->terms;
    model->next_offset = snapshot->next_offset;
    model->requests_done = snapshot->requests_done;
    for (size_t i = 0; i < snapshot->n_requests; i++) {
        const Dsec__V1__SnapshotRequest *saved = snapshot->requests[i];
        if (saved->offset < model->requests_done || saved->offset == INT64_MAX)
            return false;
        struct model_request *request = state_request(model, saved->offset);
        request->answered = saved->answered;
        text_put(request->subject_id, MODEL_ID_SIZE, "%s", saved->subject_id);
    }
    for (size_t i = 0; i < snapshot->n_recent; i++)
        state_add_recent(model, snapshot->recent[i]);
    return true;
}

static int fail_contradiction(struct dsec_error *err)
{
    return dsec_fail(err, DSEC_INVALID, 0, "the snapshot contradicts itself");
}

int model_load_piece(struct model_loading *loading, const void *data, size_t size,
                     struct dsec_error *err)
{
    SCOPED_MESSAGE Dsec__V1__Snapshot *snapshot =
        protobuf_unpack(&dsec__v1__snapshot__descriptor, data, size);
    if (!snapshot)
        return dsec_fail(err, DSEC_INVALID, 0, "the snapshot is damaged");
    if (snapshot->version != MODEL_SNAPSHOT_VERSION)
        return dsec_fail(err, DSEC_INVALID, 0,
                         "the snapshot has version %" PRIu32 ", and this program knows version %d",
                         snapshot->version, MODEL_SNAPSHOT_VERSION);
    if (loading->complete || snapshot->piece != loading->pieces++)
        return dsec_fail(err, DSEC_INVALID, 0, "the pieces of the snapshot are out of order");
    if (snapshot->piece == 0) {
        loading->model = model_new(snapshot->partition);
        if (!load_partition(loading->model, snapshot))
            return fail_contradiction(err);
    }
    if (snapshot->next_offset != loading->model->next_offset)
        return fail_contradiction(err);
    for (size_t i = 0; i < snapshot->n_jobs; i++)
        if (!load_job(loading, snapshot->jobs[i]))
            return fail_contradiction(err);
    loading->complete = !snapshot->more;
    return 0;
}

int model_load_finish(struct model_loading *loading, struct model **ret_model,
                      struct dsec_error *err)
{
    if (!loading->complete)
        return dsec_fail(err, DSEC_INVALID, 0, "the snapshot lacks its last piece");
    /* Only now, since a subject may come later than its grader. */
    struct model_sandbox *const *riders = (void *)loading->riders.data;
    for (size_t i = 0; i < loading->riders.size / sizeof(void *); i++)
        if (!state_ride(loading->model, riders[i]))
            return fail_contradiction(err);
    *ret_model = pointer_move(&loading->model);
    return 0;
}

void model_loading_clear(struct model_loading *loading)
{
    model_free(loading->model);
    buffer_clear(&loading->riders);
}

int model_load(const void *data, size_t size, struct model **ret_model, struct dsec_error *err)
{
    SCOPED_LOADING loading = {0};
    return model_load_piece(&loading, data, size, err) < 0
               ? DSEC_INVALID
               : model_load_finish(&loading, ret_model, err);
}
