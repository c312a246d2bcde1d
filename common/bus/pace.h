/* When to hand records to Kafka. A request costs a broker and each reader that it wakes as much as
 * a hundred records do. So records go at once while they are few, and in batches while they are
 * many. No I/O; time is passed in. */
#pragma once

#include <stdint.h>

enum {
    PACE_WINDOW_MS = 100,
    /* In a window. One caller who waits for each answer stays below this. */
    PACE_BUSY_RECORDS = 100,
    PACE_INTERVAL_MS_MAX = 250,
};

/* Of one stream of records. Zeroed, it has seen none. */
struct pace {
    int64_t window_ms; /* When the present window began. */
    uint32_t records, records_before;
    int64_t sent_ms;
    uint32_t sent_topics;
};

/* Counts a record, and returns how long it should wait for others: 0 to PACE_INTERVAL_MS_MAX.
 * `confirmation_ms` is how long the brokers last took to confirm one. */
int64_t pace_admit(struct pace *pace, int64_t confirmation_ms, int64_t now_ms);
/* Records went out, to this many topics. */
void pace_sent(struct pace *pace, uint32_t topics, int64_t now_ms);
