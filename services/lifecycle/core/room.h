/* How much memory a node has for new sandboxes, and what it does when that runs short. No I/O.
 *
 * A new sandbox shows in no measurement yet, so it is promised what it is expected to use, until it
 * has run for ROOM_SETTLE_S. A zeroed room has never been measured, and has no limit. */
#pragma once

#include "common/model/model.h"
#include "dsec/v1/heartbeats.pb-c.h"

#define ROOM_SHORTAGE "the node is short of memory"

enum {
    ROOM_SETTLE_S = 5,
    ROOM_ROUND_MS = 500, /* Between two rounds of pauses. */
    ROOM_PAUSES_MAX = 64,
};

struct room_reading {
    uint64_t total_mb;
    uint64_t available_mb;
    uint64_t used_mb;       /* By sandboxes, without the page cache. */
    unsigned stall_percent; /* Of the time in which all work waited for memory. 0 if unknown. */
};

struct room {
    uint64_t wanted_floor_mb; /* 0: a share of the total. */
    uint64_t least_guess_mb;

    struct room_reading reading;
    uint64_t floor_mb, guess_mb;
    bool pressed;    /* From below the floor, until half as much again is available. */
    unsigned pauses; /* In the last round. */
    int64_t round_ms;

    int64_t second; /* Of the last reading. */
    uint64_t starting_mb;
    uint64_t settling_mb[ROOM_SETTLE_S + 1]; /* By the second of the start, in a ring. */
};

struct promise {
    uint32_t mb;
    uint32_t second; /* 0 while the sandbox is starting. */
};

/* `sandboxes` is how many the node holds. */
void room_measure(struct room *room, const struct room_reading *reading, uint64_t sandboxes,
                  int64_t now_ms);
/* How long the next reading can wait. */
int64_t room_interval_ms(const struct room *room);
/* How many idle sandboxes to pause now. Ask after each reading. */
unsigned room_take_pauses(struct room *room, int64_t now_ms);

bool room_admits(const struct room *room, const struct model_resources *wanted);
struct promise room_promise(struct room *room, const struct model_resources *wanted);
/* The sandbox has started. */
void room_settle(struct room *room, struct promise *promise);
/* It has ended. Accepts a zeroed promise. */
void room_release(struct room *room, struct promise *promise);

uint64_t room_promised_mb(const struct room *room);
Dsec__V1__MemoryUse room_describe(const struct room *room);
