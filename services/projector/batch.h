/* The writes that wait for the next commit, merged by row. Does no I/O.
 *
 * A column that a row lacks keeps its value, so no column ever goes back to NULL. The setters make
 * any value fit its column: a record cannot fail a commit. */
#pragma once

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stdint.h>
#include <uthash.h>

#include "common/base/buffer.h"

enum table {
    TABLE_CURSORS, /* First, because it is also the lock that writers take first. */
    TABLE_JOBS,
    TABLE_EPISODES,
    TABLE_SANDBOXES,
    TABLE_STEPS,
    TABLE_VERDICTS,
    TABLE_VIOLATIONS,
    TABLE_IMAGES,
    TABLE_RELEASED_JOBS,
    TABLE_NODES,
    TABLE_PROJECTS,
    TABLE_GRANTS,
    TABLE_COUNT,
};

struct table_kind {
    const char *name;
    bool first_wins;     /* A row that exists stays as it is. */
    bool replaced_whole; /* A batch that touches it holds all of its rows. */
};

extern const struct table_kind table_kinds[TABLE_COUNT];

enum {
    ROW_COLUMNS_MAX = 64,
    ROW_COLUMN_NAME_SIZE = 32,
    ROW_NAME_BYTES_MAX = 512, /* Four of them fit an index. */
    ROW_TEXT_BYTES_MAX = 64 * 1024,
};

enum column_type {
    COLUMN_TEXT,
    COLUMN_NUMBER,
    COLUMN_REAL,
    COLUMN_FLAG,
    COLUMN_BYTES,
    COLUMN_JSON
};

struct column {
    char name[ROW_COLUMN_NAME_SIZE];
    enum column_type type;
};

struct row {
    struct batch_table *table;
    bool is_new;        /* The table is not expected to have it. */
    uint64_t columns;   /* A bit for each of the table's that it has set. */
    size_t latest_cell; /* Where that begins in the table's cells. */
    UT_hash_handle hh;
    char key[];
};

struct batch_table {
    struct row *rows;
    struct column columns[ROW_COLUMNS_MAX]; /* In the order of their first use. */
    size_t column_count, last_column;
    struct buffer cells;
};

/* A zeroed batch is empty. */
struct batch {
    struct batch_table *tables[TABLE_COUNT]; /* NULL where the batch leaves the table alone. */
    size_t row_count;
};

void batch_clear(struct batch *batch);
/* Starts the table's rows afresh. */
void batch_reset(struct batch *batch, enum table table);
/* The row with this key, which is the batch's. NULL if the first wins and there is one. */
__attribute__((format(printf, 3, 4))) struct row *batch_row(struct batch *batch, enum table table,
                                                            const char *key_format, ...);
size_t batch_bytes(const struct batch *batch);

/* Makes bytes UTF-8, with '?' for NUL and for each byte that is no part of a character. */
void row_mend_text(char *text, size_t size);

/* Each column has one type, and so one kind of setter. This cuts the text and mends it. */
void row_string(struct row *row, const char *column, const void *data, size_t size,
                size_t max_bytes);
/* These two leave the column alone for an empty text. */
void row_name(struct row *row, const char *column, const char *name);
void row_text(struct row *row, const char *column, const char *text);
void row_number(struct row *row, const char *column, int64_t number);
/* Stops at the largest bigint. */
void row_count(struct row *row, const char *column, uint64_t count);
void row_real(struct row *row, const char *column, double number);
void row_flag(struct row *row, const char *column, bool flag);
void row_message(struct row *row, const char *column, const ProtobufCMessage *message);
/* These two set a JSON array of texts. row_list() takes `list`, which list_add() has filled. */
void row_names(struct row *row, const char *column, char *const *names, size_t count);
void row_list(struct row *row, const char *column, json_t *list);
void list_add(json_t *list, const char *text, size_t max_bytes);

/* In Postgres' binary form. `data` is NULL for a column that the row lacks. */
struct value {
    const uint8_t *data;
    uint32_t size;
};

/* By the table's columns. They are valid until the batch changes. */
void row_values(const struct row *row, struct value ret_values[ROW_COLUMNS_MAX]);
