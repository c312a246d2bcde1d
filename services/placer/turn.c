#include "services/placer/turn.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "common/base/cleanup.h"
#include "common/base/digest.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/check.h"

enum { ID_DIGITS = 20, ADDRESSES_MAX = 3, MESSAGE_SIZE = 1024 };

void derive_id(char ret_id[MODEL_ID_SIZE], char kind, const char *format, ...)
{
    char text[MESSAGE_SIZE], digest[DIGEST_TEXT_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    digest_of(text, strlen(text), digest);
    text_put(ret_id, MODEL_ID_SIZE, "%c-%.*s", kind, ID_DIGITS, digest + DIGEST_PREFIX_BYTES);
}

uint64_t fingerprint_of(const void *message)
{
    ProtobufCBinaryData packed = protobuf_pack(message);
    char digest[DIGEST_TEXT_BYTES];
    digest_of(packed.data, packed.len, digest);
    free(packed.data);
    digest[DIGEST_PREFIX_BYTES + 2 * sizeof(uint64_t)] = '\0';
    return strtoull(digest + DIGEST_PREFIX_BYTES, NULL, 16) | 1;
}

static struct model_parts parts_of(const struct turn *turn)
{
    return (struct model_parts){turn->job, turn->episode, turn->sandbox};
}

/* A name that is refused does not get into the log as a name. */
static char *if_valid(enum name_kind kind, char *name)
{
    struct dsec_error ignored;
    return *name && check_name(kind, name, &ignored) == 0 ? name : "";
}

Dsec__V1__Subject turn_subject(const struct turn *turn)
{
    Dsec__V1__Subject subject = describe_subject(parts_of(turn));
    if (!turn->job) {
        subject.project = if_valid(NAME_PROJECT, turn->request->project);
        subject.job = if_valid(NAME_JOB, turn->request->job);
    }
    if (!turn->episode)
        subject.episode = if_valid(NAME_EPISODE, turn->request->episode);
    if (!turn->sandbox)
        subject.sandbox = if_valid(NAME_SANDBOX, turn->request->sandbox);
    return subject;
}

void turn_describe_opening(const struct turn *turn, struct opening *ret_opening)
{
    const struct model_job *job = turn->job;
    derive_id(ret_opening->id, 'e', "%s %" PRIu32 " %s", job->id, job->attempt,
              turn->request->episode);
    ret_opening->subject = describe_subject((struct model_parts){.job = job});
    ret_opening->subject.episode = turn->request->episode;
    ret_opening->subject.episode_id = ret_opening->id;
    dsec__v1__episode_opened__init(&ret_opening->body);
    ret_opening->body.attempt = job->attempt;
    dsec__v1__event__init(&ret_opening->event);
    ret_opening->event.subject = &ret_opening->subject;
    SET_BODY(ret_opening->event, EVENT, EPISODE_OPENED, episode_opened, &ret_opening->body);
}

static void append(struct turn *turn, Dsec__V1__Event event, enum sent sent)
{
    const struct outlet *outlet = turn->partition->placer->outlet;
    Dsec__V1__Subject subject = turn_subject(turn);
    if (!event.subject)
        event.subject = &subject;
    event.requests_done = turn->partition->requests->offset;
    outlet_append(outlet, turn->model, parts_of(turn), &event);
    pending_set_sent(turn->pending, sent);
    pending_set_due(turn->pending, outlet->now_ms + READ_BACK_MS);
}

void turn_record(struct turn *turn, Dsec__V1__Event *event)
{
    Dsec__V1__Cause cause = DSEC__V1__CAUSE__INIT;
    cause.request_id = turn->request->id;
    cause.request_offset = turn->pending->offset;
    cause.step = turn->step;
    cause.arguments = turn->arguments;
    Dsec__V1__Event whole = *event;
    whole.cause = &cause;
    turn->pending->decisions++;
    append(turn, whole, SENT_DECISION);
}

void turn_answer_in(struct turn *turn, Dsec__V1__Event *event, Dsec__V1__Answer *answer)
{
    char *addresses[ADDRESSES_MAX];
    Dsec__V1__Answer whole_answer = *answer;
    whole_answer.node_addresses = addresses;
    whole_answer.n_node_addresses =
        fleet_addresses(&turn->partition->placer->fleet, addresses, COUNT_OF(addresses));
    Dsec__V1__Event whole = *event;
    whole.answer = &whole_answer;
    append(turn, whole, SENT_ANSWER);
}

static void answer(struct turn *turn, Dsec__V1__Error *error)
{
    struct described_answer described;
    describe_answer(parts_of(turn), turn->request->id, turn->pending->offset, &described);
    described.message.error = error;
    described.message.image = (Dsec__V1__Image *)turn->image;
    if (!turn->job && !error) {
        dsec__v1__job_info__init(&described.job);
        described.job.id = turn->request->job_id;
        described.job.project = turn->request->project;
        described.job.name = turn->request->job;
        described.job.state = DSEC__V1__JOB_STATE__JOB_ENDED;
        described.message.job = &described.job;
    }
    /* A lifecycle that restarted may listen elsewhere. */
    const struct model_host *host = turn->sandbox ? turn->sandbox->host : NULL;
    const struct fleet_node *node =
        host ? fleet_find(&turn->partition->placer->fleet, host->name) : NULL;
    if (node)
        described.sandbox.address = node->status->address;

    Dsec__V1__Answered body = DSEC__V1__ANSWERED__INIT;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    if (error)
        SET_BODY(event, EVENT, REFUSED, refused, &body);
    else
        SET_BODY(event, EVENT, ANSWERED, answered, &body);
    turn_answer_in(turn, &event, &described.message);
}

void turn_answer(struct turn *turn)
{
    answer(turn, NULL);
}

void turn_wait_for(struct turn *turn, const char *id)
{
    pending_wait_for(turn->partition, turn->pending, id);
}

void turn_refuse_with(struct turn *turn, Dsec__V1__Error *error)
{
    if (error->code != DSEC__V1__ERROR_CODE__ERROR_INVALID &&
        !pending_passed_barrier(turn->partition, turn->pending))
        return;
    turn->partition->placer->counters.refused++;
    answer(turn, error);
}

void turn_refuse(struct turn *turn, Dsec__V1__ErrorCode code, const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    Dsec__V1__Error error = DSEC__V1__ERROR__INIT;
    error.code = code;
    error.message = message;
    turn_refuse_with(turn, &error);
}

static Dsec__V1__ErrorCode code_of(const Dsec__V1__Ending *ending)
{
    switch (ending->reason) {
    case DSEC__V1__END_REASON__END_NODE_LOST:
        return DSEC__V1__ERROR_CODE__ERROR_SANDBOX_LOST;
    case DSEC__V1__END_REASON__END_NO_ROOM:
        return ending->code ? ending->code : DSEC__V1__ERROR_CODE__ERROR_UNAVAILABLE;
    case DSEC__V1__END_REASON__END_START_FAILED:
    case DSEC__V1__END_REASON__END_PLATFORM:
        return ending->code ? ending->code : DSEC__V1__ERROR_CODE__ERROR_PLATFORM;
    default:
        return DSEC__V1__ERROR_CODE__ERROR_SANDBOX_ENDED;
    }
}

void turn_refuse_ended(struct turn *turn, const char *what, const char *name,
                       const Dsec__V1__Ending *ending)
{
    SCOPED_MEMORY char *message =
        text_format("%s %s has ended (%s)%s%s", what, name, model_reason_name(ending->reason),
                    *ending->detail ? ": " : "", ending->detail);
    Dsec__V1__Error error = DSEC__V1__ERROR__INIT;
    error.code = code_of(ending);
    error.message = message;
    error.ending = (Dsec__V1__Ending *)ending;
    turn_refuse_with(turn, &error);
}

void turn_refuse_preempted(struct turn *turn)
{
    turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_PREEMPTED,
                "job %s was preempted, or has a higher attempt: attach to it again",
                turn->request->job);
}

bool turn_job_running(struct turn *turn)
{
    const struct model_job *job = turn->job;
    if (job && job->state == DSEC__V1__JOB_STATE__JOB_RUNNING)
        return true;
    Dsec__V1__Ending ending =
        ending_of(job ? job->reason : DSEC__V1__END_REASON__END_JOB_ENDED, "");
    if (job && job->state == DSEC__V1__JOB_STATE__JOB_PREEMPTED)
        turn_refuse_preempted(turn);
    else
        turn_refuse_ended(turn, "job", turn->request->job, &ending);
    return false;
}

bool turn_project_open(struct turn *turn)
{
    struct dsec_error err;
    const struct catalog *catalog = turn->partition->placer->options.catalog;
    if (projects_check_open(catalog_projects(catalog), turn->request->project, &err) == 0)
        return true;
    turn_refuse(turn, DSEC__V1__ERROR_CODE__ERROR_DENIED, "%s", err.text);
    return false;
}

bool turn_episode_open(struct turn *turn)
{
    if (turn->episode->state == DSEC__V1__EPISODE_STATE__EPISODE_OPEN)
        return true;
    Dsec__V1__Ending ending = ending_of(turn->episode->reason, "");
    turn_refuse_ended(turn, "episode", turn->episode->name, &ending);
    return false;
}
