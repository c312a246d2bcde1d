#include "services/lifecycle/pressure.h"

#include <inttypes.h>
#include <sys/param.h>
#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "services/lifecycle/container/gauge.h"
#include "services/lifecycle/sandbox/sandbox.h"

enum { MIB = 1024 * 1024 };

struct pressure {
    struct workers *reader; /* Its own thread, so that no slow store can hold a reading up. */
    struct event *timer;
    struct room_reading reading; /* The reader's. */
    Dsec__V1__MemoryUse use;
    struct {
        uint64_t total, available, floor, used, promised, pressed;
    } gauges;
    uint64_t shortages, pauses;
};

struct candidate {
    struct sandbox *sandbox;
    uint64_t rank;
};

int pressure_check(const struct node *node, struct dsec_error *err)
{
    const struct room *room = &node->core.room;
    if (!room->pressed)
        return 0;
    return dsec_fail(err, DSEC_UNAVAILABLE, 0,
                     ROOM_SHORTAGE ": %" PRIu64 " of %" PRIu64
                                   " MiB are available, and its floor is %" PRIu64,
                     room->reading.available_mb, room->reading.total_mb, room->floor_mb);
}

/* Keeps the `wanted` highest ranks, in order, and returns how many there are. */
static size_t choose(const struct node *node, struct candidate *best, size_t wanted, int64_t now_ms)
{
    uint64_t idle_ms = config_ms(node->service->config, "node.pause_idle");
    size_t count = 0;
    struct sandbox *sandbox;
    DL_FOREACH(node->living, sandbox) {
        uint64_t rank = slot_squeeze_rank(&sandbox->slot, idle_ms, now_ms);
        if (rank == 0 || (count == wanted && rank <= best[count - 1].rank))
            continue;
        size_t at = count < wanted ? count++ : count - 1;
        for (; at > 0 && best[at - 1].rank < rank; at--)
            best[at] = best[at - 1];
        best[at] = (struct candidate){sandbox, rank};
    }
    return count;
}

static void relieve(struct node *node, int64_t now_ms)
{
    struct candidate best[ROOM_PAUSES_MAX];
    struct dsec_error why;
    size_t wanted = room_take_pauses(&node->core.room, now_ms);
    if (wanted == 0 || pressure_check(node, &why) == 0)
        return;
    size_t count = choose(node, best, wanted, now_ms);
    if (count == 0)
        node->core.room.pauses = 1; /* Rounds in vain are no reason to pause more at once. */
    for (size_t i = 0; i < count; i++) {
        struct sandbox *sandbox = best[i].sandbox;
        log_info_about(SANDBOX_SUBJECT(sandbox), "pausing the idle sandbox, since %s", why.text);
        slot_squeeze(&sandbox->slot);
        sandbox->unsaved = true;
        sandbox_changed(sandbox);
    }
    node->pressure->pauses += count;
}

static int take_reading(void *context, struct dsec_error *err)
{
    struct node *node = context;
    return gauge_read(node->cgroups, &node->pressure->reading, err);
}

static void on_reading(void *context, const struct dsec_error *failure)
{
    struct node *node = context;
    struct pressure *pressure = node->pressure;
    struct room *room = &node->core.room;
    if (node->stopping)
        return;
    int64_t now_ms = clock_now_ms();
    bool was_pressed = room->pressed;
    if (failure)
        log_warning("%s", failure->text);
    else
        room_measure(room, &pressure->reading, node->core.reserved.sandboxes, now_ms);
    pressure->shortages += room->pressed && !was_pressed;
    relieve(node, now_ms);
    int64_t wait_ms = room_interval_ms(room);
    const struct timeval wait = {wait_ms / 1000, wait_ms % 1000 * 1000};
    (void)evtimer_add(pressure->timer, &wait);
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    workers_run(((struct node *)context)->pressure->reader, take_reading, on_reading, context);
}

void pressure_describe(struct node *node, Dsec__V1__NodeStatus *status)
{
    node->pressure->use = room_describe(&node->core.room);
    status->memory = &node->pressure->use;
}

static void refresh_gauges(void *context)
{
    const struct node *node = context;
    const struct room *room = &node->core.room;
    struct pressure *pressure = node->pressure;
    pressure->gauges.total = room->reading.total_mb * MIB;
    pressure->gauges.available = room->reading.available_mb * MIB;
    pressure->gauges.floor = room->floor_mb * MIB;
    pressure->gauges.used = room->reading.used_mb * MIB;
    pressure->gauges.promised = room_promised_mb(room) * MIB;
    pressure->gauges.pressed = room->pressed;
}

static void add_metrics(struct node *node)
{
    struct pressure *pressure = node->pressure;
    const struct metric rows[] = {
        GAUGE("memory_total_bytes", &pressure->gauges.total,
              "The least of the host's memory and the cgroup limits above the sandboxes."),
        GAUGE("memory_available_bytes", &pressure->gauges.available,
              "What is free of that, or page cache."),
        GAUGE("memory_floor_bytes", &pressure->gauges.floor,
              "With less available, the node is short of memory."),
        GAUGE("memory_used_bytes", &pressure->gauges.used,
              "The sandboxes' anonymous and shared memory."),
        GAUGE("memory_promised_bytes", &pressure->gauges.promised,
              "What the newest sandboxes are expected to use."),
        GAUGE("memory_short", &pressure->gauges.pressed, "1 while the node is short of memory."),
        COUNTER("memory_shortages", &pressure->shortages, "Times that it became so."),
        COUNTER("memory_pauses", &pressure->pauses, "Idle sandboxes that it paused for that."),
        {0},
    };
    metrics_add(node->service->metrics, "node", rows);
    metrics_on_read(node->service->metrics, refresh_gauges, node);
}

int pressure_open(struct node *node, struct dsec_error *err)
{
    const struct config *config = node->service->config;
    struct pressure *pressure = node->pressure = memory_new(1, sizeof *pressure);
    struct room *room = &node->core.room;
    room->wanted_floor_mb = howmany(config_number(config, "node.memory_floor"), MIB);
    room->least_guess_mb = howmany(config_number(config, "node.memory_guess"), MIB);
    pressure->timer = evtimer_new(node->service->loop, on_timer, node);
    if (workers_new(node->service->loop, 1, &pressure->reader, err) < 0 ||
        take_reading(node, err) < 0)
        return dsec_error_code(err);
    on_reading(node, NULL);
    add_metrics(node);
    return 0;
}

void pressure_close(struct node *node)
{
    if (!node->pressure)
        return;
    workers_free(node->pressure->reader);
    event_free(node->pressure->timer);
    free(pointer_move(&node->pressure));
}
