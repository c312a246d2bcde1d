/* What producers, readers and groups share. */
#pragma once

#include <event2/event.h>
#include <librdkafka/rdkafka.h>
#include <pthread.h>
#include <stdbool.h>
#include <uthash.h>

#include "common/base/cleanup.h"
#include "common/bus/topics.h"

DEFINE_CLEANUP(rd_kafka_event_t *, rd_kafka_event_destroy)
DEFINE_CLEANUP(rd_kafka_queue_t *, rd_kafka_queue_destroy)

struct bus_setting {
    const char *name;
    const char *value;
};

/* A librdkafka client and one of its queues. */
struct bus_handle {
    rd_kafka_t *kafka;
    rd_kafka_queue_t *queue;
    int wake_fd;
    struct event *wake; /* NULL on a bus without a loop. */
    void (*serve)(void *context);
    void *context;
};

struct bus_topic {
    char *name; /* Without the prefix. */
    rd_kafka_topic_t *kafka;
    UT_hash_handle hh;
};

struct bus_producer {
    struct bus *bus;
    struct bus_handle handle; /* Opened on first use, and again after a fatal error. */
    struct bus_topic *topics;
    struct bus_delivery *deliveries;
    int64_t confirmation_ms; /* How long its latest record took. */
};

/* The arguments of bus_publish_bytes(). */
struct bus_letter {
    struct bus_destination destination;
    const void *data;
    size_t size;
    bus_delivered delivered;
    void *context;
};

struct bus {
    struct event_base *base;
    struct bus_options options; /* Owns its strings. */
    _Atomic int64_t quiet_until_ms;
    struct bus_producer ordered; /* Idempotent: every record arrives once, in order. */
    struct bus_producer bulk;    /* For steps, whose readers need neither. */
    struct bus_lane *lanes;      /* The batcher's. */
    /* Blocking calls come from other threads while a producer may be replaced, so they have a
     * client of their own, made on first use. */
    pthread_mutex_t admin_lock;
    struct bus_handle admin;
    struct dsec_error login_failure; /* Its latest. */
};

/* `settings` ends with a row of zeros. The operator's properties win over them. */
int bus_handle_open(struct bus_handle *handle, struct bus *bus, rd_kafka_type_t type,
                    const struct bus_setting *settings, struct dsec_error *err);
/* Takes `queue`, and has the loop call `serve` when it stops being empty. So `serve` must empty it,
 * or call bus_handle_serve_soon(). */
int bus_handle_watch(struct bus_handle *handle, struct bus *bus, rd_kafka_queue_t *queue,
                     void (*serve)(void *context), void *context, struct dsec_error *err);
/* On the loop's next turn, after its other work. */
void bus_handle_serve_soon(struct bus_handle *handle);
/* Leaves it zeroed, and accepts that. */
void bus_handle_close(struct bus_handle *handle);

int bus_full_name(const struct bus *bus, const char *name, char ret_name[BUS_TOPIC_SIZE],
                  struct dsec_error *err);
/* The caller destroys the topic. */
int bus_topic_open(const struct bus *bus, const struct bus_handle *handle, const char *name,
                   rd_kafka_topic_t **ret_topic, struct dsec_error *err);
/* From any thread. */
void bus_complain(struct bus *bus, const char *text);

int bus_producer_open(struct bus_producer *producer, struct dsec_error *err);
/* Calls no callback. */
void bus_producer_clear(struct bus_producer *producer);
int bus_producer_send(struct bus_producer *producer, const struct bus_letter *letter,
                      struct dsec_error *err);
/* Blocks. Returns whether all was delivered in time. */
bool bus_producer_flush(struct bus_producer *producer, int64_t deadline_ms);

/* Gives the letter to a producer, now or with a batch. */
int bus_batcher_add(struct bus *bus, const struct bus_letter *letter, struct dsec_error *err);
/* Gives them all that it holds. */
void bus_batcher_flush(struct bus *bus);
/* Calls no callback. */
void bus_batcher_clear(struct bus *bus);

/* Makes `admin` if there is none. */
int bus_admin_open(struct bus *bus, struct dsec_error *err);
/* After a call of `admin` got no answer: DSEC_DENIED if the brokers refuse its login. */
int bus_admin_check_login(struct bus *bus, struct dsec_error *err);
/* Whether the brokers' ACLs are the cause. */
bool bus_is_denial(rd_kafka_resp_err_t code);
/* `action` is a verb, such as "read". */
int bus_fail_denied(const struct bus *bus, const char *action, const char *topic,
                    struct dsec_error *err);
