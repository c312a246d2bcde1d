/* A simulated node: the real lifecycle core on the real bus, with a name, an orders topic and
 * heartbeats of its own. Its backend only takes time, and it has no journal and serves no calls. */
#pragma once

#include <uthash.h>

#include "common/bus/bus.h"
#include "common/model/stored.h"
#include "services/lifecycle/core/slot.h"

enum { NODE_NAME_SIZE = 32, NODE_ACTION_MS = 10 };

/* What the nodes of a process share. */
struct site {
    struct bus *bus;
    struct held *acting; /* Whose action ends first comes first. */
};

struct node {
    struct site *site;
    char name[NODE_NAME_SIZE];
    struct slot_core core;
    struct held *held;
    struct held *next_holding;
    struct stored_cache cached;
    UT_hash_handle hh;
};

struct node_census {
    size_t running, paused;
};

void node_init(struct node *node, struct site *site, size_t number);
void node_clear(struct node *node);
void node_obey(struct node *node, const Dsec__V1__Order *order);
void node_beat(struct node *node);
struct node_census node_census(const struct node *node);
/* Ends the actions whose time has come. */
void site_advance(struct site *site);
