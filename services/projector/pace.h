/* When to commit, and when to take a snapshot. Does no I/O, and reads no clock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct commit_pace {
    bool is_full;
    bool has_news;   /* Records that are not committed. */
    bool is_awaited; /* A query waits for a commit. */
    int64_t last_took_ms;
};

/* How long after the end of the last commit the next one is due. */
int64_t pace_commit_after_ms(const struct commit_pace *pace);

struct snapshot_pace {
    size_t weight;  /* Of the model. */
    int64_t tail;   /* Events since the last snapshot, */
    int64_t age_ms; /* and the time. */
    bool is_quiet;  /* No event came since the last commit. */
};

bool pace_is_snapshot_due(const struct snapshot_pace *pace);
