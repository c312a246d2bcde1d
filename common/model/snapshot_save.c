/* A model as bytes. */
#include "common/base/buffer.h"
#include "common/base/cleanup.h"
#include "common/base/memory.h"
#include "common/base/protobuf.h"
#include "common/model/describe.h"
#include "common/model/snapshot.h"
#include "dsec/v1/snapshot.pb-c.h"

/* A message that borrows its content from the model. The buffers are arrays of pointers. */
struct piece {
    Dsec__V1__Snapshot message;
    struct buffer blocks;
    struct buffer jobs;
    struct buffer plans, episodes; /* Of the job that is being saved. */
    size_t weight;
};

static size_t list_count(const struct buffer *list)
{
    return list->size / sizeof(void *);
}

static void list_add(struct buffer *list, const void *item)
{
    buffer_append(list, &item, sizeof item);
}

static void *piece_new(struct piece *piece, size_t count, size_t size)
{
    void *block = memory_new(count + 1, size);
    list_add(&piece->blocks, block);
    return block;
}

static void *piece_message(struct piece *piece, const ProtobufCMessageDescriptor *type)
{
    void *message = piece_new(piece, 0, type->sizeof_message);
    protobuf_c_message_init(type, message);
    return message;
}

/* Turns the list into a block, and leaves it empty. */
static void *piece_take(struct piece *piece, struct buffer *list, size_t *ret_count)
{
    void *block = list->data;
    *ret_count = list_count(list);
    *list = (struct buffer){0};
    list_add(&piece->blocks, block);
    return block;
}

static uint32_t save_plan(struct piece *piece, struct model_plan *plan)
{
    Dsec__V1__Plan *const *saved = (void *)piece->plans.data;
    if (plan->index >= list_count(&piece->plans) || saved[plan->index] != plan->message) {
        plan->index = (uint32_t)list_count(&piece->plans);
        list_add(&piece->plans, plan->message);
    }
    return plan->index + 1;
}

static Dsec__V1__SnapshotSandbox *save_sandbox(struct piece *piece,
                                               const struct model_sandbox *sandbox)
{
    Dsec__V1__SnapshotSandbox *saved =
        piece_message(piece, &dsec__v1__snapshot_sandbox__descriptor);
    saved->info = piece_message(piece, &dsec__v1__sandbox_info__descriptor);
    *saved->info = describe_sandbox(sandbox);
    saved->plan = sandbox->plan ? save_plan(piece, sandbox->plan) : 0;
    saved->fingerprint = sandbox->fingerprint;
    saved->deadline_ms = sandbox->deadline_ms;
    saved->request_id = sandbox->request_id;
    saved->request_offset = sandbox->request_offset;
    saved->attempt = sandbox->attempt;
    saved->incarnation = sandbox->host ? sandbox->host->incarnation : 0;
    saved->placed_offset = sandbox->placed_offset;
    saved->order_offset = sandbox->order_offset;
    saved->ttl_offset = sandbox->ttl_offset;
    saved->sequence = sandbox->sequence;
    saved->confirmed = sandbox->confirmed;
    saved->settling = sandbox->settling;
    saved->started = sandbox->started;
    saved->pause_wanted = sandbox->pause_wanted;
    saved->grader = sandbox->grader;
    saved->worker = sandbox->worker;
    saved->rides = sandbox->grader && sandbox->partner;
    saved->expired = sandbox->expired;
    saved->offence = sandbox->offence;
    saved->verdict = sandbox->verdict;
    return saved;
}

static Dsec__V1__SnapshotEpisode *save_episode(struct piece *piece,
                                               const struct model_episode *episode)
{
    Dsec__V1__SnapshotEpisode *saved =
        piece_message(piece, &dsec__v1__snapshot_episode__descriptor);
    saved->info = piece_message(piece, &dsec__v1__episode_info__descriptor);
    *saved->info = describe_episode(episode);
    saved->steps = episode->steps;
    saved->n_steps = 2 * episode->step_count;
    saved->sandboxes = piece_new(piece, episode->sandbox_count, sizeof(void *));
    for (const struct model_sandbox *sandbox = episode->sandboxes; sandbox; sandbox = sandbox->next)
        saved->sandboxes[saved->n_sandboxes++] = save_sandbox(piece, sandbox);
    return saved;
}

static void save_pins(struct piece *piece, const struct model_job *job,
                      Dsec__V1__SnapshotJob *saved)
{
    saved->pins = piece_new(piece, HASH_COUNT(job->pins), sizeof(void *));
    for (const struct model_pin *pin = job->pins; pin; pin = pin->hh.next) {
        Dsec__V1__SnapshotPin *entry = piece_message(piece, &dsec__v1__snapshot_pin__descriptor);
        entry->reference = pin->reference;
        entry->image = pin->image;
        saved->pins[saved->n_pins++] = entry;
    }
}

/* From `episode` on, until the piece is full. Returns the first that is left. */
static const struct model_episode *save_job(struct piece *piece, const struct model_job *job,
                                            const struct model_episode *episode, size_t weight_max)
{
    Dsec__V1__SnapshotJob *saved = piece_message(piece, &dsec__v1__snapshot_job__descriptor);
    list_add(&piece->jobs, saved);
    saved->info = piece_message(piece, &dsec__v1__job_info__descriptor);
    *saved->info = describe_job(job);
    saved->reason = job->reason;
    saved->attach_offset = job->attach_offset;
    saved->preempted_ms = job->preempted_ms;
    saved->continued = episode != job->episodes;
    if (!saved->continued)
        save_pins(piece, job, saved);
    for (; episode && piece->weight < weight_max; episode = episode->next) {
        list_add(&piece->episodes, save_episode(piece, episode));
        piece->weight += 1 + episode->sandbox_count;
    }
    piece->weight++;
    saved->plans = piece_take(piece, &piece->plans, &saved->n_plans);
    saved->episodes = piece_take(piece, &piece->episodes, &saved->n_episodes);
    return episode;
}

static void save_partition(struct piece *piece, const struct model *model)
{
    Dsec__V1__Snapshot *snapshot = &piece->message;
    snapshot->partition = model->partition;
    snapshot->requests_done = model->requests_done;
    snapshot->requests = piece_new(piece, HASH_COUNT(model->requests), sizeof(void *));
    for (struct model_request *request = model->requests; request; request = request->hh.next) {
        Dsec__V1__SnapshotRequest *saved =
            piece_message(piece, &dsec__v1__snapshot_request__descriptor);
        saved->offset = request->offset;
        saved->answered = request->answered;
        saved->subject_id = request->subject_id;
        snapshot->requests[snapshot->n_requests++] = saved;
    }
    snapshot->recent = piece_new(piece, HASH_COUNT(model->recent), sizeof(char *));
    for (struct model_recent *recent = model->recent; recent; recent = recent->hh.next)
        snapshot->recent[snapshot->n_recent++] = recent->id;
    snapshot->allowance_serial = model->allowance_serial;
    snapshot->terms = model->terms;
    snapshot->allowed = amounts_list(model->allowed, &snapshot->n_allowed);
    list_add(&piece->blocks, snapshot->allowed);
}

uint8_t *model_save_piece(struct model_saving *saving, size_t *ret_size)
{
    if (saving->pieces > 0 && !saving->job)
        return NULL;
    struct piece piece = {.message = DSEC__V1__SNAPSHOT__INIT};
    piece.message.version = MODEL_SNAPSHOT_VERSION;
    piece.message.next_offset = saving->model->next_offset;
    piece.message.piece = saving->pieces++;
    if (piece.message.piece == 0) {
        save_partition(&piece, saving->model);
        saving->job = saving->model->jobs;
    }
    while (saving->job && piece.weight < saving->weight_max) {
        saving->episode = save_job(&piece, saving->job, saving->episode ?: saving->job->episodes,
                                   saving->weight_max);
        if (!saving->episode)
            saving->job = saving->job->hh.next;
    }
    piece.message.jobs = piece_take(&piece, &piece.jobs, &piece.message.n_jobs);
    piece.message.more = saving->job != NULL;

    ProtobufCBinaryData packed = protobuf_pack(&piece.message);
    for (size_t i = 0; i < list_count(&piece.blocks); i++)
        free(((void **)(void *)piece.blocks.data)[i]);
    buffer_clear(&piece.blocks);
    *ret_size = packed.len;
    return packed.data;
}

uint8_t *model_save(const struct model *model, size_t *ret_size)
{
    return model_save_piece(&(struct model_saving){.model = model, .weight_max = SIZE_MAX},
                            ret_size);
}

size_t model_weight(const struct model *model)
{
    return (size_t)HASH_COUNT(model->jobs) + HASH_COUNT(model->episodes) +
           HASH_COUNT(model->sandboxes);
}
