/* Finds nodes for sandboxes, and repeats their orders until the log confirms them. */
#include "common/base/memory.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "services/placer/private.h"

enum { SEND_ORDER = 1 };

static struct flight *find_flight(const struct partition *partition, const char *sandbox_id)
{
    struct flight *flight;
    HASH_FIND_STR(partition->flights, sandbox_id, flight);
    return flight;
}

static void land(struct partition *partition, struct flight *flight)
{
    if (flight->node)
        model_resources_subtract(&flight->node->in_flight, &flight->resources);
    flight->lane->in_flight = amounts_minus(flight->lane->in_flight, flight->amounts);
    flight->lane->users--;
    agenda_wake(&partition->sandboxes, flight->sandbox_id);
    HASH_DEL(partition->flights, flight);
    free(flight);
}

static void take_off(struct partition *partition, const struct place *place,
                     struct fleet_node *node, Dsec__V1__SandboxPlaced *placed)
{
    const struct outlet *outlet = partition->placer->outlet;
    struct flight *flight = find_flight(partition, place->subject->sandbox_id);
    if (flight)
        land(partition, flight);
    flight = memory_new(1, sizeof(*flight));
    text_put(flight->sandbox_id, MODEL_ID_SIZE, "%s", place->subject->sandbox_id);
    flight->node = node;
    flight->resources = model_resources_of(place->plan->spec);
    flight->lane = place->lane;
    if (!model_carrier(partition->model, place->job, place->plan))
        flight->amounts = amounts_of_plan(place->plan);
    place->lane->in_flight = amounts_plus(place->lane->in_flight, flight->amounts);
    place->lane->users++;
    flight->lost_ms = outlet->now_ms + READ_BACK_MS;
    HASH_ADD_STR(partition->flights, sandbox_id, flight);
    if (node)
        model_resources_add(&node->in_flight, &flight->resources);

    placed->attempt = place->attempt;
    Dsec__V1__Event event = DSEC__V1__EVENT__INIT;
    event.subject = place->subject;
    SET_BODY(event, EVENT, PLACED, placed, placed);
    outlet_append(outlet, partition->model, (struct model_parts){0}, &event);
    partition->placer->counters.placed++;
}

static bool needs_subject(const Dsec__V1__Plan *plan)
{
    return plan->grading && !plan->grading->kept;
}

const struct model_sandbox *place_source(const struct partition *partition,
                                         const Dsec__V1__Plan *plan)
{
    if (needs_subject(plan))
        return model_sandbox(partition->model, plan->grading->subject_id);
    return *plan->snapshot ? model_sandbox(partition->model, plan->parent_id) : NULL;
}

static const struct model_host *link_host(const struct place *place)
{
    return place->episode ? model_link_host(place->episode, place->plan->spec->link) : NULL;
}

const struct model_host *place_pin(const struct partition *partition, const struct place *place)
{
    const struct model_sandbox *source = place_source(partition, place->plan);
    return source ? source->host : link_host(place);
}

static bool has_source(const struct partition *partition, const struct place *place)
{
    const struct model_sandbox *source = place_source(partition, place->plan);
    return source && !source->ending && source->host;
}

/* NULL if no node has room. */
static struct fleet_node *find_node(struct partition *partition, const struct place *place)
{
    struct fleet *fleet = &partition->placer->fleet;
    int64_t now_ms = partition->placer->outlet->now_ms;
    const struct model_host *pin = place_pin(partition, place), *linked = link_host(place);
    if (*place->plan->snapshot && (!has_source(partition, place) || (linked && linked != pin)))
        return NULL;
    struct rivals rivals = bids_ahead_of(place->lane);
    if (!pin)
        return pick_node(fleet, place->plan, rivals, now_ms);
    struct fleet_node *node = fleet_find(fleet, pin->name);
    return node && node->status->incarnation == pin->incarnation &&
                   pick_allows(node, place->plan->spec, rivals, now_ms)
               ? node
               : NULL;
}

struct hindrance place_try(struct partition *partition, const struct place *place)
{
    static const struct hindrance no_room = {.what = HINDRANCE_ROOM};
    /* Until then, the catalog may have quotas that this placer has not read. */
    if (partition->barrier.passed == 0)
        return no_room;
    bool limited = false;
    struct hindrance hindrance = quota_check(partition, place, &limited);
    /* It claims nothing while it could not use it. */
    if (hindrance.what == HINDRANCE_ALLOWANCE && !needs_subject(place->plan) &&
        !find_node(partition, place))
        return no_room;
    if (hindrance.what)
        return hindrance;
    Dsec__V1__SandboxPlaced placed = DSEC__V1__SANDBOX_PLACED__INIT;
    placed.limited = limited;
    placed.terms = catalog_projects(partition->placer->options.catalog)->terms;
    /* Its event would lose. */
    if (placed.terms < partition->model->terms)
        return no_room;
    struct fleet_node *node = NULL;
    if (needs_subject(place->plan)) {
        /* It goes to its subject, room or not: the sandboxes that fill the node are waiting for it.
         */
        if (!has_source(partition, place))
            return no_room;
        const struct model_host *host = place_pin(partition, place);
        placed.node = host->name;
        placed.incarnation = host->incarnation;
        placed.address = host->address;
    } else {
        node = find_node(partition, place);
        if (!node)
            return no_room;
        placed.node = node->status->name;
        placed.incarnation = node->status->incarnation;
        placed.address = node->status->address;
    }
    take_off(partition, place, node, &placed);
    return hindrance;
}

bool place_in_flight(const struct partition *partition, const char *sandbox_id)
{
    return find_flight(partition, sandbox_id) != NULL;
}

void place_read_back(struct partition *partition, const Dsec__V1__Event *event, bool won)
{
    if (event->body_case == DSEC__V1__EVENT__BODY_PLACED) {
        struct flight *flight = find_flight(partition, event->subject->sandbox_id);
        if (flight)
            land(partition, flight);
    } else if (event->body_case == DSEC__V1__EVENT__BODY_DECLINED && won) {
        struct fleet_node *node = fleet_find(&partition->placer->fleet, event->report->node);
        fleet_recount(&partition->placer->fleet, node);
        if (node)
            node->declined_until_ms = partition->placer->outlet->now_ms + FLEET_DECLINED_MS;
    }
}

static int64_t visit_sandbox(void *context, struct agenda_item *item)
{
    struct partition *partition = context;
    const struct outlet *outlet = partition->placer->outlet;
    const struct model_sandbox *sandbox = model_sandbox(partition->model, item->id);
    if (!sandbox || sandbox->ending || sandbox->confirmed)
        return AGENDA_DONE;
    if (!sandbox->host) {
        waiting_add(partition, sandbox);
        return AGENDA_DONE;
    }
    if (!agenda_should_send(item, SEND_ORDER, sandbox->order_offset, outlet->now_ms))
        return item->retry_at_ms;
    if (!sandbox->started && outlet->wall_ms - PLACER_START_GRACE_MS >= sandbox->deadline_ms) {
        Dsec__V1__Ending ending = ending_of(DSEC__V1__END_REASON__END_START_FAILED,
                                            "it did not start within create_timeout");
        ending.code = DSEC__V1__ERROR_CODE__ERROR_UNAVAILABLE;
        outlet_condemn(outlet, partition->model, sandbox, &ending);
    } else {
        outlet_order(outlet, partition->model, sandbox);
        partition->placer->counters.orders++;
    }
    return item->retry_at_ms;
}

void place_tick(struct partition *partition)
{
    int64_t now_ms = partition->placer->outlet->now_ms;
    while (partition->flights && partition->flights->lost_ms <= now_ms)
        land(partition, partition->flights);
    agenda_wake_due(&partition->sandboxes, now_ms);
}

void place_flush(struct partition *partition)
{
    agenda_run(&partition->sandboxes, visit_sandbox, partition);
}

void place_clear(struct partition *partition)
{
    while (partition->flights)
        land(partition, partition->flights);
    agenda_clear(&partition->sandboxes);
}
