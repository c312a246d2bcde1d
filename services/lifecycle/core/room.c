#include "services/lifecycle/core/room.h"

#include <sys/param.h>

enum {
    FLOOR_PERCENT = 10,
    FLOOR_MB_MIN = 64,
    FLOOR_MB_MAX = 16384,
    /* The page cache counts as available. While work stalls for want of it, the floor doubles. */
    STALL_PERCENT = 10,
    /* The mean is taken as if the node had so many idle sandboxes more, lest one decide it. */
    PRIOR_SANDBOXES = 16,
    FILL_MB_PER_MS = 8, /* How fast memory is taken to fill between two readings. */
    INTERVAL_MS_MIN = 100,
    INTERVAL_MS_MAX = 1000,
    RING = ROOM_SETTLE_S + 1,
};

void room_measure(struct room *room, const struct room_reading *reading, uint64_t sandboxes,
                  int64_t now_ms)
{
    int64_t second = now_ms / 1000 + 1;
    for (int64_t over = MAX(room->second, second - RING) + 1; over <= second; over++)
        room->settling_mb[over % RING] = 0;
    room->second = second;
    room->reading = *reading;
    room->guess_mb = MAX(room->least_guess_mb, reading->used_mb / (sandboxes + PRIOR_SANDBOXES));

    uint64_t share_mb = MAX(reading->total_mb * FLOOR_PERCENT / 100, FLOOR_MB_MIN);
    room->floor_mb = room->wanted_floor_mb ?: MIN(share_mb, FLOOR_MB_MAX);
    if (reading->stall_percent >= STALL_PERCENT)
        room->floor_mb *= 2;
    room->pressed = reading->available_mb < room->floor_mb * (room->pressed ? 3 : 2) / 2;
    if (!room->pressed)
        room->pauses = 0;
}

static uint64_t spare_mb(const struct room *room)
{
    return room->reading.available_mb - MIN(room->reading.available_mb, room->floor_mb);
}

int64_t room_interval_ms(const struct room *room)
{
    return (int64_t)MAX(MIN(spare_mb(room) / FILL_MB_PER_MS, INTERVAL_MS_MAX), INTERVAL_MS_MIN);
}

/* What a pause frees shows only later, and may be nothing: so begin with one, and double. */
unsigned room_take_pauses(struct room *room, int64_t now_ms)
{
    if (!room->pressed || (room->pauses > 0 && now_ms - room->round_ms < ROOM_ROUND_MS))
        return 0;
    bool is_urgent = room->reading.available_mb < room->floor_mb / 4;
    room->pauses = is_urgent ? ROOM_PAUSES_MAX : MIN(MAX(2 * room->pauses, 1), ROOM_PAUSES_MAX);
    room->round_ms = now_ms;
    return room->pauses;
}

uint64_t room_promised_mb(const struct room *room)
{
    uint64_t sum_mb = room->starting_mb;
    for (size_t i = 0; i < RING; i++)
        sum_mb += room->settling_mb[i];
    return sum_mb;
}

bool room_admits(const struct room *room, const struct model_resources *wanted)
{
    uint64_t expected_mb = model_resources_expected_mb(wanted, room->guess_mb);
    return room->reading.total_mb == 0 ||
           (!room->pressed && room_promised_mb(room) + expected_mb <= spare_mb(room));
}

struct promise room_promise(struct room *room, const struct model_resources *wanted)
{
    if (room->reading.total_mb == 0)
        return (struct promise){0};
    struct promise promise = {.mb = model_resources_expected_mb(wanted, room->guess_mb)};
    room->starting_mb += promise.mb;
    return promise;
}

void room_settle(struct room *room, struct promise *promise)
{
    room->starting_mb -= promise->mb;
    room->settling_mb[room->second % RING] += promise->mb;
    promise->second = room->second;
}

void room_release(struct room *room, struct promise *promise)
{
    if (promise->second == 0)
        room->starting_mb -= promise->mb;
    else if (room->second - promise->second < RING)
        room->settling_mb[promise->second % RING] -= promise->mb;
    *promise = (struct promise){0};
}

Dsec__V1__MemoryUse room_describe(const struct room *room)
{
    Dsec__V1__MemoryUse use = DSEC__V1__MEMORY_USE__INIT;
    use.total_mb = room->reading.total_mb;
    use.available_mb = room->reading.available_mb;
    use.taken_mb = room->reading.used_mb + room_promised_mb(room);
    use.budget_mb = room->reading.used_mb + spare_mb(room);
    use.guess_mb = room->guess_mb;
    return use;
}
