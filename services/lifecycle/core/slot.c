#include "services/lifecycle/core/slot.h"

#include <assert.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/model.h"

enum { RECORD_VERSION = 1, NO_OFFSET = -1, CLASS_SHIFT = 60 };

static bool is_alive(Dsec__V1__Phase phase)
{
    return phase == DSEC__V1__PHASE__PHASE_RUNNING || phase == DSEC__V1__PHASE__PHASE_HELD ||
           phase == DSEC__V1__PHASE__PHASE_PAUSED;
}

static bool has_room_reserved(Dsec__V1__Phase phase)
{
    return is_alive(phase) || phase == DSEC__V1__PHASE__PHASE_ADMITTED;
}

bool slot_has_room(const struct slot *slot)
{
    return has_room_reserved(slot->record->state->phase);
}

bool slot_is_frozen(const struct slot *slot)
{
    Dsec__V1__Phase phase = slot->record->state->phase;
    return is_alive(phase) && phase != DSEC__V1__PHASE__PHASE_RUNNING;
}

bool slot_is_tombstone(const struct slot *slot)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    return !has_room_reserved(state->phase) && state->told_phase == state->phase &&
           state->confirmed_offset == state->order_offset;
}

/* Clocks */

static uint64_t phase_ms(const Dsec__V1__SlotState *state, int64_t now_ms)
{
    /* The clock starts again when the host does. */
    return now_ms > state->phase_since_ms ? (uint64_t)(now_ms - state->phase_since_ms) : 0;
}

static bool clock_runs(const Dsec__V1__SlotState *state)
{
    return state->phase == DSEC__V1__PHASE__PHASE_RUNNING ||
           (state->squeezed && is_alive(state->phase));
}

uint64_t slot_unpaused_ms(const struct slot *slot, int64_t now_ms)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    return state->running_ms + (clock_runs(state) ? phase_ms(state, now_ms) : 0);
}

static void enter_phase(struct slot *slot, Dsec__V1__Phase phase, int64_t now_ms)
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

static bool is_idle_for(const struct slot *slot, uint64_t limit_ms, int64_t now_ms)
{
    return limit_ms > 0 && slot->users == 0 && !slot->record->plan->grading &&
           slot_unpaused_ms(slot, now_ms) >= slot->used_at_ms + limit_ms;
}

static uint64_t ttl_left_ms(const struct slot *slot, int64_t now_ms)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    uint64_t ttl_ms = state->ttl_ms ? state->ttl_ms : slot->record->plan->spec->ttl_ms;
    uint64_t used_ms = slot_unpaused_ms(slot, now_ms) - state->ttl_since_ms;
    return ttl_ms > used_ms ? ttl_ms - used_ms : 0;
}

static void restart_ttl(struct slot *slot, int64_t now_ms)
{
    Dsec__V1__SlotState *state = slot->record->state;
    state->ttl_since_ms = slot_unpaused_ms(slot, now_ms);
    if (state->told_expiry == DSEC__V1__END_REASON__END_TTL)
        state->told_expiry = DSEC__V1__END_REASON__END_NONE;
}

static Dsec__V1__EndReason expiry(const struct slot *slot, int64_t now_ms)
{
    const Dsec__V1__SandboxSpec *spec = slot->record->plan->spec;
    if (spec->ttl_ms > 0 && ttl_left_ms(slot, now_ms) == 0)
        return DSEC__V1__END_REASON__END_TTL;
    return is_idle_for(slot, spec->idle_timeout_ms, now_ms) ? DSEC__V1__END_REASON__END_IDLE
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
    uint64_t left_ms = ttl_left_ms(slot, now_ms) ?: UINT64_MAX;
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
    if (spec->worker || *spec->link || spec->stay_paused || !is_idle_for(slot, idle_ms, now_ms) ||
        expiry(slot, now_ms) != DSEC__V1__END_REASON__END_NONE)
        return 0;
    uint64_t class = text_equal(spec->qos, "best_effort") ? 2 : !text_equal(spec->qos, "latency");
    return class << CLASS_SHIFT | (slot_unpaused_ms(slot, now_ms) - slot->used_at_ms);
}

void slot_squeeze(struct slot *slot)
{
    slot->record->state->dozing = slot->record->state->squeezed = true;
}

/* If it stays paused, that is now an ordinary pause. */
static void end_squeeze(struct slot *slot, int64_t now_ms)
{
    if (!slot->record->state->squeezed)
        return;
    enter_phase(slot, slot->record->state->phase, now_ms);
    slot->record->state->squeezed = false;
}

static void review_squeeze(struct slot *slot, int64_t now_ms)
{
    Dsec__V1__SlotState *state = slot->record->state;
    if (!state->squeezed || slot->record->ending)
        return;
    /* Only one that runs tells of its expiry. */
    if (expiry(slot, now_ms) != DSEC__V1__END_REASON__END_NONE)
        state->dozing = false;
    if (state->dozing ? is_idle_for(slot, slot->record->plan->spec->pause_after_ms, now_ms)
                      : state->phase == DSEC__V1__PHASE__PHASE_RUNNING)
        end_squeeze(slot, now_ms);
}

/* Room */

/* Unsigned arithmetic wraps, so a `count` of -1 gives the room back. */
static void reserve(struct slot_core *core, const Dsec__V1__SlotRecord *record, int count)
{
    const Dsec__V1__SandboxSpec *spec = record->plan->spec;
    devices_hold(core->devices, record->devices, record->n_devices, spec->exclusive_devices, count);
    struct model_resources held = model_resources_of(spec);
    core->reserved.cpu_millis += (uint64_t)count * held.cpu_millis;
    core->reserved.memory_mb += (uint64_t)count * held.memory_mb;
    core->reserved.disk_mb += (uint64_t)count * held.disk_mb;
    core->reserved.base_mb += (uint64_t)count * held.base_mb;
    core->reserved.sandboxes += (uint64_t)count;
}

static bool fits(uint64_t wanted, uint64_t reserved, uint64_t capacity)
{
    return capacity == 0 || reserved + wanted <= capacity;
}

static bool has_room(const struct slot_core *core, const Dsec__V1__Plan *plan)
{
    const Dsec__V1__Resources *reserved = &core->reserved;
    const Dsec__V1__Resources *capacity = &core->capacity;
    /* The sandboxes that fill the node are waiting for their graders. */
    if (plan->grading)
        return true;
    struct model_resources wanted = model_resources_of(plan->spec);
    return !core->closed && room_admits(&core->room, &wanted) &&
           fits(1, reserved->sandboxes, capacity->sandboxes) &&
           fits(wanted.cpu_millis, reserved->cpu_millis, capacity->cpu_millis) &&
           fits(wanted.memory_mb, reserved->memory_mb, capacity->memory_mb) &&
           fits(wanted.disk_mb, reserved->disk_mb, capacity->disk_mb);
}

static bool take_devices(const struct slot_core *core, const Dsec__V1__Plan *plan,
                         Dsec__V1__SlotRecord *record)
{
    char *names[DEVICES_WISHES_MAX];
    if (plan->grading || plan->spec->n_devices == 0)
        return true;
    if (!devices_choose(core->devices, DEVICE_WISHES(plan->spec), names))
        return false;
    record->devices = (char **)memory_new(plan->spec->n_devices, sizeof *names);
    for (; record->n_devices < plan->spec->n_devices; record->n_devices++)
        record->devices[record->n_devices] = text_copy(names[record->n_devices]);
    return true;
}

/* Orders and calls */

bool slot_order_is_ours(const struct slot_core *core, const Dsec__V1__Order *order)
{
    return order->version == RECORD_VERSION && order->incarnation == core->incarnation &&
           order->subject && order->subject->sandbox_id[0] && order->offset >= 0 &&
           order->partition >= 0 && order->want >= DSEC__V1__WANT__WANT_RUNNING &&
           order->want <= DSEC__V1__WANT__WANT_DEAD &&
           (!order->plan ||
            (order->plan->spec && (!order->plan->grading || order->plan->grading->spec)));
}

void slot_init(struct slot *slot, const Dsec__V1__Subject *subject)
{
    Dsec__V1__SlotState state = DSEC__V1__SLOT_STATE__INIT;
    Dsec__V1__Usage usage = DSEC__V1__USAGE__INIT;
    Dsec__V1__SlotRecord record = DSEC__V1__SLOT_RECORD__INIT;
    state.order_offset = state.confirmed_offset = NO_OFFSET;
    record.state = &state;
    record.usage = &usage;
    record.subject = (Dsec__V1__Subject *)subject;
    *slot = (struct slot){.record = protobuf_clone(&record)};
}

void slot_restore(struct slot_core *core, struct slot *slot, Dsec__V1__SlotRecord *record,
                  int64_t now_ms)
{
    *slot = (struct slot){.record = record, .needs_adoption = is_alive(record->state->phase)};
    if (has_room_reserved(record->state->phase))
        reserve(core, record, 1);
    slot_touch(slot, now_ms);
}

void slot_clear(struct slot *slot)
{
    protobuf_free(slot->record);
    slot->record = NULL;
}

void slot_doom(struct slot *slot, const Dsec__V1__Ending *ending)
{
    static const Dsec__V1__Ending unexplained = DSEC__V1__ENDING__INIT;
    Dsec__V1__SlotRecord *record = slot->record;
    if (!record->ending)
        record->ending = protobuf_clone(ending ? ending : &unexplained);
    if (record->state->phase == DSEC__V1__PHASE__PHASE_ABSENT)
        record->state->phase = DSEC__V1__PHASE__PHASE_DEAD;
}

static void admit(struct slot_core *core, struct slot *slot, const Dsec__V1__Plan *plan,
                  int64_t now_ms)
{
    if (!plan) {
        Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
        ending.reason = DSEC__V1__END_REASON__END_PLATFORM;
        ending.detail = "its node has no record of it";
        slot_doom(slot, &ending);
    } else if (has_room(core, plan) && take_devices(core, plan, slot->record)) {
        slot->record->plan = protobuf_clone(plan);
        reserve(core, slot->record, 1);
        struct model_resources wanted = model_resources_of(plan->spec);
        slot->promise = room_promise(&core->room, &wanted);
        enter_phase(slot, DSEC__V1__PHASE__PHASE_ADMITTED, now_ms);
    }
}

static bool same_rules(const Dsec__V1__NetworkPolicy *left, const Dsec__V1__NetworkPolicy *right)
{
    size_t count = left ? left->n_allow : 0;
    if (count != (right ? right->n_allow : 0))
        return false;
    for (size_t i = 0; i < count; i++)
        if (strcmp(left->allow[i], right->allow[i]) != 0)
            return false;
    return true;
}

bool slot_obey(struct slot_core *core, struct slot *slot, const Dsec__V1__Order *order,
               int64_t now_ms)
{
    Dsec__V1__SlotRecord *record = slot->record;
    Dsec__V1__SlotState *state = record->state;
    if (order->offset <= state->order_offset)
        return false;

    /* The log forgets an idleness at each order. */
    slot_touch(slot, now_ms);
    end_squeeze(slot, now_ms);
    bool new_attempt = state->order_offset == NO_OFFSET || order->attempt > state->attempt;
    state->order_offset = order->offset;
    state->want = order->want;
    state->epoch = order->epoch;
    state->attempt = order->attempt;
    state->partition = order->partition;
    state->dozing = order->want == DSEC__V1__WANT__WANT_PAUSED;
    if (order->answer) {
        protobuf_free(record->answer);
        record->answer = protobuf_clone(order->answer);
    }
    if (!same_rules(record->network, order->network)) {
        protobuf_free(record->network);
        record->network = protobuf_clone(order->network);
        state->network_changes++;
    }
    if (order->ttl_offset > state->ttl_offset) {
        state->ttl_offset = order->ttl_offset;
        state->ttl_ms = order->ttl_ms;
        restart_ttl(slot, now_ms);
    }
    if (order->want == DSEC__V1__WANT__WANT_DEAD)
        slot_doom(slot, order->ending);
    else if (state->phase == DSEC__V1__PHASE__PHASE_ABSENT && new_attempt)
        admit(core, slot, order->plan, now_ms);
    return true;
}

bool slot_is_preempted_for(const struct slot *slot, uint64_t epoch)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    /* A client that knows the present epoch has attached: the order to resume is on its way. */
    return epoch == 0 ? state->want == DSEC__V1__WANT__WANT_PREEMPTED : epoch < state->epoch;
}

static bool wants_pause(const Dsec__V1__SlotState *state)
{
    return state->dozing || state->want == DSEC__V1__WANT__WANT_PREEMPTED;
}

void slot_wake(struct slot *slot, int64_t now_ms)
{
    slot->woken = wants_pause(slot->record->state);
    slot_touch(slot, now_ms);
}

/* Reports */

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
    ret_report->event.version = RECORD_VERSION;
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
    bool starting = state->told_phase == DSEC__V1__PHASE__PHASE_ABSENT && is_alive(state->phase);
    if (!starting || !wants_pause(state))
        state->confirmed_offset = state->order_offset;
    state->told_phase = starting ? DSEC__V1__PHASE__PHASE_RUNNING : state->phase;
    slot_begin_report(core, slot, out);

    if (starting) {
        dsec__v1__sandbox_started__init(&out->started);
        out->started.ttl_left_ms = ttl_left_ms(slot, now_ms);
        out->report.order_offset = state->order_offset;
        out->event.body_case = DSEC__V1__EVENT__BODY_STARTED;
        out->event.started = &out->started;
        out->event.answer = record->answer;
    } else if (state->phase == DSEC__V1__PHASE__PHASE_RUNNING) {
        dsec__v1__sandbox_resumed__init(&out->resumed);
        out->resumed.ttl_left_ms = ttl_left_ms(slot, now_ms);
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
    if (!has_room_reserved(state->phase))
        return slot->users == 0;
    if (slot->record->ending || !is_alive(state->phase) ||
        state->network_changes != state->network_changes_applied)
        return false;
    if (state->told_phase == DSEC__V1__PHASE__PHASE_ABSENT)
        return true;
    return state->phase ==
           (wants_pause(state) ? DSEC__V1__PHASE__PHASE_PAUSED : DSEC__V1__PHASE__PHASE_RUNNING);
}

bool slot_next_report(const struct slot_core *core, struct slot *slot, int64_t now_ms,
                      struct slot_report *ret_report)
{
    Dsec__V1__SlotState *state = slot->record->state;
    if (slot->action != SLOT_NOTHING || slot->needs_adoption)
        return false;
    review_squeeze(slot, now_ms);
    if (phase_needs_report(slot)) {
        report_phase(core, slot, now_ms, ret_report);
        return true;
    }
    if (slot->record->ending || state->phase != DSEC__V1__PHASE__PHASE_RUNNING ||
        wants_pause(state) || state->confirmed_offset < state->ttl_offset)
        return false;

    Dsec__V1__EndReason due = expiry(slot, now_ms);
    if (due == DSEC__V1__END_REASON__END_TTL && slot->record->plan->spec->pause_at_ttl) {
        restart_ttl(slot, now_ms);
        state->dozing = true;
        return false;
    }
    if (due == state->told_expiry) {
        state->dozing = is_idle_for(slot, slot->record->plan->spec->pause_after_ms, now_ms);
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

/* Actions */

static enum slot_action choose_action(struct slot *slot)
{
    Dsec__V1__SlotState *state = slot->record->state;
    if (!has_room_reserved(state->phase))
        return SLOT_NOTHING;
    if (slot->record->ending)
        return slot->pins == 0 ? SLOT_DESTROY : SLOT_NOTHING;
    if (slot->needs_adoption)
        return SLOT_ADOPT;
    if (state->phase == DSEC__V1__PHASE__PHASE_ADMITTED)
        return SLOT_START;
    if (state->network_changes != state->network_changes_applied)
        return SLOT_REWIRE;

    /* A call overrules a pause only once that is confirmed, so the log sees both, in order. */
    if (slot->woken && state->want != DSEC__V1__WANT__WANT_PREEMPTED &&
        state->confirmed_offset == state->order_offset) {
        slot->woken = false;
        state->dozing = false;
    }
    if (wants_pause(state))
        return state->phase == DSEC__V1__PHASE__PHASE_PAUSED ? SLOT_NOTHING : SLOT_PAUSE;
    if (slot->holds > 0)
        return slot_is_frozen(slot) ? SLOT_NOTHING : SLOT_HOLD;
    return slot_is_frozen(slot) ? SLOT_RESUME : SLOT_NOTHING;
}

enum slot_action slot_next_action(struct slot *slot)
{
    if (slot->action != SLOT_NOTHING)
        return SLOT_NOTHING;
    slot->action = choose_action(slot);
    slot->network_changes_applying = slot->record->state->network_changes;
    return slot->action;
}

void slot_action_done(struct slot_core *core, struct slot *slot, bool frozen, int64_t now_ms)
{
    enum slot_action action = slot->action;
    assert(action != SLOT_NOTHING);
    slot->action = SLOT_NOTHING;
    slot->needs_adoption = false;
    if (action == SLOT_START || action == SLOT_REWIRE)
        slot->record->state->network_changes_applied = slot->network_changes_applying;
    if (action == SLOT_START)
        room_settle(&core->room, &slot->promise);
    if (action == SLOT_DESTROY) {
        room_release(&core->room, &slot->promise);
        reserve(core, slot->record, -1);
        enter_phase(slot, DSEC__V1__PHASE__PHASE_DEAD, now_ms);
    } else if (slot->record->ending || action == SLOT_REWIRE) {
        return;
    } else if (action == SLOT_PAUSE) {
        enter_phase(slot, DSEC__V1__PHASE__PHASE_PAUSED, now_ms);
    } else if (action == SLOT_HOLD || (action == SLOT_ADOPT && frozen)) {
        /* Found frozen, it is paused again if need be: the freeze may not have been complete. */
        enter_phase(slot, DSEC__V1__PHASE__PHASE_HELD, now_ms);
    } else {
        enter_phase(slot, DSEC__V1__PHASE__PHASE_RUNNING, now_ms);
    }
}
