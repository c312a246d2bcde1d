/* A node's decisions about one sandbox: which orders count, whether there is room, what the backend
 * does next, and what the log is told. No I/O; time is passed in, from a monotonic clock.
 *
 * After any change, and at slot_due_ms(), the caller runs
 *
 *     while (slot_next_report(core, slot, now_ms, &report))
 *         store slot->record and report.event in one transaction;
 *     begin slot_next_action(slot), and call slot_action_done() when it is over;
 *
 * If a report cannot be stored, the caller restores *slot->record->state and tries again later. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/model/devices.h"
#include "dsec/v1/heartbeats.pb-c.h"
#include "dsec/v1/journal.pb-c.h"
#include "services/lifecycle/core/room.h"

enum { SLOT_HOLDINGS_MAX = 32 }; /* In one heartbeat. */
#define SLOT_NEVER INT64_MAX

/* What all the slots of a node share. */
struct slot_core {
    const char *node;
    uint64_t incarnation;
    Dsec__V1__Resources capacity; /* 0 in a field is no limit. */
    Dsec__V1__Resources reserved;
    struct room room;
    struct devices devices; /* Function calls hold them too. */
    const char *closed;     /* Why the node takes no new sandbox, or NULL. */
};

enum slot_action {
    SLOT_NOTHING,
    SLOT_START,
    SLOT_ADOPT,
    SLOT_HOLD, /* Freeze, and leave its memory alone. */
    SLOT_PAUSE,
    SLOT_RESUME,
    SLOT_DESTROY,
    SLOT_REWIRE, /* Enforce record->network. SLOT_START does so too. */
};

struct slot {
    Dsec__V1__SlotRecord *record; /* All that must survive a restart. */
    enum slot_action action;      /* In progress. */

    /* The caller counts these. */
    unsigned
        users; /* Calls and steps. They keep it from being idle, and `reaped` waits for them. */
    unsigned holds; /* Reasons to keep it frozen. */
    unsigned pins;  /* Readers of its files, for which SLOT_DESTROY waits. */

    bool needs_adoption;
    bool woken;
    uint32_t network_changes_applying;
    struct promise promise;
    uint64_t used_at_ms; /* On the clock of its unpaused time. */
};

/* `event` points into the report and the slot, and lacks only its time. */
struct slot_report {
    Dsec__V1__Event event;
    Dsec__V1__Report report;
    union {
        Dsec__V1__SandboxDeclined declined;
        Dsec__V1__SandboxStarted started;
        Dsec__V1__SandboxPaused paused;
        Dsec__V1__SandboxResumed resumed;
        Dsec__V1__SandboxExpired expired;
        Dsec__V1__SandboxReaped reaped;
    };
};

/* Whether the order is whole, and for this incarnation. No other may be given to a slot. */
bool slot_order_is_ours(const struct slot_core *core, const Dsec__V1__Order *order);

/* For a sandbox that the node does not know. Follow it with slot_obey(). */
void slot_init(struct slot *slot, const Dsec__V1__Subject *subject);
/* After a restart. Takes the record, which must have been unpacked or cloned. */
void slot_restore(struct slot_core *core, struct slot *slot, Dsec__V1__SlotRecord *record,
                  int64_t now_ms);
void slot_clear(struct slot *slot);

/* Returns false, and changes nothing, unless the order is the highest so far. */
bool slot_obey(struct slot_core *core, struct slot *slot, const Dsec__V1__Order *order,
               int64_t now_ms);
/* The node's own decision that the sandbox must die. The first ending counts. */
void slot_doom(struct slot *slot, const Dsec__V1__Ending *ending);

/* Whether a call of a client that knows this epoch must be refused as preempted. */
bool slot_is_preempted_for(const struct slot *slot, uint64_t epoch);
/* A call has come: wakes the sandbox, as soon as its orders allow. */
void slot_wake(struct slot *slot, int64_t now_ms);
/* Starts its idle time anew. */
void slot_touch(struct slot *slot, int64_t now_ms);

/* 0 unless the node may pause it for lack of memory: it has been idle for `idle_ms`, which is not
 * 0, and only calls can need it. The highest rank goes first. */
uint64_t slot_squeeze_rank(const struct slot *slot, uint64_t idle_ms, int64_t now_ms);
/* Pauses it until the next call. Nobody asked for that, so its time limits run on. */
void slot_squeeze(struct slot *slot);

bool slot_next_report(const struct slot_core *core, struct slot *slot, int64_t now_ms,
                      struct slot_report *ret_report);
/* A report without a body, for the events that the caller writes itself. */
void slot_begin_report(const struct slot_core *core, struct slot *slot,
                       struct slot_report *ret_report);
/* For a heartbeat. False if the sandbox need not be listed. The holding points into the slot. */
bool slot_describe_holding(const struct slot *slot, Dsec__V1__Holding *ret_holding);

/* SLOT_NOTHING while another is in progress. */
enum slot_action slot_next_action(struct slot *slot);
/* Ends the action in progress. Any but SLOT_DESTROY may fail: call slot_doom() first. After
 * SLOT_ADOPT, `frozen` says how the sandbox was found. */
void slot_action_done(struct slot_core *core, struct slot *slot, bool frozen, int64_t now_ms);

/* When a time limit next runs out if nothing changes, or SLOT_NEVER. One that has run out and was
 * told does not count. */
int64_t slot_due_ms(const struct slot *slot, int64_t now_ms);
uint64_t slot_unpaused_ms(const struct slot *slot, int64_t now_ms);
/* Whether it counts in slot_core.reserved. */
bool slot_has_room(const struct slot *slot);
bool slot_is_frozen(const struct slot *slot);
/* It is dead or declined, and the log has been told: it only fences late orders. */
bool slot_is_tombstone(const struct slot *slot);
