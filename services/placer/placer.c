/* The core's entrances, and its partitions. */
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/model/check.h"
#include "services/placer/private.h"

static struct model_resources own_resources(void *context, const Dsec__V1__NodeStatus *node)
{
    const struct placer *placer = context;
    struct model_resources sum = {0};
    for (struct partition *partition = placer->partitions; partition; partition = partition->next) {
        const struct model_host *host = model_host(partition->model, node->name, node->incarnation);
        if (host)
            model_resources_add(&sum, &host->reserved);
    }
    return sum;
}

static void recount_all(struct fleet *fleet)
{
    for (size_t i = 0; i < fleet->count; i++)
        fleet_recount(fleet, fleet->nodes[i]);
}

struct placer *placer_new(const struct placer_options *options)
{
    struct placer *placer = memory_new(1, sizeof(*placer));
    placer->options = *options;
    placer->outlet = options->outlet;
    placer->fleet = (struct fleet){.rng = {options->seed}, .own = own_resources, .context = placer};
    placer->fleet.started_ms = options->outlet->now_ms;
    return placer;
}

void placer_free(struct placer *placer)
{
    if (!placer)
        return;
    while (placer->partitions)
        placer_release(placer, placer->partitions->model->partition);
    bids_forget(placer, -1, INT64_MAX);
    free(placer->rivals.bids);
    fleet_clear(&placer->fleet);
    free(placer);
}

static struct partition *find_partition(const struct placer *placer, int32_t number)
{
    struct partition *partition = placer->partitions;
    while (partition && partition->model->partition != number)
        partition = partition->next;
    return partition;
}

static void job_changed(void *context, const struct model_job *job)
{
    pending_wake_waiters(context, job->id);
}

static void episode_changed(void *context, const struct model_episode *episode)
{
    pending_wake_waiters(context, episode->id);
}

static void sandbox_changed(void *context, const struct model_sandbox *sandbox)
{
    struct partition *partition = context;
    pending_wake_waiters(partition, sandbox->id);
    if (sandbox->episode->job->settling_count == 0)
        pending_wake_waiters(partition, sandbox->episode->job->id);
    agenda_wake(&partition->sandboxes, sandbox->id);
    struct placer *placer = partition->placer;
    bool has_left = sandbox->host && !model_sandbox_live(sandbox);
    placer->stirred |= has_left;
    if (has_left || (sandbox->host && !sandbox->started))
        fleet_recount(&placer->fleet, fleet_find(&placer->fleet, sandbox->host->name));
}

static void event_read(void *context, const Dsec__V1__Event *event, UNUSED int64_t offset, bool won)
{
    struct partition *partition = context;
    pending_read_back(partition, event);
    place_read_back(partition, event, won);
    if (event->body_case == DSEC__V1__EVENT__BODY_ALLOWANCE) {
        partition->allowance_due_ms = 0;
        partition->placer->stirred = partition->placer->quotas_due = true;
    }
}

void placer_adopt(struct placer *placer, struct model *model)
{
    static const struct model_observer observer = {job_changed, episode_changed, sandbox_changed,
                                                   event_read};
    placer_release(placer, model->partition);
    bids_forget(placer, model->partition, INT64_MAX);
    struct partition *partition = memory_new(1, sizeof(*partition));
    partition->placer = placer;
    partition->model = model;
    LL_APPEND(placer->partitions, partition);
    model_observe(model, &observer, partition);
    recount_all(&placer->fleet);
    for (struct model_sandbox *sandbox = model->sandboxes; sandbox; sandbox = sandbox->hh.next)
        if (!sandbox->confirmed)
            agenda_wake(&partition->sandboxes, sandbox->id);
}

void placer_release(struct placer *placer, int32_t partition)
{
    struct partition *owned = find_partition(placer, partition);
    if (!owned)
        return;
    model_observe(owned->model, NULL, NULL);
    while (owned->requests)
        pending_remove(owned, owned->requests);
    place_clear(owned);
    lanes_clear(owned);
    LL_DELETE(placer->partitions, owned);
    free(owned);
    recount_all(&placer->fleet);
}

void placer_read_request(struct placer *placer, int32_t partition, const void *data, size_t size,
                         int64_t offset)
{
    struct partition *owned = find_partition(placer, partition);
    if (!owned || model_request_answered(owned->model, offset))
        return;
    Dsec__V1__Request *request = protobuf_unpack(&dsec__v1__request__descriptor, data, size);
    if (!request || !check_is_request_id(request->id)) {
        placer->counters.skipped++;
        protobuf_free(request);
        return;
    }
    placer->counters.requests++;
    pending_add(owned, request, offset);
}

void placer_hear_node(struct placer *placer, const Dsec__V1__NodeStatus *status)
{
    if (!fleet_hear(&placer->fleet, status, placer->outlet->now_ms))
        placer->counters.skipped++;
}

void placer_hear_demand(struct placer *placer, const Dsec__V1__Demand *demand)
{
    if (!find_partition(placer, demand->partition) && !bids_hear(placer, demand))
        placer->counters.skipped++;
}

void placer_ends_found(struct placer *placer, int32_t partition, int64_t events_end,
                       int64_t catalog_end)
{
    struct partition *owned = find_partition(placer, partition);
    if (!owned)
        return;
    owned->barrier.asking = false;
    owned->barrier.events_end = events_end;
    owned->barrier.catalog_end = catalog_end;
}

void placer_ends_failed(struct placer *placer, int32_t partition)
{
    struct partition *owned = find_partition(placer, partition);
    if (owned)
        owned->barrier.failed = true;
}

void placer_tick(struct placer *placer)
{
    for (struct partition *partition = placer->partitions; partition; partition = partition->next) {
        pending_tick(partition);
        place_tick(partition);
        lanes_tick(partition);
    }
    bids_tick(placer);
    placer->quotas_due = true;
}

void placer_flush(struct placer *placer)
{
    struct partition *partition;
    if (placer->ledger_offset != placer->options.ledger->next_offset)
        placer->stirred = placer->quotas_due = true;
    placer->ledger_offset = placer->options.ledger->next_offset;
    /* Those that have waited get free room before new requests do. */
    LL_FOREACH(placer->partitions, partition)
        place_flush(partition);
    placer->quotas_due |= placer->stirred && placer->bids;
    waiting_flush(placer);
    /* Answers tell clients where the nodes are, so give the first heartbeat time to come. */
    bool answers = placer->fleet.count > 0 ||
                   placer->outlet->now_ms - placer->fleet.started_ms >= FLEET_KNOWN_MS;
    LL_FOREACH(placer->partitions, partition) {
        if (answers)
            pending_flush(partition);
        if (placer->quotas_due)
            allowance_flush(partition);
        bids_announce(partition);
    }
    placer->quotas_due = false;
    if (find_partition(placer, 0))
        allowance_checkpoint(placer);
}

struct placer_counters placer_counters(const struct placer *placer)
{
    struct placer_counters counters = placer->counters;
    for (struct partition *partition = placer->partitions; partition; partition = partition->next)
        counters.unanswered += HASH_COUNT(partition->requests);
    for (struct partition *partition = placer->partitions; partition; partition = partition->next)
        for (const struct lane *lane = partition->lanes; lane; lane = lane->hh.next)
            counters.waiting += HASH_COUNT(lane->waiting.items);
    return counters;
}
