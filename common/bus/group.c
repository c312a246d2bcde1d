/* A member subscribes to `requests` only to be given its partitions, and keeps them paused. */
#include "common/bus/group.h"

#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/internal.h"

enum { LEAVE_TIMEOUT_MS = 1000, LEAVE_POLL_MS = 10, NUMBER_SIZE = 24 };

struct bus_group {
    struct bus *bus;
    char name[BUS_TOPIC_SIZE];
    char *member; /* Empty for none. */
    struct bus_handle handle;
    struct event *tick;
    struct bus_group_handlers handlers;
    void *context;
    bool owned[BUS_PARTITIONS_MAX];
    bool has_share, leaving;
};

static void set_owned(struct bus_group *group, int32_t partition, bool owned)
{
    if (group->leaving || partition < 0 || partition >= BUS_PARTITIONS_MAX ||
        group->owned[partition] == owned)
        return;
    group->owned[partition] = owned;
    (owned ? group->handlers.on_assigned : group->handlers.on_revoked)(group->context, partition);
}

static void rebalance(struct bus_group *group, rd_kafka_event_t *event)
{
    rd_kafka_t *kafka = group->handle.kafka;
    rd_kafka_topic_partition_list_t *list = rd_kafka_event_topic_partition_list(event);
    bool gained = rd_kafka_event_error(event) == RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
    for (int i = 0; i < list->cnt; i++)
        list->elems[i].offset = RD_KAFKA_OFFSET_END;
    rd_kafka_error_t *error = gained ? rd_kafka_incremental_assign(kafka, list)
                                     : rd_kafka_incremental_unassign(kafka, list);
    if (error) {
        bus_complain(group->bus, rd_kafka_error_string(error));
        rd_kafka_error_destroy(error);
    }
    group->has_share |= gained;
    if (gained)
        (void)rd_kafka_pause_partitions(kafka, list);
    for (int i = 0; i < list->cnt; i++)
        set_owned(group, list->elems[i].partition, gained);
}

static bool take_event(struct bus_group *group, int timeout_ms)
{
    rd_kafka_event_t *event = rd_kafka_queue_poll(group->handle.queue, timeout_ms);
    if (!event)
        return false;
    if (rd_kafka_event_type(event) == RD_KAFKA_EVENT_REBALANCE)
        rebalance(group, event);
    rd_kafka_event_destroy(event);
    return true;
}

static void serve(void *context)
{
    while (take_event(context, 0))
        continue;
}

static int join(struct bus_group *group, struct dsec_error *err)
{
    char session[NUMBER_SIZE];
    (void)text_put(session, sizeof session, "%d", BUS_GROUP_SESSION_MS);
    const struct bus_setting settings[] = {
        {"group.id", group->name},
        {"group.instance.id", *group->member ? group->member : NULL},
        {"partition.assignment.strategy", "cooperative-sticky"},
        {"session.timeout.ms", session},
        {"heartbeat.interval.ms", "1000"},
        {"enable.auto.commit", "false"},
        {"enable.sparse.connections", "false"},
        {0},
    };
    char topic[BUS_TOPIC_SIZE];
    struct bus_handle *handle = &group->handle;
    if (bus_full_name(group->bus, BUS_REQUESTS, topic, err) < 0 ||
        bus_handle_open(handle, group->bus, RD_KAFKA_CONSUMER, settings, err) < 0)
        return dsec_error_code(err);
    (void)rd_kafka_poll_set_consumer(handle->kafka);
    if (bus_handle_watch(handle, group->bus, rd_kafka_queue_get_consumer(handle->kafka), serve,
                         group, err) < 0)
        return dsec_error_code(err);
    rd_kafka_topic_partition_list_t *topics = rd_kafka_topic_partition_list_new(1);
    (void)rd_kafka_topic_partition_list_add(topics, topic, RD_KAFKA_PARTITION_UA);
    rd_kafka_resp_err_t code = rd_kafka_subscribe(handle->kafka, topics);
    rd_kafka_topic_partition_list_destroy(topics);
    return code ? dsec_fail(err, DSEC_UNAVAILABLE, 0, "join the group %s: %s", group->name,
                            rd_kafka_err2str(code))
                : 0;
}

static void on_tick(UNUSED int fd, UNUSED short what, void *context)
{
    struct bus_group *group = context;
    char problem[256];
    if (group->handle.kafka &&
        !rd_kafka_fatal_error(group->handle.kafka, problem, sizeof problem)) {
        /* A member that does not poll is thrown out, and only this call counts as a poll. */
        serve(group);
        return;
    }
    if (group->handle.kafka)
        bus_complain(group->bus, problem);
    for (int32_t partition = 0; partition < BUS_PARTITIONS_MAX; partition++)
        set_owned(group, partition, false);
    group->has_share = false;
    bus_handle_close(&group->handle);
    /* The likely cause is another process under our name. Without one, the two can share. */
    group->member[0] = '\0';
    struct dsec_error error;
    if (join(group, &error) < 0) {
        bus_complain(group->bus, error.text);
        bus_handle_close(&group->handle);
    }
}

int bus_group_new(struct bus *bus, const char *name, const char *member,
                  const struct bus_group_handlers *handlers, void *context,
                  struct bus_group **ret_group, struct dsec_error *err)
{
    struct bus_group *group = memory_new(1, sizeof *group);
    group->bus = bus;
    group->member = text_copy(member);
    group->handlers = *handlers;
    group->context = context;
    group->tick = event_new(bus->base, -1, EV_PERSIST, on_tick, group);
    if (!group->tick || event_add(group->tick, &(struct timeval){.tv_sec = 1}) < 0)
        abort();
    if (bus_full_name(bus, name, group->name, err) < 0 || join(group, err) < 0) {
        bus_group_free(group);
        return dsec_error_code(err);
    }
    *ret_group = group;
    return 0;
}

/* Saves the others from waiting out the session. */
static void leave(struct bus_group *group)
{
    group->leaving = true;
    rd_kafka_error_t *error =
        rd_kafka_consumer_close_queue(group->handle.kafka, group->handle.queue);
    if (error) {
        rd_kafka_error_destroy(error);
        return;
    }
    int64_t deadline_ms = clock_now_ms() + LEAVE_TIMEOUT_MS;
    while (!rd_kafka_consumer_closed(group->handle.kafka) && clock_now_ms() < deadline_ms)
        (void)take_event(group, LEAVE_POLL_MS);
}

void bus_group_free(struct bus_group *group)
{
    if (!group)
        return;
    if (group->handle.queue)
        leave(group);
    bus_handle_close(&group->handle);
    event_free(group->tick);
    free(group->member);
    free(group);
}

bool bus_group_has_share(const struct bus_group *group)
{
    return group->has_share;
}
