/* The requests that make a sandbox: create, fork and grade. */
#include <inttypes.h>

#include "common/base/text.h"
#include "services/placer/plan.h"
#include "services/placer/turn.h"

static const char *name_of(const Dsec__V1__Request *request)
{
    if (*request->sandbox)
        return request->sandbox;
    return request->body_case == DSEC__V1__REQUEST__BODY_GRADE ? "grader" : "main";
}

/* Of what a repeat must have in common with the first request: all but timeouts. */
static uint64_t arguments_of(const Dsec__V1__Request *request)
{
    Dsec__V1__Request compared = DSEC__V1__REQUEST__INIT;
    if (request->body_case == DSEC__V1__REQUEST__BODY_CREATE) {
        Dsec__V1__SandboxSpec spec = *request->create->spec;
        spec.idle_timeout_ms = spec.pause_after_ms = spec.ttl_ms = 0;
        Dsec__V1__WorkerSpec worker;
        if (spec.worker) {
            worker = *spec.worker;
            worker.timeout_ms = 0;
            worker.maker = NULL;
            spec.worker = &worker;
        }
        Dsec__V1__CreateSandbox create = DSEC__V1__CREATE_SANDBOX__INIT;
        create.spec = &spec;
        SET_BODY(compared, REQUEST, CREATE, create, &create);
        return fingerprint_of(&compared);
    }
    if (request->body_case == DSEC__V1__REQUEST__BODY_FORK) {
        Dsec__V1__ForkSandbox fork = DSEC__V1__FORK_SANDBOX__INIT;
        fork.parent_id = request->fork->parent_id;
        fork.snapshot = *request->fork->snapshot ? "any" : "";
        SET_BODY(compared, REQUEST, FORK, fork, &fork);
        return fingerprint_of(&compared);
    }
    Dsec__V1__GradeSandbox grade = *request->grade;
    Dsec__V1__GradeSpec spec =
        grade.spec ? *grade.spec : (Dsec__V1__GradeSpec)DSEC__V1__GRADE_SPEC__INIT;
    spec.timeout_ms = 0;
    grade.spec = &spec;
    SET_BODY(compared, REQUEST, GRADE, grade, &grade);
    return fingerprint_of(&compared);
}

void create_complete(struct turn *turn)
{
    const struct model_sandbox *sandbox = turn->sandbox;
    if (!sandbox) {
        turn_job_running(turn);
        return;
    }
    bool dying = sandbox->ending && model_sandbox_live(sandbox);
    if (sandbox->grader ? sandbox->verdict != NULL : sandbox->started && !dying)
        turn_answer(turn);
    else if (!model_sandbox_live(sandbox))
        turn_refuse_ended(turn, sandbox->grader ? "grader" : "sandbox", sandbox->name,
                          sandbox->ending);
    else if (model_sandbox_want(sandbox) == DSEC__V1__WANT__WANT_PREEMPTED &&
             (!sandbox->host || sandbox->started))
        turn_refuse_preempted(turn);
    else
        turn_wait_for(turn, sandbox->id);
}

/* The parent of a fork or the subject of a grader. NULL if the request was refused for it. */
static const struct model_sandbox *find_source(struct turn *turn, const char *id)
{
    const struct model_sandbox *source = model_sandbox(turn->model, id);
    if (!source || source->episode->job != turn->job)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_NOT_FOUND, "job %s has no sandbox %s",
                    turn->job->name, id);
    else if (source->grader || source->worker)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_DENIED,
                    "a %s can be neither forked nor graded", source->grader ? "grader" : "worker");
    else if (source->ending)
        turn_refuse_ended(turn, "sandbox", id, source->ending);
    else if (!source->started)
        turn_wait_for(turn, id);
    else
        return source;
    return NULL;
}

static void refuse_plan(struct turn *turn, const struct draft *draft, struct dsec_error *err)
{
    Dsec__V1__Error error = DSEC__V1__ERROR__INIT;
    error.code = err->code == DSEC_NOT_FOUND ? DSEC__V1__ERROR_CODE__ERROR_NOT_FOUND
                 : err->code == DSEC_DENIED  ? DSEC__V1__ERROR_CODE__ERROR_DENIED
                                             : DSEC__V1__ERROR_CODE__ERROR_INVALID;
    error.message = err->text;
    if (draft->missing_image)
        error.missing_image = (char *)draft->missing_image;
    turn_refuse_with(turn, &error);
}

/* NULL if the turn is over. */
static Dsec__V1__Plan *make_plan(struct turn *turn, struct draft *draft)
{
    const Dsec__V1__Request *request = turn->request;
    struct plan_sources sources = {turn->job, turn->partition->placer->options.catalog};
    struct dsec_error err;
    int status;
    if (request->body_case == DSEC__V1__REQUEST__BODY_CREATE) {
        status = plan_create(sources, request->create->spec, draft, &err);
    } else if (request->body_case == DSEC__V1__REQUEST__BODY_FORK) {
        const struct model_sandbox *parent = find_source(turn, request->fork->parent_id);
        if (!parent)
            return NULL;
        status = plan_fork(parent, request->fork, draft, &err);
    } else if (request->grade->regrade) {
        return request->grade->regrade->plan;
    } else {
        const struct model_sandbox *subject = find_source(turn, request->grade->subject_id);
        if (!subject)
            return NULL;
        status = plan_grade(sources, subject, request->grade->spec, draft, &err);
    }
    /* An import that ended before the request was sent must count. */
    if (draft->used_catalog && !pending_passed_barrier(turn->partition, turn->pending))
        return NULL;
    if (status < 0) {
        refuse_plan(turn, draft, &err);
        return NULL;
    }
    return &draft->plan;
}

/* Waiting helps with room, but not with a runtime that nobody has. */
static bool some_node_offers(struct turn *turn, const Dsec__V1__SandboxSpec *spec)
{
    const struct placer *placer = turn->partition->placer;
    if (placer->fleet.count == 0 || fleet_offers(&placer->fleet, spec))
        return true;
    if (placer->outlet->now_ms < placer->fleet.started_ms + FLEET_KNOWN_MS)
        pending_set_due(turn->pending, placer->fleet.started_ms + FLEET_KNOWN_MS);
    else
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_INVALID,
                    "no node has the backend %s%s%s%s%s%s%s", spec->backend,
                    *spec->runtime ? " with the runtime " : "", spec->runtime,
                    spec->n_devices ? " and these devices" : "",
                    spec->n_node_labels ? " and the label " : "",
                    spec->n_node_labels ? spec->node_labels[0] : "",
                    spec->n_node_labels > 1 ? " together with the rest" : "");
    return false;
}

/* Nor does it help with a sandbox that is larger than a whole quota. */
static bool fits_quotas(struct turn *turn, const Dsec__V1__Plan *plan)
{
    struct hindrance hindrance =
        quota_check_size(turn->partition->placer, turn->job->project, plan);
    if (!hindrance.what || model_carrier(turn->model, turn->job, plan))
        return true;
    char text[DETAIL_SIZE];
    quota_explain(hindrance, plan, text, sizeof(text));
    turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_QUOTA, "%s", text);
    return false;
}

static void record_sandbox(struct turn *turn, Dsec__V1__Plan *plan, uint64_t arguments)
{
    const struct outlet *outlet = turn->partition->placer->outlet;
    const Dsec__V1__Request *request = turn->request;
    Dsec__V1__Subject subject = turn_subject(turn);
    struct opening opening;
    if (!turn->episode) {
        turn_describe_opening(turn, &opening);
        outlet_append(outlet, turn->model, (struct model_parts){0}, &opening.event);
        subject.episode_id = opening.id;
    }
    char id[MODEL_ID_SIZE];
    derive_id(id, 's', "%s %" PRId64, subject.episode_id, turn->pending->offset);
    subject.sandbox = (char *)name_of(request);
    subject.sandbox_id = id;

    Dsec__V1__SandboxCreated created = DSEC__V1__SANDBOX_CREATED__INIT;
    created.plan = plan;
    created.fingerprint = arguments;
    created.deadline_ms =
        outlet->wall_ms + (request->timeout_ms ? (int64_t)request->timeout_ms : DEFAULT_TIMEOUT_MS);
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    event.subject = &subject;
    SET_BODY(event, EVENT, CREATE, create, &created);
    turn_record(turn, &event);
    place_try(turn->partition,
              &(struct place){turn->pending->lane, turn->job, turn->episode, plan, &subject, 1});
}

static bool may_create(struct turn *turn)
{
    if (!turn_job_running(turn) || (turn->episode && !turn_episode_open(turn)) ||
        !turn_project_open(turn))
        return false;
    if (turn->episode && turn->episode->sandbox_count >= MODEL_EPISODE_SANDBOXES_MAX)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_QUOTA, "an episode may have %d sandboxes",
                    MODEL_EPISODE_SANDBOXES_MAX);
    else if (turn->pending->lane->users > PLACER_REQUESTS_MAX)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_UNAVAILABLE,
                    "more than %d requests of the project are waiting", PLACER_REQUESTS_MAX);
    else
        return true;
    return false;
}

void create_decide(struct turn *turn)
{
    const char *name = name_of(turn->request);
    uint64_t arguments = arguments_of(turn->request);
    turn->sandbox = turn->episode ? model_sandbox_named(turn->episode, name) : NULL;
    if (turn->sandbox && turn->sandbox->fingerprint != arguments) {
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_CONFLICT,
                    "episode %s has a sandbox %s with other arguments", turn->episode->name, name);
    } else if (turn->sandbox) {
        create_complete(turn);
    } else if (may_create(turn)) {
        struct draft draft;
        Dsec__V1__Plan *plan = make_plan(turn, &draft);
        if (plan && some_node_offers(turn, plan->spec) && fits_quotas(turn, plan))
            record_sandbox(turn, plan, arguments);
    }
}
