#include "bench/simulated/node.h"

#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "common/bus/topics.h"
#include "common/model/outlet.h"

enum { SANDBOXES_MAX = 4096, OTHER_LAYERS = 200, KEY_DIGITS = 16 };
enum { MEMORY_MB = 1536 * 1024, SANDBOX_MB = 256 };

struct held {
    struct slot slot;
    struct node *node;
    int64_t action_ends_ms;
    struct held *prev, *next;
    UT_hash_handle hh;
};

void node_init(struct node *node, struct site *site, size_t number)
{
    *node = (struct node){.site = site};
    text_put(node->name, sizeof node->name, "simulated-%zu", number);
    node->core.node = node->name;
    node->core.incarnation = (uint64_t)clock_wall_ms();
    dsec__v1__resources__init(&node->core.capacity);
    dsec__v1__resources__init(&node->core.reserved);
    node->core.capacity.sandboxes = SANDBOXES_MAX;
    /* So that its heartbeats are as large as those of a node that has been in use. */
    stored_cache_init(&node->cached);
    for (int i = 0; i < OTHER_LAYERS; i++) {
        char digest[KEY_DIGITS + 1];
        random_hex(digest, sizeof digest);
        stored_cache_add(&node->cached, digest);
    }
}

void node_clear(struct node *node)
{
    struct held *held = node->held;
    HASH_CLEAR(hh, node->held);
    for (struct held *next; held; held = next) {
        next = held->hh.next;
        slot_clear(&held->slot);
        free(held);
    }
}

/* Without an outbox, a record that is lost would never come again. */
static void publish(const struct node *node, struct bus_destination destination,
                    const ProtobufCMessage *message)
{
    struct dsec_error err;
    if (bus_publish(node->site->bus, &destination, message, NULL, NULL, &err) < 0) {
        log_error("%s", err.text);
        abort();
    }
}

static void drive(struct held *held, int64_t now_ms)
{
    struct slot *slot = &held->slot;
    struct slot_report report;
    while (slot_next_report(&held->node->core, slot, now_ms, &report)) {
        char key[MODEL_KEY_SIZE];
        model_job_key(slot->record->subject->project, slot->record->subject->job, key);
        report.event.time_ms = clock_wall_ms();
        publish(held->node,
                (struct bus_destination){BUS_EVENTS, slot->record->state->partition, key},
                &report.event.base);
    }
    if (slot_next_action(slot) == SLOT_NOTHING)
        return;
    held->action_ends_ms = now_ms + NODE_ACTION_MS;
    DL_APPEND(held->node->site->acting, held);
}

static void cache_layers(struct node *node, const Dsec__V1__Plan *plan)
{
    for (size_t i = 0; i < plan->n_layers; i++)
        stored_cache_add(&node->cached, plan->layers[i]->digest);
}

void site_advance(struct site *site)
{
    int64_t now_ms = clock_now_ms();
    while (site->acting && site->acting->action_ends_ms <= now_ms) {
        struct held *held = site->acting;
        DL_DELETE(site->acting, held);
        if (held->slot.action == SLOT_START)
            cache_layers(held->node, held->slot.record->plan);
        slot_action_done(&held->node->core, &held->slot, false, now_ms);
        drive(held, now_ms);
    }
}

void node_obey(struct node *node, const Dsec__V1__Order *order)
{
    if (!slot_order_is_ours(&node->core, order))
        return;
    struct held *held = NULL;
    HASH_FIND_STR(node->held, order->subject->sandbox_id, held);
    if (!held) {
        held = memory_new(1, sizeof *held);
        held->node = node;
        slot_init(&held->slot, order->subject);
        const char *id = held->slot.record->subject->sandbox_id;
        HASH_ADD_KEYPTR(hh, node->held, id, strlen(id), held);
    }
    int64_t now_ms = clock_now_ms();
    if (slot_obey(&node->core, &held->slot, order, now_ms))
        drive(held, now_ms);
}

static Dsec__V1__MemoryUse measure_memory(struct node *node)
{
    uint64_t count = node->core.reserved.sandboxes, used_mb = count * SANDBOX_MB;
    const struct room_reading reading = {
        .total_mb = MEMORY_MB, .available_mb = MEMORY_MB - used_mb, .used_mb = used_mb};
    room_measure(&node->core.room, &reading, count, clock_now_ms());
    return room_describe(&node->core.room);
}

void node_beat(struct node *node)
{
    Dsec__V1__MemoryUse memory = measure_memory(node);
    Dsec__V1__Holding holdings[SLOT_HOLDINGS_MAX], *pointers[SLOT_HOLDINGS_MAX];
    Dsec__V1__NodeStatus status = DSEC__V1__NODE_STATUS__INIT;
    status.name = node->name;
    status.address = "127.0.0.1:0";
    status.incarnation = node->core.incarnation;
    status.capacity = &node->core.capacity;
    status.reserved = &node->core.reserved;
    status.memory = &memory;
    status.backends = (char *[]){"container"};
    status.labels = (char *[]){"simulated"};
    status.n_backends = status.n_labels = 1;
    status.cached = &node->cached.message;
    status.holdings = pointers;
    struct held *held = node->next_holding ? node->next_holding : node->held;
    for (; held && status.n_holdings < SLOT_HOLDINGS_MAX; held = held->hh.next) {
        pointers[status.n_holdings] = &holdings[status.n_holdings];
        status.n_holdings += slot_describe_holding(&held->slot, &holdings[status.n_holdings]);
    }
    node->next_holding = held;

    Dsec__V1__NodeBeat beat = DSEC__V1__NODE_BEAT__INIT;
    beat.version = MODEL_VERSION;
    beat.time_ms = clock_wall_ms();
    SET_BODY(beat, NODE_BEAT, STATUS, status, &status);
    publish(node, (struct bus_destination){BUS_NODES, 0, node->name}, &beat.base);
}

struct node_census node_census(const struct node *node)
{
    struct node_census census = {0};
    for (const struct held *held = node->held; held; held = held->hh.next) {
        census.running += held->slot.record->state->phase == DSEC__V1__PHASE__PHASE_RUNNING;
        census.paused += slot_is_frozen(&held->slot);
    }
    return census;
}
