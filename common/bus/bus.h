/* The log: Kafka on an event loop. This file connects and publishes; common/bus/reader.h reads,
 * common/bus/group.h shares partitions out, and common/bus/topics.h names and creates topics.
 *
 * Calls belong to the loop's thread and don't block, unless they say otherwise. No function calls a
 * callback before it returns. The loop needs no locking. An outage is never an error: the bus
 * reconnects by itself. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/error.h"
#include "common/tls/settings.h"

enum {
    BUS_RECORD_BYTES_MAX = 1000 * 1000,
    /* Of records that the broker has not acknowledged yet. A topic's next batch may hold as much.
     */
    BUS_QUEUE_RECORDS_MAX = 200000,
    BUS_QUEUE_BYTES_MAX = 256 * 1024 * 1024,
    /* Chooses the partition as Java's clients do: see bus_partition_of(). */
    BUS_PARTITION_BY_KEY = -1,
};

struct bus;
struct event_base;

/* Strings are copied. common/bus/settings.h fills this in from the configuration. */
struct bus_options {
    const char *brokers;
    const char *prefix; /* Of topics and groups. NULL for "dsec". */
    const char *client; /* Names this process in the broker's logs. */
    /* More librdkafka settings, such as those for SASL: "name=value,name=value". May be NULL. */
    const char *properties;
    struct tls_files tls;         /* The certificate, if there is one, is shown to the brokers. */
    uint32_t partitions;          /* Of the partitioned topics that this bus creates. 0 for 4. */
    uint32_t replication;         /* Likewise. 0 for the broker's default. */
    uint32_t delivery_timeout_ms; /* 0 tries for ever. */
    /* Gets librdkafka's complaints, on any thread, at most one in 2 s. NULL drops them. */
    void (*log)(const char *text);
};

/* Starts librdkafka's threads, with all signals blocked, and does not wait for a broker. `base` may
 * be NULL for a bus that is used only for the blocking calls. */
int bus_new(struct event_base *base, const struct bus_options *options, struct bus **ret_bus,
            struct dsec_error *err);
/* Drops what is not yet delivered, without callbacks. Free readers and groups first, and don't
 * call it from a callback of the bus. Accepts NULL. */
void bus_free(struct bus *bus);

struct event_base *bus_loop(const struct bus *bus);
const char *bus_prefix(const struct bus *bus);

/* `error` is NULL once all replicas have the record, which is then at `offset`. Otherwise it is
 * DSEC_DENIED for the brokers' ACLs, DSEC_UNAVAILABLE if the queue had no room for its batch, or
 * DSEC_UNKNOWN: the record may be in the log or not. */
typedef void (*bus_delivered)(void *context, int64_t offset, const struct dsec_error *error);

struct bus_destination {
    const char *topic; /* Without the prefix: BUS_EVENTS. */
    int32_t partition; /* A number, or BUS_PARTITION_BY_KEY. */
    const char *key;   /* May be NULL where the partition is a number. */
};

/* Appends a record: at once, or under load with a batch (see common/bus/pace.h). Those for one
 * partition arrive in order and once, unless one is reported as failed; only in BUS_STEPS can a
 * retry repeat or reorder them. `delivered` may be NULL; it runs once if this returns 0.
 * DSEC_INVALID if the record is too large, DSEC_UNAVAILABLE if the queue is full, DSEC_DENIED if
 * the ACLs are known to forbid it. */
int bus_publish(struct bus *bus, const struct bus_destination *destination,
                const ProtobufCMessage *message, bus_delivered delivered, void *context,
                struct dsec_error *err);
/* The same for a message that is packed already. Copies it. */
int bus_publish_bytes(struct bus *bus, const struct bus_destination *destination, const void *data,
                      size_t size, bus_delivered delivered, void *context, struct dsec_error *err);

/* Blocks until all that was published is delivered, and runs the callbacks. For shutting down. */
int bus_flush(struct bus *bus, uint32_t timeout_ms, struct dsec_error *err);

/* The partition of `key` in a topic of `partition_count`: murmur2, as in Java's clients. */
int32_t bus_partition_of(const char *key, uint32_t partition_count);
