/* What becomes of held records that cannot be delivered. The broker's port refuses connections. */
#include <event2/event.h>
#include <netinet/in.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/base/memory.h"
#include "common/base/text.h"
#include "common/bus/topics.h"

enum { TRIES_MAX = 1000000 };

struct fate {
    unsigned reports;
    struct dsec_error error;
};

struct rig {
    int port_fd;
    struct event_base *loop;
    struct bus *bus;
    struct fate misnamed, sound;
};

static void on_delivered(void *context, UNUSED int64_t offset, const struct dsec_error *error)
{
    struct fate *fate = context;
    fate->reports++;
    assert_non_null(error);
    fate->error = *error;
}

static int publish(struct rig *rig, const char *topic, struct fate *fate)
{
    struct dsec_error err;
    return bus_publish_bytes(rig->bus, &(struct bus_destination){topic, 0, NULL}, "x", 1,
                             on_delivered, fate, &err);
}

/* Leaves two records held: one for a topic that cannot exist, and a sound one behind it. */
static struct rig *rig_new(uint32_t delivery_timeout_ms)
{
    struct rig *rig = memory_new(1, sizeof *rig);
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    rig->port_fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(rig->port_fd, (struct sockaddr *)&address, sizeof address), 0);
    assert_int_equal(
        getsockname(rig->port_fd, (struct sockaddr *)&address, &(socklen_t){sizeof address}), 0);
    char brokers[32];
    (void)text_put(brokers, sizeof brokers, "127.0.0.1:%d", ntohs(address.sin_port));
    const struct bus_options options = {.brokers = brokers,
                                        .delivery_timeout_ms = delivery_timeout_ms};
    struct dsec_error err;
    rig->loop = event_base_new();
    assert_int_equal(bus_new(rig->loop, &options, &rig->bus, &err), 0);
    /* It is refused at once, until the pace has risen. */
    for (int tries = 0; publish(rig, BUS_ORDERS_PREFIX "no name", &rig->misnamed) < 0; tries++)
        assert_true(tries < TRIES_MAX);
    assert_int_equal(publish(rig, BUS_ORDERS_PREFIX "node", &rig->sound), 0);
    assert_int_equal(rig->misnamed.reports + rig->sound.reports, 0);
    return rig;
}

static void rig_free(struct rig *rig)
{
    bus_free(rig->bus);
    event_base_free(rig->loop);
    (void)close(rig->port_fd);
    free(rig);
}

static void each_record_of_a_batch_hears_of_its_own_failure_once(UNUSED void **state)
{
    struct rig *rig = rig_new(100);
    while (rig->sound.reports == 0)
        assert_int_equal(event_base_loop(rig->loop, EVLOOP_ONCE), 0);
    assert_int_equal(rig->misnamed.reports, 1);
    assert_non_null(strstr(rig->misnamed.error.text, "no name"));
    assert_int_equal(rig->sound.reports, 1);
    assert_int_equal(rig->sound.error.code, DSEC_UNKNOWN);
    rig_free(rig);
}

static void a_flush_waits_for_held_records_too(UNUSED void **state)
{
    struct rig *rig = rig_new(0);
    struct dsec_error err;
    assert_int_equal(bus_flush(rig->bus, 20, &err), DSEC_UNKNOWN);
    assert_int_equal(rig->misnamed.reports, 1);
    assert_int_equal(rig->sound.reports, 0);
    rig_free(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_record_of_a_batch_hears_of_its_own_failure_once),
        cmocka_unit_test(a_flush_waits_for_held_records_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
