/* The parts of a model that a core must look at: now, because they changed, or again later,
 * because something that it sent is not yet confirmed. A zeroed agenda is empty. */
#pragma once

#include "common/model/model.h"

enum {
    /* What the log has not confirmed is sent again after this long, then twice as long, and so on.
     */
    AGENDA_RETRY_MS = 2000,
    AGENDA_RETRY_MS_MAX = 16000,
    /* A backlog takes time, and repeats would add to it: a second more for each so many items. */
    AGENDA_ITEMS_PER_S = 4000,
};

/* What a visit returns, unless it is the time of the next one. */
#define AGENDA_DONE INT64_C(-1)
#define AGENDA_WHEN_WOKEN INT64_MAX

struct agenda_item {
    char id[MODEL_ID_SIZE];
    int64_t due_ms;
    bool woken;
    int64_t since_ms; /* The visitor's own. 0 at first. */
    int64_t held_ms;  /* Likewise. */
    /* For agenda_should_send(). */
    int kind;
    int64_t mark;
    int64_t retry_at_ms;
    int64_t retry_ms;
    struct agenda_item *prev, *next;
    UT_hash_handle hh;
};

struct agenda {
    struct agenda_item *items;
    struct agenda_item *woken;
    int64_t due_ms; /* No item is due before. */
};

typedef int64_t (*agenda_visit)(void *context, struct agenda_item *item);

void agenda_clear(struct agenda *agenda);
/* NULL if it is not there. */
struct agenda_item *agenda_find(const struct agenda *agenda, const char *id);
/* Adds the id if it is new. May be called from a visit, for another id. */
struct agenda_item *agenda_wake(struct agenda *agenda, const char *id);
/* Wakes those whose time has come. If any has, it looks at all, so call it on a timer. */
void agenda_wake_due(struct agenda *agenda, int64_t now_ms);
/* Wakes the oldest, and has them visited in their order before all others. */
void agenda_wake_first(struct agenda *agenda, size_t count);
/* Visits the woken items, in the order of waking. */
void agenda_run(struct agenda *agenda, agenda_visit visit, void *context);
/* Visits the first of them, and returns whether there was one. */
bool agenda_step(struct agenda *agenda, agenda_visit visit, void *context);

/* Whether to send the message that `kind` (not 0) and `mark` stand for: it differs from the last
 * one, or that is overdue. Either way the visit can return `item->retry_at_ms`. */
bool agenda_should_send(struct agenda_item *item, int kind, int64_t mark, int64_t now_ms);
