/* Rows from `steps`, `catalog` and `nodes`. */
#include <inttypes.h>

#include "common/base/protobuf.h"
#include "common/model/check.h"
#include "dsec/v1/heartbeats.pb-c.h"
#include "dsec/v1/steps.pb-c.h"
#include "services/projector/rows.h"

bool rows_of_step(struct batch *batch, const void *data, size_t size)
{
    SCOPED_ARENA(arena);
    const Dsec__V1__Step *step =
        protobuf_unpack_in(&arena, &dsec__v1__step__descriptor, data, size);
    if (!step || step->version != MODEL_VERSION || !step->subject ||
        !check_is_id(step->subject->sandbox_id) || step->sequence < 1 || step->sequence > INT64_MAX)
        return false;
    struct row *row =
        batch_row(batch, TABLE_STEPS, "%s %" PRIu64, step->subject->sandbox_id, step->sequence);
    if (!row)
        return true;
    row_subject(row, step->subject);
    row_count(row, "sequence", step->sequence);
    row_text(row, "key", step->key);
    row_name(row, "kind", step->kind);
    row_text(row, "summary", step->summary);
    row_number(row, "time_ms", step->time_ms);
    row_result(row, step->result);
    if (step->error)
        row_text(row, "error", step->error->message);
    else if (step->reply && step->reply->error)
        row_text(row, "error", step->reply->error->text);
    row_message(row, "record", &step->base);
    return true;
}

bool rows_of_catalog_event(struct batch *batch, struct catalog *catalog, const void *data,
                           size_t size, int64_t offset, bool *catalog_changed)
{
    SCOPED_MESSAGE Dsec__V1__CatalogEvent *event =
        protobuf_unpack(&dsec__v1__catalog_event__descriptor, data, size);
    uint64_t skipped = catalog_skipped(catalog);
    *catalog_changed |= catalog_apply(catalog, event, offset);
    if (!event || catalog_skipped(catalog) != skipped)
        return false;
    if (event->body_case != DSEC__V1__CATALOG_EVENT__BODY_RELEASED ||
        !check_is_id(event->released->job_id))
        return true;
    struct row *row = batch_row(batch, TABLE_RELEASED_JOBS, "%s", event->released->job_id);
    if (row) {
        row_name(row, "id", event->released->job_id);
        row_number(row, "time_ms", event->time_ms);
    }
    return true;
}

static void add_image(void *batch, const struct catalog_entry *entry)
{
    const Dsec__V1__Image *image = entry->image;
    struct row *row =
        batch_row(batch, TABLE_IMAGES, "%s %s %u", entry->project, image->name, image->version);
    uint64_t size_bytes = 0;
    for (size_t i = 0; i < image->n_layers; i++)
        size_bytes += image->layers[i]->size_bytes;
    row_name(row, "project", entry->project);
    row_name(row, "name", image->name);
    row_count(row, "version", image->version);
    row_name(row, "digest", image->digest);
    row_flag(row, "hidden", image->hidden);
    row_count(row, "layers", image->n_layers);
    row_count(row, "size_bytes", size_bytes);
    row_text(row, "source", entry->source);
    row_number(row, "time_ms", entry->time_ms);
}

void rows_of_images(struct batch *batch, const struct catalog *catalog)
{
    batch_reset(batch, TABLE_IMAGES);
    catalog_each(catalog, add_image, batch);
}

bool rows_of_heartbeat(struct batch *batch, const void *data, size_t size)
{
    static const Dsec__V1__Resources nothing = DSEC__V1__RESOURCES__INIT;
    SCOPED_ARENA(arena);
    const Dsec__V1__NodeBeat *beat =
        protobuf_unpack_in(&arena, &dsec__v1__node_beat__descriptor, data, size);
    if (!beat || beat->version != MODEL_VERSION)
        return false;
    if (beat->body_case != DSEC__V1__NODE_BEAT__BODY_STATUS)
        return beat->body_case != DSEC__V1__NODE_BEAT__BODY__NOT_SET;
    const Dsec__V1__NodeStatus *status = beat->status;
    struct dsec_error ignored;
    if (check_name(NAME_NODE, status->name, &ignored) < 0 || !check_is_address(status->address))
        return false;
    const Dsec__V1__Resources *capacity = status->capacity ? status->capacity : &nothing;
    const Dsec__V1__Resources *reserved = status->reserved ? status->reserved : &nothing;
    struct row *row = batch_row(batch, TABLE_NODES, "%s", status->name);
    row_name(row, "name", status->name);
    row_count(row, "incarnation", status->incarnation);
    row_name(row, "address", status->address);
    row_flag(row, "closed", status->closed);
    row_flag(row, "cordoned", status->cordoned);
    row_flag(row, "overflow", status->overflow);
    row_count(row, "sandboxes", reserved->sandboxes);
    row_count(row, "sandboxes_max", capacity->sandboxes);
    row_count(row, "cpu_millis", capacity->cpu_millis);
    row_count(row, "memory_mb", capacity->memory_mb);
    row_count(row, "disk_mb", capacity->disk_mb);
    row_count(row, "reserved_cpu_millis", reserved->cpu_millis);
    row_count(row, "reserved_memory_mb", reserved->memory_mb);
    row_count(row, "reserved_disk_mb", reserved->disk_mb);
    if (status->memory) {
        row_count(row, "total_memory_mb", status->memory->total_mb);
        row_count(row, "available_memory_mb", status->memory->available_mb);
    }
    row_names(row, "backends", status->backends, status->n_backends);
    row_names(row, "runtimes", status->runtimes, status->n_runtimes);
    row_names(row, "labels", status->labels, status->n_labels);
    row_number(row, "seen_ms", beat->time_ms);
    return true;
}
