#include "services/lifecycle/journal/outbox.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"

enum {
    FLIGHTS_MAX = 1024,
    FLIGHT_BYTES_MAX = 16 * 1024 * 1024,
    /* Steps share a request to the broker, and deletions a transaction. */
    BATCH_DELAY_MS = 50,
    TURN_MS = 30,
};

/* A letter that the bus has. */
struct flight {
    struct outbox *outbox;
    int64_t id;
    size_t size;
    enum { FLYING, DELIVERED, FAILED } state;
};

struct outbox {
    struct journal *journal;
    struct bus *bus;
    struct event *timer;
    int64_t due_ms, sent_ms;
    int64_t sent_id;
    struct flight flights[FLIGHTS_MAX]; /* A ring. */
    size_t first, count, bytes;
    bool failed; /* Once nothing is in flight, what is left is sent again. */
};

static void send_within(struct outbox *outbox, int64_t delay_ms)
{
    int64_t due_ms = clock_now_ms() + delay_ms;
    if (evtimer_pending(outbox->timer, NULL) && outbox->due_ms <= due_ms)
        return;
    outbox->due_ms = due_ms;
    evtimer_add(outbox->timer, &(struct timeval){.tv_usec = delay_ms * 1000});
}

void outbox_send_soon(struct outbox *outbox)
{
    send_within(outbox, BATCH_DELAY_MS);
}

void outbox_send_in_turn(struct outbox *outbox)
{
    send_within(outbox, MAX(outbox->sent_ms + TURN_MS - clock_now_ms(), 0));
}

static void on_delivered(void *context, UNUSED int64_t offset, const struct dsec_error *error)
{
    struct flight *flight = context;
    flight->state = error ? FAILED : DELIVERED;
    flight->outbox->failed |= error != NULL;
    outbox_send_soon(flight->outbox);
}

static bool send_letter(void *context, const struct journal_letter *letter)
{
    struct outbox *outbox = context;
    if (outbox->count == FLIGHTS_MAX || outbox->bytes >= FLIGHT_BYTES_MAX)
        return false;
    struct flight *flight = &outbox->flights[(outbox->first + outbox->count) % FLIGHTS_MAX];
    *flight = (struct flight){.outbox = outbox, .id = letter->id, .size = letter->size};

    struct dsec_error err;
    const struct bus_destination destination = {letter->topic, letter->partition, letter->key};
    int result = bus_publish_bytes(outbox->bus, &destination, letter->data, letter->size,
                                   on_delivered, flight, &err);
    if (result < 0)
        outbox_send_soon(outbox);
    if (result == DSEC_INVALID) {
        /* No later try would do better, and it would hold up all the rest. */
        log_error("drop a record of %s for %s: %s", letter->topic, letter->key, err.text);
        flight->state = DELIVERED;
    } else if (result < 0) {
        return false;
    }
    outbox->count++;
    outbox->bytes += letter->size;
    outbox->sent_id = letter->id;
    outbox->sent_ms = clock_now_ms();
    return true;
}

void outbox_send_now(struct outbox *outbox)
{
    struct dsec_error err;
    if (!outbox->failed &&
        journal_list_letters(outbox->journal, outbox->sent_id, send_letter, outbox, &err) < 0)
        log_warning("read the outbox: %s", err.text);
}

static void drop_delivered(struct outbox *outbox)
{
    for (; outbox->count > 0; outbox->count--) {
        const struct flight *flight = &outbox->flights[outbox->first];
        if (flight->state == FLYING)
            break;
        if (flight->state == DELIVERED)
            journal_drop_letter(outbox->journal, flight->id);
        outbox->bytes -= flight->size;
        outbox->first = (outbox->first + 1) % FLIGHTS_MAX;
    }
    /* If this fails they are sent again after a restart, and readers drop them as repeats. */
    struct dsec_error err;
    (void)journal_commit(outbox->journal, &err);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct outbox *outbox = context;
    drop_delivered(outbox);
    if (outbox->failed && outbox->count == 0) {
        outbox->failed = false;
        outbox->sent_id = 0;
    }
    outbox_send_now(outbox);
}

struct outbox *outbox_new(struct event_base *loop, struct journal *journal, struct bus *bus)
{
    struct outbox *outbox = memory_new(1, sizeof(*outbox));
    outbox->journal = journal;
    outbox->bus = bus;
    outbox->timer = evtimer_new(loop, on_timer, outbox);
    outbox_send_soon(outbox);
    return outbox;
}

void outbox_free(struct outbox *outbox)
{
    if (!outbox)
        return;
    drop_delivered(outbox);
    event_free(outbox->timer);
    free(outbox);
}
