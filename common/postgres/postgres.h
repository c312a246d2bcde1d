/* Conveniences over libpq. All of it blocks, and a connection belongs to one thread at a time. */
#pragma once

#include <libpq-fe.h>
#include <stdint.h>

#include "common/base/cleanup.h"
#include "common/base/error.h"

DEFINE_CLEANUP(PGconn *, PQfinish)
DEFINE_CLEANUP(PGresult *, PQclear)

enum { POSTGRES_VALUES_MAX = 64, POSTGRES_NUMBER_SIZE = 24 };

/* The values of $1, $2, ... Start with zeros. Texts and bytes are borrowed. */
struct postgres_values {
    int count;
    const char *data[POSTGRES_VALUES_MAX];
    int sizes[POSTGRES_VALUES_MAX];
    int formats[POSTGRES_VALUES_MAX];
    char numbers[POSTGRES_VALUES_MAX][POSTGRES_NUMBER_SIZE];
};

/* Each returns the value's number. */
int postgres_add_text(struct postgres_values *values, const char *text);
int postgres_add_number(struct postgres_values *values, int64_t number);
int postgres_add_bytes(struct postgres_values *values, const void *data, size_t size);

/* Tables are then looked for in `schema`, which need not exist yet. DSEC_INVALID for a bad URL. */
int postgres_connect(const char *url, const char *schema, PGconn **ret_database,
                     struct dsec_error *err);

/* These four fail with DSEC_NOT_FOUND for a missing table, DSEC_INVALID for a bad value,
 * DSEC_CONFLICT for a key that is taken, and otherwise DSEC_UNAVAILABLE.
 *
 * One statement. `values` and `ret_result` may be NULL. Results are binary: text and bytea as they
 * are, and bigint through postgres_number(). */
int postgres_query(PGconn *database, const char *statement, const struct postgres_values *values,
                   PGresult **ret_result, struct dsec_error *err);
/* Likewise, with only one row in memory at a time. After a failure, `take` gets no more. */
int postgres_each_row(PGconn *database, const char *statement, const struct postgres_values *values,
                      int (*take)(void *context, const PGresult *row, struct dsec_error *err),
                      void *context, struct dsec_error *err);
/* Runs a COPY FROM STDIN, with all of its input. */
int postgres_copy(PGconn *database, const char *statement, const void *data, size_t size,
                  struct dsec_error *err);
/* Several statements. Never put a user's text in them. */
__attribute__((format(printf, 3, 4))) int postgres_script(PGconn *database, struct dsec_error *err,
                                                          const char *format, ...);

/* 0 for NULL. */
int64_t postgres_number(const PGresult *result, int row, int column);
/* Runs a statement that gives one bigint. */
int postgres_query_number(PGconn *database, const char *statement,
                          const struct postgres_values *values, int64_t *ret_number,
                          struct dsec_error *err);
