/* The List call: a page of a view's rows, as JSON. */
#include <string.h>

#include "common/access/access.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "services/projector/queries.h"

enum { PAGE_ROWS_MAX = 5000, COLUMNS_MAX = 64 };

static bool is_in_order(const char *order, const char *column)
{
    SCOPED_MEMORY char *all = text_format(" %s,", order), *one = text_format(" %s,", column);
    return strstr(all, one) != NULL;
}

/* The names come from Postgres, so the client's text stays out of the statement. */
static int add_chosen(struct buffer *statement, const struct question *question,
                      const struct view *view, const char *listed, struct dsec_error *err)
{
    const Dsec__V1__ViewRequest *request = (const void *)question->request;
    if (request->n_columns > COLUMNS_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "columns: at most %d", COLUMNS_MAX);
    SCOPED_SELECTION selection = {0};
    buffer_format(&selection.statement, "SELECT %s FROM %s LIMIT 0", listed,
                  view->from ?: view->name);
    SCOPED(PQclear) PGresult *none = NULL;
    if (selection_run(&selection, question->database, &none, err) < 0)
        return dsec_error_code(err);
    size_t count = (size_t)PQnfields(none);
    SCOPED_MEMORY char **names = memory_new(count, sizeof *names);
    const char *separator = "";
    for (size_t i = 0; i < count; i++) {
        names[i] = PQfname(none, (int)i);
        if (text_listed(request->columns, request->n_columns, names[i]) ||
            is_in_order(view_order(view, request->filter), names[i])) {
            buffer_format(statement, "%s\"%s\"", separator, names[i]);
            separator = ", ";
        }
    }
    for (size_t i = 0; i < request->n_columns; i++)
        if (!text_listed(names, count, request->columns[i]))
            return dsec_fail(err, DSEC_INVALID, 0, "the view %s has no column '%.64s'", view->name,
                             request->columns[i]);
    return 0;
}

/* Postgres takes a job's name, id and project for independent, and so expects few rows. It would
 * sort the whole job for each page. */
static int run_in_order(const struct selection *selection, PGconn *database, PGresult **ret_result,
                        struct dsec_error *err)
{
    if (postgres_script(database, err,
                        "BEGIN READ ONLY; SET LOCAL enable_sort = off; "
                        "SET LOCAL max_parallel_workers_per_gather = 0") < 0)
        return dsec_error_code(err);
    int status = selection_run(selection, database, ret_result, err);
    (void)postgres_script(database, &(struct dsec_error){0}, "ROLLBACK");
    return status;
}

static int select_page(const struct question *question, int limit, PGresult **ret_result,
                       struct dsec_error *err)
{
    const Dsec__V1__ViewRequest *request = (const void *)question->request;
    const struct view *view = NULL;
    if (view_find(request->view, &view, err) < 0)
        return dsec_error_code(err);
    const char *listed = view->for_tenants && access_check_operator(question->claims, err) < 0
                             ? view->for_tenants
                             : view->listed;
    SCOPED_SELECTION selection = {0};
    struct buffer *statement = &selection.statement;
    buffer_format(statement, "SELECT row_to_json(listing) FROM (SELECT %s",
                  request->n_columns > 0 ? "" : "*");
    if (request->n_columns > 0 && add_chosen(statement, question, view, listed, err) < 0)
        return dsec_error_code(err);
    buffer_format(statement, " FROM (SELECT %s", listed);
    if (query_add_filter(&selection, question, view->name, request->filter, err) < 0)
        return dsec_error_code(err);
    const char *order = view_order(view, request->filter);
    bool in_order = view_is_read_in_order(view, request->filter);
    if (in_order && order == view->order_in_job) /* As the index episodes_in_order wants it. */
        buffer_format(statement, " AND %s IS NOT NULL", order);
    /* The name of a page is the last row of the one before. */
    if (*request->page)
        buffer_format(statement, " AND (%s) > (SELECT %s FROM json_populate_record(NULL::%s, $%d))",
                      order, order, view->name,
                      postgres_add_text(&selection.values, request->page));
    buffer_format(statement, " ORDER BY %s LIMIT %d) page) listing", order, limit + 1);
    return (in_order ? run_in_order : selection_run)(&selection, question->database, ret_result,
                                                     err);
}

int query_list(const struct question *question, void **ret_reply, struct dsec_error *err)
{
    const Dsec__V1__ViewRequest *request = (const void *)question->request;
    int limit = query_limit(request->limit, PAGE_ROWS_MAX);
    SCOPED(PQclear) PGresult *result = NULL;
    if (select_page(question, limit, &result, err) < 0)
        return dsec_error_code(err);
    int count = query_page_rows(result, limit);
    SCOPED_MEMORY char **rows = memory_new((size_t)count + 1, sizeof *rows);
    for (int i = 0; i < count; i++)
        rows[i] = PQgetvalue(result, i, 0);
    Dsec__V1__ViewReply reply = DSEC__V1__VIEW_REPLY__INIT;
    reply.rows = rows;
    reply.n_rows = (size_t)count;
    reply.stale = question->stale;
    if (count < PQntuples(result))
        reply.next_page = PQgetvalue(result, count - 1, 0);
    *ret_reply = protobuf_clone(&reply);
    return 0;
}
