#include "common/bus/reader.h"

#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/internal.h"

enum {
    /* Then the loop's other work gets a turn: a node's commands do not wait behind its orders. */
    TURN_US = 500,
    /* librdkafka stops fetching at these. */
    PREFETCH_RECORDS = 20000,
    PREFETCH_BYTES = 8 * 1024 * 1024,
    /* A reader that has had fewer runs of records than this in as many seconds is idle. */
    IDLE_RUNS = 16,
    IDLE_S = 2,
    NUMBER_SIZE = 24,
};

/* How it fetches. Nothing interrupts a fetch that waits, a partition's end is known only when one
 * comes back empty, and a client's settings are fixed. So a change of gear takes a new client. */
enum gear { GEAR_BRISK, GEAR_IDLE, GEAR_UNHURRIED };

static const struct {
    int wait_ms;
    const char *bytes_min;
} gears[] = {
    [GEAR_BRISK] = {BUS_FETCH_WAIT_MS, "1"},
    [GEAR_IDLE] = {2000, "1"},
    [GEAR_UNHURRIED] = {BUS_FETCH_WAIT_MS, "262144"},
};

struct source {
    char *topic;
    int32_t partition;
    rd_kafka_topic_t *kafka;
    int64_t next_offset; /* Negative while it is not known. */
    bool caught_up;
    struct source *prev, *next;
};

struct bus_reader {
    struct bus *bus;
    struct bus_handle *handle;
    enum gear gear;
    struct event *shift;
    unsigned runs; /* Since `shift` was set. */
    struct bus_reader_handlers handlers;
    void *context;
    struct source *sources;
    size_t run_records, run_bytes; /* Since the queue was last empty. */
    bool paused, serving, freed;
};

static struct source *find(const struct bus_reader *reader, const char *topic, int32_t partition)
{
    for (struct source *source = reader->sources; source; source = source->next)
        if (source->partition == partition && text_equal(source->topic, topic))
            return source;
    return NULL;
}

static struct source *source_of(const struct bus_reader *reader, const rd_kafka_message_t *message)
{
    for (struct source *source = reader->sources; source; source = source->next)
        if (source->kafka == message->rkt && source->partition == message->partition)
            return source;
    return NULL;
}

static void report_caught_up(struct bus_reader *reader, struct source *source)
{
    if (source->caught_up)
        return;
    source->caught_up = true;
    char topic[BUS_TOPIC_SIZE]; /* The handler may remove the source. */
    (void)text_put(topic, sizeof topic, "%s", source->topic);
    if (reader->handlers.on_caught_up)
        reader->handlers.on_caught_up(reader->context, topic, source->partition,
                                      source->next_offset);
}

static void take_record(struct bus_reader *reader, struct source *source,
                        const rd_kafka_message_t *message)
{
    source->next_offset = message->offset + 1;
    reader->run_records++;
    reader->run_bytes += message->len;
    char topic[BUS_TOPIC_SIZE];
    (void)text_put(topic, sizeof topic, "%s", source->topic);
    const struct bus_record record = {
        .topic = topic,
        .partition = message->partition,
        .offset = message->offset,
        .time_ms = rd_kafka_message_timestamp(message, NULL),
        .key = message->key ? message->key : "",
        .key_size = message->key_len,
        .data = message->payload ? message->payload : "",
        .size = message->len,
    };
    reader->handlers.on_record(reader->context, &record);
}

/* As of the last fetch. Negative before the first. */
static int64_t known_end(const struct bus_reader *reader, const struct source *source)
{
    int64_t low = 0;
    int64_t high = 0;
    return rd_kafka_get_watermark_offsets(reader->handle->kafka, rd_kafka_topic_name(source->kafka),
                                          source->partition, &low, &high)
               ? -1
               : high;
}

/* librdkafka tells of the end only after a fetch has come back empty, which is late, and never on a
 * partition that is always written to. The last fetch's high-water mark says it sooner. */
static void check_caught_up(struct bus_reader *reader, struct source *source)
{
    if (!source || source->caught_up)
        return;
    int64_t end = known_end(reader, source);
    if (end >= 0 && source->next_offset >= end)
        report_caught_up(reader, source);
}

static void take(struct bus_reader *reader, const rd_kafka_message_t *message)
{
    struct source *source = source_of(reader, message);
    if (!source)
        return;
    if (message->err == RD_KAFKA_RESP_ERR__PARTITION_EOF) {
        source->next_offset = message->offset;
        report_caught_up(reader, source);
    } else if (bus_is_denial(message->err)) {
        struct dsec_error error;
        (void)!bus_fail_denied(reader->bus, "read", source->topic, &error);
        bus_complain(reader->bus, error.text);
        if (reader->handlers.on_denied)
            reader->handlers.on_denied(reader->context, &error);
    } else if (message->err) {
        bus_complain(reader->bus, rd_kafka_message_errstr(message));
    } else {
        take_record(reader, source, message);
        if (!reader->freed)
            check_caught_up(reader, source_of(reader, message));
    }
}

/* Once its queue has been full, librdkafka sleeps for up to a second before it fetches again. A
 * seek to where we are wakes it. */
static void end_run(struct bus_reader *reader)
{
    if (reader->run_records >= PREFETCH_RECORDS || reader->run_bytes >= PREFETCH_BYTES)
        for (const struct source *source = reader->sources; source; source = source->next)
            if (source->next_offset >= 0)
                (void)rd_kafka_seek(source->kafka, source->partition, source->next_offset, 0);
    reader->run_records = 0;
    reader->run_bytes = 0;
}

static void serve(void *context)
{
    struct bus_reader *reader = context;
    reader->serving = true;
    int64_t began_us = clock_now_us();
    unsigned taken = 0;
    for (; !reader->paused && !reader->freed; taken++) {
        if (taken > 0 && clock_now_us() - began_us >= TURN_US) {
            bus_handle_serve_soon(reader->handle);
            break;
        }
        rd_kafka_message_t *message = rd_kafka_consume_queue(reader->handle->queue, 0);
        if (!message) {
            end_run(reader);
            (void)rd_kafka_poll(reader->handle->kafka, 0); /* Drops its complaints. */
            break;
        }
        take(reader, message);
        rd_kafka_message_destroy(message);
    }
    reader->runs += taken > 0;
    if (taken > 0 && !reader->freed && reader->handlers.on_batch_end)
        reader->handlers.on_batch_end(reader->context);
    reader->serving = false;
    if (reader->freed)
        bus_reader_free(reader);
}

static void close_client(struct bus_handle *handle)
{
    if (handle)
        bus_handle_close(handle);
    free(handle);
}

DEFINE_CLEANUP(struct bus_handle *, close_client)

static int open_client(struct bus_reader *reader, enum gear gear, struct bus_handle **ret_handle,
                       struct dsec_error *err)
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

static void source_stop(struct source *source)
{
    if (!source->kafka)
        return;
    (void)rd_kafka_consume_stop(source->kafka, source->partition);
    rd_kafka_topic_destroy(pointer_move(&source->kafka));
}

static void source_free(struct bus_reader *reader, struct source *source)
{
    DL_DELETE(reader->sources, source);
    source_stop(source);
    free(source->topic);
    free(source);
}

static int change_gear(struct bus_reader *reader, enum gear gear, struct dsec_error *err)
{
    struct bus_handle *handle = NULL;
    if (open_client(reader, gear, &handle, err) < 0)
        return dsec_error_code(err);
    for (struct source *source = reader->sources; source; source = source->next)
        source_stop(source);
    SCOPED(close_client) struct bus_handle *old = reader->handle;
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
    enum gear wanted = caught_up && reader->runs < IDLE_RUNS ? GEAR_IDLE : GEAR_BRISK;
    struct dsec_error error;
    if (wanted != reader->gear && change_gear(reader, wanted, &error) < 0)
        bus_complain(reader->bus, error.text);
    if (reader->gear == GEAR_BRISK)
        shift_in(reader, IDLE_S);
}

static int reader_new(struct bus *bus, enum gear gear, const struct bus_reader_handlers *handlers,
                      void *context, struct bus_reader **ret_reader, struct dsec_error *err)
{
    struct bus_reader *reader = memory_new(1, sizeof *reader);
    *reader = (struct bus_reader){.bus = bus,
                                  .gear = gear,
                                  .shift = evtimer_new(bus->base, on_shift, reader),
                                  .handlers = *handlers,
                                  .context = context};
    if (!reader->shift)
        abort();
    if (open_client(reader, gear, &reader->handle, err) < 0) {
        bus_reader_free(reader);
        return dsec_error_code(err);
    }
    *ret_reader = reader;
    return 0;
}

int bus_reader_new(struct bus *bus, const struct bus_reader_handlers *handlers, void *context,
                   struct bus_reader **ret_reader, struct dsec_error *err)
{
    return reader_new(bus, GEAR_BRISK, handlers, context, ret_reader, err);
}

int bus_reader_new_unhurried(struct bus *bus, const struct bus_reader_handlers *handlers,
                             void *context, struct bus_reader **ret_reader, struct dsec_error *err)
{
    return reader_new(bus, GEAR_UNHURRIED, handlers, context, ret_reader, err);
}

void bus_reader_free(struct bus_reader *reader)
{
    if (!reader)
        return;
    reader->freed = true;
    if (reader->serving)
        return;
    while (reader->sources)
        source_free(reader, reader->sources);
    close_client(reader->handle);
    event_free(reader->shift);
    free(reader);
}

int bus_reader_add(struct bus_reader *reader, const char *topic, int32_t partition, int64_t offset,
                   struct dsec_error *err)
{
    if (find(reader, topic, partition))
        return dsec_fail(err, DSEC_CONFLICT, 0, "partition %d of %s is being read already",
                         partition, topic);
    /* Asking for the start costs a round trip, and a 500 ms timer if the leader isn't known yet. A
     * log that has lost offset 0 falls back to its start. */
    struct source *source = memory_new(1, sizeof *source);
    *source = (struct source){.topic = text_copy(topic),
                              .partition = partition,
                              .next_offset = offset == BUS_OFFSET_START ? 0 : offset};
    DL_APPEND(reader->sources, source);
    if (source_start(reader, source, err) < 0) {
        source_free(reader, source);
        return dsec_error_code(err);
    }
    if (reader->gear != GEAR_UNHURRIED)
        shift_in(reader, reader->gear == GEAR_IDLE ? 0 : IDLE_S);
    return 0;
}

void bus_reader_remove(struct bus_reader *reader, const char *topic, int32_t partition)
{
    struct source *source = find(reader, topic, partition);
    if (source)
        source_free(reader, source);
}

void bus_reader_pause(struct bus_reader *reader)
{
    reader->paused = true;
}

void bus_reader_resume(struct bus_reader *reader)
{
    reader->paused = false;
    bus_handle_serve_soon(reader->handle);
}

uint64_t bus_reader_lag(const struct bus_reader *reader, const char *topic)
{
    uint64_t lag = 0;
    for (const struct source *source = reader->sources; source; source = source->next) {
        int64_t end = known_end(reader, source);
        if ((!topic || text_equal(source->topic, topic)) && source->next_offset >= 0 &&
            end > source->next_offset)
            lag += (uint64_t)(end - source->next_offset);
    }
    return lag;
}
