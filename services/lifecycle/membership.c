#include "services/lifecycle/membership.h"

#include <utlist.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/bus/reader.h"
#include "common/bus/topics.h"
#include "common/keeper/keeper.h"
#include "common/model/stored.h"
#include "services/lifecycle/pressure.h"
#include "services/lifecycle/sandbox/sandbox.h"
#include "services/lifecycle/standing.h"

enum {
    RECORD_VERSION = 1,
    BEAT_INTERVAL_S = 1,
    TOPICS_TIMEOUT_MS = 5000,
    RUNTIMES_MAX = 64,
};

struct membership {
    struct node *node;
    const char *address;
    char *orders_topic;
    struct bus_reader *reader;
    struct event *timer;
    enum { NO_TOPICS, MAKING_TOPICS, CATCHING_UP, JOINED } stage;
    int64_t orders_offset, saved_orders_offset;
    bool beat_in_flight, asking_imagecache;
    struct stored_cache cached;
    size_t next_holding;
    uint64_t keeper_instance;
    struct dsec_error shortage;
};

/* Heartbeats */

static void check_shortages(struct membership *membership)
{
    struct node *node = membership->node;
    struct dsec_error *shortage = &membership->shortage;
    if (node->cordon)
        return;
    bool closed = pressure_check(node, shortage) < 0;
    for (const struct node_backend *each = node->backends; each->ops && !closed; each++)
        closed = each->ops->admit && each->ops->admit(each->handle, shortage) < 0;
    if (!closed && node->journal_failure.code != DSEC_OK) {
        *shortage = node->journal_failure;
        closed = true;
    }
    if (closed != (node->core.closed != NULL))
        log_info("%s%s", closed ? "taking no new sandboxes: " : "taking sandboxes again",
                 closed ? shortage->text : "");
    node->core.closed = closed ? shortage->text : NULL;
}

/* Successive calls go round the living sandboxes. */
static size_t list_holdings(struct membership *membership, Dsec__V1__Holding *holdings)
{
    size_t index = 0;
    size_t count = 0;
    const struct sandbox *sandbox;
    DL_FOREACH(membership->node->living, sandbox) {
        if (count == SLOT_HOLDINGS_MAX)
            break;
        if (index++ >= membership->next_holding)
            count += slot_describe_holding(&sandbox->slot, &holdings[count]);
    }
    membership->next_holding = sandbox ? index : 0;
    return count;
}

static size_t list_backends(const struct node *node, const char *names[NODE_BACKENDS_MAX])
{
    size_t count = 0;
    struct dsec_error err;
    for (const struct node_backend *each = node->backends; each->ops; each++)
        if (node_backend_offer(each, &err) == 0)
            names[count++] = each->ops->name;
    return count;
}

static size_t list_runtimes(const struct node *node, const char *names[RUNTIMES_MAX])
{
    static const char *const built_in[] = {"runc", "direct"};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(built_in); i++)
        if (node_backend_has_runtime(node->backends, built_in[i]))
            names[count++] = built_in[i];
    const char *value;
    for (size_t cursor = 0; count < RUNTIMES_MAX && config_next(node->service->config, "runtimes.",
                                                                &cursor, &names[count], &value);)
        count += node_backend_has_runtime(node->backends, names[count]) ? 1 : 0;
    return count;
}

static void on_beat_delivered(void *context, UNUSED int64_t offset,
                              UNUSED const struct dsec_error *error)
{
    ((struct membership *)context)->beat_in_flight = false;
}

static void send_beat(struct membership *membership)
{
    struct node *node = membership->node;
    /* While Kafka is down, more would only pile up. */
    if (membership->stage != JOINED || membership->beat_in_flight)
        return;
    Dsec__V1__Holding holdings[SLOT_HOLDINGS_MAX];
    Dsec__V1__Holding *pointers[SLOT_HOLDINGS_MAX];
    Dsec__V1__NodeStatus status = DSEC__V1__NODE_STATUS__INIT;
    status.name = (char *)node->core.node;
    status.incarnation = node->core.incarnation;
    status.address = (char *)membership->address;
    status.capacity = &node->core.capacity;
    status.reserved = &node->core.reserved;
    status.closed = node->core.closed != NULL;
    standing_describe(node, &status);
    pressure_describe(node, &status);
    const char *backends[NODE_BACKENDS_MAX];
    status.backends = (char **)backends;
    status.n_backends = list_backends(node, backends);
    const char *runtimes[RUNTIMES_MAX];
    status.runtimes = (char **)runtimes;
    status.n_runtimes = list_runtimes(node, runtimes);
    status.devices = node->core.devices.all;
    status.n_devices = node->core.devices.count;
    status.holdings = pointers;
    status.n_holdings = list_holdings(membership, holdings);
    for (size_t i = 0; i < status.n_holdings; i++)
        pointers[i] = &holdings[i];
    status.cached = &membership->cached.message;

    Dsec__V1__NodeBeat beat = DSEC__V1__NODE_BEAT__INIT;
    beat.version = RECORD_VERSION;
    beat.time_ms = clock_wall_ms();
    beat.body_case = DSEC__V1__NODE_BEAT__BODY_STATUS;
    beat.status = &status;
    struct dsec_error err;
    const struct bus_destination destination = {BUS_NODES, 0, node->core.node};
    membership->beat_in_flight =
        bus_publish(node->bus, &destination, &beat.base, on_beat_delivered, membership, &err) == 0;
}

static void on_cached(void *context, const ProtobufCMessage *reply,
                      UNUSED const struct dsec_error *error)
{
    struct membership *membership = context;
    membership->asking_imagecache = false;
    const Dsec__V1__LayerCachedReply *cached = (const Dsec__V1__LayerCachedReply *)reply;
    stored_cache_init(&membership->cached);
    for (size_t i = 0; cached && i < cached->n_layers; i++)
        stored_cache_add(&membership->cached, cached->layers[i]);
}

void membership_refill_keeper(struct membership *membership)
{
    struct dsec_error err;
    uint64_t instance = 0;
    const struct sandbox *sandbox;
    DL_FOREACH(membership->node->living, sandbox) {
        if (sandbox->secrets.size == 0)
            continue;
        if ((instance == 0 && keeper_instance(membership->node->state_path, &instance, &err) < 0) ||
            instance == membership->keeper_instance || secrets_keep(sandbox, &err) < 0)
            return;
    }
    membership->keeper_instance = instance;
}

/* Orders */

static void on_order(void *context, const struct bus_record *record)
{
    struct membership *membership = context;
    struct node *node = membership->node;
    SCOPED_ARENA(arena);
    const Dsec__V1__Order *order =
        protobuf_unpack_in(&arena, &dsec__v1__order__descriptor, record->data, record->size);
    membership->orders_offset = record->offset + 1;
    node->counters.orders++;
    if (order && slot_order_is_ours(&node->core, order))
        sandboxes_obey(node, order);
    else
        node->counters.orders_skipped++;
}

static void on_caught_up(void *context, UNUSED const char *topic, UNUSED int32_t partition,
                         int64_t next_offset)
{
    struct membership *membership = context;
    membership->orders_offset = next_offset;
    membership->stage = JOINED;
    send_beat(membership);
    service_ready(membership->node->service);
}

static int make_topics(void *context, struct dsec_error *err)
{
    const struct node *node = ((const struct membership *)context)->node;
    return bus_topics_ensure(node->bus, node->core.node, TOPICS_TIMEOUT_MS, NULL, err);
}

static void on_topics(void *context, const struct dsec_error *failure)
{
    struct membership *membership = context;
    struct service *service = membership->node->service;
    struct dsec_error err;
    membership->stage = failure ? NO_TOPICS : CATCHING_UP;
    if (membership->node->stopping)
        return;
    if (failure && failure->code == DSEC_CONFLICT) {
        service_abort(service, failure);
    } else if (failure) {
        /* The sandboxes that it has are served all the same. */
        log_warning("waiting for Kafka: %s", failure->text);
        service_ready(service);
    } else if (bus_reader_add(membership->reader, membership->orders_topic, 0,
                              membership->orders_offset, &err) < 0) {
        service_abort(service, &err);
    }
}

static void on_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct membership *membership = context;
    struct node *node = membership->node;
    if (membership->stage == NO_TOPICS) {
        membership->stage = MAKING_TOPICS;
        workers_run(node->workers, make_topics, on_topics, membership);
    }
    /* An order that is read twice changes nothing, so the offset may lag. The write also tells
     * when a journal that failed works again. */
    if (membership->orders_offset != membership->saved_orders_offset ||
        node->journal_failure.code != DSEC_OK) {
        journal_put_orders_offset(node->journal, membership->orders_offset);
        if (node_commit(node, NULL) == 0)
            membership->saved_orders_offset = membership->orders_offset;
    }
    if (!membership->asking_imagecache) {
        membership->asking_imagecache = true;
        images_cached(node->images, on_cached, membership);
    }
    check_shortages(membership);
    membership_refill_keeper(membership);
    send_beat(membership);
}

int membership_new(struct node *node, const char *address, struct membership **ret,
                   struct dsec_error *err)
{
    static const struct bus_reader_handlers handlers = {.on_record = on_order,
                                                        .on_caught_up = on_caught_up};
    struct membership *membership = memory_new(1, sizeof(*membership));
    if (bus_reader_new(node->bus, &handlers, membership, &membership->reader, err) < 0) {
        free(membership);
        return err->code;
    }
    membership->node = node;
    membership->address = address;
    stored_cache_init(&membership->cached);
    membership->orders_topic = text_format(BUS_ORDERS_PREFIX "%s", node->core.node);
    /* A new incarnation has no orders before its first heartbeat. */
    int64_t offset = journal_orders_offset(node->journal);
    membership->orders_offset = offset < 0 ? BUS_OFFSET_END : offset;
    membership->saved_orders_offset = membership->orders_offset;

    const struct timeval interval = {.tv_sec = BEAT_INTERVAL_S};
    membership->timer = event_new(node->service->loop, -1, EV_PERSIST, on_timer, membership);
    event_add(membership->timer, &interval);
    on_timer(-1, 0, membership);
    *ret = membership;
    return 0;
}

void membership_free(struct membership *membership)
{
    if (!membership)
        return;
    event_free(membership->timer);
    bus_reader_free(membership->reader);
    free(membership->orders_topic);
    free(membership);
}

int membership_check_orders(const struct membership *membership, struct dsec_error *err)
{
    if (membership->stage == JOINED)
        return 0;
    return dsec_fail(err, DSEC_UNAVAILABLE, 0, "%s",
                     membership->stage == CATCHING_UP ? "still reading the orders that were waiting"
                                                      : "waiting for the topics");
}

uint64_t membership_lag(const struct membership *membership)
{
    return bus_reader_lag(membership->reader, NULL);
}
