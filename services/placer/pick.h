/* The choice among the nodes. */
#pragma once

#include "services/placer/fleet.h"

enum {
    PICK_CHOICES = 3,           /* The k of "power of k choices". */
    PICK_LAYER_SANDBOXES = 4,   /* Having all layers outweighs holding this many more sandboxes. */
    PICK_OVERFLOW_PERCENT = 80, /* Use of the other nodes above which overflow begins. */
};

/* The waiting sandboxes whose turn comes first. */
struct rivals {
    const Dsec__V1__Bid **bids;
    size_t count;
};

/* Whether the node has room that is not kept for a rival. */
bool pick_allows(const struct fleet_node *node, const Dsec__V1__SandboxSpec *spec,
                 struct rivals rivals, int64_t now_ms);
/* NULL if no node has. */
struct fleet_node *pick_node(struct fleet *fleet, const Dsec__V1__Plan *plan, struct rivals rivals,
                             int64_t now_ms);
/* The regular node that is nearest to having room. NULL if none could have it even when empty. */
const struct fleet_node *pick_roomiest(const struct fleet *fleet, const Dsec__V1__SandboxSpec *spec,
                                       int64_t now_ms);
