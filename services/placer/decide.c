/* What each kind of request leads to. A request is decided until its event has won, or it needs
 * none. Then it is completed: answered as soon as the state shows its wish fulfilled. */
#include <inttypes.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/job_id.h"
#include "common/network/rules.h"
#include "services/placer/turn.h"

/* A decision loses only to a change of state that the next turn sees, so this is generous. */
enum { DECISIONS_MAX = 16 };

static void open_job(struct turn *turn)
{
    const Dsec__V1__Request *request = turn->request;
    const Dsec__V1__OpenJob *open = request->open_job;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    if (!turn->job) {
        if (!turn_project_open(turn))
            return;
        char id[MODEL_ID_SIZE];
        SCOPED_MEMORY char *occasion =
            text_format("%s %" PRId64, request->id, turn->pending->offset);
        job_id_make(request->project, request->job, occasion, id);
        Dsec__V1__Subject subject = turn_subject(turn);
        subject.job_id = id;
        Dsec__V1__JobCreated created = DSEC__V1__JOB_CREATED__INIT;
        created.options = open->options;
        created.attempt = open->attempt;
        event.subject = &subject;
        SET_BODY(event, EVENT, JOB_CREATED, job_created, &created);
        turn_record(turn, &event);
    } else if (turn->job->state == DSEC__V1__JOB_STATE__JOB_ENDING) {
        turn_wait_for(turn, turn->job->id);
    } else if (open->attempt != 0 && open->attempt < turn->job->attempt) {
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_CONFLICT,
                    "job %s is at attempt %" PRIu32 ", so it cannot go back to %" PRIu32,
                    request->job, turn->job->attempt, open->attempt);
    } else {
        Dsec__V1__JobAttached attached = DSEC__V1__JOB_ATTACHED__INIT;
        attached.options = open->options;
        attached.attempt = open->attempt;
        SET_BODY(event, EVENT, ATTACHED, attached, &attached);
        turn_record(turn, &event);
    }
}

/* Until every node has heard of it, a preemption has frozen nothing, and an attach thawed nothing.
 */
static void job_settled(struct turn *turn)
{
    if (!turn->job || turn->job->state == DSEC__V1__JOB_STATE__JOB_ENDING)
        turn_job_running(turn);
    else if (turn->job->settling_count > 0)
        turn_wait_for(turn, turn->job->id);
    else
        turn_answer(turn);
}

static void preempt_job(struct turn *turn)
{
    if (!turn->job || turn->job->state != DSEC__V1__JOB_STATE__JOB_RUNNING) {
        job_settled(turn);
        return;
    }
    Dsec__V1__JobPreempted preempted = DSEC__V1__JOB_PREEMPTED__INIT;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    SET_BODY(event, EVENT, PREEMPTED, preempted, &preempted);
    turn_record(turn, &event);
}

static void job_gone(struct turn *turn)
{
    if (turn->job)
        turn_wait_for(turn, turn->job->id);
    else
        turn_answer(turn);
}

static void end_job(struct turn *turn)
{
    if (!turn->job || turn->job->state == DSEC__V1__JOB_STATE__JOB_ENDING) {
        job_gone(turn);
        return;
    }
    Dsec__V1__JobEnded ended = DSEC__V1__JOB_ENDED__INIT;
    ended.reason = DSEC__V1__END_REASON__END_JOB_ENDED;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    SET_BODY(event, EVENT, JOB_ENDED, job_ended, &ended);
    turn_record(turn, &event);
}

static void open_episode(struct turn *turn)
{
    if (turn->episode) {
        turn_answer(turn);
        return;
    }
    if (!turn_job_running(turn))
        return;
    /* The event carries the answer, to save a round. If it loses, then to an equal one, or to the
     * job's end or a higher attempt, of which the client's next request tells it. */
    struct opening opening;
    turn_describe_opening(turn, &opening);
    struct described_answer answer;
    describe_answer((struct model_parts){.job = turn->job}, turn->request->id,
                    turn->pending->offset, &answer);
    dsec__v1__episode_info__init(&answer.episode);
    answer.episode.id = opening.id;
    answer.episode.name = turn->request->episode;
    answer.episode.attempt = turn->job->attempt;
    answer.episode.state = DSEC__V1__EPISODE_STATE__EPISODE_OPEN;
    answer.message.episode = &answer.episode;
    turn_answer_in(turn, &opening.event, &answer.message);
}

static void episode_dead(struct turn *turn)
{
    if (turn->episode && turn->episode->live_count > 0)
        turn_wait_for(turn, turn->episode->id);
    else
        turn_answer(turn);
}

static void end_episode(struct turn *turn)
{
    const Dsec__V1__EndEpisode *end = turn->request->end_episode;
    const struct model_episode *episode = turn->episode;
    if (!episode) {
        if (end->reward)
            turn_job_running(turn);
        else
            turn_answer(turn);
    } else if (episode->state == DSEC__V1__EPISODE_STATE__EPISODE_OPEN) {
        Dsec__V1__EpisodeEnded ended = DSEC__V1__EPISODE_ENDED__INIT;
        ended.reward = end->reward;
        ended.info = end->info;
        Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
        SET_BODY(event, EVENT, EPISODE_ENDED, episode_ended, &ended);
        turn_record(turn, &event);
    } else if (!end->reward || (episode->reward && episode->reward->value == end->reward->value)) {
        episode_dead(turn);
    } else if (episode->reason == DSEC__V1__END_REASON__END_EPISODE_ENDED) {
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_CONFLICT,
                    "episode %s has ended already, with another reward or none", episode->name);
    } else {
        turn_episode_open(turn);
    }
}

/* Whether the request's step key, if it has one, is new. If not, the turn is over. */
static bool step_is_new(struct turn *turn, const void *arguments)
{
    if (!*turn->request->step || !turn->episode)
        return true;
    Dsec__V1__Request key = DSEC__V1__REQUEST__INIT;
    key.step = turn->request->step;
    key.sandbox_id = turn->sandbox ? (char *)turn->sandbox->id : "";
    key.epoch = turn->request->body_case;
    turn->step = fingerprint_of(&key);
    turn->arguments = fingerprint_of(arguments);
    const uint64_t *before = model_step(turn->episode, turn->step);
    if (before && *before == turn->arguments)
        turn_answer(turn);
    else if (before)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_CONFLICT,
                    "this step key was used before, with other arguments");
    else if (turn->episode->step_count >= MODEL_EPISODE_STEPS_MAX)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_QUOTA,
                    "an episode may have %d saves, pauses and network changes with a step key",
                    MODEL_EPISODE_STEPS_MAX);
    else
        return true;
    return false;
}

static void save_episode(struct turn *turn)
{
    if (!step_is_new(turn, turn->request->save_episode) || !turn_job_running(turn) ||
        !turn_episode_open(turn))
        return;
    Dsec__V1__EpisodeSaved saved = DSEC__V1__EPISODE_SAVED__INIT;
    saved.state = turn->request->save_episode->state;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    SET_BODY(event, EVENT, SAVED, saved, &saved);
    turn_record(turn, &event);
}

static void order_obeyed(struct turn *turn)
{
    const struct model_sandbox *sandbox = turn->sandbox;
    if (!sandbox)
        turn_job_running(turn);
    else if (sandbox->ending)
        turn_refuse_ended(turn, "sandbox", sandbox->id, sandbox->ending);
    else if (!sandbox->confirmed)
        turn_wait_for(turn, sandbox->id);
    else
        turn_answer(turn);
}

static void change_sandbox(struct turn *turn)
{
    const Dsec__V1__Request *request = turn->request;
    Dsec__V1__PauseWanted pause = DSEC__V1__PAUSE_WANTED__INIT;
    Dsec__V1__ResumeWanted resume = DSEC__V1__RESUME_WANTED__INIT;
    Dsec__V1__NetworkPolicy network = DSEC__V1__NETWORK_POLICY__INIT;
    Dsec__V1__TtlSet ttl = DSEC__V1__TTL_SET__INIT;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    if (request->body_case == DSEC__V1__REQUEST__BODY_PAUSE) {
        SET_BODY(event, EVENT, PAUSE, pause, &pause);
    } else if (request->body_case == DSEC__V1__REQUEST__BODY_RESUME) {
        SET_BODY(event, EVENT, RESUME, resume, &resume);
    } else if (request->body_case == DSEC__V1__REQUEST__BODY_SET_TTL) {
        ttl.ttl_ms = request->set_ttl->ttl_ms;
        SET_BODY(event, EVENT, TTL_SET, ttl_set, &ttl);
    } else {
        if (request->set_network->network)
            network = *request->set_network->network;
        SET_BODY(event, EVENT, NETWORK_SET, network_set, &network);
    }
    if (!step_is_new(turn, ttl.ttl_ms ? &ttl.base : &network.base) || !turn_job_running(turn))
        return;
    if (turn->sandbox->ending)
        order_obeyed(turn);
    else if (turn->sandbox->grader)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_DENIED, "a grader can only be stopped");
    else
        turn_record(turn, &event);
}

static void sandbox_dead(struct turn *turn)
{
    if (turn->sandbox && model_sandbox_live(turn->sandbox))
        turn_wait_for(turn, turn->sandbox->id);
    else
        turn_answer(turn);
}

static void stop_sandbox(struct turn *turn)
{
    if (!turn->sandbox || turn->sandbox->ending) {
        sandbox_dead(turn);
        return;
    }
    Dsec__V1__Ending ending = ending_of(DSEC__V1__END_REASON__END_STOPPED, "");
    Dsec__V1__SandboxCondemned condemned = DSEC__V1__SANDBOX_CONDEMNED__INIT;
    condemned.ending = &ending;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    SET_BODY(event, EVENT, CONDEMNED, condemned, &condemned);
    turn_record(turn, &event);
}

static void inspect(struct turn *turn)
{
    if (!turn->job)
        turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_NOT_FOUND, "job %s has ended",
                    turn->request->job);
    else if (pending_passed_barrier(turn->partition, turn->pending))
        turn_answer(turn);
}

enum need { NEED_NOTHING, NEED_JOB, NEED_EPISODE, NEED_SANDBOX, NEED_NAMED };

struct kind {
    enum need need; /* What must exist, unless the request's job did once and has ended. */
    void (*decide)(struct turn *turn);
    void (*complete)(struct turn *turn);
};

#define KIND(CASE) [DSEC__V1__REQUEST__BODY_##CASE]
static const struct kind kinds[] = {
    KIND(PIN_IMAGE) = {NEED_JOB, pin_decide, pin_decide},
    KIND(OPEN_JOB) = {NEED_NOTHING, open_job, job_settled},
    KIND(PREEMPT_JOB) = {NEED_JOB, preempt_job, job_settled},
    KIND(END_JOB) = {NEED_JOB, end_job, job_gone},
    KIND(OPEN_EPISODE) = {NEED_JOB, open_episode, turn_answer},
    KIND(END_EPISODE) = {NEED_EPISODE, end_episode, episode_dead},
    KIND(SAVE_EPISODE) = {NEED_EPISODE, save_episode, turn_answer},
    KIND(CREATE) = {NEED_JOB, create_decide, create_complete},
    KIND(FORK) = {NEED_JOB, create_decide, create_complete},
    KIND(GRADE) = {NEED_JOB, create_decide, create_complete},
    KIND(PAUSE) = {NEED_SANDBOX, change_sandbox, order_obeyed},
    KIND(RESUME) = {NEED_SANDBOX, change_sandbox, order_obeyed},
    KIND(SET_NETWORK) = {NEED_SANDBOX, change_sandbox, order_obeyed},
    KIND(SET_TTL) = {NEED_SANDBOX, change_sandbox, order_obeyed},
    KIND(STOP) = {NEED_SANDBOX, stop_sandbox, sandbox_dead},
    KIND(INSPECT) = {NEED_NAMED, inspect, turn_answer},
};

static bool stale_epoch(const struct turn *turn)
{
    const Dsec__V1__Request *request = turn->request;
    if (request->epoch == 0 || request->epoch == turn->job->epoch)
        return false;
    /* A preemption that is sent again finds its own work. */
    return request->body_case != DSEC__V1__REQUEST__BODY_PREEMPT_JOB ||
           turn->job->state != DSEC__V1__JOB_STATE__JOB_PREEMPTED;
}

static bool refuse_missing(struct turn *turn, const char *what, const char *name)
{
    turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_NOT_FOUND, "there is no %s %s", what, name);
    return false;
}

static bool find_sandbox(struct turn *turn)
{
    const Dsec__V1__Request *request = turn->request;
    if (!*request->sandbox_id) {
        const char *name = *request->sandbox ? request->sandbox : "main";
        turn->sandbox = turn->episode ? model_sandbox_named(turn->episode, name) : NULL;
        return turn->sandbox || refuse_missing(turn, "sandbox", name);
    }
    const struct model_sandbox *sandbox = model_sandbox(turn->model, request->sandbox_id);
    if (!sandbox || sandbox->episode->job != turn->job)
        return refuse_missing(turn, "sandbox", request->sandbox_id);
    turn->sandbox = sandbox;
    turn->episode = sandbox->episode;
    return true;
}

/* Returns whether the request goes on. */
static bool find_named(struct turn *turn, enum need need)
{
    const Dsec__V1__Request *request = turn->request;
    turn->job = model_job_named(turn->model, request->project, request->job);
    if (need == NEED_NOTHING)
        return true;
    if (*request->job_id && !(turn->job && text_equal(turn->job->id, request->job_id))) {
        turn->job = NULL;
        return pending_passed_barrier(turn->partition, turn->pending);
    }
    if (!turn->job)
        return refuse_missing(turn, "job", request->job);
    if (stale_epoch(turn)) {
        turn_refuse_preempted(turn);
        return false;
    }
    if (need == NEED_NAMED && (*request->sandbox || *request->sandbox_id))
        need = NEED_SANDBOX;
    else if (need == NEED_NAMED && *request->episode)
        need = NEED_EPISODE;
    if (request->body_case > DSEC__V1__REQUEST__BODY_END_JOB)
        turn->episode = model_episode_named(turn->job, request->episode);
    if (need == NEED_EPISODE && !turn->episode)
        return refuse_missing(turn, "episode", request->episode);
    return need != NEED_SANDBOX || find_sandbox(turn);
}

/* By id, since the names may mean something else by now. Nothing is found if the job has ended. */
static void find_decided(struct turn *turn, const char *id)
{
    turn->sandbox = model_sandbox(turn->model, id);
    turn->episode = turn->sandbox ? turn->sandbox->episode : model_episode(turn->model, id);
    turn->job = turn->episode ? turn->episode->job : model_job(turn->model, id);
}

static bool is_about_job(const Dsec__V1__Request *request)
{
    return request->body_case >= DSEC__V1__REQUEST__BODY_OPEN_JOB &&
           request->body_case <= DSEC__V1__REQUEST__BODY_END_JOB;
}

/* Attaches, preemptions and ends of one job are decided in the order of their requests. Otherwise
 * the second copy of an attach could undo the preemption or the end that its client asked for next.
 */
static bool would_overtake(const struct turn *turn)
{
    if (!is_about_job(turn->request))
        return false;
    for (const struct pending *earlier = turn->pending->hh.prev; earlier;
         earlier = earlier->hh.prev)
        if (is_about_job(earlier->request) &&
            text_equal(earlier->request->job, turn->request->job) &&
            text_equal(earlier->request->project, turn->request->project) &&
            earlier->sent != SENT_ANSWER && !model_request(turn->model, earlier->offset) &&
            !model_request_recent(turn->model, earlier->request->id))
            return true;
    return false;
}

static int check_policy(const struct placer *placer, const Dsec__V1__NetworkPolicy *network,
                        struct dsec_error *err)
{
    SCOPED_RULES rules = {0};
    return network ? rules_add(&rules, (const char *const *)network->allow, network->n_allow,
                               placer->options.config, err)
                   : 0;
}

/* The named sets are settings, which the model's checks do not know. */
static int check_rules(const struct placer *placer, const Dsec__V1__Request *request,
                       struct dsec_error *err)
{
    if (request->body_case == DSEC__V1__REQUEST__BODY_SET_NETWORK)
        return check_policy(placer, request->set_network->network, err);
    if (request->body_case != DSEC__V1__REQUEST__BODY_CREATE)
        return 0;
    const Dsec__V1__SandboxSpec *spec = request->create->spec;
    return check_policy(placer, spec->network, err)
               ?: check_policy(placer, spec->worker ? spec->worker->sandbox_network : NULL, err);
}

void decide(struct partition *partition, struct pending *pending)
{
    struct turn turn = {.partition = partition,
                        .pending = pending,
                        .request = pending->request,
                        .model = partition->model};
    struct dsec_error err;
    pending->checked =
        pending->checked || (check_request(turn.request, &err) == 0 &&
                             check_rules(partition->placer, turn.request, &err) == 0);
    if (!pending->checked) {
        turn_refuse(&turn, DSEC__V1__ERROR_CODE__ERROR_INVALID, "%s", err.text);
        return;
    }
    const struct kind *kind = &kinds[turn.request->body_case];
    const struct model_request *decided = model_request(turn.model, pending->offset);
    if (decided) {
        find_decided(&turn, decided->subject_id);
        kind->complete(&turn);
    } else if (!worker_may_ask(&turn)) {
        return;
    } else if (model_request_recent(turn.model, turn.request->id) &&
               kind->complete != create_complete) {
        if (find_named(&turn, kind->need))
            kind->complete(&turn);
    } else if (pending->decisions >= DECISIONS_MAX) {
        turn_refuse(&turn, DSEC__V1__ERROR_CODE__ERROR_UNAVAILABLE,
                    "the log did not accept the request in %d tries", DECISIONS_MAX);
    } else if (would_overtake(&turn)) {
        pending_set_due(pending, partition->placer->outlet->now_ms);
    } else if (find_named(&turn, kind->need)) {
        kind->decide(&turn);
    }
}
