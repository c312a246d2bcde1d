#include "common/follower/follower.h"

#include <inttypes.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/group.h"
#include "common/bus/topics.h"
#include "common/follower/mark.h"
#include "common/follower/snapshot.h"
#include "common/service/workers.h"

/* Snapshots are given up when none has progressed for this long. */
enum { SNAPSHOT_WAIT_S = 5, LOADERS_MAX = 4 };

/* Outlives its partition's ownership if the snapshot is still being loaded. */
struct load {
    struct follower *follower;
    struct owned *owned; /* NULL once nobody waits. */
    int32_t partition;
    struct model *model;
    char mark[DIGEST_TEXT_BYTES];
};

struct owned {
    struct follower *follower;
    int32_t partition;
    struct load *load;
    struct event *impatience;
    uint64_t pieces_seen;
    struct model *model;
    char mark[DIGEST_TEXT_BYTES]; /* Empty once the model is known to be of this log. */
    bool ready;
};

struct follower {
    struct bus *bus;
    char *postgres_url;
    struct follower_handlers handlers;
    void *context;
    struct {
        uint64_t partitions_ready, snapshots_used, snapshots_refused, events_read, events_skipped;
    } counters;
    struct workers *loaders;
    _Atomic uint64_t pieces_loaded;
    struct bus_reader *reader;
    struct bus_group *group;
    struct owned *partitions[BUS_PARTITIONS_MAX];
};

/* Takes `model`, which may be NULL for the log alone. */
static void start_reading(struct owned *owned, struct model *model, const char *mark)
{
    struct bus_reader *reader = owned->follower->reader;
    if (owned->load)
        owned->load->owned = NULL;
    owned->load = NULL;
    (void)event_del(owned->impatience);
    model_free(owned->model);
    owned->model = model ? model : model_new(owned->partition);
    (void)text_put(owned->mark, sizeof owned->mark, "%s", model ? mark : "");

    bus_reader_remove(reader, BUS_EVENTS, owned->partition);
    struct dsec_error error;
    if (bus_reader_add(reader, BUS_EVENTS, owned->partition,
                       model ? model->next_offset - 1 : BUS_OFFSET_START, &error) < 0)
        log_error("%s", error.text);
}

static void refuse_snapshot(struct owned *owned)
{
    log_warning("the snapshot of partition %d is of another log: reading the log alone",
                owned->partition);
    owned->follower->counters.snapshots_refused++;
    start_reading(owned, NULL, "");
}

static void on_record(void *context, const struct bus_record *record)
{
    struct follower *follower = context;
    struct owned *owned = follower->partitions[record->partition];
    if (*owned->mark) {
        if (!mark_fits(owned->mark, owned->model->next_offset, record)) {
            refuse_snapshot(owned);
            return;
        }
        owned->mark[0] = '\0';
        follower->counters.snapshots_used++;
    }
    uint64_t skipped = owned->model->skipped;
    (void)model_apply_bytes(owned->model, record->data, record->size, record->offset);
    follower->counters.events_read++;
    follower->counters.events_skipped += owned->model->skipped - skipped;
}

static void on_caught_up(void *context, UNUSED const char *topic, int32_t partition,
                         int64_t next_offset)
{
    struct follower *follower = context;
    struct owned *owned = follower->partitions[partition];
    if (*owned->mark && next_offset < owned->model->next_offset) {
        refuse_snapshot(owned);
        return;
    }
    owned->ready = true;
    follower->counters.partitions_ready++;
    log_info("following partition %d from offset %" PRId64, partition, next_offset);
    follower->handlers.on_ready(follower->context, owned->model);
}

static void on_batch_end(void *context)
{
    struct follower *follower = context;
    if (follower->handlers.on_batch_end)
        follower->handlers.on_batch_end(follower->context);
}

/* On a worker. */
static int load_snapshot(void *context, struct dsec_error *err)
{
    struct load *load = context;
    SCOPED(PQfinish) PGconn *database = NULL;
    if (postgres_connect(load->follower->postgres_url, bus_prefix(load->follower->bus), &database,
                         err) < 0)
        return dsec_error_code(err);
    return snapshot_load(database, load->partition, &load->follower->pieces_loaded, &load->model,
                         load->mark, err);
}

static void on_loaded(void *context, const struct dsec_error *error)
{
    SCOPED_MEMORY struct load *load = context;
    if (!load->owned) {
        model_free(load->model);
        return;
    }
    if (error && error->code != DSEC_NOT_FOUND)
        log_warning("partition %d starts from the log alone: %s", load->partition, error->text);
    if (error && error->code == DSEC_INVALID)
        load->follower->counters.snapshots_refused++;
    start_reading(load->owned, load->model, load->mark);
}

static void be_patient(struct owned *owned)
{
    owned->pieces_seen = owned->follower->pieces_loaded;
    (void)event_add(owned->impatience, &(struct timeval){.tv_sec = SNAPSHOT_WAIT_S});
}

static void on_impatience(UNUSED int fd, UNUSED short what, void *context)
{
    struct owned *owned = context;
    if (owned->pieces_seen != owned->follower->pieces_loaded) {
        be_patient(owned);
        return;
    }
    log_warning("partition %d starts from the log alone: Postgres does not answer",
                owned->partition);
    start_reading(owned, NULL, "");
}

static void on_assigned(void *context, int32_t partition)
{
    struct follower *follower = context;
    struct owned *owned = memory_new(1, sizeof *owned);
    owned->follower = follower;
    owned->partition = partition;
    owned->impatience = evtimer_new(bus_loop(follower->bus), on_impatience, owned);
    if (!owned->impatience)
        abort();
    follower->partitions[partition] = owned;
    if (!*follower->postgres_url) {
        start_reading(owned, NULL, "");
        return;
    }
    owned->load = memory_new(1, sizeof *owned->load);
    *owned->load = (struct load){.follower = follower, .owned = owned, .partition = partition};
    be_patient(owned);
    workers_run(follower->loaders, load_snapshot, on_loaded, owned->load);
}

static void on_revoked(void *context, int32_t partition)
{
    struct follower *follower = context;
    struct owned *owned = pointer_move(&follower->partitions[partition]);
    if (!owned)
        return;
    if (owned->ready) {
        follower->counters.partitions_ready--;
        follower->handlers.on_revoked(follower->context, owned->model);
    }
    if (owned->load)
        owned->load->owned = NULL;
    bus_reader_remove(follower->reader, BUS_EVENTS, partition);
    event_free(owned->impatience);
    model_free(owned->model);
    free(owned);
}

int follower_new(struct bus *bus, const struct follower_options *options,
                 const struct follower_handlers *handlers, void *context,
                 struct follower **ret_follower, struct dsec_error *err)
{
    static const struct bus_reader_handlers reading = {
        .on_record = on_record, .on_caught_up = on_caught_up, .on_batch_end = on_batch_end};
    static const struct bus_group_handlers sharing = {on_assigned, on_revoked};
    struct follower *follower = memory_new(1, sizeof *follower);
    follower->bus = bus;
    follower->postgres_url = text_copy(options->postgres_url);
    follower->handlers = *handlers;
    follower->context = context;
    if (workers_new(bus_loop(bus), LOADERS_MAX, &follower->loaders, err) < 0 ||
        bus_reader_new(bus, &reading, follower, &follower->reader, err) < 0 ||
        bus_group_new(bus, options->group, options->member, &sharing, follower, &follower->group,
                      err) < 0) {
        follower_free(follower);
        return dsec_error_code(err);
    }
    *ret_follower = follower;
    return 0;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    bus_group_free(follower->group);
    for (int32_t partition = 0; partition < BUS_PARTITIONS_MAX; partition++)
        on_revoked(follower, partition);
    bus_reader_free(follower->reader);
    workers_free(follower->loaders);
    free(follower->postgres_url);
    free(follower);
}

void follower_add_metrics(struct follower *follower, struct metrics *metrics)
{
    const struct metric rows[] = {
        GAUGE("partitions_ready", &follower->counters.partitions_ready,
              "Partitions that it owns and has caught up with."),
        COUNTER("snapshots_used", &follower->counters.snapshots_used,
                "Partitions that started from a snapshot."),
        COUNTER("snapshots_refused", &follower->counters.snapshots_refused,
                "Snapshots that were damaged, or of another log."),
        COUNTER("events_read", &follower->counters.events_read, "Events that it has folded."),
        COUNTER("events_skipped", &follower->counters.events_skipped,
                "Events that were garbage, or of a newer version."),
        {0},
    };
    metrics_add(metrics, NULL, rows);
}

uint64_t follower_lag(const struct follower *follower)
{
    return bus_reader_lag(follower->reader, NULL);
}

int follower_check(const struct follower *follower, struct dsec_error *err)
{
    if (!bus_group_has_share(follower->group))
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "waiting for Kafka to share out the partitions");
    int replaying = 0;
    for (int32_t partition = 0; partition < BUS_PARTITIONS_MAX; partition++)
        replaying += follower->partitions[partition] && !follower->partitions[partition]->ready;
    if (replaying > 0)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                         "still replaying %d partitions, with %" PRIu64 " events to go", replaying,
                         follower_lag(follower));
    return 0;
}
