#include "services/placer/pick.h"

#include "common/base/text.h"
#include "common/model/check.h"
#include "common/model/stored.h"

/* Whether the rival needs what a sandbox of this spec would take of the node. */
static bool is_kept_for(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec,
                        const Dsec__V1__Bid *rival, int64_t now_ms)
{
    bool named = text_equal(rival->node, node->status->name);
    if (!rival->wants_room || (!named && (rival->pinned || node->status->overflow)))
        return false;
    if (!(named && rival->gathers) && !fleet_has_room(node, rival->spec, now_ms))
        return false;
    if (spec->n_devices > 0 && rival->spec->n_devices > 0 &&
        (spec->exclusive_devices || rival->spec->exclusive_devices))
        return true;
    struct model_resources used = fleet_use(node);
    struct model_resources ours = model_resources_of(spec);
    struct model_resources theirs = model_resources_of(rival->spec);
    model_resources_add(&used, &ours);
    model_resources_add(&used, &theirs);
    return fleet_share(node, &used) > 1;
}

bool pick_allows(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec,
                 struct rivals rivals, int64_t now_ms)
{
    if (!fleet_has_room(node, spec, now_ms))
        return false;
    for (size_t i = 0; i < rivals.count; i++)
        if (is_kept_for(node, spec, rivals.bids[i], now_ms))
            return false;
    return true;
}

const struct fleet_node *pick_roomiest(const struct fleet *fleet, const Dsec__V1__SandboxSpec *spec,
                                       int64_t now_ms)
{
    struct model_resources wanted = model_resources_of(spec);
    const struct fleet_node *best = NULL;
    double best_load = 0;
    for (size_t i = 0; i < fleet->count; i++) {
        const struct fleet_node *node = fleet->nodes[i];
        if (node->status->overflow || !fleet_is_open(node, now_ms) ||
            !fleet_node_offers(node->status, spec) || fleet_share_of_limits(node, &wanted) > 1)
            continue;
        double load = fleet_load_with(node, spec);
        /* By name among equals, so that it stays the same one. */
        if (!best || load < best_load ||
            (load == best_load && strcmp(node->status->name, best->status->name) < 0)) {
            best = node;
            best_load = load;
        }
    }
    return best;
}

/* Each node counts by its scarcest resource, and all weigh the same. With none open, they are. */
static bool regulars_are_busy(struct fleet *fleet, int64_t now_ms)
{
    if (fleet->busy_ms == now_ms && ++fleet->busy_uses < fleet->count)
        return fleet->busy;
    double percents = 0, count = 0;
    for (size_t i = 0; i < fleet->count; i++) {
        const struct fleet_node *node = fleet->nodes[i];
        if (node->status->overflow || !fleet_is_open(node, now_ms))
            continue;
        struct model_resources used = fleet_use(node);
        percents += 100 * fleet_share(node, &used);
        count++;
    }
    fleet->busy_ms = now_ms;
    fleet->busy_uses = 0;
    return fleet->busy = count == 0 || percents / count > PICK_OVERFLOW_PERCENT + 1e-9;
}

static bool may_overflow(struct fleet *fleet, const struct fleet_node *node,
                         const Dsec__V1__Plan *plan, int64_t now_ms)
{
    for (size_t i = 0; i < plan->n_layers; i++)
        if (!stored_has(node->stored, plan->layers[i]->digest))
            return false;
    return now_ms - fleet->started_ms >= FLEET_KNOWN_MS && regulars_are_busy(fleet, now_ms);
}

/* The share of the plan's bytes that the node has. */
static double warmth(const struct fleet_node *node, const Dsec__V1__Plan *plan,
                     const uint64_t *keys)
{
    double had = 0, all = 0;
    for (size_t i = 0; i < plan->n_layers; i++) {
        double size = (double)plan->layers[i]->size_bytes + 1;
        all += size;
        if (stored_has_key(node->status->cached, keys[i]))
            had += size;
    }
    return all > 0 ? had / all : 0;
}

static double cost_of(const struct fleet_node *node, const Dsec__V1__Plan *plan, double warm_share)
{
    struct model_resources wanted = model_resources_of(plan->spec);
    return fleet_load_with(node, plan->spec) -
           warm_share * PICK_LAYER_SANDBOXES * fleet_share_of_limits(node, &wanted);
}

struct fleet_node *pick_node(struct fleet *fleet, const Dsec__V1__Plan *plan, struct rivals rivals,
                             int64_t now_ms)
{
    struct fleet_node *best = NULL;
    double best_cost = 0;
    size_t compared = 0;
    bool warm_compared = false;
    uint64_t keys[CHECK_LAYERS_MAX];
    for (size_t i = 0; i < plan->n_layers; i++)
        keys[i] = stored_key(plan->layers[i]->digest);
    /* A shuffle that stops after k nodes with room, and one that has most of the layers. */
    for (size_t i = 0; i < fleet->count && (compared < PICK_CHOICES || !warm_compared); i++) {
        size_t other = i + rng_below(&fleet->rng, fleet->count - i);
        struct fleet_node *node = fleet->nodes[other];
        fleet->nodes[other] = fleet->nodes[i];
        fleet->nodes[i] = node;
        double warm_share = warmth(node, plan, keys);
        bool warm = warm_share >= 0.5;
        if ((compared >= PICK_CHOICES && !warm) || !pick_allows(node, plan->spec, rivals, now_ms) ||
            (node->status->overflow && !may_overflow(fleet, node, plan, now_ms)))
            continue;
        compared++;
        warm_compared |= warm;
        double cost = cost_of(node, plan, warm_share);
        if (!best || cost < best_cost) {
            best = node;
            best_cost = cost;
        }
    }
    return best;
}
