/* The librdkafka client behind a reader, which is replaced as the reader's needs change. */
#pragma once

#include "common/bus/internal.h"
#include "common/bus/reader.h"

/* librdkafka stops fetching at these. */
enum { PREFETCH_RECORDS = 20000, PREFETCH_BYTES = 8 * 1024 * 1024 };

/* How it fetches. Nothing interrupts a fetch that waits, a partition's end is known only when one
 * comes back empty, and a client's settings are fixed. So a change of gear takes a new client. */
enum gear { GEAR_BRISK, GEAR_IDLE, GEAR_UNHURRIED };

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
    enum gear gear, working_gear; /* The second is for when it is not idle. */
    struct event *shift;
    unsigned runs; /* Since `shift` was set. */
    struct bus_reader_handlers handlers;
    void *context;
    struct source *sources;
    size_t run_records, run_bytes; /* Since the queue was last empty. */
    bool paused, serving, freed;
};

/* Sets `handle` and `shift`. The loop calls `serve` with the reader when records have come. */
int fetcher_open(struct bus_reader *reader, void (*serve)(void *reader), struct dsec_error *err);
/* After its sources have stopped. */
void fetcher_close(struct bus_reader *reader);

/* From the source's `next_offset`. */
int fetcher_start(struct bus_reader *reader, struct source *source, struct dsec_error *err);
/* Returns to short waits. Seeks can leave a busy partition out of a fetch that then waits. */
void fetcher_hurry(struct bus_reader *reader);
/* Accepts one that has not started. */
void fetcher_stop(struct source *source);
