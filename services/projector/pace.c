#include "services/projector/pace.h"

#include <sys/param.h>

enum {
    /* Long enough for most sandboxes to have started, so that their row is written once. Without
     * news, the commit finds tables that were dropped. */
    COMMIT_INTERVAL_MS = 1000,
    AWAITED_INTERVAL_MS = 5,
    SNAPSHOT_INTERVAL_MS = 2000,
    SNAPSHOT_WEIGHT_PER_MS = 2, /* About 1% of a core. */
    QUIET_TAIL_SHARE = 8,
};

int64_t pace_commit_after_ms(const struct commit_pace *pace)
{
    if (pace->is_full)
        return 0;
    /* However many queries come, reading gets half of the time. */
    if (pace->is_awaited && pace->has_news)
        return MIN(MAX(pace->last_took_ms, AWAITED_INTERVAL_MS), COMMIT_INTERVAL_MS);
    return COMMIT_INTERVAL_MS;
}

/* A snapshot costs by its weight. Waiting for a tail as long keeps its cost for each event the same
 * at any size, and the replay at a start in proportion to the load. */
bool pace_is_snapshot_due(const struct snapshot_pace *pace)
{
    int64_t weight = (int64_t)pace->weight;
    if (pace->tail == 0 || pace->age_ms < SNAPSHOT_INTERVAL_MS)
        return false;
    return pace->tail >= (pace->is_quiet ? weight / QUIET_TAIL_SHARE : weight) ||
           pace->age_ms >= SNAPSHOT_INTERVAL_MS + weight / SNAPSHOT_WEIGHT_PER_MS;
}
