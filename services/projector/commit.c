#include "services/projector/commit.h"

#include "common/base/clock.h"
#include "common/follower/mark.h"
#include "common/follower/snapshot.h"
#include "common/model/snapshot.h"
#include "services/projector/rows.h"
#include "services/projector/writing.h"

enum { COMMIT_SNAPSHOT_WEIGHT = 65536 }; /* Further snapshots wait for the next commit. */

static bool is_snapshot_due(const struct cursor *cursor, bool is_last)
{
    if (!cursor->model || cursor->model->next_offset != cursor->next_offset)
        return false;
    const struct snapshot_pace pace = {
        .weight = model_weight(cursor->model),
        .tail = cursor->next_offset - cursor->snapshot_offset,
        .age_ms = clock_now_ms() - cursor->snapshot_ms,
        .is_quiet = cursor->next_offset == cursor->committed_offset,
    };
    return is_last ? pace.tail > 0 : pace_is_snapshot_due(&pace);
}

static int store_snapshots(struct projection *projection, bool is_last, struct dsec_error *err)
{
    size_t weight = 0;
    for (size_t i = 0; i < projection->cursor_count; i++) {
        struct cursor *cursor = &projection->cursors[i];
        if ((!is_last && weight >= COMMIT_SNAPSHOT_WEIGHT) || !is_snapshot_due(cursor, is_last))
            continue;
        if (snapshot_store(projection->schema.database, cursor->model, cursor->mark, err) < 0)
            return dsec_error_code(err);
        weight += model_weight(cursor->model);
        cursor->snapshot_offset = cursor->next_offset;
        cursor->snapshot_ms = clock_now_ms();
    }
    return 0;
}

static void add_cursor_row(struct batch *batch, struct cursor *cursor)
{
    if (cursor->unmarked.data)
        mark_of(&(struct bus_record){.time_ms = cursor->unmarked_ms,
                                     .data = cursor->unmarked.data,
                                     .size = cursor->unmarked.size},
                cursor->mark);
    buffer_clear(&cursor->unmarked);
    struct row *row = batch_row(batch, TABLE_CURSORS, "%s %d", cursor->topic, cursor->partition);
    row_name(row, "topic", cursor->topic);
    row_number(row, "partition", cursor->partition);
    row_number(row, "next_offset", cursor->next_offset);
    row_name(row, "mark", cursor->mark);
}

int projection_commit(struct projection *projection, bool is_last, struct dsec_error *err)
{
    struct batch *batch = &projection->batch;
    int64_t began_ms = clock_now_ms();
    if (projection->catalog_changed) {
        rows_of_images(batch, projection->catalog);
        rows_of_projects(batch, projection->catalog);
    }
    for (size_t i = 0; i < projection->cursor_count; i++)
        if (projection->cursors[i].next_offset != projection->cursors[i].committed_offset)
            add_cursor_row(batch, &projection->cursors[i]);
    if (schema_begin(&projection->schema, err) < 0 ||
        batch_write(projection->schema.database, batch, err) < 0 ||
        store_snapshots(projection, is_last, err) < 0 ||
        schema_commit(&projection->schema, err) < 0)
        return dsec_error_code(err);

    for (size_t i = 0; i < projection->cursor_count; i++)
        projection->cursors[i].committed_offset = projection->cursors[i].next_offset;
    batch_clear(batch);
    projection->catalog_changed = false;
    projection->committed_ms = clock_now_ms();
    projection->pace = (struct commit_pace){
        /* Who waits asks again only after a commit that moved a cursor. */
        .is_awaited = projection->pace.is_awaited && !projection->pace.has_news,
        .last_took_ms = projection->committed_ms - began_ms,
    };
    bus_reader_resume(projection->reader);
    projection->unreported.commits++;
    if (!projection->is_rebuild)
        projection->site->report(projection->site->context, &projection->unreported);
    projection->unreported = (struct projection_counters){0};
    return 0;
}
