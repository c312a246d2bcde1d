#include "sdk/c/client.h"

#include <openssl/crypto.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/text.h"
#include "sdk/c/job.h"
#include "sdk/c/lease.h"
#include "sdk/c/options.h"
#include "sdk/c/pins.h"
#include "sdk/c/settings.h"
#include "sdk/c/transport.h"
#include "sdk/c/worker.h"

enum { RETRY_MS = 120000, WORKER_THREADS = 4, BUILDER_THREADS = 64 };

const char *dsec_version(void)
{
    return DSEC_VERSION;
}

static bool is_on_loop(const struct dsec_client *client)
{
    return pthread_equal(pthread_self(), client->thread);
}

/* With the lock held. */
static void ring(struct dsec_client *client)
{
    if (is_on_loop(client))
        event_active(client->bell, 0, 0);
    else
        (void)eventfd_write(client->bell_fd, 1);
}

/* With the lock held. */
static void enqueue(struct dsec_client *client, struct dsec_call *call)
{
    if (call->posted)
        return;
    call->posted = true;
    call->inbox_next = NULL;
    if (client->inbox) {
        client->inbox_last->inbox_next = call_hold(call);
    } else {
        client->inbox = call_hold(call);
        ring(client);
    }
    client->inbox_last = call;
}

bool client_admit(struct dsec_client *client, struct dsec_call *call)
{
    pthread_mutex_lock(&client->lock);
    bool admitted = !client->stopping && (!client->closing || is_on_loop(client));
    if (admitted)
        enqueue(client, call);
    pthread_mutex_unlock(&client->lock);
    return admitted;
}

void client_post(struct dsec_client *client, struct dsec_call *call)
{
    pthread_mutex_lock(&client->lock);
    if (!client->stopping)
        enqueue(client, call);
    pthread_mutex_unlock(&client->lock);
}

void client_retire(struct dsec_client *client, struct dsec_call *call)
{
    DL_DELETE(client->running, call);
    DL_APPEND(client->retired, call);
    event_active(client->sweep, 0, 0);
}

static void on_sweep(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    struct dsec_client *client = context;
    while (client->retired) {
        struct dsec_call *call = client->retired;
        DL_DELETE(client->retired, call);
        call_release(call);
    }
}

static void cancel_running(struct dsec_client *client, const struct dsec_call *last)
{
    while (client->running != last)
        call_fail(client->running, DSEC_CANCELLED, "the client was closed");
}

static void on_bell(evutil_socket_t fd, short what, void *context)
{
    struct dsec_client *client = context;
    eventfd_t rings = 0;
    if (what & EV_READ)
        (void)eventfd_read(fd, &rings);
    pthread_mutex_lock(&client->lock);
    bool stopping = client->stopping;
    struct dsec_call *next = pointer_move(&client->inbox);
    while (next) {
        struct dsec_call *call = next;
        next = call->inbox_next;
        call->posted = false;
        pthread_mutex_unlock(&client->lock);
        call_advance(call);
        call_release(call);
        pthread_mutex_lock(&client->lock);
    }
    pthread_mutex_unlock(&client->lock);
    if (stopping) {
        cancel_running(client, NULL);
        event_base_loopbreak(client->loop);
    }
}

static void forget_nodes(struct dsec_client *client)
{
    while (client->node_count > 0)
        free(client->nodes[--client->node_count]);
    free(pointer_move(&client->nodes));
}

/* The loop has ended, or never began. */
static void tear_down(struct dsec_client *client)
{
    workers_free(client->builders);
    workers_free(client->workers);
    on_sweep(-1, 0, client);
    lease_drop_all(client);
    pins_forget(client, NULL);
    if (client->transport)
        client->operations->free(client->transport);
    if (client->bell)
        event_free(client->bell);
    if (client->sweep)
        event_free(client->sweep);
    if (client->loop)
        event_base_free(client->loop);
    fd_release(&client->bell_fd);
    forget_nodes(client);
    target_release(client->temporary_job);
}

static void *run_loop(void *context)
{
    struct dsec_client *client = context;
    (void)pthread_setname_np(pthread_self(), "dsec-client");
    (void)event_base_dispatch(client->loop);
    tear_down(client);
    /* The caller may exit next, and OpenSSL's clean-up then must not meet this thread's. */
    OPENSSL_thread_stop();
    call_succeed(client->closing);
    return NULL;
}

/* The thread takes no signal, so the application's handlers run where it expects them. */
static int start_thread(struct dsec_client *client, struct dsec_error *err)
{
    sigset_t all;
    sigset_t kept;
    (void)sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &kept);
    int status = pthread_create(&client->thread, NULL, run_loop, client);
    pthread_sigmask(SIG_SETMASK, &kept, NULL);
    return status ? dsec_fail(err, DSEC_OS, status, "start the client's thread") : 0;
}

static int set_up(struct dsec_client *client, struct dsec_error *err)
{
    client->project = config_text(client->config, "client.project");
    client->bell_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    client->loop = client->bell_fd < 0 ? NULL : event_base_new();
    if (!client->loop)
        return dsec_fail(err, DSEC_OS, errno, "make the client's event loop");
    client->sweep = client_timer(client, on_sweep, client);
    client->bell = event_new(client->loop, client->bell_fd, EV_READ | EV_PERSIST, on_bell, client);
    if (!client->bell || event_add(client->bell, NULL) < 0)
        return dsec_fail(err, DSEC_OS, errno, "watch the client's eventfd");
    if (workers_new(client->loop, WORKER_THREADS, &client->workers, err) < 0 ||
        workers_new(client->loop, BUILDER_THREADS, &client->builders, err) < 0 ||
        client->operations->open(client, &client->transport, err) < 0)
        return err->code;
    return start_thread(client, err);
}

/* What is wrong with a token is for the transport or a service to say. */
static void read_claims(struct dsec_client *client)
{
    char token[TOKEN_TEXT_SIZE];
    struct dsec_error ignored;
    if (settings_token(client->config, token, &ignored) < 0 ||
        token_peek(token, &client->claims, &ignored) < 0)
        client->claims = (struct token_claims){0};
}

int dsec_client_new(const struct dsec_client_options *options, struct dsec_client **ret,
                    struct dsec_error *err)
{
    struct dsec_client_options ours;
    struct config *config = NULL;
    if (OPTIONS_IMPORT(ours, options, err) < 0 || options_time("retry", ours.retry_ms, err) < 0 ||
        settings_load(&ours, &config, err) < 0)
        return err->code;
    struct dsec_client *client = memory_new(1, sizeof *client);
    target_init(&client->target, client);
    pthread_mutex_init(&client->lock, NULL);
    client->pid = getpid();
    client->config = config;
    client->operations =
        *config_text(config, "gateway.url") ? &transport_gateway : &transport_direct;
    read_claims(client);
    /* A worker's clock runs on while its job is preempted. Its TTL bounds its waiting. */
    client->retry_ms = (int64_t)options_ms(
        ours.retry_ms, worker_is_here(client) ? OPTIONS_MS_MAX : RETRY_MS, OPTIONS_MS_MAX);
    if (set_up(client, err) < 0) {
        tear_down(client);
        target_release(&client->target);
        return err->code;
    }
    *ret = client;
    return 0;
}

/* If the throw-away job could not be ended, its lease will end it. */
static void closed(struct dsec_call *call, UNUSED struct dsec_call *child)
{
    call_succeed(call);
}

static void start_closing(struct dsec_call *call)
{
    struct dsec_client *client = call->target->client;
    cancel_running(client, call);
    lease_drop_all(client);
    if (client->temporary_name[0])
        call_try(call, job_end_temporary(client), closed);
    else
        call_succeed(call);
}

static void stop_closing(struct dsec_call *call)
{
    struct dsec_client *client = call->target->client;
    pthread_mutex_lock(&client->lock);
    client->stopping = true;
    ring(client);
    pthread_mutex_unlock(&client->lock);
}

/* The work is a call of its own, which nobody can cancel. The caller's ends with the thread. */
struct dsec_call *dsec_client_close(struct dsec_client *client)
{
    static const struct call_kind kind = {.start = start_closing, .stop = stop_closing};
    struct dsec_call *call = call_new(target_of(client), NULL);
    if (call->over)
        return call;
    struct dsec_call *work = call_new(target_of(client), &kind);
    pthread_mutex_lock(&client->lock);
    if (client->closing) {
        call_succeed(call);
    } else {
        client->closing = call_hold(call);
        enqueue(client, work);
    }
    pthread_mutex_unlock(&client->lock);
    call_release(work);
    return call;
}

void dsec_client_free(struct dsec_client *client)
{
    if (!client || client->pid != getpid())
        return;
    call_release(dsec_client_close(client));
    pthread_join(client->thread, NULL);
    call_release(client->closing);
    target_release(&client->target);
}

void client_destroy(struct dsec_client *client)
{
    config_free(client->config);
    pthread_mutex_destroy(&client->lock);
    free(client);
}

void client_note_nodes(struct dsec_client *client, char *const *addresses, size_t count)
{
    if (count == 0)
        return;
    forget_nodes(client);
    client->nodes = memory_new(count, sizeof(char *));
    for (; client->node_count < count; client->node_count++)
        client->nodes[client->node_count] = text_copy(addresses[client->node_count]);
    text_sort(client->nodes, count); /* So that a search that is under way skips no node. */
}

struct event *client_timer(struct dsec_client *client, event_callback_fn callback, void *context)
{
    struct event *timer = evtimer_new(client->loop, callback, context);
    if (!timer)
        abort();
    return timer;
}

void timer_start(struct event *timer, int64_t delay_ms)
{
    (void)evtimer_add(timer, &((struct timeval){delay_ms / 1000, delay_ms % 1000 * 1000}));
}
