#include "services/projector/health.h"

#include <inttypes.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "services/projector/cursors.h"

enum { POLL_MS = 25 };

struct health {
    const struct projection_site *site;
    struct monitor *monitor;
    struct bus *bus;
    _Atomic uint64_t probed_lag;
    uint64_t lag;
};

static int connect_to(const struct health *health, PGconn **ret_database, struct dsec_error *err)
{
    return postgres_connect(health->site->postgres_url, health->site->bus.prefix, ret_database,
                            err);
}

static int probe_postgres(void *context, struct dsec_error *err)
{
    SCOPED(PQfinish) PGconn *database = NULL;
    return connect_to(context, &database, err);
}

/* Whether the tables soon hold all that the log holds now, as a query would wait for. */
static int probe_views(void *context, struct dsec_error *err)
{
    struct health *health = context;
    int64_t deadline_ms = clock_now_ms() + MONITOR_CHECK_TIMEOUT_MS;
    SCOPED(PQfinish) PGconn *database = NULL;
    SCOPED_CURSORS ends = {0};
    if (connect_to(health, &database, err) < 0)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "cannot tell without Postgres");
    if (cursors_read(database, &ends, err) < 0)
        return dsec_error_code(err);
    if (ends.count == 0 || health->site->unsound)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "the views are being built from the log");
    if (bus_end_offsets(health->bus, ends.positions, ends.count, MONITOR_CHECK_TIMEOUT_MS, err) < 0)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "cannot tell without Kafka");
    for (bool is_first = true;; is_first = false) {
        SCOPED_CURSORS now = {0};
        if (cursors_read(database, &now, err) < 0)
            return dsec_error_code(err);
        uint64_t lag = cursors_lag(&now, &ends);
        if (is_first)
            health->probed_lag = lag;
        if (lag == 0)
            return 0;
        if (is_first && cursors_hurry(database, health->site->bus.prefix, err) < 0)
            return dsec_error_code(err);
        if (clock_now_ms() >= deadline_ms)
            return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                             "the views are %" PRIu64 " records behind the log", lag);
        clock_sleep_ms(POLL_MS);
    }
}

static void take_lag(void *context)
{
    struct health *health = context;
    health->lag = health->probed_lag;
}

int health_new(struct service *service, const struct projection_site *site,
               struct health **ret_health, struct dsec_error *err)
{
    SCOPED(health_free) struct health *health = memory_new(1, sizeof *health);
    health->site = site;
    if (bus_new(NULL, &site->bus, &health->bus, err) < 0 ||
        monitor_new(service, "projector", &health->monitor, err) < 0)
        return dsec_error_code(err);
    monitor_add_kafka(health->monitor, BUS_EVENTS);
    monitor_add_probe(health->monitor, "postgres", probe_postgres, health);
    monitor_add_probe(health->monitor, "views", probe_views, health);
    metrics_add(service->metrics, NULL,
                (const struct metric[]){METRIC_LAG(&health->lag, "views"), {0}});
    metrics_on_read(service->metrics, take_lag, health);
    *ret_health = pointer_move(&health);
    return 0;
}

void health_free(struct health *health)
{
    if (!health)
        return;
    monitor_free(health->monitor);
    bus_free(health->bus);
    free(health);
}
