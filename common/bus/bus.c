#include <string.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/bus/internal.h"
#include "common/tls/context.h"

enum { DEFAULT_PARTITIONS = 4 };

int bus_new(struct event_base *base, const struct bus_options *options, struct bus **ret_bus,
            struct dsec_error *err)
{
    if (!options->brokers || !*options->brokers)
        return dsec_fail(err, DSEC_INVALID, 0,
                         "no Kafka broker is named: set kafka.brokers, or run `dsec up`");
    /* librdkafka would refuse the same files, in words that help less. */
    SCOPED(tls_free) struct tls *trial = NULL;
    if (tls_client_new(&options->tls, &trial, err) < 0)
        return dsec_error_code(err);
    struct bus *bus = memory_new(1, sizeof *bus);
    bus->base = base;
    bus->options = *options;
    bus->options.brokers = text_copy(options->brokers);
    bus->options.prefix = text_copy(options->prefix && *options->prefix ? options->prefix : "dsec");
    bus->options.client = text_copy(options->client ? options->client : "dsec");
    bus->options.properties = text_copy(options->properties);
    bus->options.tls = tls_files_copy(&options->tls);
    if (options->partitions == 0)
        bus->options.partitions = DEFAULT_PARTITIONS;
    (void)pthread_mutex_init(&bus->admin_lock, NULL);
    bus->ordered.bus = bus->bulk.bus = bus;
    if (base && bus_producer_open(&bus->ordered, err) < 0) {
        bus_free(bus);
        return dsec_error_code(err);
    }
    *ret_bus = bus;
    return 0;
}

void bus_free(struct bus *bus)
{
    if (!bus)
        return;
    bus_batcher_clear(bus);
    bus_producer_clear(&bus->ordered);
    bus_producer_clear(&bus->bulk);
    bus_handle_close(&bus->admin);
    (void)pthread_mutex_destroy(&bus->admin_lock);
    free((char *)bus->options.brokers);
    free((char *)bus->options.prefix);
    free((char *)bus->options.client);
    free((char *)bus->options.properties);
    tls_files_clear(&bus->options.tls);
    free(bus);
}

struct event_base *bus_loop(const struct bus *bus)
{
    return bus->base;
}

const char *bus_prefix(const struct bus *bus)
{
    return bus->options.prefix;
}

int bus_publish_bytes(struct bus *bus, const struct bus_destination *destination, const void *data,
                      size_t size, bus_delivered delivered, void *context, struct dsec_error *err)
{
    if (size > BUS_RECORD_BYTES_MAX)
        return dsec_fail(err, DSEC_INVALID, 0, "a record of %zu bytes is over the limit of %d",
                         size, BUS_RECORD_BYTES_MAX);
    return bus_batcher_add(bus, &(struct bus_letter){*destination, data, size, delivered, context},
                           err);
}

int bus_publish(struct bus *bus, const struct bus_destination *destination,
                const ProtobufCMessage *message, bus_delivered delivered, void *context,
                struct dsec_error *err)
{
    ProtobufCBinaryData packed = protobuf_pack(message);
    int result =
        bus_publish_bytes(bus, destination, packed.data, packed.len, delivered, context, err);
    free(packed.data);
    return result;
}

int bus_flush(struct bus *bus, uint32_t timeout_ms, struct dsec_error *err)
{
    int64_t deadline_ms = clock_now_ms() + timeout_ms;
    bus_batcher_flush(bus);
    if (bus_producer_flush(&bus->ordered, deadline_ms) &&
        bus_producer_flush(&bus->bulk, deadline_ms))
        return 0;
    return dsec_fail(err, DSEC_UNKNOWN, 0, "Kafka at %s did not confirm every record within %u ms",
                     bus->options.brokers, timeout_ms);
}

int32_t bus_partition_of(const char *key, uint32_t partition_count)
{
    return rd_kafka_msg_partitioner_murmur2(NULL, key, strlen(key), (int32_t)partition_count, NULL,
                                            NULL);
}
