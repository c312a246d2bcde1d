/* Where requests wait: for their turn, for a change, for a barrier, or for their event to come
 * back. Each project has a queue of its own, so none holds up another's. */
#include <sys/param.h>
#include <utlist.h>

#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/base/table.h"
#include "common/base/text.h"
#include "services/placer/private.h"

static void dequeue(struct partition *partition, struct pending *pending)
{
    if (pending->queue)
        DL_DELETE(pending->queue->first, pending);
    if (pending->waiters && !pending->waiters->queue.first) {
        HASH_DEL(partition->waiters, pending->waiters);
        free(pending->waiters);
    }
    pending->queue = NULL;
    pending->waiters = NULL;
}

static void enqueue(struct partition *partition, struct pending *pending, struct queue *queue)
{
    dequeue(partition, pending);
    DL_APPEND(queue->first, pending);
    pending->queue = queue;
    pending->due_ms = INT64_MAX;
}

static struct pending *find(const struct partition *partition, int64_t offset)
{
    struct pending *pending;
    HASH_FIND(hh, partition->requests, &offset, sizeof(offset), pending);
    return pending;
}

void pending_add(struct partition *partition, Dsec__V1__Request *request, int64_t offset)
{
    if (find(partition, offset)) {
        protobuf_free(request);
        return;
    }
    struct pending *pending = memory_new(1, sizeof(*pending));
    pending->offset = offset;
    pending->request = request;
    pending->barrier = partition->barrier.raised + 1;
    pending->lane = lane_of(partition, request->project);
    pending->lane->users++;
    HASH_ADD(hh, partition->requests, offset, sizeof(offset), pending);
    enqueue(partition, pending, &pending->lane->ready);
}

void pending_set_sent(struct pending *pending, enum sent sent)
{
    pending->lane->unread +=
        (size_t)(sent != SENT_NOTHING) - (size_t)(pending->sent != SENT_NOTHING);
    pending->sent = sent;
}

void pending_set_due(struct pending *pending, int64_t due_ms)
{
    struct partition *partition = pending->lane->partition;
    pending->due_ms = due_ms;
    partition->requests_due_ms = MIN(partition->requests_due_ms, due_ms);
}

void pending_remove(struct partition *partition, struct pending *pending)
{
    dequeue(partition, pending);
    pending_set_sent(pending, SENT_NOTHING);
    pending->lane->users--;
    HASH_DEL(partition->requests, pending);
    protobuf_free(pending->request);
    free(pending);
}

void pending_wait_for(struct partition *partition, struct pending *pending, const char *id)
{
    struct waiters *waiters;
    HASH_FIND_STR(partition->waiters, id, waiters);
    if (!waiters) {
        waiters = memory_new(1, sizeof(*waiters));
        text_put(waiters->id, sizeof(waiters->id), "%s", id);
        HASH_ADD_STR(partition->waiters, id, waiters);
    }
    enqueue(partition, pending, &waiters->queue);
    pending->waiters = waiters;
}

void pending_wake_waiters(struct partition *partition, const char *id)
{
    struct waiters *waiters;
    HASH_FIND_STR(partition->waiters, id, waiters);
    /* The last one to leave frees `waiters`. */
    for (struct pending *pending = waiters ? waiters->queue.first : NULL, *next; pending;
         pending = next) {
        next = pending->next;
        enqueue(partition, pending, &pending->lane->ready);
    }
}

bool pending_passed_barrier(struct partition *partition, struct pending *pending)
{
    if (partition->barrier.passed >= pending->barrier)
        return true;
    enqueue(partition, pending, &partition->barrier.queue);
    return false;
}

void pending_read_back(struct partition *partition, const Dsec__V1__Event *event)
{
    struct pending *pending = event->cause ? find(partition, event->cause->request_offset) : NULL;
    if (pending && pending->sent != SENT_ANSWER) {
        pending_set_sent(pending, SENT_NOTHING);
        enqueue(partition, pending, &pending->lane->ready);
    }
    pending = event->answer ? find(partition, event->answer->request_offset) : NULL;
    if (pending)
        pending_remove(partition, pending);
}

static void ask_for_ends(struct partition *partition)
{
    const struct placer *placer = partition->placer;
    partition->barrier.asking = true;
    partition->barrier.failed = false;
    placer->options.find_ends(placer->outlet->context, partition->model->partition);
}

void pending_tick(struct partition *partition)
{
    if (partition->barrier.failed)
        ask_for_ends(partition);
    int64_t now_ms = partition->placer->outlet->now_ms;
    if (now_ms < partition->requests_due_ms)
        return;
    partition->requests_due_ms = INT64_MAX;
    for (struct pending *pending = partition->requests; pending; pending = pending->hh.next) {
        if (pending->due_ms > now_ms) {
            pending_set_due(pending, pending->due_ms);
        } else {
            pending_set_sent(pending, SENT_NOTHING);
            pending->decisions = 0;
            enqueue(partition, pending, &pending->lane->ready);
        }
    }
}

static void pass_barrier(struct partition *partition)
{
    struct barrier *barrier = &partition->barrier;
    if (barrier->raised == barrier->passed || barrier->asking ||
        partition->model->next_offset < barrier->events_end ||
        catalog_next_offset(partition->placer->options.catalog) < barrier->catalog_end)
        return;
    barrier->passed = barrier->raised;
    /* They came before those that are ready now, and keep their turn. */
    while (barrier->queue.first) {
        struct pending *last = barrier->queue.first->prev;
        dequeue(partition, last);
        DL_PREPEND(last->lane->ready.first, last);
        last->queue = &last->lane->ready;
    }
}

void pending_flush(struct partition *partition)
{
    struct barrier *barrier = &partition->barrier;
    pass_barrier(partition);
    for (struct lane *lane = partition->lanes; lane; lane = lane->hh.next) {
        while (lane->ready.first && lane->unread < PLACER_UNREAD_MAX) {
            struct pending *pending = lane->ready.first;
            dequeue(partition, pending);
            if (model_request_answered(partition->model, pending->offset))
                pending_remove(partition, pending);
            else
                decide(partition, pending);
        }
    }
    /* Nothing is placed before the first one. */
    if ((barrier->queue.first || barrier->passed == 0) && barrier->raised == barrier->passed) {
        barrier->raised++;
        ask_for_ends(partition);
    }
}
