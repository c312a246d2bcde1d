#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <syslog.h>

#include "common/base/cleanup.h"
#include "common/base/clock.h"
#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/internal.h"

static const struct bus_setting shared_settings[] = {
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"reconnect.backoff.ms", "50"},
    {"reconnect.backoff.max.ms", "1000"},
    /* Finds a topic that was made later, or a leader that moved without a word. */
    {"topic.metadata.refresh.interval.ms", "10000"},
    {"topic.metadata.refresh.fast.interval.ms", "50"},
    {"allow.auto.create.topics", "false"},
    {"log.connection.close", "false"},
    {0},
};

/* In an outage every connection of every client complains, several times a second. */
enum { COMPLAINT_INTERVAL_MS = 2000 };
enum { MAIN_SLACK_NS = 25 * 1000 * 1000, OTHER_SLACK_NS = 1000 * 1000 };

void bus_complain(struct bus *bus, const char *text)
{
    int64_t now_ms = clock_now_ms();
    if (!bus->options.log || now_ms < bus->quiet_until_ms)
        return;
    bus->quiet_until_ms = now_ms + COMPLAINT_INTERVAL_MS;
    bus->options.log(text);
}

static void on_log(const rd_kafka_t *kafka, int level, const char *facility, const char *text)
{
    if (level <= LOG_WARNING && !text_equal(facility, "CONFWARN"))
        bus_complain(rd_kafka_opaque(kafka), text);
}

/* Runs on each of librdkafka's threads as it starts. */
static rd_kafka_resp_err_t tune_thread(rd_kafka_t *kafka, rd_kafka_thread_type_t type,
                                       UNUSED const char *name, UNUSED void *context)
{
    /* The main one rounds its sleeps down to milliseconds and spins for the rest, unless they
     * overshoot. They do only if the slack reaches past another timer of the host. No record waits
     * for that thread's timers. */
    (void)prctl(PR_SET_TIMERSLACK, type == RD_KAFKA_THREAD_MAIN ? MAIN_SLACK_NS : OTHER_SLACK_NS);
    /* A producer that preempted the loop at its first record would send that one alone. */
    if (rd_kafka_type(kafka) == RD_KAFKA_PRODUCER && sched_getscheduler(0) == SCHED_OTHER)
        (void)sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    return RD_KAFKA_RESP_ERR_NO_ERROR;
}

static rd_kafka_resp_err_t on_new(rd_kafka_t *kafka, UNUSED const rd_kafka_conf_t *conf,
                                  UNUSED void *context, UNUSED char *problem, UNUSED size_t size)
{
    return rd_kafka_interceptor_add_on_thread_start(kafka, "dsec", tune_thread, NULL);
}

static int set(rd_kafka_conf_t *conf, const char *name, const char *value, struct dsec_error *err)
{
    char problem[256];
    if (rd_kafka_conf_set(conf, name, value, problem, sizeof problem) != RD_KAFKA_CONF_OK)
        return dsec_fail(err, DSEC_INVALID, 0, "Kafka's settings: %s", problem);
    return 0;
}

static int set_all(rd_kafka_conf_t *conf, const struct bus_setting *settings,
                   struct dsec_error *err)
{
    for (; settings->name; settings++)
        if (settings->value && set(conf, settings->name, settings->value, err) < 0)
            return dsec_error_code(err);
    return 0;
}

static int set_properties(rd_kafka_conf_t *conf, const char *properties, struct dsec_error *err)
{
    SCOPED_MEMORY char *copy = text_copy(properties);
    char *rest = copy;
    for (char *value = NULL; (value = strsep(&rest, ","));) {
        const char *name = strsep(&value, "=");
        name += strspn(name, " ");
        if (*name && !value)
            return dsec_fail(err, DSEC_INVALID, 0,
                             "kafka.properties must be name=value,name=value");
        if (*name && set(conf, name, value, err) < 0)
            return dsec_error_code(err);
    }
    return 0;
}

static int set_tls(rd_kafka_conf_t *conf, const struct tls_files *files, struct dsec_error *err)
{
    const struct bus_setting settings[] = {
        {"security.protocol", "ssl"},
        {"ssl.endpoint.identification.algorithm", "https"},
        {"ssl.ca.location", text_equal(files->ca, TLS_CA_SYSTEM) ? NULL : files->ca},
        {"ssl.certificate.location", *files->certificate ? files->certificate : NULL},
        {"ssl.key.location", *files->key ? files->key : NULL},
        {0},
    };
    return tls_is_on(files) ? set_all(conf, settings, err) : 0;
}

static bool is_set_to(const rd_kafka_conf_t *conf, const char *name, const char *wanted)
{
    char value[32] = "";
    (void)rd_kafka_conf_get(conf, name, value, &(size_t){sizeof value});
    return text_equal(value, wanted);
}

/* The operator's properties may add SASL to TLS, but take nothing from it. */
static int check_tls(const rd_kafka_conf_t *conf, const struct tls_files *files,
                     struct dsec_error *err)
{
    bool encrypts = is_set_to(conf, "security.protocol", "ssl") ||
                    is_set_to(conf, "security.protocol", "sasl_ssl");
    bool verifies = is_set_to(conf, "enable.ssl.certificate.verification", "true") &&
                    is_set_to(conf, "ssl.endpoint.identification.algorithm", "https");
    if (tls_is_on(files) && !(encrypts && verifies))
        return dsec_fail(err, DSEC_INVALID, 0,
                         "tls.ca is set, but kafka.properties turns off TLS or its checks");
    return 0;
}

int bus_handle_open(struct bus_handle *handle, struct bus *bus, rd_kafka_type_t type,
                    const struct bus_setting *settings, struct dsec_error *err)
{
    const struct bus_setting own[] = {
        {"bootstrap.servers", bus->options.brokers}, {"client.id", bus->options.client}, {0}};
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    if (set_all(conf, shared_settings, err) < 0 || set_all(conf, own, err) < 0 ||
        set_all(conf, settings, err) < 0 || set_tls(conf, &bus->options.tls, err) < 0 ||
        set_properties(conf, bus->options.properties, err) < 0 ||
        check_tls(conf, &bus->options.tls, err) < 0) {
        rd_kafka_conf_destroy(conf);
        return dsec_error_code(err);
    }
    rd_kafka_conf_set_opaque(conf, bus);
    rd_kafka_conf_set_log_cb(conf, on_log);
    (void)rd_kafka_conf_interceptor_add_on_new(conf, "dsec", on_new, NULL);
    rd_kafka_conf_set_events(conf, type == RD_KAFKA_PRODUCER ? RD_KAFKA_EVENT_DR
                                                             : RD_KAFKA_EVENT_REBALANCE);
    char problem[256];
    *handle = (struct bus_handle){.kafka = rd_kafka_new(type, conf, problem, sizeof problem),
                                  .wake_fd = -1};
    if (!handle->kafka) {
        rd_kafka_conf_destroy(conf);
        return dsec_fail(err, DSEC_INVALID, 0, "start a Kafka client: %s", problem);
    }
    return 0;
}

static void on_wake(UNUSED int fd, UNUSED short what, void *context)
{
    struct bus_handle *handle = context;
    eventfd_t count = 0;
    (void)eventfd_read(handle->wake_fd, &count);
    handle->serve(handle->context);
}

int bus_handle_watch(struct bus_handle *handle, struct bus *bus, rd_kafka_queue_t *queue,
                     void (*serve)(void *context), void *context, struct dsec_error *err)
{
    handle->queue = queue;
    handle->serve = serve;
    handle->context = context;
    if (!bus->base)
        return 0;
    handle->wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (handle->wake_fd < 0)
        return dsec_fail(err, DSEC_OS, errno, "make an eventfd");
    handle->wake = event_new(bus->base, handle->wake_fd, EV_READ | EV_PERSIST, on_wake, handle);
    if (!handle->wake || event_add(handle->wake, NULL) < 0)
        return dsec_fail(err, DSEC_OS, errno, "watch a Kafka queue");
    rd_kafka_queue_io_event_enable(queue, handle->wake_fd, &(eventfd_t){1}, sizeof(eventfd_t));
    bus_handle_serve_soon(handle);
    return 0;
}

void bus_handle_serve_soon(struct bus_handle *handle)
{
    (void)eventfd_write(handle->wake_fd, 1);
}

void bus_handle_close(struct bus_handle *handle)
{
    if (!handle->kafka)
        return;
    if (handle->queue) {
        rd_kafka_queue_io_event_enable(handle->queue, -1, NULL, 0);
        rd_kafka_queue_destroy(handle->queue);
    }
    /* A consumer's own close can hang while no broker answers. */
    rd_kafka_destroy_flags(handle->kafka, RD_KAFKA_DESTROY_F_NO_CONSUMER_CLOSE);
    if (handle->wake)
        event_free(handle->wake);
    fd_release(&handle->wake_fd);
    *handle = (struct bus_handle){0};
}

int bus_full_name(const struct bus *bus, const char *name, char ret_name[BUS_TOPIC_SIZE],
                  struct dsec_error *err)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    if (!text_put(ret_name, BUS_TOPIC_SIZE, "%s.%s", bus->options.prefix, name) ||
        ret_name[strspn(ret_name, allowed)])
        return dsec_fail(
            err, DSEC_INVALID, 0,
            "Kafka allows only 249 letters, digits, '.', '_' and '-' in a name such as %s",
            ret_name);
    return 0;
}

int bus_topic_open(const struct bus *bus, const struct bus_handle *handle, const char *name,
                   rd_kafka_topic_t **ret_topic, struct dsec_error *err)
{
    char full_name[BUS_TOPIC_SIZE];
    if (bus_full_name(bus, name, full_name, err) < 0)
        return dsec_error_code(err);
    *ret_topic = rd_kafka_topic_new(handle->kafka, full_name, NULL);
    if (!*ret_topic)
        return dsec_fail(err, DSEC_INVALID, 0, "open the topic %s: %s", full_name,
                         rd_kafka_err2str(rd_kafka_last_error()));
    return 0;
}
