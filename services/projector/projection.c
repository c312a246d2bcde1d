#include "services/projector/projection.h"

#include <event2/event.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/topics.h"
#include "common/follower/mark.h"
#include "common/follower/snapshot.h"
#include "services/projector/commit.h"
#include "services/projector/cursors.h"
#include "services/projector/rows.h"

enum {
    BATCH_ROWS_MAX = 16384,
    BATCH_BYTES_MAX = 16 * 1024 * 1024,
    STOP_CHECK_MS = 250,
    KAFKA_TIMEOUT_MS = 5000,
    RETRY_MS = 250,
    REBUILD_RETRY_MS = 10000,
};

static void projection_close(struct projection *projection)
{
    bus_reader_free(projection->reader);
    bus_free(projection->bus);
    if (projection->loop)
        event_base_free(projection->loop);
    for (size_t i = 0; i < projection->cursor_count; i++) {
        model_free(projection->cursors[i].model);
        buffer_clear(&projection->cursors[i].unmarked);
    }
    free(projection->cursors);
    catalog_free(projection->catalog);
    batch_clear(&projection->batch);
    schema_close(&projection->schema);
}

#define SCOPED_PROJECTION __attribute__((cleanup(projection_close))) struct projection

static struct cursor *find_cursor(struct projection *projection, const char *topic,
                                  int64_t partition)
{
    for (size_t i = 0; i < projection->cursor_count; i++)
        if (projection->cursors[i].partition == partition &&
            text_equal(projection->cursors[i].topic, topic))
            return &projection->cursors[i];
    return NULL;
}

/* A record that the rows reflect already. The folds need it, and the last one proves the log. */
static void replay(struct projection *projection, const struct cursor *cursor,
                   const struct bus_record *record)
{
    projection->unreported.replayed++;
    if (record->offset == cursor->next_offset - 1 &&
        !mark_fits(cursor->mark, cursor->next_offset, record))
        projection->of_another_log = true;
    if (cursor->model)
        (void)model_apply_bytes(cursor->model, record->data, record->size, record->offset);
    else if (text_equal(cursor->topic, BUS_CATALOG))
        (void)catalog_apply_bytes(projection->catalog, record->data, record->size, record->offset);
}

static bool project(struct projection *projection, const struct cursor *cursor,
                    const struct bus_record *record)
{
    struct batch *batch = &projection->batch;
    if (cursor->model)
        return rows_of_event(batch, cursor->model, record->data, record->size, record->offset);
    if (text_equal(cursor->topic, BUS_STEPS))
        return rows_of_step(batch, record->data, record->size);
    if (text_equal(cursor->topic, BUS_NODES))
        return rows_of_heartbeat(batch, record->data, record->size);
    return rows_of_catalog_event(batch, projection->catalog, record->data, record->size,
                                 record->offset, &projection->catalog_changed);
}

static void on_record(void *context, const struct bus_record *record)
{
    struct projection *projection = context;
    struct cursor *cursor = find_cursor(projection, record->topic, record->partition);
    if (record->offset < cursor->next_offset) {
        /* After the start, only a log that was cut or made anew goes backwards. */
        projection->of_another_log |= cursor->caught_up;
        replay(projection, cursor, record);
        return;
    }
    projection->unreported.skipped += !project(projection, cursor, record);
    projection->unreported.records++;
    projection->records++;
    cursor->next_offset = record->offset + 1;
    cursor->unmarked.size = 0;
    buffer_append(&cursor->unmarked, record->data, record->size);
    cursor->unmarked_ms = record->time_ms;
    projection->pace.has_news = true;
    projection->pace.is_full = projection->batch.row_count >= BATCH_ROWS_MAX ||
                               batch_bytes(&projection->batch) >= BATCH_BYTES_MAX;
    if (projection->pace.is_full)
        bus_reader_pause(projection->reader);
}

static void on_caught_up(void *context, const char *topic, int32_t partition, int64_t next_offset)
{
    struct projection *projection = context;
    struct cursor *cursor = find_cursor(projection, topic, partition);
    projection->of_another_log |= next_offset < cursor->next_offset;
    cursor->next_offset = next_offset; /* It is ahead where retention has emptied the partition. */
    cursor->caught_up = true;
    projection->pace.has_news |= next_offset != cursor->committed_offset;
    projection->caught_up_count++;
}

static int load_cursors(struct projection *projection, uint32_t partitions, struct dsec_error *err)
{
    projection->cursors = memory_new(2 * (size_t)partitions + 2, sizeof *projection->cursors);
    const char *const topics[] = {BUS_EVENTS, BUS_STEPS, BUS_CATALOG, BUS_NODES};
    const uint32_t counts[] = {partitions, partitions, 1, 1};
    for (size_t i = 0; i < COUNT_OF(topics); i++)
        for (uint32_t partition = 0; partition < counts[i]; partition++)
            projection->cursors[projection->cursor_count++] = (struct cursor){
                .topic = topics[i], .partition = (int32_t)partition, .committed_offset = -1};

    SCOPED(PQclear) PGresult *result = NULL;
    if (postgres_query(projection->schema.database,
                       "SELECT topic, partition, next_offset, mark FROM cursors", NULL, &result,
                       err) < 0)
        return dsec_error_code(err);
    for (int row = 0; row < PQntuples(result); row++) {
        struct cursor *cursor =
            find_cursor(projection, PQgetvalue(result, row, 0), postgres_number(result, row, 1));
        if (!cursor || postgres_number(result, row, 2) < 0)
            return dsec_fail(err, DSEC_NOT_FOUND, 0,
                             "the views are of a log with other partitions");
        cursor->next_offset = cursor->committed_offset = postgres_number(result, row, 2);
        (void)text_put(cursor->mark, sizeof cursor->mark, "%s", PQgetvalue(result, row, 3));
    }
    return 0;
}

static int load_model(struct projection *projection, struct cursor *cursor, struct dsec_error *err)
{
    char mark[DIGEST_TEXT_BYTES];
    int result = snapshot_load(projection->schema.database, cursor->partition, NULL, &cursor->model,
                               mark, err);
    if (result == DSEC_UNAVAILABLE)
        return result;
    if (result == DSEC_INVALID)
        log_warning("%s: folding from the log's start", err->text);
    if (result < 0 || cursor->model->next_offset > cursor->next_offset) {
        model_free(cursor->model);
        cursor->model = model_new(cursor->partition);
    }
    cursor->snapshot_offset = cursor->model->next_offset;
    return 0;
}

static int start_cursor(struct projection *projection, struct cursor *cursor,
                        struct dsec_error *err)
{
    int64_t needed = text_equal(cursor->topic, BUS_CATALOG) ? 0 : cursor->next_offset;
    if (text_equal(cursor->topic, BUS_EVENTS)) {
        if (load_model(projection, cursor, err) < 0)
            return dsec_error_code(err);
        needed = cursor->model->next_offset;
    }
    return bus_reader_add(projection->reader, cursor->topic, cursor->partition,
                          needed > 0 ? needed - 1 : BUS_OFFSET_START, err);
}

static int start(struct projection *projection, struct dsec_error *err)
{
    static const struct bus_reader_handlers handlers = {.on_record = on_record,
                                                        .on_caught_up = on_caught_up};
    projection->catalog = catalog_new();
    projection->loop = event_base_new();
    if (!projection->loop)
        return dsec_fail(err, DSEC_OS, errno, "make an event loop");
    uint32_t partitions = 0;
    if (bus_new(projection->loop, &projection->site->bus, &projection->bus, err) < 0 ||
        bus_topics_ensure(projection->bus, NULL, KAFKA_TIMEOUT_MS, &partitions, err) < 0 ||
        bus_reader_new_unhurried(projection->bus, &handlers, projection, &projection->reader, err) <
            0 ||
        load_cursors(projection, partitions, err) < 0)
        return dsec_error_code(err);
    for (size_t i = 0; i < projection->cursor_count; i++)
        if (start_cursor(projection, &projection->cursors[i], err) < 0)
            return dsec_error_code(err);
    return 0;
}

static void on_timeout(UNUSED int fd, UNUSED short what, UNUSED void *context)
{
}

static void on_database(UNUSED int fd, UNUSED short what, void *database)
{
    (void)PQconsumeInput(database);
}

DEFINE_CLEANUP(struct event *, event_free)

static int64_t until_commit_ms(struct projection *projection)
{
    projection->pace.is_awaited |= cursors_are_awaited(projection->schema.database);
    if (PQstatus(projection->schema.database) != CONNECTION_OK)
        return 0; /* The commit tells what is wrong. */
    return projection->committed_ms + pace_commit_after_ms(&projection->pace) - clock_now_ms();
}

/* Until the site stops, other tables were swapped in, or a rebuild has caught up. DSEC_NOT_FOUND
 * asks for a rebuild. */
static int run(struct projection *projection, unsigned swaps, struct dsec_error *err)
{
    struct projection_site *site = projection->site;
    PGconn *database = projection->schema.database;
    SCOPED(event_free) struct event *timer = evtimer_new(projection->loop, on_timeout, NULL);
    SCOPED(event_free)
    struct event *requests = event_new(projection->loop, PQsocket(database), EV_READ | EV_PERSIST,
                                       on_database, database);
    if (!timer || !requests || event_add(requests, NULL) < 0)
        return dsec_fail(err, DSEC_OS, errno, "watch Postgres");
    while (projection->is_rebuild || site->swaps == swaps) {
        int64_t wait_ms = until_commit_ms(projection);
        (void)evtimer_add(timer,
                          &(struct timeval){.tv_usec = MIN(MAX(wait_ms, 0), STOP_CHECK_MS) * 1000});
        if (event_base_loop(projection->loop, EVLOOP_ONCE) < 0)
            return dsec_fail(err, DSEC_OS, errno, "run the event loop");
        if (projection->of_another_log)
            return dsec_fail(err, DSEC_NOT_FOUND, 0, "the views are of another log");
        bool caught_up = projection->caught_up_count == projection->cursor_count;
        if (caught_up && !projection->is_rebuild)
            site->unsound = false;
        if (site->stopping || (projection->is_rebuild && caught_up))
            return projection_commit(projection, true, err);
        if (until_commit_ms(projection) <= 0 && projection_commit(projection, false, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

int projection_rebuild(struct projection_site *site, uint64_t *ret_records, struct dsec_error *err)
{
    SCOPED_PROJECTION projection = {.site = site, .is_rebuild = true};
    SCOPED_MEMORY char *spare = text_format("%s" SCHEMA_SPARE_SUFFIX, site->bus.prefix);
    if (schema_open(&projection.schema, site->postgres_url, spare, err) < 0 ||
        schema_empty(&projection.schema, err) < 0 ||
        schema_migrate(&projection.schema, true, err) < 0 || start(&projection, err) < 0 ||
        run(&projection, 0, err) < 0)
        return dsec_wrap(err, "rebuild the views");
    if (site->stopping)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                         "the projector stopped before the rebuild was done");
    if (schema_swap_into(&projection.schema, site->bus.prefix, err) < 0)
        return dsec_error_code(err);
    site->swaps++;
    site->unsound = false;
    site->report(site->context, &(struct projection_counters){.rebuilds = 1});
    *ret_records = projection.records;
    return 0;
}

static int follow_once(struct projection_site *site, struct dsec_error *err)
{
    SCOPED_PROJECTION projection = {.site = site};
    unsigned swaps = site->swaps;
    if (schema_open(&projection.schema, site->postgres_url, site->bus.prefix, err) < 0 ||
        schema_migrate(&projection.schema, false, err) < 0 ||
        cursors_listen(projection.schema.database, site->bus.prefix, err) < 0 ||
        start(&projection, err) < 0)
        return dsec_error_code(err);
    int result = run(&projection, swaps, err);
    /* A value that Postgres refuses is no bad setting: go on serving what there is. */
    return result == DSEC_INVALID ? DSEC_UNAVAILABLE : result;
}

int projection_follow(struct projection_site *site, struct dsec_error *err)
{
    struct dsec_error logged = {0};
    while (!site->stopping) {
        int result = follow_once(site, err);
        if (result == DSEC_INVALID)
            return result;
        site->report(site->context, &(struct projection_counters){0});
        bool rebuilding = result == DSEC_NOT_FOUND;
        if (rebuilding) {
            log_warning("%s: rebuilding them", err->text);
            site->unsound = true;
            result = projection_rebuild(site, &(uint64_t){0}, err);
        }
        if (result == 0)
            continue;
        if (!text_equal(logged.text, err->text))
            log_warning("%s; trying again", err->text);
        logged = *err;
        for (int left_ms = rebuilding ? REBUILD_RETRY_MS : RETRY_MS; left_ms > 0 && !site->stopping;
             left_ms -= RETRY_MS)
            clock_sleep_ms(RETRY_MS);
    }
    return 0;
}
