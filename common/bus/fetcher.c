#include "common/bus/fetcher.h"

#include "common/base/memory.h"
#include "common/base/text.h"

enum { NUMBER_SIZE = 24 };

static const struct {
    int wait_ms;
    const char *bytes_min;
    /* A reader is idle after a spell with fewer runs of records than this. */
    int spell_s;
    unsigned busy_runs;
} gears[] = {
    [GEAR_BRISK] = {BUS_FETCH_WAIT_MS, "1", 2, 16},
    [GEAR_IDLE] = {2000, "1", 2, 16},
    [GEAR_UNHURRIED] = {BUS_FETCH_WAIT_MS, "262144", 10, 40},
};

static void close_client(struct bus_handle *handle)
{
    if (handle)
        bus_handle_close(handle);
    free(handle);
}

DEFINE_CLEANUP(struct bus_handle *, close_client)

static int open_client(struct bus_reader *reader, enum gear gear, void (*serve)(void *reader),
                       struct bus_handle **ret_handle, struct dsec_error *err)
{
    char wait[NUMBER_SIZE];
    char records[NUMBER_SIZE];
    char kilobytes[NUMBER_SIZE];
    (void)text_put(wait, sizeof wait, "%d", gears[gear].wait_ms);
    (void)text_put(records, sizeof records, "%d", PREFETCH_RECORDS);
    (void)text_put(kilobytes, sizeof kilobytes, "%d", PREFETCH_BYTES / 1000);
    const struct bus_setting settings[] = {
        {"fetch.wait.max.ms", wait},
        {"fetch.min.bytes", gears[gear].bytes_min},
        /* It has found its topics, and a fetch tells it of a new leader. */
        {"topic.metadata.refresh.interval.ms", gear == GEAR_IDLE ? "30000" : NULL},
        {"fetch.error.backoff.ms", "100"},
        {"queued.min.messages", records},
        {"queued.max.messages.kbytes", kilobytes},
        {"enable.partition.eof", "true"},
        {"auto.offset.reset", "earliest"},
        {"enable.auto.commit", "false"},
        {"auto.commit.enable", "false"},
        {"enable.auto.offset.store", "false"},
        {"enable.sparse.connections", "false"},
        {0},
    };
    SCOPED(close_client) struct bus_handle *handle = memory_new(1, sizeof *handle);
    if (bus_handle_open(handle, reader->bus, RD_KAFKA_CONSUMER, settings, err) < 0 ||
        bus_handle_watch(handle, reader->bus, rd_kafka_queue_new(handle->kafka), serve, reader,
                         err) < 0)
        return dsec_error_code(err);
    *ret_handle = pointer_move(&handle);
    return 0;
}

static int source_start(struct bus_reader *reader, struct source *source, struct dsec_error *err)
{
    if (bus_topic_open(reader->bus, reader->handle, source->topic, &source->kafka, err) < 0)
        return dsec_error_code(err);
    if (rd_kafka_consume_start_queue(source->kafka, source->partition, source->next_offset,
                                     reader->handle->queue) == 0)
        return 0;
    dsec_error_set(err, DSEC_INVALID, 0, "read partition %d of %s: %s", source->partition,
                   source->topic, rd_kafka_err2str(rd_kafka_last_error()));
    rd_kafka_topic_destroy(pointer_move(&source->kafka));
    return dsec_error_code(err);
}

void fetcher_stop(struct source *source)
{
    if (!source->kafka)
        return;
    (void)rd_kafka_consume_stop(source->kafka, source->partition);
    rd_kafka_topic_destroy(pointer_move(&source->kafka));
}

static int change_gear(struct bus_reader *reader, enum gear gear, struct dsec_error *err)
{
    struct bus_handle *handle = NULL;
    if (open_client(reader, gear, reader->handle->serve, &handle, err) < 0)
        return dsec_error_code(err);
    for (struct source *source = reader->sources; source; source = source->next)
        fetcher_stop(source);
    UNUSED SCOPED(close_client) struct bus_handle *old = reader->handle;
    reader->handle = handle;
    reader->gear = gear;
    reader->run_records = reader->run_bytes = 0;
    /* The old client took the same names and offsets. */
    for (struct source *source = reader->sources; source; source = source->next)
        if (source_start(reader, source, err) < 0)
            abort();
    return 0;
}

static void shift_in(struct bus_reader *reader, int delay_s)
{
    reader->runs = 0;
    (void)evtimer_add(reader->shift, &(struct timeval){.tv_sec = delay_s});
}

static void on_shift(UNUSED int fd, UNUSED short what, void *context)
{
    struct bus_reader *reader = context;
    bool caught_up = true;
    for (const struct source *source = reader->sources; source; source = source->next)
        caught_up &= source->caught_up;
    bool is_quiet = reader->runs < gears[reader->gear].busy_runs;
    enum gear wanted = caught_up && is_quiet ? GEAR_IDLE : reader->working_gear;
    struct dsec_error error;
    if (wanted != reader->gear && change_gear(reader, wanted, &error) < 0)
        bus_complain(reader->bus, error.text);
    /* The idle gear is as quick as the brisk one, and a new client would hold records up. */
    if (reader->gear != GEAR_IDLE || reader->working_gear == GEAR_UNHURRIED)
        shift_in(reader, gears[reader->gear].spell_s);
}

int fetcher_open(struct bus_reader *reader, void (*serve)(void *reader), struct dsec_error *err)
{
    reader->shift = evtimer_new(reader->bus->base, on_shift, reader);
    if (!reader->shift)
        abort();
    return open_client(reader, reader->gear, serve, &reader->handle, err);
}

void fetcher_close(struct bus_reader *reader)
{
    close_client(reader->handle);
    event_free(reader->shift);
}

int fetcher_start(struct bus_reader *reader, struct source *source, struct dsec_error *err)
{
    shift_in(reader, reader->gear == GEAR_IDLE ? 0 : gears[reader->gear].spell_s);
    return source_start(reader, source, err);
}

void fetcher_hurry(struct bus_reader *reader)
{
    if (reader->gear != GEAR_IDLE)
        return;
    shift_in(reader, 0);
    reader->runs = gears[GEAR_IDLE].busy_runs;
}
