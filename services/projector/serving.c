#include "services/projector/serving.h"

#include <pthread.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/share.h"
#include "common/service/workers.h"
#include "dsec/v1/projects.pb-c.h"
#include "services/projector/changes.h"
#include "services/projector/freshness.h"
#include "services/projector/queries.h"

enum {
    QUERY_THREADS = 8,
    CALLS_MAX = 16384,
    /* Summaries have threads of their own, so that watching never delays a trainer. */
    SUMMARY_THREADS = 2,
    SUMMARIES_MAX = 64,
    /* In place of the two below: a watcher would rather see what there is. */
    SUMMARY_WAIT_MS = 2000,
    KAFKA_WAIT_MS = 5000,
    CATCH_UP_WAIT_MS = 20000,
};

struct serving {
    struct projection_site *site;
    struct bus *bus;
    struct rpc_server *server;
    struct guard *guard;
    struct changes *changes;
    struct workers *askers, *summarizers, *rebuilder;
    struct shares calls, summaries;
    uint64_t stale_answers;
    struct histogram query_time;
    struct freshness freshness;

    pthread_mutex_t idle_lock;
    PGconn *idle[QUERY_THREADS + SUMMARY_THREADS];
    size_t idle_count;
};

struct call {
    struct serving *serving;
    struct rpc_stream *stream;
    struct share *share, *summary_share;
    int64_t arrived_ms;
    query_answer *answer;
    struct token_claims claims;
    struct question question;
    void *reply;
};

/* Postgres may have restarted since a connection was last used. */
static int take_database(struct serving *serving, PGconn **ret_database, struct dsec_error *err)
{
    (void)pthread_mutex_lock(&serving->idle_lock);
    PGconn *database = serving->idle_count > 0 ? serving->idle[--serving->idle_count] : NULL;
    (void)pthread_mutex_unlock(&serving->idle_lock);
    *ret_database = database;
    if (database && postgres_script(database, err, "SELECT") == 0)
        return 0;
    PQfinish(database);
    return postgres_connect(serving->site->postgres_url, serving->site->bus.prefix, ret_database,
                            err);
}

static void return_database(struct serving *serving, PGconn *database)
{
    (void)pthread_mutex_lock(&serving->idle_lock);
    serving->idle[serving->idle_count++] = database;
    (void)pthread_mutex_unlock(&serving->idle_lock);
}

static struct need need_of(const struct call *call)
{
    if (call->answer == query_summary)
        return (struct need){NEEDS_ALL, call->arrived_ms, SUMMARY_WAIT_MS, SUMMARY_WAIT_MS};
    const Dsec__V1__ViewRequest *listing =
        call->answer == query_list ? (const void *)call->question.request : NULL;
    enum needed_topics topics = NEEDS_ALL_BUT_NODES;
    if (call->answer == query_steps)
        topics = NEEDS_STEPS;
    else if (listing && text_equal(listing->view, "nodes"))
        topics = NEEDS_ALL;
    return (struct need){topics, call->arrived_ms, KAFKA_WAIT_MS, CATCH_UP_WAIT_MS};
}

static int ask(void *context, struct dsec_error *err)
{
    struct call *call = context;
    if (take_database(call->serving, &call->question.database, err) < 0)
        return dsec_error_code(err);
    const struct need need = need_of(call);
    int result = freshness_await(&call->serving->freshness, &need, call->question.database,
                                 &call->question.stale, err);
    if (result == 0)
        result = call->answer(&call->question, &call->reply, err);
    return_database(call->serving, call->question.database);
    return result;
}

static int rebuild(void *context, struct dsec_error *err)
{
    struct call *call = context;
    Dsec__V1__RebuildReply reply = DSEC__V1__REBUILD_REPLY__INIT;
    if (projection_rebuild(call->serving->site, &reply.records, err) < 0)
        return dsec_error_code(err);
    reply.duration_ms = (uint64_t)(clock_now_ms() - call->arrived_ms);
    call->reply = protobuf_clone(&reply);
    return 0;
}

static void on_done(void *context, const struct dsec_error *error)
{
    SCOPED_MEMORY struct call *call = context;
    share_give_back(call->share);
    share_give_back(call->summary_share);
    histogram_add(&call->serving->query_time, (clock_now_ms() - call->arrived_ms) * 1000);
    call->serving->stale_answers += call->question.stale;
    if (error)
        rpc_finish(call->stream, error);
    else
        rpc_reply(call->stream, call->reply);
    protobuf_free(call->reply);
    protobuf_free((void *)call->question.request);
}

/* Without an `answer` it is a rebuild. */
static void begin(struct serving *serving, struct rpc_stream *stream,
                  const ProtobufCMessage *request, query_answer *answer)
{
    bool is_summary = answer == query_summary;
    const char *project = rpc_claims(stream)->project;
    struct share *share = share_take(&serving->calls, project, CALLS_MAX);
    struct share *summary_share =
        share && is_summary ? share_take(&serving->summaries, project, SUMMARIES_MAX) : NULL;
    if (!share || (is_summary && !summary_share)) {
        share_give_back(share);
        struct dsec_error error;
        dsec_error_set(&error, DSEC_UNAVAILABLE, 0, "the projector has too many %s waiting already",
                       is_summary ? "summaries" : "queries");
        rpc_finish(stream, &error);
        return;
    }
    struct call *call = memory_new(1, sizeof *call);
    *call = (struct call){
        .serving = serving,
        .stream = stream,
        .share = share,
        .summary_share = summary_share,
        .arrived_ms = clock_now_ms(),
        .answer = answer,
        .claims = *rpc_claims(stream),
        .question = {.request = protobuf_clone(request), .claims = &call->claims},
    };
    struct workers *askers = is_summary ? serving->summarizers : serving->askers;
    workers_run(answer ? askers : serving->rebuilder, answer ? ask : rebuild, on_done, call);
}

static void serve_list(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, query_list);
}

static void serve_summary(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, query_summary);
}

static void serve_sandbox(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, query_sandbox);
}

static void serve_steps(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, query_steps);
}

static void serve_verdict(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, query_verdict);
}

static void serve_export(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, query_export);
}

static void serve_rebuild(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    begin(serving, stream, request, NULL);
}

static void serve_change(void *serving, struct rpc_stream *stream, const ProtobufCMessage *request)
{
    changes_serve(((struct serving *)serving)->changes, stream, (const void *)request);
}

static const struct rpc_method methods[] = {
    {"/dsec.v1.Projects/Change", &dsec__v1__change_call__descriptor, serve_change},
    {"/dsec.v1.Query/List", &dsec__v1__view_request__descriptor, serve_list},
    {"/dsec.v1.Query/Summary", &dsec__v1__summary_query__descriptor, serve_summary},
    {"/dsec.v1.Query/Sandbox", &dsec__v1__sandbox_query__descriptor, serve_sandbox},
    {"/dsec.v1.Query/Steps", &dsec__v1__step_query__descriptor, serve_steps},
    {"/dsec.v1.Query/Verdict", &dsec__v1__verdict_query__descriptor, serve_verdict},
    {"/dsec.v1.Query/Export", &dsec__v1__export_query__descriptor, serve_export},
    {"/dsec.v1.Query/Rebuild", &dsec__v1__rebuild_request__descriptor, serve_rebuild},
};

int serving_new(struct service *service, struct projection_site *site, const struct token_key *key,
                struct serving **ret_serving, struct dsec_error *err)
{
    struct serving *serving = memory_new(1, sizeof *serving);
    struct event_base *loop = service->loop;
    serving->site = site;
    (void)pthread_mutex_init(&serving->idle_lock, NULL);
    const struct rpc_server_options options = {
        .service = "projector",
        .address = config_text(service->config, "projector.listen"),
        .key = key,
        .methods = methods,
        .method_count = COUNT_OF(methods),
        .context = serving,
        .tls = site->bus.tls,
        .metrics = service->metrics,
    };
    if (bus_new(loop, &site->bus, &serving->bus, err) < 0 ||
        guard_new(serving->bus, NULL, &serving->guard, err) < 0 ||
        workers_new(loop, QUERY_THREADS, &serving->askers, err) < 0 ||
        workers_new(loop, SUMMARY_THREADS, &serving->summarizers, err) < 0 ||
        workers_new(loop, 1, &serving->rebuilder, err) < 0 ||
        rpc_server_new(loop, &options, &serving->server, err) < 0) {
        serving_free(serving);
        return dsec_error_code(err);
    }
    serving->freshness.site = site;
    serving->freshness.bus = serving->bus;
    guard_protect(serving->guard, serving->server);
    serving->changes = changes_new(serving->bus, serving->guard, key);
    const struct metric rows[] = {
        GAUGE("queries_open", &serving->calls.total, "Queries that wait or run."),
        COUNTER("stale_answers", &serving->stale_answers,
                "Answers that may have been behind the log."),
        HISTOGRAM("query", &serving->query_time, "From a query's arrival to its answer."),
        {0},
    };
    metrics_add(service->metrics, "projector", rows);
    *ret_serving = serving;
    return 0;
}

void serving_free(struct serving *serving)
{
    if (!serving)
        return;
    changes_free(serving->changes);
    guard_free(serving->guard);
    rpc_server_free(serving->server);
    workers_free(serving->askers);
    workers_free(serving->summarizers);
    workers_free(serving->rebuilder);
    for (size_t i = 0; i < serving->idle_count; i++)
        PQfinish(serving->idle[i]);
    (void)pthread_mutex_destroy(&serving->idle_lock);
    bus_free(serving->bus);
    free(serving);
}
