#include "common/model/agenda.h"

#include <sys/param.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/table.h"
#include "common/base/text.h"

void agenda_clear(struct agenda *agenda)
{
    struct agenda_item *item = agenda->items;
    HASH_CLEAR(hh, agenda->items);
    agenda->woken = NULL;
    for (struct agenda_item *next; item; item = next) {
        next = item->hh.next;
        free(item);
    }
}

static void wake(struct agenda *agenda, struct agenda_item *item)
{
    if (!item->woken)
        DL_APPEND(agenda->woken, item);
    item->woken = true;
}

struct agenda_item *agenda_find(const struct agenda *agenda, const char *id)
{
    struct agenda_item *item;
    HASH_FIND_STR(agenda->items, id, item);
    return item;
}

struct agenda_item *agenda_wake(struct agenda *agenda, const char *id)
{
    struct agenda_item *item = agenda_find(agenda, id);
    if (!item) {
        item = memory_new(1, sizeof(*item));
        text_put(item->id, sizeof(item->id), "%s", id);
        HASH_ADD_STR(agenda->items, id, item);
    }
    wake(agenda, item);
    return item;
}

void agenda_wake_due(struct agenda *agenda, int64_t now_ms)
{
    if (now_ms < agenda->due_ms)
        return;
    agenda->due_ms = AGENDA_WHEN_WOKEN;
    for (struct agenda_item *item = agenda->items; item; item = item->hh.next) {
        if (item->due_ms <= now_ms)
            wake(agenda, item);
        else
            agenda->due_ms = MIN(agenda->due_ms, item->due_ms);
    }
}

void agenda_wake_first(struct agenda *agenda, size_t count)
{
    struct agenda_item *first = NULL;
    for (struct agenda_item *item = agenda->items; item && count > 0;
         item = item->hh.next, count--) {
        if (item->woken)
            DL_DELETE(agenda->woken, item);
        item->woken = true;
        DL_APPEND(first, item);
    }
    DL_CONCAT(first, agenda->woken);
    agenda->woken = first;
}

bool agenda_step(struct agenda *agenda, agenda_visit visit, void *context)
{
    struct agenda_item *item = agenda->woken;
    if (!item || !agenda->items)
        return false;
    DL_DELETE(agenda->woken, item);
    item->woken = false;
    item->due_ms = visit(context, item);
    if (item->due_ms == AGENDA_DONE && !item->woken) {
        HASH_DEL(agenda->items, item);
        free(item);
    } else {
        agenda->due_ms = MIN(agenda->due_ms, item->due_ms);
    }
    return true;
}

void agenda_run(struct agenda *agenda, agenda_visit visit, void *context)
{
    while (agenda_step(agenda, visit, context))
        continue;
}

bool agenda_should_send(struct agenda_item *item, int kind, int64_t mark, int64_t now_ms)
{
    if (item->kind != kind || item->mark != mark)
        item->retry_ms = AGENDA_RETRY_MS;
    else if (now_ms < item->retry_at_ms)
        return false;
    else if (item->retry_ms < AGENDA_RETRY_MS_MAX)
        item->retry_ms *= 2;
    item->kind = kind;
    item->mark = mark;
    int64_t backlog_ms = (int64_t)(HASH_COUNT(item) / AGENDA_ITEMS_PER_S) * 1000;
    item->retry_at_ms = now_ms + MIN(item->retry_ms + backlog_ms, AGENDA_RETRY_MS_MAX);
    return true;
}
