#include "common/postgres/postgres.h"

#include <assert.h>
#include <endian.h>
#include <inttypes.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/memory.h"
#include "common/base/text.h"

#define STATE_UNDEFINED_TABLE "42P01"
#define STATE_UNIQUE_VIOLATION "23505"
#define STATE_CLASS_BAD_DATA "22"

enum { COPY_MESSAGE_BYTES = 128 * 1024 };

int postgres_add_text(struct postgres_values *values, const char *text)
{
    assert(values->count < POSTGRES_VALUES_MAX);
    values->data[values->count] = text;
    return ++values->count;
}

int postgres_add_number(struct postgres_values *values, int64_t number)
{
    assert(values->count < POSTGRES_VALUES_MAX);
    char *text = values->numbers[values->count];
    (void)text_put(text, POSTGRES_NUMBER_SIZE, "%" PRId64, number);
    return postgres_add_text(values, text);
}

int postgres_add_bytes(struct postgres_values *values, const void *data, size_t size)
{
    int number = postgres_add_text(values, data);
    values->sizes[number - 1] = (int)size;
    values->formats[number - 1] = 1;
    return number;
}

static int fail(const PGconn *database, enum dsec_code code, struct dsec_error *err)
{
    dsec_error_set(err, code, 0, "Postgres: %s", PQerrorMessage(database));
    for (char *newline = NULL; (newline = strchr(err->text, '\n'));)
        *newline = newline[1] ? ' ' : '\0';
    return dsec_error_code(err);
}

static int check(const PGconn *database, const PGresult *result, struct dsec_error *err)
{
    ExecStatusType status = PQresultStatus(result);
    if (status == PGRES_COMMAND_OK || status == PGRES_TUPLES_OK)
        return 0;
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    if (text_equal(state, STATE_UNDEFINED_TABLE))
        return fail(database, DSEC_NOT_FOUND, err);
    if (text_equal(state, STATE_UNIQUE_VIOLATION))
        return fail(database, DSEC_CONFLICT, err);
    return fail(database,
                state && text_after(state, STATE_CLASS_BAD_DATA) ? DSEC_INVALID : DSEC_UNAVAILABLE,
                err);
}

static void ignore_notice(UNUSED void *context, UNUSED const char *text)
{
}

int postgres_connect(const char *url, const char *schema, PGconn **ret_database,
                     struct dsec_error *err)
{
    PQconninfoOption *parsed = PQconninfoParse(url, NULL);
    if (!parsed) /* libpq's own message could quote a password. */
        return dsec_fail(err, DSEC_INVALID, 0,
                         "postgres.url is not a libpq URL or connection string");
    PQconninfoFree(parsed);
    /* What the URL says wins over the keys before it. */
    const char *const keys[] = {"connect_timeout",
                                "keepalives_idle",
                                "tcp_user_timeout",
                                "fallback_application_name",
                                "dbname",
                                "client_encoding",
                                NULL};
    const char *const settings[] = {"10", "30",   "60000", program_invocation_short_name,
                                    url,  "UTF8", NULL};
    SCOPED(PQfinish) PGconn *database = PQconnectdbParams(keys, settings, 1);
    if (PQstatus(database) != CONNECTION_OK)
        return fail(database, DSEC_UNAVAILABLE, err);
    (void)PQsetNoticeProcessor(database, ignore_notice, NULL);
    struct postgres_values values = {0};
    postgres_add_text(&values, schema);
    if (postgres_query(database,
                       "SELECT set_config('search_path', quote_ident($1), false), "
                       "set_config('jit', 'off', false)",
                       &values, NULL, err) < 0)
        return dsec_error_code(err);
    *ret_database = pointer_move(&database);
    return 0;
}

int postgres_query(PGconn *database, const char *statement, const struct postgres_values *values,
                   PGresult **ret_result, struct dsec_error *err)
{
    static const struct postgres_values none;
    if (!values)
        values = &none;
    SCOPED(PQclear)
    PGresult *result = PQexecParams(database, statement, values->count, NULL, values->data,
                                    values->sizes, values->formats, 1);
    if (check(database, result, err) < 0)
        return dsec_error_code(err);
    if (ret_result)
        *ret_result = pointer_move(&result);
    return 0;
}

int postgres_each_row(PGconn *database, const char *statement, const struct postgres_values *values,
                      int (*take)(void *context, const PGresult *row, struct dsec_error *err),
                      void *context, struct dsec_error *err)
{
    if (!PQsendQueryParams(database, statement, values->count, NULL, values->data, values->sizes,
                           values->formats, 1))
        return fail(database, DSEC_UNAVAILABLE, err);
    (void)PQsetSingleRowMode(database);
    int status = 0;
    for (PGresult *result = NULL; (result = PQgetResult(database)); PQclear(result))
        if (status == 0)
            status = PQresultStatus(result) == PGRES_SINGLE_TUPLE ? take(context, result, err)
                                                                  : check(database, result, err);
    return status;
}

int postgres_copy(PGconn *database, const char *statement, const void *data, size_t size,
                  struct dsec_error *err)
{
    SCOPED(PQclear) PGresult *begun = PQexec(database, statement);
    if (PQresultStatus(begun) != PGRES_COPY_IN)
        return check(database, begun, err);
    for (size_t at = 0; at < size; at += COPY_MESSAGE_BYTES)
        if (PQputCopyData(database, (const char *)data + at,
                          (int)MIN(size - at, COPY_MESSAGE_BYTES)) < 0)
            return fail(database, DSEC_UNAVAILABLE, err);
    if (PQputCopyEnd(database, NULL) < 0)
        return fail(database, DSEC_UNAVAILABLE, err);
    int status = 0;
    for (PGresult *result = NULL; (result = PQgetResult(database)); PQclear(result))
        if (status == 0)
            status = check(database, result, err);
    return status;
}

int postgres_script(PGconn *database, struct dsec_error *err, const char *format, ...)
{
    SCOPED_MEMORY char *script = NULL;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&script, format, arguments);
    va_end(arguments);
    if (size < 0)
        abort();
    SCOPED(PQclear) PGresult *result = PQexec(database, script);
    return check(database, result, err);
}

int64_t postgres_number(const PGresult *result, int row, int column)
{
    uint64_t number = 0;
    if (PQgetlength(result, row, column) == sizeof number)
        memcpy(&number, PQgetvalue(result, row, column), sizeof number);
    return (int64_t)be64toh(number);
}

int postgres_query_number(PGconn *database, const char *statement,
                          const struct postgres_values *values, int64_t *ret_number,
                          struct dsec_error *err)
{
    SCOPED(PQclear) PGresult *result = NULL;
    if (postgres_query(database, statement, values, &result, err) < 0)
        return dsec_error_code(err);
    *ret_number = PQntuples(result) > 0 ? postgres_number(result, 0, 0) : 0;
    return 0;
}
