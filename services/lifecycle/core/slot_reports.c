/* What a slot has yet to tell the log. */
#include "services/lifecycle/core/slot_parts.h"

void slot_begin_report(const struct slot_core *core, struct slot *slot,
                       struct slot_report *ret_report)
{
    Dsec__V1__SlotState *state = slot->record->state;
    dsec__v1__report__init(&ret_report->report);
    ret_report->report.node = (char *)core->node;
    ret_report->report.incarnation = core->incarnation;
    ret_report->report.order_offset = state->confirmed_offset;
    ret_report->report.sequence = ++state->sequence;
    dsec__v1__event__init(&ret_report->event);
    ret_report->event.version = SLOT_RECORD_VERSION;
    ret_report->event.subject = slot->record->subject;
    ret_report->event.report = &ret_report->report;
}

bool slot_describe_holding(const struct slot *slot, Dsec__V1__Holding *ret_holding)
{
    const Dsec__V1__SlotRecord *record = slot->record;
    if (record->ending || !record->plan)
        return false;
    dsec__v1__holding__init(ret_holding);
    ret_holding->project = record->subject->project;
    ret_holding->job = record->subject->job;
    ret_holding->job_id = record->subject->job_id;
    ret_holding->sandbox_id = record->subject->sandbox_id;
    ret_holding->partition = record->state->partition;
    ret_holding->order_offset = record->state->order_offset;
    return true;
}

static void report_phase(const struct slot_core *core, struct slot *slot, int64_t now_ms,
                         struct slot_report *out)
{
    Dsec__V1__SlotRecord *record = slot->record;
    Dsec__V1__SlotState *state = record->state;
    bool starting =
        state->told_phase == DSEC__V1__PHASE__PHASE_ABSENT && phase_is_alive(state->phase);
    if (!starting || !slot_wants_pause(state))
        state->confirmed_offset = state->order_offset;
    state->told_phase = starting ? DSEC__V1__PHASE__PHASE_RUNNING : state->phase;
    slot_begin_report(core, slot, out);

    if (starting) {
        dsec__v1__sandbox_started__init(&out->started);
        out->started.ttl_left_ms = slot_ttl_left_ms(slot, now_ms);
        out->report.order_offset = state->order_offset;
        out->event.body_case = DSEC__V1__EVENT__BODY_STARTED;
        out->event.started = &out->started;
        out->event.answer = record->answer;
    } else if (state->phase == DSEC__V1__PHASE__PHASE_RUNNING) {
        dsec__v1__sandbox_resumed__init(&out->resumed);
        out->resumed.ttl_left_ms = slot_ttl_left_ms(slot, now_ms);
        out->event.body_case = DSEC__V1__EVENT__BODY_RESUMED;
        out->event.resumed = &out->resumed;
    } else if (state->phase == DSEC__V1__PHASE__PHASE_PAUSED) {
        dsec__v1__sandbox_paused__init(&out->paused);
        out->paused.memory_pressure = state->squeezed;
        out->event.body_case = DSEC__V1__EVENT__BODY_PAUSED;
        out->event.paused = &out->paused;
    } else if (state->phase == DSEC__V1__PHASE__PHASE_ABSENT) {
        dsec__v1__sandbox_declined__init(&out->declined);
        out->declined.attempt = state->attempt;
        out->declined.detail = (char *)(core->closed
                                            ?: core->room.pressed ? ROOM_SHORTAGE
                                                                  : "the node is full");
        out->event.body_case = DSEC__V1__EVENT__BODY_DECLINED;
        out->event.declined = &out->declined;
    } else {
        dsec__v1__sandbox_reaped__init(&out->reaped);
        record->usage->running_ms = state->running_ms;
        record->usage->paused_ms = state->paused_ms;
        out->reaped.ending = record->ending;
        out->reaped.usage = record->usage;
        out->event.body_case = DSEC__V1__EVENT__BODY_REAPED;
        out->event.reaped = &out->reaped;
    }
}

static bool phase_needs_report(const struct slot *slot)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    if (state->told_phase == state->phase && state->confirmed_offset == state->order_offset)
        return false;
    if (!phase_has_room(state->phase))
        return slot->users == 0;
    if (slot->record->ending || !phase_is_alive(state->phase) ||
        state->network_changes != state->network_changes_applied)
        return false;
    if (state->told_phase == DSEC__V1__PHASE__PHASE_ABSENT)
        return true;
    return state->phase == (slot_wants_pause(state) ? DSEC__V1__PHASE__PHASE_PAUSED
                                                    : DSEC__V1__PHASE__PHASE_RUNNING);
}

bool slot_next_report(const struct slot_core *core, struct slot *slot, int64_t now_ms,
                      struct slot_report *ret_report)
{
    Dsec__V1__SlotState *state = slot->record->state;
    if (slot->action != SLOT_NOTHING || slot->needs_adoption)
        return false;
    slot_review_squeeze(slot, now_ms);
    if (phase_needs_report(slot)) {
        report_phase(core, slot, now_ms, ret_report);
        return true;
    }
    if (slot->record->ending || state->phase != DSEC__V1__PHASE__PHASE_RUNNING ||
        slot_wants_pause(state) || state->confirmed_offset < state->ttl_offset)
        return false;

    Dsec__V1__EndReason due = slot_expiry(slot, now_ms);
    if (due == DSEC__V1__END_REASON__END_TTL && slot->record->plan->spec->pause_at_ttl) {
        slot_restart_ttl(slot, now_ms);
        state->dozing = true;
        return false;
    }
    if (due == state->told_expiry) {
        state->dozing = slot_is_idle_for(slot, slot->record->plan->spec->pause_after_ms, now_ms);
        return false;
    }
    state->told_expiry = due;
    slot_begin_report(core, slot, ret_report);
    dsec__v1__sandbox_expired__init(&ret_report->expired);
    ret_report->expired.reason = due;
    ret_report->event.body_case = DSEC__V1__EVENT__BODY_EXPIRED;
    ret_report->event.expired = &ret_report->expired;
    return true;
}
