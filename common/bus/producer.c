/* librdkafka's producers, and their reports. */
#include <string.h>
#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/internal.h"

enum { NUMBER_SIZE = 24, FLUSH_POLL_MS = 10 };

/* A record whose publisher waits to hear of it. */
struct bus_delivery {
    bus_delivered delivered;
    void *context;
    char *topic;
    struct bus_delivery *prev, *next;
};

static void delivery_free(struct bus_delivery *delivery)
{
    free(delivery->topic);
    free(delivery);
}

static void report(const struct bus *bus, struct bus_delivery **list, struct bus_delivery *delivery,
                   int64_t offset, rd_kafka_resp_err_t code)
{
    DL_DELETE(*list, delivery);
    struct dsec_error error;
    if (bus_is_denial(code))
        (void)!bus_fail_denied(bus, "write", delivery->topic, &error);
    else if (code)
        dsec_error_set(&error, DSEC_UNKNOWN, 0, "Kafka did not confirm a record: %s",
                       rd_kafka_err2str(code));
    delivery->delivered(delivery->context, offset, code ? &error : NULL);
    delivery_free(delivery);
}

/* A producer that may write nothing is refused its id. That is fatal, and its records then say only
 * that they were purged. */
static rd_kafka_resp_err_t cause_of(const struct bus_producer *producer, rd_kafka_resp_err_t code)
{
    char problem[256];
    rd_kafka_resp_err_t fatal =
        code ? rd_kafka_fatal_error(producer->handle.kafka, problem, sizeof problem) : code;
    return fatal ? fatal : code;
}

static void take_event(struct bus_producer *producer, rd_kafka_event_t *event)
{
    if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_DR)
        for (const rd_kafka_message_t *message = NULL;
             (message = rd_kafka_event_message_next(event));) {
            producer->confirmation_ms = rd_kafka_message_latency(message) / 1000;
            if (message->_private)
                report(producer->bus, &producer->deliveries, message->_private, message->offset,
                       cause_of(producer, message->err));
        }
    rd_kafka_event_destroy(event);
}

static void producer_close(struct bus_producer *producer)
{
    struct bus_handle *handle = &producer->handle;
    struct bus_topic *topic = producer->topics;
    HASH_CLEAR(hh, producer->topics);
    while (topic) {
        struct bus_topic *next = topic->hh.next;
        rd_kafka_topic_destroy(topic->kafka);
        free(topic->name);
        free(topic);
        topic = next;
    }
    if (handle->queue) {
        (void)rd_kafka_purge(handle->kafka, RD_KAFKA_PURGE_F_QUEUE | RD_KAFKA_PURGE_F_INFLIGHT);
        for (rd_kafka_event_t *event = NULL; (event = rd_kafka_queue_poll(handle->queue, 0));)
            rd_kafka_event_destroy(event);
    }
    bus_handle_close(handle);
}

void bus_producer_clear(struct bus_producer *producer)
{
    producer_close(producer);
    while (producer->deliveries) {
        struct bus_delivery *delivery = producer->deliveries;
        producer->deliveries = delivery->next;
        delivery_free(delivery);
    }
}

static void serve(void *context)
{
    struct bus_producer *producer = context;
    for (rd_kafka_event_t *event = NULL; (event = rd_kafka_queue_poll(producer->handle.queue, 0));)
        take_event(producer, event);
    char problem[256];
    rd_kafka_resp_err_t fatal =
        rd_kafka_fatal_error(producer->handle.kafka, problem, sizeof problem);
    if (!fatal)
        return;
    /* An idempotent producer can be beyond repair after a disconnect. The next record gets a new
     * one. */
    bus_complain(producer->bus, problem);
    producer_close(producer);
    struct bus_delivery *lost = pointer_move(&producer->deliveries);
    while (lost)
        report(producer->bus, &lost, lost, -1, fatal);
}

/* librdkafka's idempotent producer polls without a pause while a partition has five records in
 * flight and more wait. Steps come in such bursts, so they do without it. The rest cannot: even
 * with one request in flight, the next is queued already, and can overtake one that the broker
 * refused. */
int bus_producer_open(struct bus_producer *producer, struct dsec_error *err)
{
    struct bus *bus = producer->bus;
    struct bus_handle *handle = &producer->handle;
    bool ordered = producer == &bus->ordered;
    char timeout[NUMBER_SIZE];
    char records[NUMBER_SIZE];
    char kilobytes[NUMBER_SIZE];
    (void)text_put(timeout, sizeof timeout, "%u", bus->options.delivery_timeout_ms);
    (void)text_put(records, sizeof records, "%d", BUS_QUEUE_RECORDS_MAX);
    (void)text_put(kilobytes, sizeof kilobytes, "%d", BUS_QUEUE_BYTES_MAX / 1024);
    const struct bus_setting settings[] = {
        {"enable.idempotence", ordered ? "true" : "false"},
        {"acks", "all"},
        {"max.in.flight.requests.per.connection", ordered ? NULL : "1"},
        {"linger.ms", "0"},
        {"partitioner", "murmur2_random"},
        {"message.max.bytes", "1040000"}, /* With its key and header; under the broker's default. */
        {"message.timeout.ms", timeout},
        {"queue.buffering.max.messages", records},
        {"queue.buffering.max.kbytes", kilobytes},
        /* Connected brokers hand out the producer's id at once; otherwise a 500 ms timer asks. */
        {"enable.sparse.connections", ordered ? "false" : NULL},
        {0},
    };
    if (bus_handle_open(handle, bus, RD_KAFKA_PRODUCER, settings, err) < 0 ||
        bus_handle_watch(handle, bus, rd_kafka_queue_get_main(handle->kafka), serve, producer,
                         err) < 0) {
        bus_handle_close(handle);
        return dsec_error_code(err);
    }
    return 0;
}

/* A topic that is opened is looked up at once. One that is only named waits for a 1 s timer. */
static int find_topic(struct bus_producer *producer, const char *name, rd_kafka_topic_t **ret_topic,
                      struct dsec_error *err)
{
    if (!producer->handle.kafka && bus_producer_open(producer, err) < 0)
        return dsec_error_code(err);
    struct bus_topic *topic = NULL;
    HASH_FIND_STR(producer->topics, name, topic);
    if (topic) {
        *ret_topic = topic->kafka;
        return 0;
    }
    if (bus_topic_open(producer->bus, &producer->handle, name, ret_topic, err) < 0)
        return dsec_error_code(err);
    topic = memory_new(1, sizeof *topic);
    topic->name = text_copy(name);
    topic->kafka = *ret_topic;
    HASH_ADD_STR(producer->topics, name, topic);
    return 0;
}

int bus_producer_send(struct bus_producer *producer, const struct bus_letter *letter,
                      struct dsec_error *err)
{
    const struct bus_destination *destination = &letter->destination;
    rd_kafka_topic_t *topic = NULL;
    if (find_topic(producer, destination->topic, &topic, err) < 0)
        return dsec_error_code(err);
    struct bus_delivery *delivery = letter->delivered ? memory_new(1, sizeof *delivery) : NULL;
    const char *key = destination->key;
    if (rd_kafka_produce(topic, destination->partition, RD_KAFKA_MSG_F_COPY, (void *)letter->data,
                         letter->size, key, key ? strlen(key) : 0, delivery) < 0) {
        free(delivery);
        if (bus_is_denial(cause_of(producer, rd_kafka_last_error())))
            return bus_fail_denied(producer->bus, "write", destination->topic, err);
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "publish to %s: %s", rd_kafka_topic_name(topic),
                         rd_kafka_err2str(rd_kafka_last_error()));
    }
    if (delivery) {
        *delivery = (struct bus_delivery){.delivered = letter->delivered,
                                          .context = letter->context,
                                          .topic = text_copy(destination->topic)};
        DL_APPEND(producer->deliveries, delivery);
    }
    return 0;
}

bool bus_producer_flush(struct bus_producer *producer, int64_t deadline_ms)
{
    const struct bus_handle *handle = &producer->handle;
    while (handle->kafka && rd_kafka_outq_len(handle->kafka) > 0) {
        rd_kafka_event_t *event = rd_kafka_queue_poll(handle->queue, FLUSH_POLL_MS);
        if (event)
            take_event(producer, event);
        else if (clock_now_ms() >= deadline_ms)
            return false;
    }
    return true;
}
