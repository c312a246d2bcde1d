#include "services/projector/batch.h"

#include <assert.h>
#include <endian.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"

enum { KEY_SIZE = 4 * ROW_NAME_BYTES_MAX };
#define JSONB_VERSION "\1"

/* Followed by its value. A row's cells form a list, latest first. */
struct cell {
    size_t earlier;
    uint32_t column;
    uint32_t size;
};

const struct table_kind table_kinds[TABLE_COUNT] = {
    [TABLE_CURSORS] = {.name = "cursors"},
    [TABLE_JOBS] = {.name = "jobs"},
    [TABLE_EPISODES] = {.name = "episodes"},
    [TABLE_SANDBOXES] = {.name = "sandboxes"},
    [TABLE_STEPS] = {.name = "steps", .first_wins = true},
    [TABLE_VERDICTS] = {.name = "verdicts", .first_wins = true},
    [TABLE_VIOLATIONS] = {.name = "violations", .first_wins = true},
    [TABLE_IMAGES] = {.name = "images", .replaced_whole = true},
    [TABLE_RELEASED_JOBS] = {.name = "released_jobs", .first_wins = true},
    [TABLE_NODES] = {.name = "nodes"},
    [TABLE_PROJECTS] = {.name = "projects", .replaced_whole = true},
    [TABLE_GRANTS] = {.name = "grants", .replaced_whole = true},
};

static void table_free(struct batch_table *table)
{
    if (!table)
        return;
    struct row *row = table->rows;
    HASH_CLEAR(hh, table->rows);
    for (struct row *next = NULL; row; row = next) {
        next = row->hh.next;
        free(row);
    }
    buffer_clear(&table->cells);
    free(table);
}

void batch_clear(struct batch *batch)
{
    for (size_t i = 0; i < TABLE_COUNT; i++)
        table_free(batch->tables[i]);
    *batch = (struct batch){0};
}

void batch_reset(struct batch *batch, enum table table)
{
    table_free(batch->tables[table]);
    batch->tables[table] = memory_new(1, sizeof(struct batch_table));
}

struct row *batch_row(struct batch *batch, enum table table, const char *key_format, ...)
{
    char key[KEY_SIZE];
    va_list arguments;
    va_start(arguments, key_format);
    (void)vsnprintf(key, sizeof key, key_format, arguments);
    va_end(arguments);
    if (!batch->tables[table])
        batch_reset(batch, table);
    const struct table_kind *kind = &table_kinds[table];
    size_t length = strlen(key);
    struct row *row = NULL;
    HASH_FIND(hh, batch->tables[table]->rows, key, length, row);
    if (row)
        return kind->first_wins ? NULL : row;
    row = memory_new(1, sizeof *row + length);
    row->table = batch->tables[table];
    row->is_new = kind->first_wins || kind->replaced_whole;
    memcpy(row->key, key, length);
    HASH_ADD_KEYPTR(hh, row->table->rows, row->key, length, row);
    batch->row_count++;
    return row;
}

size_t batch_bytes(const struct batch *batch)
{
    size_t bytes = 0;
    for (size_t i = 0; i < TABLE_COUNT; i++)
        bytes += batch->tables[i] ? batch->tables[i]->cells.size : 0;
    return bytes;
}

/* Rows set their columns in much the same order, so the search begins behind the last one. */
static uint32_t find_column(struct batch_table *table, const char *name, enum column_type type)
{
    size_t at = table->last_column;
    for (size_t tried = 0; tried < table->column_count; tried++) {
        at = at + 1 < table->column_count ? at + 1 : 0;
        if (strcmp(table->columns[at].name, name) == 0)
            return (uint32_t)(table->last_column = at);
    }
    assert(table->column_count < ROW_COLUMNS_MAX);
    struct column *column = &table->columns[table->column_count];
    (void)text_put(column->name, sizeof column->name, "%s", name);
    column->type = type;
    return (uint32_t)(table->last_column = table->column_count++);
}

/* Returns the copy. */
static void *set(struct row *row, const char *column, enum column_type type, const void *data,
                 size_t size)
{
    struct buffer *cells = &row->table->cells;
    const struct cell cell = {row->latest_cell, find_column(row->table, column, type),
                              (uint32_t)size};
    row->columns |= UINT64_C(1) << cell.column;
    row->latest_cell = cells->size;
    buffer_append(cells, &cell, sizeof cell);
    buffer_append(cells, data, size);
    return cells->data + cells->size - size;
}

void row_values(const struct row *row, struct value ret_values[ROW_COLUMNS_MAX])
{
    memset(ret_values, 0, row->table->column_count * sizeof *ret_values);
    struct cell cell = {.earlier = row->latest_cell};
    for (uint64_t wanted = row->columns; wanted; wanted &= ~(UINT64_C(1) << cell.column)) {
        const uint8_t *at = row->table->cells.data + cell.earlier;
        memcpy(&cell, at, sizeof cell);
        if (!ret_values[cell.column].data)
            ret_values[cell.column] = (struct value){at + sizeof cell, cell.size};
    }
}

void row_mend_text(char *text, size_t size)
{
    for (size_t at = 0, step = 0; at < size; at += step) {
        step = 1;
        bool is_ascii = (unsigned char)text[at] < 0x80;
        if (is_ascii ? !text[at] : text_decode(text + at, size - at, &step) == TEXT_NO_CHARACTER)
            text[at] = '?';
    }
}

void row_string(struct row *row, const char *column, const void *data, size_t size,
                size_t max_bytes)
{
    size = MIN(size, max_bytes);
    row_mend_text(set(row, column, COLUMN_TEXT, data, size), size);
}

void row_name(struct row *row, const char *column, const char *name)
{
    if (name && *name)
        row_string(row, column, name, strlen(name), ROW_NAME_BYTES_MAX);
}

void row_text(struct row *row, const char *column, const char *text)
{
    if (text && *text)
        row_string(row, column, text, strlen(text), ROW_TEXT_BYTES_MAX);
}

void row_number(struct row *row, const char *column, int64_t number)
{
    (void)set(row, column, COLUMN_NUMBER, &(uint64_t){htobe64((uint64_t)number)}, sizeof number);
}

void row_count(struct row *row, const char *column, uint64_t count)
{
    row_number(row, column, count > INT64_MAX ? INT64_MAX : (int64_t)count);
}

void row_real(struct row *row, const char *column, double number)
{
    uint64_t bits = 0;
    memcpy(&bits, &number, sizeof bits);
    (void)set(row, column, COLUMN_REAL, &(uint64_t){htobe64(bits)}, sizeof bits);
}

void row_flag(struct row *row, const char *column, bool flag)
{
    (void)set(row, column, COLUMN_FLAG, &(uint8_t){flag}, 1);
}

void row_message(struct row *row, const char *column, const ProtobufCMessage *message)
{
    ProtobufCBinaryData packed = protobuf_pack(message);
    (void)set(row, column, COLUMN_BYTES, packed.data, packed.len);
    free(packed.data);
}

void list_add(json_t *list, const char *text, size_t max_bytes)
{
    size_t size = strnlen(text, max_bytes);
    SCOPED_MEMORY char *copy = memory_copy(text, size);
    row_mend_text(copy, size);
    if (json_array_append_new(list, json_stringn_nocheck(copy, size)) < 0)
        abort(); /* Out of memory. */
}

static int append_json(const char *text, size_t size, void *buffer)
{
    buffer_append(buffer, text, size);
    return 0;
}

void row_list(struct row *row, const char *column, json_t *list)
{
    SCOPED_BUFFER text = {0};
    buffer_append(&text, JSONB_VERSION, 1);
    if (json_dump_callback(list, append_json, &text, JSON_COMPACT) < 0)
        abort();
    json_decref(list);
    (void)set(row, column, COLUMN_JSON, text.data, text.size);
}

void row_names(struct row *row, const char *column, char *const *names, size_t count)
{
    static const char none[] = JSONB_VERSION "[]";
    if (count == 0) {
        (void)set(row, column, COLUMN_JSON, none, strlen(none));
        return;
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        list_add(list, names[i], ROW_NAME_BYTES_MAX);
    row_list(row, column, list);
}
