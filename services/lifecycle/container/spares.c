/*
 * Blanks that are made ahead of demand. Each is a box with an id of its own, which no journal
 * knows, so the next lifecycle destroys those that a crash leaves. A start takes one over for good.
 */
#include <poll.h>
#include <stdio.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/memory.h"
#include "common/base/random.h"
#include "common/base/text.h"
#include "services/lifecycle/container/container.h"

/* Long enough for a start's first command, or for the next start of a burst to arrive. */
enum { QUIET_US = 20000, NAME_DIGITS = 16 };

struct spares {
    struct backend *backend;
    struct event *timer;
    struct backend_box *in_the_making;
    bool wanted; /* Since a start that could have used one, and until making one fails. */
    size_t starts_running;
    size_t count, capacity;
    struct backend_box *ready[];
};

static void on_discarded(void *context, const struct dsec_error *failure)
{
    if (failure)
        log_warning("%s", failure->text);
    box_release(context);
}

static void refill(struct spares *spares);

static void on_made(void *context, const struct dsec_error *failure)
{
    struct spares *spares = context;
    struct backend_box *spare = pointer_move(&spares->in_the_making);
    if (failure) {
        if (failure->code != DSEC_UNAVAILABLE)
            log_warning("%s", failure->text);
        spares->wanted = false;
        box_release(spare);
        return;
    }
    spares->ready[spares->count++] = spare;
    if (!evtimer_pending(spares->timer, NULL))
        refill(spares);
}

static void refill(struct spares *spares)
{
    if (!spares->wanted || spares->starts_running > 0 || spares->in_the_making ||
        spares->count == spares->capacity)
        return;
    char id[sizeof SPARE_PREFIX + NAME_DIGITS] = SPARE_PREFIX;
    random_hex(id + strlen(SPARE_PREFIX), NAME_DIGITS + 1);
    struct dsec_error err;
    if (box_new(spares->backend, id, NULL, &spares->in_the_making, &err) == 0)
        box_make_spare(spares->in_the_making, on_made, spares);
}

static void on_quiet(UNUSED evutil_socket_t fd, UNUSED short what, void *context)
{
    refill(context);
}

struct spares *spares_new(struct backend *backend)
{
    size_t capacity = config_number(backend->config, "container.spares");
    struct spares *spares = memory_new(1, sizeof *spares + capacity * sizeof(struct backend_box *));
    spares->backend = backend;
    spares->capacity = capacity;
    spares->timer = evtimer_new(backend->loop, on_quiet, spares);
    if (!spares->timer)
        abort();
    return spares;
}

void spares_free(struct spares *spares)
{
    if (!spares)
        return;
    if (spares->in_the_making)
        spares->ready[spares->count++] = spares->in_the_making;
    for (size_t i = 0; i < spares->count; i++) {
        struct dsec_error err;
        if (box_remove(spares->ready[i], NULL, &err) < 0)
            log_warning("destroy a spare container: %s", err.text);
    }
    event_free(spares->timer);
    free(spares);
}

struct backend_box *spares_begin_start(struct spares *spares, const struct backend_spec *spec)
{
    spares->starts_running++;
    /* Best-effort sandboxes have their cgroups elsewhere, and those with a network another /sys. */
    if (spec->program || spec->best_effort || spec->has_network ||
        !text_equal(start_find_runtime(spares->backend->config, spec->runtime), RUNTIME_DIRECT))
        return NULL;
    spares->wanted = true;
    while (spares->count > 0) {
        struct backend_box *spare = spares->ready[--spares->count];
        if (poll(&(struct pollfd){.fd = spare->pid_fd, .events = POLLIN}, 1, 0) == 0)
            return spare;
        box_destroy(spare, NULL, on_discarded, spare);
    }
    return NULL;
}

void spares_end_start(struct spares *spares, struct backend_box *spare)
{
    if (spare && spare->pid_fd >= 0)
        box_destroy(spare, NULL, on_discarded, spare);
    else
        box_release(spare);
    if (--spares->starts_running == 0 && spares->wanted && spares->count < spares->capacity)
        (void)evtimer_add(spares->timer, &(struct timeval){.tv_usec = QUIET_US});
}

int spare_make(struct backend_box *spare, struct dsec_error *err)
{
    SCOPED_MEMORY char *link = text_format("%s/" BOX_BIRTH_ID, spare->folder);
    if (pool_admit(spare->backend->pool, err) < 0 ||
        blank_make(spare, &(struct backend_spec){0}, err) < 0)
        return dsec_error_code(err);
    return symlink(spare->id, link) < 0 ? dsec_fail(err, DSEC_OS, errno, "make %s", link) : 0;
}

/* From the first rename on, the link in the folder leads to all that has the old name. */
int spare_hand_over(struct backend_box *spare, struct backend_box *box, struct dsec_error *err)
{
    if (rename(spare->folder, box->folder) < 0)
        return dsec_fail(err, DSEC_OS, errno, "make %s", box->folder);
    box->pid = spare->pid;
    box->pid_fd = fd_move(&spare->pid_fd);
    box->first_id = spare->first_id;
    box_set_birth_id(box, spare->id);
    return cgroup_rename(&spare->cgroup, &box->cgroup, err);
}
