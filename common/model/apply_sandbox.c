/* The fold of events about sandboxes. */
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/private.h"

void fold_reorder(const struct fold *fold, struct model_sandbox *sandbox)
{
    sandbox->order_offset = fold->offset;
    sandbox->confirmed = false;
}

bool fold_condemn(const struct fold *fold, struct model_sandbox *sandbox,
                  const Dsec__V1__Ending *ending)
{
    if (sandbox->ending || !ending || ending->reason == DSEC__V1__END_REASON__END_NONE)
        return false;
    sandbox->ending = protobuf_clone(ending);
    fold_reorder(fold, sandbox);
    fold_tell_sandbox(fold, sandbox);
    return true;
}

/* The plan's image references, each with what it was resolved to. A regrade has none: its inputs
 * may come from another job. */
static size_t reference_count(const Dsec__V1__Plan *plan)
{
    if (!plan->grading)
        return plan->n_images;
    return plan->grading->kept ? 0 : plan->n_images + plan->grading->n_images;
}

static const char *reference_at(const Dsec__V1__Plan *plan, size_t index,
                                const Dsec__V1__Image **ret_image)
{
    if (index < plan->n_images) {
        *ret_image = plan->images[index];
        return index == 0 ? plan->spec->image : plan->spec->layers[index - 1];
    }
    *ret_image = plan->grading->images[index - plan->n_images];
    return plan->grading->spec->layers[index - plan->n_images];
}

/* Two creates in flight can resolve a name differently. The first pins it, and the other loses. */
static bool pin_images(struct model_job *job, const Dsec__V1__Plan *plan)
{
    const Dsec__V1__Image *image;
    if (plan->spec->unpinned)
        return true;
    for (size_t i = 0; i < reference_count(plan); i++) {
        const Dsec__V1__Image *pinned = model_pinned(job, reference_at(plan, i, &image));
        if (pinned && !text_equal(pinned->digest, image->digest))
            return false;
    }
    for (size_t i = 0; i < reference_count(plan); i++) {
        const char *reference = reference_at(plan, i, &image);
        if (!model_pinned(job, reference))
            state_add_pin(job, reference, image);
    }
    return true;
}

static bool created(struct fold *fold, const Dsec__V1__SandboxCreated *event)
{
    const Dsec__V1__Subject *subject = fold->event->subject;
    struct model_episode *episode = fold->episode;
    struct dsec_error ignored;
    if (fold->sandbox || !episode || episode->state != DSEC__V1__EPISODE_STATE__EPISODE_OPEN ||
        fold->job->state != DSEC__V1__JOB_STATE__JOB_RUNNING ||
        episode->sandbox_count >= MODEL_EPISODE_SANDBOXES_MAX ||
        !check_is_id(subject->sandbox_id) ||
        check_name(NAME_SANDBOX, subject->sandbox, &ignored) < 0 || !event->plan ||
        model_sandbox_named(episode, subject->sandbox))
        return false;
    struct model_plan *known = state_find_plan(fold->job, event->plan);
    if ((!known && check_plan(event->plan, &ignored) < 0) || !pin_images(fold->job, event->plan))
        return false;
    struct model_sandbox *sandbox =
        state_add_sandbox(fold->model, episode, subject->sandbox_id, subject->sandbox);
    state_enliven(sandbox, known ?: state_plan(fold->job, event->plan));
    sandbox->state = DSEC__V1__SANDBOX_STATE__SANDBOX_WAITING;
    sandbox->fingerprint = event->fingerprint;
    sandbox->deadline_ms = event->deadline_ms;
    sandbox->grader = event->plan->grading != NULL;
    sandbox->worker = event->plan->spec->worker != NULL;
    if (fold->event->cause) {
        sandbox->request_id = text_copy(fold->event->cause->request_id);
        sandbox->request_offset = fold->event->cause->request_offset;
    }
    fold_tell_sandbox(fold, sandbox);
    return true;
}

static bool placed(struct fold *fold, const Dsec__V1__SandboxPlaced *event)
{
    struct model_sandbox *sandbox = fold->sandbox;
    struct dsec_error ignored;
    if (sandbox->host || sandbox->ending || event->attempt != sandbox->attempt + 1 ||
        fold->job->state != DSEC__V1__JOB_STATE__JOB_RUNNING ||
        check_name(NAME_NODE, event->node, &ignored) < 0 || !check_is_address(event->address) ||
        !fold_is_allowed(fold, event))
        return false;
    const struct model_host *linked =
        model_link_host(sandbox->episode, sandbox->plan->message->spec->link);
    if (linked && linked != model_host(fold->model, event->node, event->incarnation))
        return false;
    state_place(fold->model, sandbox, event->node, event->incarnation, event->address);
    state_ride(fold->model, sandbox);
    sandbox->state = DSEC__V1__SANDBOX_STATE__SANDBOX_PLACED;
    sandbox->attempt = event->attempt;
    sandbox->placed_offset = fold->offset;
    sandbox->sequence = 0;
    fold_reorder(fold, sandbox);
    return true;
}

static bool pause_wanted(struct fold *fold, bool wanted)
{
    if (fold->sandbox->ending || fold->job->state != DSEC__V1__JOB_STATE__JOB_RUNNING)
        return false;
    /* Even if it seems to be so already: the node pauses and wakes sandboxes by itself, too. */
    fold->sandbox->pause_wanted = wanted;
    fold_reorder(fold, fold->sandbox);
    return true;
}

static bool change_spec(struct fold *fold, Dsec__V1__SandboxSpec *spec)
{
    struct model_sandbox *sandbox = fold->sandbox;
    Dsec__V1__Plan plan = *sandbox->plan->message;
    plan.spec = spec;
    struct dsec_error ignored;
    if (sandbox->ending || sandbox->grader ||
        fold->job->state != DSEC__V1__JOB_STATE__JOB_RUNNING || check_plan(&plan, &ignored) < 0)
        return false;
    state_replan(sandbox, &plan);
    fold_reorder(fold, sandbox);
    return true;
}

static bool network_set(struct fold *fold, Dsec__V1__NetworkPolicy *network)
{
    Dsec__V1__SandboxSpec spec = *fold->sandbox->plan->message->spec;
    spec.network = network;
    return change_spec(fold, &spec);
}

static bool ttl_set(struct fold *fold, uint64_t ttl_ms)
{
    struct model_sandbox *sandbox = fold->sandbox;
    Dsec__V1__SandboxSpec spec = *sandbox->plan->message->spec;
    spec.ttl_ms = ttl_ms;
    if (ttl_ms == 0 || !change_spec(fold, &spec))
        return false;
    sandbox->ttl_offset = fold->offset;
    if (sandbox->expired == DSEC__V1__END_REASON__END_TTL)
        sandbox->expired = DSEC__V1__END_REASON__END_NONE;
    return true;
}

static bool declined(struct fold *fold, const Dsec__V1__SandboxDeclined *event)
{
    struct model_sandbox *sandbox = fold->sandbox;
    if (sandbox->started || event->attempt != sandbox->attempt)
        return false;
    state_unplace(fold->model, sandbox);
    state_set_settling(sandbox, false);
    sandbox->state = DSEC__V1__SANDBOX_STATE__SANDBOX_WAITING;
    return true;
}

/* `started`, `paused` and `resumed` all tell what the sandbox is doing now. */
static bool observed(struct fold *fold, bool running)
{
    struct model_sandbox *sandbox = fold->sandbox;
    bool starts = fold->event->body_case == DSEC__V1__EVENT__BODY_STARTED;
    bool current = fold->event->report->order_offset >= sandbox->order_offset;
    sandbox->started = true;
    sandbox->state = running ? DSEC__V1__SANDBOX_STATE__SANDBOX_RUNNING
                             : DSEC__V1__SANDBOX_STATE__SANDBOX_PAUSED;
    free(sandbox->request_id);
    sandbox->request_id = NULL;
    if (current && running && !starts && fold->job->state == DSEC__V1__JOB_STATE__JOB_RUNNING)
        sandbox->pause_wanted = false; /* A call woke it. */

    Dsec__V1__Want want = model_sandbox_want(sandbox);
    if (current && want != DSEC__V1__WANT__WANT_DEAD &&
        running == (want == DSEC__V1__WANT__WANT_RUNNING)) {
        sandbox->confirmed = true;
        state_set_settling(sandbox, false);
    }
    return true;
}

static bool expired(struct fold *fold, Dsec__V1__EndReason reason)
{
    struct model_sandbox *sandbox = fold->sandbox;
    /* Idleness that was measured before the latest order may be the trainer's absence. */
    int64_t obeyed = fold->event->report->order_offset;
    if (sandbox->expired == DSEC__V1__END_REASON__END_TTL ||
        (reason == DSEC__V1__END_REASON__END_IDLE && obeyed < sandbox->order_offset) ||
        (reason == DSEC__V1__END_REASON__END_TTL && obeyed < sandbox->ttl_offset) ||
        (reason != DSEC__V1__END_REASON__END_IDLE && reason != DSEC__V1__END_REASON__END_TTL &&
         reason != DSEC__V1__END_REASON__END_NONE))
        return false;
    sandbox->expired = reason;
    return true;
}

static bool violated(struct fold *fold, const Dsec__V1__Violation *violation)
{
    const Dsec__V1__JobOptions *options = fold->job->options;
    for (size_t i = 0; i < options->n_kill_on; i++)
        if (!fold->sandbox->offence && !fold->sandbox->grader &&
            text_equal(options->kill_on[i], violation->kind))
            fold->sandbox->offence = text_copy(violation->kind);
    return true;
}

static bool judged(struct fold *fold, const Dsec__V1__Verdict *verdict)
{
    if (!fold->sandbox->grader || fold->sandbox->verdict)
        return false;
    fold->sandbox->verdict = protobuf_clone(verdict);
    return true;
}

static bool reaped(struct fold *fold, const Dsec__V1__SandboxReaped *event)
{
    struct model_sandbox *sandbox = fold->sandbox;
    if (!event->ending || event->ending->reason == DSEC__V1__END_REASON__END_NONE)
        return false;
    bool lost = event->ending->reason == DSEC__V1__END_REASON__END_NODE_LOST;
    /* Only its node can tell that a placed sandbox is dead. */
    if (!fold->event->report && (event->attempt != sandbox->attempt || (sandbox->host && !lost)))
        return false;
    protobuf_free(sandbox->ending);
    sandbox->ending = protobuf_clone(event->ending);
    sandbox->state =
        lost ? DSEC__V1__SANDBOX_STATE__SANDBOX_LOST : DSEC__V1__SANDBOX_STATE__SANDBOX_ENDED;
    sandbox->confirmed = true;
    bool ends_episode = sandbox->started && sandbox->plan->message->spec->ends_episode;
    state_retire(fold->model, sandbox);
    if (ends_episode)
        fold_end_episode(fold, sandbox->episode, event->ending->reason);
    return true;
}

static bool apply_decision(struct fold *fold)
{
    const Dsec__V1__Event *event = fold->event;
    switch (event->body_case) {
    case DSEC__V1__EVENT__BODY_PLACED:
        return placed(fold, event->placed);
    case DSEC__V1__EVENT__BODY_PAUSE:
        return pause_wanted(fold, true);
    case DSEC__V1__EVENT__BODY_RESUME:
        return pause_wanted(fold, false);
    case DSEC__V1__EVENT__BODY_NETWORK_SET:
        return network_set(fold, event->network_set);
    case DSEC__V1__EVENT__BODY_TTL_SET:
        return ttl_set(fold, event->ttl_set->ttl_ms);
    case DSEC__V1__EVENT__BODY_REAPED:
        return reaped(fold, event->reaped);
    default:
        return false;
    }
}

static bool apply_report(struct fold *fold)
{
    const Dsec__V1__Event *event = fold->event;
    switch (event->body_case) {
    case DSEC__V1__EVENT__BODY_DECLINED:
        return declined(fold, event->declined);
    case DSEC__V1__EVENT__BODY_STARTED:
    case DSEC__V1__EVENT__BODY_RESUMED:
        return observed(fold, true);
    case DSEC__V1__EVENT__BODY_PAUSED:
        return observed(fold, false);
    case DSEC__V1__EVENT__BODY_EXPIRED:
        return expired(fold, event->expired->reason);
    case DSEC__V1__EVENT__BODY_VIOLATION:
        return violated(fold, event->violation);
    case DSEC__V1__EVENT__BODY_VERDICT:
        return judged(fold, event->verdict);
    case DSEC__V1__EVENT__BODY_REAPED:
        return reaped(fold, event->reaped);
    default:
        return false;
    }
}

/* Whether the report is new, and comes from the sandbox's present placement. */
static bool report_counts(const struct model_sandbox *sandbox, const Dsec__V1__Report *report)
{
    return sandbox->host && sandbox->host->incarnation == report->incarnation &&
           text_equal(sandbox->host->name, report->node) &&
           report->order_offset >= sandbox->placed_offset && report->sequence > sandbox->sequence;
}

/* An expiry that the node has withdrawn, or that a preemption or a new TTL has voided, kills
 * nothing. */
static bool condemned(struct fold *fold, const Dsec__V1__Ending *ending)
{
    bool by_clock = ending && (ending->reason == DSEC__V1__END_REASON__END_IDLE ||
                               ending->reason == DSEC__V1__END_REASON__END_TTL);
    if (by_clock && fold->sandbox->expired != ending->reason)
        return false;
    return fold_condemn(fold, fold->sandbox, ending);
}

bool fold_sandbox_event(struct fold *fold)
{
    const Dsec__V1__Event *event = fold->event;
    struct model_sandbox *sandbox = fold->sandbox;
    if (event->body_case == DSEC__V1__EVENT__BODY_CREATE)
        return created(fold, event->create);
    if (!sandbox || !model_sandbox_live(sandbox))
        return false;
    if (event->body_case == DSEC__V1__EVENT__BODY_CONDEMNED)
        return condemned(fold, event->condemned->ending);

    if (event->report) {
        if (!report_counts(sandbox, event->report) || !apply_report(fold))
            return false;
        sandbox->sequence = event->report->sequence;
    } else if (!apply_decision(fold)) {
        return false;
    }
    fold_tell_sandbox(fold, sandbox);
    fold_finish(fold);
    return true;
}
