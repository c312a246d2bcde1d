/* Sandboxes without a node. Lanes take turns, and within a lane the oldest that fits goes first. */
#include <inttypes.h>
#include <utlist.h>

#include "common/base/text.h"
#include "services/placer/private.h"

enum {
    PASS_MS = 250,
    /* How many try when there may be new room, and how many more after each that found some. */
    TRIES = 4,
    /* A short create_timeout is not meant to cut off a claim that is on its way. */
    CLAIM_GRACE_MS = 5000,
    SEND_GIVE_UP = 1,
};

void waiting_add(struct partition *partition, const struct model_sandbox *sandbox)
{
    struct placer *placer = partition->placer;
    struct lane *lane = lane_of(partition, sandbox->episode->job->project);
    if (!lane->tree)
        lane_join(lane);
    struct agenda_item *item = agenda_wake(&lane->waiting, sandbox->id);
    if (item->since_ms == 0)
        item->since_ms = placer->outlet->now_ms;
}

static void wake_some(struct lane *lane, const struct agenda_item *item)
{
    for (int i = 0; item && i < TRIES; item = item->hh.next, i++)
        agenda_wake(&lane->waiting, item->id);
}

static void give_up(const struct lane *lane, const struct model_sandbox *sandbox,
                    struct hindrance hindrance)
{
    const Dsec__V1__Plan *plan = sandbox->plan->message;
    const Dsec__V1__SandboxSpec *spec = plan->spec;
    char detail[DETAIL_SIZE] = "";
    Dsec__V1__Ending ending = ending_of(DSEC__V1__END_REASON__END_NO_ROOM, detail);
    if (hindrance.project) {
        quota_explain(hindrance, plan, detail, sizeof(detail));
        ending.code = DSEC__V1__ERROR_CODE__ERROR_QUOTA;
    } else if (hindrance.what == HINDRANCE_ALLOWANCE) {
        text_put(detail, sizeof(detail),
                 "the placers did not agree on the quota of project %s within create_timeout",
                 lane->project);
    } else {
        text_put(detail, sizeof(detail),
                 "no node%s had%s room for %g CPUs, %" PRIu32 " MB of memory and %" PRIu32
                 " MB of disk%s within create_timeout",
                 spec->n_node_labels ? " with its labels" : "",
                 spec->n_devices ? " its devices free, and" : "", spec->cpu_millis / 1000.0,
                 spec->memory_mb, spec->disk_mb,
                 *plan->snapshot ? " beside its parent"
                 : *spec->link   ? " beside its linked sandboxes"
                                 : "");
    }
    outlet_reap(lane->partition->placer->outlet, lane->partition->model, sandbox, &ending);
}

/* Returns whether it has given up, now or before. */
static bool consider_giving_up(const struct lane *lane, const struct model_sandbox *sandbox,
                               struct agenda_item *item, struct hindrance hindrance)
{
    const struct outlet *outlet = lane->partition->placer->outlet;
    const struct model_sandbox *source = place_source(lane->partition, sandbox->plan->message);
    bool orphaned = source && source->ending;
    int64_t grace_ms = hindrance.what == HINDRANCE_ALLOWANCE ? CLAIM_GRACE_MS : 0;
    if (!orphaned && hindrance.what != HINDRANCE_TOO_LARGE &&
        outlet->wall_ms - grace_ms < sandbox->deadline_ms)
        return false;
    if (!agenda_should_send(item, SEND_GIVE_UP, sandbox->attempt, outlet->now_ms))
        return true;
    if (orphaned)
        outlet_reap(outlet, lane->partition->model, sandbox, source->ending);
    else
        give_up(lane, sandbox, hindrance);
    return true;
}

static struct hindrance try_once(struct lane *lane, const struct model_sandbox *sandbox,
                                 const struct place *place)
{
    if (lane->hindered_plan == sandbox->plan)
        return lane->hindrance;
    struct hindrance hindrance = place_try(lane->partition, place);
    if (hindrance.what && !*place->plan->spec->link) {
        lane->hindered_plan = sandbox->plan;
        lane->hindrance = hindrance;
    }
    return hindrance;
}

static int64_t visit(void *context, struct agenda_item *item)
{
    struct lane *lane = context;
    struct partition *partition = lane->partition;
    const struct outlet *outlet = partition->placer->outlet;
    const struct model_sandbox *sandbox = model_sandbox(partition->model, item->id);
    if (text_equal(lane->head, item->id))
        *lane->head = '\0';
    if (!sandbox || sandbox->host || sandbox->ending || place_in_flight(partition, item->id))
        return AGENDA_DONE;
    if (model_sandbox_want(sandbox) == DSEC__V1__WANT__WANT_PREEMPTED) {
        consider_giving_up(lane, sandbox, item, (struct hindrance){.what = HINDRANCE_ROOM});
        return AGENDA_WHEN_WOKEN;
    }
    Dsec__V1__Subject subject = describe_subject((struct model_parts){.sandbox = sandbox});
    const struct place place = {
        lane,     sandbox->episode->job, sandbox->episode, sandbox->plan->message,
        &subject, sandbox->attempt + 1};
    struct hindrance hindrance = try_once(lane, sandbox, &place);
    if (!hindrance.what) {
        lane->tree->since_ms = lane->since_ms = outlet->wall_ms;
        wake_some(lane, item->hh.next);
        return AGENDA_DONE;
    }
    if (consider_giving_up(lane, sandbox, item, hindrance))
        return AGENDA_WHEN_WOKEN;
    if (hindrance.what == HINDRANCE_ALLOWANCE)
        lane->need = amounts_max(lane->need, amounts_of_plan(place.plan));
    partition->placer->quotas_due |= hindrance.what != HINDRANCE_ROOM;
    if (!*lane->head) {
        text_put(lane->head, sizeof(lane->head), "%s", item->id);
        bids_make(&place, hindrance, outlet->now_ms - item->since_ms);
    }
    return AGENDA_WHEN_WOKEN;
}

static void begin_flush(struct lane *lane, bool stirred)
{
    int64_t now_ms = lane->partition->placer->outlet->now_ms;
    lane->hindered_plan = NULL;
    if (now_ms >= lane->pass_ms) {
        lane->pass_ms = now_ms + PASS_MS;
        *lane->head = '\0';
        lane->need = (struct amounts){0};
        bids_count_elsewhere(lane);
        agenda_wake_first(&lane->waiting, SIZE_MAX);
    } else if (stirred) {
        agenda_wake_first(&lane->waiting, TRIES);
    }
}

static struct lane *next_in_turn(const struct placer *placer)
{
    struct lane *best = NULL;
    for (struct lane *lane = placer->waiting; lane; lane = lane->next)
        if (lane->waiting.woken && lane->partition->barrier.passed > 0 &&
            (!best || bids_lane_first(lane, best)))
            best = lane;
    return best;
}

void waiting_flush(struct placer *placer)
{
    struct lane *lane;
    DL_FOREACH(placer->waiting, lane)
        begin_flush(lane, placer->stirred);
    placer->stirred = false;
    while ((lane = next_in_turn(placer))) {
        uint64_t placed = placer->counters.placed;
        while (placer->counters.placed == placed && agenda_step(&lane->waiting, visit, lane))
            continue;
        if (!lane->waiting.items)
            lane_leave(lane);
        else if (!lane->waiting.woken && !*lane->head)
            bids_withdraw(lane);
    }
}
