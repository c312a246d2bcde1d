#include "services/projector/writing.h"

#include <endian.h>

#include "common/base/memory.h"

enum { STATEMENT_ROWS_MAX = 4096 };

static const struct {
    const char *name;
    uint32_t oid;
} types[] = {
    [COLUMN_TEXT] = {"text", 25}, [COLUMN_NUMBER] = {"int8", 20}, [COLUMN_REAL] = {"float8", 701},
    [COLUMN_FLAG] = {"bool", 16}, [COLUMN_BYTES] = {"bytea", 17}, [COLUMN_JSON] = {"jsonb", 3802},
};

/* The rows of one statement, and the columns that any of them has set. */
struct slice {
    const struct table_kind *kind;
    const struct batch_table *table;
    const struct row *rows[STATEMENT_ROWS_MAX];
    size_t row_count;
    size_t columns[ROW_COLUMNS_MAX];
    size_t column_count;
};

static void add_int16(struct buffer *bytes, uint16_t number)
{
    buffer_append(bytes, &(uint16_t){htobe16(number)}, sizeof number);
}

static void add_int32(struct buffer *bytes, uint32_t number)
{
    buffer_append(bytes, &(uint32_t){htobe32(number)}, sizeof number);
}

static void add_value(struct buffer *bytes, struct value value)
{
    add_int32(bytes, value.data ? value.size : UINT32_MAX);
    buffer_append(bytes, value.data, value.size);
}

static const struct column *column_at(const struct slice *slice, size_t index)
{
    return &slice->table->columns[slice->columns[index]];
}

static void add_column_names(struct buffer *statement, const struct slice *slice)
{
    for (size_t i = 0; i < slice->column_count; i++)
        buffer_format(statement, "%s\"%s\"", i > 0 ? ", " : " (", column_at(slice, i)->name);
    buffer_format(statement, ")");
}

static int copy(PGconn *database, const struct slice *slice, struct dsec_error *err)
{
    static const char header[19] = "PGCOPY\n\377\r\n"; /* No flags, and no extension. */
    SCOPED_BUFFER statement = {0};
    buffer_format(&statement, "COPY %s", slice->kind->name);
    add_column_names(&statement, slice);
    buffer_format(&statement, " FROM STDIN (FORMAT binary)");
    SCOPED_BUFFER input = {0};
    buffer_append(&input, header, sizeof header);
    for (size_t row = 0; row < slice->row_count; row++) {
        struct value values[ROW_COLUMNS_MAX];
        row_values(slice->rows[row], values);
        add_int16(&input, (uint16_t)slice->column_count);
        for (size_t i = 0; i < slice->column_count; i++)
            add_value(&input, values[slice->columns[i]]);
    }
    add_int16(&input, UINT16_MAX);
    return postgres_copy(database, (const char *)statement.data, input.data, input.size, err);
}

static void fill_arrays(const struct slice *slice, struct buffer arrays[ROW_COLUMNS_MAX])
{
    for (size_t i = 0; i < slice->column_count; i++) {
        /* Dimensions, whether it may have NULLs, the type, the length and the first index. */
        const uint32_t header[] = {1, 1, types[column_at(slice, i)->type].oid,
                                   (uint32_t)slice->row_count, 1};
        for (size_t word = 0; word < COUNT_OF(header); word++)
            add_int32(&arrays[i], header[word]);
    }
    for (size_t row = 0; row < slice->row_count; row++) {
        struct value values[ROW_COLUMNS_MAX];
        row_values(slice->rows[row], values);
        for (size_t i = 0; i < slice->column_count; i++)
            add_value(&arrays[i], values[slice->columns[i]]);
    }
}

static int upsert(PGconn *database, const struct slice *slice, struct dsec_error *err)
{
    struct buffer arrays[ROW_COLUMNS_MAX] = {0};
    fill_arrays(slice, arrays);
    struct postgres_values values = {0};
    SCOPED_BUFFER statement = {0};
    buffer_format(&statement, "INSERT INTO %s AS kept", slice->kind->name);
    add_column_names(&statement, slice);
    for (size_t i = 0; i < slice->column_count; i++)
        buffer_format(&statement, "%s unnest($%d::%s[])", i > 0 ? "," : " SELECT",
                      postgres_add_bytes(&values, arrays[i].data, arrays[i].size),
                      types[column_at(slice, i)->type].name);
    buffer_format(&statement, " ON CONFLICT ON CONSTRAINT %s_pkey DO %s", slice->kind->name,
                  slice->kind->first_wins ? "NOTHING" : "UPDATE SET");
    for (size_t i = 0; i < slice->column_count && !slice->kind->first_wins; i++)
        buffer_format(&statement, "%1$s \"%2$s\" = coalesce(excluded.\"%2$s\", kept.\"%2$s\")",
                      i > 0 ? "," : "", column_at(slice, i)->name);
    int status = postgres_query(database, (const char *)statement.data, &values, NULL, err);
    for (size_t i = 0; i < slice->column_count; i++)
        buffer_clear(&arrays[i]);
    return status;
}

/* Takes rows that are new, or those that are not, from `row` on. Returns where to go on. */
static const struct row *fill_slice(struct slice *slice, const struct row *row, bool are_new)
{
    uint64_t columns = 0;
    for (slice->row_count = 0; row && slice->row_count < STATEMENT_ROWS_MAX; row = row->hh.next) {
        if (row->is_new == are_new) {
            slice->rows[slice->row_count++] = row;
            columns |= row->columns;
        }
    }
    slice->column_count = 0;
    for (size_t i = 0; i < slice->table->column_count; i++)
        if (columns >> i & 1)
            slice->columns[slice->column_count++] = i;
    return row;
}

static int write_rows(PGconn *database, struct slice *slice, bool are_new, bool may_copy,
                      struct dsec_error *err)
{
    for (const struct row *row = slice->table->rows; row;) {
        row = fill_slice(slice, row, are_new);
        if (slice->row_count > 0 && (are_new && may_copy ? copy : upsert)(database, slice, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

static int write_tables(PGconn *database, const struct batch *batch, bool may_copy,
                        struct dsec_error *err)
{
    SCOPED_MEMORY struct slice *slice = memory_resize(NULL, 1, sizeof *slice);
    for (enum table table = 0; table < TABLE_COUNT; table++) {
        slice->kind = &table_kinds[table];
        slice->table = batch->tables[table];
        if (!slice->table)
            continue;
        if ((slice->kind->replaced_whole &&
             postgres_script(database, err, "DELETE FROM %s", slice->kind->name) < 0) ||
            write_rows(database, slice, true, may_copy, err) < 0 ||
            write_rows(database, slice, false, may_copy, err) < 0)
            return dsec_wrap(err, "write %s", slice->kind->name);
    }
    return 0;
}

int batch_write(PGconn *database, const struct batch *batch, struct dsec_error *err)
{
    if (postgres_script(database, err, "SAVEPOINT unwritten") < 0)
        return dsec_error_code(err);
    int status = write_tables(database, batch, true, err);
    if (status != DSEC_CONFLICT)
        return status;
    /* A row was not new after all, such as a step that its node has sent again. */
    if (postgres_script(database, err, "ROLLBACK TO unwritten") < 0)
        return dsec_error_code(err);
    return write_tables(database, batch, false, err);
}
