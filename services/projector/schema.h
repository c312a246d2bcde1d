/* The tables in Postgres: making, migrating and swapping them. All of it blocks. */
#pragma once

#include "common/postgres/postgres.h"
#include "services/projector/batch.h"

/* A rebuild fills the schema with this behind its name. Postgres cuts names at 63 bytes. */
#define SCHEMA_SPARE_SUFFIX "_rebuild"
enum { SCHEMA_NAME_BYTES_MAX = 55 };

/* The one writer of a schema. */
struct schema {
    PGconn *database;
    char *bare_name;
    char *name;       /* Quoted. */
    int64_t identity; /* Changes when the tables are dropped or swapped. */
};

/* DSEC_CONFLICT while another process writes it. Close it even after a failure. */
int schema_open(struct schema *schema, const char *url, const char *name, struct dsec_error *err);
void schema_close(struct schema *schema);

/* Drops our tables, and nothing else. */
int schema_empty(struct schema *schema, struct dsec_error *err);
/* Makes or updates the tables. DSEC_INVALID if a newer version made them. DSEC_NOT_FOUND if only
 * some are there: then they must be rebuilt. Nobody else gets to read those of a spare schema. */
int schema_migrate(struct schema *schema, bool is_spare, struct dsec_error *err);

/* Begins a transaction. DSEC_CONFLICT if the tables are not those that were migrated. */
int schema_begin(struct schema *schema, struct dsec_error *err);
int schema_commit(struct schema *schema, struct dsec_error *err);

/* In one transaction, puts the tables in the place of those of the schema `target`. */
int schema_swap_into(struct schema *schema, const char *target, struct dsec_error *err);
