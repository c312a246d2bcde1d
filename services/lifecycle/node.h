/* What the parts of dsec-lifecycle share. All of it belongs to the loop's thread, except `store`.
 *
 *   core/      decides, without I/O        sandbox/   carries the decisions out, and grades
 *   journal/   remembers, and feeds the log  serve/     answers clients, and runs their steps
 *   link/      talks to init               container/ a backend
 *   network/   filters and links          vm/        the backends with QEMU
 *   calls/     runs function calls */
#pragma once

#include "common/access/guard.h"
#include "common/images/client.h"
#include "common/model/share.h"
#include "common/rpc/server.h"
#include "common/service/service.h"
#include "common/service/workers.h"
#include "common/store/store.h"
#include "services/lifecycle/backend.h"
#include "services/lifecycle/cdi.h"
#include "services/lifecycle/core/slot.h"
#include "services/lifecycle/journal/outbox.h"
#include "services/lifecycle/network/network.h"

enum { NODE_BACKENDS_MAX = 4 };

struct node_backend {
    struct node *node;
    const struct backend_ops *ops;
    struct backend *handle; /* NULL until it is open. */
};

struct node {
    struct service *service;
    const char *state_path;
    const char *address; /* Where clients reach it. */
    struct slot_core core;
    bool stopping;
    bool releasing_layers; /* Of all but those known at start-up, so no other may start yet. */

    struct journal *journal;
    struct outbox *outbox;
    struct bus *bus;
    struct guard *guard;
    struct store *store;
    struct workers *workers;
    struct shares transfers; /* Of blobs, for clients. */
    struct images_client *images;
    struct rpc_channel *images_channel; /* For relayed calls. */
    struct node_backend
        backends[NODE_BACKENDS_MAX + 1]; /* Containers first; the last has no `ops`. */
    struct network *network;
    struct cdi *cdi;
    struct standing *standing;
    struct hierarchies *cgroups;
    struct pressure *pressure;
    struct loan *loan;
    const char *cordon;          /* NULL unless it is cordoned. Then `core.closed` is this text. */
    struct functions *functions; /* NULL until the first call. */

    struct sandbox *sandboxes; /* A hash table of all, by id. Each is on one of two lists: */
    struct sandbox *living;
    struct sandbox *tombstones; /* Oldest first. */
    struct sandbox *changed;    /* Those that `advance` has to look at. */
    struct stray *strays;       /* Unknown to the journal, and being destroyed. */
    struct call *calls;         /* Those of no sandbox. */
    struct relay *relays;
    size_t acting; /* Sandboxes with an action under way. */
    struct event *advance;
    struct event *forget;              /* Of tombstones. */
    struct dsec_error journal_failure; /* Of the last commit. */

    struct {
        uint64_t orders, orders_skipped, steps, steps_replayed, platform_faults;
        uint64_t calls, calls_refused, call_sandboxes, compiles_cached;
        uint64_t start_failures;
        struct histogram starts[NODE_BACKENDS_MAX]; /* As `backends`. */
        struct histogram step_time, command_overhead, call_time;
    } counters;
};

/* Each of these does so for every backend. */
int node_open_backends(struct node *node, struct dsec_error *err);
void node_close_backends(struct node *node);
int node_teardown_backends(const struct config *config, struct dsec_error *err);
/* The default for "", and NULL for a name that this build does not know. */
const struct node_backend *node_find_backend(const struct node *node, const char *name);
/* Fails, with the cause, if this host lacks what the backend needs. */
int node_backend_offer(const struct node_backend *backend, struct dsec_error *err);
bool node_backend_has_runtime(const struct node_backend *backend, const char *runtime);

/* journal_commit(), which also keeps `journal_failure` and logs changes of it. `err` may be NULL.
 */
int node_commit(struct node *node, struct dsec_error *err);
