#include "common/bus/pace.h"

#include <sys/param.h>

enum {
    /* The interval grows with the rate: 8 ms at 1,000 records a second, and 100 ms from 12,000. */
    RECORDS_PER_INTERVAL_MS = 12,
    LOAD_INTERVAL_MS_MAX = 100,
    /* librdkafka makes a request for each partition, so orders to many nodes need longer. */
    TOPIC_INTERVAL_US = 1500,
};

static void count(struct pace *pace, int64_t now_ms)
{
    int64_t age_ms = now_ms - pace->window_ms;
    if (age_ms >= PACE_WINDOW_MS) {
        pace->records_before = age_ms < 2 * (int64_t)PACE_WINDOW_MS ? pace->records : 0;
        pace->records = 0;
        pace->window_ms = now_ms;
    }
    pace->records++;
}

int64_t pace_admit(struct pace *pace, int64_t confirmation_ms, int64_t now_ms)
{
    count(pace, now_ms);
    uint32_t records = MAX(pace->records, pace->records_before);
    if (records <= PACE_BUSY_RECORDS)
        return 0;
    int64_t for_rate_ms = MIN(records / RECORDS_PER_INTERVAL_MS, LOAD_INTERVAL_MS_MAX);
    int64_t for_topics_ms = (int64_t)pace->sent_topics * TOPIC_INTERVAL_US / 1000;
    /* Brokers that lag get fewer requests. And librdkafka's idempotent producer polls without a
     * pause while one batch waits behind another. */
    int64_t for_brokers_ms = MIN(2 * confirmation_ms, LOAD_INTERVAL_MS_MAX);
    int64_t interval_ms = MAX(for_rate_ms, MAX(for_topics_ms, for_brokers_ms));
    /* Never 0, so that what one turn of the loop publishes stays together. */
    return MAX(pace->sent_ms + MIN(interval_ms, PACE_INTERVAL_MS_MAX) - now_ms, 1);
}

void pace_sent(struct pace *pace, uint32_t topics, int64_t now_ms)
{
    pace->sent_ms = now_ms;
    pace->sent_topics = topics;
}
