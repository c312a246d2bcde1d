/* The table of sandboxes, and the turn that moves each one on. */
#include "services/lifecycle/sandbox/sandbox.h"

#include <utlist.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/bus/topics.h"
#include "services/lifecycle/sandbox/capture.h"
#include "services/lifecycle/sandbox/grader.h"
#include "services/lifecycle/sandbox/worker.h"
#include "services/lifecycle/serve/machine.h"
#include "services/lifecycle/serve/step.h"
#include "services/lifecycle/serve/usage.h"

enum {
    TOMBSTONES_MAX = 50000,
    FORGET_INTERVAL_MS = 1000,
    /* A backlog is worked off in slices, so that commands do not wait behind it. */
    SLICE_US = 250,
    FORGET_PAUSE_MS = 2,
    /* With this many starts, ends or pauses under way, their reports travel together. */
    CROWD_ACTIONS = 8,
};

struct sandbox *sandbox_find(const struct node *node, const char *id)
{
    struct sandbox *sandbox = NULL;
    HASH_FIND_STR(node->sandboxes, id, sandbox);
    return sandbox;
}

static struct sandbox *sandbox_add(struct node *node, const struct slot *slot)
{
    struct sandbox *sandbox = memory_new(1, sizeof(*sandbox));
    sandbox->node = node;
    sandbox->slot = *slot;
    sandbox->id = slot->record->subject->sandbox_id;
    HASH_ADD_KEYPTR(hh, node->sandboxes, sandbox->id, strlen(sandbox->id), sandbox);
    DL_APPEND(node->living, sandbox);
    return sandbox;
}

static struct sandbox **list_of(struct sandbox *sandbox)
{
    return sandbox->buried_at_ms ? &sandbox->node->tombstones : &sandbox->node->living;
}

static void sandbox_free(struct sandbox *sandbox)
{
    struct sandbox **list = list_of(sandbox);
    DL_DELETE(*list, sandbox);
    HASH_DEL(sandbox->node->sandboxes, sandbox);
    alarm_clear(sandbox);
    sandbox_free_layers(sandbox);
    buffer_clear(&sandbox->secrets);
    worker_close(sandbox);
    usage_free(sandbox->samples);
    slot_clear(&sandbox->slot);
    free(sandbox);
}

void sandbox_changed(struct sandbox *sandbox)
{
    struct node *node = sandbox->node;
    sandbox->is_settled = false;
    if (sandbox->changed_prev || node->stopping)
        return;
    if (!node->changed)
        event_active(node->advance, 0, 0);
    DL_APPEND2(node->changed, sandbox, changed_prev, changed_next);
}

void sandbox_doom(struct sandbox *sandbox, const Dsec__V1__Ending *ending)
{
    if (sandbox->slot.record->ending)
        return;
    if (ending->detail[0])
        log_warning_about(SANDBOX_SUBJECT(sandbox), "the sandbox ends: %s", ending->detail);
    slot_doom(&sandbox->slot, ending);
    sandbox->unsaved = true;
    sandbox_changed(sandbox);
}

void sandbox_doom_for(struct sandbox *sandbox, Dsec__V1__EndReason reason, const char *detail)
{
    Dsec__V1__Ending ending = DSEC__V1__ENDING__INIT;
    ending.reason = reason;
    ending.agent_caused = reason == DSEC__V1__END_REASON__END_WRECKED;
    ending.detail = (char *)detail;
    sandbox_doom(sandbox, &ending);
}

void sandbox_use(struct sandbox *sandbox)
{
    sandbox->slot.users++;
}

void sandbox_unuse(struct sandbox *sandbox)
{
    sandbox->slot.users--;
    sandbox_changed(sandbox);
}

void sandboxes_obey(struct node *node, const Dsec__V1__Order *order)
{
    struct sandbox *sandbox = sandbox_find(node, order->subject->sandbox_id);
    if (!sandbox) {
        struct slot slot;
        slot_init(&slot, order->subject);
        sandbox = sandbox_add(node, &slot);
    }
    if (!slot_obey(&node->core, &sandbox->slot, order, clock_now_ms()))
        return;
    sandbox->unsaved = true;
    calls_refuse_preempted(sandbox);
    sandbox_changed(sandbox);
}

void sandbox_put_report(struct sandbox *sandbox, struct slot_report *report)
{
    const Dsec__V1__SlotRecord *record = sandbox->slot.record;
    SCOPED_MEMORY char *key = text_format("%s/%s", record->subject->project, record->subject->job);
    report->event.time_ms = clock_wall_ms();
    journal_put_letter(sandbox->node->journal, BUS_EVENTS, record->state->partition, key,
                       &report->event);
}

/* Commits the sandbox's record together with all that the log must hear. */
static void save(struct sandbox *sandbox, int64_t now_ms)
{
    struct node *node = sandbox->node;
    Dsec__V1__SlotRecord *record = sandbox->slot.record;
    const Dsec__V1__SlotState before = *record->state;

    bool has_violations = violations_put(sandbox, now_ms);
    grader_put_verdict(sandbox);
    struct slot_report report;
    while (slot_next_report(&node->core, &sandbox->slot, now_ms, &report))
        sandbox_put_report(sandbox, &report);
    bool has_reports = record->state->sequence != before.sequence;
    sandbox->unsaved |= record->state->squeezed != before.squeezed;
    if (!has_reports && !sandbox->unsaved)
        return;

    journal_put_slot(node->journal, record);
    sandbox->unsaved = node_commit(node, NULL) < 0;
    if (sandbox->unsaved) {
        *record->state = before;
        return;
    }
    if (has_violations)
        violations_told(sandbox, now_ms);
    if (record->ending && sandbox->slot.action != SLOT_START)
        grader_free(sandbox);
    if (has_reports && node->acting >= CROWD_ACTIONS)
        outbox_send_in_turn(node->outbox);
    else if (has_reports)
        outbox_send_now(node->outbox);
}

static void forget_in(struct node *node, int64_t delay_ms)
{
    const struct timeval delay = {delay_ms / 1000, delay_ms % 1000 * 1000};
    if (!evtimer_pending(node->forget, NULL))
        (void)evtimer_add(node->forget, &delay);
}

static void sort_into_list(struct sandbox *sandbox, int64_t now_ms)
{
    Dsec__V1__SlotRecord *record = sandbox->slot.record;
    bool is_tombstone = slot_is_tombstone(&sandbox->slot) && !sandbox->unsaved;
    if (is_tombstone == (sandbox->buried_at_ms != 0))
        return;
    struct sandbox **list = list_of(sandbox);
    DL_DELETE(*list, sandbox);
    sandbox->buried_at_ms = is_tombstone ? now_ms : 0;
    list = list_of(sandbox);
    DL_APPEND(*list, sandbox);
    if (is_tombstone) {
        protobuf_free(pointer_move(&record->answer));
        usage_free(pointer_move(&sandbox->samples));
        forget_in(sandbox->node, FORGET_INTERVAL_MS);
    }
}

static void advance(struct sandbox *sandbox, int64_t now_ms)
{
    struct slot *slot = &sandbox->slot;
    worker_advance(sandbox);
    if (slot->record->ending) {
        if (sandbox->awaits_hello)
            sandbox_action_done(sandbox);
        sandbox_disconnect(sandbox);
    }
    captures_advance(sandbox);
    machine_advance(sandbox);
    save(sandbox, now_ms);
    bool must_wait =
        sandbox->unsaved || (sandbox->node->releasing_layers &&
                             slot->record->state->phase == DSEC__V1__PHASE__PHASE_ADMITTED);
    /* Dying needs no record first, and it may free the disk that the journal lacks. */
    if ((!must_wait || slot->record->ending) && now_ms >= sandbox->retry_at_ms)
        sandbox_act(sandbox, slot_next_action(slot));
    sandbox->node->acting -= sandbox->is_acting;
    sandbox->is_acting = slot->action != SLOT_NOTHING;
    sandbox->node->acting += sandbox->is_acting;
    sort_into_list(sandbox, now_ms);
    alarm_set(sandbox, now_ms);
}

static void on_advance(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct node *node = context;
    int64_t began_us = clock_now_us();
    for (int64_t now_us = began_us; node->changed; now_us = clock_now_us()) {
        if (now_us - began_us >= SLICE_US) {
            (void)evtimer_add(node->advance, &(struct timeval){0}); /* After the loop has polled. */
            return;
        }
        struct sandbox *sandbox = node->changed;
        DL_DELETE2(node->changed, sandbox, changed_prev, changed_next);
        sandbox->changed_prev = NULL;
        advance(sandbox, now_us / 1000);
    }
}

static void forget_tombstones(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct node *node = context;
    int64_t began_us = clock_now_us();
    int64_t before_ms = began_us / 1000 - config_ms(node->service->config, "node.remember");
    struct sandbox *sandbox, *next;
    bool has_forgotten = false, has_more = false;
    DL_FOREACH_SAFE(node->tombstones, sandbox, next) {
        bool crowded = HASH_COUNT(node->sandboxes) > node->core.reserved.sandboxes + TOMBSTONES_MAX;
        has_more = has_forgotten && clock_now_us() - began_us >= SLICE_US;
        if (has_more || (!crowded && sandbox->buried_at_ms > before_ms))
            break;
        if (sandbox->slot.users > 0 || sandbox->slot.holds > 0 || sandbox->changed_prev)
            continue;
        journal_forget_slot(node->journal, sandbox->id);
        sandbox_free(sandbox);
        has_forgotten = true;
    }
    if (has_forgotten)
        (void)node_commit(node, NULL);
    if (node->tombstones)
        forget_in(node, has_more ? FORGET_PAUSE_MS : FORGET_INTERVAL_MS);
}

bool sandbox_is_up(const struct sandbox *sandbox)
{
    return sandbox->box && !sandbox->slot.record->ending && sandbox->slot.action != SLOT_START &&
           sandbox->slot.action != SLOT_ADOPT;
}

bool sandbox_is_reserved(const struct sandbox *sandbox)
{
    const Dsec__V1__Plan *plan = sandbox->slot.record->plan;
    return plan && (plan->grading || plan->spec->worker);
}

/* Start-up */

static bool restore(void *context, UNUSED const char *id, void *message)
{
    struct node *node = context;
    Dsec__V1__SlotRecord *record = message;
    struct slot slot;
    slot_restore(&node->core, &slot, record, clock_now_ms());
    struct sandbox *sandbox = sandbox_add(node, &slot);
    /* If the start was cut short, a part of the sandbox may exist. */
    sandbox->may_have_remains = true;
    if (slot.needs_adoption)
        secrets_recover(sandbox);
    sandbox_changed(sandbox);
    return true;
}

struct stray {
    const struct node_backend *backend;
    struct backend_box *box;
    struct stray *prev, *next;
};

static void on_stray_destroyed(void *context, const struct dsec_error *failure)
{
    struct stray *stray = context;
    if (failure)
        log_warning("destroy a sandbox that the journal does not know: %s", failure->text);
    stray->backend->ops->release(stray->box);
    DL_DELETE(stray->backend->node->strays, stray);
    free(stray);
}

static void destroy_if_stray(void *context, const char *id)
{
    const struct node_backend *backend = context;
    struct node *node = backend->node;
    struct dsec_error err;
    SCOPED_MEMORY struct stray *stray = memory_new(1, sizeof(*stray));
    if (sandbox_find(node, id))
        return;
    network_remove(node->network, id);
    if (backend->ops->box_new(backend->handle, id, NULL, &stray->box, &err) < 0) {
        log_warning("%s", err.text);
        return;
    }
    stray->backend = backend;
    DL_APPEND(node->strays, stray);
    struct backend_box *box = stray->box;
    backend->ops->destroy(box, NULL, on_stray_destroyed, pointer_move(&stray));
}

int sandboxes_open(struct node *node, struct dsec_error *err)
{
    node->advance = event_new(node->service->loop, -1, 0, on_advance, node);
    node->forget = evtimer_new(node->service->loop, forget_tombstones, node);

    if (journal_list_slots(node->journal, restore, node, err) < 0)
        return err->code;
    struct sandbox *sandbox;
    DL_FOREACH(node->living, sandbox) {
        uint64_t *count = &sandbox->slot.record->usage->steps;
        if (journal_count_steps(node->journal, sandbox->id, count, err) < 0)
            return err->code;
    }
    if (steps_restore(node, err) < 0)
        return err->code;
    for (struct node_backend *each = node->backends; each->ops; each++)
        if (each->ops->list(each->handle, destroy_if_stray, each, err) < 0)
            return err->code;
    return 0;
}

void sandboxes_close(struct node *node)
{
    struct sandbox *sandbox, *next;
    HASH_ITER(hh, node->sandboxes, sandbox, next) {
        link_free(pointer_move(&sandbox->link));
        calls_drop(sandbox->calls);
        steps_drop(sandbox);
        grader_free(sandbox);
    }
    HASH_ITER(hh, node->sandboxes, sandbox, next) {
        sandbox_free(sandbox);
    }
    struct stray *stray, *next_stray;
    DL_FOREACH_SAFE(node->strays, stray, next_stray) {
        free(stray);
    }
    if (node->forget) {
        event_free(node->forget);
        event_free(node->advance);
    }
}
