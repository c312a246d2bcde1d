#include "services/projector/freshness.h"

#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/text.h"
#include "services/projector/cursors.h"

enum {
    KAFKA_TRY_MS = 1000,
    KAFKA_RETRY_MS = 5,
    /* A pause is a share of the wait so far: looking must not slow a writer that is far behind. */
    PAUSE_SHARE = 8,
    PAUSE_MAX_MS = 50,
};

struct wait {
    struct freshness *freshness;
    const struct need *need;
    PGconn *database;
};

static bool keep_waiting(const struct wait *wait)
{
    int64_t waited_ms = clock_now_ms() - wait->need->arrived_ms;
    if (wait->freshness->site->stopping || waited_ms >= wait->need->catch_up_wait_ms)
        return false;
    clock_sleep_ms(MIN(1 + waited_ms / PAUSE_SHARE, PAUSE_MAX_MS));
    return true;
}

/* Waits for tables that are being made. */
static int read_cursors(const struct wait *wait, struct cursors *cursors, struct dsec_error *err)
{
    do {
        if (cursors_read(wait->database, cursors, err) < 0)
            return dsec_error_code(err);
        if (cursors->count > 0 && !wait->freshness->site->unsound)
            return 0;
    } while (keep_waiting(wait));
    return dsec_fail(err, DSEC_UNAVAILABLE, 0, "the views are being built from the log");
}

static bool is_needed(enum needed_topics topics, const char *topic)
{
    if (topics == NEEDS_STEPS)
        return text_equal(topic, BUS_STEPS);
    return topics == NEEDS_ALL || !text_equal(topic, BUS_NODES);
}

static bool find_ends(const struct wait *wait, struct cursors *ends)
{
    struct freshness *freshness = wait->freshness;
    struct dsec_error ignored;
    /* In an outage, a call that has spent its time in the queue trusts the failure of another. */
    while (!freshness->site->stopping &&
           freshness->kafka_failed_ms < wait->need->arrived_ms + wait->need->kafka_wait_ms) {
        if (bus_end_offsets(freshness->bus, ends->positions, ends->count, KAFKA_TRY_MS, &ignored) ==
            0) {
            for (size_t i = 0; i < ends->count; i++)
                if (!is_needed(wait->need->topics, ends->positions[i].topic))
                    ends->positions[i].offset = 0;
            return true;
        }
        freshness->kafka_failed_ms = clock_now_ms();
        clock_sleep_ms(KAFKA_RETRY_MS);
    }
    return false;
}

int freshness_await(struct freshness *freshness, const struct need *need, PGconn *database,
                    bool *ret_stale, struct dsec_error *err)
{
    const struct wait wait = {freshness, need, database};
    SCOPED_CURSORS ends = {0};
    if (read_cursors(&wait, &ends, err) < 0)
        return dsec_error_code(err);
    *ret_stale = true;
    if (!find_ends(&wait, &ends))
        return 0;
    uint64_t hurried_at = UINT64_MAX;
    do {
        SCOPED_CURSORS now = {0};
        if (read_cursors(&wait, &now, err) < 0)
            return dsec_error_code(err);
        *ret_stale = cursors_lag(&now, &ends) > 0;
        /* Again after each commit, which may have come before the records did. */
        uint64_t committed = cursors_lag(&(struct cursors){0}, &now);
        if (*ret_stale && committed != hurried_at &&
            cursors_hurry(database, freshness->site->bus.prefix, err) < 0)
            return dsec_error_code(err);
        hurried_at = committed;
    } while (*ret_stale && keep_waiting(&wait));
    return 0;
}
