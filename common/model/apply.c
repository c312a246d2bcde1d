/* The way of a record into the fold, and the ledger of requests. */
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/private.h"

void fold_tell_job(const struct fold *fold, const struct model_job *job)
{
    const struct model_observer *observer = fold->model->observer;
    if (observer && observer->job_changed)
        observer->job_changed(fold->model->observer_context, job);
}

void fold_tell_episode(const struct fold *fold, const struct model_episode *episode)
{
    const struct model_observer *observer = fold->model->observer;
    if (observer && observer->episode_changed)
        observer->episode_changed(fold->model->observer_context, episode);
}

void fold_tell_sandbox(const struct fold *fold, const struct model_sandbox *sandbox)
{
    const struct model_observer *observer = fold->model->observer;
    if (observer && observer->sandbox_changed)
        observer->sandbox_changed(fold->model->observer_context, sandbox);
}

static bool only_answers(const Dsec__V1__Event *event)
{
    return event->body_case == DSEC__V1__EVENT__BODY_ANSWERED ||
           event->body_case == DSEC__V1__EVENT__BODY_REFUSED;
}

static bool offset_valid(int64_t offset)
{
    return offset >= 0 && offset < INT64_MAX;
}

static bool well_formed(const Dsec__V1__Event *event)
{
    if (!event || event->version != MODEL_VERSION)
        return false;
    if (event->answer && !offset_valid(event->answer->request_offset))
        return false;
    if (event->cause && !(offset_valid(event->cause->request_offset) &&
                          check_is_request_id(event->cause->request_id)))
        return false;
    if (only_answers(event))
        return event->answer != NULL;
    if (event->body_case == DSEC__V1__EVENT__BODY_ALLOWANCE)
        return event->subject && !event->cause && !event->answer;
    return event->body_case != DSEC__V1__EVENT__BODY__NOT_SET && event->subject &&
           check_is_id(event->subject->job_id);
}

/* Other requests are recognised by a name, a step key, or the state that they leave for good. */
static bool could_recur(const Dsec__V1__Event *event)
{
    switch (event->body_case) {
    case DSEC__V1__EVENT__BODY_JOB_CREATED:
    case DSEC__V1__EVENT__BODY_ATTACHED:
    case DSEC__V1__EVENT__BODY_PREEMPTED:
    case DSEC__V1__EVENT__BODY_SAVED:
    case DSEC__V1__EVENT__BODY_PAUSE:
    case DSEC__V1__EVENT__BODY_RESUME:
    case DSEC__V1__EVENT__BODY_NETWORK_SET:
        return event->cause && !event->cause->step;
    default:
        return false;
    }
}

static bool apply_body(struct model *model, const Dsec__V1__Event *event, int64_t offset)
{
    if (only_answers(event))
        return !model_request_answered(model, event->answer->request_offset);
    if (event->body_case == DSEC__V1__EVENT__BODY_ALLOWANCE)
        return fold_allowance(model, event->allowance);
    if (event->cause && (event->cause->request_offset < model->requests_done ||
                         model_request(model, event->cause->request_offset) ||
                         model_request_recent(model, event->cause->request_id)))
        return false;

    const Dsec__V1__Subject *subject = event->subject;
    struct fold fold = {.model = model, .event = event, .offset = offset};
    fold.job = model_job(model, subject->job_id);
    fold.sandbox = model_sandbox(model, subject->sandbox_id);
    fold.episode = fold.sandbox ? fold.sandbox->episode : model_episode(model, subject->episode_id);
    if (fold.episode && fold.episode->job != fold.job)
        return false;
    uint64_t step = event->cause ? event->cause->step : 0;
    if (step && (!fold.episode || model_step(fold.episode, step) ||
                 fold.episode->step_count >= MODEL_EPISODE_STEPS_MAX))
        return false;
    bool won = event->body_case <= DSEC__V1__EVENT__BODY_EPISODE_ENDED ? fold_job_event(&fold)
                                                                       : fold_sandbox_event(&fold);
    if (won && step && fold.episode)
        state_add_step(fold.episode, step, event->cause->arguments);
    if (won && could_recur(event))
        state_add_recent(model, event->cause->request_id);
    return won;
}

static void note_requests(struct model *model, const Dsec__V1__Event *event, bool won)
{
    int64_t own = -1;
    if (event->cause && won && !only_answers(event)) {
        const Dsec__V1__Subject *subject = event->subject;
        const char *id = check_is_id(subject->sandbox_id)   ? subject->sandbox_id
                         : check_is_id(subject->episode_id) ? subject->episode_id
                                                            : subject->job_id;
        own = event->cause->request_offset;
        text_put(state_request(model, own)->subject_id, MODEL_ID_SIZE, "%s", id);
    }
    /* The client has seen the answer, whether the event that carried it won or not. */
    if (event->answer && event->answer->request_offset >= model->requests_done) {
        own = event->answer->request_offset;
        state_request(model, own)->answered = true;
    }
    /* A placer cannot be done with more than the request that it is working on. */
    if (event->requests_done > model->requests_done && event->requests_done <= own + 1)
        state_forget_requests(model, event->requests_done);
}

bool model_apply(struct model *model, const Dsec__V1__Event *event, int64_t offset)
{
    if (offset < model->next_offset)
        return false;
    model->next_offset = offset + 1;
    if (!well_formed(event)) {
        model->skipped++;
        return false;
    }
    bool won = apply_body(model, event, offset);
    note_requests(model, event, won);
    if (model->observer && model->observer->event_read)
        model->observer->event_read(model->observer_context, event, offset, won);
    return won;
}

bool model_apply_bytes(struct model *model, const void *data, size_t size, int64_t offset)
{
    SCOPED_ARENA(arena);
    return model_apply(model, protobuf_unpack_in(&arena, &dsec__v1__event__descriptor, data, size),
                       offset);
}
