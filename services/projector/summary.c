/* The Summary call: what `dsec top` and the dashboard show. Postgres does all the counting, by the
 * statements in summaries/. */
#include <jansson.h>
#include <sys/param.h>

#include "common/access/access.h"
#include "common/base/clock.h"
#include "common/base/embedded.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "services/projector/queries.h"
#include "services/projector/selection.h"

enum {
    SUMMARY_VERSION = 1,
    BUCKETS = 60, /* overview.sql has this too. */
    WINDOW_DEFAULT_S = 900,
    WINDOW_MAX_S = 7 * 24 * 3600,
    BUCKET_UNIT_MS = 100,
    STATEMENT_TIMEOUT_MS = 10000,
};

static const struct embedded statements[] = {
#include "summaries.inc"
    {0},
};

/* The values of scope.sql. */
struct scope {
    const char *project, *job, *job_id;
    int64_t from_ms, bucket_ms;
    bool is_operator;
};

static int run(const struct question *question, const struct scope *scope, const char *name,
               PGresult **ret_result, struct dsec_error *err)
{
    const Dsec__V1__SummaryQuery *request = (const void *)question->request;
    const struct view *nodes = NULL;
    if (view_find("nodes", &nodes, err) < 0)
        return dsec_error_code(err);
    SCOPED_SELECTION selection = {0};
    buffer_format(&selection.statement, ", my_nodes AS (SELECT %s FROM nodes),\n%s,\n%s",
                  scope->is_operator ? nodes->listed : nodes->for_tenants,
                  embedded_find(statements, "scope.sql")->data,
                  embedded_find(statements, name)->data);
    postgres_add_text(&selection.values, scope->project);
    postgres_add_text(&selection.values, scope->job);
    postgres_add_text(&selection.values, scope->job_id);
    postgres_add_number(&selection.values, scope->from_ms);
    postgres_add_number(&selection.values, scope->bucket_ms);
    postgres_add_text(&selection.values, request->search);
    postgres_add_text(&selection.values, request->episodes);
    postgres_add_text(&selection.values, request->episode_id);
    postgres_add_number(&selection.values, request->skip_steps);
    if (selection_run(&selection, question->database, ret_result, err) < 0)
        return dsec_error_code(err);
    /* The same words for what is another's, so that they tell nothing of it. */
    if (PQntuples(*ret_result) == 0)
        return dsec_fail(err, DSEC_NOT_FOUND, 0, "there is no such %s that this token may see",
                         *request->episode_id ? "episode" : "job");
    return 0;
}

static int check_request(const Dsec__V1__SummaryQuery *request, struct dsec_error *err)
{
    static const char *const choices[] = {"",          "open",   "unrewarded",
                                          "violating", "lowest", "highest"};
    if (request->window_s > WINDOW_MAX_S)
        return dsec_fail(err, DSEC_INVALID, 0, "window: at most %d seconds", WINDOW_MAX_S);
    for (size_t i = 0; i < COUNT_OF(choices); i++)
        if (text_equal(request->episodes, choices[i]))
            return 0;
    return dsec_fail(err, DSEC_INVALID, 0,
                     "episodes: must be open, unrewarded, violating, lowest or highest");
}

/* Buckets begin at multiples of their length, so that a chart holds still between two looks. */
static void set_window(struct scope *scope, int64_t length_ms, int64_t to_ms)
{
    scope->bucket_ms = roundup(howmany(MAX(length_ms, 1), BUCKETS), BUCKET_UNIT_MS);
    scope->from_ms = (to_ms / scope->bucket_ms - (BUCKETS - 1)) * scope->bucket_ms;
}

static void set_lifetime(struct scope *scope, int64_t created_ms, int64_t to_ms)
{
    scope->from_ms = MAX(created_ms, 0);
    scope->bucket_ms = roundup(MAX(to_ms - scope->from_ms, 0) / BUCKETS + 1, BUCKET_UNIT_MS);
}

static int make_summary(const struct question *question, json_t **ret_summary,
                        struct dsec_error *err)
{
    const Dsec__V1__SummaryQuery *request = (const void *)question->request;
    const struct token_claims *claims = question->claims;
    int64_t now_ms = clock_wall_ms();
    struct scope scope = {
        .project = *request->project ? request->project : claims->project,
        .job = *claims->job ? claims->job : request->job,
        .job_id = request->job_id,
        .is_operator = access_check_operator(claims, err) == 0,
    };
    int64_t window_ms = 1000 * (int64_t)(request->window_s ?: WINDOW_DEFAULT_S);
    set_window(&scope, window_ms, now_ms);
    SCOPED(PQclear) PGresult *job = NULL;
    if (*request->job || *request->job_id) {
        if (run(question, &scope, "job.sql", &job, err) < 0)
            return dsec_error_code(err);
        scope.job_id = PQgetvalue(job, 0, 0);
        int64_t to_ms = MIN(MAX(postgres_number(job, 0, 2), 0) ?: now_ms, now_ms);
        if (request->window_s)
            set_window(&scope, window_ms, to_ms);
        else
            set_lifetime(&scope, postgres_number(job, 0, 1), to_ms);
    }
    SCOPED(PQclear) PGresult *result = NULL;
    if (run(question, &scope, *request->episode_id ? "timeline.sql" : "overview.sql", &result,
            err) < 0)
        return dsec_error_code(err);
    json_auto_t *parts =
        json_loadb(PQgetvalue(result, 0, 0), (size_t)PQgetlength(result, 0, 0), 0, NULL);
    *ret_summary = json_pack("{s:i, s:I, s:b, s:s, s:b}", "version", SUMMARY_VERSION, "time_ms",
                             (json_int_t)now_ms, "stale", question->stale, "project", scope.project,
                             "operator", scope.is_operator);
    if (!*request->episode_id) {
        (void)json_object_set_new(*ret_summary, "from_ms", json_integer(scope.from_ms));
        (void)json_object_set_new(*ret_summary, "bucket_ms", json_integer(scope.bucket_ms));
        (void)json_object_set_new(*ret_summary, "job_id",
                                  job ? json_string(scope.job_id) : json_null());
    }
    return json_object_update(*ret_summary, parts) < 0
               ? dsec_fail(err, DSEC_PLATFORM, 0, "Postgres gave a summary that is no JSON object")
               : 0;
}

int query_summary(const struct question *question, void **ret_reply, struct dsec_error *err)
{
    /* A watcher gets one core of Postgres, for a limited time. A job's rows lie close together, so
     * its index is better than reading a whole table for each job. */
    if (check_request((const void *)question->request, err) < 0 ||
        postgres_script(question->database, err,
                        "BEGIN READ ONLY; SET LOCAL max_parallel_workers_per_gather = 0; "
                        "SET LOCAL random_page_cost = 1; "
                        "SET LOCAL work_mem = '64MB'; SET LOCAL statement_timeout = %d",
                        STATEMENT_TIMEOUT_MS) < 0)
        return dsec_error_code(err);
    json_auto_t *summary = NULL;
    int status = make_summary(question, &summary, err);
    (void)postgres_script(question->database, &(struct dsec_error){0}, "ROLLBACK");
    if (status < 0)
        return status;
    SCOPED_MEMORY char *text = json_dumps(summary, JSON_COMPACT);
    Dsec__V1__SummaryReply reply = DSEC__V1__SUMMARY_REPLY__INIT;
    reply.json = text;
    *ret_reply = protobuf_clone(&reply);
    return 0;
}
