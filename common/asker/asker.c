/* A request leaves only once its job's partition is being read from an earlier offset, so no answer
 * can be missed. */
#include "common/asker/asker.h"

#include <utlist.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "common/bus/reader.h"
#include "common/bus/topics.h"
#include "common/model/model.h"

enum { RESEND_PAUSE_MS = 200 };

/* Stays after its end for as long as the bus may still report on its request. */
struct question {
    struct asker *asker;
    const struct question_handlers *handlers; /* NULL once it has ended. */
    void *context;
    Dsec__V1__Request *request; /* NULL once the broker has it. */
    char id[MODEL_REQUEST_ID_SIZE];
    int64_t patience_ms;
    struct event *deadline;
    struct dsec_error *refusal; /* The bus's, or NULL. */
    bool sent, in_flight, had_effect, findable;
    struct question **list; /* `unsent`, `published` or NULL. */
    struct question *prev, *next;
    UT_hash_handle hh;
    char key[];
};

struct asker {
    struct asker_options options;
    struct bus_reader *reader;
    struct event *retry;
    struct question *by_id, *unsent, *published;
    uint32_t partition_count; /* 0 while it is unknown. */
    bool tailed[BUS_PARTITIONS_MAX];
    struct dsec_error trouble; /* Why the last survey failed. */

    /* While `surveying`, a worker owns `survey`. */
    bool surveying;
    struct {
        char key[MODEL_KEY_SIZE];
        uint32_t partition_count;
        int32_t partition;
        int64_t offset;
    } survey;
};

static struct event *timer_new(const struct asker *asker, event_callback_fn callback, void *context)
{
    struct event *timer = evtimer_new(bus_loop(asker->options.bus), callback, context);
    if (!timer)
        abort();
    return timer;
}

static void timer_start(struct event *timer, int64_t delay_ms)
{
    (void)evtimer_add(timer, &((struct timeval){delay_ms / 1000, delay_ms % 1000 * 1000}));
}

static void move_to(struct question *question, struct question **list)
{
    if (question->list)
        DL_DELETE(*question->list, question);
    question->list = list;
    if (list)
        DL_APPEND(*list, question);
}

static void question_free(struct question *question)
{
    move_to(question, NULL);
    protobuf_free(question->request);
    free(question->refusal);
    free(question);
}

static void hide(struct question *question)
{
    if (question->findable)
        HASH_DEL(question->asker->by_id, question);
    question->findable = false;
}

void asker_cancel(struct question *question)
{
    if (!question)
        return;
    hide(question);
    event_free(question->deadline);
    question->handlers = NULL;
    protobuf_free(pointer_move(&question->request));
    if (!question->in_flight)
        question_free(question);
}

static void conclude(struct question *question, Dsec__V1__Answer *answer,
                     const struct dsec_error *error)
{
    const struct question_handlers *handlers = question->handlers;
    void *context = question->context;
    asker_cancel(question);
    handlers->on_done(context, answer, error);
}

/* On the loop's next turn: failing it here could end other questions, under the caller's feet. */
static void refuse(struct question *question, const struct dsec_error *error)
{
    free(question->refusal);
    question->refusal = memory_copy(error, sizeof *error);
    if (!question->in_flight)
        move_to(question, NULL);
    timer_start(question->deadline, 0);
}

static void on_delivered(void *context, UNUSED int64_t offset, const struct dsec_error *error)
{
    struct question *question = context;
    question->in_flight = false;
    if (!question->handlers) {
        question_free(question);
    } else if (error && error->code == DSEC_DENIED) {
        refuse(question, error);
    } else if (error) {
        move_to(question, &question->asker->unsent);
        timer_start(question->asker->retry, RESEND_PAUSE_MS);
    } else {
        protobuf_free(pointer_move(&question->request));
    }
}

static void publish(struct question *question)
{
    struct asker *asker = question->asker;
    const struct bus_destination destination = {BUS_REQUESTS, BUS_PARTITION_BY_KEY, question->key};
    struct dsec_error err;
    if (bus_publish(asker->options.bus, &destination, &question->request->base, on_delivered,
                    question, &err) == 0) {
        question->sent = question->in_flight = true;
        move_to(question, &asker->published);
    } else if (err.code == DSEC_UNAVAILABLE) {
        timer_start(asker->retry, RESEND_PAUSE_MS);
    } else {
        refuse(question, &err);
    }
}

static int survey(void *context, struct dsec_error *err)
{
    struct asker *asker = context;
    struct bus *bus = asker->options.bus;
    uint32_t *count = &asker->survey.partition_count;
    if (*count == 0 && bus_partition_count(bus, BUS_EVENTS, ASKER_SURVEY_MS, count, err) < 0)
        return err->code;
    if (*count > BUS_PARTITIONS_MAX)
        return dsec_fail(err, DSEC_PLATFORM, 0, "the events have too many partitions");
    asker->survey.partition = bus_partition_of(asker->survey.key, *count);
    return bus_end_offset(bus, BUS_EVENTS, asker->survey.partition, ASKER_SURVEY_MS,
                          &asker->survey.offset, err);
}

static void on_record(void *context, const struct bus_record *record);

/* A reader tells of this only once, so the next question gets a new one. */
static void on_denied(void *context, const struct dsec_error *error)
{
    struct asker *asker = context;
    for (struct question *question = asker->by_id; question; question = question->hh.next)
        refuse(question, error);
    bus_reader_free(pointer_move(&asker->reader));
    memset(asker->tailed, 0, sizeof asker->tailed);
}

static int open_reader(struct asker *asker, struct dsec_error *err)
{
    static const struct bus_reader_handlers handlers = {.on_record = on_record,
                                                        .on_denied = on_denied};
    return asker->reader
               ? 0
               : bus_reader_new(asker->options.bus, &handlers, asker, &asker->reader, err);
}

static void surveyed(void *context, const struct dsec_error *error)
{
    struct asker *asker = context;
    asker->surveying = false;
    asker->trouble = error ? *error : (struct dsec_error){0};
    int32_t partition = asker->survey.partition;
    while (error && error->code == DSEC_DENIED && asker->unsent)
        refuse(asker->unsent, error);
    if (!error && asker->unsent && open_reader(asker, &asker->trouble) == 0 &&
        bus_reader_add(asker->reader, BUS_EVENTS, partition, asker->survey.offset,
                       &asker->trouble) == 0) {
        asker->partition_count = asker->survey.partition_count;
        asker->tailed[partition] = true;
    }
    timer_start(asker->retry, error ? ASKER_SURVEY_PAUSE_MS : 0);
}

static void try_to_send(struct question *question)
{
    struct asker *asker = question->asker;
    if (asker->partition_count &&
        asker->tailed[bus_partition_of(question->key, asker->partition_count)]) {
        publish(question);
    } else if (!asker->surveying) {
        asker->surveying = true;
        (void)text_put(asker->survey.key, MODEL_KEY_SIZE, "%s", question->key);
        workers_run(asker->options.workers, survey, surveyed, asker);
    }
}

static void on_retry(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct asker *asker = context;
    struct question *question = NULL;
    struct question *following = NULL;
    DL_FOREACH_SAFE(asker->unsent, question, following)
        try_to_send(question);
}

static struct question *find(struct asker *asker, const char *id)
{
    struct question *question = NULL;
    HASH_FIND_STR(asker->by_id, id, question);
    return question;
}

/* Whether it counts, only the fold knows. */
static bool may_fence_handles(const Dsec__V1__Event *event)
{
    return event->body_case == DSEC__V1__EVENT__BODY_PREEMPTED ||
           event->body_case == DSEC__V1__EVENT__BODY_JOB_ENDED ||
           (event->body_case == DSEC__V1__EVENT__BODY_ATTACHED && event->attached->attempt > 0);
}

static void on_record(void *context, const struct bus_record *record)
{
    struct asker *asker = context;
    if (!asker->by_id && !asker->options.wants_fences(asker->options.context))
        return;
    SCOPED_ARENA(arena);
    const Dsec__V1__Event *event =
        protobuf_unpack_in(&arena, &dsec__v1__event__descriptor, record->data, record->size);
    if (!event)
        return;
    if (event->subject && may_fence_handles(event))
        asker->options.on_fence(asker->options.context, event->subject);
    /* The event that a request causes can come long before the one that answers it. */
    struct question *question = event->cause ? find(asker, event->cause->request_id) : NULL;
    if (question && !question->had_effect && event->body_case != DSEC__V1__EVENT__BODY_ANSWERED) {
        question->had_effect = true;
        question->handlers->on_effect(question->context);
    }
    question = event->answer ? find(asker, event->answer->request_id) : NULL;
    if (question && event->version > MODEL_VERSION) {
        struct dsec_error error;
        dsec_error_set(&error, DSEC_PLATFORM, 0,
                       "the answer has version %u, which needs a newer libdsec", event->version);
        conclude(question, NULL, &error);
    } else if (question) {
        conclude(question, protobuf_clone(event->answer), NULL);
    }
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct question *question = context;
    const struct dsec_error *trouble = &question->asker->trouble;
    double waited_s = (double)question->patience_ms / 1000;
    struct dsec_error error = question->refusal ? *question->refusal : (struct dsec_error){0};
    if (error.code == DSEC_OK && (!question->sent || question->in_flight))
        dsec_error_set(&error, question->sent ? DSEC_UNKNOWN : DSEC_UNAVAILABLE, 0,
                       "Kafka at %s did not take the request within %g s (see `dsec status`)%s%s",
                       question->asker->options.brokers, waited_s, trouble->code ? ": " : "",
                       trouble->text);
    else if (error.code == DSEC_OK)
        dsec_error_set(&error, DSEC_UNKNOWN, 0,
                       "the request is in the log, but got no answer within %g s: see whether the "
                       "placer and the nodes run, with `dsec status`",
                       waited_s);
    conclude(question, NULL, &error);
}

struct question *asker_ask(struct asker *asker, Dsec__V1__Request *request, int64_t patience_ms,
                           const struct question_handlers *handlers, void *context)
{
    char key[MODEL_KEY_SIZE];
    model_job_key(request->project, request->job, key);
    struct question *question = memory_new(1, sizeof *question + strlen(key) + 1);
    question->asker = asker;
    question->handlers = handlers;
    question->context = context;
    question->request = request;
    question->patience_ms = patience_ms;
    (void)text_put(question->id, sizeof question->id, "%s", request->id);
    memcpy(question->key, key, strlen(key) + 1);
    question->deadline = timer_new(asker, on_deadline, question);
    timer_start(question->deadline, patience_ms);
    struct question *earlier = find(asker, question->id);
    if (earlier)
        hide(earlier);
    HASH_ADD_STR(asker->by_id, id, question);
    question->findable = true;
    /* Behind others that wait, so that a job's requests keep their order. */
    bool behind = asker->unsent && evtimer_pending(asker->retry, NULL);
    move_to(question, &asker->unsent);
    if (!behind)
        try_to_send(question);
    return question;
}

static void on_renewed(void *denial, UNUSED int64_t offset, const struct dsec_error *error)
{
    if (error && error->code == DSEC_DENIED)
        *(struct dsec_error *)denial = *error;
}

void asker_renew(struct bus *bus, const char *project, const char *job,
                 const Dsec__V1__Lease *lease, struct dsec_error *denial)
{
    Dsec__V1__LeaseBeat beat = DSEC__V1__LEASE_BEAT__INIT;
    beat.version = MODEL_VERSION;
    beat.time_ms = clock_wall_ms();
    beat.body_case = DSEC__V1__LEASE_BEAT__BODY_LEASE;
    beat.lease = (Dsec__V1__Lease *)lease;
    char key[MODEL_KEY_SIZE];
    model_job_key(project, job, key);
    const struct bus_destination destination = {BUS_LEASES, BUS_PARTITION_BY_KEY, key};
    struct dsec_error err;
    if (bus_publish(bus, &destination, &beat.base, denial ? on_renewed : NULL, denial, &err) < 0 &&
        denial)
        on_renewed(denial, -1, &err);
}

int asker_new(const struct asker_options *options, struct asker **ret, struct dsec_error *err)
{
    SCOPED_MEMORY struct asker *asker = memory_new(1, sizeof *asker);
    asker->options = *options;
    if (open_reader(asker, err) < 0)
        return err->code;
    asker->retry = timer_new(asker, on_retry, asker);
    *ret = pointer_move(&asker);
    return 0;
}

void asker_free(struct asker *asker)
{
    if (!asker)
        return;
    bus_reader_free(asker->reader);
    event_free(asker->retry);
    struct question *question = NULL;
    struct question *following = NULL;
    DL_FOREACH_SAFE(asker->published, question, following)
        question_free(question);
    free(asker);
}
