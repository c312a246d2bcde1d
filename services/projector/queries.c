#include "services/projector/queries.h"

#include <string.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "services/projector/batch.h"
#include "services/projector/selection.h"

enum { PAGE_STEPS_MAX = 1000, PAGE_BYTES_MAX = 16 * 1024 * 1024 };

int query_limit(uint32_t asked, int most)
{
    return asked == 0 || asked > (uint32_t)most ? most : (int)asked;
}

int query_add_filter(struct selection *selection, const struct question *question,
                     const char *view_name, const Dsec__V1__ViewFilter *given,
                     struct dsec_error *err)
{
    Dsec__V1__ViewFilter filter = DSEC__V1__VIEW_FILTER__INIT;
    if (given)
        filter = *given;
    if (!*filter.project)
        filter.project = (char *)"default";
    const struct view *view = NULL;
    if (view_find(view_name, &view, err) < 0)
        return dsec_error_code(err);
    selection_add_filter(selection, view, &filter, question->claims);
    return 0;
}

int query_page_rows(const PGresult *result, int limit)
{
    size_t bytes = 0;
    int count = 0;
    for (; count < PQntuples(result) && count < limit && bytes < PAGE_BYTES_MAX; count++)
        bytes += (size_t)PQgetlength(result, count, 0);
    return count;
}

void *query_unpack(const ProtobufCMessageDescriptor *type, const PGresult *result, int row,
                   int column)
{
    return protobuf_unpack(type, PQgetvalue(result, row, column),
                           (size_t)PQgetlength(result, row, column));
}

int query_fail_damaged(struct dsec_error *err)
{
    return dsec_fail(err, DSEC_PLATFORM, 0,
                     "a row of the views is damaged: run `dsec views rebuild`");
}

struct lookup {
    const char *view;
    const char *noun;
    const char *columns; /* After those that begin a subject. */
    const char *latest_first;
};

enum { SUBJECT_COLUMNS = 7 };

/* The subject borrows from the result. */
static int find_latest(const struct question *question, const struct lookup *lookup,
                       const Dsec__V1__ViewFilter *filter, PGresult **ret_result,
                       Dsec__V1__Subject *ret_subject, struct dsec_error *err)
{
    SCOPED_SELECTION selection = {0};
    buffer_format(&selection.statement, "SELECT project, job, job_id, episode, episode_id, %s",
                  lookup->columns);
    if (query_add_filter(&selection, question, lookup->view, filter, err) < 0)
        return dsec_error_code(err);
    buffer_format(&selection.statement, " ORDER BY %s LIMIT 1", lookup->latest_first);
    if (selection_run(&selection, question->database, ret_result, err) < 0)
        return dsec_error_code(err);
    if (PQntuples(*ret_result) == 0) {
        const char *name = "";
        if (filter)
            name = *filter->sandbox_id ? filter->sandbox_id : filter->sandbox;
        if (question->stale)
            return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                             "the views may be behind the log, and have no %s '%s'", lookup->noun,
                             name);
        return dsec_fail(err, DSEC_NOT_FOUND, 0, "there is no %s '%s'", lookup->noun, name);
    }
    dsec__v1__subject__init(ret_subject);
    char **fields[SUBJECT_COLUMNS] = {&ret_subject->project,    &ret_subject->job,
                                      &ret_subject->job_id,     &ret_subject->episode,
                                      &ret_subject->episode_id, &ret_subject->sandbox,
                                      &ret_subject->sandbox_id};
    for (int i = 0; i < SUBJECT_COLUMNS; i++)
        *fields[i] = PQgetvalue(*ret_result, 0, i);
    return 0;
}

int query_sandbox(const struct question *question, void **ret_reply, struct dsec_error *err)
{
    static const struct lookup lookup = {"sandboxes", "sandbox", "name, id, record, plan",
                                         "created_ms DESC, created_offset DESC"};
    const Dsec__V1__SandboxQuery *request = (const void *)question->request;
    SCOPED(PQclear) PGresult *result = NULL;
    Dsec__V1__Subject subject;
    if (find_latest(question, &lookup, request->filter, &result, &subject, err) < 0)
        return dsec_error_code(err);
    SCOPED_MESSAGE void *info =
        query_unpack(&dsec__v1__sandbox_info__descriptor, result, 0, SUBJECT_COLUMNS);
    SCOPED_MESSAGE void *plan =
        query_unpack(&dsec__v1__plan__descriptor, result, 0, SUBJECT_COLUMNS + 1);
    if (!info || !plan)
        return query_fail_damaged(err);
    Dsec__V1__SandboxRecord reply = DSEC__V1__SANDBOX_RECORD__INIT;
    reply.subject = &subject;
    reply.info = info;
    reply.plan = plan;
    reply.stale = question->stale;
    *ret_reply = protobuf_clone(&reply);
    return 0;
}

int query_verdict(const struct question *question, void **ret_reply, struct dsec_error *err)
{
    static const struct lookup lookup = {"verdicts", "verdict", "sandbox, sandbox_id, record",
                                         "time_ms DESC, event_offset DESC"};
    const Dsec__V1__VerdictQuery *request = (const void *)question->request;
    SCOPED(PQclear) PGresult *result = NULL;
    Dsec__V1__Subject subject;
    if (find_latest(question, &lookup, request->filter, &result, &subject, err) < 0)
        return dsec_error_code(err);
    SCOPED_MESSAGE void *verdict =
        query_unpack(&dsec__v1__verdict__descriptor, result, 0, SUBJECT_COLUMNS);
    if (!verdict)
        return query_fail_damaged(err);
    Dsec__V1__VerdictRecord reply = DSEC__V1__VERDICT_RECORD__INIT;
    reply.subject = &subject;
    reply.verdict = verdict;
    reply.stale = question->stale;
    *ret_reply = protobuf_clone(&reply);
    return 0;
}

static int select_steps(const struct question *question, int limit, PGresult **ret_result,
                        struct dsec_error *err)
{
    const Dsec__V1__StepQuery *request = (const void *)question->request;
    if (!*request->sandbox_id)
        return dsec_fail(err, DSEC_INVALID, 0, "a query for steps needs a sandbox's id");
    Dsec__V1__ViewFilter filter = DSEC__V1__VIEW_FILTER__INIT;
    filter.project = request->project;
    filter.sandbox_id = request->sandbox_id;
    size_t key_size = strnlen(request->key, ROW_TEXT_BYTES_MAX);
    SCOPED_MEMORY char *key = memory_copy(request->key, key_size);
    row_mend_text(key, key_size);
    /* Records can be large, so Postgres sends none beyond the one that shows that there are more.
     */
    SCOPED_SELECTION selection = {0};
    buffer_format(&selection.statement,
                  "SELECT record FROM (SELECT sequence, record, sum(length(record)) OVER (ORDER BY "
                  "sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING) AS before");
    if (query_add_filter(&selection, question, "steps", &filter, err) < 0)
        return dsec_error_code(err);
    selection_add_equal(&selection, "key", key);
    int64_t after =
        request->after_sequence > INT64_MAX ? INT64_MAX : (int64_t)request->after_sequence;
    buffer_format(&selection.statement,
                  " AND sequence > $%d ORDER BY sequence LIMIT %d) page WHERE coalesce(before, 0) "
                  "< %d ORDER BY sequence",
                  postgres_add_number(&selection.values, after), limit + 1, PAGE_BYTES_MAX);
    return selection_run(&selection, question->database, ret_result, err);
}

int query_steps(const struct question *question, void **ret_reply, struct dsec_error *err)
{
    const Dsec__V1__StepQuery *request = (const void *)question->request;
    int limit = query_limit(request->limit, PAGE_STEPS_MAX);
    SCOPED(PQclear) PGresult *result = NULL;
    if (select_steps(question, limit, &result, err) < 0)
        return dsec_error_code(err);
    int count = query_page_rows(result, limit);
    if (count == 0 && *request->key && question->stale)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                         "the views may be behind the log, and have no step '%s'", request->key);
    SCOPED_MESSAGE Dsec__V1__StepPage *page = memory_new(1, sizeof *page);
    dsec__v1__step_page__init(page);
    page->steps = memory_new((size_t)count + 1, sizeof(void *));
    for (int i = 0; i < count; i++) {
        page->steps[i] = query_unpack(&dsec__v1__step__descriptor, result, i, 0);
        if (!page->steps[i])
            return query_fail_damaged(err);
        page->n_steps++;
    }
    page->more = count < PQntuples(result);
    page->stale = question->stale;
    *ret_reply = pointer_move(&page);
    return 0;
}
