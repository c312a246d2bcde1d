/* Puts a batch's rows into their tables, in Postgres' binary forms: new rows by COPY, and the
 * others by a statement that takes an array for each column. Blocks. */
#pragma once

#include "common/postgres/postgres.h"
#include "services/projector/batch.h"

/* Within a transaction. */
int batch_write(PGconn *database, const struct batch *batch, struct dsec_error *err);
