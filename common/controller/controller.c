#include "common/controller/controller.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/text.h"
#include "common/bus/settings.h"
#include "common/bus/topics.h"
#include "common/follower/follower.h"
#include "common/postgres/settings.h"
#include "common/service/workers.h"

enum { TOPICS_TIMEOUT_MS = 300000, LAST_FLUSH_MS = 1000, UNSENT_LOG_EVERY = 1000 };

static void set_time(struct controller *controller)
{
    controller->outlet.now_ms = clock_now_ms();
    controller->outlet.wall_ms = clock_wall_ms();
}

void controller_flush(struct controller *controller)
{
    set_time(controller);
    controller->role->flush(controller->context);
}

void controller_publish(struct controller *controller, const struct bus_destination *destination,
                        const ProtobufCMessage *message)
{
    struct dsec_error err;
    if (bus_publish(controller->bus, destination, message, NULL, NULL, &err) < 0 &&
        controller->records_unsent++ % UNSENT_LOG_EVERY == 0)
        log_warning("will send again to %s: %s", destination->topic, err.text);
}

/* What happens to episodes and sandboxes is too frequent, and `dsec events` has it. */
static void log_decision(const Dsec__V1__Event *event)
{
    if (!*event->subject->episode_id && event->body_case != DSEC__V1__EVENT__BODY_ANSWERED &&
        event->body_case != DSEC__V1__EVENT__BODY_REFUSED &&
        event->body_case != DSEC__V1__EVENT__BODY_ALLOWANCE &&
        event->body_case != DSEC__V1__EVENT__BODY_PINNED)
        log_info_about(LOG_SUBJECT(event->subject), "decided %s", model_event_type(event));
}

static void append(void *context, int32_t partition, const Dsec__V1__Event *event)
{
    log_decision(event);
    char key[MODEL_KEY_SIZE];
    model_job_key(event->subject->project, event->subject->job, key);
    controller_publish(context, &(struct bus_destination){BUS_EVENTS, partition, key},
                       &event->base);
}

static void order(void *context, const char *node, const Dsec__V1__Order *message)
{
    char topic[BUS_TOPIC_SIZE];
    text_put(topic, sizeof(topic), BUS_ORDERS_PREFIX "%s", node);
    controller_publish(context, &(struct bus_destination){topic, 0, message->subject->sandbox_id},
                       &message->base);
}

static void on_record(void *context, const struct bus_record *record)
{
    struct controller *controller = context;
    set_time(controller);
    if (!text_equal(record->topic, BUS_NODES)) {
        controller->role->record(controller->context, record);
        return;
    }
    SCOPED_ARENA(arena);
    const Dsec__V1__NodeBeat *beat =
        protobuf_unpack_in(&arena, &dsec__v1__node_beat__descriptor, record->data, record->size);
    if (beat && beat->version == MODEL_VERSION)
        controller->role->node_beat(controller->context, beat);
    else
        controller->records_skipped++;
}

static void on_batch_end(void *context)
{
    controller_flush(context);
}

static void on_ready(void *context, struct model *model)
{
    struct controller *controller = context;
    set_time(controller);
    controller->role->adopt(controller->context, model);
    controller_flush(controller);
}

static void on_revoked(void *context, struct model *model)
{
    struct controller *controller = context;
    controller->role->release(controller->context, model->partition);
}

static void on_tick(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct controller *controller = context;
    set_time(controller);
    controller->role->tick(controller->context);
    controller_flush(controller);
}

static void log_bus(const char *text)
{
    log_warning("kafka: %s", text);
}

void controller_read(struct controller *controller, const char *topic, int32_t partition,
                     int64_t offset)
{
    struct dsec_error err;
    if (bus_reader_add(controller->reader, topic, partition, offset, &err) < 0)
        service_abort(controller->service, &err);
}

static int serve_status(struct controller *controller, struct dsec_error *err)
{
    const struct config *config = controller->service->config;
    struct token_key key;
    SCOPED_MEMORY char *setting = text_format("%s.listen", controller->role->name);
    struct rpc_server_options options = {.service = controller->role->name,
                                         .address = config_text(config, setting),
                                         .key = &key,
                                         .tls = tls_files_from_config(config, NULL),
                                         .metrics = controller->service->metrics};
    if (!*options.address)
        return 0;
    if (token_key_load(config_text(config, "auth.secret_file"), &key, err) < 0 ||
        rpc_server_new(controller->service->loop, &options, &controller->server, err) < 0)
        return dsec_wrap(err, "listen on %s", options.address);
    return 0;
}

static void measure_lag(void *context)
{
    struct controller *controller = context;
    controller->events_lag = follower_lag(controller->follower);
    controller->inputs_lag = bus_reader_lag(controller->reader, NULL);
}

static void add_metrics(struct controller *controller)
{
    const struct metric rows[] = {
        METRIC_LAG(&controller->events_lag, "events"),
        METRIC_LAG(&controller->inputs_lag, "inputs"),
        COUNTER("heartbeats_skipped", &controller->records_skipped,
                "Heartbeats that were garbage, or of a newer version."),
        COUNTER("records_unsent", &controller->records_unsent,
                "Records that the queue to Kafka had no room for. They are sent again."),
        {0},
    };
    metrics_add(controller->service->metrics, NULL, rows);
    metrics_on_read(controller->service->metrics, measure_lag, controller);
    follower_add_metrics(controller->follower, controller->service->metrics);
}

static int check_log(void *context, struct dsec_error *err)
{
    const struct controller *controller = context;
    return controller->follower ? follower_check(controller->follower, err)
                                : dsec_fail(err, DSEC_UNAVAILABLE, 0, "waiting for the topics");
}

struct topics_wait {
    struct bus *bus;
    uint32_t partition_count;
    bool is_over;
    struct dsec_error failure;
};

static int ensure_topics(void *context, struct dsec_error *err)
{
    struct topics_wait *wait = context;
    return bus_topics_ensure(wait->bus, NULL, TOPICS_TIMEOUT_MS, &wait->partition_count, err);
}

static void on_topics(void *context, const struct dsec_error *error)
{
    struct topics_wait *wait = context;
    wait->is_over = true;
    if (error)
        wait->failure = *error;
}

/* On a worker, so that /health can say why the service has not begun. */
static int await_topics(struct controller *controller, struct dsec_error *err)
{
    struct topics_wait wait = {.bus = controller->bus};
    struct workers *workers = NULL;
    if (workers_new(controller->service->loop, 1, &workers, err) < 0)
        return dsec_error_code(err);
    workers_run(workers, ensure_topics, on_topics, &wait);
    while (!wait.is_over && event_base_loop(controller->service->loop, EVLOOP_ONCE) == 0)
        continue;
    workers_free(workers);
    controller->partition_count = wait.partition_count;
    *err = wait.failure;
    return err->code;
}

static int follow(struct controller *controller, struct dsec_error *err)
{
    static const struct follower_handlers handlers = {on_ready, on_revoked, on_batch_end};
    const struct config *config = controller->service->config;
    SCOPED_MEMORY char *postgres_url = NULL;
    if (postgres_url_from_config(config, &postgres_url, err) < 0)
        return err->code;
    struct follower_options options = {.group = controller->role->name,
                                       .member = config_text(config, "service.member"),
                                       .postgres_url = postgres_url};
    if (follower_new(controller->bus, &options, &handlers, controller, &controller->follower, err) <
        0)
        return err->code;
    add_metrics(controller);
    return 0;
}

int controller_open(struct controller *controller, struct service *service,
                    const struct controller_role *role, void *context, struct dsec_error *err)
{
    static const struct bus_reader_handlers handlers = {.on_record = on_record,
                                                        .on_batch_end = on_batch_end};
    controller->outlet = (struct outlet){.append = append, .order = order, .context = controller};
    controller->role = role;
    controller->context = context;
    controller->service = service;

    struct bus_options options = bus_options_from_config(service->config, role->name);
    options.log = log_bus;
    if (monitor_new(service, role->name, &controller->monitor, err) < 0)
        return err->code;
    monitor_add_kafka(controller->monitor, BUS_EVENTS);
    monitor_add_check(controller->monitor, "log", check_log, controller);
    if (serve_status(controller, err) < 0 ||
        bus_new(service->loop, &options, &controller->bus, err) < 0 ||
        await_topics(controller, err) < 0 ||
        bus_reader_new(controller->bus, &handlers, controller, &controller->reader, err) < 0 ||
        bus_reader_add(controller->reader, BUS_NODES, 0, BUS_OFFSET_END, err) < 0 ||
        follow(controller, err) < 0)
        return err->code;

    struct timeval period = {.tv_usec = role->tick_ms * 1000};
    controller->timer = event_new(service->loop, -1, EV_PERSIST, on_tick, controller);
    if (!controller->timer || event_add(controller->timer, &period) < 0)
        return dsec_fail(err, DSEC_PLATFORM, 0, "cannot start a timer");
    set_time(controller);
    return 0;
}

void controller_close(struct controller *controller)
{
    monitor_free(controller->monitor);
    if (controller->timer)
        event_free(controller->timer);
    rpc_server_free(controller->server);
    follower_free(controller->follower);
    bus_reader_free(controller->reader);
    /* A successor would decide it all again; this only saves it the work. */
    struct dsec_error ignored;
    if (controller->bus)
        (void)bus_flush(controller->bus, LAST_FLUSH_MS, &ignored);
    bus_free(controller->bus);
}
