/* Holds records back for as long as their pace says. */
#include <string.h>
#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/internal.h"
#include "common/bus/pace.h"

struct held {
    struct bus_letter letter;
    struct dsec_error *failure;
    struct held *prev, *next;
    char bytes[]; /* Of the letter's topic, key and data. */
};

/* A topic, or all those of orders. */
struct bus_lane {
    char *name;
    struct bus_producer *producer;
    struct pace pace;
    struct event *timer;
    struct held *held;
    size_t held_count, held_bytes;
    struct bus_lane *next;
};

static struct held *held_new(const struct bus_letter *letter)
{
    const struct bus_destination *destination = &letter->destination;
    size_t topic_size = strlen(destination->topic) + 1;
    size_t key_size = destination->key ? strlen(destination->key) + 1 : 0;
    struct held *held = memory_resize(NULL, 1, sizeof *held + topic_size + key_size + letter->size);
    *held = (struct held){.letter = *letter};
    held->letter.destination.topic = memcpy(held->bytes, destination->topic, topic_size);
    if (destination->key)
        held->letter.destination.key = memcpy(held->bytes + topic_size, destination->key, key_size);
    if (letter->size > 0)
        held->letter.data = memcpy(held->bytes + topic_size + key_size, letter->data, letter->size);
    return held;
}

static void held_free(struct held *held)
{
    free(held->failure);
    free(held);
}

static int by_topic(const struct held *one, const struct held *other)
{
    return strcmp(one->letter.destination.topic, other->letter.destination.topic);
}

static void send_batch(struct bus_lane *lane)
{
    struct held *batch = pointer_move(&lane->held);
    lane->held_count = lane->held_bytes = 0;
    (void)event_del(lane->timer);
    /* It is stable. A topic's records must follow each other closely to share a request. */
    DL_SORT(batch, by_topic);
    uint32_t topics = 0;
    for (struct held *held = batch; held; held = held->next) {
        struct dsec_error error;
        topics += held == batch || by_topic(held, held->prev) != 0;
        if (bus_producer_send(lane->producer, &held->letter, &error) < 0)
            held->failure = memory_copy(&error, sizeof error);
    }
    pace_sent(&lane->pace, topics, clock_now_ms());
    /* Only now, since a callback may publish, and that must not overtake the batch. */
    for (struct held *held = batch, *next; held; held = next) {
        next = held->next;
        if (held->failure && held->letter.delivered)
            held->letter.delivered(held->letter.context, -1, held->failure);
        else if (held->failure)
            bus_complain(lane->producer->bus, held->failure->text);
        held_free(held);
    }
}

static void on_timer(UNUSED int fd, UNUSED short what, void *lane)
{
    send_batch(lane);
}

static struct bus_lane *lane_of(struct bus *bus, const char *topic)
{
    bool is_order = strncmp(topic, BUS_ORDERS_PREFIX, strlen(BUS_ORDERS_PREFIX)) == 0;
    const char *name = is_order ? BUS_ORDERS_PREFIX : topic;
    struct bus_lane *lane = bus->lanes;
    while (lane && !text_equal(lane->name, name))
        lane = lane->next;
    if (lane)
        return lane;
    lane = memory_new(1, sizeof *lane);
    lane->name = text_copy(name);
    lane->producer = text_equal(topic, BUS_STEPS) ? &bus->bulk : &bus->ordered;
    lane->timer = evtimer_new(bus->base, on_timer, lane);
    if (!lane->timer)
        abort();
    LL_PREPEND(bus->lanes, lane);
    return lane;
}

int bus_batcher_add(struct bus *bus, const struct bus_letter *letter, struct dsec_error *err)
{
    const struct bus_destination *destination = &letter->destination;
    struct bus_lane *lane = lane_of(bus, destination->topic);
    int64_t wait_ms = pace_admit(&lane->pace, lane->producer->confirmation_ms, clock_now_ms());
    if (wait_ms == 0 && !lane->held)
        return bus_producer_send(lane->producer, letter, err);
    if (lane->held_count == BUS_QUEUE_RECORDS_MAX || lane->held_bytes >= BUS_QUEUE_BYTES_MAX)
        return dsec_fail(err, DSEC_UNAVAILABLE, 0, "publish to %s: the queue is full",
                         destination->topic);
    if (!lane->held)
        (void)evtimer_add(lane->timer, &(struct timeval){.tv_usec = wait_ms * 1000});
    struct held *held = held_new(letter);
    DL_APPEND(lane->held, held);
    lane->held_count++;
    lane->held_bytes += letter->size;
    return 0;
}

void bus_batcher_flush(struct bus *bus)
{
    for (struct bus_lane *lane = bus->lanes; lane; lane = lane->next)
        send_batch(lane);
}

void bus_batcher_clear(struct bus *bus)
{
    while (bus->lanes) {
        SCOPED_MEMORY struct bus_lane *lane = bus->lanes;
        bus->lanes = lane->next;
        for (struct held *held = lane->held, *next; held; held = next) {
            next = held->next;
            held_free(held);
        }
        event_free(lane->timer);
        free(lane->name);
    }
}
