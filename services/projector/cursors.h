/* How far the committed rows reflect the log, for those who only read them. */
#pragma once

#include "common/bus/topics.h"
#include "common/postgres/postgres.h"

/* Start with zeros. */
struct cursors {
    PGresult *result;
    struct bus_position *positions; /* Always in one order. */
    size_t count;
};

/* Blocks. Yields none while the tables are missing. */
int cursors_read(PGconn *database, struct cursors *cursors, struct dsec_error *err);
void cursors_clear(struct cursors *cursors);
#define SCOPED_CURSORS __attribute__((cleanup(cursors_clear))) struct cursors

/* How many records `cursors` lacks of `ends`: the same partitions, with other offsets. */
uint64_t cursors_lag(const struct cursors *cursors, const struct cursors *ends);

/* Asks the writer of the schema, which may be another process, to commit what it has read. */
int cursors_hurry(PGconn *database, const char *schema, struct dsec_error *err);
/* The writer's side. After cursors_listen(), the database's socket turns readable for a request. */
int cursors_listen(PGconn *database, const char *schema, struct dsec_error *err);
/* Takes the requests that libpq has read. */
bool cursors_are_awaited(PGconn *database);
