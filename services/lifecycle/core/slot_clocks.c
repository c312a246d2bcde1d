/* A slot's unpaused time, and what falls due by it: expiry, and pauses for idleness or memory. */
#include <sys/param.h>

#include "common/base/text.h"
#include "services/lifecycle/core/slot_parts.h"

enum { CLASS_SHIFT = 60 };

static uint64_t phase_ms(const Dsec__V1__SlotState *state, int64_t now_ms)
{
    /* The clock starts again when the host does. */
    return now_ms > state->phase_since_ms ? (uint64_t)(now_ms - state->phase_since_ms) : 0;
}

static bool clock_runs(const Dsec__V1__SlotState *state)
{
    return state->phase == DSEC__V1__PHASE__PHASE_RUNNING ||
           (state->squeezed && phase_is_alive(state->phase));
}

uint64_t slot_unpaused_ms(const struct slot *slot, int64_t now_ms)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    return state->running_ms + (clock_runs(state) ? phase_ms(state, now_ms) : 0);
}

void slot_enter_phase(struct slot *slot, Dsec__V1__Phase phase, int64_t now_ms)
{
    Dsec__V1__SlotState *state = slot->record->state;
    state->running_ms = slot_unpaused_ms(slot, now_ms);
    if (slot_is_frozen(slot) && !state->squeezed)
        state->paused_ms += phase_ms(state, now_ms);
    state->phase = phase;
    state->phase_since_ms = now_ms;
}

void slot_touch(struct slot *slot, int64_t now_ms)
{
    slot->used_at_ms = slot_unpaused_ms(slot, now_ms);
}

bool slot_is_idle_for(const struct slot *slot, uint64_t limit_ms, int64_t now_ms)
{
    return limit_ms > 0 && slot->users == 0 && !slot->record->plan->grading &&
           slot_unpaused_ms(slot, now_ms) >= slot->used_at_ms + limit_ms;
}

uint64_t slot_ttl_left_ms(const struct slot *slot, int64_t now_ms)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    uint64_t ttl_ms = state->ttl_ms ? state->ttl_ms : slot->record->plan->spec->ttl_ms;
    uint64_t used_ms = slot_unpaused_ms(slot, now_ms) - state->ttl_since_ms;
    return ttl_ms > used_ms ? ttl_ms - used_ms : 0;
}

void slot_restart_ttl(struct slot *slot, int64_t now_ms)
{
    Dsec__V1__SlotState *state = slot->record->state;
    state->ttl_since_ms = slot_unpaused_ms(slot, now_ms);
    if (state->told_expiry == DSEC__V1__END_REASON__END_TTL)
        state->told_expiry = DSEC__V1__END_REASON__END_NONE;
}

Dsec__V1__EndReason slot_expiry(const struct slot *slot, int64_t now_ms)
{
    const Dsec__V1__SandboxSpec *spec = slot->record->plan->spec;
    if (spec->ttl_ms > 0 && slot_ttl_left_ms(slot, now_ms) == 0)
        return DSEC__V1__END_REASON__END_TTL;
    return slot_is_idle_for(slot, spec->idle_timeout_ms, now_ms) ? DSEC__V1__END_REASON__END_IDLE
                                                                 : DSEC__V1__END_REASON__END_NONE;
}

/* UINT64_MAX unless that much idleness lies ahead. */
static uint64_t idle_left_ms(const struct slot *slot, uint64_t limit_ms, int64_t now_ms)
{
    uint64_t at_ms = slot->used_at_ms + limit_ms;
    uint64_t unpaused_ms = slot_unpaused_ms(slot, now_ms);
    return limit_ms > 0 && slot->users == 0 && at_ms > unpaused_ms ? at_ms - unpaused_ms
                                                                   : UINT64_MAX;
}

int64_t slot_due_ms(const struct slot *slot, int64_t now_ms)
{
    if (slot->record->ending || !clock_runs(slot->record->state))
        return SLOT_NEVER;
    const Dsec__V1__SandboxSpec *spec = slot->record->plan->spec;
    uint64_t left_ms = slot_ttl_left_ms(slot, now_ms) ?: UINT64_MAX;
    left_ms = MIN(left_ms, idle_left_ms(slot, spec->idle_timeout_ms, now_ms));
    left_ms = MIN(left_ms, idle_left_ms(slot, spec->pause_after_ms, now_ms));
    return left_ms < (uint64_t)(SLOT_NEVER - now_ms) ? now_ms + (int64_t)left_ms : SLOT_NEVER;
}

/* Pauses for lack of memory */

uint64_t slot_squeeze_rank(const struct slot *slot, uint64_t idle_ms, int64_t now_ms)
{
    const Dsec__V1__SlotRecord *record = slot->record;
    const Dsec__V1__SlotState *state = record->state;
    if (record->ending || state->phase != DSEC__V1__PHASE__PHASE_RUNNING ||
        state->told_phase != state->phase || state->confirmed_offset != state->order_offset ||
        state->dozing || state->want != DSEC__V1__WANT__WANT_RUNNING ||
        slot->action != SLOT_NOTHING || slot->needs_adoption || slot->holds > 0)
        return 0;
    /* Nothing would wake these: they work unasked, are reached over the network, or refuse calls
     * while paused. */
    const Dsec__V1__SandboxSpec *spec = record->plan->spec;
    if (spec->worker || *spec->link || spec->stay_paused ||
        !slot_is_idle_for(slot, idle_ms, now_ms) ||
        slot_expiry(slot, now_ms) != DSEC__V1__END_REASON__END_NONE)
        return 0;
    uint64_t class = text_equal(spec->qos, "best_effort") ? 2 : !text_equal(spec->qos, "latency");
    return class << CLASS_SHIFT | (slot_unpaused_ms(slot, now_ms) - slot->used_at_ms);
}

void slot_squeeze(struct slot *slot)
{
    slot->record->state->dozing = slot->record->state->squeezed = true;
}

/* If it stays paused, that is now an ordinary pause. */
void slot_end_squeeze(struct slot *slot, int64_t now_ms)
{
    if (!slot->record->state->squeezed)
        return;
    slot_enter_phase(slot, slot->record->state->phase, now_ms);
    slot->record->state->squeezed = false;
}

void slot_review_squeeze(struct slot *slot, int64_t now_ms)
{
    Dsec__V1__SlotState *state = slot->record->state;
    if (!state->squeezed || slot->record->ending)
        return;
    /* Only one that runs tells of its expiry. */
    if (slot_expiry(slot, now_ms) != DSEC__V1__END_REASON__END_NONE)
        state->dozing = false;
    if (state->dozing ? slot_is_idle_for(slot, slot->record->plan->spec->pause_after_ms, now_ms)
                      : state->phase == DSEC__V1__PHASE__PHASE_RUNNING)
        slot_end_squeeze(slot, now_ms);
}
