/* simulated-nodes CONFIG COUNT: hosts simulated nodes, which share one producer and one reader.
 *
 * It prints "ready" once all have sent a heartbeat. Each byte on standard input is answered with a
 * line of JSON, [[running, paused], ...] by node, and it ends when that input does. */
#include <event2/event.h>

#include "bench/simulated/node.h"
#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/bus/reader.h"
#include "common/bus/settings.h"
#include "common/bus/topics.h"
#include "common/config/config.h"

enum { NODES_MAX = 4096, TOPICS_TIMEOUT_MS = 120000, BEAT_MS = 1000, BEAT_GROUPS = 10 };

struct host {
    struct site site;
    struct event_base *loop;
    struct bus_reader *reader;
    struct event *backend_timer, *beat_timer, *input;
    struct node *nodes, *by_name;
    size_t count, joined, ticks;
};

static void on_order(void *context, const struct bus_record *record)
{
    struct host *host = context;
    struct node *node = NULL;
    HASH_FIND_STR(host->by_name, record->topic + strlen(BUS_ORDERS_PREFIX), node);
    SCOPED_ARENA(arena);
    const Dsec__V1__Order *order =
        protobuf_unpack_in(&arena, &dsec__v1__order__descriptor, record->data, record->size);
    if (node && order)
        node_obey(node, order);
}

static void arm_backend(void *context)
{
    struct host *host = context;
    if (host->site.acting && !evtimer_pending(host->backend_timer, NULL))
        evtimer_add(host->backend_timer, &(struct timeval){.tv_usec = NODE_ACTION_MS * 1000L});
}

static void on_backend(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    site_advance(&((struct host *)context)->site);
    arm_backend(context);
}

/* Real nodes are not in step either. */
static void on_beat(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct host *host = context;
    for (size_t i = host->ticks++ % BEAT_GROUPS; i < host->count; i += BEAT_GROUPS)
        node_beat(&host->nodes[i]);
    if (host->ticks == BEAT_GROUPS)
        (void)puts("ready");
}

static void on_caught_up(void *context, UNUSED const char *topic, UNUSED int32_t partition,
                         UNUSED int64_t next_offset)
{
    struct host *host = context;
    if (++host->joined == host->count)
        event_add(host->beat_timer, &(struct timeval){.tv_usec = BEAT_MS * 1000L / BEAT_GROUPS});
}

static void on_input(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct host *host = context;
    char byte = 0;
    if (read(fd, &byte, 1) <= 0) {
        event_base_loopbreak(host->loop);
        return;
    }
    for (size_t i = 0; i < host->count; i++) {
        struct node_census census = node_census(&host->nodes[i]);
        printf("%c[%zu,%zu]", i ? ',' : '[', census.running, census.paused);
    }
    (void)puts("]");
}

static int join(struct host *host, struct dsec_error *err)
{
    static const struct bus_reader_handlers handlers = {
        .on_record = on_order, .on_caught_up = on_caught_up, .on_batch_end = arm_backend};
    for (size_t i = 0; i < host->count; i++) {
        struct node *node = &host->nodes[i];
        node_init(node, &host->site, i + 1);
        HASH_ADD_STR(host->by_name, name, node);
        if (bus_topics_ensure(host->site.bus, node->name, TOPICS_TIMEOUT_MS, NULL, err) < 0)
            return err->code;
    }
    /* Each fetch names all the topics. One for every request that wrote an order would cost the
     * broker far more than the nodes' own readers do. */
    if (bus_reader_new_unhurried(host->site.bus, &handlers, host, &host->reader, err) < 0)
        return err->code;
    for (size_t i = 0; i < host->count; i++) {
        SCOPED_MEMORY char *topic = text_format(BUS_ORDERS_PREFIX "%s", host->nodes[i].name);
        if (bus_reader_add(host->reader, topic, 0, BUS_OFFSET_END, err) < 0)
            return err->code;
    }
    return 0;
}

static int run(struct host *host, const char *config_path, struct dsec_error *err)
{
    SCOPED(config_free) struct config *config = NULL;
    if (config_load(config_path, &config, err) < 0)
        return err->code;
    struct bus_options options = bus_options_from_config(config, "simulated-nodes");
    if (bus_new(host->loop, &options, &host->site.bus, err) < 0 || join(host, err) < 0)
        return err->code;
    if (event_add(host->input, NULL) < 0)
        return dsec_fail(err, DSEC_INVALID, 0, "standard input must be a pipe or a terminal");
    event_base_dispatch(host->loop);
    return 0;
}

int main(int argc, char **argv)
{
    uint64_t count = 0;
    if (argc != 3 || !text_parse_number(argv[2], &count) || count < 1 || count > NODES_MAX) {
        log_error("usage: %s CONFIG COUNT, with a count from 1 to %d", argv[0], NODES_MAX);
        return EXIT_FAILURE;
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    struct host host = {
        .loop = event_base_new(), .nodes = memory_new(count, sizeof(struct node)), .count = count};
    host.backend_timer = evtimer_new(host.loop, on_backend, &host);
    host.beat_timer = event_new(host.loop, -1, EV_PERSIST, on_beat, &host);
    host.input = event_new(host.loop, STDIN_FILENO, EV_READ | EV_PERSIST, on_input, &host);
    struct dsec_error err;
    int status = run(&host, argv[1], &err);
    if (status < 0)
        log_error("%s", err.text);

    bus_reader_free(host.reader);
    bus_free(host.site.bus);
    HASH_CLEAR(hh, host.by_name);
    for (size_t i = 0; i < count; i++)
        node_clear(&host.nodes[i]);
    free(host.nodes);
    event_free(host.backend_timer);
    event_free(host.beat_timer);
    event_free(host.input);
    event_base_free(host.loop);
    return status < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
