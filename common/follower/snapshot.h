/* The table `snapshots`: the fold of each partition of `events`, as of some offset, with a row for
 * each piece. Blocks. */
#pragma once

#include "common/base/digest.h"
#include "common/model/model.h"
#include "common/postgres/postgres.h"

/* DSEC_NOT_FOUND if there is none; DSEC_INVALID if it is damaged or of a newer version. Counts
 * its progress in `*pieces`, unless that is NULL. */
int snapshot_load(PGconn *database, int32_t partition, _Atomic uint64_t *pieces,
                  struct model **ret_model, char ret_mark[DIGEST_TEXT_BYTES],
                  struct dsec_error *err);
/* Within a transaction. `mark` is of the model's last record: see common/follower/mark.h. */
int snapshot_store(PGconn *database, const struct model *model, const char *mark,
                   struct dsec_error *err);
