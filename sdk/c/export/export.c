/* dsec_export(): pages from the projector and blobs from the nodes, as fast as the reader reads. */
#include "common/base/memory.h"
#include "common/model/check.h"
#include "sdk/c/blob.h"
#include "sdk/c/client.h"
#include "sdk/c/export/lines.h"
#include "sdk/c/options.h"
#include "sdk/c/stream.h"
#include "sdk/c/views.h"

enum { PIECE_BYTES = 256 * 1024 };

struct exporting {
    struct dsec_stream stream;
    struct lines lines;
    Dsec__V1__ExportPage *page;
    size_t next_part;
    Dsec__V1__Blob **blobs; /* Of that part. NULL until it is begun. */
    size_t blob_count, next_blob;
    bool paused;
};

static void advance(struct dsec_call *pump);

static void flush(struct exporting *exporting)
{
    struct buffer *text = &exporting->lines.text;
    exporting->paused = stream_push(&exporting->stream, DSEC_STDOUT, 0, text->data, text->size);
    buffer_clear(text);
}

static void page_fetched(struct dsec_call *pump, struct dsec_call *child)
{
    struct exporting *exporting = pump->state;
    protobuf_free(exporting->page);
    exporting->page = pointer_move(&child->message);
    exporting->next_part = 0;
    advance(pump);
}

static void fetch_page(struct dsec_call *pump)
{
    const Dsec__V1__ExportPage *last = ((struct exporting *)pump->state)->page;
    call_then(pump, views_export(pump->target, last), page_fetched);
}

/* Only what `dsec job rm` has given up may be missing. */
static void blob_fetched(struct dsec_call *pump, struct dsec_call *child)
{
    struct exporting *exporting = pump->state;
    struct dsec_error error = *child->error;
    if (error.code == DSEC_OK || (error.code == DSEC_NOT_FOUND && exporting->page->released)) {
        advance(pump);
        return;
    }
    if (error.code == DSEC_NOT_FOUND)
        error.code = DSEC_PLATFORM;
    dsec_error_prefix(&error, "fetch an output of the job from the store");
    call_fail_with(pump, &error);
}

/* Returns whether the pump now waits for one. */
static bool fetch_blob(struct dsec_call *pump, const Dsec__V1__ExportPart *part)
{
    struct exporting *exporting = pump->state;
    if (!exporting->blobs) {
        exporting->blobs = lines_blobs(part, &exporting->blob_count);
        exporting->next_blob = 0;
    }
    while (exporting->next_blob < exporting->blob_count) {
        Dsec__V1__Blob *blob = exporting->blobs[exporting->next_blob++];
        if (!blob || !*blob->digest)
            continue;
        SCOPED(target_release) struct target *job = target_derive(pump->target);
        target_set(&job->job_id, exporting->page->job_id);
        call_try(pump, blobs_fetch(job, &blob, 1), blob_fetched);
        return true;
    }
    free(pointer_move(&exporting->blobs));
    return false;
}

static void advance(struct dsec_call *pump)
{
    struct exporting *exporting = pump->state;
    Dsec__V1__ExportPage *page = exporting->page;
    while (!exporting->paused && exporting->next_part < page->n_parts) {
        if (fetch_blob(pump, page->parts[exporting->next_part]))
            return;
        SCOPED_MESSAGE Dsec__V1__ExportPart *part =
            pointer_move(&page->parts[exporting->next_part++]);
        struct dsec_error err;
        if (lines_add(&exporting->lines, part, &err) < 0) {
            call_fail_with(pump, &err);
            return;
        }
        if (exporting->lines.text.size >= PIECE_BYTES)
            flush(exporting);
    }
    if (exporting->paused)
        return;
    if (page->more) {
        fetch_page(pump);
        return;
    }
    lines_end(&exporting->lines);
    flush(exporting);
    call_succeed(pump);
}

static void resume(struct dsec_call *pump)
{
    struct exporting *exporting = pump->state;
    if (!exporting->paused)
        return;
    exporting->paused = false;
    advance(pump);
}

static void destroy_pump(struct dsec_call *pump)
{
    struct exporting *exporting = pump->state;
    protobuf_free(exporting->page);
    free((void *)exporting->blobs);
    buffer_clear(&exporting->lines.text);
    stream_destroy(pump);
}

/* The first page comes before the stream, so that a wrong name fails the call itself. */
static void first_fetched(struct dsec_call *call, struct dsec_call *child)
{
    static const struct stream_operations operations = {.resume = resume};
    static const struct call_kind kind = {sizeof(struct exporting), advance, stream_stop,
                                          destroy_pump};
    struct dsec_call *pump = call_new(call->target, &kind);
    ((struct exporting *)pump->state)->page = pointer_move(&child->message);
    call_yield(call, HANDLE_STREAM, stream_init(pump, &operations));
    call_submit(pump);
    call_succeed(call);
}

struct dsec_call *dsec_export(struct dsec_client *client, const char *job,
                              const struct dsec_export_options *options)
{
    struct dsec_export_options ours;
    struct dsec_error err;
    if (OPTIONS_IMPORT(ours, options, &err) < 0 || check_name(NAME_JOB, job ? job : "", &err) < 0 ||
        (ours.episode && check_name(NAME_EPISODE, ours.episode, &err) < 0))
        return call_refused(&err);
    if (ours.job_id && !check_is_id(ours.job_id))
        return call_invalid("the job's id is malformed");
    if (!client)
        return call_new(NULL, NULL);
    SCOPED(target_release) struct target *target = target_job(target_of(client), job);
    target_set(&target->job_id, ours.job_id);
    target_set(&target->episode, ours.episode);
    return call_submit_then(call_new(target, NULL), views_export(target, NULL), first_fetched);
}
