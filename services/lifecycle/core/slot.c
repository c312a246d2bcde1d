/* A slot's orders, the room that it takes, and the actions that follow. */
#include <assert.h>
#include <string.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/model.h"
#include "services/lifecycle/core/slot_parts.h"

enum { NO_OFFSET = -1 };

bool phase_is_alive(Dsec__V1__Phase phase)
{
    return phase == DSEC__V1__PHASE__PHASE_RUNNING || phase == DSEC__V1__PHASE__PHASE_HELD ||
           phase == DSEC__V1__PHASE__PHASE_PAUSED;
}

bool phase_has_room(Dsec__V1__Phase phase)
{
    return phase_is_alive(phase) || phase == DSEC__V1__PHASE__PHASE_ADMITTED;
}

bool slot_has_room(const struct slot *slot)
{
    return phase_has_room(slot->record->state->phase);
}

bool slot_is_frozen(const struct slot *slot)
{
    Dsec__V1__Phase phase = slot->record->state->phase;
    return phase_is_alive(phase) && phase != DSEC__V1__PHASE__PHASE_RUNNING;
}

bool slot_is_tombstone(const struct slot *slot)
{
    const Dsec__V1__SlotState *state = slot->record->state;
    return !phase_has_room(state->phase) && state->told_phase == state->phase &&
           state->confirmed_offset == state->order_offset;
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
    return order->version == SLOT_RECORD_VERSION && order->incarnation == core->incarnation &&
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
    *slot = (struct slot){.record = record, .needs_adoption = phase_is_alive(record->state->phase)};
    if (phase_has_room(record->state->phase))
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
        slot_enter_phase(slot, DSEC__V1__PHASE__PHASE_ADMITTED, now_ms);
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
    slot_end_squeeze(slot, now_ms);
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
        slot_restart_ttl(slot, now_ms);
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

bool slot_wants_pause(const Dsec__V1__SlotState *state)
{
    return state->dozing || state->want == DSEC__V1__WANT__WANT_PREEMPTED;
}

void slot_wake(struct slot *slot, int64_t now_ms)
{
    slot->woken = slot_wants_pause(slot->record->state);
    slot_touch(slot, now_ms);
}

/* Actions */

static enum slot_action choose_action(struct slot *slot)
{
    Dsec__V1__SlotState *state = slot->record->state;
    if (!phase_has_room(state->phase))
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
    if (slot_wants_pause(state))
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
        slot_enter_phase(slot, DSEC__V1__PHASE__PHASE_DEAD, now_ms);
    } else if (slot->record->ending || action == SLOT_REWIRE) {
        return;
    } else if (action == SLOT_PAUSE) {
        slot_enter_phase(slot, DSEC__V1__PHASE__PHASE_PAUSED, now_ms);
    } else if (action == SLOT_HOLD || (action == SLOT_ADOPT && frozen)) {
        /* Found frozen, it is paused again if need be: the freeze may not have been complete. */
        slot_enter_phase(slot, DSEC__V1__PHASE__PHASE_HELD, now_ms);
    } else {
        slot_enter_phase(slot, DSEC__V1__PHASE__PHASE_RUNNING, now_ms);
    }
}
