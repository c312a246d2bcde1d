/* What a projection holds between two commits, and the commit. */
#pragma once

#include "common/base/digest.h"
#include "common/bus/reader.h"
#include "common/model/catalog.h"
#include "common/model/model.h"
#include "services/projector/pace.h"
#include "services/projector/projection.h"
#include "services/projector/schema.h"

struct cursor {
    const char *topic;
    int32_t partition;
    int64_t next_offset;      /* The rows reflect all below this, with the batch, */
    int64_t committed_offset; /* and without it. */
    char mark[DIGEST_TEXT_BYTES];
    struct buffer unmarked; /* The last record, while `mark` is still of an earlier one, */
    int64_t unmarked_ms;    /* and its time. */
    bool caught_up;
    struct model *model; /* For `events`. It is behind next_offset only at start-up. */
    int64_t snapshot_offset;
    int64_t snapshot_ms;
};

struct projection {
    struct projection_site *site;
    bool is_rebuild;
    struct schema schema;
    struct event_base *loop;
    struct bus *bus;
    struct bus_reader *reader;

    struct cursor *cursors;
    size_t cursor_count, caught_up_count;
    struct catalog *catalog;
    bool catalog_changed;
    struct batch batch;
    struct commit_pace pace;
    int64_t committed_ms;
    bool of_another_log;

    struct projection_counters unreported;
    uint64_t records;
};

/* Writes the batch, the cursors and the snapshots that are due in one transaction. The last commit
 * of a projection takes every snapshot. After a failure, close the projection. */
int projection_commit(struct projection *projection, bool is_last, struct dsec_error *err);
