#include "services/placer/fleet.h"

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/devices.h"

/* Makes nodes without limits comparable. */
enum { NOMINAL_SANDBOXES = 100000 };

void fleet_clear(struct fleet *fleet)
{
    HASH_CLEAR(hh, fleet->by_name);
    for (size_t i = 0; i < fleet->count; i++) {
        protobuf_free(fleet->nodes[i]->status);
        protobuf_free(fleet->nodes[i]->stored);
        free(fleet->nodes[i]);
    }
    free(fleet->nodes);
    fleet->nodes = NULL;
    fleet->count = 0;
}

struct fleet_node *fleet_find(const struct fleet *fleet, const char *name)
{
    struct fleet_node *node;
    HASH_FIND_STR(fleet->by_name, name, node);
    return node;
}

void fleet_recount(const struct fleet *fleet, struct fleet_node *node)
{
    if (node)
        node->own = fleet->own(fleet->context, node->status);
}

static struct model_resources resources_from(const Dsec__V1__Resources *message)
{
    if (!message)
        return (struct model_resources){0};
    return (struct model_resources){message->cpu_millis, message->memory_mb, message->disk_mb,
                                    message->sandboxes, message->base_mb};
}

/* In a full fleet a new node takes the place of one that has long been gone. NULL if none has. */
static struct fleet_node *find_place(struct fleet *fleet, int64_t now_ms)
{
    if (fleet->count < FLEET_NODES_MAX) {
        fleet->nodes = memory_resize(fleet->nodes, fleet->count + 1, sizeof(void *));
        return fleet->nodes[fleet->count++] = memory_new(1, sizeof(struct fleet_node));
    }
    for (size_t i = 0; i < fleet->count; i++)
        if (now_ms - fleet->nodes[i]->heard_ms > FLEET_GONE_MS)
            return fleet->nodes[i];
    return NULL;
}

bool fleet_hear(struct fleet *fleet, const Dsec__V1__NodeStatus *status, int64_t now_ms)
{
    struct dsec_error ignored;
    if (check_name(NAME_NODE, status->name, &ignored) < 0 || !check_is_address(status->address) ||
        status->n_devices > DEVICES_MAX || status->n_labels > CHECK_LABELS_MAX)
        return false;
    struct fleet_node *node = fleet_find(fleet, status->name);
    if (!node) {
        node = find_place(fleet, now_ms);
        if (!node)
            return false;
    } else if (status->incarnation < node->status->incarnation &&
               now_ms - node->heard_ms <= FLEET_SILENCE_MS) {
        return true;
    }
    if (status->stored || !node->status || status->incarnation != node->status->incarnation) {
        protobuf_free(node->stored);
        node->stored = protobuf_clone(status->stored);
    }
    Dsec__V1__NodeStatus kept = *status;
    kept.stored = NULL;
    kept.n_holdings = 0;
    if (node->status)
        HASH_DEL(fleet->by_name, node);
    protobuf_free(node->status);
    node->status = protobuf_clone(&kept);
    HASH_ADD_KEYPTR(hh, fleet->by_name, node->status->name, strlen(status->name), node);
    node->heard_ms = now_ms;
    fleet_recount(fleet, node);
    node->foreign = resources_from(status->reserved);
    model_resources_subtract(&node->foreign, &node->own);
    return true;
}

static struct devices devices_of(const Dsec__V1__NodeStatus *node)
{
    return (struct devices){node->devices, node->n_devices};
}

bool fleet_node_offers(const Dsec__V1__NodeStatus *node, const Dsec__V1__SandboxSpec *spec)
{
    for (size_t i = 0; i < spec->n_node_labels; i++)
        if (!text_listed(node->labels, node->n_labels, spec->node_labels[i]))
            return false;
    return text_listed(node->backends, node->n_backends, spec->backend) &&
           (!*spec->runtime || text_listed(node->runtimes, node->n_runtimes, spec->runtime)) &&
           devices_offer(devices_of(node), DEVICE_WISHES(spec));
}

bool fleet_offers(const struct fleet *fleet, const Dsec__V1__SandboxSpec *spec)
{
    for (size_t i = 0; i < fleet->count; i++)
        if (fleet_node_offers(fleet->nodes[i]->status, spec))
            return true;
    return false;
}

static double larger_share(double share, uint64_t part, uint64_t whole)
{
    return whole > 0 && (double)part / (double)whole > share ? (double)part / (double)whole : share;
}

double fleet_share_of_limits(const struct fleet_node *node, const struct model_resources *used)
{
    struct model_resources capacity = resources_from(node->status->capacity);
    double share = larger_share(0, used->cpu_millis, capacity.cpu_millis);
    share = larger_share(share, used->memory_mb, capacity.memory_mb);
    share = larger_share(share, used->disk_mb, capacity.disk_mb);
    return larger_share(share, used->sandboxes,
                        capacity.sandboxes ? capacity.sandboxes : NOMINAL_SANDBOXES);
}

double fleet_share(const struct fleet_node *node, const struct model_resources *used)
{
    double share = fleet_share_of_limits(node, used);
    const Dsec__V1__MemoryUse *memory = node->status->memory;
    if (!memory)
        return share;
    /* What the heartbeat did not count has been placed since, and is yet to be measured. */
    struct model_resources fresh = *used, counted = resources_from(node->status->reserved);
    model_resources_subtract(&fresh, &counted);
    return larger_share(share,
                        memory->taken_mb + model_resources_expected_mb(&fresh, memory->guess_mb),
                        memory->budget_mb ? memory->budget_mb : 1);
}

struct model_resources fleet_use(const struct fleet_node *node)
{
    struct model_resources used = node->own;
    model_resources_add(&used, &node->foreign);
    model_resources_add(&used, &node->in_flight);
    return used;
}

double fleet_load_with(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec)
{
    struct model_resources used = fleet_use(node);
    struct model_resources wanted = model_resources_of(spec);
    model_resources_add(&used, &wanted);
    return fleet_share(node, &used);
}

bool fleet_is_open(const struct fleet_node *node, int64_t now_ms)
{
    return now_ms - node->heard_ms <= FLEET_SILENCE_MS && !node->status->closed;
}

bool fleet_has_room(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec,
                    int64_t now_ms)
{
    return fleet_is_open(node, now_ms) && now_ms >= node->declined_until_ms &&
           fleet_node_offers(node->status, spec) && fleet_load_with(node, spec) <= 1 &&
           devices_choose(devices_of(node->status), DEVICE_WISHES(spec), NULL);
}

size_t fleet_addresses(struct fleet *fleet, char **ret_addresses, size_t count)
{
    int64_t latest_ms = 0;
    for (size_t i = 0; i < fleet->count; i++)
        if (fleet->nodes[i]->heard_ms > latest_ms)
            latest_ms = fleet->nodes[i]->heard_ms;
    size_t found = 0, first = rng_below(&fleet->rng, fleet->count);
    for (int reluctance = 0; found == 0 && reluctance <= 2; reluctance++) {
        for (size_t i = 0; i < fleet->count && found < count; i++) {
            const struct fleet_node *node = fleet->nodes[(first + i) % fleet->count];
            if (latest_ms - node->heard_ms <= FLEET_SILENCE_MS &&
                reluctance == (node->status->cordoned ? 2 : node->status->overflow != 0))
                ret_addresses[found++] = node->status->address;
        }
    }
    return found;
}
