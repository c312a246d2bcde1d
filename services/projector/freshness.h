/* Makes a query wait until the tables hold what the log held when it came. Blocks, on any thread.
 */
#pragma once

#include "common/postgres/postgres.h"
#include "services/projector/projection.h"

struct freshness {
    struct projection_site *site;
    struct bus *bus;
    _Atomic int64_t kafka_failed_ms;
};

/* In a large cluster there is always a new heartbeat, which few queries need to wait for. */
enum needed_topics { NEEDS_ALL, NEEDS_ALL_BUT_NODES, NEEDS_STEPS };

struct need {
    enum needed_topics topics;
    int64_t arrived_ms;
    int64_t kafka_wait_ms, catch_up_wait_ms; /* From the arrival, so a queue doesn't add them up. */
};

/* Sets `*ret_stale` if the time ran out. Fails while the tables are being built. */
int freshness_await(struct freshness *freshness, const struct need *need, PGconn *database,
                    bool *ret_stale, struct dsec_error *err);
