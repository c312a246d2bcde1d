/* What the placer knows of the nodes. */
#pragma once

#include "common/base/random.h"
#include "common/model/model.h"
#include "dsec/v1/heartbeats.pb-c.h"

enum {
    FLEET_NODES_MAX = 4096,
    FLEET_SILENCE_MS = 5000,  /* A node that is silent for longer gets nothing new. */
    FLEET_GONE_MS = 600000,   /* After this long it may be forgotten. */
    FLEET_DECLINED_MS = 1000, /* One that declined a sandbox gets none for so long. */
    FLEET_KNOWN_MS = 3000,    /* Every live node has been heard this long after the start. */
};

struct fleet_node {
    Dsec__V1__NodeStatus *status;   /* The latest. */
    Dsec__V1__StoredLayers *stored; /* Likewise. May be NULL. */
    int64_t heard_ms;
    int64_t declined_until_ms;
    /* A heartbeat is old when it arrives, so it only tells what other placers have put there. */
    struct model_resources foreign;
    struct model_resources own;       /* As of the last fleet_recount(). */
    struct model_resources in_flight; /* Placements that this placer has not read back yet. */
    UT_hash_handle hh;
};

struct fleet {
    struct fleet_node **nodes;
    struct fleet_node *by_name;
    size_t count;
    struct rng rng;
    int64_t started_ms;
    /* Whether the regular nodes are busy. It is worked out anew each millisecond, and after as many
     * choices as there are nodes. */
    bool busy;
    int64_t busy_ms;
    size_t busy_uses;
    /* What this placer's partitions have on the node. */
    struct model_resources (*own)(void *context, const Dsec__V1__NodeStatus *node);
    void *context;
};

void fleet_clear(struct fleet *fleet);
/* False for a status that makes no sense. Nodes keep their addresses until fleet_clear(). */
bool fleet_hear(struct fleet *fleet, const Dsec__V1__NodeStatus *status, int64_t now_ms);
struct fleet_node *fleet_find(const struct fleet *fleet, const char *name);
/* Call it when what `own` says of the node has changed. Accepts NULL. */
void fleet_recount(const struct fleet *fleet, struct fleet_node *node);

/* Whether any node could ever run this backend and runtime, with these devices and labels. */
bool fleet_offers(const struct fleet *fleet, const Dsec__V1__SandboxSpec *spec);
bool fleet_node_offers(const Dsec__V1__NodeStatus *node, const Dsec__V1__SandboxSpec *spec);
bool fleet_is_open(const struct fleet_node *node, int64_t now_ms);
struct model_resources fleet_use(const struct fleet_node *node);
/* Of the node's resource that is scarcest: above 1 if it does not fit. The first counts only the
 * sandboxes' limits, and the second also the memory that the node has measured. */
double fleet_share_of_limits(const struct fleet_node *node, const struct model_resources *used);
double fleet_share(const struct fleet_node *node, const struct model_resources *used);
double fleet_load_with(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec);
bool fleet_has_room(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec,
                    int64_t now_ms);
/* Borrows the addresses of up to `count` nodes that were heard last, and returns how many.
 * Overflow nodes only if there is no other, and cordoned ones last of all. */
size_t fleet_addresses(struct fleet *fleet, char **ret_addresses, size_t count);
