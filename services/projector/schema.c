#include "services/projector/schema.h"

#include <inttypes.h>
#include <string.h>

#include "common/base/buffer.h"
#include "common/base/embedded.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "services/projector/sharing.h"

static const struct embedded migrations[] = {
#include "migrations.inc"
};

/* Beside those that batches write. */
static const char *const other_tables[] = {"snapshots", "migrations"};

enum { ALL_TABLES = TABLE_COUNT + COUNT_OF(other_tables) };

static const char *table_name(size_t index)
{
    return index < TABLE_COUNT ? table_kinds[index].name : other_tables[index - TABLE_COUNT];
}

/* main() has checked that the prefix holds no quote. */
static char *quote(const char *name)
{
    return text_format("\"%s\"", name);
}

int schema_open(struct schema *schema, const char *url, const char *name, struct dsec_error *err)
{
    *schema = (struct schema){.bare_name = text_copy(name), .name = quote(name)};
    struct postgres_values values = {0};
    postgres_add_text(&values, name);
    int64_t locked = 0;
    if (postgres_connect(url, name, &schema->database, err) < 0 ||
        postgres_query_number(
            schema->database,
            "SELECT pg_try_advisory_lock(hashtext('dsec'), hashtext($1))::int::bigint", &values,
            &locked, err) < 0)
        return dsec_error_code(err);
    if (!locked)
        return dsec_fail(err, DSEC_CONFLICT, 0, "another projector is writing the schema %s", name);
    /* A commit that a crash takes back takes its offsets with it, and is simply done again. Where
     * Postgres has lz4, that compresses long values several times faster than its default. */
    return postgres_script(schema->database, err,
                           "SET synchronous_commit = off; SET lock_timeout = '60s'; "
                           "SELECT set_config(name, 'lz4', false) FROM pg_settings "
                           "WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)");
}

void schema_close(struct schema *schema)
{
    PQfinish(schema->database);
    free(schema->bare_name);
    free(schema->name);
    *schema = (struct schema){0};
}

/* Without CASCADE: what a user has built on the tables stops this, and is not lost. */
static void add_drops(struct buffer *script, const char *quoted_schema)
{
    for (size_t i = 0; i < ALL_TABLES; i++)
        buffer_format(script, "DROP TABLE IF EXISTS %s.%s;", quoted_schema, table_name(i));
}

int schema_empty(struct schema *schema, struct dsec_error *err)
{
    SCOPED_BUFFER script = {0};
    add_drops(&script, schema->name);
    return postgres_script(schema->database, err, "%s", (const char *)script.data);
}

static int count_tables(struct schema *schema, int64_t *ret_count, struct dsec_error *err)
{
    SCOPED_BUFFER statement = {0};
    buffer_format(&statement, "SELECT num_nonnulls(NULL");
    for (size_t i = 0; i < ALL_TABLES; i++)
        buffer_format(&statement, ", to_regclass('%s')", table_name(i));
    buffer_format(&statement, ")::bigint");
    return postgres_query_number(schema->database, (const char *)statement.data, NULL, ret_count,
                                 err);
}

static int read_identity(struct schema *schema, int64_t *ret_identity, struct dsec_error *err)
{
    return postgres_query_number(schema->database, "SELECT 'cursors'::regclass::oid::bigint", NULL,
                                 ret_identity, err);
}

int schema_migrate(struct schema *schema, bool is_spare, struct dsec_error *err)
{
    PGconn *database = schema->database;
    int64_t tables = 0;
    int64_t version = 0;
    if (count_tables(schema, &tables, err) < 0 ||
        (tables > 0 && postgres_query_number(database, "SELECT max(version) FROM migrations", NULL,
                                             &version, err) < 0))
        return dsec_error_code(err);
    if (version < 0 || version > (int64_t)COUNT_OF(migrations))
        return dsec_fail(err, DSEC_INVALID, 0,
                         "the views in the schema %s are of version %" PRId64
                         ", and this projector knows only up to %zu: upgrade it, or drop the "
                         "schema to have it rebuilt",
                         schema->name, version, COUNT_OF(migrations));
    if (tables > 0 && (tables < ALL_TABLES || version == 0))
        return dsec_fail(err, DSEC_NOT_FOUND, 0, "some tables of the schema %s are missing",
                         schema->name);

    /* One script is one transaction. */
    SCOPED_BUFFER script = {0};
    bool changes_reports = !is_spare && version < (int64_t)COUNT_OF(migrations);
    if (changes_reports)
        sharing_add_locks(&script, schema->bare_name);
    if (tables == 0)
        buffer_format(
            &script,
            "CREATE SCHEMA IF NOT EXISTS %s; CREATE TABLE migrations (version bigint PRIMARY KEY);",
            schema->name);
    for (size_t i = (size_t)version; i < COUNT_OF(migrations); i++)
        buffer_format(&script, "%s\nINSERT INTO migrations VALUES (%zu);", migrations[i].data,
                      i + 1);
    if (changes_reports)
        sharing_add_reports(&script, schema->bare_name, schema->bare_name);
    if (!is_spare)
        sharing_add_grants(&script, schema->bare_name);
    if (script.size > 0 && postgres_script(database, err, "%s", (const char *)script.data) < 0)
        return dsec_wrap(err, "migrate the schema %s", schema->name);
    return read_identity(schema, &schema->identity, err);
}

int schema_begin(struct schema *schema, struct dsec_error *err)
{
    int64_t identity = 0;
    if (postgres_script(schema->database, err, "BEGIN; LOCK TABLE cursors IN ROW EXCLUSIVE MODE") <
            0 ||
        read_identity(schema, &identity, err) < 0)
        return dsec_error_code(err);
    return identity == schema->identity
               ? 0
               : dsec_fail(err, DSEC_CONFLICT, 0, "the views were rebuilt");
}

int schema_commit(struct schema *schema, struct dsec_error *err)
{
    return postgres_script(schema->database, err, "COMMIT");
}

int schema_swap_into(struct schema *schema, const char *target, struct dsec_error *err)
{
    SCOPED_MEMORY char *quoted = quote(target);
    SCOPED_BUFFER script = {0};
    for (size_t i = 0; i < ALL_TABLES; i++)
        buffer_format(&script, "ANALYZE %s;", table_name(i));
    buffer_format(&script, "SET LOCAL synchronous_commit = on; CREATE SCHEMA IF NOT EXISTS %s;",
                  quoted);
    sharing_add_locks(&script, target);
    sharing_add_reports(&script, target, schema->bare_name);
    add_drops(&script, quoted);
    for (size_t i = 0; i < ALL_TABLES; i++)
        buffer_format(&script, "ALTER TABLE %s SET SCHEMA %s;", table_name(i), quoted);
    sharing_add_grants(&script, target);
    if (postgres_script(schema->database, err, "%s DROP SCHEMA %s", (const char *)script.data,
                        schema->name) < 0)
        return dsec_wrap(err, "swap the rebuilt views in");
    return 0;
}
