/* Reads chosen partitions from chosen offsets, in no group, and commits nothing.
 *
 * A reader has connections and threads of its own, so a replay on one delays no other. A partition
 * that is added waits for the fetch in flight, at most BUS_FETCH_WAIT_MS, or for new connections.
 * Once a reader has been idle, a partition that had an error or a new leader can be 2 s late. */
#pragma once

#include "common/bus/bus.h"

enum {
    BUS_OFFSET_START = -2,
    /* The end as of some moment after the call. To miss nothing, publish only after on_caught_up,
     * or start from bus_end_offset(). */
    BUS_OFFSET_END = -1,
    BUS_FETCH_WAIT_MS = 100,
};

struct bus_reader;

/* Untrusted, and valid during the callback. */
struct bus_record {
    const char *topic; /* Without the prefix. */
    int32_t partition;
    int64_t offset;
    int64_t time_ms; /* Unix time, by the producer's clock. */
    const void *key;
    size_t key_size;
    const void *data;
    size_t size;
};

/* A handler may call anything here, bus_reader_free() included. Only on_record is required. */
struct bus_reader_handlers {
    void (*on_record)(void *context, const struct bus_record *record);
    /* Once for each bus_reader_add(): everything up to the partition's end has been delivered. */
    void (*on_caught_up)(void *context, const char *topic, int32_t partition, int64_t next_offset);
    /* After a run of records, before the loop goes on: the time to act on all of them at once. */
    void (*on_batch_end)(void *context);
    /* The brokers' ACLs forbid reading a partition. The reader keeps trying. */
    void (*on_denied)(void *context, const struct dsec_error *error);
};

int bus_reader_new(struct bus *bus, const struct bus_reader_handlers *handlers, void *context,
                   struct bus_reader **ret_reader, struct dsec_error *err);
/* For one whom nobody waits for. Unless it is idle, the brokers send it records once in
 * BUS_FETCH_WAIT_MS, or when they have a large batch, so it costs a single record's way nothing. */
int bus_reader_new_unhurried(struct bus *bus, const struct bus_reader_handlers *handlers,
                             void *context, struct bus_reader **ret_reader, struct dsec_error *err);
/* Waits some milliseconds for its threads. Accepts NULL. */
void bus_reader_free(struct bus_reader *reader);

/* Starts at `offset`, or at the partition's start if it has no such offset. The topic need not
 * exist yet. DSEC_CONFLICT if the reader has the partition already. */
int bus_reader_add(struct bus_reader *reader, const char *topic, int32_t partition, int64_t offset,
                   struct dsec_error *err);
/* No record of the partition comes afterwards. Does nothing if the reader doesn't have it. */
void bus_reader_remove(struct bus_reader *reader, const char *topic, int32_t partition);

/* Stops and restarts delivery. A paused reader holds a few megabytes a partition. */
void bus_reader_pause(struct bus_reader *reader);
void bus_reader_resume(struct bus_reader *reader);

/* How many records it has yet to deliver, as of its last fetches. A NULL `topic` means all. */
uint64_t bus_reader_lag(const struct bus_reader *reader, const char *topic);
