#include "common/bus/reader.h"

#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/fetcher.h"

enum {
    /* Then the loop's other work gets a turn: a node's commands do not wait behind its orders. */
    TURN_US = 500,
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
    if (reader->run_records >= PREFETCH_RECORDS || reader->run_bytes >= PREFETCH_BYTES) {
        fetcher_hurry(reader);
        for (const struct source *source = reader->sources; source; source = source->next)
            if (source->next_offset >= 0)
                (void)rd_kafka_seek(source->kafka, source->partition, source->next_offset, 0);
    }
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

static void source_free(struct bus_reader *reader, struct source *source)
{
    DL_DELETE(reader->sources, source);
    fetcher_stop(source);
    free(source->topic);
    free(source);
}

static int reader_new(struct bus *bus, enum gear gear, const struct bus_reader_handlers *handlers,
                      void *context, struct bus_reader **ret_reader, struct dsec_error *err)
{
    struct bus_reader *reader = memory_new(1, sizeof *reader);
    *reader = (struct bus_reader){
        .bus = bus, .gear = gear, .working_gear = gear, .handlers = *handlers, .context = context};
    if (fetcher_open(reader, serve, err) < 0) {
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
    fetcher_close(reader);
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
    if (fetcher_start(reader, source, err) < 0) {
        source_free(reader, source);
        return dsec_error_code(err);
    }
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
